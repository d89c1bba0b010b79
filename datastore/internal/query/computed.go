package query

import (
	"slices"

	"github.com/stele/stele/datastore/internal/codec"
	"github.com/stele/stele/datastore/internal/index"
	"github.com/stele/stele/datastore/internal/plan"
	"github.com/stele/stele/internal/refuse"
)

const (
	maxComputedSize     = 32 << 20
	computedRowOverhead = 64
)

// computeRows makes a range of an index that is younger than the snapshot from the
// entities. It reads the whole kind, or the ancestor's part of it.
func (r *run) computeRows(c *index.Composite, within plan.Range) rows {
	lower := index.KindPrefix(nil, r.plan.Namespace, r.plan.Kind)
	pathAt := len(lower)
	if r.plan.Ancestor != nil {
		lower = append(lower, codec.Family(r.plan.Ancestor)...)
	}
	upper := append(slices.Clip(lower), plan.Top)
	r.view.Record(Indexes, lower, upper)
	it := r.view.Scan(Indexes, lower, upper)
	defer func() { r.fail(it.Close()) }()

	var table SortedRows
	only := []index.Composite{*c}
	for found := it.SeekGE(lower); found && r.countRow(); found = it.Next() {
		if !r.load(it.Key()[pathAt:], only) {
			break
		}
		if r.entity.Check() != nil {
			r.fail(refuse.Precondition("index %v is younger than this read, and an entity of that time has too many entries in it", c.Definition))
			break
		}
		for row := range r.entity.Composites() {
			if within.Contains(row.Key) {
				table.Add(row)
				r.computedSize += len(row.Key) + computedRowOverhead
				r.fail(r.view.Admit(len(row.Key) + computedRowOverhead))
			}
		}
		if r.computedSize > maxComputedSize {
			r.fail(refuse.Precondition("index %v is younger than this read, and too many entities match to do without it: read at a later time", c.Definition))
			break
		}
	}
	table.Sort()
	return &sortedIter{rows: table}
}
