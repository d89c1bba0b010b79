package colmeta

import (
	"context"
	"slices"

	"github.com/stele/stele/colmeta/internal/pack"
	"github.com/stele/stele/colmeta/internal/prune"
	"github.com/stele/stele/colmeta/internal/store"
	"github.com/stele/stele/colmeta/stats"
)

// Stretch is some neighbouring blocks, and how many of them a query keeps.
type Stretch struct {
	Path   string `json:"path"` // of the first one's file
	Blocks int64  `json:"blocks"`
	Kept   int64  `json:"kept"`
}

// Coverage says where in a table a query's blocks lie. It cuts the blocks that have rows, in the
// order added, into at most that many stretches, of one length but for the last.
func (c *Catalog) Coverage(ctx context.Context, q Query, most int) (stretches []Stretch, err error) {
	err = c.bind(ctx, &q, func(b *binding) error {
		kept := map[*store.Run]stats.Bitmap{}
		err := b.scan(ctx, nil, func(run *store.Run, live stats.Bitmap) (bool, error) {
			kept[run] = slices.Clone(live)
			return true, nil
		})
		if err != nil {
			return err
		}
		all := &binding{view: b.view}
		if all.program, err = prune.Compile("", names{b.view}, prune.Options{}); err != nil {
			return err
		}
		length := (b.view.Commit.Blocks-1)/int64(max(most, 1)) + 1
		files := store.Files{View: b.view}
		return all.scan(ctx, nil, func(run *store.Run, live stats.Bitmap) (bool, error) {
			matches := kept[run]
			for block := range pack.Each(live) {
				if len(stretches) == 0 || stretches[len(stretches)-1].Blocks == length {
					file, err := files.At(run, block)
					if err != nil {
						return false, err
					}
					stretches = append(stretches, Stretch{Path: file.Path})
				}
				last := &stretches[len(stretches)-1]
				if last.Blocks++; matches != nil && matches.Has(block) {
					last.Kept++
				}
			}
			return true, nil
		})
	})
	return stretches, err
}
