package keyspace

import (
	"context"
	"errors"
	"slices"

	"github.com/stele/stele/lsm"
)

// Batch gathers writes to any tables of a directory. They act in call order,
// and their keys and values are copied.
type Batch struct {
	batch  *lsm.Batch
	routes []route
	// elsewhere is set by a key whose tablet is not held.
	elsewhere bool
}

// route is the layout that a batch uses for a table, and the tablets that it has written.
type route struct {
	table       *Table
	tablets     *layout
	first, last int
}

// Write is Commit for a caller that has no use for the version.
func (d *Directory) Write(ctx context.Context, fill func(*Batch)) error {
	_, err := d.Commit(ctx, fill)
	return err
}

// Commit applies what fill adds to the batch, as one atomic step with one sync,
// and returns its version. If a tablet splits meanwhile, fill is called again
// with an empty batch. A batch without writes has the version of the present.
func (d *Directory) Commit(ctx context.Context, fill func(*Batch)) (lsm.Version, error) {
	for {
		b := Batch{batch: d.db.NewBatch()}
		fill(&b)
		if b.elsewhere {
			b.batch.Discard()
			return 0, ErrElsewhere
		}
		if len(b.routes) == 0 {
			b.batch.Discard()
			return d.db.Version(), nil
		}
		version, err := b.batch.CommitWith(ctx, lsm.DurabilityDefault)
		if err == nil {
			for _, r := range b.routes {
				r.table.splitIfDue((*r.tablets)[r.first : r.last+1])
			}
			return version, nil
		}
		if err := b.reroute(err); err != nil {
			return 0, err
		}
	}
}

// reroute returns nil if a table of the batch has a new layout to try.
func (b *Batch) reroute(cause error) error {
	for _, r := range b.routes {
		if err := r.table.reroute(r.tablets, cause); !errors.Is(err, lsm.ErrTreeGone) {
			return err
		}
	}
	return cause
}

// Set writes a value.
func (b *Batch) Set(t *Table, key, value []byte) { b.batch.SetIn(b.tabletOf(t, key).tree, key, value) }

// SetStamped writes a value that records its commit's version at each offset, as
// lsm.Batch.SetStampedIn does.
func (b *Batch) SetStamped(t *Table, key, value []byte, offsets ...int) {
	b.batch.SetStampedIn(b.tabletOf(t, key).tree, key, value, offsets...)
}

// Grow makes room for writes of about size bytes.
func (b *Batch) Grow(size int) { b.batch.Grow(size) }

// WholeMicrosecond makes the commit's version a whole number of microseconds.
func (b *Batch) WholeMicrosecond() { b.batch.WholeMicrosecond() }

// Delete removes a key.
func (b *Batch) Delete(t *Table, key []byte) { b.batch.DeleteIn(b.tabletOf(t, key).tree, key) }

// Merge adds an operand for the table's merge function.
func (b *Batch) Merge(t *Table, key, operand []byte) {
	b.batch.MergeIn(b.tabletOf(t, key).tree, key, operand)
}

// DeleteRange removes the keys in [start, end), whichever tablets hold them.
func (b *Batch) DeleteRange(t *Table, start, end []byte) {
	b.eachTablet(t, start, end, func(tree *lsm.Tree, from []byte) { b.batch.DeleteRangeIn(tree, from, end) })
}

// RequireUnchanged makes the commit fail with lsm.ErrConflict if key has been
// written above a version, as lsm.Batch.RequireUnchanged does.
func (b *Batch) RequireUnchanged(t *Table, key []byte, since lsm.Version) {
	b.batch.RequireUnchanged(b.tabletOf(t, key).tree, key, since)
}

// RequireRangeUnchanged is RequireUnchanged for [lower, upper). An empty bound is no bound.
func (b *Batch) RequireRangeUnchanged(t *Table, lower, upper []byte, since lsm.Version) {
	b.eachTablet(t, lower, upper, func(tree *lsm.Tree, from []byte) { b.batch.RequireRangeUnchanged(tree, from, upper, since) })
}

func (b *Batch) eachTablet(t *Table, start, end []byte, do func(tree *lsm.Tree, from []byte)) {
	for from := start; ; {
		tablet := b.tabletOf(t, from)
		do(tablet.tree, from)
		if tablet.reaches(end) {
			return
		}
		from = tablet.Upper
	}
}

func (b *Batch) tabletOf(t *Table, key []byte) *Tablet {
	at := slices.IndexFunc(b.routes, func(r route) bool { return r.table == t })
	if at < 0 {
		tablets := t.tablets.Load()
		at, b.routes = len(b.routes), append(b.routes, route{table: t, tablets: tablets, first: len(*tablets)})
	}
	r := &b.routes[at]
	i := r.tablets.find(key)
	r.first, r.last = min(r.first, i), max(r.last, i)
	tablet := (*r.tablets)[i]
	b.elsewhere = b.elsewhere || !tablet.isHeld()
	return tablet
}
