// Package scale decides how many instances a service should have, by App Engine's
// model of idle instances and pending latency. It has no state and no clock.
package scale

import (
	"math"
	"time"
)

// Load is a service at one moment.
type Load struct {
	// Busy instances have a request, and Starting ones cannot take any yet.
	Busy, Starting int
	// Idle has, for each other instance, the time since it last had a request or became ready.
	Idle []time.Duration
	// Running requests are on instances. Pending ones wait for a place, the oldest for Waited.
	Running, Pending int
	Waited           time.Duration
	// Latency is what a request takes on an instance, and Loading what a start takes. Zero is unknown.
	Latency, Loading time.Duration
}

// Reason says which rule gave a count.
type Reason string

// The reasons.
const (
	Steady       Reason = "steady"
	Fixed        Reason = "manual scaling"
	Demand       Reason = "requests have no instance"
	Overdue      Reason = "max-pending-latency reached"
	Backlog      Reason = "the backlog would outlast a start"
	Spare        Reason = "min-idle-instances"
	AtLeast      Reason = "min-instances"
	AtMost       Reason = "max-instances"
	Surplus      Reason = "max-idle-instances"
	IdleTimedOut Reason = "idle-timeout"
)

// Decision is a count of instances, starting ones included. When it is below the
// present count, those that have been idle longest should stop.
type Decision struct {
	Desired int
	Reason  Reason
}

func (d *Decision) raise(count int, reason Reason) {
	if count > d.Desired {
		*d = Decision{count, reason}
	}
}

func (d *Decision) lower(count int, reason Reason) {
	if count < d.Desired {
		*d = Decision{count, reason}
	}
}

// Decide returns the count that a policy which passes Check wants under load.
func Decide(p Policy, load Load) Decision {
	d := Decision{load.ready() + load.Starting, Steady}
	switch p.Mode {
	case ModeManual:
		return Decision{p.MaxInstances, Fixed}
	case ModeBasic:
		d.lower(load.usedWithin(p.IdleTimeout), IdleTimedOut)
		d.raise(load.forAll(p), Demand)
	case ModeAutomatic:
		// Spares are counted beside the instances used of late, not those busy at this
		// instant. Otherwise each gap between two requests would stop one.
		d.lower(load.usedWithin(p.Cooldown)+p.MaxIdle, Surplus)
		d.lower(load.usedWithin(p.IdleTimeout)+p.MinIdle, IdleTimedOut)
		d.raise(load.forPending(p))
		d.raise(load.Busy+p.MinIdle, Spare)
		d.raise(p.MinInstances, AtLeast)
	}
	d.lower(p.MaxInstances, AtMost)
	return d
}

func (l Load) ready() int { return l.Busy + len(l.Idle) }

func (l Load) usedWithin(period time.Duration) int {
	used := l.Busy + l.Starting
	for _, idle := range l.Idle {
		if idle < period {
			used++
		}
	}
	return used
}

// forAll is the count that gives every request a place at once.
func (l Load) forAll(p Policy) int {
	return (l.Running + l.Pending + p.Concurrency - 1) / p.Concurrency
}

// forPending is the count that the pending queue calls for.
func (l Load) forPending(p Policy) (int, Reason) {
	present := l.ready() + l.Starting
	// In floating point, as a million requests of a day each overflow a Duration.
	work := float64(l.Pending) * float64(l.Latency) / float64(p.Concurrency)
	clearing := int(min(math.Ceil(work/float64(p.MaxPending)), MostInstances))
	// An instance that is starting is already the one more that a long wait asks for.
	wanted := min(max(clearing, l.ready()+1), l.forAll(p))
	switch {
	case l.Pending == 0:
	case present == 0: // there is nothing to wait for
		return 1, Demand
	case l.Waited >= p.MaxPending:
		return wanted, Overdue
	case l.Waited >= p.MinPending && work/float64(present) > float64(max(l.Loading, p.MinPending)):
		return wanted, Backlog
	}
	return 0, Steady
}
