package lsm

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/sstable"
)

// IterOptions narrow an iterator. They are copied.
type IterOptions struct {
	// Lower and Upper keep it to [Lower, Upper). An empty bound is no bound.
	Lower, Upper []byte
	// Prefix keeps it to the keys that start so. If that includes a whole
	// Behavior.Prefix, files without it are not searched.
	Prefix []byte
	// Context, if set, can end a move that is passing many deleted keys.
	Context context.Context
}

// Iter reads a tree as of the moment it was made. Each move reports whether it
// is on a key; when it is not, Err or Close tells the end from a failure. From
// before the first key Next goes to it, and from after the last Prev does; a
// new Iter is at both. An open Iter keeps its memtables and files alive, so
// close it promptly.
type Iter struct {
	key, value []byte
	c          *cursor // nil once closed or failed
	valid      bool
	unloaded   bool // value is a reference to a large one
	err        error
}

// cursor is the reusable part of an Iter.
type cursor struct {
	merger
	resolver resolver
	tree     *Tree
	view     heldView
	ctx      context.Context
	snapshot *Snapshot    // may be nil
	closed   *atomic.Bool // the DB's
	// lead, if set, is the top source, and alone decides the keys before limit, in the direction of travel.
	lead  *source
	limit []byte
	floor Version // of the range delete that covers them
	seeks int
	// Space for the bounds and for the key of a seek.
	lower, upper, target []byte
	// waste is the long stretches of dead entries, and deadKeys a sample of all dead keys.
	waste, deadKeys wasteTracker
	deadCount       uint
	skipped         int64 // dead keys passed
	stretch         stretch
	loans           loans
}

var cursors = sync.Pool{New: func() any { return new(cursor) }}

// NewIter returns an iterator over the tree as it is now. If it cannot be made,
// Err says so at once.
func (t *Tree) NewIter(opts IterOptions) *Iter {
	it := &Iter{}
	it.open(t, nil, &opts)
	return it
}

func (it *Iter) open(t *Tree, s *Snapshot, opts *IterOptions) {
	v, at, err := t.acquireAt(s, iteratorHold)
	if it.err = err; err != nil {
		return
	}
	c := cursors.Get().(*cursor)
	c.tree, c.view, c.ctx, c.at, c.resolver.at = t, v, opts.Context, at, at
	c.closed, c.snapshot = &t.db.closed, s
	span := base.Span{Lower: opts.Lower, Upper: opts.Upper}
	if n := len(opts.Prefix); n > 0 {
		if v.rules.Prefix != nil {
			// A prefix is complete if a further byte does not lengthen it.
			c.target = append(append(c.target[:0], opts.Prefix...), 0xff)
			if prefix := v.rules.prefix(c.target); len(prefix) <= n && len(v.rules.prefix(c.target[:n])) == len(prefix) {
				c.hash, c.filtered = sstable.Hash(prefix), true
			}
		}
		c.target = base.AppendPrefixEnd(c.target[:0], opts.Prefix)
		span = span.Intersect(base.Span{Lower: opts.Prefix, Upper: c.target})
	}
	c.lower, c.upper = append(c.lower[:0], span.Lower...), append(c.upper[:0], span.Upper...)
	c.span = base.Span{Lower: c.lower, Upper: c.upper}
	c.add(v.memtables, v.runs)
	it.c = c
}

// Valid reports whether the iterator is on a key.
func (it *Iter) Valid() bool { return it.valid }

// Key returns the current key. The iterator owns it and may overwrite it on the
// next move, so copy it to keep it.
func (it *Iter) Key() []byte {
	if scribbling && it.c != nil {
		return it.c.loans.lend(it.key)
	}
	return it.key
}

// Value returns the current value, which is owned like the key. A large value
// is read only now; if that fails it is nil, and the iterator stops with the error.
func (it *Iter) Value() []byte {
	if it.unloaded {
		it.load()
	}
	if scribbling && it.c != nil {
		return it.c.loans.lend(it.value)
	}
	return it.value
}

// ValueSize returns the length of the current value without reading it.
func (it *Iter) ValueSize() int {
	if it.unloaded {
		r := &it.c.resolver
		_, ref, _ := r.large.parseValueRef(r.value) // Value reports a malformed one
		return ref.Size
	}
	return len(it.value)
}

func (it *Iter) load() {
	r := &it.c.resolver
	err := r.load()
	if it.value, it.unloaded = r.value, false; err != nil {
		// The caller may still be using the key.
		it.value, it.valid, it.err, it.c.err = nil, false, err, err
	}
}

// CacheMisses counts the blocks that the open iterator has read from files.
func (it *Iter) CacheMisses() (n int) {
	for i := 0; it.c != nil && i < len(it.c.sources); i++ {
		n += it.c.sources[i].table.Misses
	}
	return n
}

// Err returns the error that stopped the iterator, if any.
func (it *Iter) Err() error { return it.err }

