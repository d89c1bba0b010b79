package rpc

import (
	"context"
	"net/http"
	"strconv"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/stele/stele/internal/server/gate"
)

// What a server tells the peer that has forwarded a call.
const (
	// AnsweredTrailer tells a handler's error from that of a broken connection.
	AnsweredTrailer = "stele-answered"
	// SizeHeader announces a large first response, so that the peer can wait for the memory.
	SizeHeader = "stele-size"
)

// Router wraps every handler as it is registered, so that a cluster can send a call elsewhere.
type Router interface {
	Call(method string, handler Handler) Handler
	Stream(service string, desc grpc.StreamDesc) grpc.StreamHandler
	Route(pattern string, handler http.Handler) http.Handler
}

// Fence reports whether what a call has read so far is still this server's to tell.
type Fence func() error

// Method describes the call's method.
func (c *Call) Method() protoreflect.MethodDescriptor { return c.method }

// Intercept has step see the request once it is admitted. Receive returns step's error. It comes before Receive.
func (c *Call) Intercept(step func(req proto.Message) error) { c.intercept = step }

// SetFence has each later response wait for fence, and fail with it. Nil removes it.
func (c *Call) SetFence(fence Fence) { c.fence = fence }

// AdmitRelayed waits for the memory to take a response from another server and pass it on.
func (c *Call) AdmitRelayed(size int) error {
	c.releaseRequest()
	return c.raise(&c.read, &c.limits.relayed, c.copiesOfResults()*int64(size))
}

func (c *Call) announce(size int) {
	if c.limits != &c.server.limits {
		_ = c.stream.SetHeader(metadata.Pairs(SizeHeader, strconv.Itoa(size))) // it fails after the first response
	}
}

func markAnswered(ctx context.Context, pass *gate.Pass) {
	if gate.Header(pass, gate.PeerHeader) != "" {
		_ = grpc.SetTrailer(ctx, metadata.Pairs(AnsweredTrailer, "1")) // it fails over HTTP, which has no need of it
	}
}
