package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/stele/stele"
	"github.com/stele/stele/internal/whole"
	"github.com/stele/stele/tablet/transfer"
)

func newBigtableCommand() *cobra.Command {
	return newGroup("bigtable", "Import and export Bigtable tables", newBigtableImportCommand(), newBigtableExportCommand())
}

// addTable gives t the flags that name a table, and returns its full name.
func addTable(t *tool) func() string {
	t.PreRun = func(*cobra.Command, []string) { stele.TuneRuntime(stele.DefaultMemory) }
	project := t.requiredFlag("project", "the table's `PROJECT`")
	instance := t.requiredFlag("instance", "the table's `INSTANCE`")
	table := t.requiredFlag("table", "the `TABLE`")
	return func() string { return fmt.Sprintf("projects/%s/instances/%s/tables/%s", *project, *instance, *table) }
}

func newBigtableImportCommand() *cobra.Command {
	t := newTool("import --project P --instance I --table T PATH...", "Write the cells of Parquet files, or folders of them, to a table")
	t.Args = cobra.MinimumNArgs(1)
	data, table := addTarget(t.Command), addTable(t)
	data.memory = stele.DefaultMemory // the least that admits the largest cell
	data.maxCache = transferCache
	opts := transfer.ImportOptions{Progress: func(done, total int64) { t.showProgress("importing", done, total) }}
	t.Flags().StringVar((*string)(&opts.GCRules), "gc-rules", "", "`CHOICE` for the exported table's garbage-collection rules: apply or omit; needed if cells are past their age")
	t.RunE = func(_ *cobra.Command, paths []string) error {
		var result transfer.Result
		err := data.withConn(readWrite, func(conn *grpc.ClientConn) (err error) {
			result, err = transfer.Import(t.Context(), conn, table(), paths, opts)
			return err
		})
		if t.endProgress(err) != nil {
			return inWords(err)
		}
		return reportCells(t, "Imported", result)
	}
	return t.Command
}

func newBigtableExportCommand() *cobra.Command {
	t := newTool("export --project P --instance I --table T FILE", "Write every cell of a table to a new Parquet file")
	t.Args = cobra.ExactArgs(1)
	data, table := addTarget(t.Command), addTable(t)
	data.maxCache = transferCache
	t.RunE = func(_ *cobra.Command, args []string) error {
		var result transfer.Result
		err := data.withConn(readOnly, func(conn *grpc.ClientConn) error {
			return whole.WriteFile(args[0], func(out io.Writer) (err error) {
				result, err = transfer.Export(t.Context(), conn, table(), out, func(done, total int64) { t.showProgress("exporting", done, total) })
				return err
			})
		})
		if t.endProgress(err) != nil {
			return inWords(err)
		}
		return reportCells(t, "Exported", result)
	}
	return t.Command
}

func reportCells(t *tool, verb string, result transfer.Result) error {
	return report(t, result, func(out io.Writer) {
		fmt.Fprintf(out, "%s %d cells in %d rows\n", verb, result.Cells, result.Rows)
		for _, note := range result.Notes {
			fmt.Fprintln(out, "Note:", note)
		}
	})
}
