// Package rpc runs calls within a memory budget, whether they come by gRPC or by HTTP.
//
// It uses grpc-go's transport, but reads requests and marshals responses itself,
// because grpc-go buffers a whole request before a handler can learn its size.
// Every call, and every request for a route behind [Server.Guard], passes the server's gate.
package rpc

import (
	"context"
	"log/slog"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/stele/stele/internal/server/describe"
	"github.com/stele/stele/internal/server/gate"
	"github.com/stele/stele/internal/server/otlp"
)

const (
	// smallMessage is the size up to which a message is not worth waiting for.
	smallMessage     = 64 << 10
	readBuffer       = 128 << 10
	connectionWindow = 16 << 20
	// streamWorkers keep their grown stacks from one call to the next.
	streamWorkers = 64
)

// Config configures a Server.
type Config struct {
	// Memory is that of the whole process. Calls get fixed shares of it.
	Memory int64
	// SpoolDir takes the unnamed files of responses that are too large to hold.
	SpoolDir string
	Logger   *slog.Logger

	// These are as in [gate.Config].
	Authorizer  gate.Authorizer
	NoTimelines bool
	Exporter    *otlp.Exporter
	PeerSecret  string

	// Router is nil on one machine.
	Router Router
}

// Server is a gRPC server, whose calls [Server.ServeREST] runs too.
type Server struct {
	*grpc.Server
	Gate   *gate.Gate
	config Config
	limits limits
	// forPeers are for the calls that other servers forward. Those never wait for a third
	// server, while the holders of limits may; with one set, two servers could wait for each other.
	forPeers limits
	// methods is the one table of calls.
	methods map[protoreflect.FullName]method
}

type method struct {
	*gate.Method
	described protoreflect.MethodDescriptor
	handler   Handler
}

// NewServer returns a server with no services.
func NewServer(config Config) *Server {
	s := &Server{config: config, limits: newLimits(config.Memory, 1), methods: map[protoreflect.FullName]method{}}
	if config.PeerSecret != "" {
		s.limits, s.forPeers = newLimits(config.Memory, 2), newLimits(config.Memory, 2)
	}
	s.Gate = gate.New(gate.Config{
		Memory: config.Memory, Logger: config.Logger, Authorizer: config.Authorizer, NoTimelines: config.NoTimelines, Exporter: config.Exporter,
		PeerSecret: config.PeerSecret,
	})
	s.Server = grpc.NewServer(
		grpc.ForceServerCodecV2(passthrough{encoding.GetCodecV2(protocodec.Name)}),
		experimental.BufferPool(&buffers),
		// This binds only the services that are registered the ordinary way, such as health.
		grpc.MaxRecvMsgSize(smallMessage),
		grpc.MaxHeaderListSize(smallMessage),
		grpc.MaxConcurrentStreams(s.limits.streams),
		grpc.StaticStreamWindowSize(s.limits.window),
		grpc.ReadBufferSize(readBuffer),
		grpc.StaticConnWindowSize(connectionWindow),
		grpc.NumStreamWorkers(streamWorkers),
		grpc.WaitForHandlers(true),
		grpc.InTapHandle(keepHeaders),
		// Half of the 10 s that clients may use, so that jitter is never a strike.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		// A client that has vanished gives back what its calls hold.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 5 * time.Minute, Timeout: time.Minute}),
	)
	return s
}

// Handlers maps the methods of a service to their handlers.
type Handlers map[protoreflect.Name]Handler

// Register adds a service. Its methods without a handler answer UNIMPLEMENTED.
func (s *Server) Register(service protoreflect.ServiceDescriptor, handlers Handlers) {
	methods := service.Methods()
	for name := range handlers {
		if method := methods.ByName(name); method == nil || method.IsStreamingClient() {
			panic("rpc: " + string(service.FullName()) + " has no method " + string(name) + " that takes one request")
		}
	}
	desc := &grpc.ServiceDesc{ServiceName: string(service.FullName()), Metadata: service.ParentFile().Path()}
	for i := range methods.Len() {
		described := methods.Get(i)
		method := method{s.Gate.Add(describe.Method(desc.ServiceName, string(described.Name()))), described, handlers[described.Name()]}
		if method.handler == nil {
			method.handler = func(*Call) error {
				return status.Errorf(codes.Unimplemented, "Stele does not offer %s", described.FullName())
			}
		} else if s.config.Router != nil {
			method.handler = s.config.Router.Call(method.Method.Method, method.handler)
		}
		s.methods[described.FullName()] = method
		desc.Streams = append(desc.Streams, grpc.StreamDesc{
			StreamName:    string(described.Name()),
			ClientStreams: described.IsStreamingClient(),
			ServerStreams: described.IsStreamingServer(),
			Handler: func(_ any, stream grpc.ServerStream) error {
				return s.run(stream.Context(), method, &Call{server: s, stream: stream}, headersOf(stream.Context()))
			},
		})
	}
	s.Server.RegisterService(desc, nil)
}

func (s *Server) run(ctx context.Context, method method, call *Call, headers gate.Headers) error {
	if call.limits, call.method = &s.limits, method.described; s.Gate.IsPeer(headers) {
		call.limits = &s.forPeers
	}
	defer call.finish()
	return s.pass(ctx, &call.pass, method.Method, headers, func() error { return method.handler(call) })
}

// passthrough lets a message that is already marshalled through.
type passthrough struct{ encoding.CodecV2 }

func (c passthrough) Marshal(v any) (mem.BufferSlice, error) {
	if wire, ok := v.(*mem.BufferSlice); ok {
		return *wire, nil
	}
	return c.CodecV2.Marshal(v)
}
