package tasks

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/internal/tasks/internal/rows"
	"github.com/stele/stele/internal/tasks/internal/rules"
	"github.com/stele/stele/lsm"
)

const maxTasksPage = 1000

// draft is a task that has been checked. Only value and id are free of the request's memory.
type draft struct {
	queue *queue
	id    string
	task  *rows.Task
	value []byte
}

// queueToAddTo makes the queues that their first task makes.
func (s *Store) queueToAddTo(ctx context.Context, name rules.Name) (*queue, error) {
	q, err := s.storedQueue(ctx, name)
	if status.Code(err) != codes.NotFound || name.Queue != defaultQueue && name.Queue != rules.CronQueue {
		return q, err
	}
	// It answers at every location, unless one has its own.
	if _, err := s.findQueue(ctx, rules.Name{Project: name.Project, Queue: name.Queue}); status.Code(err) == codes.NotFound {
		name.Location = ""
	}
	return s.putQueue(ctx, name, func(old *pb.Queue) (*pb.Queue, error) {
		config := defaultConfig()
		if name.Queue == rules.CronQueue {
			config.RetryConfig.MaxAttempts = 1
		}
		return cmp.Or(old, config), nil
	})
}

// draft gives a task an id if it has none. schedule is the one that it runs, if any.
func (q *queue) draft(id string, given *pb.Task, schedule string) (*draft, error) {
	s, now := q.project.store, q.now()
	isLinear := schedule != "" && given.GetRetryConfig().GetMaxDoublings() == rules.NoDoublings
	if isLinear {
		given = proto.CloneOf(given)
		given.RetryConfig.MaxDoublings = 0
	}
	message, due, err := rules.NewTask(given, now, s.opts.OmitTokens)
	if err != nil {
		return nil, err
	}
	if isLinear {
		message.RetryConfig.MaxDoublings = rules.NoDoublings
	}
	d := &draft{queue: q, id: strings.Clone(id), task: &rows.Task{Message: message, Due: rows.At(due), IsNamed: id != "", Schedule: schedule}}
	if _, err := q.route(d.task); err != nil {
		return nil, err
	}
	if id == "" {
		d.id = s.newID(now)
	}
	d.value, err = d.task.Encode()
	return d, err
}

// newID follows the clock, so that tasks are stored in about the order of their
// dispatch. Its last digits are random, in case the clock is set back.
func (s *Store) newID(now time.Time) string {
	for {
		last := s.lastID.Load()
		if next := max(last+1, now.UnixNano()); s.lastID.CompareAndSwap(last, next) {
			return string(strconv.AppendInt(strconv.AppendInt(make([]byte, 0, 24), next, 10), 10_000+rand.Int64N(90_000), 10))
		}
	}
}

func (q *queue) draftRequest(parent rules.Name, req *pb.CreateTaskRequest) (*draft, error) {
	var name rules.Name
	if text := req.Task.GetName(); text != "" {
		var err error
		if name, err = parseTaskIn(parent, text); err != nil {
			return nil, err
		}
	}
	if err := checkView(req.ResponseView); err != nil {
		return nil, err
	}
	return q.draft(name.Task, req.Task, "")
}

func parseTaskIn(parent rules.Name, text string) (rules.Name, error) {
	name, err := rules.ParseName(text, rules.Task)
	if err == nil && name.WithTask("") != parent {
		err = refuse.Invalid("task %s is not in %s", name, parent)
	}
	return name, err
}

func checkView(view pb.Task_View) error {
	if pb.Task_View_name[int32(view)] == "" {
		return refuse.Invalid("response_view %d is unknown", view)
	}
	return nil
}

// present turns a task's own Message into what a call returns.
func present(name rules.Name, task *rows.Task, view pb.Task_View) *pb.Task {
	m := task.Message
	m.Name, m.ScheduleTime, m.View = name.String(), timestampOf(task.Due), cmp.Or(view, pb.Task_BASIC)
	if r := m.GetHttpRequest(); r != nil && view != pb.Task_FULL {
		r.Body = nil
	}
	if r := m.GetAppEngineHttpRequest(); r != nil && view != pb.Task_FULL {
		r.Body = nil
	}
	return m
}

// present is the function of that name for a stored task, with its attempts in flight.
func (q *queue) present(name rules.Name, task *rows.Task, view pb.Task_View) *pb.Task {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, a := range q.attempts[name.Task] {
		a.showIn(task.Message)
	}
	return present(name, task, view)
}

// CreateTask returns once the task is durable.
func (s *Store) CreateTask(ctx context.Context, req *pb.CreateTaskRequest) (_ *pb.Task, err error) {
	defer withCode(&err)
	parent, err := parseOwnQueue(req.Parent)
	if err != nil {
		return nil, err
	}
	q, err := s.queueToAddTo(ctx, parent)
	if err != nil {
		return nil, err
	}
	d, err := q.draftRequest(parent, req)
	if err != nil {
		return nil, err
	}
	c := q.project.newChange()
	c.claim(q, d.id)
	if err := c.lock(ctx); err != nil {
		return nil, err
	}
	defer c.unlock()
	if err := c.add(d); err != nil {
		return nil, err
	}
	if err := c.commit(ctx); err != nil {
		return nil, err
	}
	return present(parent.WithTask(d.id), d.task, req.ResponseView), nil
}

