package rpc

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/stele/stele/internal/server/describe"
	"github.com/stele/stele/internal/server/gate"
	"github.com/stele/stele/internal/trace"
)

// Handler serves one call: it receives the request, then sends the responses.
type Handler func(*Call) error

// Message is a pointer to the generated type M.
type Message[M any] interface {
	*M
	proto.Message
}

// Unary adapts a function that has one response.
func Unary[M any, Req Message[M], Resp proto.Message](serve func(context.Context, Req) (Resp, error)) Handler {
	return UnaryCall(func(c *Call, req Req) (Resp, error) { return serve(c.Context(), req) })
}

// UnaryCall is Unary for a function that needs more of the call than its context.
func UnaryCall[M any, Req Message[M], Resp proto.Message](serve func(*Call, Req) (Resp, error)) Handler {
	return func(c *Call) error {
		req := Req(new(M))
		if err := c.Receive(req); err != nil {
			return err
		}
		resp, err := serve(c, req)
		if err != nil {
			return err
		}
		return c.Send(resp)
	}
}

// Streaming adapts a function that sends its responses. It may reuse one once send returns.
func Streaming[M any, Req Message[M], Resp proto.Message](serve func(context.Context, Req, func(Resp) error) error) Handler {
	return func(c *Call) error {
		req := Req(new(M))
		if err := c.Receive(req); err != nil {
			return err
		}
		return serve(c.Context(), req, func(resp Resp) error { return c.Send(resp) })
	}
}

// Call is one call in progress. It belongs to the goroutine of its handler.
type Call struct {
	server *Server
	limits *limits
	method protoreflect.MethodDescriptor
	pass   gate.Pass
	// The call came by one of these.
	stream grpc.ServerStream
	web    *exchange

	// These are set only in a cluster.
	intercept func(proto.Message) error
	fence     Fence

	requestLimit            int     // the API's own, or 0
	received                *[]byte // the request in wire form
	requestCost             int64
	arriving, request, read reservation

	// These are here so that they cost no allocation.
	header [5]byte
	wire   mem.BufferSlice

	// sent is closed once the transport is done with the last large response.
	sent    chan struct{}
	hasSent bool
	spool   spool
}

// Context ends when the client goes away or its deadline passes.
func (c *Call) Context() context.Context { return &c.pass }

// Header returns the values of a header or of gRPC metadata, by its name in lower case.
func (c *Call) Header(name string) []string {
	if c.web != nil {
		return c.web.request.Header.Values(name)
	}
	return headersOf(c.stream.Context())[name]
}

// Binary reports whether responses are marshalled as protobuf, and not as JSON.
func (c *Call) Binary() bool { return c.web == nil || c.web.binary }

// AdmitResults waits for the memory to gather and send one response of up to
// size bytes, which the call then keeps however slowly its client reads.
func (c *Call) AdmitResults(size int) error {
	c.releaseRequest()
	return c.raiseRead(c.limits.scans, c.copiesOfResults()*int64(size)+c.requestCost)
}

func (c *Call) copiesOfResults() int64 {
	if c.Binary() {
		return resultCopies
	}
	return decodedResultCopies
}

// AdmitRead waits for the memory to gather and send rows, which the call then
// keeps however slowly its client reads. A lookup is a read of a few rows.
func (c *Call) AdmitRead(lookup bool) error {
	from := c.limits.scans
	if lookup {
		from = c.limits.lookups
	}
	// Writes must never wait for a slow reader.
	c.releaseRequest()
	return c.raiseRead(from, readCost+c.requestCost)
}

// raiseRead is raise for the memory of results.
func (c *Call) raiseRead(from *fairBudget, cost int64) (err error) {
	if min(cost, from.partSize) > c.read.size {
		c.read.release()
		c.read, err = from.reserve(c.Context(), c.pass.Project(), cost, c.limits.patience)
	}
	return err
}

