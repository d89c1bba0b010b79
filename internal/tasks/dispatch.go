package tasks

import (
	"slices"
	"time"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"

	"github.com/stele/stele/internal/tasks/internal/rows"
)

const (
	// scanBatch is how many due tasks a dispatcher takes from one scan.
	scanBatch = 256
	// lookahead bounds a search for the next task, and so the deleted rows that it passes. It
	// is also the longest sleep, after which a step of the wall clock is noticed.
	lookahead = time.Minute
	// attemptCost is what an attempt's goroutines and connection take, beside its task.
	attemptCost = 32 << 10
)

func earlier(a, b rows.Duty) rows.Duty {
	if b.Before(a) {
		return b
	}
	return a
}

func (q *queue) isRunningLocked() bool {
	return !q.halted && q.project.store.dispatches.Load() && q.config().State == pb.Queue_RUNNING
}

// noteLocked tells the dispatcher of a task that has been committed.
func (q *queue) noteLocked(duty rows.Duty) {
	q.rewind = earlier(q.rewind, duty)
	q.wakeLocked(duty.Due)
}

func (q *queue) nudgeLocked() {
	select {
	case q.nudge <- struct{}{}:
	default:
	}
}

// wakeLocked has a dispatcher running by the time due.
func (q *queue) wakeLocked(due rows.Micros) {
	if q.dispatching || !q.isRunningLocked() {
		return
	}
	now := q.now()
	wait := min(due.Time().Sub(now), lookahead)
	switch due = rows.At(now.Add(wait)); {
	case wait <= 0:
		q.dispatching, q.heldUntil = true, rows.At(now)
		q.project.work.Go(q.dispatch)
	case q.timer == nil:
		q.timer, q.timerDue = time.AfterFunc(wait, q.ring), due
	case q.timerDue == 0 || due < q.timerDue:
		q.timerDue = due
		q.timer.Reset(wait)
	}
}

func (q *queue) ring() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.timerDue = 0
	q.wakeLocked(0)
}

// dispatch starts attempts for as long as tasks are due.
func (q *queue) dispatch() {
	var duties []rows.Duty
	for next := rows.Micros(0); ; {
		from, goesOn := q.resume(next)
		if !goesOn {
			return
		}
		var err error
		if duties, next, err = q.findDue(from, duties[:0]); err != nil {
			q.warn("a queue could not be read", "", err)
			next = rows.At(q.now().Add(pauseAfterError))
			continue
		}
		for _, duty := range duties {
			if !q.awaitTurn() {
				next = 0
				break
			}
			q.start(duty)
		}
	}
}

// resume returns where the dispatcher goes on. If nothing is due before next, it sets the timer and retires it.
func (q *queue) resume(next rows.Micros) (from rows.Duty, goesOn bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	next = min(next, q.rewind.Due)
	if q.cursor, q.rewind = earlier(q.cursor, q.rewind), nowhere; q.count == 0 {
		q.cursor = nowhere
	}
	hasWork := q.isRunningLocked() && q.count > int64(len(q.attempts))
	if q.dispatching = hasWork && next <= rows.At(q.now()); hasWork {
		q.wakeLocked(next)
	}
	return q.cursor, q.dispatching
}

// findDue returns tasks that are due, and when to look for more.
func (q *queue) findDue(from rows.Duty, duties []rows.Duty) (_ []rows.Duty, next rows.Micros, err error) {
	now := rows.At(q.now())
	next = rows.At(now.Time().Add(lookahead))
	err = q.project.scan(q.project.running, q.number.DueKey(from), q.number.DueKey(rows.Duty{Due: next}), func(key, _ []byte) (bool, error) {
		duty, err := rows.ParseDueKey(key)
		if duty.Due > now || len(duties) == scanBatch {
			next = duty.Due
			return false, err
		}
		duties = append(duties, duty)
		return true, err
	})
	if err == nil && len(duties) == 0 && from.Due < now {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.cursor = rows.Duty{Due: now}
	}
	return duties, next, err
}

