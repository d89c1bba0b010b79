package server

import (
	"context"
	"slices"
	"strings"

	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/stele/stele/datastore"
	"github.com/stele/stele/datastore/transfer"
	"github.com/stele/stele/internal/server/gate"
)

type startTransfer[Req any] = func(context.Context, datastore.Database, Req) (*longrunningpb.Operation, error)

// confined keeps a project's administrator to the folder of that name, or one could import another's export.
func confined[Req any](start startTransfer[Req], urlOf func(Req) string) startTransfer[Req] {
	return func(ctx context.Context, db datastore.Database, req Req) (*longrunningpb.Operation, error) {
		// A path with ".." in it is refused later.
		if folder, _, _ := strings.Cut(strings.TrimPrefix(urlOf(req), "gs://"), "/"); folder != db.Project && !gate.Permits(ctx, gate.Admin, gate.WholeServer) {
			return nil, status.Errorf(codes.PermissionDenied, "without the access admin:*, a token may use only the files under gs://%.200s/", db.Project)
		}
		return start(ctx, db, req)
	}
}

// transferOperations is the Operations service for Datastore's imports and exports.
type transferOperations struct{ *transfer.Operations }

// orTransfer sends a call on one of those to the first function.
func orTransfer[M any, Req namedRequest[M], Resp proto.Message](transfers, other func(context.Context, Req) (Resp, error)) func(context.Context, Req) (Resp, error) {
	return func(ctx context.Context, req Req) (Resp, error) {
		if strings.Contains(req.GetName(), transfer.OperationMark) {
			return transfers(ctx, req)
		}
		return other(ctx, req)
	}
}

func (t transferOperations) get(_ context.Context, req *longrunningpb.GetOperationRequest) (*longrunningpb.Operation, error) {
	return t.Get(req.GetName())
}

func (t transferOperations) delete(_ context.Context, req *longrunningpb.DeleteOperationRequest) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, t.Delete(req.GetName())
}

func (t transferOperations) cancel(_ context.Context, req *longrunningpb.CancelOperationRequest) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, t.Cancel(req.GetName())
}

func (t transferOperations) wait(ctx context.Context, req *longrunningpb.WaitOperationRequest) (*longrunningpb.Operation, error) {
	if req.GetTimeout() != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, req.GetTimeout().AsDuration())
		defer cancel()
	}
	return t.Wait(ctx, req.GetName())
}

// listAll puts the transfers before the other operations. Among them, a page's token is its last name.
func (o operations) listAll(ctx context.Context, req *longrunningpb.ListOperationsRequest) (*longrunningpb.ListOperationsResponse, error) {
	token, size := req.GetPageToken(), int(req.GetPageSize())
	if token != "" && !strings.Contains(token, transfer.OperationMark) || req.GetFilter() != "" || size < 0 {
		return o.list(ctx, req)
	}
	page, err := o.listTransfers(ctx, req)
	if err != nil {
		return nil, err
	}
	page = slices.DeleteFunc(page, func(op *longrunningpb.Operation) bool { return op.Name <= token })
	if size > 0 && len(page) >= size {
		return &longrunningpb.ListOperationsResponse{Operations: page[:size], NextPageToken: page[size-1].Name}, nil
	}
	req = proto.CloneOf(req)
	req.PageToken, req.PageSize = "", int32(max(size-len(page), 0))
	rest, err := o.list(ctx, req)
	if err == nil {
		rest.Operations = append(page, rest.Operations...)
	}
	return rest, err
}
