package datastore

import (
	"context"
	"time"

	"github.com/stele/stele/datastore/internal/entity"
)

// Turns waits until a step of a project's long work may run: of an index build,
// an import, an export, a count, an expiry or a mapper's job. The step uses the
// context returned, and then calls done.
type Turns func(ctx context.Context, project string) (_ context.Context, done func())

// TakeTurns lets a server put its calls before the store's long work.
func (s *Store) TakeTurns(turns Turns) { s.turns.Store(&turns) }

// Turn is that of [Store.TakeTurns], or else returns at once. It must come before any lock.
func (s *Store) Turn(ctx context.Context, project string) (_ context.Context, done func()) {
	if turns := s.turns.Load(); turns != nil {
		return (*turns)(ctx, project)
	}
	return ctx, func() {}
}

func (d *database) turn(ctx context.Context) (_ context.Context, done func()) {
	return d.store.Turn(ctx, d.name.Project)
}

// OpenTransactions counts those that have not expired and were used within that time.
func (s *Store) OpenTransactions(usedWithin time.Duration) int {
	return s.countOpen(usedWithin, func(entity.Database) bool { return true })
}

func (s *Store) countOpen(usedWithin time.Duration, in func(entity.Database) bool) (open int) {
	ts, now := &s.transactions, s.opts.Clock()
	ts.mu.Lock()
	defer ts.mu.Unlock()
	for _, t := range ts.open {
		isLive := t.calls > 0 || now.Sub(t.used) <= min(usedWithin, maxTransactionIdle) && now.Sub(t.began) <= maxTransactionAge
		if isLive && in(t.database) {
			open++
		}
	}
	return open
}
