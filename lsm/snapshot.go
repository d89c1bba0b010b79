package lsm

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/offheap"
)

// Version orders commits. It is the commit's time in Unix nanoseconds, raised
// where needed so that it always increases, also when the clock is set back.
type Version = base.Version

// VersionAt returns the version that sees the commits made up to t.
func VersionAt(t time.Time) Version {
	const lastSecond = math.MaxInt64/int64(time.Second) - 1
	if seconds := t.Unix(); seconds < 0 {
		return 0
	} else if seconds > lastSecond {
		return math.MaxInt64
	}
	return Version(t.UnixNano())
}

// Version returns the version of the present, which sees every commit so far.
// It is that of the last commit, so in an idle store it may be older than a History.
func (db *DB) Version() Version { return db.lastVersion() }

func (db *DB) lastVersion() Version { return Version(db.visible.Load()) }

func (db *DB) wallClock() Version { return VersionAt(db.opts.Clock()) }

// now is the wall clock, held at the last commit if that is later.
func (db *DB) now() Version { return max(db.wallClock(), db.lastVersion()) }

// Snapshot reads all the trees of a DB as of one version.
type Snapshot struct {
	db      *DB
	version Version
	// pinned, if set, has compactions keep what the version needs.
	pinned *snapshotStripe
	closed atomic.Bool
	misses atomic.Int64
}

// NewSnapshot returns the present, and keeps it readable until Close. It holds
// no memory or files; compactions keep the versions that it sees.
func (db *DB) NewSnapshot() *Snapshot {
	s := &db.snapshots[offheap.Stripe()]
	s.mu.Lock()
	// Reading the version under the lock means that a compaction which missed
	// this snapshot has only inputs at or below it.
	version := db.lastVersion()
	s.add(version)
	s.mu.Unlock()
	return &Snapshot{db: db, version: version, pinned: s}
}

// SnapshotAt returns a past version, waiting for the commits up to it. It does
// not extend a tree's History: reads from before that may fail with ErrTooOld.
func (db *DB) SnapshotAt(version Version) (*Snapshot, error) {
	if db.closed.Load() {
		return nil, ErrClosed
	}
	if version > db.lastVersion() {
		db.writeMu.Lock()
		defer db.writeMu.Unlock()
		if version > db.now() {
			return nil, fmt.Errorf("%w: version %d (%v) is in the future", ErrInvalid, version, version.Time().UTC())
		}
		if db.shared != nil && version > db.lastVersion() {
			if err := db.promise(version); err != nil {
				return nil, err
			}
		}
		// Later commits must come after it, whatever the clock does.
		db.visible.Store(uint64(max(version, db.lastVersion())))
	}
	return &Snapshot{db: db, version: version}, nil
}

// Version returns the version that the snapshot reads.
func (s *Snapshot) Version() Version { return s.version }

// CacheMisses counts the blocks that its gets and its closed iterators have read from files.
func (s *Snapshot) CacheMisses() int { return int(s.misses.Load()) }

func (s *Snapshot) noteMisses(n int) {
	if n > 0 && s != nil {
		s.misses.Add(int64(n))
	}
}

// Close releases the snapshot. Its open iterators go on working.
func (s *Snapshot) Close() error {
	if !s.closed.Swap(true) && s.pinned != nil {
		s.pinned.remove(s.version)
	}
	return nil
}

// Get is Tree.Get at the snapshot.
func (s *Snapshot) Get(t *Tree, key []byte) ([]byte, error) { return t.get(nil, key, s, true) }

// AppendGet is Tree.AppendGet at the snapshot.
func (s *Snapshot) AppendGet(t *Tree, dst, key []byte) ([]byte, error) {
	return t.get(dst, key, s, true)
}

// Has is Tree.Has at the snapshot.
func (s *Snapshot) Has(t *Tree, key []byte) (bool, error) { return t.has(key, s) }

// NewIter is Tree.NewIter at the snapshot.
func (s *Snapshot) NewIter(t *Tree, opts IterOptions) *Iter {
	it := &Iter{}
	it.open(t, s, &opts)
	return it
}

