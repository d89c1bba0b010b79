package gate

import (
	"context"
	"errors"
	"hash/maphash"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/internal/server/admission"
	"github.com/stele/stele/internal/server/timeline"
	"github.com/stele/stele/internal/trace"
)

const (
	// maxProjectName is above any that the layers accept.
	maxProjectName = 256
	warnEvery      = 10 // seconds
)

// ErrDraining refuses a call to a server that is closing.
var ErrDraining = status.Error(codes.Unavailable, "nothing was changed: the server is shutting down")

var transactionSeed = maphash.MakeSeed()

// Headers gives the values of a header or of gRPC metadata, by its name in lower case.
type Headers interface {
	First(name string) string
	All(name string) []string
}

// Request is what the gate needs to know of a request. It keeps none of this memory.
type Request struct {
	// Project is the one that is charged for the call, and Others are those that it also names.
	Project string
	Others  []string
	// ReadsOnly and Locks are for a request that needs Read, or Write, whatever its method does.
	ReadsOnly, Locks bool
	// Target is a table or a kind.
	Target      string
	Transaction []byte
	// OpenEnded is set if nothing in the request bounds the work.
	OpenEnded bool
	// Unplaced calls take no place, as their work comes in steps that each take a [Gate.Turn].
	Unplaced bool
}

// Pass is one call on its way through the gate, and the call's context.
type Pass struct {
	context.Context //nolint:containedctx // it is one
	gate            *Gate
	method          *Method
	headers         Headers
	caller          Caller
	fromPeer        bool
	start           time.Time

	project string
	named   bool        // project is set, and permitted
	placed  atomic.Bool // ticket has entered
	refused bool
	ticket  admission.Ticket

	timeline    trace.Timeline
	target      timeline.Label
	parent      timeline.Parent
	transaction uint64

	arm      sync.Once
	deadline atomic.Pointer[deadline]
}

// Open identifies the caller, before the request is read. Finish follows, also after an error.
func (g *Gate) Open(ctx context.Context, p *Pass, method *Method, headers Headers) (err error) {
	p.Context, p.gate, p.method, p.headers, p.start = ctx, g, method, headers, time.Now()
	p.timeline.Place = &p.ticket
	if !g.config.NoTimelines && method.Class != Exempt {
		p.timeline.Start = p.start
		if header := headers.First("traceparent"); header != "" {
			p.parent = timeline.ParseTraceparent(header)
		} else if header := headers.First("x-cloud-trace-context"); header != "" {
			p.parent = timeline.ParseCloudTrace(header)
		}
	}
	if err = p.checkPeer(); err == nil && p.caller == nil && g.config.Authorizer != nil && method.Needs != Public {
		p.caller, err = g.config.Authorizer.Identify(ctx, headers.First("authorization"))
	}
	return err
}

// Enter has the request permitted and then admitted. It may be called again as
// more of the request becomes known; the call is admitted only once.
func (p *Pass) Enter(r Request) error {
	if err := p.permit(r); err != nil {
		return err
	}
	p.target.Set(r.Target)
	p.InTransaction(r.Transaction)
	if p.named {
		return nil
	}
	if p.named = true; len(r.Project) <= maxProjectName {
		p.project = strings.Clone(r.Project)
	}
	continues := len(r.Transaction) > 0
	switch {
	case p.method.Class == Exempt:
		return nil
	case p.gate.draining.Load() && !continues:
		p.refused = true
		return ErrDraining
	case r.Unplaced:
		return nil
	}
	err := p.gate.Queue.Enter(p, &p.ticket, admission.Call{
		Project: p.project, Backend: p.method.Class == Backend, OpenEnded: r.OpenEnded, Continues: continues,
	})
	p.placed.Store(err == nil)
	p.refused = errors.Is(err, admission.ErrOverloaded)
	return err
}

func (p *Pass) permit(r Request) error {
	if p.caller == nil || p.method.Needs == Known {
		return nil
	}
	spec := p.method.Spec
	if r.Locks {
		spec.Needs = Write
	} else if r.ReadsOnly {
		spec.Needs = Read
	}
	err := p.caller.Permit(spec, r.Project)
	for i := 0; i < len(r.Others) && err == nil; i++ {
		err = p.caller.Permit(spec, r.Others[i])
	}
	return err
}

// InTransaction groups the call with the others of a transaction, unless id is empty.
func (p *Pass) InTransaction(id []byte) {
	if len(id) > 0 {
		p.transaction = maphash.Bytes(transactionSeed, id) | 1<<63
	}
}

// Project returns the one that is charged for a call that has entered.
func (p *Pass) Project() string { return p.project }

// Timeline returns the one that the context carries.
func (p *Pass) Timeline() *trace.Timeline { return &p.timeline }

type passKey struct{}

// Value implements [context.Context].
func (p *Pass) Value(key any) any {
	switch key.(type) {
	case trace.Key:
		return &p.timeline
	case passKey:
		return p
	}
	return p.Context.Value(key)
}

// Permits reports whether the call of a context could also do that. Outside a call it could not.
func Permits(ctx context.Context, needs Permission, project string) bool {
	p, ok := ctx.Value(passKey{}).(*Pass)
	if !ok || p.caller == nil {
		return ok && p.gate.config.Authorizer == nil
	}
	return p.caller.Permit(Spec{p.method.Method, needs, p.method.Class}, project) == nil
}

// Finish gives up the call's place, and records its outcome.
func (p *Pass) Finish(code codes.Code) {
	g := p.gate
	entry := timeline.Entry{
		Start: p.start, Duration: time.Since(p.start), Method: p.method.name, Code: code, Refused: p.refused,
		Target: p.target, Parent: p.parent, Transaction: p.transaction,
	}
	entry.Backend = p.ticket.Finish() || p.method.Class == Backend
	p.arm.Do(func() {}) // no timer may outlive the call
	if d := p.deadline.Load(); d != nil {
		d.timer.Stop()
	}
	if p.named && !p.timeline.Start.IsZero() {
		p.timeline.CopyTo(&entry.Record)
		if g.Timelines.Add(p.project, &entry); g.config.Exporter != nil && !p.refused {
			g.config.Exporter.Export(p.project, &entry)
		}
	}
	p.method.metrics.Observe(code, entry.Duration, &entry.Record)
	p.log(code, entry.Duration)
}

// log leaves out the status's message, which may quote keys and values.
func (p *Pass) log(code codes.Code, duration time.Duration) {
	g, level := p.gate, slog.LevelDebug
	if code == codes.Internal || code == codes.DataLoss {
		level = slog.LevelError
	}
	if p.refused && !g.draining.Load() {
		if last, now := g.warnedAt.Load(), p.start.Unix(); now >= last+warnEvery && g.warnedAt.CompareAndSwap(last, now) {
			g.config.Logger.Warn("overloaded: calls are being refused", "project", p.project, "refused_in_all", g.Queue.Stats().Refused)
		}
	}
	if g.config.Logger.Enabled(p.Context, level) {
		g.config.Logger.Log(p.Context, level, "call", "method", p.method.name, "project", p.project, "code", code.String(), "duration", duration)
	}
}
