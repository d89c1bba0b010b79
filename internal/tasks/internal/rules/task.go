package rules

import (
	"cmp"
	"net/textproto"
	"net/url"
	"slices"
	"strings"
	"time"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"golang.org/x/net/http/httpguts"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/internal/tasks/target"
)

const (
	// MaxTaskSize bounds a task's encoded message.
	MaxTaskSize = 100 << 10
	maxHeaders  = 80 << 10
	maxURL      = 2083
	maxDelay    = 30 * 24 * time.Hour

	minDeadline          = 15 * time.Second
	defaultHTTPDeadline  = 10 * time.Minute
	maxHTTPDeadline      = 30 * time.Minute
	maxAppEngineDeadline = 24*time.Hour + 15*time.Second
)

// NewTask checks what a caller may set of t, other than its name. It returns that with its
// defaults, sharing t's memory, and when it is due. Tokens are refused unless mayOmitTokens.
func NewTask(t *pb.Task, now time.Time, mayOmitTokens bool) (task *pb.Task, due time.Time, err error) {
	if size := proto.Size(t); size > MaxTaskSize {
		return nil, due, refuse.Invalid("the task has %d bytes, and the limit is %d", size, MaxTaskSize)
	}
	task = &pb.Task{CreateTime: &timestamppb.Timestamp{Seconds: now.Unix()}, RetryConfig: t.GetRetryConfig()}
	switch {
	case t.GetHttpRequest() != nil:
		err = setHTTP(task, t, mayOmitTokens)
	case t.GetAppEngineHttpRequest() != nil:
		err = setAppEngine(task, t)
	default:
		return nil, due, refuse.Invalid("a task needs an http_request or an app_engine_http_request")
	}
	if err = cmp.Or(err, checkKnown(t), checkRetry(t.RetryConfig)); err != nil {
		return nil, due, err
	}
	switch due = t.ScheduleTime.AsTime(); {
	case t.ScheduleTime != nil && !t.ScheduleTime.IsValid():
		return nil, due, refuse.Invalid("schedule_time is not a valid time")
	case due.After(now.Add(maxDelay)):
		return nil, due, refuse.Invalid("schedule_time %s is more than 30 days ahead", due.Format(time.RFC3339))
	case due.Before(now):
		due = now
	}
	return task, due, nil
}

func setHTTP(task, given *pb.Task, mayOmitTokens bool) (err error) {
	r := given.GetHttpRequest()
	method := cmp.Or(r.HttpMethod, pb.HttpMethod_POST)
	if _, err := target.Parse(r.Url); err != nil {
		return refuse.Invalid("url %.200q: %.200v", r.Url, err)
	}
	switch {
	case len(r.Url) > maxURL:
		return refuse.Invalid("the url has %d characters, and the limit is %d", len(r.Url), maxURL)
	case len(r.Body) > 0 && method != pb.HttpMethod_POST && method != pb.HttpMethod_PUT && method != pb.HttpMethod_PATCH:
		return refuse.Invalid("a body needs the method POST, PUT or PATCH, not %v", method)
	}
	task.MessageType = &pb.Task_HttpRequest{HttpRequest: &pb.HttpRequest{
		Url: r.Url, HttpMethod: method, Headers: ownHeaders(r.Headers), Body: r.Body, AuthorizationHeader: r.AuthorizationHeader,
	}}
	if task.DispatchDeadline, err = deadline(given.DispatchDeadline, maxHTTPDeadline); task.DispatchDeadline == nil {
		task.DispatchDeadline = durationpb.New(defaultHTTPDeadline)
	}
	return cmp.Or(err, checkKnown(r), checkMethod(method), checkHeaders(r.Headers), checkToken(r.AuthorizationHeader != nil, mayOmitTokens))
}

