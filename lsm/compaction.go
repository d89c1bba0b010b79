package lsm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/manifest"
)

// compaction merges adjacent runs of a tree into the oldest of them. It goes
// through its span in steps of one output file and installs each, trimming the
// inputs as it goes, so it needs little spare space and can stop at any time.
type compaction struct {
	tree *Tree
	runs []manifest.RunID // newest first
	span base.Span        // what is left to do
	// thorough rewrites also the files and large values that could stay.
	thorough        bool
	manual, cleanup bool
}

// Compact flushes and then rewrites [start, end) into one run, which drops what
// is deleted, overwritten or expired. An empty bound is no bound.
func (t *Tree) Compact(start, end []byte) error {
	db := t.db
	c := &compaction{tree: t, span: base.Span{Lower: start, Upper: end}.Clone(), thorough: true, manual: true}
	if len(end) > 0 {
		if err := checkRange(start, end); err != nil {
			return err
		}
	}
	defer db.maintainInline()
	if err := cmp.Or(t.rules.Load().unknown, db.flushNow()); err != nil {
		return err
	}
	db.mu.Lock()
	t.manual++
	db.mu.Unlock()
	err := db.await(context.Background(), func() (bool, error) {
		v := t.view.Load()
		if v == nil {
			return false, t.goneError()
		} else if len(t.busy) > 0 {
			return false, nil
		}
		c.runs = runIDs(v.runs)
		db.claim(c)
		return true, nil
	})
	db.mu.Lock()
	t.manual--
	db.mu.Unlock()
	if err != nil {
		return err
	}
	defer db.files.sweep()
	return db.runCompaction(c)
}

func runIDs(runs []*run) (ids []manifest.RunID) {
	for _, r := range runs {
		ids = append(ids, r.ID)
	}
	return ids
}

// planCompaction returns the compaction that t needs, if any. db.mu must be held.
func (db *DB) planCompaction(t *Tree) *compaction {
	v := t.view.Load()
	if v == nil || v.rules.unknown != nil {
		return nil
	}
	if t.cleanup != nil && len(t.busy) == 0 && (t.cleanup.after <= db.flushed || len(v.memtables) == 0) {
		return &compaction{tree: t, runs: runIDs(v.runs), span: t.cleanup.span, cleanup: true}
	}
	if len(v.runs) == 0 {
		return nil
	}
	if len(t.busy) == 0 && t.scatterSteps.Load() >= gatherCost(v.runs) {
		t.scatterSteps.Store(0)
		return &compaction{tree: t, runs: runIDs(v.runs), thorough: true}
	}
	judge := db.judgeOf(v)
	stats := make([]runStats, len(v.runs))
	for i, r := range v.runs {
		stats[i] = judge.stats(r)
		stats[i].busy = slices.Contains(t.busy, r.ID) || slices.ContainsFunc(t.damaged, r.usesFile)
	}
	from, to := pick(stats, t.seekSteps.Load() >= mergeCost(v.runs))
	if from == to {
		return nil
	} else if to-from == len(v.runs) {
		t.seekSteps.Store(0)
	}
	return &compaction{tree: t, runs: runIDs(v.runs[from:to])}
}

// claim needs db.mu held.
func (db *DB) claim(c *compaction) {
	c.tree.busy = append(c.tree.busy, c.runs...)
	db.compactions++
}

func (db *DB) runCompaction(c *compaction) error {
	t := c.tree
	var err error
	var keysRead int64
	for done := false; !done && err == nil; {
		var keys int64
		done, keys, err = db.compactStep(c)
		keysRead += keys
	}
	isGone := errors.Is(err, ErrTreeGone) || errors.Is(err, ErrDetached)
	if errors.Is(err, ErrCorrupt) || errors.Is(err, ErrInvalid) || isGone {
		err = fmt.Errorf("compact tree %q: %w", t.Name(), err)
	} else {
		err = db.diskError(err)
	}

	db.mu.Lock()
	defer db.mu.Unlock()
	db.compactions--
	t.busy = slices.DeleteFunc(t.busy, func(id manifest.RunID) bool { return slices.Contains(c.runs, id) })
	if c.cleanup {
		// A cleanup that turned out large must earn its cost before the next.
		t.cleanup = nil
		t.wastedSteps.Store(-keysRead)
	}
	if damage, ok := errors.AsType[*CorruptError](err); ok && !slices.Contains(t.damaged, filepath.Base(damage.File)) {
		t.damaged = append(t.damaged, filepath.Base(damage.File))
	}
	interrupted := isGone || errors.Is(err, ErrClosed)
	if !interrupted {
		db.noteOutcome(&t.retry, "compaction", err, func() { db.markDue(t) })
	}
	if err == nil {
		db.counters.compactions.Add(1)
		db.markDue(t)
	} else if t.isDue && db.opts.InlineMaintenance {
		// Its own steps made it due, and nothing would pause between attempts.
		t.isDue, db.due = false, slices.DeleteFunc(db.due, func(due *Tree) bool { return due == t })
	}
	if db.schedule(); interrupted && !c.manual {
		return nil
	}
	return err
}

