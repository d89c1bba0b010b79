package tasks

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stele/stele/internal/tasks/internal/deliver"
	"github.com/stele/stele/internal/tasks/internal/rows"
	"github.com/stele/stele/internal/tasks/internal/rules"
)

// attempt is a task from when it leaves its queue's order until its outcome is stored. Nothing is
// written before that, so after a crash the task is simply due again.
type attempt struct {
	deliver.Delivery
	queue *queue
	duty  rows.Duty
	// isForced is for RunTask, which no limit or pause holds back.
	isForced bool
	cost     int64

	// queue.mu guards these.
	isVoid      bool
	stopWaiting context.CancelFunc
	// number counts from 1, and is 0 until the task is sent.
	number     int32
	dispatched rows.Micros
}

func (q *queue) newAttempt(duty rows.Duty) *attempt {
	return &attempt{Delivery: deliver.Delivery{Project: q.project.id, Queue: q.id, TaskID: duty.ID}, queue: q, duty: duty}
}

// aim gives the attempt its task, if that may be sent.
func (a *attempt) aim(task *rows.Task) (err error) {
	if a.Route, err = a.queue.route(task); err == nil {
		a.Task = task
	}
	return err
}

func (a *attempt) recall() {
	if a.stopWaiting != nil {
		a.stopWaiting()
	}
}

// void makes the attempt count for nothing.
func (a *attempt) void() {
	a.isVoid = true
	a.recall()
}

func (a *attempt) run() {
	p := a.queue.project
	if !a.awaitInstance() {
		a.leave(a.duty)
		return
	}
	if !a.begin() {
		a.Abandon()
		a.leave(a.duty)
		return
	}
	outcome := p.store.sender.Send(p.running, &a.Delivery)
	if outcome.Err != nil && p.running.Err() != nil {
		a.leave(a.duty)
		return
	}
	a.log(outcome)
	// While the disk refuses the outcome the attempt keeps its place, so that the task is not sent again and again.
	for answered := a.queue.now(); ; {
		err := a.settle(outcome, answered)
		if err == nil {
			return
		}
		a.queue.warn("the outcome of a task could not be stored", a.TaskID, err)
		select {
		case <-time.After(pauseAfterError):
		case <-p.running.Done():
			a.leave(a.duty)
			return
		}
	}
}

func (a *attempt) isWantedLocked() bool {
	q := a.queue
	return !a.isVoid && !q.halted && (a.isForced || q.isRunningLocked())
}

func (a *attempt) awaitInstance() bool {
	if !a.Route.IsToWorker() {
		return true
	}
	q := a.queue
	waiting, stop := context.WithCancel(context.Background())
	defer stop()
	q.mu.Lock()
	isWanted := a.isWantedLocked()
	a.stopWaiting = stop
	var pending time.Duration
	if !a.isForced {
		pending = max(q.now().Sub(max(a.duty.Due, q.heldUntil).Time()), 0)
	}
	q.mu.Unlock()
	if !isWanted {
		return false
	}
	if a.Reserve(waiting, pending) == nil {
		return true
	}
	select { // if the workers have closed, the next try would fail at once
	case <-waiting.Done():
	case <-time.After(pauseAfterError):
	}
	return false
}

// begin counts the attempt, unless it is no longer wanted or must wait for the rate again.
func (a *attempt) begin() bool {
	q := a.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if !a.isWantedLocked() {
		return false
	}
	if a.isForced { // it has been counted
		return true
	}
	if a.Route.IsToWorker() {
		// Half a token is enough, or the least jitter would cost a task its turn.
		if q.toWorkers.TokensAt(q.now()) < 0.5 {
			return false
		}
		q.toWorkers.ReserveN(q.now(), 1)
	}
	a.countLocked()
	return true
}

func (a *attempt) countLocked() {
	q := a.queue
	a.Retries = a.Task.Message.DispatchCount
	for _, other := range q.attempts[a.TaskID] {
		a.Retries = max(a.Retries, other.number)
	}
	a.number, a.dispatched = a.Retries+1, rows.At(q.now())
	q.tally.dispatched(a.dispatched.Time())
}

// leave ends the attempt. next is the task's place in the order, or nowhere.
func (a *attempt) leave(next rows.Duty) {
	q := a.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.leaveLocked(a); !a.isVoid && next != nowhere {
		q.noteLocked(next)
	}
}

