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
}

// route is the layout that a batch uses for a table, and the tablets that it has written.
type route struct {
	table       *Table
	tablets     *layout
	first, last int
}

// Write commits what fill adds to the batch, as one atomic step with one sync.
// If a tablet splits meanwhile, fill is called again with an empty batch.
func (d *Directory) Write(ctx context.Context, fill func(*Batch)) error {
	for {
		b := Batch{batch: d.db.NewBatch()}
		fill(&b)
		if len(b.routes) == 0 {
			b.batch.Discard()
			return nil
		}
		_, err := b.batch.CommitWith(ctx, lsm.DurabilityDefault)
		if err == nil {
			for _, r := range b.routes {
				r.table.splitIfDue((*r.tablets)[r.first : r.last+1])
			}
			return nil
		}
		if err := b.reroute(err); err != nil {
			return err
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

// Merge adds an operand for the table's merge function.
func (b *Batch) Merge(t *Table, key, operand []byte) {
	b.batch.MergeIn(b.tabletOf(t, key).tree, key, operand)
}

// DeleteRange removes the keys in [start, end), whichever tablets hold them.
func (b *Batch) DeleteRange(t *Table, start, end []byte) {
	for from := start; ; {
		tablet := b.tabletOf(t, from)
		b.batch.DeleteRangeIn(tablet.tree, from, end)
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
	return (*r.tablets)[i]
}
