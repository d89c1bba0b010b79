package deliver

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"syscall"
	"time"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/internal/tasks/internal/rows"
	"github.com/stele/stele/internal/tasks/internal/rules"
	"github.com/stele/stele/internal/tasks/target"
	"github.com/stele/stele/internal/tasks/worker"
)

const (
	httpAgent      = "Google-Cloud-Tasks"
	appEngineAgent = "AppEngine-Google; (+http://code.google.com/appengine)"
	// maxResponse is how much of a response's headers, and of its body, is read.
	maxResponse    = 64 << 10
	maxIdle        = 1000
	maxRetryAfter  = time.Hour
	connectTimeout = 30 * time.Second
)

// Sender sends tasks. It is safe for concurrent use.
type Sender struct {
	guard   target.Guard
	workers *worker.Pool
	// transport is used without a client, and so follows no redirect. It uses no proxy.
	transport *http.Transport
}

// NewSender returns one that calls only what guard allows, and the workers.
func NewSender(guard target.Guard, workers *worker.Pool) *Sender {
	dialer := &net.Dialer{Timeout: connectTimeout, Control: checkResolved}
	return &Sender{guard: guard, workers: workers, transport: &http.Transport{
		DialContext: dialer.DialContext, TLSHandshakeTimeout: connectTimeout, DisableCompression: true, MaxResponseHeaderBytes: maxResponse,
		MaxIdleConns: maxIdle, MaxIdleConnsPerHost: maxIdle, IdleConnTimeout: 30 * time.Second,
	}}
}

// checkResolved sees each address just before it is dialled, so a name cannot change in between.
func checkResolved(_, address string, _ syscall.RawConn) error {
	resolved, err := netip.ParseAddrPort(address)
	if err != nil {
		return err
	}
	return target.CheckAddress(resolved.Addr())
}

// Close ends the connections that are not in use.
func (s *Sender) Close() { s.transport.CloseIdleConnections() }

// Delivery is one attempt at a task.
type Delivery struct {
	Route                  Route
	Project, Queue, TaskID string
	Task                   *rows.Task
	// Retries is the number of attempts before this one.
	Retries int32

	slot *worker.Slot
}

// Reserve waits for room in an instance, for a task that goes to a worker and has been pending
// for a while already. After a success the caller must Send or Abandon.
func (d *Delivery) Reserve(ctx context.Context, pending time.Duration) (err error) {
	d.slot, err = d.Route.service.AcquireSince(ctx, time.Now().Add(-pending))
	return err
}

// Abandon gives back what Reserve took.
func (d *Delivery) Abandon() {
	if d.slot != nil {
		d.slot.Abandon()
	}
}

// Outcome is how an attempt ended.
type Outcome struct {
	// HTTPStatus is 0 if there was no response, and then Err says why.
	HTTPStatus int
	Err        error
	// RetryAfter is the wait that an overloaded target asked for.
	RetryAfter time.Duration
}

// Send makes the attempt, within the task's deadline.
func (s *Sender) Send(ctx context.Context, d *Delivery) (o Outcome) {
	deadline := d.Task.Message.DispatchDeadline.AsDuration()
	if service := d.Route.service; service != nil {
		deadline = min(cmp.Or(deadline, service.Deadline()), service.Deadline())
		defer func() { d.slot.Release(o.Err) }()
	}
	ctx, cancel := context.WithTimeout(ctx, deadline)
	defer cancel()
	request, err := d.request()
	if err != nil {
		return Outcome{Err: err}
	}
	response, err := s.transport.RoundTrip(request.WithContext(ctx))
	if err != nil {
		return Outcome{Err: err}
	}
	// The status decides. The body is read only so that the connection can be used again.
	_, _ = io.CopyN(io.Discard, response.Body, maxResponse)
	_ = response.Body.Close()
	return Outcome{HTTPStatus: response.StatusCode, RetryAfter: retryAfter(response)}
}

func retryAfter(r *http.Response) (wait time.Duration) {
	if r.StatusCode != http.StatusTooManyRequests && r.StatusCode != http.StatusServiceUnavailable {
		return 0
	}
	text := r.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil {
		wait = time.Duration(seconds) * time.Second
	} else if at, err := http.ParseTime(text); err == nil {
		wait = time.Until(at)
	}
	return min(wait, maxRetryAfter)
}

