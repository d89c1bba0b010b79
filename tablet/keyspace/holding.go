package keyspace

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/stele/stele/lsm"
)

// ErrElsewhere reports a key whose tablet this server does not hold. Nothing was written.
var ErrElsewhere = errors.New("the tablet is not on this server")

// RandomID returns an even id that no other server gives out, nor the odd one after it.
func RandomID() TableID { return TableID(randomNumber() &^ 1) }

// randomNumber is far above what one machine counts to, and leaves room to count on from.
func randomNumber() uint64 { return 1<<62 + rand.Uint64N(1<<61) }

// isHeld reports whether the tablet is here. One that is not stands for all the keys between those that are.
func (t *Tablet) isHeld() bool { return t.tree != nil }

// AnyHeld reports whether a tablet of the table is here.
func (t *Table) AnyHeld() bool { return slices.ContainsFunc(t.Tablets(), (*Tablet).isHeld) }

// Partial returns a table of which no tablet is held yet.
func (d *Directory) Partial(id TableID) *Table {
	t := &Table{dir: d, id: id}
	t.tablets.Store(&layout{{}})
	return t
}

// Release lets go of whole tables whose trees the engine is about to detach. It
// waits for a split in progress. Later calls fail with ErrElsewhere.
func (d *Directory) Release(tables ...*Table) {
	for _, t := range tables {
		t.mu.Lock()
		t.tablets.Store(&layout{{}})
		t.mu.Unlock()
	}
}

// AdoptTablet adds a tree that the engine has attached.
func (t *Table) AdoptTablet(tree *lsm.Tree) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	tablets, ok := withGaps(slices.Concat(t.heldExcept(tree.Name()), newLayout([]*lsm.Tree{tree})))
	if !ok {
		return fmt.Errorf("%w: tablet %s overlaps another", lsm.ErrCorrupt, tree.Name())
	}
	t.tablets.Store(&tablets)
	return nil
}

// ReleaseTablet is Directory.Release for the tablet whose tree has this name, if it is held.
func (t *Table) ReleaseTablet(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	tablets, _ := withGaps(t.heldExcept(name))
	t.tablets.Store(&tablets)
}

func (t *Table) heldExcept(name string) layout {
	return slices.DeleteFunc(slices.Clone(t.Tablets()), func(tablet *Tablet) bool { return !tablet.isHeld() || tablet.tree.Name() == name })
}

// withGaps completes held tablets to a layout, unless they overlap.
func withGaps(held layout) (tablets layout, ok bool) {
	held.sort()
	var edge []byte
	for _, tablet := range held {
		if bytes.Compare(edge, tablet.Lower) < 0 {
			tablets = append(tablets, &Tablet{Lower: edge, Upper: tablet.Lower})
		}
		tablets, edge = append(tablets, tablet), tablet.Upper
	}
	if len(held) == 0 || len(edge) > 0 {
		tablets = append(tablets, &Tablet{Lower: edge})
	}
	return tablets, tablets.coversAllOnce()
}
