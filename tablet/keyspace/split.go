package keyspace

import (
	"errors"
	"slices"

	"github.com/stele/stele/lsm"
)

func (t *Table) isDue(tablet *Tablet) bool {
	// One huge row cannot be split. Waiting for growth keeps the attempts few.
	failedAt := tablet.splitFailedAt.Load()
	return tablet.Size() > max(t.dir.opts.SplitSize, failedAt+failedAt/4)
}

// splitIfDue starts the table's splitter if a write has made one of these tablets too large.
func (t *Table) splitIfDue(written layout) {
	if !slices.ContainsFunc(written, t.isDue) || !t.splitting.CompareAndSwap(false, true) {
		return
	}
	d := t.dir
	if d.opts.InlineSplits {
		t.splitAll()
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.closed {
		d.splitter.Go(t.splitAll)
	}
}

// splitAll runs with t.splitting set, and clears it.
func (t *Table) splitAll() {
	for !t.dir.isClosed() {
		tablets := t.Tablets()
		if i := slices.IndexFunc(tablets, t.isDue); i >= 0 {
			t.trySplit(tablets[i])
			continue
		}
		t.splitting.Store(false)
		// A write that came between the search and the store left its split to us.
		if !slices.ContainsFunc(t.Tablets(), t.isDue) || !t.splitting.CompareAndSwap(false, true) {
			return
		}
	}
}

func (d *Directory) isClosed() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.closed
}

func (t *Table) trySplit(tablet *Tablet) {
	err := t.split(tablet)
	tablet.splitFailedAt.Store(tablet.Size()) // means nothing to a tablet that is now gone
	if err != nil && !errors.Is(err, lsm.ErrTreeGone) {
		t.dir.opts.Logger.Warn("tablet could not be split", "tablet", tablet.tree.Name(), "error", err)
	}
}

func (t *Table) split(tablet *Tablet) error {
	// The engine looks for a key among the files only.
	if err := t.dir.db.Flush(); err != nil {
		return err
	}
	key, err := tablet.tree.SplitKey()
	if key == nil || err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	old := *t.tablets.Load()
	i := slices.Index(old, tablet)
	if t.dropped || i < 0 {
		return nil
	}
	left, right, err := tablet.tree.Split(key, t.nextName(), t.nextName())
	if err != nil {
		return err
	}
	tablets := slices.Concat(old[:i], newLayout([]*lsm.Tree{left, right}), old[i+1:])
	t.tablets.Store(&tablets)
	return nil
}
