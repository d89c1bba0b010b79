package scale

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stele/stele/internal/seeded"
)

const step = 10 * time.Millisecond

// world is a service whose instances obey Decide at once.
type world struct {
	policy           Policy
	latency, loading time.Duration
	now              time.Duration
	pending          []time.Duration // when each arrived
	instances        []*simulated

	starts               int
	waited, instanceTime time.Duration
}

type simulated struct {
	lastUsed time.Duration   // in the future while it starts
	running  []time.Duration // when each ends
}

func (w *world) feed() (load Load) {
	load.Latency, load.Loading = w.latency, w.loading
	for _, in := range w.instances {
		if in.lastUsed > w.now {
			load.Starting++
			continue
		}
		in.running = slices.DeleteFunc(in.running, func(end time.Duration) bool { return end <= w.now })
		for ; len(w.pending) > 0 && len(in.running) < w.policy.Concurrency; w.pending = w.pending[1:] {
			in.running = append(in.running, w.now+w.latency)
			w.waited += w.now - w.pending[0]
		}
		if len(in.running) == 0 {
			load.Idle = append(load.Idle, w.now-in.lastUsed)
			continue
		}
		in.lastUsed = w.now
		load.Busy++
		load.Running += len(in.running)
	}
	if load.Pending = len(w.pending); load.Pending > 0 {
		load.Waited = w.now - w.pending[0]
	}
	return load
}

// run lets time pass, and checks each decision against what the settings promise.
func (w *world) run(t *testing.T, period time.Duration, arrivals func() int) {
	t.Helper()
	for end := w.now + period; w.now < end; w.now += step {
		w.pending = append(w.pending, slices.Repeat([]time.Duration{w.now}, arrivals())...)
		load := w.feed()
		p, desired, present := w.policy, Decide(w.policy, load).Desired, len(w.instances)
		floor := min(max(p.MinInstances, load.Busy+p.MinIdle), p.MaxInstances)
		for promise, broken := range map[string]bool{
			"max-instances":       desired > p.MaxInstances,
			"the minimums":        desired < floor,
			"only idle ones stop": desired < load.Busy+load.Starting,
			"max-pending-latency": load.Waited >= p.MaxPending && desired < min(load.ready()+1, p.MaxInstances),
			"min-pending-latency": load.Waited < p.MinPending && desired > max(present, floor, 1),
		} {
			if broken {
				t.Fatalf("at %v, %d breaks %s: %+v %+v", w.now, desired, promise, p, load)
			}
		}
		for ; len(w.instances) < desired; w.starts++ {
			w.instances = append(w.instances, &simulated{lastUsed: w.now + w.loading})
		}
		for len(w.instances) > desired {
			longest := slices.MinFunc(w.instances, func(a, b *simulated) int { return int(a.lastUsed - b.lastUsed) })
			if w.now-longest.lastUsed < p.Cooldown {
				t.Fatalf("at %v an instance stops before its cooldown: %+v %+v", w.now, p, load)
			}
			w.instances = slices.DeleteFunc(w.instances, func(in *simulated) bool { return in == longest })
		}
		w.instanceTime += step * time.Duration(desired)
	}
}

func none() int { return 0 }

func randomWorld(t *testing.T, rng *rand.Rand) *world {
	steps := func(most int) time.Duration { return step * time.Duration(1+rng.IntN(most)) }
	p := Automatic()
	p.Concurrency, p.MinInstances, p.MinIdle, p.MaxInstances = 1+rng.IntN(8), rng.IntN(2), rng.IntN(3), 4+rng.IntN(12)
	p.MaxIdle = p.MinIdle + rng.IntN(3)
	p.MinPending, p.Cooldown = steps(50), steps(200)
	p.MaxPending, p.IdleTimeout = p.MinPending+steps(100), p.Cooldown+5*time.Second
	if err := p.Check(); err != nil {
		t.Fatal(err)
	}
	return &world{policy: p, latency: steps(30), loading: steps(100)}
}

func TestSimulatedSpikesDrainAndFallBack(t *testing.T) {
	seeded.Run(t, 100, func(t *testing.T, rng *rand.Rand) {
		w := randomWorld(t, rng)
		p := w.policy
		for range 4 {
			most := 1 + rng.IntN(5)
			w.run(t, time.Duration(rng.IntN(3000))*time.Millisecond, func() int { return rng.IntN(most) })
		}
		for deadline := w.now + 10*time.Minute; len(w.pending) > 0; w.run(t, step, none) {
			if w.now > deadline {
				t.Fatalf("%d requests are stuck", len(w.pending))
			}
		}
		w.run(t, w.latency+w.loading+p.Cooldown+2*step, none)
		if len(w.instances) > max(p.MaxIdle, p.MinInstances) {
			t.Errorf("%d instances after the cooldown: %+v", len(w.instances), p)
		}
		w.run(t, p.IdleTimeout, none)
		if len(w.instances) != max(p.MinIdle, p.MinInstances) {
			t.Errorf("%d instances after the idle timeout: %+v", len(w.instances), p)
		}
	})
}

func TestSimulatedSteadyLoadStartsNoMoreInstances(t *testing.T) {
	seeded.Run(t, 50, func(t *testing.T, rng *rand.Rand) {
		w := randomWorld(t, rng)
		w.policy.Cooldown, w.policy.MaxIdle = 2*time.Second, w.policy.MinIdle+1
		every := step * time.Duration(1+rng.IntN(50))
		arrivals := func() int {
			if w.now%every == 0 {
				return 1
			}
			return 0
		}
		w.run(t, 30*time.Second, arrivals)
		settled := w.starts
		if w.run(t, 30*time.Second, arrivals); w.starts != settled {
			t.Errorf("%d more starts with a request every %v: %+v", w.starts-settled, every, w)
		}
	})
}

func TestSimulatedPresetsTradeWaitingForInstanceTime(t *testing.T) {
	spike := func(p Policy) *world {
		w := &world{policy: p, latency: 200 * time.Millisecond, loading: 500 * time.Millisecond}
		w.run(t, 5*time.Second, none)
		w.run(t, 10*time.Second, func() int { return 2 })
		w.run(t, time.Minute, none)
		return w
	}
	performance, automatic, cost := spike(Performance()), spike(Automatic()), spike(Cost())
	if performance.waited >= automatic.waited || automatic.waited >= cost.waited {
		t.Errorf("waited %v, %v and %v", performance.waited, automatic.waited, cost.waited)
	}
	if performance.instanceTime <= automatic.instanceTime || automatic.instanceTime <= cost.instanceTime {
		t.Errorf("instances ran for %v, %v and %v", performance.instanceTime, automatic.instanceTime, cost.instanceTime)
	}
}
