// Package writes decodes Bigtable's two write requests and Datastore's Commit
// without allocating for each cell or value. The protobuf library takes longer over
// a bulk write than the engine does.
package writes

import (
	"context"

	"cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/protobuf/proto"

	"github.com/stele/stele/internal/server/rpc"
)

// MutateRow is [rpc.Unary] for a function that keeps no part of its request.
func MutateRow(serve func(context.Context, *bigtablepb.MutateRowRequest) (*bigtablepb.MutateRowResponse, error)) rpc.Handler {
	return unary(NewDecoder, (*Decoder).MutateRow, serve)
}

// MutateRows is [rpc.Streaming] for a function that keeps no part of its request.
func MutateRows(serve func(context.Context, *bigtablepb.MutateRowsRequest, func(*bigtablepb.MutateRowsResponse) error) error) rpc.Handler {
	return func(call *rpc.Call) error {
		req, decoder := &bigtablepb.MutateRowsRequest{}, NewDecoder()
		defer decoder.Release()
		if err := call.ReceiveWith(req, func(wire []byte) error { return decoder.MutateRows(wire, req) }); err != nil {
			return err
		}
		return serve(call.Context(), req, func(resp *bigtablepb.MutateRowsResponse) error { return call.Send(resp) })
	}
}

// Commit is [rpc.Unary] for a function that keeps no part of its request.
func Commit(serve func(context.Context, *datastorepb.CommitRequest) (*datastorepb.CommitResponse, error)) rpc.Handler {
	return unary(newCommitDecoder, (*commitDecoder).Commit, serve)
}

func unary[M any, Req rpc.Message[M], Resp proto.Message, D interface{ Release() }](
	newDecoder func() D, decode func(D, []byte, Req) error, serve func(context.Context, Req) (Resp, error),
) rpc.Handler {
	return func(call *rpc.Call) error {
		req, decoder := Req(new(M)), newDecoder()
		defer decoder.Release()
		if err := call.ReceiveWith(req, func(wire []byte) error { return decode(decoder, wire, req) }); err != nil {
			return err
		}
		resp, err := serve(call.Context(), req)
		if err != nil {
			return err
		}
		return call.Send(resp)
	}
}
