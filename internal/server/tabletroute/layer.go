package tabletroute

import (
	"github.com/stele/stele/internal/cluster"
	"github.com/stele/stele/tablet"
)

// Cluster returns a node as tablet.Options wants it. That is nil on one machine.
func Cluster(node *cluster.Node) tablet.Cluster {
	if node == nil {
		return nil
	}
	return tabletsOf{node}
}

type tabletsOf struct{ *cluster.Node }

func (n tabletsOf) Tablets(prefix string) (tablets []tablet.Extent) {
	for _, group := range n.Groups(prefix) {
		tablets = append(tablets, tablet.Extent{Name: group.Name, Start: group.Lower, End: group.Upper, Size: group.Size})
	}
	return tablets
}

// Layer returns what a node calls as the store's groups come and go.
func Layer(store *tablet.Store) cluster.Layer {
	return cluster.Layer{Prefix: tablet.GroupPrefix, Adopt: store.Adopt, Release: store.Release, Spread: tablet.Spread}
}