// showIn records in a task that the attempt has been sent.
func (a *attempt) showIn(task *pb.Task) {
	if a.number <= task.DispatchCount {
		return
	}
	task.DispatchCount = a.number
	task.LastAttempt = &pb.Attempt{ScheduleTime: timestampOf(a.duty.Due), DispatchTime: timestampOf(a.dispatched)}
	if task.FirstAttempt == nil {
		task.FirstAttempt = &pb.Attempt{DispatchTime: timestampOf(a.dispatched)}
	}
}

func timestampOf(t rows.Micros) *timestamppb.Timestamp { return timestamppb.New(t.Time()) }

// settle stores an outcome. If it succeeds the attempt has left.
func (a *attempt) settle(outcome deliver.Outcome, answered time.Time) error {
	q, ctx := a.queue, context.Background()
	c := q.project.newChange()
	if c.claim(q, a.TaskID); a.Task.Schedule != "" {
		c.claimRow(rows.ScheduleKey(a.Task.Schedule))
	}
	if err := c.lock(ctx); err != nil {
		return err
	}
	defer c.unlock()
	q.mu.Lock()
	isVoid := a.isVoid
	q.mu.Unlock()
	task, _, err := q.task(a.TaskID)
	if err != nil {
		return err
	}
	if isVoid || task == nil {
		a.leave(nowhere)
		return nil
	}
	next, due := nowhere, task.Due
	if !outcome.Succeeded() && a.recordFailure(task, outcome, answered) {
		next, err = rows.Duty{Due: task.Due, ID: a.TaskID}, c.postpone(q, a.TaskID, due, task)
	} else if c.remove(q, a.TaskID, task); task.Schedule != "" {
		err = c.endRun(task.Schedule, a.TaskID, answered, outcome.HTTPStatus)
	}
	if err == nil {
		err = c.commit(ctx)
	}
	if err != nil {
		return err
	}
	a.countOutcome(outcome, next == nowhere)
	// Under the task's lock, so that of two attempts the later to store a time is the later to note it.
	a.leave(next)
	return nil
}

// recordFailure reports whether the task is tried again, and then has set its time.
func (a *attempt) recordFailure(task *rows.Task, outcome deliver.Outcome, answered time.Time) bool {
	m := task.Message
	if a.showIn(m); m.DispatchCount == a.number {
		m.LastAttempt.ResponseTime, m.LastAttempt.ResponseStatus = timestampOf(rows.At(answered)), outcome.Status().Proto()
		task.LastStatus = uint16(outcome.HTTPStatus)
	}
	if outcome.Err == nil {
		if m.ResponseCount++; outcome.HTTPStatus < 500 {
			task.Executions++
		}
	}
	retry := a.queue.config().RetryConfig
	if m.RetryConfig != nil {
		retry = rules.Retry(m.RetryConfig, retry)
	}
	if rules.GivesUp(retry, m.DispatchCount, answered.Sub(m.FirstAttempt.DispatchTime.AsTime()), answered.Sub(m.CreateTime.AsTime())) {
		return false
	}
	if a.isForced {
		answered = a.dispatched.Time()
	}
	task.Due = rows.At(answered.Add(max(rules.Backoff(retry, m.DispatchCount), outcome.RetryAfter)))
	return true
}

func (a *attempt) countOutcome(outcome deliver.Outcome, isLast bool) {
	q := a.queue
	if isLast && !outcome.Succeeded() {
		q.warn("a task was given up", a.TaskID, fmt.Errorf("attempt %d: %s", a.number, outcome.Status().Message()))
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case outcome.Succeeded():
		q.tally.Succeeded++
	case isLast:
		q.tally.GivenUp++
	default:
		q.tally.Retried++
	}
}

func (a *attempt) log(outcome deliver.Outcome) {
	q := a.queue
	if rand.Float64() < q.config().StackdriverLoggingConfig.GetSamplingRatio() {
		q.project.store.opts.Logger.Info("task attempt", "project", q.project.id, "queue", q.id, "task", a.TaskID,
			"attempt", a.number, "outcome", outcome.Status().Message(), "took", q.now().Sub(a.dispatched.Time()))
	}
}
