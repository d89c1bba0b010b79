package lsm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/stele/stele/internal/filestore"
	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/internal/memtable"
	"github.com/stele/stele/internal/vfs"
	"github.com/stele/stele/wal"
)

// fileStore, commitLog and catalog are all that a running DB asks of storage.
type fileStore interface {
	// Create starts a file, which is durable by the time a catalog commit names it.
	Create(name string) (filestore.Writer, error)
	Open(name string) filestore.Reader
	Delete(name string) error
	List() ([]string, error)
	Path(name string) string
	OpenCount() int
	Close()
}

type commitLog interface {
	Append(frames [][]byte, sync bool) error
	Sync() error
	Rotate() (wal.Start, error)
	Truncate(wal.Start) error
	Size() int64
	Close()
}

type catalog interface {
	Commit(*manifest.Edit) error
	Size() int64
	Close()
}

// DB is an open store. Its locks are taken in the order in which they appear.
type DB struct {
	opts        Options
	dir         string
	disk        *vfs.Fallback
	dirLock     io.Closer
	files       *liveFiles
	arenas      *memtable.Pool
	defaultTree *Tree
	shared      *sharedState // nil on one machine
	closed      atomic.Bool
	stopped     atomic.Pointer[error] // why writes have ended for good
	// full is set while the active generation should be sealed but has not been.
	full atomic.Bool
	_    [64]byte

	// visible is the newest version that reads see.
	visible atomic.Uint64
	_       [64]byte

	groups commitGroups

	// treesMu is held to add, change or remove trees, and to keep that from happening.
	treesMu sync.Mutex

	// writeMu orders commits.
	writeMu  sync.Mutex
	log      commitLog // nil until recovery has made it
	active   *generation
	frames   [][]byte
	turns    uint64
	newLeads []lead // of the commits being applied

	watchers watchers

	// editMu is held from reading the trees' states until an edit of them is installed.
	editMu   sync.Mutex
	catalog  catalog // nil if the DB is read-only or shared
	progress manifest.Progress
	released bool

	// mu guards what follows, the trees' maintenance fields, and changes of view.
	mu      sync.Mutex
	changed sync.Cond // signalled when maintenance makes progress
	trees   map[string]*Tree
	members map[string][]*Tree // by group
	sealed  *generation        // being flushed
	maintenance

	snapshots   snapshotSet
	counters    counters
	readHelpers atomic.Int32
}

// Close flushes, so that the next Open has no log to replay, and releases the
// directory. It reports iterators and snapshots that were left open; those
// fail with ErrClosed from then on.
func (db *DB) Close() error {
	if db.closed.Swap(true) {
		return fmt.Errorf("store is already %w", ErrClosed)
	}
	db.stopMaintenance()
	db.writeMu.Lock()
	defer db.writeMu.Unlock()
	var err error
	if !db.opts.ReadOnly && !db.opts.InMemory && db.shared == nil {
		err = db.closeCleanly()
	}
	iterators, snapshots := db.files.openIterators(), db.snapshots.count()
	if iterators+snapshots > 0 {
		err = errors.Join(err, fmt.Errorf("%w: %d iterators and %d snapshots were still open", ErrInvalid, iterators, snapshots))
	}
	return errors.Join(err, db.release())
}

func (db *DB) closeCleanly() error {
	if err := db.stopError(); err != nil {
		return err
	}
	if err := db.flushAll(); err != nil {
		if db.log != nil {
			err = errors.Join(err, db.log.Sync())
		}
		return err
	}
	db.editMu.Lock()
	defer db.editMu.Unlock()
	edit := manifest.Edit{Progress: db.progress}
	edit.Log, edit.LastVersion = nil, db.lastVersion()
	if err := db.commitEdit(&edit, nil); err != nil {
		return err
	}
	db.log.Close()
	return db.removeStrays()
}

