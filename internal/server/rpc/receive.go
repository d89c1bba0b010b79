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

	"github.com/stele/stele/internal/server/describe"
	"github.com/stele/stele/internal/trace"
)

const (
	// A request of up to smallRequest bytes that costs up to smallCost waits for no
	// budget. The number of streams bounds those.
	smallRequest = 16 << 10
	smallCost    = 128 << 10
	// tinyRequest is the size up to which no request costs much more than that.
	tinyRequest = 512
	// pieceSize is how much of a large request the transport holds at a time.
	pieceSize = 2 << 20
)

// transportStream is the part of grpc-go's stream that lies under RecvMsg.
type transportStream interface {
	ReadMessageHeader(header []byte) error
	Read(n int) (mem.BufferSlice, error)
	WriteStatus(*status.Status) error
}

// LimitRequest makes a request above size bytes invalid. It comes before Receive.
func (c *Call) LimitRequest(size int) { c.requestLimit = size }

// Receive reads the call's one request, waiting for the memory that it takes and then for a place.
func (c *Call) Receive(req proto.Message) error {
	defer c.dropWire()
	return c.ReceiveWith(req, func(wire []byte) error { return Merge(wire, req) })
}

// ReceiveWith is Receive with another decoder, whose bytes last until the handler returns.
func (c *Call) ReceiveWith(req proto.Message, decode func(wire []byte) error) error {
	if c.web != nil {
		return c.receiveWeb(req, decode)
	}
	stream, ok := grpc.ServerTransportStreamFromContext(c.stream.Context()).(transportStream)
	if !ok {
		return status.Errorf(codes.Internal, "Stele cannot read requests with grpc-go %s", grpc.Version)
	}
	size, err := c.readHeader(stream)
	if err != nil {
		return err
	}
	if size > smallRequest {
		err = c.readLarge(stream, size)
	} else {
		err = c.readBody(stream, size, func() {})
	}
	if err == nil {
		err = c.admit(req)
	}
	if err == nil && size > smallRequest {
		// Decoding is much of a large write's work, so it waits for a place too.
		if write, ok := describe.Write(req, *c.received); ok {
			err = c.pass.Enter(write)
		}
	}
	if err == nil {
		err = malformed(req, decode(*c.received))
	}
	if err != nil {
		return err
	}
	return c.enter(req)
}

// enter has a decoded request permitted and admitted.
func (c *Call) enter(req proto.Message) error {
	c.count(req)
	if err := c.pass.Enter(describe.Request(req)); err != nil || c.intercept == nil {
		return err
	}
	return c.intercept(req)
}

func malformed(req proto.Message, err error) error {
	if err == nil {
		return nil
	}
	return status.Errorf(codes.InvalidArgument, "the request is not a valid %s: %.500v", req.ProtoReflect().Descriptor().Name(), err)
}

// Merge decodes wire into a message, keeping the fields that it has.
func Merge(wire []byte, into proto.Message) error {
	return proto.UnmarshalOptions{Merge: true, RecursionLimit: maxDepth}.Unmarshal(wire, into)
}

func (c *Call) dropWire() {
	if c.received != nil {
		buffers.Put(c.received)
		c.received = nil
	}
}

func (c *Call) readLarge(stream transportStream, size int) (err error) {
	limits := c.limits
	if c.arriving, err = limits.arriving.reserve(c.Context(), int64(size), limits.patience); err != nil {
		return err
	}
	// A client that stalls loses its call, since others are waiting for the memory.
	stalled := time.AfterFunc(limits.patience, func() {
		// This fails only if the stream has ended already.
		_ = stream.WriteStatus(status.Newf(codes.DeadlineExceeded, "the request stopped arriving for %v", limits.patience))
	})
	defer stalled.Stop()
	defer c.pass.Timeline().Begin(trace.Upload).End()
	return c.readBody(stream, size, func() { stalled.Reset(limits.patience) })
}

// admit waits for the memory to decode and run the request that has arrived.
func (c *Call) admit(req proto.Message) (err error) {
	limits := c.limits
	var cost int64
	switch wire := *c.received; {
	case len(wire) <= tinyRequest:
	case c.Binary():
		cost, err = limits.decodedCost(wire, req.ProtoReflect().Descriptor())
	default:
		cost, err = limits.costOf(len(wire), countJSON(wire))
	}
	if err != nil || len(*c.received) <= smallRequest && cost <= smallCost {
		return err
	}
	c.requestCost = cost
	c.request, err = limits.running.reserve(c.Context(), c.requestCost, limits.patience)
	if c.requestCost <= limits.running.size {
		c.arriving.release() // or else there is no room for the next to arrive meanwhile
	}
	return err
}

func (c *Call) readHeader(stream transportStream) (size int, err error) {
	if err := stream.ReadMessageHeader(c.header[:]); err != nil {
		return 0, cutShort(err)
	}
	if c.header[0] != 0 {
		return 0, status.Error(codes.Unimplemented, "Stele does not take compressed requests")
	}
	length := int64(binary.BigEndian.Uint32(c.header[1:]))
	return int(length), c.checkSize(length)
}

func (c *Call) checkSize(size int64) error {
	switch limit := c.limits.requestSize; {
	case c.requestLimit > 0 && size > int64(c.requestLimit):
		return status.Errorf(codes.InvalidArgument, "the request is over the limit of %s", humanize.IBytes(uint64(c.requestLimit)))
	case size > maxRequestSize:
		return status.Errorf(codes.ResourceExhausted, "request of %d bytes is over the limit of %s", size, humanize.IBytes(maxRequestSize))
	case size > int64(limit):
		return status.Errorf(codes.ResourceExhausted,
			"request of %d bytes is over the limit of %s, a sixteenth of the server's --memory", size, humanize.IBytes(uint64(limit)))
	}
	return nil
}

func (c *Call) readBody(stream transportStream, size int, progress func()) error {
	c.received = buffers.Get(size)
	for rest := *c.received; len(rest) > 0; progress() {
		frames, err := stream.Read(min(len(rest), pieceSize))
		if err != nil {
			return cutShort(err)
		}
		rest = rest[frames.CopyTo(rest):]
		frames.Free()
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
