package lsm

import (
	"bytes"
	"slices"

	"github.com/google/btree"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/oplog"
)

// resolveRanges removes the operations that a later range delete of the batch
// covers: they share its version, and a range delete hides only lower ones. It
// also joins the range deletes that overlap, which would take quadratic time to apply.
func (p *pending) resolveRanges() {
	ops := make([]oplog.Op, 0, p.count)
	for r := oplog.NewReader(p.payload()); r.Next(); {
		ops = append(ops, r.Op)
	}
	later := deletedRanges{newOpTree()}
	kept, ranges := make([]*oplog.Op, 0, len(ops)), 0
	for i := len(ops) - 1; i >= 0; i-- {
		if op := &ops[i]; op.Kind == base.KindDeleteRange {
			later.add(*op)
			kept, ranges = append(kept, op), ranges+1
		} else if later.covering(op) == nil {
			kept = append(kept, op)
		}
	}
	if len(kept) == len(ops) && later.Len() == ranges {
		return
	}
	old, stamps := p.frame, p.stamps
	p.frame, p.stamps = make([]byte, emptyFrameSize, len(old)), nil
	for _, op := range slices.Backward(kept) {
		if op.Kind == base.KindDeleteRange && !bytes.Equal(op.Key, op.Value) {
			// The joined range stands where the first of its parts did.
			if op = later.covering(op); op == nil {
				continue
			}
			later.Delete(op)
		}
		if p.frame = oplog.Append(p.frame, op); op.Kind == base.KindSet {
			stamps = p.moveStamps(stamps, old, op.Value)
		}
	}
}

func opBefore(a, b *oplog.Op) bool {
	return a.Tree < b.Tree || a.Tree == b.Tree && bytes.Compare(a.Key, b.Key) < 0
}

func newOpTree() *btree.BTreeG[*oplog.Op] { return btree.NewG(16, opBefore) }

// deletedRanges is range deletes that do not overlap.
type deletedRanges struct{ *btree.BTreeG[*oplog.Op] }

func (d deletedRanges) covering(op *oplog.Op) (found *oplog.Op) {
	d.DescendLessOrEqual(op, func(r *oplog.Op) bool {
		if r.Tree == op.Tree && bytes.Compare(op.Key, r.Value) < 0 {
			found = r
		}
		return false
	})
	return found
}

func (d deletedRanges) add(r oplog.Op) {
	if before := d.covering(&r); before != nil {
		r.Key = before.Key
	}
	var absorbed []*oplog.Op
	d.AscendRange(&r, &oplog.Op{Tree: r.Tree, Key: r.Value}, func(next *oplog.Op) bool {
		absorbed = append(absorbed, next)
		return true
	})
	for _, next := range absorbed {
		if d.Delete(next); bytes.Compare(next.Value, r.Value) > 0 {
			r.Value = next.Value
		}
	}
	if bytes.Compare(r.Key, r.Value) < 0 {
		d.ReplaceOrInsert(&r)
	}
}
