package cron

import (
	"context"
	"log/slog"
	"sync"
	"time"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"

	"github.com/stele/stele/internal/tasks"
)

const (
	// watchEvery is how soon the end of a run is noticed, and a failure tried again.
	watchEvery = time.Second
	// longestSleep bounds the delay after the clock was set or the machine suspended.
	longestSleep = time.Minute
)

// added names a job's second record, of when it was first seen. The two are all of
// its state, so any server can take it over.
const added = "/added"

// Scheduler runs the jobs of one file in one project.
type Scheduler struct {
	store   *tasks.Store
	project string
	jobs    []Job
	logger  *slog.Logger
	now     func() time.Time

	mu      sync.Mutex // held while starting or stopping
	cancel  context.CancelFunc
	closed  bool
	running sync.WaitGroup
}

// New returns a scheduler that is stopped.
func New(store *tasks.Store, project string, jobs []Job, logger *slog.Logger) *Scheduler {
	return &Scheduler{store: store, project: project, jobs: jobs, logger: logger, now: time.Now}
}

// Project returns the project that keeps the jobs' tasks and records, or "" if there are no jobs.
// A nil Scheduler has none.
func (s *Scheduler) Project() string {
	if s == nil || len(s.jobs) == 0 {
		return ""
	}
	return s.project
}

// Start runs the jobs in the background, unless it does already. The store must hold the project's queues.
func (s *Scheduler) Start() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cancel != nil || s.closed {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	s.cancel = cancel
	for _, job := range s.jobs {
		s.running.Go(func() { s.keep(ctx, job) })
	}
}

// Stop returns when the scheduler uses the store no more. It can be started again.
func (s *Scheduler) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cancel != nil {
		s.cancel()
		s.running.Wait()
		s.cancel = nil
	}
}

// Close is Stop for good.
func (s *Scheduler) Close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.Stop()
}

func (s *Scheduler) keep(ctx context.Context, job Job) {
	for pause := watchEvery; ctx.Err() == nil; {
		wait, err := s.step(ctx, job)
		if err == nil {
			pause = watchEvery
		} else if ctx.Err() == nil {
			s.logger.Warn("a job of the cron file could not be started, and is tried again", "url", job.URL, "error", err)
			wait, pause = pause, min(2*pause, longestSleep)
		}
		select {
		case <-time.After(min(wait, longestSleep)):
		case <-ctx.Done():
		}
	}
}

// step does what is due, and returns how long nothing else will be.
func (s *Scheduler) step(ctx context.Context, job Job) (time.Duration, error) {
	last, due, err := s.load(ctx, job)
	run := tasks.Run{Project: s.project, Schedule: job.ID, At: due, Exclusive: true}
	switch {
	case err != nil:
		return 0, err
	case last.Running && job.times.afterEnd:
		return watchEvery, nil
	case due.IsZero():
		run.Schedule, run.At = job.ID+added, s.now()
	case due.After(s.now()):
		return due.Sub(s.now()), nil
	default:
		run.Task = &pb.Task{RetryConfig: job.retries, MessageType: &pb.Task_AppEngineHttpRequest{AppEngineHttpRequest: &pb.AppEngineHttpRequest{
			HttpMethod: pb.HttpMethod_GET, RelativeUri: job.URL, AppEngineRouting: &pb.AppEngineRouting{Service: job.Target},
		}}}
		if last.Running {
			s.logger.Info("a run is skipped, since the last has not ended", "url", job.URL, "due", due)
		}
	}
	_, err = s.store.StartRun(ctx, run)
	return 0, err
}

// load returns a job's last run, and the time of the next. That is zero for a new
// job, and while it depends on the last run's end.
func (s *Scheduler) load(ctx context.Context, job Job) (last tasks.LastRun, due time.Time, err error) {
	if last, err = s.store.LastRun(ctx, s.project, job.ID); err != nil || last.Running && job.times.afterEnd {
		return last, due, err
	}
	since := last.At
	if since.IsZero() {
		first, err := s.store.LastRun(ctx, s.project, job.ID+added)
		if since = first.At; err != nil || since.IsZero() {
			return last, due, err
		}
	}
	if job.times.afterEnd {
		since = later(since, last.Ended)
	}
	return last, job.times.due(since, s.now()), nil
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// due returns the time of the run to make next, given the last. Of those that
// were missed it is the latest, or in a window none that is a whole interval late.
func (s Schedule) due(last, now time.Time) time.Time {
	switch {
	case s.afterEnd:
		return s.Next(last)
	case s.interval > 0:
		last = later(last, now.Add(-s.interval))
	}
	due := s.Next(last)
	for next := s.Next(due); !next.After(now); next = s.Next(next) {
		due = next
	}
	return due
}

// Status is a job as it stands.
type Status struct {
	Job
	// LastDue is the last time that was run or skipped.
	LastDue time.Time `json:"lastDue,omitzero"`
	// Running says that a run is waiting, under way or to be retried.
	Running bool `json:"running"`
	// Ended is when a run last did, and HTTPStatus its answer, or 0 for none.
	Ended      time.Time `json:"ended,omitzero"`
	HTTPStatus int       `json:"httpStatus"`
	// Next is zero while it depends on the end of a run.
	Next time.Time `json:"next,omitzero"`
}

// Status returns a project's jobs in the order of the file.
func (s *Scheduler) Status(ctx context.Context, project string) ([]Status, error) {
	list := []Status{}
	if project == "" || project != s.Project() {
		return list, nil
	}
	for _, job := range s.jobs {
		last, due, err := s.load(ctx, job)
		if err != nil {
			return nil, err
		}
		list = append(list, Status{job, last.At.UTC(), last.Running, last.Ended.UTC(), last.Status, due.UTC()})
	}
	return list, nil
}
