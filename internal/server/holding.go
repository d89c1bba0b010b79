package server

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stele/stele/colmeta"
	"github.com/stele/stele/datastore"
	"github.com/stele/stele/internal/cluster"
	"github.com/stele/stele/internal/server/forward"
	"github.com/stele/stele/internal/server/tabletroute"
	"github.com/stele/stele/internal/tasks/cron"
)

// joinCluster has the layers follow the groups that come and go, and every call find its owner.
func joinCluster(config *Config) *forward.Router {
	if config.Node == nil {
		return nil
	}
	config.Node.Register(tabletroute.Layer(config.Bigtable))
	config.Node.Register(queueLayer(*config)) // first, so that it releases a project once Datastore holds it no more
	config.Node.Register(datastoreLayer(*config))
	if config.Cron.Project() != "" {
		config.Node.Register(cronLayer(config.Cron))
	}
	config.Node.Register(colmetaLayer(config.Colmeta))
	router := &forward.Router{Node: config.Node, Peers: forward.NewPeers(config.Access)}
	config.PeerSecret, config.Router = config.Node.Secret(), routing{router}
	return router
}

func datastoreLayer(config Config) cluster.Layer {
	store, transfers := config.Datastore, config.Transfers
	return cluster.Layer{
		Prefix: datastore.GroupPrefix,
		Adopt: func(groups []string) error {
			for _, group := range groups {
				if err := store.Adopt(datastore.DatabaseOf(group)); err != nil {
					return err
				}
			}
			return nil
		},
		Drain: func(ctx context.Context, groups []string) {
			for _, group := range groups {
				store.Drain(ctx, datastore.DatabaseOf(group))
			}
		},
		Busy: func(group string) bool {
			db := datastore.DatabaseOf(group)
			return store.Busy(db) || transfers.Busy(db)
		},
		Release: func(groups []string) {
			for _, group := range groups {
				db := datastore.DatabaseOf(group)
				transfers.Release(db) // first, or an export would find the database empty
				store.Release(db)
			}
		},
	}
}

// queueLayer keeps a project's queues and schedules with its default database.
func queueLayer(config Config) cluster.Layer {
	config.Tasks.Confine(func(project string) bool { return config.Datastore.Holds(datastore.Database{Project: project}) })
	return cluster.Layer{
		Prefix: datastore.GroupPrefix,
		Adopt: func(groups []string) error {
			for _, group := range groups {
				if err := config.Tasks.Adopt(config.Engine.GroupTrees(group)); err != nil {
					return err
				}
			}
			return nil
		},
		Release: func(groups []string) {
			var leaving sync.WaitGroup // each may wait for the responses to its tasks
			for _, group := range groups {
				if db := datastore.DatabaseOf(group); db.ID == "" {
					leaving.Go(func() { config.Tasks.Leave(db.Project) })
				}
			}
			leaving.Wait()
		},
	}
}

func cronGroup(scheduler *cron.Scheduler) string {
	return datastore.GroupOf(datastore.Database{Project: scheduler.Project()})
}

// cronLayer runs the schedules on the server that has their project.
func cronLayer(scheduler *cron.Scheduler) cluster.Layer {
	return cluster.Layer{
		Prefix: datastore.GroupPrefix,
		Adopt: func(groups []string) error {
			if slices.Contains(groups, cronGroup(scheduler)) {
				scheduler.Start()
			}
			return nil
		},
		Release: func(groups []string) {
			if slices.Contains(groups, cronGroup(scheduler)) {
				scheduler.Stop()
			}
		},
	}
}

// claimForCron sees to it that the schedules' project has a server, which no call would, until ctx ends.
func claimForCron(ctx context.Context, node *cluster.Node, scheduler *cron.Scheduler) {
	const again, afterFailure = time.Minute, time.Second
	for ctx.Err() == nil {
		pause := again
		if place, err := node.Claim(ctx, cronGroup(scheduler)); err != nil {
			pause = afterFailure
		} else if place.Pin != nil {
			place.Pin.Release()
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

func colmetaLayer(catalog *colmeta.Catalog) cluster.Layer {
	each := func(groups []string, do func(table string)) {
		for _, group := range groups {
			do(strings.TrimPrefix(group, colmeta.GroupPrefix))
		}
	}
	return cluster.Layer{
		Prefix:  colmeta.GroupPrefix,
		Adopt:   func(groups []string) error { each(groups, catalog.Adopt); return nil },
		Release: func(groups []string) { each(groups, catalog.Release) },
	}
}
