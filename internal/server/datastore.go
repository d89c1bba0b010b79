package server

import (
	"context"
	"net/http"
	"strings"

	"cloud.google.com/go/datastore/admin/apiv1/adminpb"
	"cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/stele/stele/datastore"
	"github.com/stele/stele/datastore/transfer"
	"github.com/stele/stele/internal/server/gate"
	"github.com/stele/stele/internal/server/indexadmin"
	"github.com/stele/stele/internal/server/rpc"
	"github.com/stele/stele/internal/server/writes"
)

const (
	datastoreRequest  = 10 << 20
	datastoreResponse = 4 << 20
)

func registerDatastore(server *rpc.Server, store *datastore.Store, transfers *transfer.Operations) {
	server.Register(datastorepb.File_google_datastore_v1_datastore_proto.Services().ByName("Datastore"), limited(rpc.Handlers{
		"Lookup":              gathering(store.Lookup),
		"RunQuery":            gathering(store.RunQuery),
		"RunAggregationQuery": rpc.Unary(store.RunAggregationQuery),
		"BeginTransaction":    rpc.Unary(store.BeginTransaction),
		"Commit":              writes.Commit(store.Commit),
		"Rollback":            rpc.Unary(store.Rollback),
		"AllocateIds":         rpc.Unary(store.AllocateIds),
		"ReserveIds":          rpc.Unary(store.ReserveIds),
	}))
	store.TakeTurns(server.Gate.Turn)
	admin := indexadmin.New(store)
	server.Register(adminpb.File_google_datastore_admin_v1_datastore_admin_proto.Services().ByName("DatastoreAdmin"), limited(rpc.Handlers{
		"CreateIndex": inDatabase(admin.CreateIndex),
		"DeleteIndex": inDatabase(admin.DeleteIndex),
		"GetIndex":    inDatabase(admin.GetIndex),
		"ListIndexes": inDatabase(admin.ListIndexes),

		"ImportEntities": inDatabase(confined(transfers.Import, (*adminpb.ImportEntitiesRequest).GetInputUrl)),
		"ExportEntities": inDatabase(confined(transfers.Export, (*adminpb.ExportEntitiesRequest).GetOutputUrlPrefix)),
	}))
	transfer.RegisterService(server, store)
}

func limited(handlers rpc.Handlers) rpc.Handlers {
	for name, handler := range handlers {
		handlers[name] = func(call *rpc.Call) error {
			call.LimitRequest(datastoreRequest)
			return handler(call)
		}
	}
	return handlers
}

// gathering is [rpc.Unary] for a call that returns entities. It takes memory only
// once they prove large: a share held by callers that wait for an entity's lock
// could starve the lock's holder.
func gathering[M any, Req rpc.Message[M], Resp proto.Message](serve func(context.Context, Req) (Resp, error)) rpc.Handler {
	return rpc.UnaryCall(func(call *rpc.Call, req Req) (Resp, error) {
		ctx := datastore.WithAdmission(call.Context(), func() error { return call.AdmitResults(datastoreResponse) })
		if call.Binary() {
			ctx = datastore.ForWire(ctx)
		}
		return serve(ctx, req)
	})
}

type projectRequest[M any] interface {
	rpc.Message[M]
	GetProjectId() string
}

// inDatabase is [rpc.Unary] for an admin call. Its request has no field for the
// database, so a named one comes in the header that the data calls are routed by.
func inDatabase[M any, Req projectRequest[M], Resp proto.Message](serve func(context.Context, datastore.Database, Req) (Resp, error)) rpc.Handler {
	return rpc.UnaryCall(func(call *rpc.Call, req Req) (Resp, error) {
		return serve(call.Context(), databaseOf(call, req.GetProjectId()), req)
	})
}

func databaseOf(call *rpc.Call, project string) datastore.Database {
	database := datastore.Database{Project: project}
	for parameter := range strings.SplitSeq(gate.Parameters(call.Context()), "&") {
		if id, ok := strings.CutPrefix(parameter, "database_id="); ok {
			database.ID = id
		}
	}
	return database
}

// routeDatastore adds the URLs of Google's REST API. They run the calls that gRPC does.
func routeDatastore(routes *http.ServeMux, server *rpc.Server) {
	const (
		data       = "google.datastore.v1.Datastore."
		admin      = "google.datastore.admin.v1.DatastoreAdmin."
		operations = "google.longrunning.Operations."
	)
	type path = map[protoreflect.Name]string
	handle := func(pattern string, route func(*http.Request) rpc.Route) {
		routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { server.ServeREST(w, r, route(r)) })
	}
	handle("POST /v1/projects/{call}", func(r *http.Request) rpc.Route {
		project, verb := cutVerb(r.PathValue("call"))
		method := data + verb
		if verb == "Export" || verb == "Import" {
			method = admin + verb + "Entities"
		}
		return rpc.Route{Method: protoreflect.FullName(method), Path: path{"project_id": project}}
	})
	handle("POST /v1/projects/{project}/indexes", func(r *http.Request) rpc.Route {
		return rpc.Route{Method: admin + "CreateIndex", Path: path{"project_id": r.PathValue("project")}, Body: "index"}
	})
	handle("GET /v1/projects/{project}/indexes", func(r *http.Request) rpc.Route {
		return rpc.Route{Method: admin + "ListIndexes", Path: path{"project_id": r.PathValue("project")}}
	})
	for verb, action := range map[string]protoreflect.FullName{http.MethodGet: "Get", http.MethodDelete: "Delete"} {
		handle(verb+" /v1/projects/{project}/indexes/{index}", func(r *http.Request) rpc.Route {
			return rpc.Route{Method: admin + action + "Index", Path: path{"project_id": r.PathValue("project"), "index_id": r.PathValue("index")}}
		})
	}
	for _, owner := range []string{"/v1/projects/{project}", "/v1/projects/{project}/databases/{database}"} {
		name := func(r *http.Request) string { return strings.TrimPrefix(r.URL.Path, "/v1/") }
		handle("GET "+owner+"/operations", func(r *http.Request) rpc.Route {
			return rpc.Route{Method: operations + "ListOperations", Path: path{"name": strings.TrimSuffix(name(r), "/operations")}}
		})
		handle("GET "+owner+"/operations/{id}", func(r *http.Request) rpc.Route {
			return rpc.Route{Method: operations + "GetOperation", Path: path{"name": name(r)}}
		})
		handle("DELETE "+owner+"/operations/{id}", func(r *http.Request) rpc.Route {
			return rpc.Route{Method: operations + "DeleteOperation", Path: path{"name": name(r)}}
		})
		handle("POST "+owner+"/operations/{call}", func(r *http.Request) rpc.Route {
			operation, verb := cutVerb(name(r))
			if verb != "Cancel" {
				verb = ""
			}
			return rpc.Route{Method: protoreflect.FullName(operations + verb + "Operation"), Path: path{"name": operation}}
		})
	}
}

// cutVerb turns "example.com:app:runQuery" into a project and "RunQuery".
func cutVerb(call string) (resource, verb string) {
	colon := strings.LastIndexByte(call, ':')
	if colon < 0 || colon+1 == len(call) {
		return call, ""
	}
	return call[:colon], strings.ToUpper(call[colon+1:colon+2]) + call[colon+2:]
}
