package tasks_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"google.golang.org/grpc/codes"

	"github.com/stele/stele/internal/tasks"
	"github.com/stele/stele/internal/tasks/internal/rules"
	"github.com/stele/stele/internal/tasks/worker"
)

func (d delivery) has(t *testing.T, headers ...string) {
	t.Helper()
	for _, header := range headers {
		if name, want, _ := strings.Cut(header, ": "); strings.Join(d.Header.Values(name), "|") != want {
			t.Errorf("want %s in %v", header, d.Header)
		}
	}
}

func TestHeadersDescribeTheAttemptAndCannotBeForged(t *testing.T) {
	var forged string
	for _, name := range strings.Fields("x-cloudtasks-queuename X-APPENGINE-QUEUENAME X_AppEngine_Cron x-appengine-cron X-Google-A host content-length transfer-encoding X-Forwarded-Host x-stele-project X_Stele_Project") {
		forged += fmt.Sprintf(`headers {key: %q value: "7"} `, name)
	}
	forged += `headers {key: "user-agent" value: "mine"} headers {key: "a" value: "b"} body: "x"`
	for prefix, c := range map[string]struct {
		request, agent, contentType string
		after500                    int // executions
	}{
		"X-CloudTasks-": {`http_request {url: "$URL/a%2Fb?c=d e" ` + forged + ` oidc_token {}}`, "Google-Cloud-Tasks", "", 0},
		"X-AppEngine-": {
			`app_engine_http_request {relative_uri: "/a%2Fb?c=d%20e" ` + forged + `}`,
			"mine AppEngine-Google; (+http://code.google.com/appengine)", "application/octet-stream", 1,
		},
	} {
		w := newWorld(t, withWorkers, func(w *world) { w.opts.OmitTokens = true })
		w.opts.Workers.StartExternal()
		w.createQueue("")
		w.answerAll(http.StatusInternalServerError)
		call(w, w.CreateTask, `parent: "$Q" task {name: "$Q/tasks/t" %s}`, c.request)
		d, start := w.one(), w.in(0)
		d.has(t, prefix+"QueueName: q", prefix+"TaskName: t", prefix+"TaskRetryCount: 0", prefix+"TaskExecutionCount: 0", prefix+"TaskPreviousResponse",
			fmt.Sprintf("%sTaskETA: %d.000000", prefix, w.now().Unix()), "A: b", "X-Stele-Project: p", "User-Agent: "+c.agent, "Content-Type: "+c.contentType, "Authorization")
		if got := fmt.Sprint(d.Header); strings.Contains(got, "[7]") || "http://"+d.Host != w.url || d.Method+d.RequestURI+d.body != "POST/a%2Fb?c=d%20ex" {
			t.Errorf("got %+v", d.Request)
		}
		w.answerAll(http.StatusNotFound)
		w.advance(time.Second)
		w.one().has(t, prefix+"TaskRetryCount: 1", prefix+fmt.Sprint("TaskExecutionCount: ", c.after500), prefix+"TaskPreviousResponse: 500", prefix+"TaskRetryReason: Internal")
		task := w.list()[0]
		expect(w, task.FirstAttempt, `dispatch_time %s`, start)
		task.LastAttempt.ScheduleTime = nil
		expect(w, task.LastAttempt, `dispatch_time %s response_time %s response_status {code: 5 message: "HTTP status code 404"}`, w.in(0), w.in(0))
		w.advance(time.Second)
		w.one().has(t, prefix+"TaskRetryCount: 2", prefix+fmt.Sprint("TaskExecutionCount: ", c.after500+1), prefix+"TaskPreviousResponse: 404")
	}
}

func TestRetriesFollowTheirConfig(t *testing.T) {
	const backoff = `min_backoff {seconds: 10} max_backoff {seconds: 300} max_doublings: 3 `
	for _, c := range []struct{ queue, task, waits string }{
		{backoff + `max_attempts: 9`, ``, "10 20 40 80 160 240 300 300 "},
		{backoff + `max_attempts: 2 max_retry_duration {seconds: 60}`, ``, "10 20 40 "},
		{backoff + `max_attempts: 4 max_retry_duration {seconds: 1}`, ``, "10 20 40 "},
		{backoff + `max_attempts: -1 max_retry_duration {seconds: 30}`, ``, "10 20 "},
		{backoff, `retry_config {max_attempts: 3 min_backoff {seconds: 7}}`, "7 14 "},
		{`max_attempts: -1 min_backoff {seconds: 1000000}`, ``, "1000000 1000000 1000000 "},
	} {
		w := newWorld(t)
		w.answerAll(http.StatusTeapot)
		w.createQueue(`retry_config {` + c.queue + `}`)
		w.add("", c.task)
		var waits string
		for w.one(); len(w.list()) > 0; w.one() {
			wait := w.list()[0].ScheduleTime.AsTime().Sub(w.now())
			waits += fmt.Sprint(int(wait.Seconds()), " ")
			w.advance(wait - time.Microsecond)
			w.none()
			w.advance(time.Microsecond)
		}
		if waits != c.waits || w.stats().GivenUp != 1 {
			t.Errorf("%s %s waited %s, want %s", c.queue, c.task, waits, c.waits)
		}
	}
}

