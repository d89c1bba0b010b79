package colmeta

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"github.com/stele/stele/colmeta/internal/pack"
	"github.com/stele/stele/colmeta/internal/store"
	"github.com/stele/stele/colmeta/stats"
)

// Match is a file that may hold matching rows.
type Match struct {
	FileInfo
	// RowGroups lists those of its blocks that may, from zero.
	RowGroups []int `json:"rowGroups"`
	// Group, if the query is Grouped, counts from 1. No column has two types among the files of a group.
	Group int `json:"group,omitempty"`
}

// Plan yields the files that may hold a match, in the order added, as it finds them.
// They are all of one version. A failure is its last step.
func (c *Catalog) Plan(ctx context.Context, q Query) iter.Seq2[Match, error] {
	return stream(func(yield func(Match) bool) error {
		return c.bind(ctx, &q, func(b *binding) (err error) {
			var grouper *store.Grouper
			if q.Grouped {
				if grouper, err = b.view.NewGrouper(); err != nil {
					return err
				}
			}
			files := store.Files{View: b.view}
			return b.scan(ctx, nil, func(run *store.Run, live stats.Bitmap) (bool, error) {
				kept := make([]int, 0, pack.Ones(live)) // shared by neighbouring matches, to allocate less
				var groupErr error
				more, err := files.Each(run, live, func(f store.File) bool {
					for i := range f.Groups {
						if live.Has(f.First + i) {
							kept = append(kept, i)
						}
					}
					match := Match{FileInfo: infoOf(&f), RowGroups: slices.Clip(kept)}
					if kept = kept[len(kept):]; grouper != nil {
						match.Group, groupErr = grouper.Group(&f)
					}
					return groupErr == nil && yield(match)
				})
				return more, cmp.Or(err, groupErr)
			})
		})
	})
}

// Explanation says how a query prunes.
type Explanation struct {
	Version Version `json:"version"`
	// Falsifiable is the expression over a block's statistics that proves it has no match.
	Falsifiable string `json:"falsifiable"`
	// Terms are the parts of the predicate that AND joins, in the order tried.
	Terms []Term `json:"terms"`
	// Blocks is Kept, plus what the terms pruned, plus any blocks without rows.
	Blocks int64 `json:"blocks"`
	Kept   int64 `json:"kept"`
	// SegmentsSkipped counts the segments of blocks that were pruned by their summaries alone.
	Segments        int64 `json:"segments"`
	SegmentsSkipped int64 `json:"segmentsSkipped"`
}

// Term is one part of a predicate.
type Term struct {
	SQL         string `json:"sql"`
	Falsifiable string `json:"falsifiable"`
	// Pruned counts the blocks that it was the first to rule out.
	Pruned int64 `json:"pruned"`
}

// Explain runs a query and reports what each term pruned.
func (c *Catalog) Explain(ctx context.Context, q Query) (e Explanation, err error) {
	err = c.bind(ctx, &q, func(b *binding) error {
		e = Explanation{Version: Version(b.view.Commit.Version), Falsifiable: b.program.Falsifiable(), Blocks: b.view.Commit.Blocks}
		for _, term := range b.program.Terms() {
			e.Terms = append(e.Terms, Term{SQL: term.SQL, Falsifiable: term.Falsifiable})
		}
		return b.scan(ctx, &e, func(_ *store.Run, live stats.Bitmap) (bool, error) {
			e.Kept += int64(pack.Ones(live))
			return true, nil
		})
	})
	return e, err
}
