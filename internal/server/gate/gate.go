package gate

import (
	"context"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stele/stele/internal/server/admission"
	"github.com/stele/stele/internal/server/metrics"
	"github.com/stele/stele/internal/server/otlp"
	"github.com/stele/stele/internal/server/timeline"
	"github.com/stele/stele/internal/trace"
)

const (
	// memoryPerCall is the server's memory for each call in progress, of which a small call takes about a twentieth.
	memoryPerCall      = 512 << 10
	minCalls, maxCalls = 512, 16 << 10
)

// Config configures a Gate.
type Config struct {
	Memory int64 // of the whole process
	Logger *slog.Logger
	// Authorizer, if nil, lets everybody do everything.
	Authorizer Authorizer
	// NoTimelines records only rates and latencies, for metrics.
	NoTimelines bool
	// Exporter, if set, gets each timeline.
	Exporter *otlp.Exporter
	// PeerSecret is what the other servers of a cluster send as PeerHeader.
	PeerSecret string
}

// Gate is shared by all the calls of a server.
type Gate struct {
	Queue     *admission.Queue
	Timelines *timeline.Log
	Metrics   *metrics.Calls

	config   Config
	draining atomic.Bool
	drained  context.Context
	endDrain context.CancelFunc
	warnedAt atomic.Int64 // of overload, in Unix seconds

	mu    sync.Mutex
	specs []Spec
}

// New returns a gate with a place for each processor.
func New(config Config) *Gate {
	g := &Gate{config: config, Timelines: new(timeline.Log), Metrics: metrics.NewCalls(), Queue: admission.New(admission.Config{
		Places:         runtime.GOMAXPROCS(0),
		MaxCalls:       int(min(max(config.Memory/memoryPerCall, minCalls), maxCalls)),
		IdleProcessors: admission.IdleProcessors,
	})}
	g.drained, g.endDrain = context.WithCancel(context.Background())
	return g
}

// Method is a Spec that a gate knows.
type Method struct {
	Spec
	name    string
	metrics *metrics.Method
}

// Add makes a method known.
func (g *Gate) Add(spec Spec) *Method {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.specs = append(g.specs, spec)
	name := spec.Method
	if dot := strings.LastIndexByte(name, '.'); dot > 0 && !strings.Contains(name, "/") {
		name = name[strings.LastIndexByte(name[:dot], '.')+1:]
	}
	return &Method{spec, name, g.Metrics.Method(name)}
}

// Specs returns all that have been added.
func (g *Gate) Specs() []Spec {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.specs)
}

// Drain refuses new calls from now on, except those within transactions. It
// returns when none of those is open, or when ctx ends.
func (g *Gate) Drain(ctx context.Context, openTransactions func() int) {
	const pollEvery = 5 * time.Millisecond
	for g.draining.Store(true); openTransactions() > 0 && ctx.Err() == nil; {
		time.Sleep(pollEvery)
	}
	g.endDrain()
}

// Drained ends when Drain returns.
func (g *Gate) Drained() context.Context { return g.drained }

// Turn waits for a backend place for one step of the server's own work. The
// step uses the context returned, and then calls done.
func (g *Gate) Turn(ctx context.Context, project string) (_ context.Context, done func()) {
	awaited := trace.Begin(ctx, trace.Await) // a call that asked for the work does not need two places
	ticket := new(admission.Ticket)
	_ = g.Queue.Enter(ctx, ticket, admission.Call{Project: project, Backend: true, Own: true}) // the step will find that ctx has ended
	return trace.With(ctx, &trace.Timeline{Place: ticket}), func() {
		ticket.Finish()
		awaited.End()
	}
}