func TestRetryAfterAndLostConnections(t *testing.T) {
	w := newWorld(t)
	w.createQueue("")
	w.answerWith(func(r http.ResponseWriter, _ delivery) {
		r.Header().Set("Retry-After", "90")
		r.WriteHeader(http.StatusTooManyRequests)
	})
	w.add("", "")
	w.one()
	expect(w, w.list()[0].ScheduleTime, "seconds: %d", w.now().Unix()+90)
	w.answerWith(func(http.ResponseWriter, delivery) { panic(http.ErrAbortHandler) })
	w.advance(90 * time.Second)
	w.one()
	if task := w.list()[0]; task.DispatchCount != 2 || task.ResponseCount != 1 || task.LastAttempt.ResponseStatus.Code != int32(codes.Unavailable) {
		t.Errorf("got %v", task)
	}
}

func TestDeadlineEndsAnAttempt(t *testing.T) {
	w := newWorld(t, func(w *world) {
		pool, err := worker.New([]worker.Config{{Name: "default", URL: w.url, Deadline: time.Second}}, false, w.opts.Logger)
		w.check(err)
		t.Cleanup(pool.Close)
		pool.StartExternal()
		w.opts.Workers = pool
	})
	w.hold(http.StatusOK)
	w.createQueue("")
	call(w, w.CreateTask, `parent: "$Q" task {app_engine_http_request {} dispatch_deadline {seconds: 3600}}`)
	w.settle()
	if task := w.list()[0]; task.LastAttempt.GetResponseStatus().GetCode() != int32(codes.DeadlineExceeded) {
		t.Errorf("got %v", task)
	}
}

// staysAt checks that n requests come, and after a moment no more have.
func (w *world) staysAt(n int) {
	w.t.Helper()
	w.awaitCount(n)
	if time.Sleep(30 * time.Millisecond); w.count() != n {
		w.t.Fatalf("%d requests came, not %d", w.count(), n)
	}
}

func TestRateAndBurst(t *testing.T) {
	w := newWorld(t)
	w.createQueue(`rate_limits {max_dispatches_per_second: 20}`)
	for range 30 {
		w.add("", "")
	}
	w.staysAt(4)
	w.advance(100 * time.Millisecond)
	w.staysAt(6)
	w.advance(time.Hour)
	w.staysAt(10)
	if stats := w.stats(); stats.LastMinute != 4 || stats.Dispatched != 10 || !stats.OldestDue.Before(w.now().Add(-time.Hour)) {
		t.Errorf("got %+v", stats)
	}
	call(w, w.UpdateQueue, `queue {name: "$Q"}`)
	w.advance(time.Second)
	w.staysAt(30)
}

func TestConcurrencyLimitHoldsAllButRunTask(t *testing.T) {
	w := newWorld(t)
	release := w.hold(http.StatusOK)
	w.createQueue(`rate_limits {max_concurrent_dispatches: 2}`)
	for i := range 5 {
		w.add(fmt.Sprint(i), "")
	}
	w.staysAt(2)
	if task, stats := w.list()[0], w.stats(); task.DispatchCount != 1 || task.LastAttempt.ResponseTime != nil || stats.Running != 2 || stats.Waiting != 3 {
		t.Errorf("got %v and %+v", task, stats)
	}
	call(w, w.DeleteTask, `name: "$Q/tasks/1"`)
	if task := call(w, w.RunTask, `name: "$Q/tasks/0"`); task.DispatchCount != 2 {
		t.Errorf("RunTask gave %v", task)
	}
	w.staysAt(3)
	release()
	if n := len(w.settle()); n != 6 || len(w.list()) != 0 {
		t.Errorf("%d requests left %v", n, w.list())
	}
}

func TestHangingQueueLeavesMemoryToOthers(t *testing.T) {
	w := newWorld(t, func(w *world) { w.opts.Memory = 32 * 32 << 10 })
	release := w.hold(http.StatusOK)
	w.createQueue("")
	for range 30 {
		w.add("", "")
	}
	w.staysAt(12)
	for range 30 {
		call(w, w.CreateTask, `parent: "$L/queues/default" task {http_request {url: "$URL"}}`)
	}
	w.staysAt(18)
	release()
	w.staysAt(60)
}

