package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/stele/stele/lsm/repair"
)

func newSalvageCommand() *cobra.Command {
	t := newTool("salvage --data DIR --to DIR", "Copy what is readable of a damaged store, and list the keys lost")
	data := t.directory("data", "read the damaged store in `DIR`, which is not changed")
	to := t.directory("to", "write the new store to `DIR`, which must be new or empty")
	t.RunE = func(*cobra.Command, []string) error {
		saved, err := whenFree(*data, func() (*repair.SalvageReport, error) { return repair.Salvage(t.Context(), *data, *to, t.options()) })
		if err != nil {
			return err
		}
		return report(t, saved, func(out io.Writer) {
			for _, loss := range saved.Losses {
				fmt.Fprintln(out, "Lost:", loss)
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
