package worker

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stele/stele/internal/seeded"
	"github.com/stele/stele/internal/tasks/scale"
)

func external(t *testing.T, scaling scale.Policy, concurrency int) fixture {
	server := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(server.Close)
	scaling.Concurrency = concurrency
	return open(t, Config{URL: server.URL + "/", Scaling: scaling})
}

func TestSpikeRaisesInstancesWhichFallBack(t *testing.T) {
	t.Parallel()
	p := scale.Automatic()
	p.Concurrency, p.MaxInstances, p.MinIdle, p.MaxIdle = 2, 5, 1, 2
	p.MaxPending, p.Cooldown, p.IdleTimeout = 200*time.Millisecond, 200*time.Millisecond, 3*time.Second
	f := open(t, workerConfig(t, "plain", p))
	f.until("the spare", func(s Status) bool { return s.Ready == 1 })
	var slots []*Slot
	perInstance := map[string]int{}
	for range 10 {
		slot := f.acquire()
		slots = append(slots, slot)
		perInstance[slot.URL]++
	}
	if len(perInstance) != 5 {
		t.Errorf("requests by instance: %v", perInstance)
	}
	for _, slot := range slots {
		slot.Release(nil)
	}
	status := f.until("min-idle-instances", func(s Status) bool { return len(s.Instances) == 1 })
	if status.Requests != 10 || status.Starts != 5 || status.Failures != 0 || status.Instances[0].LoadingSeconds == 0 {
		t.Errorf("%+v", status)
	}
}

func TestBasicScalingStopsAtZeroAndStartsAgain(t *testing.T) {
	t.Parallel()
	p := scale.Basic(2)
	p.IdleTimeout = 100 * time.Millisecond
	f := open(t, workerConfig(t, "plain", p))
	for round := range int64(2) {
		_, err := f.call("/task")
		must(t, err)
		f.until("no instance", func(s Status) bool { return len(s.Instances) == 0 && s.Starts == round+1 })
	}
}

func TestPendingRequestsGoInOrder(t *testing.T) {
	t.Parallel()
	f := external(t, scale.Manual(1), 1)
	held, turns := f.acquire(), make(chan int, 5)
	for i := range cap(turns) {
		go func() {
			if slot, err := f.AcquireSince(t.Context(), time.Now()); err == nil {
				turns <- i
				slot.Release(nil)
			}
		}()
		f.until("the request to be pending", func(s Status) bool { return s.Pending == i+1 })
	}
	held.Release(nil)
	for want := range cap(turns) {
		if got := <-turns; got != want {
			t.Fatalf("request %d had turn %d", got, want)
		}
	}
}

func TestPlacesAreNeitherExceededNorLost(t *testing.T) {
	t.Parallel()
	seeded.Run(t, 5, func(t *testing.T, rng *rand.Rand) {
		instances, concurrency := 1+rng.IntN(3), 1+rng.IntN(3)
		f := external(t, scale.Manual(instances), concurrency)
		var running atomic.Int64
		var callers sync.WaitGroup
		for range 20 {
			rng := rand.New(rand.NewPCG(rng.Uint64(), 0))
			callers.Go(func() {
				for range 50 {
					ctx, cancel := context.WithTimeout(t.Context(), time.Duration(rng.IntN(2000))*time.Microsecond)
					if slot, err := f.AcquireSince(ctx, time.Now()); err == nil {
						if n := running.Add(1); n > int64(instances*concurrency) {
							t.Errorf("%d requests at once", n)
						}
						time.Sleep(time.Duration(rng.IntN(300)) * time.Microsecond)
						running.Add(-1)
						slot.Release(nil)
					}
					cancel()
				}
			})
		}
		callers.Wait()
		for range instances * concurrency {
			defer f.acquire().Release(nil)
		}
	})
}

func TestExternalServiceIsWantedBeforeItAnswers(t *testing.T) {
	t.Parallel()
	var up atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/app/_ah/warmup" {
			t.Errorf("got %s", r.URL)
		}
		if !up.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()
	f := open(t, Config{URL: server.URL + "/app", Scaling: scale.Basic(50)})
	got := make(chan *Slot)
	go func() {
		slot, _ := f.AcquireSince(t.Context(), time.Now())
		got <- slot
	}()
	if status := f.until("a count for the request", func(s Status) bool { return s.Desired == 1 }); status.Ready != 0 || status.Pending != 1 {
		t.Errorf("%+v", status)
	}
	up.Store(true)
	slot := <-got
	if slot.Release(nil); slot.URL != server.URL+"/app" {
		t.Error(slot.URL)
	}
}