func TestWaitForAnInstanceIsNoAttempt(t *testing.T) {
	w := newWorld(t, withWorkers)
	w.createQueue(`retry_config {max_attempts: 1} rate_limits {max_concurrent_dispatches: 3} app_engine_routing_override {service: "other"}`)
	for range 10 {
		call(w, w.CreateTask, `parent: "$Q" task {app_engine_http_request {app_engine_routing {service: "absent"}}}`)
	}
	pending := func() (n int) {
		for _, service := range w.opts.Workers.Status() {
			n += service.Pending
		}
		return n
	}
	w.await("three tasks were pending", func() bool { return pending() == 3 })
	w.restart()
	call(w, w.PauseQueue, `name: "$Q"`)
	if w.none(); pending() != 0 || w.stats().Waiting != 10 {
		t.Errorf("a paused queue has %d pending, and %+v", pending(), w.stats())
	}
	call(w, w.ResumeQueue, `name: "$Q"`)
	w.opts.Workers.StartExternal()
	received := w.settle()
	for _, d := range received {
		d.has(t, "X-AppEngine-TaskRetryCount: 0")
	}
	if len(received) != 10 {
		t.Errorf("%d requests", len(received))
	}
}

func TestGuardHoldsAtDispatchAndLosesNothing(t *testing.T) {
	var strays atomic.Int64
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { strays.Add(1) }))
	defer elsewhere.Close()
	port := elsewhere.URL[strings.LastIndexByte(elsewhere.URL, ':')+1:]
	w := newWorld(t)
	w.createQueue(`retry_config {max_attempts: 2}`)

	w.answerWith(func(r http.ResponseWriter, d delivery) {
		http.Redirect(r, d.Request, elsewhere.URL, http.StatusTemporaryRedirect)
	})
	w.add("t", "")
	w.one()
	w.answerAll(http.StatusOK)

	call(w, w.UpdateQueue, `queue {name: "$Q" http_target {uri_override {port: %s}}}`, port)
	w.advance(time.Second)
	w.none()
	fails(w, codes.PermissionDenied, port, w.RunTask, `name: "$Q/tasks/t"`)
	fails(w, codes.PermissionDenied, port, w.CreateTask, `parent: "$Q" task {http_request {url: "$URL"}}`)

	w.allow(w.url + "/new/")
	w.restart()
	call(w, w.UpdateQueue, `queue {name: "$Q"}`)
	if w.none(); w.stats().Refused == 0 || w.list()[0].DispatchCount != 1 {
		t.Errorf("got %+v and %v", w.stats(), w.list())
	}
	call(w, w.UpdateQueue, `queue {name: "$Q" http_target {uri_override {path_override {path: "/new/../work"}}}}`)
	w.none()
	call(w, w.UpdateQueue, `queue {name: "$Q" http_target {http_method: GET uri_override {path_override {path: "new/x"} query_override {query_params: "a=b"}}
		header_overrides {header {key: "a" value: "b"}} header_overrides {header {key: "Host" value: "b"}}}}`)
	if d := w.one(); d.Method+d.RequestURI+d.Header.Get("A") != "GET/new/x?a=bb" || "http://"+d.Host != w.url || strays.Load() != 0 {
		t.Errorf("got %+v, and %d requests went elsewhere", d.Request, strays.Load())
	}
}

func TestIdleQueuesHaveNoGoroutineOrTimer(t *testing.T) {
	w := newWorld(t)
	for i := range 20 {
		call(w, w.CreateTask, `parent: "projects/p%d/locations/l/queues/default" task {http_request {url: "$URL"}}`, i)
	}
	w.settle()
	w.advance(2 * time.Minute)
	w.none()
	if _, _, timers := w.Busy(); timers != 0 {
		t.Errorf("%d timers are set", timers)
	}
}

func TestScheduleFiresEachTimeOnce(t *testing.T) {
	w := newWorld(t)
	release := w.hold(http.StatusBadGateway)
	start := func(minute int, want bool) {
		t.Helper()
		run := tasks.Run{Project: "p", Schedule: "s", At: time.Unix(int64(60*minute), 0), Task: parse[pb.Task](w, `http_request {url: "$URL"}`), Exclusive: true}
		if started, err := w.StartRun(t.Context(), run); started != want || err != nil {
			t.Fatalf("minute %d: %v, %v", minute, started, err)
		}
	}
	start(1, true)
	start(2, false)
	release()
	w.one().has(t, "X-Appengine-Cron: true")
	w.cutPower()
	start(2, false)
	if last, err := w.LastRun(t.Context(), "p", "s"); err != nil || last != (tasks.LastRun{At: time.Unix(120, 0), Ended: w.now(), Status: 502}) {
		t.Errorf("got %+v, %v", last, err)
	}
	start(3, true)
	if w.one(); len(call(w, w.ListQueues, `parent: "$L"`).Queues) != 0 {
		t.Error("the queue of schedules is listed")
	}
}

func TestScheduleMayBackOffWithoutDoubling(t *testing.T) {
	w := newWorld(t)
	w.answerAll(http.StatusBadGateway)
	task := parse[pb.Task](w, `http_request {url: "$URL"} retry_config {max_attempts: 4 min_backoff {seconds: 10} max_doublings: %d}`, rules.NoDoublings)
	_, err := w.StartRun(t.Context(), tasks.Run{Project: "p", Schedule: "s", At: w.now(), Task: task})
	w.check(err)
	for i := range 4 {
		w.advance(time.Duration(i) * 10 * time.Second)
		w.one()
	}
}
