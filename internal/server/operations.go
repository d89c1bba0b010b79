package server

import (
	"context"
	"strings"

	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	"google.golang.org/protobuf/proto"

	"github.com/stele/stele/internal/server/forward"
	"github.com/stele/stele/internal/server/indexadmin"
	"github.com/stele/stele/internal/server/rpc"
	"github.com/stele/stele/internal/tasks"
	"github.com/stele/stele/tablet"
)

// operations is the one Operations service, which Bigtable and Datastore share.
type operations struct {
	bigtable  *tablet.Store
	indexes   indexadmin.Service
	transfers transferOperations
	router    *forward.Router // nil on one machine
	tasks     *tasks.Store
}

func (o operations) register(server *rpc.Server) {
	server.Register(longrunningpb.File_google_longrunning_operations_proto.Services().ByName("Operations"), rpc.Handlers{
		"GetOperation":    byName(orBatch(o.tasks, orTransfer(anywhere(o.router, "GetOperation", o.transfers.get), o.indexes.GetOperation)), o.bigtable.GetOperation),
		"DeleteOperation": byName(orTransfer(anywhere(o.router, "DeleteOperation", o.transfers.delete), o.indexes.DeleteOperation), o.bigtable.DeleteOperation),
		"CancelOperation": byName(orTransfer(anywhere(o.router, "CancelOperation", o.transfers.cancel), o.indexes.CancelOperation), o.bigtable.CancelOperation),
		"WaitOperation":   byName(orTransfer(anywhere(o.router, "WaitOperation", o.transfers.wait), o.indexes.WaitOperation), o.bigtable.WaitOperation),
		"ListOperations":  rpc.Unary(o.listOrPart),
	})
}

type namedRequest[M any] interface {
	rpc.Message[M]
	GetName() string
}

// isDatastoreOperation tells the two apart: the names of Bigtable's begin with "operations/".
func isDatastoreOperation(name string) bool { return strings.HasPrefix(name, "projects/") }

func byName[M any, Req namedRequest[M], Resp proto.Message](datastore, bigtable func(context.Context, Req) (Resp, error)) rpc.Handler {
	return rpc.Unary(func(ctx context.Context, req Req) (Resp, error) {
		if isDatastoreOperation(req.GetName()) {
			return datastore(ctx, req)
		}
		return bigtable(ctx, req)
	})
}

// list gives a project's Datastore operations, and then its Bigtable ones.
func (o operations) list(ctx context.Context, req *longrunningpb.ListOperationsRequest) (*longrunningpb.ListOperationsResponse, error) {
	if !indexadmin.Lists(req) {
		return o.listBigtable(ctx, req)
	}
	resp, err := o.listIndexes(ctx, req)
	if err != nil || resp.NextPageToken != "" {
		return resp, err
	}
	room := max(req.PageSize-int32(len(resp.Operations)), 0)
	rest, err := o.listBigtable(ctx, &longrunningpb.ListOperationsRequest{Name: req.Name, PageSize: room})
	if err != nil {
		return nil, err
	}
	rest.Operations = append(resp.Operations, rest.Operations...)
	return rest, nil
}
