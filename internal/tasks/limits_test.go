package tasks_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
)

const toWorker = `parent: "$Q" task {app_engine_http_request {}}`

// awaitPending waits until n tasks wait for an instance of the default service, and returns the oldest's latency.
func (w *world) awaitPending(n int) time.Duration {
	w.t.Helper()
	w.await(fmt.Sprint(n, " tasks were pending"), func() bool { return w.opts.Workers.Status()[0].Pending == n })
	return time.Duration(w.opts.Workers.Status()[0].PendingSeconds * float64(time.Second))
}

func TestRateHoldsForTasksThatWaitedForAnInstance(t *testing.T) {
	w := newWorld(t, withWorkers)
	w.createQueue(`rate_limits {max_dispatches_per_second: 1}`)
	for i := range 8 {
		call(w, w.CreateTask, toWorker)
		w.awaitPending(i + 1)
		w.advance(time.Second)
	}
	w.opts.Workers.StartExternal()
	for sent := 1; sent <= 8; sent++ {
		w.awaitPending(0)
		w.staysAt(sent)
		w.advance(time.Second)
	}
	for _, d := range w.settle() {
		d.has(t, "X-AppEngine-TaskRetryCount: 0")
	}
}

func TestPendingLatencyIsTheBacklogsAge(t *testing.T) {
	for name, c := range map[string]struct {
		limits   string
		isPaused bool
		want     time.Duration
	}{
		"behind another task": {`max_concurrent_dispatches: 1`, false, time.Hour},
		"behind the rate":     {`max_dispatches_per_second: 0.0002778`, false, 0},
		"behind a pause":      {`max_concurrent_dispatches: 1`, true, 0},
	} {
		w := newWorld(t, withWorkers)
		w.createQueue(`rate_limits {` + c.limits + `}`)
		first := call(w, w.CreateTask, toWorker)
		w.awaitPending(1)
		call(w, w.CreateTask, toWorker)
		if c.isPaused {
			call(w, w.PauseQueue, `name: "$Q"`)
			w.none()
		}
		for range 60 { // a dispatcher wakes each minute
			w.advance(time.Minute)
			time.Sleep(time.Millisecond)
		}
		call(w, w.DeleteTask, `name: %q`, first.Name)
		call(w, w.ResumeQueue, `name: "$Q"`)
		w.await("the second task was pending, "+name, func() bool {
			service := w.opts.Workers.Status()[0]
			_, attempts, _ := w.Busy()
			return attempts == 1 && service.Pending == 1 && service.PendingSeconds >= c.want.Seconds()
		})
		if got := w.awaitPending(1); got > c.want+30*time.Minute {
			t.Errorf("%s: pending for %v, want %v", name, got, c.want)
		}
	}
}

func TestManyHangingQueuesStayWithinMemory(t *testing.T) {
	const places = 45
	w := newWorld(t, func(w *world) { w.opts.Memory = places * 32 << 10 })
	release := w.hold(http.StatusOK)
	for i := range 2 * places {
		call(w, w.UpdateQueue, `queue {name: "$Q%d"}`, i)
		call(w, w.CreateTask, `parent: "$Q%d" task {name: "$Q%[1]d/tasks/t" http_request {url: "$URL"}}`, i)
		w.awaitCount(min(i+1, 40))
	}
	w.staysAt(40)
	fails(w, codes.ResourceExhausted, "memory", w.RunTask, `name: "$Q%d/tasks/t"`, places)
	call(w, w.CreateTask, `parent: "projects/other/locations/l/queues/default" task {http_request {url: "$URL"}}`)
	w.staysAt(41)
	release()
	w.staysAt(2*places + 1)
}

func TestWorkersPathCannotLeaveItsService(t *testing.T) {
	w := newWorld(t, withWorkers)
	w.createQueue("")
	for _, uri := range []string{"/../admin", "/a/%2e%2E/%2e./admin", "/..;/admin", `/..\admin`, "/a?b#c"} {
		fails(w, codes.InvalidArgument, "relative_uri", w.CreateTask, `parent: "$Q" task {app_engine_http_request {relative_uri: %q}}`, uri)
	}
	call(w, w.CreateTask, `parent: "$Q" task {app_engine_http_request {relative_uri: "//a.b/..c?d=../e"}}`)
}
