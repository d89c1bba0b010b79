package console

import (
	"bytes"
	"cmp"
	"net/http"
	"slices"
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
	Kind  string    `json:"kind"`
	Label string    `json:"label"`
	Rows  *rowRange `json:"rows,omitempty"`
}

type rowRange struct {
	Start []byte `json:"start"`
	End   []byte `json:"end"`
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
	c.showRows(state.Groups)
	return state, nil
}

// showRows puts tablets in order, and gives their bounds as rows in place of the engine's keys.
func (c Config) showRows(groups []group) {
	extents := map[string]tablet.Extent{}
	for _, table := range c.Bigtable.TableNames() {
		all, _ := c.Bigtable.Extents(table) // it may be coming or going
		for _, extent := range all {
			extents[extent.Name] = extent
		}
	}
	for i := range groups {
		g := &groups[i]
		if extent, found := extents[g.Name]; found {
			g.Rows = &rowRange{extent.Start, extent.End}
		}
	}
	slices.SortStableFunc(groups, func(a, b group) int {
		return cmp.Or(strings.Compare(a.Kind, b.Kind), strings.Compare(a.Label, b.Label), bytes.Compare(a.Lower, b.Lower))
	})
}

func describeGroup(g cluster.Group, tableOf func(group string) string) group {
	switch {
	case g.Name == tablet.CatalogGroup:
		return group{Group: g, Kind: "catalog", Label: "Bigtable's tables and instances"}
	case strings.HasPrefix(g.Name, tablet.GroupPrefix):
		return group{Group: g, Kind: "tablet", Label: cmp.Or(tableOf(g.Name), "a backup")}
	case strings.HasPrefix(g.Name, datastore.GroupPrefix):
		return group{Group: g, Kind: "database", Label: strings.TrimSuffix(g.Name[len(datastore.GroupPrefix):], "/")}
	case strings.HasPrefix(g.Name, colmeta.GroupPrefix):
		return group{Group: g, Kind: "colmeta", Label: g.Name[len(colmeta.GroupPrefix):]}
	}
	return group{Group: g, Kind: "other", Label: g.Name}
}
