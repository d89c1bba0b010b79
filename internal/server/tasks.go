package server

import (
	"context"
	"net/http"
	"strings"

	"cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/internal/server/rpc"
	"github.com/stele/stele/internal/tasks"
)

// tasksRoot is restRoot for Cloud Tasks.
const tasksRoot = "/v2/"

func registerTasks(server *rpc.Server, store *tasks.Store) {
	refusal := func(why string) rpc.Handler { return func(*rpc.Call) error { return refuse.Unsupported("%s", why) } }
	iam := refusal("Stele has no IAM policies: tokens grant access to a whole project")
	cmek := refusal("Stele has no customer-managed encryption keys: encrypt the disk")
	server.Register(cloudtaskspb.File_google_cloud_tasks_v2_cloudtasks_proto.Services().ByName("CloudTasks"), limited(rpc.Handlers{
		"ListQueues":       rpc.Unary(store.ListQueues),
		"GetQueue":         rpc.Unary(store.GetQueue),
		"CreateQueue":      rpc.Unary(store.CreateQueue),
		"UpdateQueue":      rpc.Unary(store.UpdateQueue),
		"DeleteQueue":      rpc.Unary(store.DeleteQueue),
		"PurgeQueue":       rpc.Unary(store.PurgeQueue),
		"PauseQueue":       rpc.Unary(store.PauseQueue),
		"ResumeQueue":      rpc.Unary(store.ResumeQueue),
		"GetTask":          rpc.Unary(store.GetTask),
		"CreateTask":       rpc.Unary(store.CreateTask),
		"DeleteTask":       rpc.Unary(store.DeleteTask),
		"RunTask":          rpc.Unary(store.RunTask),
		"BatchCreateTasks": rpc.Unary(store.BatchCreateTasks),
		"BatchDeleteTasks": rpc.Unary(store.BatchDeleteTasks),
		"ListTasks": rpc.UnaryCall(func(call *rpc.Call, req *cloudtaskspb.ListTasksRequest) (*cloudtaskspb.ListTasksResponse, error) {
			if err := call.AdmitResults(tasks.MaxPageBytes); err != nil {
				return nil, err
			}
			return store.ListTasks(call.Context(), req)
		}),

		"GetIamPolicy": iam, "SetIamPolicy": iam, "TestIamPermissions": iam,
		"GetCmekConfig": cmek, "UpdateCmekConfig": cmek,
	}))
}

type operationGetter = func(context.Context, *longrunningpb.GetOperationRequest) (*longrunningpb.Operation, error)

// orBatch gives the operations of Cloud Tasks to its store.
func orBatch(store *tasks.Store, other operationGetter) operationGetter {
	return func(ctx context.Context, req *longrunningpb.GetOperationRequest) (*longrunningpb.Operation, error) {
		if tasks.IsOperation(req.Name) {
			return store.GetOperation(ctx, req)
		}
		return other(ctx, req)
	}
}

// routeTasks adds the URLs of Google's REST API. They run the calls that gRPC does.
func routeTasks(routes *http.ServeMux, server *rpc.Server) {
	const (
		service  = "google.cloud.tasks.v2.CloudTasks."
		location = tasksRoot + "projects/{project}/locations/{location}"
		queue    = location + "/queues/{queue}"
		task     = queue + "/tasks/{task}"
	)
	// A URL is the resource that goes in field, and then suffix.
	type binding struct {
		method      protoreflect.FullName
		suffix      string
		field, body protoreflect.Name
	}
	serve := func(w http.ResponseWriter, r *http.Request, b binding) {
		resource := strings.TrimSuffix(strings.TrimPrefix(r.URL.Path, tasksRoot), b.suffix)
		server.ServeREST(w, r, rpc.Route{Method: b.method, Path: map[protoreflect.Name]string{b.field: resource}, Body: b.body})
	}
	for pattern, b := range map[string]binding{
		"GET " + location + "/queues":          {service + "ListQueues", "/queues", "parent", ""},
		"POST " + location + "/queues":         {service + "CreateQueue", "/queues", "parent", "queue"},
		"GET " + queue:                         {service + "GetQueue", "", "name", ""},
		"PATCH " + queue:                       {service + "UpdateQueue", "", "queue.name", "queue"},
		"DELETE " + queue:                      {service + "DeleteQueue", "", "name", ""},
		"GET " + queue + "/tasks":              {service + "ListTasks", "/tasks", "parent", ""},
		"POST " + queue + "/tasks":             {service + "CreateTask", "/tasks", "parent", ""},
		"POST " + queue + "/tasks:batchCreate": {service + "BatchCreateTasks", "/tasks:batchCreate", "parent", ""},
		"POST " + queue + "/tasks:batchDelete": {service + "BatchDeleteTasks", "/tasks:batchDelete", "parent", ""},
		"GET " + task:                          {service + "GetTask", "", "name", ""},
		"DELETE " + task:                       {service + "DeleteTask", "", "name", ""},
		"GET " + location + "/cmekConfig":      {service + "GetCmekConfig", "", "name", ""},
		"PATCH " + location + "/cmekConfig":    {service + "UpdateCmekConfig", "", "cmek_config.name", "cmek_config"},
		"GET " + location + "/operations/{id}": {"google.longrunning.Operations.GetOperation", "", "name", ""},
	} {
		routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { serve(w, r, b) })
	}
	for pattern, verbs := range map[string]map[string]binding{
		"POST " + task: {"run": {method: "RunTask", field: "name"}},
		"POST " + queue: {
			"purge": {method: "PurgeQueue", field: "name"}, "pause": {method: "PauseQueue", field: "name"}, "resume": {method: "ResumeQueue", field: "name"},
			"getIamPolicy": {method: "GetIamPolicy", field: "resource"}, "setIamPolicy": {method: "SetIamPolicy", field: "resource"},
			"testIamPermissions": {method: "TestIamPermissions", field: "resource"},
		},
	} {
		routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			verb := r.URL.Path[strings.LastIndexByte(r.URL.Path, ':')+1:]
			b, found := verbs[verb]
			if !found {
				rpc.WriteError(w, r, refuse.NotFound("there is no method POST %.200s", r.URL.Path))
				return
			}
			b.method, b.suffix = service+b.method, ":"+verb
			serve(w, r, b)
		})
	}
}
