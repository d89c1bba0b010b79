// Package trace carries a call's timeline in its context. The layers mark where
// they wait and what they read; without a timeline a mark does nothing.
//
// The same marks tell admission when a call needs no processor.
package trace

import (
	"context"
	"sync"
	"time"
)

// Kind is what a call spends time on.
type Kind uint8

// Those from Memory on are waits, during which the call gives up its place.
const (
	Queue   Kind = iota // for a place
	Read                // of rows or entities by key, or of a table
	Scan                // of an index, or of the catalog
	Memory              // for a share of the budget
	Upload              // for more of the request
	Client              // for the client to take a response
	Await               // for background work, such as an index
	Forward             // for another server, or for data to settle on one
	Lock
	Stall // for flushes and compactions
	Sync  // of the log
	Kinds
)

func (k Kind) String() string {
	return [Kinds]string{"queue", "read", "index scan", "memory", "upload", "client", "background work", "forward", "lock", "stall", "log sync"}[k]
}

// Counter is something that a call counts.
type Counter uint8

// The counters. A row is also an entity, an index entry or a block of the catalog.
const (
	Keys     Counter = iota // asked for by name
	Scanned                 // rows looked at
	Returned                // rows in the answer
	Skipped                 // rows passed for an offset
	Written                 // rows changed
	IndexWrites
	CacheMisses // blocks read from files
	Counters
)

func (c Counter) String() string {
	return [Counters]string{"keys", "scanned", "returned", "skipped", "written", "index_writes", "cache_misses"}[c]
}

// Span is all the time that a call has spent on one kind of thing.
type Span struct {
	Start    time.Duration // of the first time, from that of the call
	Duration time.Duration
	Times    int
}

// Record is what a timeline has gathered. It holds nothing that users store.
type Record struct {
	Spans  [Kinds]Span
	Counts [Counters]int64
	// Contended is a hash of the last key that the call had to wait for, or 0.
	Contended uint64
}

// Place is a call's right to use a processor.
type Place interface {
	// Leave and Return surround a wait. Waits may overlap.
	Leave(Kind)
	Return(Kind)
	// Yield lets others go first if the call has had its turn.
	Yield()
}

// Timeline belongs to one call. It is safe for concurrent use, and so is nil.
type Timeline struct {
	// Start is that of the call. If it is zero, nothing is recorded.
	Start time.Time
	Place Place // may be nil

	mu     sync.Mutex
	record Record
}

// Key is that of the context value. A context of the server's own answers to it, and spares an allocation.
type Key struct{}

// With returns a context that carries t.
func With(ctx context.Context, t *Timeline) context.Context { return context.WithValue(ctx, Key{}, t) }

// From returns the timeline of a context, or nil.
func From(ctx context.Context) *Timeline {
	t, _ := ctx.Value(Key{}).(*Timeline)
	return t
}

func (t *Timeline) records() bool { return t != nil && !t.Start.IsZero() }

// Mark is a span that has begun.
type Mark struct {
	timeline *Timeline
	kind     Kind
	start    time.Duration
}

// Begin starts a span in the context's timeline.
func Begin(ctx context.Context, kind Kind) Mark { return From(ctx).Begin(kind) }

// Begin starts a span.
func (t *Timeline) Begin(kind Kind) Mark {
	m := Mark{timeline: t, kind: kind}
	if t.records() {
		m.start = time.Since(t.Start)
	}
	if t != nil && t.Place != nil && kind >= Memory {
		t.Place.Leave(kind)
	}
	return m
}

// End ends the span. After a wait, it may wait again for a place.
func (m Mark) End() {
	t := m.timeline
	if t.records() {
		duration := time.Since(t.Start) - m.start
		t.mu.Lock()
		span := &t.record.Spans[m.kind]
		if span.Times++; span.Times == 1 {
			span.Start = m.start
		}
		span.Duration += duration
		t.mu.Unlock()
	}
	if t != nil && t.Place != nil && m.kind >= Memory {
		t.Place.Return(m.kind)
	}
}

// BeginLock is Begin for a wait for the lock of a key, given by its hash.
func BeginLock(ctx context.Context, key uint64) Mark {
	t := From(ctx)
	if t.records() {
		t.mu.Lock()
		t.record.Contended = key
		t.mu.Unlock()
	}
	return t.Begin(Lock)
}

// Add raises a counter.
func (t *Timeline) Add(counter Counter, n int) {
	if n != 0 && t.records() {
		t.mu.Lock()
		t.record.Counts[counter] += int64(n)
		t.mu.Unlock()
	}
}

// Yield is for long loops to call every few hundred rows, while they hold no mutex.
// It returns the context's error.
func Yield(ctx context.Context) error {
	if t := From(ctx); t != nil && t.Place != nil {
		t.Place.Yield()
	}
	return ctx.Err()
}

// CopyTo stores what has been gathered so far.
func (t *Timeline) CopyTo(record *Record) {
	t.mu.Lock()
	*record = t.record
	t.mu.Unlock()
}
