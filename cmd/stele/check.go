package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/stele/stele/lsm/repair"
)

func newCheckCommand() *cobra.Command {
	t := newTool("check --data DIR", "Verify every checksum and ordering rule; exit 1 on damage")
	data := t.directory("data", "check the store or backup in `DIR`")
	t.RunE = func(*cobra.Command, []string) error {
		found, err := whenFree(*data, func() (*repair.CheckReport, error) { return repair.Check(t.Context(), *data, t.options()) })
		if err != nil {
			return err
		}
		err = report(t, found, func(out io.Writer) {
			for _, damage := range found.Damage {
				fmt.Fprintln(out, damage.Err())
			}
			for _, note := range found.Notes {
				fmt.Fprintln(out, "Note:", note)
			}
			fmt.Fprintf(out, "Checked %d trees, %d files (%s), %d entries and %d logged commits; %d places are damaged\n",
				found.Trees, found.Files, humanize.IBytes(uint64(found.Bytes)), found.Entries, found.Commits, len(found.Damage))
		})
		if err == nil && len(found.Damage) > 0 {
			return errors.New("the directory is damaged: use `stele restore` if there is a backup, or else `stele salvage`")
		}
		return err
	}
	return t.Command
}
