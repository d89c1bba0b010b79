// Package worker runs the services that take App Engine tasks: it starts, warms,
// feeds, restarts and stops their instances, in the numbers that package scale asks for.
package worker

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/stele/stele/internal/refuse"
)

// ErrClosed reports a request for an instance after Close.
var ErrClosed = errors.New("the workers have stopped")

// Pool is all the services. A nil Pool has none.
type Pool struct {
	services []*Service // sorted by name
}

// New checks the configs, and starts nothing.
func New(configs []Config, hasTokens bool, logger *slog.Logger) (*Pool, error) {
	p := &Pool{}
	for _, config := range slices.SortedFunc(slices.Values(configs), func(a, b Config) int { return cmp.Compare(a.Name, b.Name) }) {
		if err := config.Check(hasTokens); err != nil {
			return nil, fmt.Errorf("service %q: %w", config.Name, err)
		}
		if _, err := p.Service(CronFile, config.Name); err == nil {
			return nil, fmt.Errorf("two services are named %q", config.Name)
		}
		p.services = append(p.services, newService(config.withDefaults(), logger))
	}
	return p, nil
}

func (p *Pool) all() []*Service {
	if p == nil {
		return nil
	}
	return p.services
}

// Start lets instances start, once the server that they will call is listening.
// Until then requests wait. Only the first call counts.
func (p *Pool) Start(server Server) {
	for _, s := range p.all() {
		s.start(server)
	}
}

// StartExternal is Start for the services with a URL, which need no server.
func (p *Pool) StartExternal() {
	for _, s := range p.all() {
		if s.config.URL != "" {
			s.start(Server{})
		}
	}
}

// Service returns the one with a name, if it takes the project's tasks. The empty name means
// DefaultService. The error tells a project nothing of the services that are closed to it.
func (p *Pool) Service(project, name string) (*Service, error) {
	name = cmp.Or(name, DefaultService)
	for _, s := range p.all() {
		if s.config.Name == name && s.config.admits(project) {
			return s, nil
		}
	}
	var names []string
	for _, s := range p.all() {
		if s.config.admits(project) {
			names = append(names, s.config.Name)
		}
	}
	return nil, refuse.Precondition("project %q has no service named %.80q; the config file gives it %.300s",
		project, name, cmp.Or(strings.Join(names, ", "), "none"))
}

// Close fails the pending requests, and returns when every instance has stopped.
func (p *Pool) Close() {
	var closing sync.WaitGroup
	for _, s := range p.all() {
		closing.Go(s.close)
	}
	closing.Wait()
}