func (d *Delivery) request() (r *http.Request, err error) {
	r = &http.Request{URL: d.Route.url, Header: make(http.Header, 10)}
	var body []byte
	if spec := d.Task.Message.GetAppEngineHttpRequest(); spec != nil {
		if r.URL, err = url.Parse(d.slot.URL + spec.RelativeUri); err != nil {
			return nil, err
		}
		r.URL.RawQuery = escapeQuery(r.URL.RawQuery)
		r.Method, body = spec.HttpMethod.String(), spec.Body
		addHeaders(r.Header, spec.Headers)
		r.Header.Set("User-Agent", strings.TrimSpace(r.Header.Get("User-Agent")+" "+appEngineAgent))
		if len(body) > 0 && r.Header["Content-Type"] == nil {
			r.Header.Set("Content-Type", "application/octet-stream")
		}
		d.describe(r.Header, "X-AppEngine-", int(d.Task.Message.ResponseCount))
	} else {
		spec := d.Task.Message.GetHttpRequest()
		method := cmp.Or(d.Route.overrides.GetHttpMethod(), spec.HttpMethod)
		if r.Method = method.String(); method != pb.HttpMethod_GET && method != pb.HttpMethod_HEAD {
			body = spec.Body
		}
		addHeaders(r.Header, spec.Headers)
		for _, override := range d.Route.overrides.GetHeaderOverrides() {
			if h := override.Header; !rules.IsReservedHeader(h.Key) {
				r.Header.Set(h.Key, h.Value)
			}
		}
		r.Header.Set("User-Agent", httpAgent)
		d.describe(r.Header, "X-CloudTasks-", int(d.Task.Executions))
	}
	if r.ContentLength = int64(len(body)); len(body) > 0 {
		r.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		r.Body, err = r.GetBody()
	}
	return r, err
}

func addHeaders(to http.Header, headers map[string]string) {
	for name, value := range headers {
		to.Add(name, value)
	}
}

// describe adds the headers that tell a handler about the task, in Google's spelling.
// Google counts a response of 5xx among the executions only for App Engine.
func (d *Delivery) describe(h http.Header, prefix string, executions int) {
	set := func(name, value string) { h[prefix+name] = []string{value} }
	t := d.Task
	h["X-Stele-Project"] = []string{d.Project}
	set("QueueName", d.Queue)
	set("TaskName", d.TaskID)
	set("TaskRetryCount", strconv.Itoa(int(d.Retries)))
	set("TaskExecutionCount", strconv.Itoa(executions))
	set("TaskETA", fmt.Sprintf("%d.%06d", t.Due/1e6, t.Due%1e6))
	if t.LastStatus != 0 {
		set("TaskPreviousResponse", strconv.Itoa(int(t.LastStatus)))
	}
	if last := t.Message.LastAttempt.GetResponseStatus(); last != nil {
		set("TaskRetryReason", codes.Code(last.Code).String())
	}
	if t.Schedule != "" {
		h.Set("X-Appengine-Cron", "true")
	}
}

// Succeeded reports whether the task is done.
func (o Outcome) Succeeded() bool { return o.HTTPStatus/100 == 2 }

var codesOfStatuses = map[int]codes.Code{
	http.StatusBadRequest:         codes.InvalidArgument,
	http.StatusUnauthorized:       codes.Unauthenticated,
	http.StatusForbidden:          codes.PermissionDenied,
	http.StatusNotFound:           codes.NotFound,
	http.StatusConflict:           codes.Aborted,
	http.StatusTooManyRequests:    codes.ResourceExhausted,
	http.StatusNotImplemented:     codes.Unimplemented,
	http.StatusServiceUnavailable: codes.Unavailable,
	http.StatusGatewayTimeout:     codes.DeadlineExceeded,
}

// Status is the outcome as an attempt records it.
func (o Outcome) Status() *status.Status {
	code := codes.FailedPrecondition
	switch {
	case errors.Is(o.Err, context.DeadlineExceeded):
		return status.New(codes.DeadlineExceeded, "no response within the deadline")
	case o.Err != nil:
		return status.New(codes.Unavailable, strings.ToValidUTF8(fmt.Sprintf("no response: %.200v", o.Err), "?"))
	case o.Succeeded():
		code = codes.OK
	case o.HTTPStatus >= 500:
		code = codes.Internal
	}
	return status.Newf(cmp.Or(codesOfStatuses[o.HTTPStatus], code), "HTTP status code %d", o.HTTPStatus)
}
