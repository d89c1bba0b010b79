// Command stele serves a data directory or a part of a cluster, and looks after the data.
package main

import (
	"context"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// Once the first signal has asked for a clean stop, a second one ends the process.
	context.AfterFunc(ctx, stop)
	root := newRootCommand()
	if filepath.Base(os.Args[0]) == gcloudName {
		root.SetArgs(append([]string{gcloudName}, os.Args[1:]...))
	}
	if err := root.ExecuteContext(ctx); err != nil {
		os.Exit(1)
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "stele",
		Short: "Bigtable and Datastore that you run yourself",
		Long: "Stele is Bigtable, Datastore and Cloud Tasks that you run yourself, on one machine or as a\n" +
			"cluster, and a catalog of Parquet files. Google's clients connect unchanged.\n\n" +
			"Start with `stele serve`, which also has a web console. The other commands import, export,\n" +
			"query, back up and repair the data.",
		Version:      version(),
		SilenceUsage: true,
	}
	root.AddCommand(newServeCommand(), newCheckCommand(), newDumpCommand(), newBackupCommand(), newRestoreCommand(), newSalvageCommand())
	root.AddCommand(newBigtableCommand(), newDatastoreCommand(), newColmetaCommand(), newTasksCommand())
	root.AddCommand(newTokenCommand(), newProxyCommand(), newGcloudCommand(), newVersionCommand())
	return root
}
