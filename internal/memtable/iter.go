package memtable

import (
	"unsafe"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/offheap"
)

// Iter walks keys in order, starting on each at its newest version. The slices
// of Entry live as long as the arena.
type Iter struct {
	base.Entry
	tree    *btree
	current *record
	leaf    *node
	stamp   uint32 // of leaf, when index was right
	index   int
}

// target says which leaf a descent looks for.
type target uint8

const (
	atKey    target = iota // the leaf where key belongs
	belowKey               // the leaf of the greatest key below key
	lastKey
)

// descend stops on the first slot of the target leaf that is >= key.
func (it *Iter) descend(key []byte, want target) (found bool) {
restart:
	for {
		root := it.tree.root.Load()
		n := at[node](root)
		stamp := n.settled()
		if it.tree.root.Load() != root {
			continue
		}
		for {
			i := int(n.count.Load())
			if want != lastKey {
				i, found = n.search(key)
			}
			if n.isLeaf {
				it.leaf, it.stamp, it.index = n, stamp, i
				return found
			}
			if found && want == atKey {
				i++
			}
			child := n.child(i)
			if n.stamp.Load() != stamp {
				continue restart
			}
			child.prefetch()
			childStamp := child.settled()
			if n.stamp.Load() != stamp {
				continue restart
			}
			n, stamp = child, childStamp
		}
	}
}

// land reads the slot at index, or the next leaf's first if index is past the
// end. It is not sure of its answer if the writer got in the way.
func (it *Iter) land() (valid, sure bool) {
	for it.index >= int(it.leaf.count.Load()) {
		next := at[node](it.leaf.next.Load())
		if sure = it.leaf.stamp.Load() == it.stamp; !sure || next == nil {
			return false, sure
		}
		it.leaf, it.stamp, it.index = next, next.settled(), 0
	}
	var r *record
	if it.index >= 0 {
		r = it.leaf.record(it.index)
	}
	if sure = it.leaf.stamp.Load() == it.stamp; !sure || r == nil {
		return false, sure
	}
	it.Key = r.key()
	it.show(r)
	return true, true
}

func (it *Iter) show(r *record) {
	it.current = r
	it.Value, it.Version, it.Kind = r.value(), r.version, base.Kind(r.valueInfo&3)
}

// seek lands near key: stepping by ifFound slots if it is there, else by ifMissing.
func (it *Iter) seek(key []byte, want target, ifFound, ifMissing int) bool {
	for it.tree.root.Load() != 0 {
		if it.descend(key, want) {
			it.index += ifFound
		} else {
			it.index += ifMissing
		}
		if valid, sure := it.land(); sure {
			return valid
		}
	}
	return false
}

// SeekGE moves to the first key >= key.
func (it *Iter) SeekGE(key []byte) bool { return it.seek(key, atKey, 0, 0) }

// SeekLT moves to the last key < key.
func (it *Iter) SeekLT(key []byte) bool { return it.seek(key, belowKey, -1, -1) }

// Last moves to the last key.
func (it *Iter) Last() bool { return it.seek(nil, lastKey, -1, -1) }

// Next moves to the next key.
func (it *Iter) Next() bool {
	it.index++
	it.lookAhead()
	if valid, sure := it.land(); sure {
		return valid
	}
	return it.seek(it.Key, atKey, 1, 0)
}

// Prev moves to the previous key.
func (it *Iter) Prev() bool {
	it.index--
	if valid, _ := it.land(); valid {
		return true
	}
	return it.SeekLT(it.Key)
}

// Older moves to the next older version of the key, if there is one.
func (it *Iter) Older() bool {
	if it.current.older == 0 {
		return false
	}
	it.show(at[record](it.current.older))
	return true
}

// lookAhead starts loading a record that a scan is about to reach, guessing
// that it has the size of the current one.
func (it *Iter) lookAhead() {
	const distance, maxSize = 6, 512
	n, i := it.leaf, it.index+distance
	if count := int(n.count.Load()); i >= count {
		if n, i = at[node](n.next.Load()), i-count; n == nil {
			return
		}
	} else if i+distance == count {
		at[node](n.next.Load()).prefetch()
	}
	offheap.PrefetchAt(unsafe.Pointer(n.record(i)), min(recordSize+len(it.Key)+len(it.Value), maxSize))
}
