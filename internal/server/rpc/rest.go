package rpc

import (
	"cmp"
	"encoding/json"
	"io"
	"mime"
	"net/http"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/stele/stele/internal/server/restjson"
	"github.com/stele/stele/internal/trace"
)

const (
	// protobufType must be exact: Java's client takes an error of any other type for INTERNAL.
	protobufType = "application/x-protobuf"
	jsonType     = "application/json; charset=utf-8"
)

// Route maps an HTTP request to a call with one response, as Google's REST APIs do.
type Route struct {
	Method protoreflect.FullName
	// Path has the request's string fields that the URL's path gives. A name like "queue.name" goes one message down.
	Path map[protoreflect.Name]string
	// Body is the field that the body fills, or empty for the whole request.
	Body protoreflect.Name
}

// ServeREST runs a registered method for an HTTP request in protobuf or JSON.
func (s *Server) ServeREST(w http.ResponseWriter, r *http.Request, route Route) {
	method, found := s.methods[route.Method]
	if !found {
		WriteError(w, r, status.Errorf(codes.NotFound, "there is no method %.200s", route.Method))
		return
	}
	web := &exchange{writer: w, request: r, route: route, binary: speaksProtobuf(r), patience: s.limits.patience}
	if err := s.run(r.Context(), method, &Call{server: s, web: web}, webHeaders(r.Header)); err != nil && !web.answered {
		WriteError(w, r, err)
	}
}

func speaksProtobuf(r *http.Request) bool {
	contentType := r.Header.Get("Content-Type")
	if contentType != protobufType {
		contentType, _, _ = mime.ParseMediaType(contentType)
	}
	return contentType == protobufType || contentType == "application/protobuf"
}

// exchange is the HTTP side of a call.
type exchange struct {
	writer   http.ResponseWriter
	request  *http.Request
	route    Route
	patience time.Duration

	binary, enumNumbers, answered bool
}

// deadline is when a client that moves size bytes has been too slow.
func (e *exchange) deadline(size int) time.Time {
	return time.Now().Add(e.patience * time.Duration(1+size/pieceSize))
}

func (e *exchange) send(resp proto.Message, timeline *trace.Timeline) (err error) {
	contentType, size := jsonType, 0
	if e.binary {
		contentType, size = protobufType, proto.Size(resp)
	}
	body := buffers.Get(size)
	defer buffers.Put(body)
	if e.binary {
		*body, err = proto.MarshalOptions{UseCachedSize: true}.MarshalAppend((*body)[:0], resp)
	} else {
		*body, err = restjson.Append((*body)[:0], resp, protojson.MarshalOptions{UseEnumNumbers: e.enumNumbers})
	}
	if err != nil {
		return status.Errorf(codes.Internal, "the response cannot be marshalled: %v", err)
	}
	if len(*body) > smallMessage {
		// A client that stalls loses its call, since others are waiting for the memory.
		_ = http.NewResponseController(e.writer).SetWriteDeadline(e.deadline(len(*body))) // a dead connection fails the write too
	}
	e.answered = true
	timeline.Place.Leave(trace.Client) // for good: there is only one response
	return respond(e.writer, http.StatusOK, contentType, *body)
}

func respond(w http.ResponseWriter, httpStatus int, contentType string, body []byte) error {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(httpStatus)
	_, err := w.Write(body)
	return err
}

var httpStatuses = map[codes.Code]int{
	codes.InvalidArgument:    http.StatusBadRequest,
	codes.FailedPrecondition: http.StatusBadRequest,
	codes.OutOfRange:         http.StatusBadRequest,
	codes.Unauthenticated:    http.StatusUnauthorized,
	codes.PermissionDenied:   http.StatusForbidden,
	codes.NotFound:           http.StatusNotFound,
	codes.AlreadyExists:      http.StatusConflict,
	codes.Aborted:            http.StatusConflict,
	codes.ResourceExhausted:  http.StatusTooManyRequests,
	codes.Canceled:           499,
	codes.Unimplemented:      http.StatusNotImplemented,
	codes.Unavailable:        http.StatusServiceUnavailable,
	codes.DeadlineExceeded:   http.StatusGatewayTimeout,
}

type jsonError struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
	Status  string `json:"status"`
}

// WriteError answers an HTTP request with a status, in the request's encoding.
func WriteError(w http.ResponseWriter, r *http.Request, err error) {
	failure := statusOf(err)
	httpStatus, ok := httpStatuses[failure.Code()]
	if !ok {
		httpStatus = http.StatusInternalServerError
	}
	if httpStatus == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	message := failure.Proto()
	message.Message = strings.ToValidUTF8(message.Message, "\ufffd")
	// With valid text neither encoding can fail, and a failed write has nobody to tell.
	if speaksProtobuf(r) {
		body, _ := proto.Marshal(message)
		_ = respond(w, httpStatus, protobufType, body)
		return
	}
	body, _ := json.Marshal(map[string]jsonError{"error": {httpStatus, message.Message, code.Code(message.Code).String()}})
	_ = respond(w, httpStatus, jsonType, body)
}

// ReadError returns the status in a response that WriteError has written as JSON.
func ReadError(resp *http.Response) error {
	var body map[string]jsonError
	if err := json.NewDecoder(io.LimitReader(resp.Body, smallMessage)).Decode(&body); err != nil {
		return err
	}
	failure := body["error"]
	return status.Error(cmp.Or(codes.Code(code.Code_value[failure.Status]), codes.Unknown), failure.Message)
}
