package tabletroute

import (
	"context"
	"slices"

	"cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"

	"github.com/stele/stele/internal/server/forward"
	"github.com/stele/stele/internal/server/rpc"
)

// MutateRow runs on the row's owner. Like every write, it is never sent again once it may have run.
func (r *Router) MutateRow(ctx context.Context, req *bigtablepb.MutateRowRequest) (resp *bigtablepb.MutateRowResponse, err error) {
	err = r.atRow(ctx, req.GetTableName(), req.GetRowKey(), false, func() (err error) {
		resp, err = r.store.MutateRow(ctx, req)
		return err
	}, func(peer forward.Peer) (err error) {
		resp, err = forward.Call[bigtablepb.MutateRowResponse](ctx, r.forward.Peers, peer, bigtablepb.Bigtable_MutateRow_FullMethodName, req)
		return err
	})
	return resp, forward.BarRetry(err, addsTwice(req))
}

// RowRequest is a request that reads a row and then writes it.
type RowRequest[M any] interface {
	rpc.Message[M]
	GetTableName() string
	GetRowKey() []byte
}

// ReadingWrite is [rpc.UnaryCall] on the row's owner. The router may be nil.
func ReadingWrite[M any, Req RowRequest[M], Resp proto.Message](r *Router, serve func(*rpc.Call, Req) (Resp, error)) rpc.Handler {
	if r == nil {
		return rpc.UnaryCall(serve)
	}
	return func(call *rpc.Call) error {
		req := Req(new(M))
		if err := call.Receive(req); err != nil {
			return err
		}
		here, there := whole(r, call, req, serve)
		err := r.atRow(call.Context(), req.GetTableName(), req.GetRowKey(), false, here, there)
		conditional, _ := proto.Message(req).(*bigtablepb.CheckAndMutateRowRequest)
		return forward.BarRetry(err, aggregates(conditional.GetTrueMutations()) || aggregates(conditional.GetFalseMutations()))
	}
}

// rowWrite is a MutateRow request or an entry of MutateRows.
type rowWrite interface {
	GetMutations() []*bigtablepb.Mutation
	GetIdempotency() *bigtablepb.Idempotency
}

func addsTwice[W rowWrite](w W) bool {
	return w.GetIdempotency() == nil && aggregates(w.GetMutations())
}

func aggregates(mutations []*bigtablepb.Mutation) bool {
	return slices.ContainsFunc(mutations, func(m *bigtablepb.Mutation) bool { return m.GetAddToCell() != nil || m.GetMergeToCell() != nil })
}
