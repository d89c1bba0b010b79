// Package datatools is both ends of the service behind `stele datastore stats`,
// `ttl`, `map` and `stele tasks`, for which Google's APIs have no calls.
//
// A call is one request and then any number of replies, of which the last is the
// result.
package datatools

import (
	"context"
	"errors"
	"io"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/internal/jsonstream"
)

const serviceName = "stele.v1.DatastoreTools"

// Method is one call.
type Method[Request, Reply any] struct {
	name string
	// most bounds the calls at a time, whose memory lies outside the shares of other calls.
	most  int64
	serve func(ctx context.Context, stores Stores, request Request, progress func(Reply)) (Reply, error)
}

func (m Method[Request, Reply]) describe(stores Stores) grpc.StreamDesc {
	running := semaphore.NewWeighted(m.most)
	return grpc.StreamDesc{StreamName: m.name, ServerStreams: true, Handler: func(_ any, call grpc.ServerStream) error {
		if !running.TryAcquire(1) {
			return status.Errorf(codes.ResourceExhausted, "the server is running %d calls of %s, which is the limit", m.most, m.name)
		}
		defer running.Release(1)
		var request Request
		if err := jsonstream.Receive(call, &request); err != nil {
			return err
		}
		// A caller that is gone ends the context.
		result, err := m.serve(call.Context(), stores, request, func(reply Reply) { _ = jsonstream.Send(call, reply) })
		if err != nil {
			return err
		}
		return jsonstream.Send(call, result)
	}}
}

// Call returns the last reply, also with an error. It shows progress each one, unless that is nil.
func (m Method[Request, Reply]) Call(ctx context.Context, conn grpc.ClientConnInterface, request Request, progress func(Reply)) (last Reply, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	call, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, "/"+serviceName+"/"+m.name)
	if err != nil {
		return last, err
	}
	// After io.EOF it is a receive that has the reason.
	if err := jsonstream.Send(call, request); err != nil && !errors.Is(err, io.EOF) {
		return last, err
	}
	for {
		var reply Reply
		if err := jsonstream.Receive(call, &reply); errors.Is(err, io.EOF) {
			return last, nil
		} else if err != nil {
			return last, err
		}
		if last = reply; progress != nil {
			progress(reply)
		}
	}
}