// awaitTurn waits until the queue's limits allow one more attempt. It reports false if the queue stops.
func (q *queue) awaitTurn() bool {
	for {
		wait, isRunning := q.untilTurn()
		if wait <= 0 {
			return isRunning
		}
		timer := time.NewTimer(wait)
		select {
		case <-q.nudge:
		case <-timer.C:
		}
		timer.Stop()
	}
}

func (q *queue) untilTurn() (wait time.Duration, isRunning bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	limits := q.config().GetRateLimits()
	switch {
	case !q.isRunningLocked():
		return 0, false
	case q.active >= int(limits.GetMaxConcurrentDispatches()):
		return lookahead, true
	case q.isFullLocked():
		return time.Second, true
	}
	seconds := (1 - q.limiter.TokensAt(q.now())) / limits.GetMaxDispatchesPerSecond()
	if wait = time.Duration(min(seconds, lookahead.Seconds()) * float64(time.Second)); wait > 0 {
		q.heldUntil = rows.At(q.now().Add(wait))
	}
	return wait, true
}

// isFullLocked reports whether the queue has its share of memory. It takes no more than it leaves, so that
// one whose target hangs does not stop the others, and the last quarter is for those with nothing in flight.
func (q *queue) isFullLocked() bool {
	s := q.project.store
	return q.active > 0 && q.cost >= s.opts.Memory/4*3-s.inFlight.Load() || q.project.isFull()
}

// isFull reports whether the project has its share of memory, which is eight times what it leaves.
func (p *project) isFull() bool {
	cost := p.inFlight.Load()
	return cost > 0 && cost >= 8*(p.store.opts.Memory-p.store.inFlight.Load())
}

// start moves the cursor past a task, and begins an attempt unless the scan that found it is out of date.
func (q *queue) start(duty rows.Duty) {
	a := q.newAttempt(duty)
	q.mu.Lock()
	q.cursor = duty.Next()
	// An attempt that is there notes the task again when it ends.
	isTaken := len(q.attempts[duty.ID]) > 0
	if !isTaken {
		q.enterLocked(a)
	}
	q.mu.Unlock()
	if isTaken {
		return
	}
	// Whoever deletes the task from here on finds the attempt.
	task, size, err := q.task(duty.ID)
	var refusal error
	if err != nil {
		q.warn("a task could not be read", duty.ID, err)
		q.readLater(duty)
	} else if task != nil && task.Due == duty.Due {
		if refusal = a.aim(task); refusal != nil {
			q.warn("a task waits because its target is not allowed", duty.ID, refusal)
		}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if refusal != nil {
		q.tally.Refused++
	}
	if a.Task == nil {
		q.leaveLocked(a)
		return
	}
	q.limiter.ReserveN(q.now(), 1)
	q.launchLocked(a, size)
}

func (q *queue) readLater(duty rows.Duty) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.unread == nowhere {
		time.AfterFunc(pauseAfterError, func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			q.noteLocked(q.unread)
			q.unread = nowhere
		})
	}
	q.unread = earlier(q.unread, duty)
}

func (q *queue) enterLocked(a *attempt) {
	q.attempts[a.TaskID] = append(q.attempts[a.TaskID], a)
	q.active++
	q.chargeLocked(a, attemptCost)
}

func (q *queue) chargeLocked(a *attempt, cost int64) {
	a.cost, q.cost = a.cost+cost, q.cost+cost
	q.project.inFlight.Add(cost)
	q.project.store.inFlight.Add(cost)
}

func (q *queue) launchLocked(a *attempt, size int) {
	q.chargeLocked(a, int64(size))
	q.project.work.Go(a.run)
}

func (q *queue) leaveLocked(a *attempt) {
	if others := slices.DeleteFunc(q.attempts[a.TaskID], func(other *attempt) bool { return other == a }); len(others) > 0 {
		q.attempts[a.TaskID] = others
	} else {
		delete(q.attempts, a.TaskID)
	}
	q.active--
	q.chargeLocked(a, -a.cost)
	q.nudgeLocked()
}
