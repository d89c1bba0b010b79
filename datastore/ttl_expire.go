package datastore

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"cloud.google.com/go/datastore/admin/apiv1/adminpb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/datastore/internal/index"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/tablet/keyspace"
)

const (
	// expiryPause is the least time between two sweeps, and expiryDoubt the most
	// that a timer is trusted to follow the wall clock.
	expiryPause = time.Second
	expiryDoubt = 10 * time.Minute
	// One commit of a sweep ends at either limit.
	expiryEntities = 500
	expiryBytes    = 2 << 20

	never = math.MaxInt64
)

// expiry is the deleting of a database's expired entities.
type expiry struct {
	// mu is held for each step of a sweep, and to add or remove a policy. It precedes database.admin.
	mu      sync.Mutex
	deleted atomic.Int64
	// written wakes the sweeper. It is made, under database.admin, when the first policy is active.
	written chan struct{}
}

// Expire waits until the database's policies are active, deletes what has expired
// and says how many those were. A store does so by itself, except with InlineMaintenance.
func (s *Store) Expire(ctx context.Context, db Database) (deleted int64, err error) {
	if err := s.checkWritable(ctx); err != nil {
		return 0, toStatus(err)
	}
	d, err := s.find(ctx, entity.Database(db))
	if err != nil {
		return 0, toStatus(err)
	}
	before := d.expiry.deleted.Load()
	for err == nil {
		c := d.catalog.Load()
		if !slices.ContainsFunc(c.records, func(r indexRecord) bool { return r.Expiry && r.State == adminpb.Index_CREATING }) {
			_, err = d.sweep(ctx)
			break
		}
		err = d.awaitChange(ctx, c)
	}
	return d.expiry.deleted.Load() - before, toStatus(err)
}

// watchExpiry has the commits under a catalog that is about to be published wake
// the sweeper, if it has an active policy. d.admin must be held.
func (d *database) watchExpiry(c *catalog) {
	s := d.store
	if !slices.ContainsFunc(c.records, indexRecord.isActivePolicy) || s.opts.InlineMaintenance || s.db.ReadOnly() {
		return
	}
	if d.expiry.written == nil {
		d.expiry.written = make(chan struct{}, 1)
		s.spawn(d.sweepUntilClosed)
	}
	c.written = d.expiry.written
}

func (r indexRecord) isActivePolicy() bool { return r.Expiry && r.State == adminpb.Index_READY }

func (c *catalog) wakeSweeper() {
	select {
	case c.written <- struct{}{}:
	default:
	}
}

// sweepUntilClosed sleeps until a write, or the earliest time that an entity holds.
func (d *database) sweepUntilClosed() {
	s := d.store
	await := func(timer <-chan time.Time, written <-chan struct{}) bool {
		select {
		case <-timer:
		case <-written:
		case <-d.running.Done():
			return false
		}
		return true
	}
	for due := (<-chan time.Time)(nil); await(due, d.expiry.written) && await(time.After(expiryPause), nil); {
		switch next, err := d.sweep(d.running); {
		case errors.Is(err, keyspace.ErrDropped), errors.Is(err, lsm.ErrClosed), d.running.Err() != nil:
			return
		case err != nil:
			s.opts.Logger.Warn("expired entities could not be deleted", "project", d.name.Project, "database", d.name.ID, "error", err)
			due = time.After(retryMaintenanceAfter)
		case next == never:
			due = nil
		default:
			due = time.After(min(time.UnixMicro(next).Sub(s.opts.Clock()), expiryDoubt) - expiryPause)
		}
	}
}

// sweep deletes what is due, and returns the next time that is, in microseconds.
// One policy's failure does not hold up the others.
func (d *database) sweep(ctx context.Context) (next int64, failure error) {
	next = never
	for _, r := range d.catalog.Load().records {
		if !r.isActivePolicy() {
			continue
		}
		w := sweeper{d: d, policy: r.Composite, now: d.store.opts.Clock().UnixMicro(), next: never, limit: expiryEntities}
		var err error
		for w.from, w.end = index.CompositeRange(r.ID); w.from != nil && err == nil; {
			err = w.step(ctx)
		}
		next, failure = min(next, w.next), cmp.Or(failure, err)
	}
	return next, failure
}

// sweeper goes once through the rows of a policy that are due.
type sweeper struct {
	d         *database
	policy    index.Composite
	now, next int64
	// from is nil at the end.
	from, end []byte
	limit     int
}

// step deletes the next entities that are due, in several commits at once.
func (w *sweeper) step(ctx context.Context) error {
	d := w.d
	d.expiry.mu.Lock()
	defer d.expiry.mu.Unlock()
	if r := d.catalog.Load().record(w.policy.ID); r == nil || !r.isActivePolicy() {
		w.from = nil
		return nil
	}
	scanned := entity.VersionOf(d.store.db.Version())
	keys, last, err := w.due(ctx, w.limit*backgroundWorkers())
	if err != nil || len(keys) == 0 {
		w.from = nil
		return err
	}
	slices.SortFunc(keys, bytes.Compare) // neighbours share blocks
	var group errgroup.Group
	var isCut atomic.Bool
	for part := range slices.Chunk(keys, w.limit) {
		group.Go(func() error {
			isWhole, err := w.delete(ctx, part, scanned)
			if !isWhole {
				isCut.Store(true)
			}
			return err
		})
	}
	switch err := group.Wait(); {
	case status.Code(err) == codes.InvalidArgument && w.limit > 1: // too many index rows for one commit
		w.limit /= 2
	case err != nil:
		return err
	case isCut.Load():
		w.limit = max(1, w.limit/2)
	default:
		w.from, w.limit = append(last, 0), min(2*w.limit, expiryEntities)
	}
	return nil
}

// due returns the keys in the next rows that are due, and the last of those rows.
func (w *sweeper) due(ctx context.Context, most int) (keys [][]byte, last []byte, err error) {
	it := w.d.indexRows.NewIter(ctx, nil, w.from, w.end)
	for ok := it.First(); ok && len(keys) < most; ok = it.Next() {
		at, key, _ := index.CutExpiry(it.Key())
		if at > w.now {
			w.next = at
			break
		}
		keys, last = append(keys, bytes.Clone(key)), append(last[:0], it.Key()...)
	}
	return keys, last, it.Close()
}

// delete spares the entities that have been given another time since their rows
// were scanned. It reports whether one commit had room for all.
func (w *sweeper) delete(ctx context.Context, keys [][]byte, scanned entity.Version) (isWhole bool, err error) {
	var decoder keyDecoder
	changes := make([]Change, len(keys))
	for i, key := range keys {
		if changes[i].Key, err = decoder.decode(w.d, key); err != nil {
			return false, err
		}
	}
	var size, deleted int64
	err = w.d.commitStep(ctx, &Step{Changes: changes}, func(change *Change, _ []byte, row entity.Row) error {
		if isWhole = size < expiryBytes; row == nil || !isWhole {
			return nil
		}
		if row.Updated() > scanned {
			properties, err := row.Properties()
			if err != nil || !hasExpired(properties, w.policy.Properties[0].Name, w.now) {
				return err
			}
		}
		change.Action, size, deleted = Delete, size+int64(len(row)), deleted+1
		return nil
	})
	if err == nil {
		w.d.expiry.deleted.Add(deleted)
	}
	return isWhole, err
}
