package repair

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/internal/oplog"
	"github.com/stele/stele/internal/vfs"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/wal"
)

// SalvageReport is what Salvage copied and what it could not.
type SalvageReport struct {
	Trees   int   `json:"trees"`
	Entries int64 `json:"entries"` // from tables
	Commits int64 `json:"commits"` // from the log
	// Rebuilt says that the trees were pieced together without a whole manifest.
	Rebuilt bool `json:"rebuilt"`
	// Losses is complete: every key outside them reads as it did.
	Losses []Loss `json:"losses"`
}

// Loss is keys that may be missing or wrong in a salvaged store.
type Loss struct {
	// Anywhere stands for every key of every tree.
	Anywhere bool   `json:"anywhere"`
	Tree     string `json:"tree"`
	// The keys are in [Lower, Upper). An empty bound is no bound.
	Lower []byte `json:"lower"`
	Upper []byte `json:"upper"`
	// Resurfaced says that overwritten or deleted values may be back.
	Resurfaced bool   `json:"resurfaced"`
	Cause      Damage `json:"cause"`
}

func (l Loss) String() string {
	keys, effect := "any key of any tree", "may be missing"
	if !l.Anywhere {
		keys = fmt.Sprintf("tree %q, keys %s,", l.Tree, spanText(base.Span{Lower: l.Lower, Upper: l.Upper}))
	}
	if l.Resurfaced {
		effect += " or have an older value"
	}
	return fmt.Sprintf("%s %s: %v", keys, effect, l.Cause.Err())
}

// Salvage makes dir, which must be new or empty, a store with all that can be
// read of the one in from, which it does not change. The new store has the
// present values and no history. Options.Kinds must have every tree's kind.
func Salvage(ctx context.Context, from, dir string, opts Options) (*SalvageReport, error) {
	s := &salvager{ctx: ctx, opts: &opts, SalvageReport: SalvageReport{Losses: []Loss{}}}
	var err error
	if s.from, err = openStore(opts.disk(), from); err != nil {
		return nil, err
	}
	defer s.from.close()
	if err := s.survey(); err != nil {
		return nil, err
	}
	for _, t := range s.trees {
		behavior, err := opts.behavior(&t.Tree)
		if err != nil {
			return nil, fmt.Errorf("%w: tree %q cannot be written: %w", lsm.ErrInvalid, t.Name, err)
		}
		t.merges = behavior.Merge != nil
	}
	target, err := openTarget(opts.disk(), dir, manifest.UnfinishedMark)
	if err != nil {
		return nil, err
	}
	defer target.close()
	if err := s.fill(target); err != nil {
		return nil, err
	}
	if err := forgetHistory(target); err != nil {
		return nil, err
	}
	return &s.SalvageReport, target.finish()
}

// salvager replays a damaged store, oldest data first, into a new one.
type salvager struct {
	SalvageReport
	ctx   context.Context
	opts  *Options
	from  *directory
	state *manifest.State
	trees map[oplog.TreeID]*sourceTree

	logged base.Version // of the last commit copied from the log
	db     *lsm.DB
	batch  *lsm.Batch
	err    error // why it cannot go on
}

func (s *salvager) fill(target *directory) (err error) {
	if err := errors.Join(target.Delete(manifest.FileName), target.prune(&manifest.State{})); err != nil {
		return err
	}
	// Versions go on from the old store's, whatever the clock says.
	last := s.state.LastVersion.Time()
	s.db, err = lsm.Open(target.path, lsm.Options{
		NoSync: true, CacheSize: cacheSize, Kinds: withoutExpiry(s.opts.Kinds), FS: ownDirectory{target.disk},
		Clock: func() time.Time { return slices.MaxFunc([]time.Time{time.Now(), last}, time.Time.Compare) },
	})
	if err != nil {
		return err
	}
	s.batch = s.db.NewBatch()
	trees := make([]*sourceTree, 0, len(s.trees))
	for _, id := range slices.Sorted(maps.Keys(s.trees)) {
		trees = append(trees, s.trees[id])
	}
	s.createTrees(trees)
	s.copyTables(trees)
	s.copyLog()
	s.commit()
	s.batch.Discard()
	s.Trees = len(s.trees)
	return errors.Join(s.err, s.db.Close())
}

// ownDirectory is the disk as the new store sees it: Salvage holds the lock, and
// the mark is meant for everyone else.
type ownDirectory struct{ vfs.FS }

func (ownDirectory) Lock(string, bool) (io.Closer, error) { return io.NopCloser(nil), nil }

func (d ownDirectory) List(dir string) ([]string, error) {
	names, err := d.FS.List(dir)
	return slices.DeleteFunc(names, func(name string) bool { return name == manifest.UnfinishedMark }), err
}

