package worker

import (
	"container/list"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/stele/stele/internal/tasks/scale"
)

// Service is a pending queue in front of instances that are alike. It is safe for concurrent use.
type Service struct {
	config     Config
	logger     *slog.Logger
	wake       chan struct{} // asks the controller to look again
	closing    context.Context
	beginClose context.CancelFunc
	running    sync.WaitGroup

	mu        sync.Mutex
	server    *Server     // nil until started
	instances []*instance // oldest first
	pending   list.List   // of *waiter, oldest first
	decision  scale.Decision
	latency   average
	loading   average
	warned    map[string]time.Time

	problem    string // the last failure, until an instance has done well
	failStreak int
	failedAt   time.Time // when the streak last grew

	starts, failures, requests int64
	waited, instanceTime       time.Duration // the latter of instances that have gone
}

type waiter struct {
	since time.Time
	slot  chan *Slot
}

// Slot is the right to send an instance one request.
type Slot struct {
	// URL has no trailing slash.
	URL string

	service  *Service
	instance *instance
	since    time.Time
}

func newService(config Config, logger *slog.Logger) *Service {
	s := &Service{
		config: config, logger: logger.With("service", config.Name), wake: make(chan struct{}, 1),
		warned: map[string]time.Time{},
	}
	s.closing, s.beginClose = context.WithCancel(context.Background())
	return s
}

// Deadline is the longest that one request may take.
func (s *Service) Deadline() time.Duration { return s.config.Deadline }

// AcquireSince waits its turn for a place on an instance. The request's pending latency counts
// from since, so a caller that holds only the head of a backlog can show that backlog's age.
// It fails only with ctx's error or ErrClosed.
func (s *Service) AcquireSince(ctx context.Context, since time.Time) (*Slot, error) {
	s.mu.Lock()
	if s.closing.Err() != nil {
		s.mu.Unlock()
		return nil, ErrClosed
	}
	if in := s.freeLocked(); in != nil { // then nothing is pending
		defer s.mu.Unlock()
		return s.takeLocked(in), nil
	}
	w := &waiter{since: since, slot: make(chan *Slot, 1)}
	place := s.pending.PushBack(w)
	s.mu.Unlock()
	s.nudge()

	err := ErrClosed
	select {
	case slot := <-w.slot:
		return slot, nil
	case <-ctx.Done():
		err = ctx.Err()
	case <-s.closing.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending.Remove(place)
	select {
	case slot := <-w.slot: // its turn came meanwhile
		s.returnLocked(slot, time.Now())
	default:
	}
	return nil, err
}

// Release ends the request. err is the failure to get any answer, or nil.
func (slot *Slot) Release(err error) {
	s, in := slot.service, slot.instance
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	s.requests++
	s.latency.add(now.Sub(slot.since))
	in.meter.add(now.Sub(in.started), now.Sub(slot.since))
	if in.missed++; !errors.Is(err, context.DeadlineExceeded) {
		in.missed = 0
	}
	switch {
	case in.state != Serving:
	case refused(err):
		in.retireLocked(errStoppedListening)
	case in.missed >= s.config.Scaling.Concurrency: // each of its places may still be at work
		in.retireLocked(errHangs)
	}
	s.returnLocked(slot, now)
}

// Abandon is Release for a request that was never sent.
func (slot *Slot) Abandon() {
	slot.service.mu.Lock()
	defer slot.service.mu.Unlock()
	slot.service.returnLocked(slot, time.Now())
}

// freeLocked picks the instance for the next request, or returns nil.
func (s *Service) freeLocked() (best *instance) {
	for _, in := range s.instances {
		if in.state != Serving || in.running >= s.config.Scaling.Concurrency {
			continue
		}
		if s.config.Scaling.Mode != scale.ModeManual {
			return in // filling the oldest first lets the others fall idle and stop
		}
		if best == nil || in.running < best.running || in.running == best.running && in.lastUsed.Before(best.lastUsed) {
			best = in
		}
	}
	return best
}

func (s *Service) takeLocked(in *instance) *Slot {
	now := time.Now()
	if in.running++; in.running == 1 && s.config.Scaling.MinIdle > 0 {
		s.nudge()
	}
	in.lastUsed = now
	in.requests.Add(1)
	return &Slot{URL: in.url, service: s, instance: in, since: now}
}

func (s *Service) returnLocked(slot *Slot, now time.Time) {
	slot.instance.running--
	slot.instance.lastUsed = now
	slot.instance.requests.Done()
	s.feedLocked()
}

// feedLocked gives free places to the oldest pending requests.
func (s *Service) feedLocked() {
	for s.pending.Len() > 0 {
		in := s.freeLocked()
		if in == nil {
			return
		}
		w := s.pending.Remove(s.pending.Front()).(*waiter)
		slot := s.takeLocked(in)
		s.waited += slot.since.Sub(w.since)
		w.slot <- slot
	}
}

func (s *Service) nudge() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}
