package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/stele/stele"
	"github.com/stele/stele/internal/tasks"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/lsm/repair"
)

type salvageReport struct {
	*repair.SalvageReport
	MendedQueues []string `json:"mended_queues"`
}

func (r *salvageReport) mendQueues(ctx context.Context, dir string) error {
	db, err := lsm.Open(dir, lsm.Options{Kinds: stele.Kinds()})
	if err != nil {
		return err
	}
	mended, err := tasks.Mend(ctx, db)
	if err == nil {
		r.MendedQueues = append(r.MendedQueues, mended.Problems...)
	}
	return errors.Join(err, db.Close())
}

func newSalvageCommand() *cobra.Command {
	t := newTool("salvage --data DIR --to DIR", "Copy what is readable of a damaged store, and list the keys lost")
	data := t.requiredFlag("data", "read the damaged store in `DIR`, which is not changed")
	to := t.requiredFlag("to", "write the new store to `DIR`, which must be new or empty")
	t.RunE = func(*cobra.Command, []string) error {
		saved, err := whenFree(*data, func() (*repair.SalvageReport, error) { return repair.Salvage(t.Context(), *data, *to, t.options()) })
		if err != nil {
			return err
		}
		found := salvageReport{SalvageReport: saved, MendedQueues: []string{}}
		// The new store has been written, so a failure here is only a note.
		if err := found.mendQueues(t.Context(), *to); err != nil {
			fmt.Fprintln(t.ErrOrStderr(), "Note: the task queues could not be mended:", err)
		}
		return report(t, found, func(out io.Writer) {
			for _, loss := range saved.Losses {
				fmt.Fprintln(out, "Lost:", loss)
			}
			for _, problem := range found.MendedQueues {
				fmt.Fprintln(out, "Mended:", problem)
			}
			if saved.Rebuilt {
				fmt.Fprintln(out, "Note: the trees were rebuilt from their tables, so splits, clones, drops and settings may be undone")
			}
			fmt.Fprintf(out, "%s holds %d trees, from %d entries and %d logged commits, with %d losses\n",
				*to, saved.Trees, saved.Entries, saved.Commits, len(saved.Losses))
		})
	}
	return t.Command
}
