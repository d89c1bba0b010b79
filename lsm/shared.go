package lsm

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/filestore"
	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/internal/oplog"
	"github.com/stele/stele/sstable"
	"github.com/stele/stele/wal"
)

// Shared is the storage of a DB that is one server of a cluster.
type Shared struct {
	// Incarnation is part of every new file's name. It is above zero, and no
	// other DB whose files can come to the same store ever has it.
	Incarnation uint64
	Files       SharedFiles
	Log         SharedLog
	// Commit makes an edit durable, for one caller at a time, and must not call
	// the DB. After wal.ErrBroken the outcome is unknown and writes end; after any
	// other error nothing has changed.
	Commit func(*manifest.GroupEdit) error
	// OnStop, if set, hears why writes have ended for good. It must not block.
	OnStop func(error)
	// MaxSegments is how many segments of the log start a flush, so that a
	// successor has at most about twice as many to read. Default 512.
	MaxSegments int
	// IdleFlush is how long without a commit starts a flush. Default a minute.
	IdleFlush time.Duration
}

// SharedFiles are immutable files that every server can read. The DB deletes
// none, since it cannot know who else uses them.
type SharedFiles interface {
	// Create starts a file, which is durable once it is finished.
	Create(name string) (filestore.Writer, error)
	Open(name string) filestore.Reader
	// Forget says that this server has no more use for a file.
	Forget(name string)
	Path(name string) string
}

// SharedLog is a log that another server can replay.
type SharedLog interface {
	// Append makes the payloads durable as the next segment, counting from zero.
	// Any error ends writing, with the outcome unknown.
	Append(payloads [][]byte) error
}

const (
	// maxSharedLog is the bytes of log that start a flush, whatever the memtables' size.
	maxSharedLog = 64 << 20
	// promiseLead is how far ahead versions are reserved for SnapshotAt. It is
	// shorter than a failover, so a successor's clock has passed it.
	promiseLead = Version(2 * time.Second)
)

var errShared = fmt.Errorf("%w: the store is one server's part of a cluster", ErrInvalid)

// OpenShared opens a DB with no trees on shared storage. Trees come by Attach or
// are created. Every commit is synced, the default tree takes no writes, and
// Close flushes nothing: what has not been detached is left for a replay.
func OpenShared(shared Shared, opts Options) (*DB, error) {
	if opts.ReadOnly || opts.InMemory || opts.NoSync {
		return nil, fmt.Errorf("%w: a cluster's store cannot be read-only, in memory or unsynced", ErrInvalid)
	} else if shared.Incarnation == 0 || shared.MaxSegments < 0 || shared.IdleFlush < 0 {
		return nil, fmt.Errorf("%w: the incarnation is zero, or a limit is negative", ErrInvalid)
	}
	opts.DirectReads, opts.BufferedWrites = false, true
	opts, err := opts.withDefaults()
	if err != nil {
		return nil, err
	}
	shared.MaxSegments, shared.IdleFlush = cmp.Or(shared.MaxSegments, 512), cmp.Or(shared.IdleFlush, time.Minute)
	db := newDB(shared.Files.Path(""), opts)
	db.shared = &sharedState{Shared: shared}
	db.log, db.dirLock = db.shared, io.NopCloser(nil)
	db.files = newLiveFiles(&db.opts, sharedFiles{shared.Files})
	db.files.incarnation, db.files.isShared = shared.Incarnation, true
	db.progress = manifest.Progress{Incarnation: shared.Incarnation, NextTree: defaultTreeID + 1, Log: &wal.Start{}}
	db.defaultTree = db.addTree(&manifest.Tree{ID: defaultTreeID}, &rules{unknown: fmt.Errorf("%w, and has no default tree", errShared)}, "")
	db.startJanitor()
	return db, nil
}

// sharedState is what only a DB on shared storage has. It is also its commitLog.
type sharedState struct {
	Shared
	segments atomic.Uint64 // written with db.writeMu held
	// Guarded by db.writeMu.
	sealedAt, patrolledAt uint64
	idle                  time.Duration
	payloads              [][]byte
	// promised is the highest version that a committed mark reserves for reads.
	// It is written with both db.writeMu and db.editMu held.
	promised Version
}

func (s *sharedState) Append(frames [][]byte, _ bool) error {
	s.payloads = s.payloads[:0]
	for _, frame := range frames {
		s.payloads = append(s.payloads, frame[wal.HeaderSize:])
	}
	defer clear(s.payloads)
	if err := s.Log.Append(s.payloads); err != nil {
		return fmt.Errorf("%w: %w", wal.ErrBroken, err)
	}
	s.segments.Add(1)
	return nil
}

func (s *sharedState) Rotate() (wal.Start, error) {
	s.sealedAt = s.segments.Load()
	return wal.Start{Position: wal.Position(s.sealedAt)}, nil
}

func (*sharedState) Sync() error              { return nil }
func (*sharedState) Truncate(wal.Start) error { return nil }
func (*sharedState) Size() int64              { return 0 }
func (*sharedState) Close()                   {}

