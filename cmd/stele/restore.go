package main

import (
	"github.com/spf13/cobra"

	"github.com/stele/stele/lsm/repair"
)

func newRestoreCommand() *cobra.Command {
	t := newTool("restore --from DIR --data DIR", "Make a data directory from a backup")
	from := t.directory("from", "read the backup in `DIR`")
	data := t.directory("data", "write the store to `DIR`, which must be new or empty")
	t.RunE = func(*cobra.Command, []string) error {
		copied, err := whenFree(*from, func() (*repair.CopyReport, error) { return repair.Restore(t.Context(), *from, *data, t.options()) })
		if err != nil {
			return err
		}
		return reportCopy(t, *data, copied)
	}
	return t.Command
}
