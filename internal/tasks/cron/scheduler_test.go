package cron

import (
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stele/stele/internal/tasks"
	"github.com/stele/stele/internal/tasks/worker"
	"github.com/stele/stele/lsm"
)

// world is one job on a real store, with a clock that the test moves.
type world struct {
	t   *testing.T
	job Job
	// lead is how far the clock is ahead of the real one, which the queues' timers follow.
	lead     atomic.Int64
	requests atomic.Int64
	answer   atomic.Int64 // an HTTP status, or 0 to hold requests

	engine    *lsm.DB
	workers   *worker.Pool
	store     *tasks.Store
	scheduler *Scheduler
}

var (
	quiet    = slog.New(slog.DiscardHandler)
	midnight = time.Date(2040, 1, 2, 0, 0, 0, 0, time.UTC)
)

// newWorld adds the job just after midnight.
func newWorld(t *testing.T, entry string) *world {
	jobs, err := readText(t, "cron:\n- url: /job?a=1\n  "+entry, services)
	must(t, err)
	w := &world{t: t, job: jobs[0]}
	w.answer.Store(http.StatusOK)
	handler := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/_ah/warmup" {
			return
		}
		if r.Method != http.MethodGet || r.RequestURI != "/job?a=1" || r.Header.Get("X-Appengine-Cron") != "true" {
			t.Errorf("got %s %s with %v", r.Method, r.RequestURI, r.Header)
		}
		for w.requests.Add(1); w.answer.Load() == 0 && r.Context().Err() == nil; {
			time.Sleep(time.Millisecond)
		}
		out.WriteHeader(max(int(w.answer.Load()), http.StatusOK))
	}))
	t.Cleanup(handler.Close)
	w.workers, err = worker.New([]worker.Config{{Name: "default", URL: handler.URL}}, false, quiet)
	must(t, err)
	w.workers.StartExternal()
	w.engine, err = lsm.Open(t.TempDir(), lsm.Options{Kinds: tasks.Kinds(), NoSync: true})
	must(t, err)
	w.setClock(0)
	w.open()
	t.Cleanup(func() {
		w.close()
		w.workers.Close()
		must(t, w.engine.Close())
	})
	w.at("0s")
	return w
}

func (w *world) now() time.Time { return time.Now().Add(time.Duration(w.lead.Load())) }

func (w *world) setClock(sinceMidnight time.Duration) {
	w.lead.Store(int64(time.Until(midnight.Add(sinceMidnight))))
}

func (w *world) open() {
	var err error
	w.store, err = tasks.Open(w.engine, tasks.Options{Workers: w.workers, Clock: w.now, Logger: quiet})
	must(w.t, err)
	w.scheduler = New(w.store, "p", []Job{w.job}, quiet)
	w.scheduler.now = w.now
}

func (w *world) close() {
	w.scheduler.Stop()
	w.store.Close()
}

// at moves the clock to a time after midnight, and lets the scheduler do what is due.
func (w *world) at(text string) {
	w.t.Helper()
	sinceMidnight, err := time.ParseDuration(text)
	must(w.t, err)
	w.setClock(sinceMidnight)
	w.catchUp(w.scheduler)
}

func (w *world) catchUp(s *Scheduler) {
	for range 10 {
		wait, err := s.step(w.t.Context(), w.job)
		if err != nil {
			w.t.Error(err)
		}
		if wait > 0 {
			return
		}
	}
	w.t.Error("the scheduler does not come to rest")
}

func (w *world) status() Status {
	list, err := w.scheduler.Status(w.t.Context(), "p")
	must(w.t, err)
	return list[0]
}

// expect waits for the count of requests, and unless they are held, for the run's end.
func (w *world) expect(requests int64) {
	w.t.Helper()
	for deadline := time.Now().Add(time.Minute); w.requests.Load() < requests || w.answer.Load() != 0 && w.status().Running; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			break
		}
	}
	if got := w.requests.Load(); got != requests {
		w.t.Fatalf("at %s there were %d requests, want %d", w.now().UTC(), got, requests)
	}
}

func TestIntervalCountsFromTheEndOfARun(t *testing.T) {
	w := newWorld(t, "schedule: every 5 hours")
	w.at("4h50m")
	w.expect(0)
	w.answer.Store(0)
	w.at("5h10m")
	w.expect(1)
	w.at("12h")
	if status := w.status(); !status.Running || !status.Next.IsZero() {
		t.Errorf("during the run: %+v", status)
	}
	w.answer.Store(http.StatusOK)
	w.expect(1)
	w.close()
	w.open()
	w.at("16h50m")
	w.expect(1)
	w.at("17h10m")
	w.expect(2)
}

func TestTimeIsSkippedWhileTheLastRunGoesOn(t *testing.T) {
	w := newWorld(t, "schedule: every 60 minutes from 10:00 to 14:00")
	w.answer.Store(0)
	w.at("10h")
	w.expect(1)
	w.at("11h")
	w.at("11h20m")
	w.answer.Store(http.StatusOK)
	w.expect(1)
	w.at("11h30m")
	if w.expect(1); !w.status().Next.Equal(midnight.Add(12 * time.Hour)) {
		t.Errorf("after the skip: %+v", w.status())
	}
	w.at("12h")
	w.expect(2)
	w.at("20h") // the window has long closed
	w.expect(2)
}

func TestFailedRunIsRetriedOnlyIfAsked(t *testing.T) {
	for retries, want := range map[string]int64{"": 1, "{job_retry_limit: 2, min_backoff_seconds: 0.001, max_doublings: 0}": 3} {
		w := newWorld(t, "schedule: every day 09:00\n  retry_parameters: "+retries)
		w.answer.Store(http.StatusInternalServerError)
		w.at("9h")
		if w.expect(want); w.status().HTTPStatus != http.StatusInternalServerError {
			t.Errorf("%q: %+v", retries, w.status())
		}
	}
}

// The model is one run whenever the clock has passed a day's 09:00 that it had not before.
func TestNoTimeFiresTwice(t *testing.T) {
	for seed := range uint64(4) {
		random, w := rand.New(rand.NewPCG(seed, 0)), newWorld(t, "schedule: every day 09:00")
		var hour, latestDue, want int64
		for range 60 {
			if random.IntN(3) == 0 {
				w.close()
				w.open()
			}
			hour = max(0, hour+random.Int64N(90)-30) // at times it is set back
			if due := (hour + 15) / 24; due > latestDue {
				latestDue, want = due, want+1
			}
			w.setClock(time.Duration(hour)*time.Hour + time.Minute)
			rival := New(w.store, "p", []Job{w.job}, quiet)
			rival.now = w.now
			done := make(chan struct{})
			go func() {
				defer close(done)
				w.catchUp(rival)
			}()
			w.catchUp(w.scheduler)
			<-done
			w.expect(want)
		}
	}
}

func TestStopAndStartAgain(t *testing.T) {
	w := newWorld(t, "schedule: every day 09:00")
	for day := range int64(3) {
		w.setClock(time.Duration(day*24+9)*time.Hour - 20*time.Millisecond)
		w.expect(day)
		w.scheduler.Start()
		w.scheduler.Start()
		w.expect(day + 1)
		w.scheduler.Stop()
	}
	if list, err := w.scheduler.Status(t.Context(), "other"); err != nil || len(list) > 0 {
		t.Errorf("another project has %v, %v", list, err)
	}
}