// treeID returns the id of the nth tree that this incarnation makes. A tree keeps
// it on every server, so it is drawn from a range too wide for two to meet, far
// above those of one machine and exact in JSON.
func (s *sharedState) treeID(n oplog.TreeID) oplog.TreeID {
	const least = 1 << 51
	return oplog.TreeID(least + sstable.Hash(fmt.Appendf(nil, "%d/%d", s.Incarnation, n))%(2*least))
}

// isLong reports whether the log of g would make a failover slow.
func (s *sharedState) isLong(g *generation) bool {
	return s != nil && (g.logged >= maxSharedLog || s.segments.Load()-s.sealedAt >= uint64(s.MaxSegments))
}

// sealIfIdle is called each time that interval has passed.
func (db *DB) sealIfIdle(interval time.Duration) {
	s := db.shared
	if s == nil || !db.writeMu.TryLock() {
		return
	}
	defer db.writeMu.Unlock()
	if s.idle += interval; s.patrolledAt != s.segments.Load() {
		s.patrolledAt, s.idle = s.segments.Load(), 0
	}
	// A full generation may have found the flush busy, and no commit may follow.
	if (s.idle >= s.IdleFlush || db.full.Load()) && db.writeError() == nil {
		_ = db.seal() // a shared log's Rotate cannot fail
	}
}

// promise sees to it that no later owner of any group commits at or below
// version. db.writeMu must be held.
func (db *DB) promise(version Version) error {
	s := db.shared
	if err := db.writeError(); err != nil || version <= s.promised {
		return err // a commit of unknown outcome may lie below version
	}
	db.editMu.Lock()
	defer db.editMu.Unlock()
	before := s.promised
	s.promised = db.now() + promiseLead
	_, err := db.install(&treeEdit{})
	if err != nil {
		s.promised = before
	}
	return err
}

type sharedFiles struct{ SharedFiles }

func (f sharedFiles) Delete(name string) error { f.Forget(name); return nil }
func (sharedFiles) List() ([]string, error)    { return nil, errShared }
func (sharedFiles) OpenCount() int             { return 0 }
func (sharedFiles) Close()                     {}

// Floor returns a number below which every file and edit of this incarnation has
// been committed or abandoned.
func (db *DB) Floor() uint32 { return db.files.floor() }

// Group returns the name of the tree's group. See Behavior.Group.
func (t *Tree) Group() string { return t.group }

// GroupTrees returns the trees of a group, in order of name.
func (db *DB) GroupTrees(group string) []*Tree {
	db.mu.Lock()
	defer db.mu.Unlock()
	return slices.SortedFunc(slices.Values(db.members[group]), byName)
}

// commitGroups tells the cluster of e, after which the DB is at progress.
// db.editMu must be held.
func (db *DB) commitGroups(e *treeEdit, progress *manifest.Progress) error {
	defer db.files.startWriting()()
	version := db.lastVersion()
	edit := &manifest.GroupEdit{
		ID: db.files.newID(),
		Mark: manifest.LogMark{
			Segment: uint64(progress.Log.Position), Version: max(version, db.shared.promised), Written: db.shared.segments.Load(),
		},
	}
	trees := db.groupsAfter(e)
	for _, name := range slices.Sorted(maps.Keys(trees)) {
		change := manifest.GroupChange{Event: e.movement, Group: &manifest.Group{
			Name: name, Log: progress.Incarnation, Flushed: progress.LastVersion, Version: version,
			Trees: slices.SortedFunc(maps.Values(trees[name]), func(a, b *manifest.Tree) int { return cmp.Compare(a.Name, b.Name) }),
		}}
		if e.movement == manifest.Detached {
			change.Log, change.Flushed = 0, 0
		}
		edit.Groups = append(edit.Groups, change)
	}
	return db.shared.Commit(edit)
}

// groupsAfter returns the trees, by name, of each group that e touches.
func (db *DB) groupsAfter(e *treeEdit) map[string]map[string]*manifest.Tree {
	db.mu.Lock()
	defer db.mu.Unlock()
	groups := map[string]map[string]*manifest.Tree{}
	treesOf := func(group string) map[string]*manifest.Tree {
		if groups[group] == nil {
			groups[group] = map[string]*manifest.Tree{}
			for _, t := range db.members[group] {
				groups[group][t.Name()] = t.state.Load()
			}
		}
		return groups[group]
	}
	for _, group := range e.moved {
		treesOf(group)
	}
	for _, t := range e.removed {
		if e.movement != manifest.Detached {
			delete(treesOf(t.group), t.Name())
		}
	}
	for _, c := range e.changed {
		treesOf(c.tree.group)[c.state.Name] = c.state
	}
	for _, c := range e.added {
		treesOf(c.group)[c.state.Name] = c.state
	}
	return groups
}

func (f *liveFiles) newID() base.FileID {
	return base.FileID{Incarnation: f.incarnation, Counter: f.counter.Add(1)}
}

// startWriting holds the floor below the ids that are taken from now on, until
// the function that it returns is called.
func (f *liveFiles) startWriting() (done func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	first := f.counter.Load() + 1
	f.writing = append(f.writing, first)
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		i := slices.Index(f.writing, first)
		f.writing = slices.Delete(f.writing, i, i+1)
	}
}

func (f *liveFiles) floor() uint32 {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.writing) > 0 {
		return f.writing[0]
	}
	return f.counter.Load() + 1
}