// Reserve waits for the memory for a read to load a stored value, and keeps it
// until Release or the next Send.
func (c *Call) Reserve(valueSize int) error {
	return c.raise(&c.request, &c.limits.running, loadCopies*int64(valueSize))
}

// Release gives back what Reserve took.
func (c *Call) Release() { c.request.release() }

// ReserveTest is Reserve for a write that holds a row's lock. It keeps the memory
// until the response has left.
func (c *Call) ReserveTest(valueSize int) error {
	return c.raise(&c.read, &c.limits.locked, loadCopies*int64(valueSize))
}

// ReserveRewrite is ReserveTest for values that the call also writes and returns.
func (c *Call) ReserveRewrite(size int) error {
	limits := c.limits
	if int64(size) > limits.writeSize {
		return limits.overWriteSize("what the rules would rewrite", int64(size))
	}
	return c.raise(&c.read, &limits.locked, rewriteCopies*int64(size))
}

// raise makes held at least cost. It lets go first, or two calls could wait for each other.
func (c *Call) raise(held *reservation, from *budget, cost int64) (err error) {
	if min(cost, from.size) > held.size {
		held.release()
		*held, err = from.reserve(c.Context(), cost, c.limits.patience)
	}
	return err
}

// Send marshals a response and queues it, once the one before has left.
func (c *Call) Send(resp proto.Message) error { return c.send(nil, resp) }

// send queues one message: the bytes of head, which it frees, and then resp.
func (c *Call) send(head mem.BufferSlice, resp proto.Message) error {
	c.releaseRequest()
	if c.fence != nil {
		if err := c.fence(); err != nil {
			head.Free()
			return err
		}
	}
	c.count(resp)
	if c.web != nil {
		return c.web.send(resp, c.pass.Timeline())
	}
	if c.hasSent { // the transport takes the first message whatever the client does
		defer c.pass.Timeline().Begin(trace.Client).End()
	}
	c.hasSent = true
	if err := c.awaitSent(); err != nil {
		head.Free()
		return err
	}
	size := proto.Size(resp)
	var storage *[]byte
	var pool mem.BufferPool = &buffers
	switch {
	case size > smallMessage || head != nil:
		storage, c.sent = buffers.Get(max(size, smallMessage)), make(chan struct{})
		pool = notifyingPool{&buffers, c.sent}
		c.announce(size + head.Len())
	case mem.IsBelowBufferPoolingThreshold(size):
		small := make([]byte, size)
		storage = &small
	default:
		storage = buffers.Get(size)
	}
	var err error
	*storage, err = proto.MarshalOptions{UseCachedSize: true}.MarshalAppend((*storage)[:0], resp)
	// Each message needs an array of its own: the transport keeps it until it is
	// written, and a small response is not waited for.
	c.wire = append(head, mem.NewBuffer(storage, pool))
	if err != nil {
		c.wire.Free()
		return status.Errorf(codes.Internal, "the response cannot be marshalled: %v", err)
	}
	return c.stream.SendMsg(&c.wire)
}

func (c *Call) count(message proto.Message) {
	c.pass.InTransaction(describe.Count(message, c.pass.Timeline()))
}

func (c *Call) releaseRequest() {
	c.arriving.release()
	c.request.release()
}

func (c *Call) awaitSent() error {
	if c.sent == nil {
		return nil
	}
	select {
	case <-c.sent:
		c.sent = nil
		return nil
	case <-c.stream.Context().Done():
		return status.FromContextError(c.stream.Context().Err()).Err()
	}
}

// finish keeps the call's share of memory until its last response has left.
func (c *Call) finish() {
	c.releaseRequest()
	c.dropWire()
	c.spool.discard()
	_ = c.awaitSent() // it fails only when nobody is listening
	c.read.release()
}

// notifyingPool tells when its one buffer comes back.
type notifyingPool struct {
	mem.BufferPool
	returned chan struct{}
}

func (p notifyingPool) Put(buf *[]byte) {
	p.BufferPool.Put(buf)
	close(p.returned)
}
