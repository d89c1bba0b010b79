package stele

import (
	"net"

	"github.com/stele/stele/internal/tasks/scale"
	"github.com/stele/stele/internal/tasks/worker"
)

// Service is a set of workers that take App Engine tasks. It needs a Name, and either
// a Command, which [DB.Serve] runs with a PORT, or the URL of instances that something
// else runs. Its other fields are Projects, Dir, Env, InheritEnv, Scaling, Deadline,
// StartTimeout and StopTimeout; docs/workers.md has the details.
type Service = worker.Config

// Scaling says how many instances a Service has. Start from one of the functions
// that return one, and change its fields: Concurrency, MinInstances, MaxInstances,
// MinIdle, MaxIdle, MinPending, MaxPending, Cooldown and IdleTimeout.
type Scaling = scale.Policy

// Values for a Service's Deadline.
const (
	FrontendDeadline = worker.FrontendDeadline
	BackendDeadline  = worker.BackendDeadline
)

// AutomaticScaling follows pending latency. It is the default.
func AutomaticScaling() Scaling { return scale.Automatic() }

// PerformanceScaling is automatic, with warm instances and short waits.
func PerformanceScaling() Scaling { return scale.Performance() }

// CostScaling is automatic, with few idle instances and longer waits.
func CostScaling() Scaling { return scale.Cost() }

// BasicScaling starts up to most instances on demand.
func BasicScaling(most int) Scaling { return scale.Basic(most) }

// ManualScaling keeps a fixed count of instances.
func ManualScaling(instances int) Scaling { return scale.Manual(instances) }

func (o Options) workers() (*worker.Pool, error) {
	if o.ReadOnly { // no task is delivered
		return nil, nil
	}
	return worker.New(o.Services, o.Access.Tokens != "", o.Logger)
}

func (p *process) startWorkers(addr net.Addr) {
	p.workers.Start(worker.Server{Addr: addr, TLS: p.policy.TLS() != nil, Tokens: p.policy.NeedsTokens()})
}
