package memtable

import (
	"bytes"

	ordered "github.com/google/btree"

	"github.com/stele/stele/internal/base"
)

// A delete adds a version to every range that it covers, so deletes that cover
// each other, such as those of all that is older than now, would be quadratic.
// One that covers manyBounds is therefore remembered as a sweep, within which a
// later one need only delete what has been written since.
const manyBounds = 16

// sweep is a span in which all that was below a version is deleted. Its keys lie in the arena.
type sweep struct {
	base.Span
	version base.Version
}

// sweepTree has sweeps that do not overlap, in the order of their ends.
type sweepTree = ordered.BTreeG[sweep]

// DeleteRange records that [start, end) is deleted at version. It may leave out
// keys that an earlier call has deleted, and that have had no write since.
func (t *Table) DeleteRange(start, end []byte, version base.Version) {
	span := base.Span{Lower: t.addBound(start), Upper: t.addBound(end)}
	it := t.Ranges()
	if it.SeekGE(start); !it.stepsWithin(manyBounds, end) {
		t.pushVersion(span, version)
		return
	}
	if t.sweeps == nil {
		t.sweeps = ordered.NewG(16, func(a, b sweep) bool { return bytes.Compare(a.Upper, b.Upper) < 0 })
	}
	rest := span
	for _, old := range t.takeSweeps(span) {
		t.pushVersion(base.Span{Lower: rest.Lower, Upper: old.Lower}, version)
		t.deleteAgain(old, version)
		rest.Lower = old.Upper
	}
	t.pushVersion(rest, version)
	t.sweeps.ReplaceOrInsert(sweep{span, version})
}

// stepsWithin moves on by some keys, and reports whether it is still below end.
func (it *Iter) stepsWithin(steps int, end []byte) bool {
	for range steps {
		if !it.Next() || bytes.Compare(it.Key, end) >= 0 {
			return false
		}
	}
	return true
}

// takeSweeps removes the parts of sweeps that lie in span, and returns them in order.
func (t *Table) takeSweeps(span base.Span) (taken []sweep) {
	t.sweeps.AscendGreaterOrEqual(sweep{Span: base.Span{Upper: span.Lower}}, func(s sweep) bool {
		if s.Overlaps(span) {
			taken = append(taken, s)
		}
		return bytes.Compare(s.Upper, span.Upper) < 0
	})
	for i, s := range taken {
		t.sweeps.Delete(s)
		for _, left := range []base.Span{{Lower: s.Lower, Upper: span.Lower}, {Lower: span.Upper, Upper: s.Upper}} {
			if bytes.Compare(left.Lower, left.Upper) < 0 {
				t.sweeps.ReplaceOrInsert(sweep{left, s.version})
			}
		}
		taken[i].Span = s.Intersect(span)
	}
	return taken
}

// deleteAgain deletes the keys written since the sweep one by one, or all of it if that takes less.
func (t *Table) deleteAgain(s sweep, version base.Version) {
	const costOfKey = 3 // two bounds and a version
	root, bounds := at[node](t.points.root.Load()), t.Ranges()
	bounds.SeekGE(s.Lower)
	var written [][]byte
	if root != nil && !root.eachFrom(s, func(key []byte) bool {
		written = append(written, key)
		return bounds.stepsWithin(costOfKey, s.Upper)
	}) {
		t.pushVersion(s.Span, version)
		return
	}
	for _, key := range written {
		t.pushVersion(base.Span{Lower: t.addBound(key), Upper: t.addBound(base.Successor(key))}, version)
	}
}

// eachFrom visits the keys of a sweep that it does not hide, which includes
// those of its own version. Only the writer may call it.
func (n *node) eachFrom(s sweep, visit func(key []byte) bool) bool {
	if n.newest < s.version {
		return true
	}
	i, count := n.slotFrom(s.Lower), int(n.count.Load())
	if n.isLeaf {
		for ; i < count && s.EndsAfter(n.record(i).key()); i++ {
			if r := n.record(i); r.version >= s.version && !visit(r.key()) {
				return false
			}
		}
		return true
	}
	for first := i; i <= count && (i == first || s.EndsAfter(n.record(i-1).key())); i++ {
		if !n.child(i).eachFrom(s, visit) {
			return false
		}
		s.Lower = nil
	}
	return true
}

// pushVersion deletes a span whose two ends are bounds.
func (t *Table) pushVersion(span base.Span, version base.Version) {
	it := t.Ranges()
	for it.SeekGE(span.Lower); !bytes.Equal(it.Key, span.Upper) && it.Next(); {
		if it.Version != version {
			it.leaf.push(it.index, t.arena.newRecord(it.Key, nil, version, base.KindDelete))
		}
	}
}

// addBound cuts the range that holds key in two, both with its versions. It returns the arena's copy of key.
func (t *Table) addBound(key []byte) []byte {
	it := t.Ranges()
	found := it.SeekGE(key)
	if found && bytes.Equal(it.Key, key) {
		return it.Key
	}
	r := t.arena.newRecord(key, nil, 0, base.KindDelete)
	if found {
		r.version, r.older = it.current.version, it.current.older
	}
	t.ranges.add(t.arena, r, nil)
	return r.key()
}
