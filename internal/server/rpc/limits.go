package rpc

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/internal/trace"
)

const (
	// maxRequestSize is the most that Google's services accept.
	maxRequestSize = 256 << 20
	fullMemory     = 2 << 30
	// readCost is the most that a read holds: the rows that it is gathering, and
	// the response that the transport is sending.
	readCost = 2 << 20
	// defaultPatience bounds a wait for memory, and for each piece of a request.
	defaultPatience = 30 * time.Second
)

// limits are the shares of memory that calls wait for. None waits in a circle: a
// call takes arriving, running, row locks and locked in that order, and a read
// takes lookups or scans while it holds nothing, and then running. No call holds
// a place at the gate while it waits for any of them.
type limits struct {
	requestSize int
	writeSize   int64  // of what one call puts in the engine's batch
	streams     uint32 // on one connection
	window      int32  // how much of a request a client may send before it is admitted
	patience    time.Duration

	arriving, running budget
	// locked is for the stored values that writes load while they hold a row.
	locked budget
	// Lookups have a share of their own, so that slow scans cannot starve them.
	lookups, scans *fairBudget
	// relayed is for large responses on their way from another server. Its holders wait only for their clients.
	relayed budget
}

// newLimits returns one of so many sets, which divide the shares between them.
func newLimits(memory, sets int64) limits {
	window := min(max(memory>>13, 64<<10), 256<<10)
	// A large cell is copied for the log, the memtable, a flush and a compaction.
	// From fullMemory on, taking what Google takes counts for more than the bound.
	requestSize := maxRequestSize
	if memory < fullMemory {
		requestSize = int(memory / 16)
	}
	shared := memory / sets
	locked := newBudget("writes that read large cells", shared/32)
	locked.wait = trace.Lock // whoever holds a row must not queue for a place afterwards
	return limits{
		window:      int32(window),
		requestSize: requestSize,
		writeSize:   max(int64(requestSize), memory/16),
		streams:     uint32(min(max(memory/16/window, 128), 4096)),
		patience:    defaultPatience,
		arriving:    newBudget("arriving requests", shared/32),
		running:     newBudget("running requests", shared/16),
		locked:      locked,
		lookups:     newFairBudget("lookups", shared/16),
		scans:       newFairBudget("scans", shared/8),
		relayed:     newBudget("responses of other servers", shared/16),
	}
}

// budget is bytes handed out in order of arrival.
type budget struct {
	use  string
	size int64
	free *semaphore.Weighted
	wait trace.Kind
}

func newBudget(use string, size int64) budget {
	return budget{use, size, semaphore.NewWeighted(size), trace.Memory}
}

// reservation is a part of a budget. The zero value holds nothing.
type reservation struct {
	from *budget
	size int64
	part *budget // its project's, or nil
}

// reserve waits for size bytes. More than the whole budget runs alone.
func (b *budget) reserve(ctx context.Context, size int64, patience time.Duration) (reservation, error) {
	size = min(size, b.size)
	if b.free.TryAcquire(size) {
		return reservation{from: b, size: size}, nil
	}
	defer trace.Begin(ctx, b.wait).End()
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := b.free.Acquire(waiting, size)
	switch {
	case err == nil:
		return reservation{from: b, size: size}, nil
	case ctx.Err() == nil && errors.Is(err, context.DeadlineExceeded):
		return reservation{}, status.Errorf(codes.Unavailable,
			"nothing was changed: other %s held their whole share of --memory for %v", b.use, patience)
	}
	return reservation{}, status.FromContextError(err).Err()
}

func (r *reservation) release() {
	if r.from != nil {
		r.from.free.Release(r.size)
	}
	if r.part != nil {
		r.part.free.Release(r.size)
	}
	*r = reservation{}
}
