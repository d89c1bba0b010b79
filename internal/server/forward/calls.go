package forward

import (
	"context"
	"errors"
	"io"
	"strconv"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/internal/server/gate"
	"github.com/stele/stele/internal/server/rpc"
	"github.com/stele/stele/internal/trace"
)

// MethodName returns the name by which gRPC calls a method.
func MethodName(method protoreflect.MethodDescriptor) string {
	return "/" + string(method.Parent().FullName()) + "/" + string(method.Name())
}

// Stream is one call to a peer. While it waits, the caller's place is free for others.
type Stream struct {
	stream grpc.ClientStream
	caller context.Context //nolint:containedctx // it lasts for one call
	close  func()
}

// Open begins a call on behalf of the caller of ctx. Close follows.
func (p *Peers) Open(ctx context.Context, to Peer, method string) (*Stream, error) {
	c, err := p.take(to)
	if err != nil {
		return nil, err
	}
	headers := metadata.MD{}
	to.headers(ctx, func(name, value string) { headers[name] = []string{value} })
	outgoing, cancel := context.WithCancel(metadata.NewOutgoingContext(ctx, headers))
	s := &Stream{caller: ctx, close: func() { cancel(); p.giveBack(c) }}
	defer trace.Begin(ctx, trace.Forward).End()
	if s.stream, err = c.NewStream(outgoing, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method); err != nil {
		s.close()
		return nil, notSent(ctx, to, status.Convert(err).Message())
	}
	return s, nil
}

// notSent is the error of a call of which the peer has had nothing.
func notSent(ctx context.Context, to Peer, cause string) error {
	switch {
	case ctx.Err() != nil:
		return status.FromContextError(ctx.Err()).Err()
	case strings.Contains(cause, "failed to verify certificate"): // waiting would not mend it, and gRPC keeps only the text
		return refuse.Precondition("the server at %s, which holds the data, is not trusted; see --tls-ca: %s", to.Addr, cause)
	}
	return unreached{to.Addr, cause}
}

// Close cancels what is left of the call.
func (s *Stream) Close() { s.close() }

// Send queues a request. If the call has ended, it is Receive that tells why.
func (s *Stream) Send(req proto.Message) error {
	defer trace.Begin(s.caller, trace.Forward).End()
	if err := s.stream.SendMsg(req); err != nil && !errors.Is(err, io.EOF) {
		if status.Code(err) == codes.Internal { // such as text from a URL that is not UTF-8
			return refuse.Invalid("the request cannot be passed on: %s", status.Convert(err).Message())
		}
		return s.failure(err)
	}
	return nil
}

// Receive returns io.EOF after the last response.
func (s *Stream) Receive(resp proto.Message) error {
	defer trace.Begin(s.caller, trace.Forward).End()
	err := s.stream.RecvMsg(resp)
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	return s.failure(err)
}

func (s *Stream) failure(err error) error {
	switch {
	case errors.Is(err, gate.ErrDraining):
		return ErrWrongOwner
	case s.stream.Trailer()[rpc.AnsweredTrailer] != nil, status.Code(err) == codes.DeadlineExceeded:
		return err
	case s.caller.Err() != nil:
		return status.FromContextError(s.caller.Err()).Err()
	}
	return ErrLost
}

// Start is Open for a call with one request, which it sends.
func (p *Peers) Start(ctx context.Context, to Peer, method string, req proto.Message) (*Stream, error) {
	s, err := p.begin(ctx, to, method, req)
	if err == nil {
		_ = s.stream.CloseSend() // it never fails
	}
	return s, err
}

func (p *Peers) begin(ctx context.Context, to Peer, method string, req proto.Message) (*Stream, error) {
	s, err := p.Open(ctx, to, method)
	if err != nil {
		return nil, err
	}
	if err := s.Send(req); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Call returns the one response to a request.
func Call[M any, Resp rpc.Message[M]](ctx context.Context, p *Peers, to Peer, method string, req proto.Message) (Resp, error) {
	resp := Resp(new(M))
	if err := Each(ctx, p, to, method, req, resp, func(Resp) error { return nil }); err != nil {
		return nil, err
	}
	return resp, nil
}

// Each visits the responses to one request. It decodes them all into resp.
func Each[Resp proto.Message](ctx context.Context, p *Peers, to Peer, method string, req proto.Message, resp Resp, visit func(Resp) error) error {
	s, err := p.Start(ctx, to, method, req)
	if err != nil {
		return err
	}
	defer s.Close()
	return s.each(resp, func() error { return visit(resp) })
}

func (s *Stream) each(resp proto.Message, visit func() error) error {
	for {
		if err := s.Receive(resp); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := visit(); err != nil {
			return err
		}
	}
}

// Relay has a peer run a call, and passes on its responses. It does not decode them unless the caller wants JSON.
func (p *Peers) Relay(call *rpc.Call, to Peer, req proto.Message) error {
	method := call.Method()
	var resp proto.Message = new(emptypb.Empty) // it keeps unknown fields
	if !call.Binary() {
		output, err := protoregistry.GlobalTypes.FindMessageByName(method.Output().FullName())
		if err != nil {
			return err
		}
		resp = output.New().Interface()
	}
	s, err := p.Start(call.Context(), to, MethodName(method), req)
	if err != nil {
		return err
	}
	defer s.Close()
	if size := s.announcedSize(); size > 0 {
		if err := call.AdmitRelayed(size); err != nil {
			return err
		}
	}
	if method.IsStreamingServer() {
		return s.each(resp, func() error { return call.Send(resp) })
	}
	// The one response settles the call, whatever becomes of the peer after it.
	if err := s.Receive(resp); err != nil {
		return err
	}
	err = call.Send(resp)
	_ = s.Receive(new(emptypb.Empty))
	return err
}

func (s *Stream) announcedSize() (size int) {
	defer trace.Begin(s.caller, trace.Forward).End()
	if header, _ := s.stream.Header(); len(header[rpc.SizeHeader]) > 0 { // Receive reports a failure
		size, _ = strconv.Atoi(header[rpc.SizeHeader][0])
	}
	return size
}
