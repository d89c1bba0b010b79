package datastore

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/datastore/internal/locks"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/tablet/keyspace"
)

// The engine's conflict check alone makes transactions serializable. Locks only
// decide who gets through: a retry locks all that it reads, and a first attempt
// locks the keys that others have lately been aborted on, since most clients do
// not say that they are retrying.
const (
	// firstLease is how long a first attempt may keep others waiting between its calls.
	firstLease = 250 * time.Millisecond
	// retryLease is the same for a first retry. Each further one adds as much.
	retryLease = 5 * time.Second
	// On the keys where a transaction was aborted, leases grow by a multiple of its
	// longest pause, up to maxGrace. Its retry can then keep its turn.
	gracePerPause = 3
	maxGrace      = 10 * time.Second
	// maxInherited bounds the keys that a retry locks because its last attempt used them.
	maxInherited = 64
)

var errAborted = status.Error(codes.Aborted, "too much contention on these datastore entities: another commit changed what the transaction read; try again")

// transaction is an open transaction.
type transaction struct {
	store    *Store
	number   uint64
	database entity.Database
	readOnly bool
	// resets is the store's count when it began.
	resets uint64
	// sharedID is its id, in a cluster.
	sharedID []byte

	// These are guarded by the store's transactions.mu.
	began, used  time.Time
	longestPause time.Duration // between calls; it does not change during one
	calls        int
	charged      int
	ended        bool
	abandoned    bool // its database has left

	// turn is held by the call that is using the transaction, and guards the rest.
	turn    sync.Mutex
	version lsm.Version
	reads   readSet
	owner   locks.Owner
	lineage
	hasLocked bool
	// gate is some keys that the present call has locked, for its fences in the database fenced.
	gate   []locks.Key
	fences []*fence
	fenced *database
	// doomed is set once a read is known to have changed. Waiting for locks is then futile.
	doomed bool
}

// lineage is what a transaction leaves to its retry.
type lineage struct {
	age     uint64
	retries int
	// keys are locked all at once and in order, so that retries of like work cannot deadlock.
	keys []locks.Key
}

// BeginTransaction starts a transaction at the present, or a read-only one at a past time.
func (s *Store) BeginTransaction(ctx context.Context, req *pb.BeginTransactionRequest) (*pb.BeginTransactionResponse, error) {
	name, err := databaseOf(ctx, req)
	if err != nil {
		return nil, toStatus(err)
	}
	id, err := s.transactions.begin(name, req.TransactionOptions)
	return answer(&pb.BeginTransactionResponse{Transaction: id}, err)
}

// Rollback ends a transaction. It succeeds only if the transaction is known to
// have written nothing, as clients take that as leave to run it again.
func (s *Store) Rollback(ctx context.Context, req *pb.RollbackRequest) (*pb.RollbackResponse, error) {
	name, err := databaseOf(ctx, req)
	if err != nil {
		return nil, toStatus(err)
	}
	t, err := s.use(ctx, name, req.Transaction)
	if err == nil {
		s.transactions.end(t, rolledBack)
		s.transactions.leave(t)
	} else if ended, isEnded := errors.AsType[*endedError](err); isEnded && ended.outcome != inDoubt {
		err = nil
	}
	return answer(&pb.RollbackResponse{}, err)
}

// lockReads locks what has been read since the earlier reads. It reports whether
// the transaction then moved to a later version, at which to read it again.
func (t *transaction) lockReads(ctx context.Context, d *database, earlier int) (moved bool, err error) {
	s := t.store
	if t.doomed {
		return false, nil
	}
	keys := t.reads.lockKeys(lockSpaceOf(t.database), earlier)
	if t.retries == 0 {
		keys = s.locks.KeepHot(keys)
	}
	if len(keys) > 0 {
		t.gate = slices.Clone(keys[max(0, len(keys)-maxGate):]) // a query's ranges come last
	}
	if keys, t.keys = append(keys, t.keys...), nil; len(keys) == 0 {
		return false, nil
	}
	t.hasLocked = true
	gained, err := s.locks.Lock(ctx, &t.owner, keys)
	if err != nil {
		return false, err
	}
	defer t.rest()
	if !t.raiseFence(d, earlier) && !gained {
		return false, nil
	}
	return t.moveUp(ctx, earlier)
}

// rest begins a new lease on the transaction's locks.
func (t *transaction) rest() {
	if t.hasLocked {
		t.store.locks.Rest(&t.owner, max(firstLease, time.Duration(t.retries)*retryLease))
	}
}

// moveUp reports whether it took the transaction to a later version.
func (t *transaction) moveUp(ctx context.Context, earlier int) (moved bool, err error) {
	s := t.store
	present := s.db.Version()
	if present == t.version {
		return false, nil
	}
	// The view stays consistent only if the earlier reads would give the same now.
	switch err := t.checkReads(ctx, earlier); {
	case errors.Is(err, errAborted):
		t.doomed, t.gate = true, nil
		s.locks.Release(&t.owner)
		return false, nil
	case err != nil:
		return false, err
	}
	t.version = present
	return true, nil
}

// checkReads returns errAborted if one of the first n reads has changed.
func (t *transaction) checkReads(ctx context.Context, n int) error {
	d, err := t.store.find(ctx, t.database)
	if err != nil || n == 0 || !d.exists() {
		return err
	}
	if t.isOutdated(d.catalog.Load()) {
		return errAborted
	}
	return abortedIfConflict(t.store.dir.Write(ctx, func(b *keyspace.Batch) { t.reads.require(b, d, n, t.version) }))
}

// isOutdated reports a change that the engine's conflict check cannot see.
func (t *transaction) isOutdated(c *catalog) bool {
	return t.reads.mayHaveLostIndex(c) || t.resets != t.store.transactions.resets.Load()
}

func abortedIfConflict(err error) error {
	if errors.Is(err, lsm.ErrConflict) || errors.Is(err, lsm.ErrTooOld) {
		return errAborted
	}
	return err
}

// noteAbort tells later transactions where this one collided. written is sorted.
func (t *transaction) noteAbort(d *database, written []locks.Key) {
	space, grace := lockSpaceOf(t.database), min(gracePerPause*t.longestPause, maxGrace)
	var hot []locks.Key
	var buffer []byte
	for i, r := range t.reads.reads {
		key := space.key(t.reads.lower(r))
		if _, writes := slices.BinarySearch(written, key); writes || r.of != oneEntity {
			if len(hot) < maxInherited {
				hot = t.reads.appendLockKeys(hot, space, r)
			}
		} else if i < maxInherited {
			if row, _ := d.getEntity(nil, &buffer, t.reads.lower(r)); row != nil && row.Updated() > entity.VersionOf(t.version) {
				t.store.locks.MarkChanged(key, int64(row.Updated()), grace)
			}
		}
	}
	t.store.locks.MarkHot(hot, grace)
	if t.keys = hot; t.reads.len()+len(written) <= maxInherited {
		t.keys = append(t.reads.lockKeys(space, 0), written...)
	}
}
