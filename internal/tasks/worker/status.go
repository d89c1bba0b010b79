package worker

import (
	"time"

	"github.com/stele/stele/internal/tasks/scale"
)

// Status is a service at one moment.
type Status struct {
	Name    string     `json:"name"`
	Scaling scale.Mode `json:"scaling"`
	// External says that something else runs the instances. Those listed are then the ones that it is assumed to run.
	External bool         `json:"external"`
	Desired  int          `json:"desired"`
	Reason   scale.Reason `json:"reason"`
	// Ready counts the instances that are Serving.
	Ready int `json:"ready"`
	// Pending requests wait for an instance, the oldest for PendingSeconds.
	Pending        int      `json:"pending"`
	PendingSeconds float64  `json:"pendingSeconds"`
	Warnings       []string `json:"warnings"`
	// Problem is the last failure of an instance, until a later one has done well.
	Problem   string           `json:"problem"`
	Instances []InstanceStatus `json:"instances"`

	// Totals since the server started.
	Starts          int64   `json:"starts"`
	Failures        int64   `json:"failures"`
	Requests        int64   `json:"requests"`
	WaitedSeconds   float64 `json:"waitedSeconds"`
	InstanceSeconds float64 `json:"instanceSeconds"`
}

// InstanceStatus is an instance at one moment. The rate and the mean latency are over the last minute.
type InstanceStatus struct {
	ID                string  `json:"id"`
	State             State   `json:"state"`
	Pid               int     `json:"pid"` // zero if external
	AgeSeconds        float64 `json:"ageSeconds"`
	LoadingSeconds    float64 `json:"loadingSeconds"` // zero until it is ready
	Running           int     `json:"running"`
	Requests          int64   `json:"requests"`
	RequestsPerSecond float64 `json:"requestsPerSecond"`
	LatencySeconds    float64 `json:"latencySeconds"`
}

// Status describes the services, in order of name. No slice in it is nil.
func (p *Pool) Status() []Status {
	all := []Status{}
	for _, s := range p.all() {
		all = append(all, s.status())
	}
	return all
}

func (s *Service) status() Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	load := s.loadLocked(now)
	status := Status{
		Name: s.config.Name, Scaling: s.config.Scaling.Mode, External: s.config.URL != "",
		Desired: s.decision.Desired, Reason: s.decision.Reason, Ready: load.Busy + len(load.Idle),
		Pending: load.Pending, PendingSeconds: load.Waited.Seconds(),
		Warnings: append([]string{}, scale.Warnings(s.config.Scaling, load)...), Problem: s.problem, Instances: []InstanceStatus{},
		Starts: s.starts, Failures: s.failures, Requests: s.requests, WaitedSeconds: s.waited.Seconds(), InstanceSeconds: s.instanceTime.Seconds(),
	}
	if s.server == nil {
		status.Problem = "no instance starts until the server listens on a port"
	}
	for _, in := range s.instances {
		age := now.Sub(in.started)
		rate, latency := in.meter.read(age)
		status.InstanceSeconds += age.Seconds()
		status.Instances = append(status.Instances, InstanceStatus{
			ID: in.id, State: in.state, Pid: in.pid, AgeSeconds: age.Seconds(), LoadingSeconds: in.loading.Seconds(),
			Running: in.running, Requests: in.meter.total, RequestsPerSecond: rate, LatencySeconds: latency.Seconds(),
		})
	}
	return status
}