// acquireAt is acquire for a read at s, or at the present if s is nil.
func (t *Tree) acquireAt(s *Snapshot, h hold) (heldView, Version, error) {
	if s == nil {
		return t.acquire(h)
	}
	if err := s.db.checkOwns(t); err != nil {
		return heldView{}, 0, err
	}
	v, _, err := t.acquire(h)
	if err != nil {
		return heldView{}, 0, err
	}
	if s.closed.Load() {
		err = fmt.Errorf("snapshot is %w", ErrClosed)
	} else if s.pinned == nil && s.version < v.state.Horizon {
		err = fmt.Errorf("%w: tree %q can be read from %v on", ErrTooOld, t.Name(), v.state.Horizon.Time().UTC())
	} else if s.version < t.attachedAt && s.pinned != nil {
		err = fmt.Errorf("%w: tree %q came to this server after the snapshot was taken", ErrTooOld, t.Name())
	}
	if err != nil {
		v.release()
		return heldView{}, 0, err
	}
	return v, s.version, nil
}

// snapshotSet is the open snapshots, kept apart by the processor that opened them.
type snapshotSet [offheap.MaxStripes]snapshotStripe

type snapshotStripe struct {
	mu   sync.Mutex
	open []openVersion // ascending
	_    [offheap.LineSize]byte
}

type openVersion struct {
	version Version
	count   int
}

// add needs s.mu held, and a version no lower than the last.
func (s *snapshotStripe) add(version Version) {
	if n := len(s.open); n > 0 && s.open[n-1].version == version {
		s.open[n-1].count++
		return
	} else if cap(s.open) == 0 {
		s.open = make([]openVersion, 0, 8) // whole cache lines
	}
	s.open = append(s.open, openVersion{version, 1})
}

func (s *snapshotStripe) remove(version Version) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i, _ := slices.BinarySearchFunc(s.open, version, func(o openVersion, v Version) int { return cmp.Compare(o.version, v) })
	switch s.open[i].count--; {
	case s.open[i].count > 0:
	case i < len(s.open)/2:
		copy(s.open[1:], s.open[:i])
		s.open = s.open[1:]
	default:
		s.open = slices.Delete(s.open, i, i+1)
	}
}

// each shows the open versions of one stripe after another.
func (set *snapshotSet) each(visit func([]openVersion)) {
	for i := range offheap.Stripes {
		s := &set[i]
		s.mu.Lock()
		visit(s.open)
		s.mu.Unlock()
	}
}

// oldest returns MaxVersion if no snapshot is open.
func (set *snapshotSet) oldest() Version {
	least := base.MaxVersion
	set.each(func(open []openVersion) {
		if len(open) > 0 {
			least = min(least, open[0].version)
		}
	})
	return least
}

func (set *snapshotSet) count() (n int) {
	set.each(func(open []openVersion) {
		for _, o := range open {
			n += o.count
		}
	})
	return n
}

func (set *snapshotSet) versions() (versions []Version) {
	set.each(func(open []openVersion) {
		for _, o := range open {
			versions = append(versions, o.version)
		}
	})
	slices.Sort(versions)
	return slices.Compact(versions)
}

// readers are the versions at which a tree can still be read: the snapshots,
// and every version from historyStart on.
type readers struct {
	snapshots    []Version // ascending, below historyStart
	historyStart Version   // MaxVersion, the present, if the tree keeps no history
}

// readersOf must be called after the view to be compacted has been acquired.
func (db *DB) readersOf(v *view) readers {
	r := readers{snapshots: db.snapshots.versions(), historyStart: db.historyStart(v)}
	n, _ := slices.BinarySearch(r.snapshots, r.historyStart)
	r.snapshots = r.snapshots[:n]
	return r
}

func (db *DB) historyStart(v *view) Version {
	if history := Version(v.state.History); history > 0 {
		return max(db.now(), history) - history
	}
	return base.MaxVersion
}

// first returns the oldest reader that sees version. Two versions with the same
// first reader cannot be told apart.
func (r *readers) first(version Version) Version {
	if len(r.snapshots) > 0 {
		if i, _ := slices.BinarySearch(r.snapshots, version); i < len(r.snapshots) {
			return r.snapshots[i]
		}
	}
	return max(version, r.historyStart)
}

func (r *readers) oldest() Version { return r.first(0) }
