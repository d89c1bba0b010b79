package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/stele/stele/lsm/repair"
)

func newDumpCommand() *cobra.Command {
	t := newTool("dump FILE", "Print what a MANIFEST, .log, .table or .pack file holds, an item a line")
	t.Args = cobra.ExactArgs(1)
	t.RunE = func(_ *cobra.Command, args []string) error {
		buffered := bufio.NewWriterSize(t.OutOrStdout(), 64<<10)
		lines := json.NewEncoder(buffered)
		err := repair.Dump(t.Context(), args[0], t.options(), func(item *repair.Item) error {
			if t.json {
				return lines.Encode(item)
			}
			_, err := fmt.Fprintln(buffered, item)
			return err
		})
		return errors.Join(err, buffered.Flush())
	}
	return t.Command
}
