package memtable

import (
	"bytes"

	"github.com/stele/stele/internal/base"
)

// innerSlack rounds up the version of an inner node by about a millisecond, so
// that the writer seldom stores to a cache line that every reader loads.
const innerSlack = 1<<20 - 1

// noteVersion raises the newest version of leaf n and of the nodes above it.
func (n *node) noteVersion(version base.Version) {
	n.newest = max(n.newest, version)
	for p := at[node](n.parent); p != nil && p.newest < version; p = at[node](p.parent) {
		p.newest = version | innerSlack
	}
}

// HasPointAbove reports whether a key in span was set, merged or deleted above
// a version. It passes over the nodes that have not been written since.
func (t *Table) HasPointAbove(span base.Span, since base.Version) bool {
	return t.points.hasAbove(span, since)
}

// HasRangeAbove is HasPointAbove for the range deletes that overlap span.
func (t *Table) HasRangeAbove(span base.Span, since base.Version) bool {
	if !t.HasRanges() {
		return false
	}
	it := t.Ranges()
	// A bound's versions cover the keys below it.
	return len(span.Upper) > 0 && it.SeekGE(span.Upper) && it.Version > since ||
		t.ranges.hasAbove(base.Span{Lower: base.Successor(span.Lower), Upper: span.Upper}, since)
}

func (t *btree) hasAbove(span base.Span, since base.Version) bool {
	for root := t.root.Load(); root != 0; root = t.root.Load() {
		if found := at[node](root).hasAbove(span, since); found || t.root.Load() == root {
			return found
		}
	}
	return false
}

// hasAbove may miss the keys that a split moves out of n. That changes the
// stamp of its parent, which then asks again.
func (n *node) hasAbove(span base.Span, since base.Version) bool {
	for {
		stamp := n.settled()
		if n.loadNewest() > since && n.slotsHaveAbove(span, since, stamp) {
			return true
		} else if n.stamp.Load() == stamp {
			return false
		}
	}
}

// slotFrom returns the first key or child that is not below lower, which must be empty or belong in n.
func (n *node) slotFrom(lower []byte) (i int) {
	if len(lower) > 0 && n.isLeaf {
		i, _ = n.search(lower)
	} else if len(lower) > 0 {
		i = n.childFor(lower)
	}
	return i
}

func (n *node) slotsHaveAbove(span base.Span, since base.Version, stamp uint32) bool {
	count, i := int(n.count.Load()), n.slotFrom(span.Lower)
	if n.isLeaf {
		for ; i < count; i++ {
			if r := n.record(i); !span.EndsAfter(r.key()) {
				break
			} else if r.version > since && bytes.Compare(r.key(), span.Lower) >= 0 {
				return true
			}
		}
		return false
	}
	for first := i; i <= count && (i == first || span.EndsAfter(n.record(i-1).key())); i++ {
		child := n.child(i)
		if n.stamp.Load() != stamp {
			return false
		} else if child.hasAbove(span, since) {
			return true
		}
		span.Lower = nil
	}
	return false
}
