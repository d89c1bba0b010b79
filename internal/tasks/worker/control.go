package worker

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/stele/stele/internal/tasks/scale"
)

const (
	// The controller looks every busyPeriod while requests are pending, and never more often.
	busyPeriod = 5 * time.Millisecond
	calmPeriod = 100 * time.Millisecond

	// The pause before a start doubles with each failure in a row.
	firstBackoff = 100 * time.Millisecond
	lastBackoff  = 30 * time.Second
	// provenAfter is how long a new instance must serve to end a row of failures.
	provenAfter = 10 * time.Second
	forgetAfter = 10 * time.Minute

	warnAgainAfter = time.Hour
)

func (s *Service) start(server Server) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.server != nil || s.closing.Err() != nil {
		return
	}
	s.server = &server
	s.running.Go(func() {
		for s.closing.Err() == nil {
			pending := s.reconcile()
			if sleep(s.closing, busyPeriod); pending {
				continue
			}
			select {
			case <-s.wake:
			case <-time.After(calmPeriod):
			case <-s.closing.Done():
			}
		}
	})
}

func (s *Service) close() {
	s.mu.Lock()
	s.beginClose()
	for _, in := range s.instances {
		in.retireLocked(errRetired)
	}
	s.mu.Unlock()
	s.running.Wait()
}

// reconcile starts and stops instances to reach the desired count, and reports whether requests are pending.
func (s *Service) reconcile() bool {
	s.mu.Lock()
	if s.closing.Err() != nil {
		s.mu.Unlock()
		return false
	}
	now := time.Now()
	load := s.loadLocked(now)
	s.decision = scale.Decide(s.config.Scaling, load)
	s.forgiveLocked(now)
	present := load.Busy + len(load.Idle) + load.Starting
	s.growLocked(s.decision.Desired-present, load.Starting, now)
	s.shrinkLocked(present - s.decision.Desired)
	warnings := slices.DeleteFunc(scale.Warnings(s.config.Scaling, load), func(warning string) bool {
		return now.Sub(s.warned[warning]) < warnAgainAfter
	})
	for _, warning := range warnings {
		s.warned[warning] = now
	}
	s.mu.Unlock()
	for _, warning := range warnings {
		s.logger.Warn(warning)
	}
	return load.Pending > 0
}

func (s *Service) loadLocked(now time.Time) scale.Load {
	load := scale.Load{Latency: time.Duration(s.latency), Loading: time.Duration(s.loading)}
	stalled := time.Duration(-1)
	for _, in := range s.instances {
		quiet := now.Sub(in.lastUsed)
		switch {
		case in.state == Starting:
			load.Starting++
		case in.state == Serving && in.running == 0:
			load.Idle = append(load.Idle, quiet)
		case in.state == Serving:
			load.Busy++
			load.Running += in.running
			if stalled < 0 || quiet < stalled {
				stalled = quiet
			}
		}
	}
	// Every running request has taken this long, which is all that is known before the first ends.
	load.Latency = max(load.Latency, stalled)
	if oldest := s.pending.Front(); oldest != nil {
		load.Waited = now.Sub(oldest.Value.(*waiter).since)
		load.Pending = s.pending.Len()
	}
	return load
}

func (s *Service) growLocked(missing, starting int, now time.Time) {
	if s.failStreak > 0 {
		if now.Sub(s.failedAt) < backoff(s.failStreak) {
			return
		}
		missing = min(missing, 1-starting) // one at a time while they fail
	}
	// Those that are stopping still use the machine.
	for range min(missing, s.config.Scaling.MaxInstances-len(s.instances)) {
		s.starts++
		in := &instance{id: s.config.Name + "-" + strconv.FormatInt(s.starts, 10), state: Starting, started: now}
		in.life, in.end = context.WithCancelCause(context.Background())
		s.instances = append(s.instances, in)
		reason := s.decision.Reason
		s.running.Go(func() { s.run(in, reason) })
	}
}

func (s *Service) shrinkLocked(surplus int) {
	if surplus <= 0 {
		return
	}
	idle := slices.DeleteFunc(slices.Clone(s.instances), func(in *instance) bool { return in.state != Serving || in.running > 0 })
	slices.SortFunc(idle, func(a, b *instance) int { return a.lastUsed.Compare(b.lastUsed) })
	for _, in := range idle[:min(surplus, len(idle))] {
		in.retireLocked(errRetired)
	}
}

// failLocked records a failure, and returns the pause before the next start.
func (s *Service) failLocked(in *instance, err error, now time.Time) time.Duration {
	s.failures++
	s.problem = "instance " + in.id + " " + err.Error()
	if s.failStreak == 0 || in.started.After(s.failedAt) { // those that fail together count once
		s.failStreak++
		s.failedAt = now
	}
	return backoff(s.failStreak)
}

// forgiveLocked ends a row of failures once an instance that started after them has lasted, or they are long past.
func (s *Service) forgiveLocked(now time.Time) {
	proven := func(in *instance) bool {
		return in.state == Serving && in.started.After(s.failedAt) && now.Sub(in.started)-in.loading >= provenAfter
	}
	if s.failStreak > 0 && (now.Sub(s.failedAt) > forgetAfter+s.config.StartTimeout || slices.ContainsFunc(s.instances, proven)) {
		s.failStreak, s.problem = 0, ""
	}
}

func backoff(failures int) time.Duration { return min(firstBackoff<<min(failures-1, 20), lastBackoff) }

func sleep(ctx context.Context, pause time.Duration) {
	select {
	case <-time.After(pause):
	case <-ctx.Done():
	}
}