// withoutExpiry keeps a compaction from judging keys whose newer deletes and
// operands have not been copied yet.
func withoutExpiry(kinds map[string]lsm.Kind) map[string]lsm.Kind {
	stripped := map[string]lsm.Kind{}
	for name, kind := range kinds {
		stripped[name] = func(settings []byte) (lsm.Behavior, error) {
			behavior, err := kind(settings)
			behavior.Expiry = nil
			return behavior, err
		}
	}
	return stripped
}

// forgetHistory makes reads of the past fail rather than see a half-copied store.
func forgetHistory(d *directory) error {
	state, err := manifest.Load(d.disk, d.path)
	if err != nil {
		return err
	}
	for _, t := range state.Trees {
		t.Horizon = state.LastVersion
	}
	return manifest.Write(d.disk, d.path, state)
}

// createTrees takes the default tree first.
func (s *salvager) createTrees(trees []*sourceTree) {
	trees[0].copy = s.db.DefaultTree()
	var specs []lsm.TreeSpec
	for _, t := range trees[1:] {
		specs = append(specs, lsm.TreeSpec{Name: t.Name, Kind: t.Kind, Settings: t.Settings, History: t.History, Lower: t.Lower, Upper: t.Upper})
	}
	var created []*lsm.Tree
	created, s.err = s.db.CreateTrees(specs...)
	for i, tree := range created {
		trees[i+1].copy = tree
	}
}

func (s *salvager) loseAnything(cause Damage) {
	s.Losses = append(s.Losses, Loss{Anywhere: true, Resurfaced: true, Cause: cause})
}

// write adds an operation to the batch. It reports false if t cannot take it.
func (s *salvager) write(t *sourceTree, kind base.Kind, key, value []byte) bool {
	const batchSize = 1 << 20
	switch {
	case s.err != nil:
	case kind == base.KindDeleteRange:
		if len(value) == 0 || len(value) > lsm.MaxKeySize+1 || len(key) > lsm.MaxKeySize+1 {
			return false
		} else if !(base.Span{Lower: key, Upper: value}).IsEmpty() {
			s.batch.DeleteRangeIn(t.copy, key, value)
		}
	case !t.Contains(key) || len(key) > lsm.MaxKeySize || len(value) > lsm.MaxValueSize || kind == base.KindMerge && !t.merges:
		return false
	case kind == base.KindSet:
		s.batch.SetIn(t.copy, key, value)
	case kind == base.KindMerge:
		s.batch.MergeIn(t.copy, key, value)
	default:
		s.batch.DeleteIn(t.copy, key)
	}
	if s.batch.Size() >= batchSize {
		s.commit()
	}
	return true
}

func (s *salvager) commit() {
	if s.err == nil {
		s.err = errors.Join(s.ctx.Err(), s.batch.Commit())
		s.batch = s.db.NewBatch()
	}
}

// copyLog copies the commits that recovery would, or, if the log is damaged,
// every commit that is intact.
func (s *salvager) copyLog() {
	if s.err != nil || !s.Rebuilt && s.state.Log == nil {
		return
	}
	if !s.Rebuilt {
		err := s.from.replay(s.state, s.copyCommit)
		if err == nil || s.err != nil {
			return
		}
		s.noteLogFailure(s.from.logPath(s.state), err)
	}
	for _, path := range s.logPaths() {
		if err := wal.Scan(s.from.disk, path, s.copyCommit); err != nil && s.err == nil {
			s.noteLogFailure(path, err)
		}
	}
}

func (s *salvager) noteLogFailure(path string, err error) {
	if isRefusal(err) {
		s.err = err
	} else {
		s.loseAnything(asDamage(path, err))
	}
}

// copyCommit skips what has been copied already, from a table or from the log.
func (s *salvager) copyCommit(r wal.Record) error {
	version, ok := parseCommit(r.Payload)
	if !ok || version <= s.logged {
		return s.err
	}
	s.logged, s.Commits = version, s.Commits+1
	for ops := oplog.NewReader(r.Payload); ops.Next() && s.err == nil; {
		t := s.trees[ops.Tree]
		if t == nil && s.Rebuilt { // otherwise it has been dropped
			t = &sourceTree{Tree: manifest.Tree{Name: fmt.Sprintf("#%d", ops.Tree)}}
			t.copy, s.err = s.db.CreateTree(lsm.TreeSpec{Name: t.Name})
			s.trees[ops.Tree] = t
		}
		if t != nil && version > t.flushed && !s.write(t, ops.Kind, ops.Key, ops.Value) {
			s.lose(t, only(ops.Key), true, Damage{File: r.File, Offset: r.Offset, Reason: "the operation does not suit its tree"})
		}
	}
	return s.err
}
