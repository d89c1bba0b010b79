package lsm

import (
	"bytes"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/internal/oplog"
)

// TreeSpec describes a tree.
type TreeSpec struct {
	// Name is unique in the DB, not empty, and valid UTF-8.
	Name string
	// Kind is a key of Options.Kinds, or empty for plain keys and values.
	Kind     string
	Settings []byte
	// History is how far back SnapshotAt can read.
	History time.Duration
	// The tree takes only keys in [Lower, Upper). An empty bound is no bound.
	Lower, Upper []byte
}

// Tree is one ordered keyspace of a DB.
type Tree struct {
	db   *DB
	id   oplog.TreeID
	span base.Span

	view     atomic.Pointer[view] // nil once the tree is gone
	state    atomic.Pointer[manifest.Tree]
	rules    atomic.Pointer[rules]
	runCount atomic.Int32
	leaving  atomic.Bool // from the start of a Detach; written with db.writeMu held
	// attachedAt is when the tree came from another DB, which knew nothing of this one's snapshots.
	attachedAt Version

	memtable *treeMemtable // of the active generation; guarded by db.writeMu
	deletes  uint          // guarded by db.writeMu
	_        [64]byte
	watches  []*watch // guarded by db.watchers.mu
	group    string
	treeMaintenance
}

// Name returns the tree's name.
func (t *Tree) Name() string { return t.state.Load().Name }

// Spec returns the tree's description.
func (t *Tree) Spec() TreeSpec {
	s := t.state.Load()
	return TreeSpec{
		Name: s.Name, Kind: s.Kind, Settings: bytes.Clone(s.Settings), History: s.History,
		Lower: bytes.Clone(s.Lower), Upper: bytes.Clone(s.Upper),
	}
}

func (t *Tree) goneError() error {
	if t.db.closed.Load() {
		return ErrClosed
	} else if t.leaving.Load() {
		return fmt.Errorf("%w: %q", ErrDetached, t.Name())
	}
	return fmt.Errorf("%w: %q", ErrTreeGone, t.Name())
}

// Set stores value under key.
func (t *Tree) Set(key, value []byte) error { return t.write(base.KindSet, key, value) }

// Merge combines value with key's value, by the tree's Behavior.Merge.
func (t *Tree) Merge(key, value []byte) error { return t.write(base.KindMerge, key, value) }

// Delete removes key, if it is there.
func (t *Tree) Delete(key []byte) error { return t.write(base.KindDelete, key, nil) }

// DeleteRange removes the keys in [start, end). It costs about two Sets,
// however many keys there are, and one more for each recent range delete that
// it overlaps. Deleting ever further from the same start has no such cost.
func (t *Tree) DeleteRange(start, end []byte) error { return t.write(base.KindDeleteRange, start, end) }

func (t *Tree) write(kind base.Kind, key, value []byte) error {
	b := t.db.NewBatch()
	b.add(t, kind, key, value)
	return b.Commit()
}

// Get returns key's value, which the caller owns, or ErrNotFound.
func (t *Tree) Get(key []byte) ([]byte, error) { return t.get(nil, key, nil, true) }

// AppendGet appends key's value to dst. With room in dst it does not allocate.
// On an error it returns dst as it was.
func (t *Tree) AppendGet(dst, key []byte) ([]byte, error) { return t.get(dst, key, nil, true) }

// Has reports whether key exists, without loading a large value.
func (t *Tree) Has(key []byte) (bool, error) { return t.has(key, nil) }
