// Package deliver turns a task into an HTTP request to an allowed place, and sends it.
package deliver

import (
	"cmp"
	"net"
	"net/url"
	"strconv"
	"strings"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/internal/tasks/internal/rows"
	"github.com/stele/stele/internal/tasks/target"
	"github.com/stele/stele/internal/tasks/worker"
)

// Route is where a task may go: to a worker service or else to a URL. Only Sender.Route makes one.
type Route struct {
	service *worker.Service
	url     *url.URL
	// overrides are those of the queue, for a URL.
	overrides *pb.HttpTarget
}

// Route applies a queue's overrides to a task, and checks the place that results.
func (s *Sender) Route(project string, queue *pb.Queue, task *rows.Task) (Route, error) {
	if r := task.Message.GetAppEngineHttpRequest(); r != nil {
		if task.Schedule != "" {
			project = worker.CronFile
		}
		service, err := s.workers.Service(project, cmp.Or(queue.AppEngineRoutingOverride.GetService(), r.AppEngineRouting.GetService()))
		return Route{service: service}, err
	}
	u, err := target.Parse(task.Message.GetHttpRequest().GetUrl())
	if err == nil {
		err = override(u, queue.HttpTarget.GetUriOverride())
	}
	if err != nil {
		return Route{}, refuse.Invalid("the task's url: %.200v", err)
	}
	if err := s.guard.Check(project, u); err != nil {
		return Route{}, status.Errorf(codes.PermissionDenied, "tasks may not call %.200q: %v", u.Redacted(), err)
	}
	u.RawQuery = escapeQuery(u.RawQuery)
	return Route{url: u, overrides: queue.HttpTarget}, nil
}

// IsToWorker reports whether a task may have to wait for an instance.
func (r Route) IsToWorker() bool { return r.service != nil }

func override(u *url.URL, o *pb.UriOverride) (err error) {
	if o == nil {
		return nil
	}
	always := o.UriOverrideEnforceMode != pb.UriOverride_IF_NOT_EXISTS
	if o.Scheme != nil && always {
		if u.Scheme = "https"; *o.Scheme == pb.UriOverride_HTTP {
			u.Scheme = "http"
		}
	}
	host, port := u.Hostname(), u.Port()
	if o.Host != nil && (always || host == "") {
		host = strings.Trim(*o.Host, "[]")
	}
	if o.Port != nil && (always || port == "") {
		port = strings.TrimPrefix(strconv.FormatInt(*o.Port, 10), "0")
	}
	u.Host = strings.TrimSuffix(net.JoinHostPort(host, port), ":")
	if o.QueryOverride != nil && (always || u.RawQuery == "") {
		u.RawQuery, u.ForceQuery = o.QueryOverride.QueryParams, false
	}
	if o.PathOverride != nil && (always || u.Path == "" || u.Path == "/") {
		u.RawPath = "/" + strings.TrimPrefix(o.PathOverride.Path, "/")
		u.Path, err = url.PathUnescape(u.RawPath)
	}
	return err
}

// escapeQuery encodes what cannot stand in a request line, which net/url leaves as it is.
func escapeQuery(query string) string {
	var escaped strings.Builder
	for i := range len(query) {
		if c := query[i]; c <= ' ' || c > '~' || c == '#' {
			escaped.WriteString(url.PathEscape(query[i : i+1]))
		} else {
			escaped.WriteByte(c)
		}
	}
	return escaped.String()
}
