package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/stele/stele/internal/cluster"
	"github.com/stele/stele/internal/cluster/backup"
	"github.com/stele/stele/internal/server"
	"github.com/stele/stele/lsm/repair"
)

func newBackupCommand() *cobra.Command {
	t := newTool("backup (--data DIR | --addr HOST:PORT | --etcd ENDPOINTS --store URL) --to DIR", "Make a backup, or bring one up to date")
	data := t.Flags().String("data", "", "back up the store in `DIR`")
	var from serverFlags
	from.addServerFlags(t.Command, "back up the server at `HOST:PORT`, or all of its cluster")
	shared := t.clusterFlags()
	to := t.requiredFlag("to", "write to `DIR`: new, empty, or an earlier backup of the same store")
	t.MarkFlagsOneRequired("data", "addr", "etcd")
	t.MarkFlagsMutuallyExclusive("data", "addr", "etcd")
	t.RunE = func(*cobra.Command, []string) error {
		copied, err := whenFree(*data, func() (*repair.CopyReport, error) {
			if from.addr != "" {
				return backUpServer(t.Context(), from, *to, t.options())
			} else if shared.isGiven() {
				return withCluster(t, cluster.OpenExisting, shared, func(c *cluster.Cluster) (*repair.CopyReport, error) { return backUpCluster(t, c, *to) })
			}
			return repair.BackupDirectory(t.Context(), *data, *to, t.options())
		})
		if err != nil {
			return err
		}
		return reportCopy(t, *to, copied)
	}
	return t.Command
}

func backUpServer(ctx context.Context, from serverFlags, to string, opts repair.Options) (*repair.CopyReport, error) {
	conn, err := from.dialServer()
	if err != nil {
		return nil, err
	}
	defer conn.Close() //nolint:errcheck // the backup is whole or has failed by then
	source, err := server.NewBackupSource(ctx, conn)
	if err != nil {
		return nil, fmt.Errorf("reach the server at %s: %w", from.addr, err)
	}
	return repair.Backup(ctx, source, to, opts)
}

func backUpCluster(t *tool, c *cluster.Cluster, to string) (*repair.CopyReport, error) {
	frozen, err := backup.Freeze(t.Context(), c, t.options().Kinds)
	if err != nil {
		return nil, err
	}
	defer frozen.Close()
	return repair.Backup(t.Context(), frozen, to, t.options())
}

// clusterFlags adds the flags that name a cluster.
func (t *tool) clusterFlags() *clusterFlags {
	var c clusterFlags
	var flags flag.FlagSet
	c.add(&flags)
	t.Flags().AddGoFlagSet(&flags)
	t.PreRunE = func(*cobra.Command, []string) error {
		given := map[string]bool{}
		flags.VisitAll(func(f *flag.Flag) { given[f.Name] = t.Flags().Changed(f.Name) })
		return c.check(given)
	}
	return &c
}

func withCluster(
	t *tool, open func(context.Context, cluster.Config) (*cluster.Cluster, error), flags *clusterFlags,
	work func(*cluster.Cluster) (*repair.CopyReport, error),
) (*repair.CopyReport, error) {
	c, err := open(t.Context(), flags.config())
	if err != nil {
		return nil, err
	}
	defer c.Close() //nolint:errcheck // the copy is whole or has failed by then
	return work(c)
}

func reportCopy(t *tool, dir string, copied *repair.CopyReport) error {
	return report(t, copied, func(out io.Writer) {
		fmt.Fprintf(out, "%s holds the commits up to %s in %d files (%s), of which %d (%s) were copied now\n",
			dir, copied.Version.Time().UTC().Format(time.RFC3339Nano), copied.Files, humanize.IBytes(uint64(copied.Bytes)),
			copied.CopiedFiles, humanize.IBytes(uint64(copied.CopiedBytes)))
	})
}
