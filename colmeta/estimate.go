package colmeta

import (
	"context"

	"github.com/stele/stele/colmeta/internal/pack"
	"github.com/stele/stele/colmeta/internal/store"
	"github.com/stele/stele/colmeta/stats"
)

// Estimate is the work that a query leaves to its reader.
type Estimate struct {
	Version Version `json:"version"`
	Files   int64   `json:"files"`
	Blocks  int64   `json:"blocks"`
	Rows    int64   `json:"rows"`
	// Bytes sums the selected and filtered columns over those blocks.
	Bytes       int64 `json:"bytes"`
	TotalFiles  int64 `json:"totalFiles"`
	TotalBlocks int64 `json:"totalBlocks"`
	TotalRows   int64 `json:"totalRows"`
	// Parallelism suggests one task for each 128 MiB or four million rows, whichever
	// gives more, but no more than there are blocks.
	Parallelism int64          `json:"parallelism"`
	Joins       []JoinEstimate `json:"joins,omitempty"`
}

const (
	bytesPerTask = 128 << 20
	rowsPerTask  = 4_000_000
)

// DryRun totals what Plan would yield.
func (c *Catalog) DryRun(ctx context.Context, q Query) (e Estimate, err error) {
	err = c.bind(ctx, &q, func(b *binding) error {
		t, err := b.newTally(q.Select)
		if err != nil {
			return err
		}
		files := store.Files{View: b.view}
		err = b.scan(ctx, nil, func(run *store.Run, live stats.Bitmap) (bool, error) {
			e.Blocks += int64(pack.Ones(live))
			if err := t.add(run, live); err != nil {
				return false, err
			}
			return files.Each(run, live, func(store.File) bool {
				e.Files++
				return true
			})
		})
		total := b.view.Commit
		e.Version, e.TotalFiles, e.TotalBlocks, e.TotalRows = Version(total.Version), total.Files, total.Blocks, total.Rows
		e.Rows, e.Bytes, e.Joins = t.rows, t.bytes, b.joins
		e.Parallelism = min(e.Blocks, max((e.Bytes+bytesPerTask-1)/bytesPerTask, (e.Rows+rowsPerTask-1)/rowsPerTask))
		return err
	})
	return e, err
}

// tally sums the rows of blocks, and their bytes in some stored columns.
type tally struct {
	view        *store.View
	columns     map[uint32]bool
	rows, bytes int64
	scratch     []int64
}

// newTally returns a tally of the filtered columns and the selected ones, or all if that is nil.
func (b *binding) newTally(selected []string) (*tally, error) {
	t := &tally{view: b.view, columns: map[uint32]bool{}}
	filtered, err := leavesOf(b.view, b.program.Named())
	if err != nil {
		return nil, err
	}
	leaves, err := b.selected(selected)
	if err != nil {
		return nil, err
	}
	for _, leaf := range filtered {
		leaves = append(leaves, *leaf)
	}
	for i := range leaves {
		for _, source := range leaves[i].Sources {
			t.columns[source.Number] = true
		}
	}
	return t, nil
}

func (t *tally) add(run *store.Run, live stats.Bitmap) (err error) {
	sum := func() (total int64) {
		for block := range pack.Each(live) {
			total += t.scratch[block]
		}
		return total
	}
	if t.scratch, err = t.view.Rows(t.scratch, run); err != nil {
		return err
	}
	t.rows += sum()
	for number := range t.columns {
		if t.scratch, err = t.view.Bytes(t.scratch, run, number); err != nil {
			return err
		}
		t.bytes += sum()
	}
	return nil
}