func (q *queue) existingTask(name rules.Name) (*rows.Task, int, error) {
	task, size, err := q.task(name.Task)
	if task == nil && err == nil {
		err = refuse.NotFound("there is no task %s: it may have succeeded, been given up or been deleted", name)
	}
	return task, size, err
}

// GetTask returns a task that has not ended.
func (s *Store) GetTask(ctx context.Context, req *pb.GetTaskRequest) (_ *pb.Task, err error) {
	defer withCode(&err)
	name, err := rules.ParseName(req.Name, rules.Task)
	if err = cmp.Or(err, checkView(req.ResponseView)); err != nil {
		return nil, err
	}
	q, err := s.findQueue(ctx, name)
	if err != nil {
		return nil, err
	}
	task, _, err := q.existingTask(name)
	if err != nil {
		return nil, err
	}
	return q.present(name, task, req.ResponseView), nil
}

// ListTasks lists a queue's tasks by id.
func (s *Store) ListTasks(ctx context.Context, req *pb.ListTasksRequest) (_ *pb.ListTasksResponse, err error) {
	defer withCode(&err)
	parent, err := rules.ParseName(req.Parent, rules.Queue)
	page, pageErr := parsePage(req.Parent, req.PageToken, req.PageSize, maxTasksPage)
	if err = cmp.Or(err, pageErr, checkView(req.ResponseView)); err != nil {
		return nil, err
	}
	q, err := s.findQueue(ctx, parent)
	if err != nil {
		return nil, err
	}
	response, prefix := &pb.ListTasksResponse{}, q.number.TaskKey("")
	err = q.project.scan(ctx, q.number.TaskKey(page.after+"\x00"), lsm.PrefixEnd(prefix), func(key, value []byte) (bool, error) {
		if page.isFull() {
			response.NextPageToken = page.nextToken()
			return false, nil
		}
		task, err := rows.ParseTask(value)
		if err != nil {
			return false, err
		}
		id := string(key[len(prefix):])
		response.Tasks = append(response.Tasks, q.present(parent.WithTask(id), task, req.ResponseView))
		page.add(id, task.Message)
		return true, nil
	})
	if err != nil {
		return nil, err
	}
	return response, nil
}

// withTask runs do while a task is locked.
func (s *Store) withTask(ctx context.Context, text string, do func(*change, *queue, rules.Name) error) error {
	name, err := rules.ParseName(text, rules.Task)
	if err != nil {
		return err
	}
	q, err := s.storedQueue(ctx, name)
	if err != nil {
		return err
	}
	c := q.project.newChange()
	c.claim(q, name.Task)
	if err := c.lock(ctx); err != nil {
		return err
	}
	defer c.unlock()
	return do(c, q, name)
}

func (c *change) delete(q *queue, name rules.Name) error {
	task, _, err := q.existingTask(name)
	if err = cmp.Or(q.checkOpen(), err); err == nil {
		c.remove(q, name.Task, task)
	}
	return err
}

// DeleteTask deletes a task, also one whose request is in flight.
func (s *Store) DeleteTask(ctx context.Context, req *pb.DeleteTaskRequest) (_ *emptypb.Empty, err error) {
	defer withCode(&err)
	err = s.withTask(ctx, req.Name, func(c *change, q *queue, name rules.Name) error {
		if err := c.delete(q, name); err != nil {
			return err
		}
		return c.commit(ctx)
	})
	if err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, nil
}

// RunTask sends a task now, whatever its time and its queue's state and limits. It does not wait for the response.
func (s *Store) RunTask(ctx context.Context, req *pb.RunTaskRequest) (shown *pb.Task, err error) {
	defer withCode(&err)
	if err := checkView(req.ResponseView); err != nil {
		return nil, err
	}
	err = s.withTask(ctx, req.Name, func(_ *change, q *queue, name rules.Name) error {
		task, size, err := q.existingTask(name)
		if err != nil {
			return err
		}
		a := q.newAttempt(rows.Duty{Due: task.Due, ID: strings.Clone(name.Task)})
		if err := a.aim(task); err != nil {
			return err
		}
		own := *task
		own.Message = proto.CloneOf(task.Message)
		if err := q.force(a, size); err != nil {
			return err
		}
		shown = q.present(name, &own, req.ResponseView)
		return nil
	})
	return shown, err
}

func (q *queue) force(a *attempt, size int) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.halted || !q.project.store.dispatches.Load():
		return errStopped
	case q.project.isFull():
		return status.Error(codes.ResourceExhausted, "the tasks in flight take all the memory that they may")
	}
	q.attempts[a.TaskID] = slices.DeleteFunc(q.attempts[a.TaskID], func(other *attempt) bool {
		if other.number == 0 { // this one takes the place of one that has yet to be sent
			other.void()
		}
		return other.isVoid
	})
	a.isForced = true
	a.countLocked()
	q.enterLocked(a)
	q.launchLocked(a, size)
	return nil
}
