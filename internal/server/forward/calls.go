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

// methodName returns the name by which gRPC calls a method.
func methodName(method protoreflect.MethodDescriptor) string {
	return "/" + string(method.Parent().FullName()) + "/" + string(method.Name())
}

// peerCall is one call to a peer. While it waits, the caller's place is free for others.
type peerCall struct {
	stream grpc.ClientStream
	caller context.Context //nolint:containedctx // it lasts for one call
	close  func()          // it cancels what is left of the call
}

// open begins a call on behalf of the caller of ctx. The caller closes it.
func (p *Peers) open(ctx context.Context, to Peer, method string) (*peerCall, error) {
	c, err := p.take(to)
	if err != nil {
		return nil, err
	}
	headers := metadata.MD{}
	to.headers(ctx, func(name, value string) { headers[name] = []string{value} })
	outgoing, cancel := context.WithCancel(metadata.NewOutgoingContext(ctx, headers))
	s := &peerCall{caller: ctx, close: func() { cancel(); p.giveBack(c) }}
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

// send queues a request. If the call has ended, it is receive that tells why.
func (s *peerCall) send(req proto.Message) error {
	defer trace.Begin(s.caller, trace.Forward).End()
	if err := s.stream.SendMsg(req); err != nil && !errors.Is(err, io.EOF) {
		if status.Code(err) == codes.Internal { // such as text from a URL that is not UTF-8
			return refuse.Invalid("the request cannot be passed on: %s", status.Convert(err).Message())
		}
		return s.failure(err)
	}
	return nil
}

// receive returns io.EOF after the last response.
func (s *peerCall) receive(resp proto.Message) error {
	defer trace.Begin(s.caller, trace.Forward).End()
	err := s.stream.RecvMsg(resp)
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	return s.failure(err)
}

func (s *peerCall) failure(err error) error {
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

// start is open for a call with one request, which it sends.
func (p *Peers) start(ctx context.Context, to Peer, method string, req proto.Message) (*peerCall, error) {
	s, err := p.begin(ctx, to, method, req)
	if err == nil {
		_ = s.stream.CloseSend() // it never fails
	}
	return s, err
}

func (p *Peers) begin(ctx context.Context, to Peer, method string, req proto.Message) (*peerCall, error) {
	s, err := p.open(ctx, to, method)
	if err != nil {
		return nil, err
	}
	if err := s.send(req); err != nil {
		s.close()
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
	s, err := p.start(ctx, to, method, req)
	if err != nil {
		return err
	}
	defer s.close()
	return s.each(resp, func() error { return visit(resp) })
}

func (s *peerCall) each(resp proto.Message, visit func() error) error {
	for {
		if err := s.receive(resp); errors.Is(err, io.EOF) {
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
	s, err := p.start(call.Context(), to, methodName(method), req)
	if err != nil {
		return err
	}
	defer s.close()
	if size := s.announcedSize(); size > 0 {
		if err := call.AdmitRelayed(size); err != nil {
			return err
		}
	}
	if method.IsStreamingServer() {
		return s.each(resp, func() error { return call.Send(resp) })
	}
	// The one response settles the call, whatever becomes of the peer after it.
	if err := s.receive(resp); err != nil {
		return err
	}
	err = call.Send(resp)
	_ = s.receive(new(emptypb.Empty))
	return err
}

func (s *peerCall) announcedSize() (size int) {
	defer trace.Begin(s.caller, trace.Forward).End()
	if header, _ := s.stream.Header(); len(header[rpc.SizeHeader]) > 0 { // receive reports a failure
		size, _ = strconv.Atoi(header[rpc.SizeHeader][0])
	}
	return size
}
