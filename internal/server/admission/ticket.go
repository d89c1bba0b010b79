package admission

import (
	"container/list"
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/status"

	"github.com/stele/stele/internal/trace"
)

// breatheAfter is how long a call must have computed to be worth a pass through the scheduler.
const breatheAfter = 200 * time.Microsecond

// Call is what admission knows of a call.
type Call struct {
	Project string
	Backend bool
	// OpenEnded calls, such as scans, count as backend from the start while their project's are piling up.
	OpenEnded bool
	// Continues is set within a transaction. Such calls go before their project's others.
	Continues bool
	// Own work of the server is never refused.
	Own bool
}

type state uint8

const (
	outside state = iota
	pending
	running
	away
)

// Ticket is one call's standing in a queue. It implements [trace.Place], and does nothing before Enter or after Finish.
type Ticket struct {
	queue *Queue
	ctx   context.Context
	since atomic.Int64 // when it got its place
	woken chan error
	// offering is set while a place is reserved for others. They may need this call's processor too.
	offering atomic.Bool
	offered  atomic.Int64

	// The queue's mu guards the rest.
	call    Call
	project *project
	lane    *lane
	state   state
	heavy   bool
	begun   bool
	streams bool // it has waited for its client, or for a server that sets its own deadline
	waits   int  // that have begun and not ended

	used, quantumEnd time.Duration
	queued, patience time.Duration
	line             *list.List
	element          *list.Element
}

// Enter waits for a place. It fails with a status, and then the call must not run. Finish follows either way.
func (q *Queue) Enter(ctx context.Context, t *Ticket, call Call) error {
	now := q.now()
	q.mu.Lock()
	p := q.project(call.Project)
	lane, patience := &p.frontend, frontendPatience
	if call.Backend || call.OpenEnded && p.backend.pending() > q.config.Places {
		lane, patience = &p.backend, backendPatience
	}
	isFull := !q.hasRoomFor(p)
	if isFull {
		lane.noteLoss(now)
	}
	if !call.Own && (isFull || !call.Continues && lane.sheds(q.config.Places, now)) {
		q.stats.Refused++
		q.mu.Unlock()
		return ErrOverloaded
	}
	if p.calls++; p.calls == 1 {
		q.active++
	}
	q.stats.Calls++
	t.queue, t.ctx, t.call, t.project, t.state = q, ctx, call, p, away
	t.lane, t.patience, t.quantumEnd, t.begun = lane, patience, quantum, call.Own
	if q.tryGrant(t, now) {
		q.mu.Unlock()
		return nil
	}
	if deadline, ok := ctx.Deadline(); ok {
		t.patience = min(t.patience, time.Until(deadline)/2)
	}
	return t.wait(now)
}

// wait is entered with the queue's mu held, and releases it.
func (t *Ticket) wait(now time.Duration) error {
	q := t.queue
	q.enqueue(t, now)
	q.dispatch(now)
	isPending := t.state == pending
	q.mu.Unlock()
	if !isPending {
		return <-t.woken
	}
	defer trace.Begin(t.ctx, trace.Queue).End()
	select {
	case err := <-t.woken:
		return err
	case <-t.ctx.Done():
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if t.state == pending {
		q.dequeue(t)
		q.stats.Expired++
		t.lane.noteLoss(q.now())
	} else if err := <-t.woken; err != nil {
		return err
	}
	return status.FromContextError(t.ctx.Err()).Err()
}

// lock takes the queue's mu for a call that is about to give up its place.
//
// While every processor runs a call, new ones wait in the runtime's own queue,
// which has no bound and knows no projects. So a call that has computed for a
// while first lets them arrive, and find the places taken.
func (t *Ticket) lock(mayBreathe bool) (now time.Duration) {
	q := t.queue
	now = q.now()
	q.mu.Lock()
	if mayBreathe && t.state == running && now-time.Duration(t.since.Load()) >= breatheAfter && q.stats.Running >= q.config.Places {
		q.mu.Unlock()
		runtime.Gosched()
		q.mu.Lock()
		// The time that others took is not this call's.
		t.since.Add(int64(q.now() - now))
		now = q.now()
	}
	return now
}

// Leave gives up the place for a wait.
func (t *Ticket) Leave(kind trace.Kind) {
	q := t.queue
	if q == nil {
		return
	}
	now := t.lock(kind != trace.Lock) // a table of locks may be held
	defer q.mu.Unlock()
	t.streams = t.streams || kind == trace.Client || kind == trace.Forward
	if t.waits++; t.state == running {
		q.release(t, now)
		q.dispatch(now)
	}
}

// Return takes a place again. If the context ends first, the call goes on without one and soon finds that out.
func (t *Ticket) Return(after trace.Kind) {
	q := t.queue
	if q == nil {
		return
	}
	q.mu.Lock()
	// After a sync only the answer is left.
	if t.waits--; t.waits > 0 || t.state != away || after == trace.Sync {
		q.mu.Unlock()
		return
	}
	now := q.now()
	t.demoteIfLong()
	if after == trace.Lock || after == trace.Stall {
		q.grant(t, now) // even if there is none, as others wait for its locks
	} else if !q.tryGrant(t, now) {
		_ = t.wait(now)
		return
	}
	q.mu.Unlock()
}

// Yield ends the call's slice, if that is due.
func (t *Ticket) Yield() {
	q := t.queue
	if q == nil {
		return
	}
	now := q.now()
	if t.offering.Load() && now-time.Duration(t.offered.Load()) >= breatheAfter {
		t.offered.Store(int64(now))
		offerProcessor()
	}
	if now-time.Duration(t.since.Load()) < slice {
		return
	}
	now = t.lock(true)
	if t.state != running {
		q.mu.Unlock()
		return
	}
	q.release(t, now)
	t.demoteIfLong()
	if len(q.backlog) == 0 && q.tryGrant(t, now) {
		q.mu.Unlock()
		return
	}
	_ = t.wait(now) // as in Return
}

func (t *Ticket) demoteIfLong() {
	if t.used >= longCall && !t.lane.isBackend {
		t.lane = &t.project.backend
		t.queue.stats.Demoted++
	}
}

// IsLong reports whether a call that has entered is a backend one by now, or goes at its client's pace.
func (t *Ticket) IsLong() bool {
	t.queue.mu.Lock()
	defer t.queue.mu.Unlock()
	return t.lane.isBackend || t.streams
}

// Finish ends the call, and reports whether it was a backend one.
func (t *Ticket) Finish() (wasBackend bool) {
	q := t.queue
	if q == nil {
		return false
	}
	now := t.lock(true)
	defer q.mu.Unlock()
	switch t.state {
	case outside:
		return t.lane.isBackend
	case running:
		q.release(t, now)
	case pending: // a goroutine has outlived its call
		q.dequeue(t)
		t.woken <- nil
	case away:
	}
	if t.begun && t.used < slice && !t.lane.isHeavy() {
		q.quiet, q.quietUntil = t.lane, now+reserveFor
	}
	if t.begun {
		t.lane.losses = max(t.lane.losses-1, 0)
	}
	t.state = outside
	q.stats.Calls--
	if t.project.calls--; t.project.calls == 0 {
		q.active--
	}
	q.dispatch(now)
	return t.lane.isBackend
}
