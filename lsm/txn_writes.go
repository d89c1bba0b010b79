package lsm

import (
	"bytes"

	"github.com/google/btree"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/oplog"
)

// ownWrites is the sum of a transaction's writes, for its own reads. The zero
// value is empty.
type ownWrites struct {
	// points has one operation for each key, newer than any range delete of it.
	// A merge there has nothing under it but the stored value.
	points  *btree.BTreeG[*oplog.Op]
	deleted deletedRanges
}

var ownDelete = &oplog.Op{Kind: base.KindDelete}

// add keeps op.
func (w *ownWrites) add(t *Tree, op *oplog.Op) (err error) {
	if w.points == nil {
		w.points = newOpTree()
	}
	switch op.Kind {
	case base.KindDeleteRange:
		w.deleteRange(op)
		return nil
	case base.KindMerge:
		if older := w.find(t, op.Key); older != nil && older.Kind == base.KindDelete {
			op.Kind = base.KindSet
		} else if older != nil {
			op.Kind = older.Kind
			op.Value, err = t.rules.Load().merge(op.Key, older.Value, op.Value)
		}
	default:
	}
	if err == nil {
		w.points.ReplaceOrInsert(op)
	}
	return err
}

func (w *ownWrites) deleteRange(r *oplog.Op) {
	if w.deleted.BTreeG == nil {
		w.deleted.BTreeG = newOpTree()
	}
	w.deleted.add(*r)
	for op := w.atOrAfter(r.Tree, r.Key); op != nil && bytes.Compare(op.Key, r.Value) < 0; op = w.atOrAfter(r.Tree, r.Key) {
		w.points.Delete(op)
	}
}

// find returns the set, merge or delete that key has had, or nil.
func (w *ownWrites) find(t *Tree, key []byte) *oplog.Op {
	if w.points == nil {
		return nil
	} else if op, found := w.points.Get(&oplog.Op{Tree: t.id, Key: key}); found {
		return op
	} else if w.rangeOver(t.id, key) != nil {
		return ownDelete
	}
	return nil
}

func (w *ownWrites) rangeOver(tree oplog.TreeID, key []byte) *oplog.Op {
	if w.deleted.BTreeG == nil {
		return nil
	}
	return w.deleted.covering(&oplog.Op{Tree: tree, Key: key})
}

func (w *ownWrites) atOrAfter(tree oplog.TreeID, key []byte) (found *oplog.Op) {
	if w.points != nil {
		w.points.AscendRange(&oplog.Op{Tree: tree, Key: key}, &oplog.Op{Tree: tree + 1}, func(op *oplog.Op) bool {
			found = op
			return false
		})
	}
	return found
}

// before takes an empty key for the end of all keys.
func (w *ownWrites) before(tree oplog.TreeID, key []byte) (found *oplog.Op) {
	if w.points == nil {
		return nil
	}
	limit := &oplog.Op{Tree: tree, Key: key}
	if len(key) == 0 {
		limit.Tree++
	}
	w.points.DescendLessOrEqual(limit, func(op *oplog.Op) bool {
		if op.Tree == tree && opBefore(op, limit) {
			found = op
		}
		return !opBefore(op, limit)
	})
	return found
}

// frozen returns a copy that later writes leave alone. It shares the memory until then.
func (w *ownWrites) frozen() (c ownWrites) {
	if w.points != nil {
		c.points = w.points.Clone()
	}
	if w.deleted.BTreeG != nil {
		c.deleted.BTreeG = w.deleted.Clone()
	}
	return c
}
