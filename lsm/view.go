package lsm

import (
	"sync/atomic"

	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/internal/offheap"
)

// view is the memtables and files that make up a tree for a while. They never
// change, and it keeps them alive until its last holder releases it.
type view struct {
	files     *liveFiles
	state     *manifest.Tree
	rules     *rules
	memtables []*treeMemtable // newest first
	runs      []*run          // newest first
	since     Version         // when it was installed
	gaps      atomic.Pointer[gaps]
	// holds are counted on each processor apart, so that readers share no cache
	// line. Once the view is retired they only fall, and the last one frees it.
	holds          []holdCount
	retired, freed atomic.Bool
}

type holdCount struct {
	atomic.Int64
	_ [offheap.LineSize - 8]byte
}

// hold is a weight in a holdCount, chosen so that iterators can be counted.
type hold int64

const (
	plainHold    hold = 1
	iteratorHold hold = 1 << 32
)

// heldView is a view that stays whole until release.
type heldView struct {
	*view
	count  *holdCount
	weight hold
}

func (h heldView) release() {
	if h.count.Add(-int64(h.weight)); h.retired.Load() {
		h.freeIfUnheld()
	}
}

// filesOnly trades h for a view without its memtables, so that long work does
// not keep those in memory after their flush.
func (h heldView) filesOnly() heldView {
	defer h.release()
	v := &view{files: h.files, state: h.state, rules: h.rules, runs: h.runs, since: h.since, holds: make([]holdCount, 1)}
	v.holds[0].Store(int64(plainHold))
	v.retired.Store(true)
	v.files.hold(v)
	return heldView{view: v, count: &v.holds[0], weight: plainHold}
}

func (v *view) totalHolds() (total hold) {
	for i := range v.holds {
		total += hold(v.holds[i].Load())
	}
	return total
}

func (v *view) freeIfUnheld() {
	if v.totalHolds() == 0 && !v.freed.Swap(true) {
		for _, m := range v.memtables {
			m.generation.release()
		}
		v.files.letGo(v)
	}
}

func (v *view) iterators() int { return int(v.totalHolds() / iteratorHold) }

func (v *view) memtableBytes() (size int64) {
	for _, m := range v.memtables {
		size += m.size.Load()
	}
	return size
}

func (v *view) fileBytes() (size int64) {
	for _, r := range v.runs {
		size += r.size
	}
	return size
}

func (v *view) slices(yield func(*slice) bool) {
	for _, r := range v.runs {
		for i := range r.slices {
			if !yield(&r.slices[i]) {
				return
			}
		}
	}
}

// acquire holds the tree's view and returns a version for which it is complete:
// it has every commit up to it, and has compacted away nothing visible at it.
func (t *Tree) acquire(weight hold) (heldView, Version, error) {
	for {
		v := t.view.Load()
		if v == nil {
			return heldView{}, 0, t.goneError()
		}
		held := heldView{view: v, count: &v.holds[offheap.Stripe()], weight: weight}
		held.count.Add(int64(weight))
		version := t.db.lastVersion()
		if t.view.Load() == v {
			return held, version, nil
		}
		held.release()
	}
}

// setView replaces the tree's view; nil ends the tree. db.mu must be held.
func (t *Tree) setView(next *view) {
	files, old := t.db.files, t.view.Load()
	sameFiles := old != nil && next != nil && old.state == next.state
	if next != nil {
		if next.files, next.since = files, t.db.lastVersion(); sameFiles {
			next.runs = old.runs
		}
		if old != nil {
			next.inheritGaps(old)
		}
		next.holds = make([]holdCount, offheap.Stripes)
		for _, m := range next.memtables {
			m.generation.holds.Add(1)
		}
		if files.hold(next); !sameFiles {
			files.list(next, 1)
		}
		t.rules.Store(next.rules)
		t.runCount.Store(int32(len(next.runs)))
	}
	if t.view.Store(next); old != nil {
		if !sameFiles {
			files.list(old, -1)
		}
		old.retired.Store(true)
		old.freeIfUnheld()
	}
}
