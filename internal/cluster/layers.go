package cluster

import (
	"context"
	"slices"
	"strings"
	"sync"
)

// Layer is told of the groups that come to this server and leave it. It is not
// told of those that its own edits of trees create or drop. Each function is
// optional, and none may locate or gather groups.
type Layer struct {
	// Prefix starts the names of its groups.
	Prefix string
	// Adopt follows the attaching of the trees, if there are any, and comes before
	// the first call. After an error the groups are released and tried again.
	Adopt func(groups []string) error
	// Drain waits for open transactions until ctx ends. Only their calls come in meanwhile.
	Drain func(ctx context.Context, groups []string)
	// Busy reports, after Drain, that a move which can wait should.
	Busy func(group string) bool
	// Release ends all work on the groups, before their trees are detached. One may have been split or dropped.
	Release func(groups []string)
	// Spread names the family of a group, whose members are spread over all servers. The default is Prefix.
	Spread func(group string) string
}

// Register adds a layer, before Start. Layers adopt in the order of registration and release in reverse.
func (n *Node) Register(layer Layer) { n.layers = append(n.layers, layer) }

func (l *Layer) has(group string) bool { return strings.HasPrefix(group, l.Prefix) }

func (l *Layer) among(groups []string) []string {
	return slices.DeleteFunc(slices.Clone(groups), func(group string) bool { return !l.has(group) })
}

func (n *Node) adoptInLayers(groups []string) error {
	for _, layer := range n.layers {
		if own := layer.among(groups); layer.Adopt != nil && len(own) > 0 {
			if err := layer.Adopt(own); err != nil {
				return err
			}
		}
	}
	return nil
}

func (n *Node) drainLayers(ctx context.Context, groups []string) {
	var drains sync.WaitGroup
	for _, layer := range n.layers {
		if own := layer.among(groups); layer.Drain != nil && len(own) > 0 {
			drains.Go(func() { layer.Drain(ctx, own) })
		}
	}
	drains.Wait()
}

func (n *Node) isBusyInLayers(group string) bool {
	return slices.ContainsFunc(n.layers, func(l Layer) bool { return l.Busy != nil && l.has(group) && l.Busy(group) })
}

func (n *Node) releaseInLayers(groups []string) {
	for _, layer := range slices.Backward(n.layers) {
		if own := layer.among(groups); layer.Release != nil && len(own) > 0 {
			layer.Release(own)
		}
	}
}

func (n *Node) familyOf(group string) (family string) {
	for _, layer := range n.layers {
		if layer.has(group) && layer.Spread != nil {
			return layer.Spread(group)
		} else if layer.has(group) {
			family = layer.Prefix
		}
	}
	return family
}
