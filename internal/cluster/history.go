package cluster

import (
	"context"
	"errors"
	"fmt"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	etcd "go.etcd.io/etcd/client/v3"
)

var errOtherUsers = errors.New("etcd may have other users")

// compactHistory keeps etcd, which by default forgets nothing, from filling up.
// That cannot be done for a prefix, so a shared etcd is left to its operator.
func (n *Node) compactHistory(ctx context.Context) {
	shared := false
	for old := int64(0); n.config.History > 0 && sleep(ctx, n.config.History); {
		if old > 0 && n.isMaster() {
			switch err := n.compactIfAlone(ctx, old); {
			case err == nil || errors.Is(err, rpctypes.ErrCompacted) || ctx.Err() != nil:
				shared = false
			case !errors.Is(err, errOtherUsers):
				n.log.Warn("etcd's history could not be compacted", "error", err)
			case !shared:
				shared = true
				n.log.Warn("etcd's history is left alone, and will fill it unless it runs with --auto-compaction-retention", "cause", err)
			}
		}
		n.mu.Lock()
		old = n.view.revision
		n.mu.Unlock()
	}
}

// compactIfAlone requires that etcd had only the keys of clusters at the revision, and has no others now.
func (c *Cluster) compactIfAlone(ctx context.Context, revision int64) error {
	ctx, cancel := context.WithTimeout(ctx, connectTime)
	defer cancel()
	const endless = "\x00" // as a start it is the least key, and as an end it is none
	for _, outside := range [][2]string{{endless, rootPrefix}, {etcd.GetPrefixRangeEnd(rootPrefix), endless}} {
		for _, at := range []int64{0, revision} {
			found, err := c.client.Get(ctx, outside[0], etcd.WithRange(outside[1]), etcd.WithRev(at), etcd.WithLimit(1), etcd.WithKeysOnly())
			switch {
			case errors.Is(err, rpctypes.ErrPermissionDenied):
				return fmt.Errorf("%w: this one may not look outside %s", errOtherUsers, rootPrefix)
			case err != nil:
				return err
			case len(found.Kvs) > 0:
				return fmt.Errorf("%w: it has keys outside %s", errOtherUsers, rootPrefix)
			}
		}
	}
	_, err := c.client.Compact(ctx, revision)
	return err
}
