package tasks

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"

	"github.com/stele/stele/internal/tasks/internal/deliver"
	"github.com/stele/stele/internal/tasks/internal/rows"
	"github.com/stele/stele/internal/tasks/internal/rules"
	"github.com/stele/stele/tablet/keyspace"
)

// nowhere is after every task.
var nowhere = rows.Duty{Due: math.MaxInt64}

// queue is what is kept of one in memory. Unless a task is due it has no goroutine, and unless it has a task no timer.
type queue struct {
	project      *project
	number       rows.QueueNumber
	id, location string
	record       atomic.Pointer[rows.Queue] // replaced under project.admin and mu
	warnings     rate.Sometimes

	mu sync.Mutex
	// ended says why the queue takes no more writes. It is set under the queue's exclusive claim.
	ended  error
	halted bool
	count  int64 // of stored tasks

	// Each task before both cursor and rewind has an attempt, or may not be sent. Only
	// the dispatcher moves cursor. Writers lower rewind, after their commit.
	cursor, rewind rows.Duty
	dispatching    bool
	nudge          chan struct{} // tells a waiting dispatcher to look again
	timer          *time.Timer
	timerDue       rows.Micros // 0 unless the timer is set
	// limiter lets attempts start. Those that wait for an instance bunch up, so toWorkers holds them to the same rate afterwards.
	limiter, toWorkers *rate.Limiter
	// heldUntil is when a pause or the rate last held tasks back. No instance could
	// have shortened that wait, so it is not part of their pending latency.
	heldUntil rows.Micros
	// unread is the first task that could not be read, to which the dispatcher will return.
	unread rows.Duty

	// attempts are by task id. A task has several only through RunTask.
	attempts map[string][]*attempt
	// active and cost include the attempts whose tasks have since been deleted.
	active int
	cost   int64
	tally  tally
}

func newQueue(p *project, number rows.QueueNumber, record *rows.Queue, count int64) *queue {
	q := &queue{project: p, number: number, id: record.ID, location: record.Location, count: count, cursor: nowhere, rewind: nowhere, unread: nowhere}
	q.warnings.Interval, q.nudge, q.attempts = 10*time.Second, make(chan struct{}, 1), map[string][]*attempt{}
	q.configure(record)
	return q
}

func (q *queue) now() time.Time { return q.project.store.opts.Clock() }

func (q *queue) config() *pb.Queue { return q.record.Load().Config }

func (q *queue) route(task *rows.Task) (deliver.Route, error) {
	return q.project.store.sender.Route(q.project.id, q.config(), task)
}

func (q *queue) answersAt(location string) bool {
	return q.location == location || q.location == "" || location == ""
}

func (q *queue) describe(location string) *pb.Queue {
	described := proto.CloneOf(q.config())
	described.Name = rules.Name{Project: q.project.id, Location: location, Queue: q.id}.String()
	return described
}

// configure puts a stored record into effect.
func (q *queue) configure(record *rows.Queue) {
	q.mu.Lock()
	defer q.mu.Unlock()
	limits := record.Config.GetRateLimits()
	perSecond, burst := rate.Limit(limits.GetMaxDispatchesPerSecond()), int(limits.GetMaxBurstSize())
	old := q.record.Swap(record)
	if old == nil {
		q.limiter, q.toWorkers = rate.NewLimiter(perSecond, burst), rate.NewLimiter(perSecond, burst)
	}
	for _, limiter := range []*rate.Limiter{q.limiter, q.toWorkers} {
		limiter.SetLimitAt(q.now(), perSecond)
		limiter.SetBurstAt(q.now(), burst)
	}
	if q.count > 0 && (old == nil || q.tally.Refused > 0) { // new overrides may let refused tasks go
		q.rewind = rows.Duty{}
	}
	if record.Config.State != pb.Queue_RUNNING {
		q.recallLocked(func(a *attempt) bool { return !a.isForced })
	}
	q.nudgeLocked()
	if q.count > 0 {
		q.wakeLocked(0)
	}
}

// recallLocked ends the chosen attempts' waits for an instance.
func (q *queue) recallLocked(chosen func(*attempt) bool) {
	for _, attempts := range q.attempts {
		for _, a := range attempts {
			if chosen(a) {
				a.recall()
			}
		}
	}
}

// voidLocked makes the attempts at a deleted task count for nothing.
func (q *queue) voidLocked(id string) {
	for _, a := range q.attempts[id] {
		a.void()
	}
	delete(q.attempts, id)
}

// emptied follows the deletion of every task, under the exclusive claim.
func (q *queue) emptied() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.count = 0
	for id := range q.attempts {
		q.voidLocked(id)
	}
}

// halt ends dispatch for good. Requests that have been sent go on.
func (q *queue) halt() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.halted = true; q.timer != nil {
		q.timer.Stop()
	}
	q.recallLocked(func(*attempt) bool { return true })
	q.nudgeLocked()
}

func (q *queue) end(why error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.ended = why
}

func (q *queue) checkOpen() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.ended
}

// alone runs do while no task of the queue is being written.
func (q *queue) alone(ctx context.Context, do func() error) error {
	locks := &q.project.store.locks
	held, err := locks.Lock(ctx, []keyspace.Claim{keyspace.Exclusive(q.project.table, q.number.QueueKey())})
	if err != nil {
		return err
	}
	defer locks.Unlock(held)
	return do()
}

// task returns nil for a missing one.
func (q *queue) task(id string) (task *rows.Task, size int, err error) {
	value, err := q.project.get(q.number.TaskKey(id))
	if value == nil {
		return nil, 0, err
	}
	task, err = rows.ParseTask(value)
	return task, len(value), err
}

// warn logs now and then, since what happens to one task tends to happen to all.
func (q *queue) warn(message, task string, err error) {
	q.warnings.Do(func() {
		q.project.store.opts.Logger.Warn(message, "project", q.project.id, "queue", q.id, "task", task, "error", err)
	})
}
