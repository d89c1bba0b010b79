package server

import (
	"context"
	"strings"

	"github.com/stele/stele/colmeta"
	"github.com/stele/stele/datastore"
	"github.com/stele/stele/internal/cluster"
	"github.com/stele/stele/internal/server/forward"
	"github.com/stele/stele/internal/server/tabletroute"
)

// joinCluster has the layers follow the groups that come and go, and every call find its owner.
func joinCluster(config *Config) *forward.Router {
	if config.Node == nil {
		return nil
	}
	config.Node.Register(tabletroute.Layer(config.Bigtable))
	config.Node.Register(datastoreLayer(*config))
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