// Close releases the iterator and returns the first error that it met. It may
// be called again.
func (it *Iter) Close() error {
	if c := it.c; c != nil {
		c.snapshot.noteMisses(it.CacheMisses())
		c.snapshot = nil
		c.reportSeeks()
		c.waste.report(c.tree, c.view.view)
		if c.skipped > 0 {
			c.tree.noteDeadKeys(c.view.view, &c.deadKeys)
			c.tree.db.counters.skipped.Add(c.skipped)
			c.skipped = 0
		}
		if scribbling {
			c.loans.recall()
		}
		c.close()
		c.resolver.close()
		c.view.release()
		c.tree, c.view, c.ctx, c.closed, c.limit = nil, heldView{}, nil, nil, nil
		cursors.Put(c)
	}
	*it = Iter{err: it.err}
	return it.err
}

// First moves to the first key.
func (it *Iter) First() bool { return it.SeekGE(nil) }

// Last moves to the last key.
func (it *Iter) Last() bool { return it.usable() && it.seek(it.c.upper, true) }

// SeekGE moves to the first key >= key.
func (it *Iter) SeekGE(key []byte) bool {
	if !it.usable() {
		return false
	} else if len(it.c.lower) > 0 && bytes.Compare(key, it.c.lower) < 0 {
		key = it.c.lower
	}
	return it.seek(key, false)
}

// SeekLT moves to the last key < key.
func (it *Iter) SeekLT(key []byte) bool {
	switch {
	case !it.usable():
		return false
	case len(key) == 0:
		it.c.backward, it.c.seeks = true, it.c.seeks+1
		return it.settle(false)
	case !it.c.span.EndsAfter(key):
		key = it.c.upper
	}
	return it.seek(key, true)
}

// Next moves to the next key.
func (it *Iter) Next() bool {
	c := it.c
	if !it.valid || c.backward || c.closed.Load() {
		return it.turnForward()
	}
	// Most steps stay in one block of one table, and need none of the layers between.
	s := c.lead
	if s == nil || !s.table.Step() {
		return it.settle(c.advance())
	}
	e := &s.table.Entry
	if e.Kind != base.KindSet || e.Version > c.at || e.Version < c.floor || len(c.limit) > 0 && bytes.Compare(e.Key, c.limit) >= 0 {
		c.place(0, true)
		return it.settle(true)
	}
	it.key, it.value, it.unloaded = e.Key, e.Value, false
	return true
}

// turnForward is Next for an iterator that is not already moving that way.
func (it *Iter) turnForward() bool {
	switch {
	case !it.usable():
		return false
	case it.valid:
		it.c.target = append(append(it.c.target[:0], it.key...), 0)
		return it.seek(it.c.target, false)
	default:
		return (it.c.backward || it.c.seeks == 0) && it.First()
	}
}

// Prev moves to the previous key.
func (it *Iter) Prev() bool {
	c := it.c
	if !it.valid || !c.backward || c.closed.Load() {
		return it.turnBack()
	}
	s := c.lead
	if s == nil || !s.table.StepBack() {
		return it.settle(c.advance())
	}
	e := &s.table.Entry
	if e.Kind != base.KindSet || e.Version > c.at || e.Version < c.floor || len(c.limit) > 0 && bytes.Compare(e.Key, c.limit) <= 0 {
		c.place(0, true)
		return it.settle(true)
	}
	it.key, it.value, it.unloaded = e.Key, e.Value, false
	return true
}

// turnBack is Prev for an iterator that is not already moving that way.
func (it *Iter) turnBack() bool {
	switch {
	case !it.usable():
		return false
	case it.valid:
		return it.SeekLT(it.key)
	default:
		return (!it.c.backward || it.c.seeks == 0) && it.Last()
	}
}

func (it *Iter) usable() bool {
	if it.err == nil && (it.c == nil || it.c.closed.Load()) {
		it.err = fmt.Errorf("the iterator or its store is %w", ErrClosed)
	}
	if it.err != nil {
		it.key, it.value, it.valid, it.unloaded = nil, nil, false, false
	}
	return it.err == nil
}

func (it *Iter) seek(key []byte, backward bool) bool {
	c := it.c
	if c.seeks++; c.seeks > seeksPerReport {
		c.reportSeeks()
		c.seeks = 1
	}
	c.target = append(c.target[:0], key...)
	return it.settle(c.seek(c.target, backward))
}

func (c *cursor) inBounds(key []byte) bool {
	if c.backward {
		return len(c.lower) == 0 || bytes.Compare(key, c.lower) >= 0
	}
	return len(c.upper) == 0 || bytes.Compare(key, c.upper) < 0
}

// settle stops on the merger's key if that is live, or else on the next that is.
func (it *Iter) settle(ok bool) bool {
	c := it.c
	if scribbling {
		c.loans.recall()
	}
	if c.lead = nil; ok && c.topIsLive() {
		top := c.top()
		it.key, it.value, it.valid, it.unloaded = top.entry.Key, top.entry.Value, true, top.entry.Kind == base.KindLarge
		if it.unloaded {
			c.resolver.value, c.resolver.large = it.value, top.slice.table
		} else if top.run != nil && !top.tied && !top.slice.isTrimmed() {
			c.follow(top)
		}
		return true
	}
	if it.valid = ok && c.findLive(); c.stretch.stepped > 0 {
		c.endStretch()
	}
	if it.key, it.value, it.unloaded, it.err = nil, nil, false, c.err; it.valid {
		it.key, it.value, it.unloaded = c.top().entry.Key, c.resolver.value, c.resolver.large != nil
	}
	return it.valid
}

