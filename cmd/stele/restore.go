package main

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/stele/stele/internal/cluster"
	"github.com/stele/stele/internal/cluster/backup"
	"github.com/stele/stele/lsm/repair"
)

func newRestoreCommand() *cobra.Command {
	t := newTool("restore --from DIR (--data DIR | --etcd ENDPOINTS --store URL)", "Make a data directory from a backup, or fill a new cluster")
	from := t.requiredFlag("from", "read the backup in `DIR`")
	data := t.Flags().String("data", "", "write the store to `DIR`, which must be new or empty")
	shared := t.clusterFlags()
	t.MarkFlagsOneRequired("data", "etcd")
	t.MarkFlagsMutuallyExclusive("data", "etcd")
	t.RunE = func(*cobra.Command, []string) error {
		copied, err := whenFree(*from, func() (*repair.CopyReport, error) {
			if !shared.isGiven() {
				return repair.Restore(t.Context(), *from, *data, t.options())
			}
			return withCluster(t, cluster.Open, shared, func(c *cluster.Cluster) (*repair.CopyReport, error) {
				return backup.Restore(t.Context(), *from, c, t.options())
			})
		})
		if err != nil {
			return err
		}
		return reportCopy(t, cmp.Or(*data, shared.store), copied)
	}
	return t.Command
}
