package rpc

import (
	"context"
	"io"
	"net/http"
	"runtime/debug"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/stele/stele/internal/server/admission"
	"github.com/stele/stele/internal/server/describe"
	"github.com/stele/stele/internal/server/gate"
	"github.com/stele/stele/internal/server/timeline"
	"github.com/stele/stele/internal/trace"
)

// Specs describes every method and guarded route.
func (s *Server) Specs() []gate.Spec { return s.Gate.Specs() }

// Timelines returns the calls on record.
func (s *Server) Timelines() *timeline.Log { return s.Gate.Timelines }

// Admission measures the pending queue.
func (s *Server) Admission() admission.Stats { return s.Gate.Queue.Stats() }

// pass takes a call through the gate. It is for serve to have the request enter.
func (s *Server) pass(ctx context.Context, pass *gate.Pass, method *gate.Method, headers gate.Headers, serve func() error) (err error) {
	defer func() {
		cause := recover()
		if cause != nil && cause != http.ErrAbortHandler { //nolint:errorlint // net/http compares it so
			s.config.Logger.Error("a call panicked", "method", method.Method, "panic", cause, "stack", string(debug.Stack()))
			cause, err = nil, status.Errorf(codes.Internal, "%s met a bug in Stele; the server's log has the details", method.Method)
		}
		if err != nil && s.config.PeerSecret != "" {
			markAnswered(ctx, pass)
		}
		if pass.Finish(statusOf(err).Code()); cause != nil {
			panic(cause)
		}
	}()
	if err := s.Gate.Open(ctx, pass, method, headers); err != nil {
		return err
	}
	return serve()
}

func statusOf(err error) *status.Status {
	if known, ok := status.FromError(err); ok {
		return known
	}
	return status.FromContextError(err)
}

// grpcHeaders are a call's metadata as the transport read them. Package metadata
// goes through them all for each name that is absent.
type grpcHeaders metadata.MD

type headersKey struct{}

func keepHeaders(ctx context.Context, info *tap.Info) (context.Context, error) {
	return context.WithValue(ctx, headersKey{}, grpcHeaders(info.Header)), nil
}

func headersOf(ctx context.Context) grpcHeaders { return ctx.Value(headersKey{}).(grpcHeaders) }

func (h grpcHeaders) First(name string) string {
	if values := h[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

func (h grpcHeaders) All(name string) []string { return h[name] }

type webHeaders http.Header

func (h webHeaders) All(name string) []string { return http.Header(h).Values(name) }
func (h webHeaders) First(name string) string { return http.Header(h).Get(name) }

// RegisterService adds a service whose handlers read their own messages. A
// call of Stele's Datastore services is for the project of its first message,
// and any other for the whole server.
func (s *Server) RegisterService(service *grpc.ServiceDesc, implementation any) {
	guarded := *service
	guarded.Methods, guarded.Streams = nil, nil
	for _, unary := range service.Methods {
		method, handler := s.Gate.Add(describe.Method(service.ServiceName, unary.MethodName)), unary.Handler
		unary.Handler = func(implementation any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (resp any, err error) {
			pass := new(gate.Pass)
			err = s.pass(ctx, pass, method, headersOf(ctx), func() (err error) {
				if err = pass.Enter(gate.Request{Project: gate.WholeServer}); err == nil {
					resp, err = handler(implementation, pass, decode, nil)
				}
				return err
			})
			return resp, err
		}
		guarded.Methods = append(guarded.Methods, unary)
	}
	for _, streaming := range service.Streams {
		method, handler := s.Gate.Add(describe.Method(service.ServiceName, streaming.StreamName)), streaming.Handler
		if s.config.Router != nil {
			handler = s.config.Router.Stream(service.ServiceName, streaming)
		}
		streaming.Handler = func(implementation any, stream grpc.ServerStream) error {
			call := &guardedStream{ServerStream: stream}
			ctx, cancel := context.WithCancel(stream.Context())
			defer cancel()
			if method.Class == gate.Exempt { // a watch of health never ends by itself
				defer context.AfterFunc(s.Gate.Drained(), cancel)()
			}
			return s.pass(ctx, &call.pass, method, headersOf(ctx), func() error {
				if err := call.enter(describe.BeginsWithJSON(service.ServiceName)); err != nil {
					return err
				}
				return handler(implementation, call)
			})
		}
		guarded.Streams = append(guarded.Streams, streaming)
	}
	s.Server.RegisterService(&guarded, implementation)
}

type guardedStream struct {
	grpc.ServerStream
	pass  gate.Pass
	first *wrapperspb.BytesValue // until the handler has had it
}

func (s *guardedStream) enter(beginsWithJSON bool) error {
	if !beginsWithJSON {
		return s.pass.Enter(gate.Request{Project: gate.WholeServer, Unplaced: true})
	}
	s.first = new(wrapperspb.BytesValue)
	if err := s.ServerStream.RecvMsg(s.first); err != nil {
		return cutShort(err)
	}
	return s.pass.Enter(describe.JSON(s.first.Value))
}

func (s *guardedStream) Context() context.Context { return &s.pass }

func (s *guardedStream) RecvMsg(into any) error {
	if s.first == nil {
		return s.ServerStream.RecvMsg(into)
	}
	into.(*wrapperspb.BytesValue).Value, s.first = s.first.Value, nil
	return nil
}

// Guard puts an HTTP route behind the gate. With no projectOf it is for the whole server.
func (s *Server) Guard(spec gate.Spec, projectOf func(*http.Request) string, handler http.Handler) http.Handler {
	method := s.Gate.Add(spec)
	if s.config.Router != nil {
		handler = s.config.Router.Route(spec.Method, handler)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		pass := new(gate.Pass)
		answer := &guardedWriter{ResponseWriter: w, timeline: pass.Timeline()}
		err := s.pass(r.Context(), pass, method, webHeaders(r.Header), func() error {
			request := gate.Request{Project: gate.WholeServer, Target: r.PathValue("table")}
			if projectOf != nil {
				request.Project = projectOf(r)
			}
			if err := pass.Enter(request); err != nil {
				return err
			}
			r := r.WithContext(pass)
			r.Body = guardedBody{r.Body, pass.Timeline()}
			handler.ServeHTTP(answer, r)
			return status.Error(codeOf(answer.status), "")
		})
		if err != nil && answer.status == 0 {
			WriteError(w, r, err)
		}
	})
}

// codeOf returns the usual code for an HTTP status.
func codeOf(httpStatus int) codes.Code {
	if httpStatus < http.StatusBadRequest {
		return codes.OK
	}
	for code := range codes.Unauthenticated + 1 {
		if httpStatuses[code] == httpStatus && code != codes.AlreadyExists {
			return code
		}
	}
	if httpStatus < http.StatusInternalServerError {
		return codes.InvalidArgument
	}
	return codes.Internal
}

// guardedWriter and guardedBody give up the call's place while they wait for its client.
type guardedWriter struct {
	http.ResponseWriter
	timeline *trace.Timeline
	status   int
}

func (w *guardedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *guardedWriter) WriteHeader(status int) {
	w.status = status
	w.ResponseWriter.WriteHeader(status)
}

func (w *guardedWriter) Write(p []byte) (int, error) {
	w.status = max(w.status, http.StatusOK)
	defer w.timeline.Begin(trace.Client).End()
	return w.ResponseWriter.Write(p)
}

type guardedBody struct {
	io.ReadCloser
	timeline *trace.Timeline
}

func (b guardedBody) Read(p []byte) (int, error) {
	defer b.timeline.Begin(trace.Upload).End()
	return b.ReadCloser.Read(p)
}