func (db *DB) compactStep(c *compaction) (done bool, keysRead int64, err error) {
	if err := db.writeError(); err != nil {
		return false, 0, err
	}
	v, _, err := c.tree.acquire(plainHold)
	if err != nil {
		return false, 0, err
	}
	if v.rules.Expiry == nil { // expiry must see what is newer than its input
		v = v.filesOnly()
	}
	defer v.release()
	defer db.files.startWriting()()
	owned := func(r *run) bool { return slices.Contains(c.runs, r.ID) }
	from := slices.IndexFunc(v.runs, owned)
	if c.span = c.span.Intersect(v.state.Span); from < 0 || c.span.IsEmpty() {
		return true, 0, nil
	}
	to := from
	for to < len(v.runs) && owned(v.runs[to]) {
		to++
	}
	inputs, judge := v.runs[from:to], db.judgeOf(v.view)
	plan := planStep(inputs, c.span, func(s *slice) bool {
		return !c.thorough && !c.cleanup && judge.canMove(s, to == len(v.runs))
	})
	var out rewritten
	finished := c.span
	if plan.hasRewrite {
		out, err = db.rewrite(&rewriteJob{
			tree: c.tree, view: v.view, readers: db.readersOf(v.view), span: plan.rewrite, sizeLimit: judge.fileSize,
			newer: v.runs[:from], runs: inputs, older: v.runs[to:],
			movesValues: func(f *valueFile) bool { return c.thorough || isSparse(f) || f.Size < judge.smallValueFile },
		})
		if err != nil {
			return false, 0, err
		}
		finished.Upper = out.end
	}
	if err := db.installStep(c, inputs, finished, plan.moves, &out); err != nil {
		db.discard(&out)
		return false, 0, err
	}
	db.counters.compacted.Add(out.bytes)
	c.span.Lower = finished.Upper
	return len(finished.Upper) == 0, out.keysRead, nil
}

// installStep replaces the finished span of the inputs by the moved slices and the output.
func (db *DB) installStep(c *compaction, inputs []*run, finished base.Span, moves []*slice, out *rewritten) error {
	var merged []manifest.Slice
	for _, s := range moves {
		merged = append(merged, *s.Slice)
	}
	if out.slice != nil {
		merged = append(merged, *out.slice)
	}
	var replacements []manifest.Run
	var newestInput Version
	for i, r := range inputs {
		before, after, err := cutOut(r, finished)
		if err != nil {
			return err
		}
		for _, s := range r.within(finished) {
			newestInput = max(newestInput, s.Table.MaxVersion)
		}
		if i == len(inputs)-1 {
			before = append(before, merged...)
		}
		if kept := slices.Concat(before, after); len(kept) > 0 {
			replacements = append(replacements, manifest.Run{ID: r.ID, Slices: kept})
		}
	}

	db.editMu.Lock()
	defer db.editMu.Unlock()
	v, err := db.currentView(c.tree)
	if err != nil {
		return err
	}
	state := *v.state
	state.Horizon = max(state.Horizon, min(out.historyStart, newestInput))
	from := slices.IndexFunc(state.Runs, func(r manifest.Run) bool { return r.ID == inputs[0].ID })
	state.Runs = slices.Concat(state.Runs[:from], replacements, state.Runs[from+len(inputs):])
	_, err = db.install(&treeEdit{changed: []treeChange{{tree: c.tree, state: &state}}})
	return err
}
