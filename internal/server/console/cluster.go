package console

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/stele/stele/colmeta"
	"github.com/stele/stele/datastore"
	"github.com/stele/stele/internal/cluster"
	"github.com/stele/stele/tablet"
)

// clusterState has no servers on one machine.
type clusterState struct {
	Self    cluster.ID       `json:"self,omitempty"`
	Desired int              `json:"desired"`
	Servers []cluster.Server `json:"servers"`
	Groups  []group          `json:"groups"`
	Moves   []cluster.Move   `json:"moves"`
}

type group struct {
	cluster.Group
	// Kind and Label say what it holds, in the user's terms.
	Kind  string `json:"kind"`
	Label string `json:"label"`
}

func (c Config) cluster(r *http.Request) (clusterState, error) {
	state := clusterState{Servers: []cluster.Server{}, Groups: []group{}, Moves: []cluster.Move{}}
	node := c.Node
	if node == nil {
		return state, nil
	}
	if err := node.Refresh(r.Context()); err != nil {
		return state, err
	}
	state.Self, state.Desired = node.ID(), node.DesiredServers()
	state.Servers, state.Moves = append(state.Servers, node.Servers()...), append(state.Moves, node.Moves()...)
	tableOf := c.Bigtable.TableOfGroup()
	for _, g := range node.Groups("") {
		state.Groups = append(state.Groups, describeGroup(g, tableOf))
	}
	return state, nil
}

func describeGroup(g cluster.Group, tableOf func(group string) string) group {
	switch {
	case g.Name == tablet.CatalogGroup:
		return group{g, "catalog", "Bigtable's tables and instances"}
	case strings.HasPrefix(g.Name, tablet.GroupPrefix):
		return group{g, "tablet", cmp.Or(tableOf(g.Name), "a backup")}
	case strings.HasPrefix(g.Name, datastore.GroupPrefix):
		return group{g, "database", strings.TrimSuffix(g.Name[len(datastore.GroupPrefix):], "/")}
	case strings.HasPrefix(g.Name, colmeta.GroupPrefix):
		return group{g, "colmeta", g.Name[len(colmeta.GroupPrefix):]}
	}
	return group{g, "other", g.Name}
}