func setAppEngine(task, given *pb.Task) (err error) {
	r := given.GetAppEngineHttpRequest()
	method, uri := cmp.Or(r.HttpMethod, pb.HttpMethod_POST), cmp.Or(r.RelativeUri, "/")
	switch {
	case !IsRelativeURI(uri):
		return refuse.Invalid(`relative_uri %.200q must be a path and a query that begin with "/", of at most %d characters, with no space, "#" or ".." segment`, uri, maxURL)
	case len(r.Body) > 0 && method != pb.HttpMethod_POST && method != pb.HttpMethod_PUT:
		return refuse.Invalid("a body needs the method POST or PUT, not %v", method)
	}
	request := &pb.AppEngineHttpRequest{HttpMethod: method, RelativeUri: uri, Headers: ownHeaders(r.Headers), Body: r.Body}
	if service := r.AppEngineRouting.GetService(); service != "" {
		request.AppEngineRouting = &pb.AppEngineRouting{Service: service}
	}
	task.MessageType = &pb.Task_AppEngineHttpRequest{AppEngineHttpRequest: request}
	task.DispatchDeadline, err = deadline(given.DispatchDeadline, maxAppEngineDeadline)
	return cmp.Or(err, checkKnown(r), checkMethod(method), checkHeaders(r.Headers), checkRouting(r.AppEngineRouting))
}

// IsRelativeURI reports whether a worker's task may have uri, which then stays under its service's URL.
func IsRelativeURI(uri string) bool {
	u, err := url.ParseRequestURI(uri)
	return err == nil && uri[0] == '/' && len(uri) <= maxURL && !strings.ContainsAny(uri, " #") && target.CheckPath(u) == nil
}

// deadline returns nil for the default.
func deadline(given *durationpb.Duration, most time.Duration) (*durationpb.Duration, error) {
	switch d := given.AsDuration(); {
	case d == 0:
		return nil, nil
	case d < minDeadline || d > most:
		return nil, refuse.Invalid("dispatch_deadline %v is not between %v and %v", d, minDeadline, most)
	default:
		return durationpb.New(d.Truncate(time.Millisecond)), nil
	}
}

func checkMethod(method pb.HttpMethod) error {
	if pb.HttpMethod_name[int32(method)] == "" {
		return refuse.Invalid("http_method %d is unknown", method)
	}
	return nil
}

func checkKnown(m proto.Message) error {
	if message := m.ProtoReflect(); len(message.GetUnknown()) > 0 {
		return refuse.Unsupported("the %s has a field that Stele does not know", message.Descriptor().Name())
	}
	return nil
}

func checkToken(isAsked, mayOmit bool) error {
	if isAsked && !mayOmit {
		return status.Error(codes.Unimplemented,
			"Stele cannot sign Google's OIDC or OAuth tokens; put a secret in a header, or use --emulator, where the task goes without its token")
	}
	return nil
}

func checkRouting(r *pb.AppEngineRouting) error {
	if r.GetVersion() != "" || r.GetInstance() != "" {
		return refuse.Unsupported("App Engine routing can name only a service: workers have no versions, and any instance takes any task")
	}
	return nil
}

func checkHeaders(headers map[string]string) error {
	size := 0
	for name, value := range headers {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return refuse.Invalid("header %.200q has a character in its name or value that HTTP does not allow", name)
		}
		size += len(name) + len(value)
	}
	if size >= maxHeaders {
		return refuse.Invalid("the headers have %d bytes, and must have fewer than %d", size, maxHeaders)
	}
	return nil
}

func ownHeaders(headers map[string]string) map[string]string {
	if len(headers) == 0 {
		return nil
	}
	own := make(map[string]string, len(headers))
	for name, value := range headers {
		if !IsReservedHeader(name) {
			own[name] = value
		}
	}
	return own
}

var reservedPrefixes = []string{"X-Cloudtasks-", "X-Appengine-", "X-Google-", "X-Stele-"}

// IsReservedHeader reports whether only the sender may set a header.
func IsReservedHeader(name string) bool {
	// CGI, WSGI and PHP give a name with other punctuation the same variable.
	dashed := strings.Map(func(c rune) rune {
		if c == '_' || c == '.' {
			return '-'
		}
		return c
	}, name)
	switch name = textproto.CanonicalMIMEHeaderKey(dashed); name {
	case "Host", "Content-Length", "Transfer-Encoding", "Connection", "Keep-Alive", "Proxy-Connection", "Upgrade", "Te", "Trailer", "Expect",
		"X-Forwarded-Host", "X-Original-Url", "X-Rewrite-Url": // which some servers route by
		return true
	}
	return slices.ContainsFunc(reservedPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}
