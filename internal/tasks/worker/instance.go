package worker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/stele/stele/internal/tasks/scale"
)

// State is the part of its life that an instance is in.
type State string

// The states, in order.
const (
	Starting State = "starting"
	Serving  State = "serving"
	Stopping State = "stopping"
)

// The causes that end an instance. All but errRetired are failures, and follow its name in a sentence.
var (
	errRetired          = errors.New("is no longer needed")
	errStoppedListening = errors.New("stopped listening")
	errHangs            = errors.New("missed the deadline of as many requests in a row as it takes at once")
)

// lifecycle sends the /_ah/ requests. It uses no proxy and follows no redirect.
var lifecycle = &http.Transport{DisableKeepAlives: true}

// instance is one process. For a service with a URL it is one instance's share of the requests sent there.
type instance struct {
	id       string
	started  time.Time
	life     context.Context
	end      context.CancelCauseFunc
	requests sync.WaitGroup

	// The service's lock guards the rest.
	state    State
	url      string
	pid      int
	running  int
	missed   int // deadlines in a row
	lastUsed time.Time
	loading  time.Duration
	meter    meter
}

func (in *instance) retireLocked(cause error) {
	in.state = Stopping
	in.end(cause)
}

// run is the whole life of an instance.
func (s *Service) run(in *instance, reason scale.Reason) {
	logger := s.logger.With("instance", in.id)
	var err error
	if s.config.URL != "" {
		err = s.serve(in, s.config.URL, logger)
	} else {
		logger.Info("starting an instance", "reason", reason)
		err = s.runCommand(in, logger)
	}
	in.end(err)

	s.mu.Lock()
	now := time.Now()
	s.instances = slices.DeleteFunc(s.instances, func(other *instance) bool { return other == in })
	s.instanceTime += now.Sub(in.started)
	if errors.Is(err, errRetired) {
		if in.loading > 0 && in.started.After(s.failedAt) {
			s.failStreak, s.problem = 0, ""
		}
		s.mu.Unlock()
		logger.Info("the instance has stopped")
	} else {
		pause := s.failLocked(in, err, now)
		s.mu.Unlock()
		logger.Error("the instance "+err.Error(), "next_start_in", pause)
	}
	s.nudge()
}

func (s *Service) runCommand(in *instance, logger *slog.Logger) error {
	port, release, err := claimPort()
	if err != nil {
		return fmt.Errorf("could not start: %w", err)
	}
	defer release()
	p, err := startProcess(s.config, s.config.environment(*s.server, in.id, port), logger)
	if err != nil {
		return fmt.Errorf("could not start: %w", err)
	}
	s.running.Go(func() {
		err := p.wait()
		s.mu.Lock()
		defer s.mu.Unlock()
		if in.state == Starting {
			err = fmt.Errorf("%w before it was ready", err)
		}
		in.retireLocked(err)
	})
	s.mu.Lock()
	in.pid = p.pid()
	s.mu.Unlock()

	base := "http://" + loopback(port)
	err = s.serve(in, base, logger)
	if errors.Is(err, errRetired) {
		s.stopGracefully(in, p, base, logger)
		p.kill()
		return err
	}
	if errors.Is(err, errStoppedListening) && p.exitsWithin(lingerTime) { // which is the better explanation
		err = p.wait()
	}
	lastOutput := p.kill()
	if in.loading == 0 && errors.Is(tryPort(port), syscall.EADDRINUSE) {
		err = fmt.Errorf("%w, and another program has taken its port %d", err, port)
	}
	if lastOutput != "" {
		err = fmt.Errorf("%w; its last output: %s", err, lastOutput)
	}
	return err
}

// serve warms the instance up and offers it to requests. It returns the cause of its end.
func (s *Service) serve(in *instance, base string, logger *slog.Logger) error {
	err := s.warmUp(in.life, base)
	s.mu.Lock()
	if err != nil {
		in.retireLocked(err)
	}
	ready := in.state == Starting
	if ready {
		in.state, in.url, in.lastUsed = Serving, base, time.Now()
		in.loading = in.lastUsed.Sub(in.started)
		s.loading.add(in.loading)
		s.feedLocked()
	}
	s.mu.Unlock()
	if ready {
		logger.Info("the instance is ready", "url", base, "loading", in.loading.Round(time.Millisecond))
		s.nudge()
	}
	<-in.life.Done()
	return context.Cause(in.life)
}

// getsStartAndStop reports whether instances get /_ah/start and /_ah/stop. Behind a URL they would reach any one.
func (s *Service) getsStartAndStop() bool {
	return s.config.Scaling.Mode != scale.ModeAutomatic && s.config.URL == ""
}

// warmUp returns nil once the instance can take requests.
func (s *Service) warmUp(ctx context.Context, base string) error {
	ctx, cancel := context.WithTimeout(ctx, s.config.StartTimeout)
	defer cancel()
	if s.getsStartAndStop() {
		status, err := s.await(ctx, base+"/_ah/start", func(int) bool { return true })
		if err != nil {
			return err
		}
		if status/100 != 2 && status != http.StatusNotFound {
			return fmt.Errorf("answered /_ah/start with status %d", status)
		}
	}
	_, err := s.await(ctx, base+"/_ah/warmup", func(status int) bool { return status < http.StatusInternalServerError })
	return err
}

// await repeats a request until it gets an answer that is final.
func (s *Service) await(ctx context.Context, url string, final func(status int) bool) (int, error) {
	var last error
	for began := time.Now(); ctx.Err() == nil; sleep(ctx, min(busyPeriod+time.Since(began)/20, time.Second)) {
		switch status, err := get(ctx, url); {
		case err == nil && final(status):
			return status, nil
		case err == nil:
			last = fmt.Errorf("status %d", status)
		case last == nil || ctx.Err() == nil:
			last = err
		}
	}
	problem := fmt.Sprintf("was not ready within start-timeout (%v): GET %s: %v", s.config.StartTimeout, url, last)
	if s.config.URL == "" && refused(last) {
		problem += "; it must listen on 127.0.0.1:$PORT"
	}
	return 0, errors.New(problem)
}

// stopGracefully gives the instance StopTimeout in all to finish its requests, answer /_ah/stop and obey SIGTERM.
func (s *Service) stopGracefully(in *instance, p *process, base string, logger *slog.Logger) {
	ctx, cancel := context.WithTimeout(context.Background(), s.config.StopTimeout)
	defer cancel()
	drained := make(chan struct{})
	go func() {
		in.requests.Wait()
		close(drained)
	}()
	select {
	case <-drained:
	case <-ctx.Done():
	}
	if s.getsStartAndStop() && in.loading > 0 {
		_, _ = get(ctx, base+"/_ah/stop") // it stops whatever it answers
	}
	if !p.terminate(ctx) {
		logger.Warn("the instance did not stop within stop-timeout, and is killed", "stop_timeout", s.config.StopTimeout)
	}
}

func get(ctx context.Context, url string) (status int, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, err
	}
	response, err := lifecycle.RoundTrip(request)
	if err != nil {
		return 0, err
	}
	defer func() { _ = response.Body.Close() }()
	// A handler may send its header first and its work later.
	_, err = io.Copy(io.Discard, response.Body)
	return response.StatusCode, err
}

func refused(err error) bool { return errors.Is(err, syscall.ECONNREFUSED) }
