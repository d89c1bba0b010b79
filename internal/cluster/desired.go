package cluster

import (
	"context"
	"math"
	"time"

	"github.com/stele/stele/internal/tasks/scale"
)

const (
	// A server samples its load every sampleInterval, and reports the mean of reportSamples.
	sampleInterval = 250 * time.Millisecond
	reportSamples  = 40
	// stepInterval is the least time between two changes of the desired count, each by one.
	stepInterval = 5 * time.Minute
	// aim is the part of a server's places that may be in use before it counts as busy.
	aim = 0.7
)

// Load is a server's calls that compute, and those that wait to, in percent of its places.
type Load struct {
	Running int `json:"running"`
	Pending int `json:"pending"`
}

// ObserveLoad says how to sample this server's load. It comes before Start.
func (n *Node) ObserveLoad(sample func() Load) { n.load = sample }

// DesiredServers returns the number that the load calls for. It is never zero, and moves slowly.
func (n *Node) DesiredServers() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, id := range n.view.serverIDs() { // a new master has said nothing yet
		if desired := n.view.servers[id].value.Desired; desired > 0 {
			return desired
		}
	}
	return max(len(n.view.servers), 1)
}

// report publishes this server's floor and load when they have changed, and the master's desired count.
func (n *Node) report(ctx context.Context) {
	var sum, mean Load
	var sizer sizer
	desired, reported := 0, time.Now()
	for sample := 1; sleep(ctx, sampleInterval); sample++ {
		if n.load != nil {
			load := n.load()
			sum = Load{sum.Running + load.Running, sum.Pending + load.Pending}
		}
		if sample%reportSamples == 0 {
			mean, sum = Load{sum.Running / reportSamples, sum.Pending / reportSamples}, Load{}
			desired = n.size(&sizer)
		} else if time.Since(reported) < n.sweepInterval() {
			continue
		}
		reported = time.Now()
		floor := n.engine.Floor()
		_ = n.announce(func(self *serverRecord) { self.Floor, self.Load, self.Desired = floor, mean, desired }) // it fails only with the incarnation
	}
}

// size returns zero unless this server is the master.
func (n *Node) size(s *sizer) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.view.master() != n.id {
		return 0
	}
	var loads []Load
	for _, id := range n.view.staying() {
		loads = append(loads, n.view.servers[id].value.Load)
	}
	return s.decide(time.Now(), loads, n.view.groups.Len())
}

// serverPolicy keeps a spare server for failover, and waits long, since a server takes its data with it.
var serverPolicy = scale.Policy{
	Mode: scale.ModeAutomatic, Concurrency: 100, MinInstances: 1, MaxInstances: scale.MostInstances,
	MinIdle: 1, MaxIdle: 2, Cooldown: 30 * time.Minute, IdleTimeout: 2 * time.Hour,
	MinPending: 2 * time.Minute, MaxPending: 2 * time.Minute,
}

// sizer turns the servers' loads into a desired count.
type sizer struct {
	// needed[i] is when the work last filled more than i servers.
	needed       []time.Time
	pendingSince time.Time
	offset       int // of the desired count from the present one
	present      int
	steppedAt    time.Time
}

func (s *sizer) decide(now time.Time, loads []Load, groups int) int {
	var load scale.Load
	for _, l := range loads {
		// One hot row fills one server, however many calls wait for it.
		load.Running, load.Pending = load.Running+min(l.Running, 100), load.Pending+min(l.Pending, 100)
	}
	load.Busy = min(int(math.Ceil(float64(load.Running)/100/aim)), len(loads))
	if load.Pending == 0 || s.pendingSince.IsZero() {
		s.pendingSince = now
	}
	load.Waited = now.Sub(s.pendingSince)
	for i := range loads {
		if i == len(s.needed) {
			s.needed = append(s.needed, now)
		}
		if i < load.Busy {
			s.needed[i] = now
		} else {
			load.Idle = append(load.Idle, now.Sub(s.needed[i]))
		}
	}
	s.needed = s.needed[:len(loads)]
	// A server without a group has nothing to do.
	wanted := min(scale.Decide(serverPolicy, load).Desired, max(groups+serverPolicy.MinIdle, len(loads)))
	if len(loads) != s.present {
		s.present, s.offset, s.steppedAt = len(loads), 0, now
	}
	if step := min(max(wanted-s.present, -1), 1); step != s.offset && now.Sub(s.steppedAt) >= stepInterval {
		s.offset, s.steppedAt = step, now
	}
	return max(s.present+s.offset, 1)
}