func TestOldBacklogAddsAnInstance(t *testing.T) {
	t.Parallel()
	p := scale.Automatic()
	p.MinPending, p.MaxPending = time.Hour, 2*time.Hour
	f := external(t, p, 1)
	defer f.acquire().Abandon()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	slot, err := f.AcquireSince(ctx, time.Now().Add(-p.MaxPending))
	must(t, err)
	if slot.Abandon(); f.status().Ready != 2 || f.status().Requests != 0 {
		t.Errorf("%+v", f.status())
	}
}

func TestWarmUpFollowsNoRedirect(t *testing.T) {
	t.Parallel()
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the redirect was followed") }))
	defer elsewhere.Close()
	server := httptest.NewServer(http.RedirectHandler(elsewhere.URL, http.StatusFound))
	defer server.Close()
	open(t, Config{URL: server.URL}).acquire().Release(nil)
}

func TestCloseFailsPendingAndWaitsForRunning(t *testing.T) {
	t.Parallel()
	p := scale.Manual(1)
	p.Concurrency = 1
	f := open(t, workerConfig(t, "plain", p))
	held, failed := f.acquire(), make(chan error)
	go func() {
		_, err := f.AcquireSince(t.Context(), time.Now())
		failed <- err
	}()
	f.until("the request to be pending", func(s Status) bool { return s.Pending == 1 })
	go f.pool.Close()
	if err := <-failed; !errors.Is(err, ErrClosed) {
		t.Error(err)
	}
	_, err := get(t.Context(), held.URL+"/late")
	must(t, err)
	held.Release(nil)
	f.pool.Close()
	f.wantLogInOrder("/late", "/_ah/stop", "SIGTERM")
}

func TestAntiPatternIsLoggedOnce(t *testing.T) {
	t.Parallel()
	p := scale.Automatic()
	p.MinIdle = p.MaxIdle
	f := external(t, p, 1)
	status := f.until("the spares", func(s Status) bool { return s.Ready == p.MinIdle })
	if f.pool.Close(); len(status.Warnings) != 1 || strings.Count(f.log(), status.Warnings[0]) != 1 {
		t.Errorf("%q", status.Warnings)
	}
}

func TestServicesAreFoundByName(t *testing.T) {
	mail := Config{Name: "mail", URL: "http://127.0.0.1:1"}
	pool, err := New([]Config{mail}, false, slog.Default())
	must(t, err)
	_, missing := pool.Service("p", "")
	_, none := (*Pool)(nil).Service("p", "mail")
	_, twice := New([]Config{mail, mail}, false, slog.Default())
	for want, err := range map[string]error{`"default"; the config file gives it mail`: missing, "gives it none": none, `two services are named "mail"`: twice} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestMeterCoversTheLastMinute(t *testing.T) {
	var m meter
	for age := time.Duration(0); age < 200*time.Second; age += 100 * time.Millisecond {
		m.add(age, age.Truncate(100*time.Second)/100+time.Second)
	}
	if rate, latency := m.read(200 * time.Second); rate != 10 || latency != 2*time.Second {
		t.Errorf("%v a second, of %v", rate, latency)
	}
	if rate, latency := m.read(260 * time.Second); rate != 0 || latency != 0 || m.total != 2000 {
		t.Errorf("%v a second, of %v; %d in all", rate, latency, m.total)
	}
}

func TestInstanceThatAnswersNothingIsReplaced(t *testing.T) {
	t.Parallel()
	p := scale.Manual(1)
	p.Concurrency = 2
	f := open(t, workerConfig(t, "plain", p))
	for _, outcome := range []error{context.DeadlineExceeded, nil, context.DeadlineExceeded, context.DeadlineExceeded} {
		slot := f.acquire()
		if starts := f.status().Starts; starts != 1 {
			t.Fatalf("%d starts", starts)
		}
		slot.Release(outcome)
	}
	f.acquire().Abandon()
	if status := f.status(); status.Starts != 2 || !strings.Contains(status.Problem, "missed the deadline") {
		t.Errorf("%+v", status)
	}
}