// topIsLive reports whether the newest version of the merger's key is its value.
func (c *cursor) topIsLive() bool {
	e := c.top().entry
	if e.Kind != base.KindSet && e.Kind != base.KindLarge || e.Version > c.at || !c.inBounds(e.Key) {
		return false
	}
	if c.floor = 0; len(c.covers) > 0 {
		if cover := c.coverOf(e.Key); cover != nil {
			c.floor = cover.version
		}
	}
	return e.Version >= c.floor && c.err == nil
}

// follow makes top the lead, up to the next key at which anything else changes.
func (c *cursor) follow(top *source) {
	if c.backward {
		c.followBack(top)
		return
	}
	limit := base.Span{Upper: c.upper}
	if len(c.active) > 1 && limit.EndsAfter(c.active[1].entry.Key) {
		limit.Upper = c.active[1].entry.Key
	}
	for _, cover := range c.covers {
		if limit = limit.Intersect(base.Span{Upper: cover.edge}); cover.version > 0 {
			break // coverOf looked no further
		}
	}
	c.lead, c.limit = top, limit.Upper
}

func (c *cursor) followBack(top *source) {
	limit := base.Span{Lower: c.lower}
	if len(c.active) > 1 {
		limit = limit.Intersect(base.Span{Lower: c.active[1].entry.Key})
		if len(limit.Lower) == 0 {
			return // the empty key is another source's, and would mean no limit
		}
	}
	for _, cover := range c.covers {
		if limit = limit.Intersect(base.Span{Lower: cover.edge}); cover.version > 0 {
			break
		}
	}
	c.lead, c.limit = top, limit.Lower
}

func (c *cursor) findLive() bool {
	r := &c.resolver
	r.steps = 0
	for ok := true; ok && c.inBounds(c.top().entry.Key); {
		top := c.top()
		cover := c.coverOf(top.entry.Key)
		if r.begin(); cover != nil {
			if r.floor = cover.version; top.rank > cover.rank {
				c.noteDead(top, true)
				ok = c.skip(cover)
				continue
			}
		}
		visible := top.entry.Version <= c.at
		for i := 0; i >= 0 && !r.offer(c.active[i].entry, c.active[i].tableFile()); {
			i = c.older(i)
		}
		if c.err == nil {
			c.err = r.finish(top.entry.Key, c.view.rules)
		}
		if r.found || c.err != nil {
			c.noteSteps(top)
			return c.err == nil
		}
		c.noteDead(top, visible)
		ok = c.passDead()
	}
	return false
}

// noteDead counts a move past top's key, or past the deleted range that holds it.
func (c *cursor) noteDead(top *source, visible bool) {
	// Only what a compaction could remove counts as waste.
	if visible && top.section != sstable.History {
		c.resolver.steps++
		if c.deadCount++; c.deadCount%deadKeySample == 0 {
			c.deadKeys.note(top.entry.Key, deadKeySample)
		}
	}
	c.noteSteps(top)
	if c.skipped++; c.ctx != nil && c.err == nil {
		c.err = c.ctx.Err()
	}
}

func (c *cursor) noteSteps(top *source) {
	if r := &c.resolver; r.steps >= minWastedSteps {
		c.waste.note(top.entry.Key, r.steps)
		r.steps = 0
	}
}

// All moves from the first key to the last, yielding slices that the iterator
// owns. Check Err or Close afterwards.
func (it *Iter) All() iter.Seq2[[]byte, []byte] { return walk(it, it.First, it.Next) }

// Backward is All from the last key to the first.
func (it *Iter) Backward() iter.Seq2[[]byte, []byte] { return walk(it, it.Last, it.Prev) }

type position interface {
	Valid() bool
	Key() []byte
	Value() []byte
}

func walk(it position, start, step func() bool) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		for ok := start(); ok; ok = step() {
			if value := it.Value(); !it.Valid() || !yield(it.Key(), value) {
				return
			}
		}
	}
}

// Pair is a key and its value, valid until the loop that was given it goes on.
type Pair struct{ Key, Value []byte }

// All yields the pairs within opts in order, and a failure as its last step. It
// opens and closes its own iterator.
func (t *Tree) All(opts IterOptions) iter.Seq2[Pair, error] {
	return func(yield func(Pair, error) bool) {
		it := t.NewIter(opts)
		defer func() { _ = it.Close() }() // its error is Err
		for key, value := range it.All() {
			if !yield(Pair{Key: key, Value: value}, nil) {
				return
			}
		}
		if err := it.Err(); err != nil {
			yield(Pair{}, err)
		}
	}
}

// Prefix is All for the keys that start with prefix.
func (t *Tree) Prefix(prefix []byte) iter.Seq2[Pair, error] {
	return t.All(IterOptions{Prefix: prefix})
}
