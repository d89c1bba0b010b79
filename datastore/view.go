package datastore

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/datastore/internal/index"
	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/internal/trace"
	"github.com/stele/stele/lsm"
)

const (
	// maxLockRounds bounds how often a read is repeated because it took locks.
	maxLockRounds = 3
	// maxPooledBuffer is the most that scratch space keeps between calls.
	maxPooledBuffer = 4 << 20
)

// view is one database at one version, for the length of a read.
type view struct {
	ctx      context.Context
	store    *Store
	database entity.Database
	d        *database
	snapshot *lsm.Snapshot
	catalog  *catalog
	// reads is where a read-write transaction notes what it sees, or nil.
	reads   *readSet
	forWire bool

	// supplied are the indexes that this read has asked for, and transient those that were not stored.
	supplied, transient []index.Definition

	// counted is the statistics that this read has used.
	counted *tally

	keys     keyDecoder
	decoder  entity.Decoder
	gathered int
	admit    func() error // nil once it has been called
	// into, if set, takes the entities in place of the response.
	into *destination

	*viewScratch
}

// viewScratch is memory that views reuse.
type viewScratch struct {
	key  []byte
	rows rowReader
}

var views = sync.Pool{New: func() any { return &view{viewScratch: new(viewScratch)} }}

// read runs fn on the view that a request asks for, and returns the id of the
// transaction if that began one. It calls fn again after an index was built for
// it, and after a transaction has waited for what fn read.
func (s *Store) read(ctx context.Context, name entity.Database, opts *pb.ReadOptions, fn func(*view) error) (begun []byte, err error) {
	if err := ctx.Err(); err != nil {
		return nil, toStatus(err)
	}
	var t *transaction
	at := lsm.Version(math.MaxUint64)
	switch consistency := opts.GetConsistencyType().(type) {
	case *pb.ReadOptions_Transaction:
		t, err = s.use(ctx, name, consistency.Transaction)
	case *pb.ReadOptions_NewTransaction:
		if begun, err = s.transactions.begin(name, consistency.NewTransaction); err == nil {
			t, err = s.transactions.use(ctx, name, begun)
		}
	case *pb.ReadOptions_ReadTime:
		at, err = s.pastVersion(consistency.ReadTime)
	case *pb.ReadOptions_ReadConsistency_:
		if _, known := pb.ReadOptions_ReadConsistency_name[int32(consistency.ReadConsistency)]; !known {
			err = refuse.Invalid("read_consistency %d is unknown", consistency.ReadConsistency)
		}
	}
	if err != nil {
		return nil, toStatus(err)
	}

	v := views.Get().(*view)
	v.ctx, v.store, v.database, v.forWire = ctx, s, name, ctx.Value(wireKey{}) != nil
	v.admit, _ = ctx.Value(admissionKey{}).(func() error)
	if t == nil {
		err = v.run(at, fn)
	} else {
		defer s.transactions.leave(t)
		if err = v.runIn(t, fn); err != nil && begun != nil {
			s.transactions.end(t, rolledBack) // the client never learns its id
		}
	}
	*v = view{viewScratch: v.viewScratch}
	views.Put(v)
	if err != nil {
		return nil, toStatus(err)
	}
	return begun, nil
}

// pastVersion checks a read_time.
func (s *Store) pastVersion(readTime *timestamppb.Timestamp) (lsm.Version, error) {
	if !readTime.IsValid() {
		return 0, refuse.Invalid("read_time is not a valid time")
	}
	t := readTime.AsTime().Truncate(time.Microsecond)
	if s.opts.Clock().Sub(t) > history {
		return 0, refuse.Precondition("read_time %v is too old: reads reach back %v", t, history)
	}
	snapshot, err := s.db.SnapshotAt(lsm.VersionAt(t))
	if errors.Is(err, lsm.ErrInvalid) {
		return 0, refuse.Invalid("read_time cannot be in the future: %v", t)
	} else if err != nil {
		return 0, err
	}
	return snapshot.Version(), snapshot.Close()
}

// run reads at a version, or at the present if that is the greatest.
func (v *view) run(at lsm.Version, fn func(*view) error) error {
	for {
		err := v.runOnce(at, fn)
		missing, isMissing := errors.AsType[*missingIndex](err)
		if !isMissing {
			return err
		}
		if err := v.supply(missing); err != nil {
			return err
		}
	}
}

func (v *view) runOnce(at lsm.Version, fn func(*view) error) (err error) {
	s := v.store
	// Loading may finish indexes, which the snapshot should see.
	if v.d, err = s.find(v.ctx, v.database); err != nil {
		return err
	}
	if at == math.MaxUint64 {
		s.present()
		v.snapshot = s.db.NewSnapshot()
	} else if v.snapshot, err = s.db.SnapshotAt(at); err != nil {
		return err
	}
	defer v.snapshot.Close() //nolint:errcheck // it cannot fail
	// What follows is no older than the snapshot: a database that is absent now had
	// no rows then, and an index that serves now had not lost its own.
	if !v.d.exists() {
		if v.d, err = s.find(v.ctx, v.database); err != nil {
			return err
		}
	}
	v.catalog = v.d.catalog.Load()
	err = fn(v)
	v.rows.reset()
	trace.From(v.ctx).Add(trace.CacheMisses, v.snapshot.CacheMisses())
	return err
}

func (v *view) runIn(t *transaction, fn func(*view) error) error {
	if t.readOnly {
		return v.run(t.version, fn)
	}
	v.reads, t.gate = &t.reads, nil
	defer t.rest()
	earlier, admit := t.reads.len(), v.admit
	// A read must not wait for a lock while it has room that the lock's holder may need.
	// So one that needs room stops there and locks what it has seen. Then it can only fence.
	needsRoom := false
	refuseRoom := func() error { needsRoom = true; return errNeedsRoom }
	for round, mayLock := 0, true; ; round++ {
		if mayLock && (needsRoom || round == maxLockRounds) {
			mayLock, v.admit = false, admit
		} else if mayLock && admit != nil {
			v.admit = refuseRoom
		}
		v.gathered = 0
		err := v.run(t.version, fn)
		repeats := false
		switch {
		case mayLock && (err == nil || needsRoom):
			repeats, err = t.lockReads(v.ctx, v.d, earlier)
			repeats = repeats || needsRoom
		case err == nil && round < 2*maxLockRounds && t.raiseFence(v.d, earlier):
			repeats, err = t.moveUp(v.ctx, earlier)
		}
		if err == nil && !repeats {
			if err = v.store.transactions.charge(t); err == nil {
				return nil
			}
		}
		if t.reads.truncate(earlier); err != nil {
			return err
		}
	}
}

var errNeedsRoom = errors.New("the read needs room")

func (v *view) snapshotVersion() int64 { return int64(entity.VersionOf(v.snapshot.Version())) }

func (v *view) readTime() *timestamppb.Timestamp { return entity.Version(v.snapshotVersion()).Time() }

// composites returns the kind's indexes that serve now, oldest first.
func (v *view) composites(kind string) []index.Composite {
	composites := v.catalog.serving[kind]
	for i, definition := range v.transient {
		if definition.Kind == kind {
			composites = append(slices.Clip(composites), index.Composite{ID: math.MaxUint32 + index.ID(i), Definition: definition})
		}
	}
	return composites
}

// isComplete reports whether an index had all its rows at the view's version.
func (v *view) isComplete(id index.ID) bool {
	r := v.catalog.record(id)
	return r != nil && r.Since <= v.snapshot.Version()
}
