package cluster

import (
	"context"
	"slices"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	etcd "go.etcd.io/etcd/client/v3"
)

// Each member of etcd is asked every memberInterval, and has memberPatience to answer.
const memberInterval, memberPatience = 500 * time.Millisecond, time.Second

// avoidStuckMembers keeps the client to the endpoints that answer, until it is
// closed. By itself it would send a member that is paused, or cut off from the
// others, its share of the requests for as long as the connection stands.
func (c *Cluster) avoidStuckMembers() {
	ctx, all := c.client.Ctx(), c.config.Etcd.Endpoints
	members := make([]etcd.KV, len(all))
	for i, endpoint := range all {
		conn, err := c.client.Dial(endpoint)
		if err != nil { // the client has just dialed the same
			c.config.Logger.Warn("etcd's members cannot be checked", "error", err)
			return
		}
		defer conn.Close() //nolint:errcheck // it only read
		members[i] = etcd.NewKVFromKVClient(etcdserverpb.NewKVClient(conn), c.client)
	}
	for used := all; sleep(ctx, memberInterval); {
		answering := make([]string, len(all))
		var probes sync.WaitGroup
		for i, member := range members {
			probes.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, memberPatience)
				defer cancel()
				if _, err := member.Get(ctx, c.prefix+changedKey); err == nil {
					answering[i] = all[i]
				}
			})
		}
		probes.Wait()
		if answering = slices.DeleteFunc(answering, func(endpoint string) bool { return endpoint == "" }); len(answering) == 0 {
			answering = all
		}
		if !slices.Equal(answering, used) && ctx.Err() == nil {
			c.config.Logger.Info("the members of etcd that answer have changed", "endpoints", answering)
			c.client.SetEndpoints(answering...)
			c.memberChanges.Add(1)
			used = answering
		}
	}
}
