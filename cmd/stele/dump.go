package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/stele/stele/lsm/repair"
)

func newDumpCommand() *cobra.Command {
	t := newTool("dump FILE", "Print what a MANIFEST, .log, .table or .pack file holds, an item a line")
	t.Args = cobra.ExactArgs(1)
	t.RunE = func(_ *cobra.Command, args []string) error {
		buffered := bufio.NewWriter(t.OutOrStdout())
		t.SetOut(buffered)
		err := repair.Dump(t.Context(), args[0], t.options(), func(item *repair.Item) error {
			return report(t, item, func(out io.Writer) { fmt.Fprintln(out, item) })
		})
		return errors.Join(err, buffered.Flush())
	}
	return t.Command
}
