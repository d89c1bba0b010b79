package transfer

import (
	"context"
	"errors"
	"io"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/stele/stele/datastore"
	"github.com/stele/stele/datastore/transfer/managed"
	"github.com/stele/stele/internal/jsonstream"
	"github.com/stele/stele/internal/refuse"
)

// The service carries the two methods of Store, and touches no file of the
// server. Every message is a BytesValue: JSON, or a piece of a stream of
// entities, each a length and a record of the managed format. An empty piece ends it.
//
//	Import: job ->, <- entities to skip, pieces ->, <- result
//	Export: exportRequest ->, <- pieces
const (
	serviceName = "stele.v1.DatastoreTransfer"
	pieceSize   = 60 << 10 // within what the server takes from a call that it does not admit
	// maxRunning bounds the memory of transfers, which lies outside the shares of other calls.
	maxRunning = 2
)

type exportRequest struct {
	Database datastore.Database
	Filter   datastore.Filter
}

// RegisterService lets Remote reach the store.
func RegisterService(server grpc.ServiceRegistrar, store Store) {
	running := semaphore.NewWeighted(maxRunning)
	method := func(name string, serve func(context.Context, Store, channel) error) grpc.StreamDesc {
		return grpc.StreamDesc{StreamName: name, ClientStreams: true, ServerStreams: true, Handler: func(_ any, call grpc.ServerStream) error {
			if err := running.Acquire(call.Context(), 1); err != nil {
				return status.FromContextError(err).Err()
			}
			defer running.Release(1)
			return serve(call.Context(), store, channel{call})
		}}
	}
	server.RegisterService(&grpc.ServiceDesc{ServiceName: serviceName, Streams: []grpc.StreamDesc{method("Import", serveImport), method("Export", serveExport)}}, nil)
}

func serveImport(ctx context.Context, store Store, c channel) error {
	var job datastore.ImportJob
	if err := jsonstream.Receive(c, &job); err != nil {
		return err
	}
	result, err := store.Import(ctx, job, func(skip int64, add func(*pb.Entity) error) error {
		if err := jsonstream.Send(c, skip); err != nil {
			return err
		}
		return c.receiveEntities(func(e *pb.Entity) error {
			skip++
			if err := add(e); err != nil {
				return refuse.In(err, "at entity %d of the input", skip)
			}
			return nil
		})
	})
	if err != nil {
		return err
	}
	return jsonstream.Send(c, result)
}

func serveExport(ctx context.Context, store Store, c channel) error {
	var request exportRequest
	if err := jsonstream.Receive(c, &request); err != nil {
		return err
	}
	return c.sendEntities(func(add func(*pb.Entity) error) error {
		return store.Export(ctx, request.Database, request.Filter, add)
	})
}

// Remote returns the store of a running server.
func Remote(conn grpc.ClientConnInterface) Store { return remote{conn} }

type remote struct{ conn grpc.ClientConnInterface }

func (r remote) call(ctx context.Context, method string, talk func(channel) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	call, err := r.conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/"+serviceName+"/"+method)
	if err != nil {
		return err
	}
	if err = talk(channel{call}); errors.Is(err, io.EOF) { // a send failed, and a receive has the reason
		_, err = channel{call}.receive()
	}
	return err
}

func (r remote) Import(ctx context.Context, job datastore.ImportJob, fill func(skip int64, add func(*pb.Entity) error) error) (result datastore.ImportResult, err error) {
	err = r.call(ctx, "Import", func(c channel) error {
		var skip int64
		if err := jsonstream.Send(c, job); err != nil {
			return err
		}
		if err := jsonstream.Receive(c, &skip); err != nil {
			return err
		}
		if err := c.sendEntities(func(add func(*pb.Entity) error) error { return fill(skip, add) }); err != nil {
			return err
		}
		return jsonstream.Receive(c, &result)
	})
	return result, err
}

func (r remote) Export(ctx context.Context, db datastore.Database, filter datastore.Filter, visit func(*pb.Entity) error) error {
	return r.call(ctx, "Export", func(c channel) error {
		if err := jsonstream.Send(c, exportRequest{db, filter}); err != nil {
			return err
		}
		return c.receiveEntities(visit)
	})
}

// channel is either end of a call. Each end knows what comes next, so the stream must not end first.
type channel struct{ jsonstream.Stream }

func (c channel) RecvMsg(message any) error {
	err := c.Stream.RecvMsg(message)
	if errors.Is(err, io.EOF) {
		return refuse.Invalid("the transfer ended early")
	}
	return err
}

func (c channel) send(piece []byte) error { return c.SendMsg(wrapperspb.Bytes(piece)) }

func (c channel) receive() ([]byte, error) {
	var piece wrapperspb.BytesValue
	err := c.RecvMsg(&piece)
	return piece.Value, err
}

// sendEntities cuts pieces anywhere, so that no entity is too large for a message.
func (c channel) sendEntities(fill func(add func(*pb.Entity) error) error) error {
	var encoder managed.Encoder
	var stream []byte
	err := fill(func(e *pb.Entity) error {
		record, err := encoder.Encode(e)
		stream = protowire.AppendBytes(stream, record)
		rest := stream
		for ; err == nil && len(rest) >= pieceSize; rest = rest[pieceSize:] {
			err = c.send(rest[:pieceSize])
		}
		if len(rest) < len(stream) {
			stream = append(stream[:0], rest...)
		}
		return err
	})
	if err == nil && len(stream) > 0 {
		err = c.send(stream)
	}
	if err != nil {
		return err
	}
	return c.send(nil)
}

func (c channel) receiveEntities(visit func(*pb.Entity) error) error {
	var decoder managed.Decoder
	var stream []byte
	for {
		piece, err := c.receive()
		switch {
		case err != nil || len(piece)+len(stream) == 0:
			return err
		case len(piece) == 0 || len(stream) > managed.MaxRecordSize:
			return refuse.Invalid("an entity is cut short, or over the limit of %d bytes", managed.MaxRecordSize)
		}
		stream = append(stream, piece...)
		rest := stream
		for record, n := protowire.ConsumeBytes(rest); n > 0; record, n = protowire.ConsumeBytes(rest) {
			e, err := decoder.Decode(record)
			if err != nil {
				return refuse.Invalid("%v", err)
			}
			if rest, err = rest[n:], visit(e); err != nil {
				return err
			}
		}
		if len(rest) < len(stream) {
			stream = append(stream[:0], rest...)
		}
	}
}
