package rpc

import (
	"encoding/binary"
	"errors"
	"io"
	"time"

	"github.com/dustin/go-humanize"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

const (
	// smallRequest is the size up to which a request waits for no budget. The
	// number of streams bounds those.
	smallRequest = 16 << 10
	// pieceSize is how much of a large request the transport holds at a time.
	pieceSize = 2 << 20
)

// transportStream is the part of grpc-go's stream that lies under RecvMsg.
type transportStream interface {
	ReadMessageHeader(header []byte) error
	Read(n int) (mem.BufferSlice, error)
	WriteStatus(*status.Status) error
}

// Receive reads the call's one request, waiting first for the memory that it takes.
func (c *Call) Receive(req proto.Message) error {
	stream, ok := grpc.ServerTransportStreamFromContext(c.Context()).(transportStream)
	if !ok {
		return status.Errorf(codes.Internal, "Stele cannot read requests with grpc-go %s", grpc.Version)
	}
	size, err := c.readHeader(stream)
	if err != nil {
		return err
	}
	if size > smallRequest {
		return c.receiveLarge(stream, size, req)
	}
	frames, err := stream.Read(size)
	if err != nil {
		return cutShort(err)
	}
	wire := frames.MaterializeToBuffer(&buffers)
	frames.Free()
	defer wire.Free()
	if err := c.readEnd(stream); err != nil {
		return err
	}
	return unmarshal(wire.ReadOnlyData(), req)
}

func (c *Call) receiveLarge(stream transportStream, size int, req proto.Message) error {
	limits := &c.server.limits
	arriving, err := limits.arriving.reserve(c.Context(), int64(size), limits.patience)
	if err != nil {
		return err
	}
	defer arriving.release()
	wire := buffers.Get(size)
	defer buffers.Put(wire)
	if err := c.readBody(stream, *wire); err != nil {
		return err
	}
	if c.requestCost, err = decodedCost(*wire, req.ProtoReflect().Descriptor()); err != nil {
		return err
	}
	if c.request, err = limits.decoded.reserve(c.Context(), c.requestCost, limits.patience); err != nil {
		return err
	}
	return unmarshal(*wire, req)
}

func (c *Call) readHeader(stream transportStream) (size int, err error) {
	if err := stream.ReadMessageHeader(c.header[:]); err != nil {
		return 0, cutShort(err)
	}
	length, limit := uint64(binary.BigEndian.Uint32(c.header[1:])), uint64(c.server.limits.requestSize)
	switch {
	case c.header[0] != 0:
		return 0, status.Error(codes.Unimplemented, "Stele does not take compressed requests")
	case length > maxRequestSize:
		return 0, status.Errorf(codes.ResourceExhausted, "request of %d bytes is over the limit of %s", length, humanize.IBytes(maxRequestSize))
	case length > limit:
		return 0, status.Errorf(codes.ResourceExhausted,
			"request of %d bytes is over the limit of %s, an eighth of the server's --memory", length, humanize.IBytes(limit))
	}
	return int(length), nil
}

// readBody fills wire. It ends the call of a client that stalls, since others
// are waiting for the memory.
func (c *Call) readBody(stream transportStream, wire []byte) error {
	patience := c.server.limits.patience
	stalled := time.AfterFunc(patience, func() {
		// This fails only if the stream has ended already.
		_ = stream.WriteStatus(status.Newf(codes.DeadlineExceeded, "the request stopped arriving for %v", patience))
	})
	defer stalled.Stop()
	for len(wire) > 0 {
		frames, err := stream.Read(min(len(wire), pieceSize))
		if err != nil {
			return cutShort(err)
		}
		wire = wire[frames.CopyTo(wire):]
		frames.Free()
		stalled.Reset(patience)
	}
	return c.readEnd(stream)
}

func (c *Call) readEnd(stream transportStream) error {
	switch err := stream.ReadMessageHeader(c.header[:1]); {
	case err == nil:
		return status.Error(codes.InvalidArgument, "the call takes one request, and more followed it")
	case errors.Is(err, io.EOF):
		return nil
	default:
		return err
	}
}

func cutShort(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return status.Error(codes.InvalidArgument, "the call ended before a whole request had arrived")
	}
	return err
}

func unmarshal(wire []byte, req proto.Message) error {
	if err := (proto.UnmarshalOptions{Merge: true, RecursionLimit: maxDepth}).Unmarshal(wire, req); err != nil {
		return status.Errorf(codes.InvalidArgument, "the request is not a valid %s: %v", req.ProtoReflect().Descriptor().Name(), err)
	}
	return nil
}