// release frees everything that no reader still uses.
func (db *DB) release() error {
	db.editMu.Lock() // an Attach or a Detach that raced Close is installed by now, or never is
	db.released = true
	db.editMu.Unlock()
	db.mu.Lock()
	for db.flushing { // a caller of Flush that raced Close
		db.changed.Wait()
	}
	db.files.close()
	for _, t := range db.trees {
		t.setView(nil)
	}
	db.arenas.Close()
	db.active.release()
	db.sealed.release()
	db.sealed = nil
	db.mu.Unlock()
	if db.log != nil {
		db.log.Close()
	}
	if db.catalog != nil {
		db.editMu.Lock()
		db.catalog.Close()
		db.editMu.Unlock()
	}
	return db.dirLock.Close()
}

// stopError returns why writes have ended for good, if they have.
func (db *DB) stopError() error {
	if err := db.stopped.Load(); err != nil {
		return *err
	}
	return nil
}

// writeError returns why no write can be accepted, if that is so.
func (db *DB) writeError() error {
	switch {
	case db.closed.Load():
		return ErrClosed
	case db.opts.ReadOnly:
		return errReadOnly
	default:
		return db.stopError()
	}
}

// diskError returns the error for a failed write. If the failure leaves it
// unknown what the disk holds, it also ends all writing. db.mu must not be held.
func (db *DB) diskError(err error) error {
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		err = storageError{err}
	}
	if !errors.Is(err, wal.ErrBroken) && !errors.Is(err, filestore.ErrSync) {
		return unavailable(err)
	}
	err = unavailable(err)
	if db.stopped.CompareAndSwap(nil, &err) {
		db.opts.Logger.Error("writes have stopped until the store is reopened", "dir", db.dir, "err", err)
		if db.wakeWaiters(); db.shared != nil && db.shared.OnStop != nil {
			db.shared.OnStop(err)
		}
	}
	return err
}

// ReadOnly reports whether the store was opened with Options.ReadOnly.
func (db *DB) ReadOnly() bool { return db.opts.ReadOnly }

// Kinds returns Options.Kinds.
func (db *DB) Kinds() map[string]Kind { return maps.Clone(db.opts.Kinds) }

// DefaultTree returns the tree that the DB's own reads and writes act on. It is
// of no kind and cannot be split or dropped.
func (db *DB) DefaultTree() *Tree { return db.defaultTree }

// Set is Tree.Set on the default tree.
func (db *DB) Set(key, value []byte) error { return db.defaultTree.Set(key, value) }

// Delete is Tree.Delete on the default tree.
func (db *DB) Delete(key []byte) error { return db.defaultTree.Delete(key) }

// DeleteRange is Tree.DeleteRange on the default tree.
func (db *DB) DeleteRange(start, end []byte) error { return db.defaultTree.DeleteRange(start, end) }

// Get is Tree.Get on the default tree.
func (db *DB) Get(key []byte) ([]byte, error) { return db.defaultTree.Get(key) }

// AppendGet is Tree.AppendGet on the default tree.
func (db *DB) AppendGet(dst, key []byte) ([]byte, error) { return db.defaultTree.AppendGet(dst, key) }

// Has is Tree.Has on the default tree.
func (db *DB) Has(key []byte) (bool, error) { return db.defaultTree.Has(key) }

// NewIter is Tree.NewIter on the default tree.
func (db *DB) NewIter(opts IterOptions) *Iter { return db.defaultTree.NewIter(opts) }

// All is Tree.All on the default tree.
func (db *DB) All(opts IterOptions) iter.Seq2[Pair, error] { return db.defaultTree.All(opts) }

// Prefix is Tree.Prefix on the default tree.
func (db *DB) Prefix(prefix []byte) iter.Seq2[Pair, error] { return db.defaultTree.Prefix(prefix) }

// Compact is Tree.Compact on the default tree.
func (db *DB) Compact(start, end []byte) error { return db.defaultTree.Compact(start, end) }

// EstimateSize is Tree.EstimateSize on the default tree.
func (db *DB) EstimateSize(start, end []byte) (int64, error) {
	return db.defaultTree.EstimateSize(start, end)
}
