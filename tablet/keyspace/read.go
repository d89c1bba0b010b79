package keyspace

import (
	"cmp"

	"github.com/stele/stele/lsm"
)

// Has reports whether the table holds key.
func (t *Table) Has(key []byte) (bool, error) {
	for {
		tablets := t.tablets.Load()
		tree := (*tablets)[tablets.find(key)].tree
		if tree == nil {
			return false, ErrElsewhere
		}
		found, err := tree.Has(key)
		if err == nil {
			return found, nil
		}
		if err := t.reroute(tablets, err); err != nil {
			return false, err
		}
	}
}

// AppendGet appends key's value to dst, at a snapshot or, if that is nil, at the
// present. A missing key is lsm.ErrNotFound. On an error it returns dst as it was.
func (t *Table) AppendGet(s *lsm.Snapshot, dst, key []byte) (value []byte, err error) {
	for {
		tablets := t.tablets.Load()
		if tree := (*tablets)[tablets.find(key)].tree; tree == nil {
			return dst, ErrElsewhere
		} else if s == nil {
			value, err = tree.AppendGet(dst, key)
		} else {
			value, err = s.AppendGet(tree, dst, key)
		}
		if err == nil {
			return value, nil
		}
		if err := t.reroute(tablets, err); err != nil {
			return dst, err
		}
	}
}

// GetEach is AppendGet for many keys, whose values it visits as lsm.Tree.GetEach
// does. Without a snapshot, keys of different tablets are read at different moments.
func (t *Table) GetEach(s *lsm.Snapshot, keys [][]byte, visit func(value []byte, found bool) bool) error {
	for more := true; more && len(keys) > 0; {
		tablets := t.tablets.Load()
		at, n := tablets.find(keys[0]), 1
		for n < len(keys) && (len(*tablets) == 1 || tablets.find(keys[n]) == at) {
			n++
		}
		step := func(value []byte, found bool) bool {
			keys, more = keys[1:], visit(value, found)
			return more
		}
		var err error
		if tree := (*tablets)[at].tree; tree == nil {
			return ErrElsewhere
		} else if s == nil {
			err = tree.GetEach(keys[:n], step)
		} else {
			err = s.GetEach(tree, keys[:n], step)
		}
		if err != nil {
			if err := t.reroute(tablets, err); err != nil {
				return err
			}
		}
	}
	return nil
}

// Row returns an iterator over the keys of one whole prefix, which no split divides.
func (t *Table) Row(prefix []byte) (*lsm.Iter, error) {
	it, _, err := t.open(lsm.IterOptions{Prefix: prefix}, layout.find, prefix)
	return it, err
}

// Head returns an iterator over the part of [lower, upper) that its first
// tablet holds, and the lower bound of the rest, which is nil if there is no
// rest. An empty bound is no bound.
func (t *Table) Head(lower, upper []byte) (it *lsm.Iter, rest []byte, err error) {
	it, tablet, err := t.open(lsm.IterOptions{Lower: lower, Upper: upper}, layout.find, lower)
	if err != nil || tablet.reaches(upper) {
		return it, nil, err
	}
	return it, tablet.Upper, nil
}

// Tail is Head for the range's last tablet; rest is an upper bound.
func (t *Table) Tail(lower, upper []byte) (it *lsm.Iter, rest []byte, err error) {
	it, tablet, err := t.open(lsm.IterOptions{Lower: lower, Upper: upper}, layout.findLast, upper)
	if err != nil || string(tablet.Lower) <= string(lower) {
		return it, nil, err
	}
	return it, tablet.Lower, nil
}

func (t *Table) open(opts lsm.IterOptions, find func(layout, []byte) int, key []byte) (*lsm.Iter, *Tablet, error) {
	it := &lsm.Iter{}
	tablet, err := t.openAt(it, nil, opts, find, key)
	if err != nil {
		return nil, nil, err
	}
	return it, tablet, nil
}

// openAt makes it an iterator over the tablet that find chooses for key.
func (t *Table) openAt(it *lsm.Iter, s *lsm.Snapshot, opts lsm.IterOptions, find func(layout, []byte) int, key []byte) (*Tablet, error) {
	for {
		tablets := t.tablets.Load()
		tablet := (*tablets)[find(*tablets, key)]
		if !tablet.isHeld() {
			return nil, ErrElsewhere
		}
		if s == nil {
			*it = *tablet.tree.NewIter(opts)
		} else {
			*it = *s.NewIter(tablet.tree, opts)
		}
		if it.Err() == nil {
			if fence := t.dir.opts.Fence; fence != nil && fence() != nil {
				return nil, cmp.Or(it.Close(), ErrElsewhere)
			}
			return tablet, nil
		}
		if err := t.reroute(tablets, it.Close()); err != nil {
			return nil, err
		}
	}
}
