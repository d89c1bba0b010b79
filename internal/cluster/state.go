package cluster

import (
	"context"
	"maps"
	"slices"
	"strings"

	etcd "go.etcd.io/etcd/client/v3"
)

// Server is a live incarnation.
type Server struct {
	ID      ID     `json:"id"`
	Addr    string `json:"addr"`
	Master  bool   `json:"master"`
	Leaving bool   `json:"leaving"`
	Groups  int    `json:"groups"`
	Size    int64  `json:"size"`
}

// Group is trees that move as one.
type Group struct {
	Name string `json:"name"`
	// Owner may be dead, or zero after a restore.
	Owner ID     `json:"owner"`
	Epoch uint64 `json:"epoch"`
	// Size is that of its files, as of the last flush.
	Size int64 `json:"size"`
	// Empty is set if the group has no tree.
	Empty bool `json:"empty,omitempty"`
	// Lower and Upper are the bounds of its first tree. The caller must not change them.
	Lower []byte `json:"lower,omitempty"`
	Upper []byte `json:"upper,omitempty"`
}

// Move is a change of owner that has been asked for and has not happened yet.
type Move struct {
	Group string `json:"group"`
	To    ID     `json:"to"`
}

// State is a cluster at one moment.
type State struct {
	Servers []Server `json:"servers"`
	Groups  []Group  `json:"groups"`
	Moves   []Move   `json:"moves"`
}

// Inspect reads the state of the named cluster without joining it.
func Inspect(ctx context.Context, client etcd.KV, name string) (State, error) {
	v, err := loadView(ctx, client, prefixOf(name))
	if err != nil {
		return State{}, err
	}
	return State{v.listServers(), v.listGroups(""), v.listMoves()}, nil
}

func (v *view) listServers() (servers []Server) {
	for i, id := range v.serverIDs() {
		record := v.servers[id].value
		server := Server{ID: id, Addr: record.Addr, Master: i == 0, Leaving: record.Leaving, Groups: len(v.owned[id])}
		for _, e := range v.owned[id] {
			server.Size += e.Size
		}
		servers = append(servers, server)
	}
	return servers
}

func (v *view) listGroups(prefix string) (groups []Group) {
	v.groups.AscendGreaterOrEqual(&entry{name: prefix}, func(e *entry) bool {
		if !strings.HasPrefix(e.name, prefix) {
			return false
		}
		groups = append(groups, Group{e.name, e.Owner, e.Epoch, e.Size, e.isEmpty(), e.Lower, e.Upper})
		return true
	})
	return groups
}

func (v *view) listMoves() (moves []Move) {
	for _, name := range slices.Sorted(maps.Keys(v.wishes)) {
		moves = append(moves, Move{name, v.wishes[name].value.To})
	}
	return moves
}

// Servers returns the live servers, oldest first.
func (n *Node) Servers() []Server {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.view.listServers()
}

// Groups returns those whose names start with prefix, in order of name.
func (n *Node) Groups(prefix string) []Group {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.view.listGroups(prefix)
}

// Moves returns those that are pending, in order of group.
func (n *Node) Moves() []Move {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.view.listMoves()
}

// Layout returns a number that rises whenever a group comes or goes, or a record changes.
func (n *Node) Layout() uint64 {
	n.mu.Lock()
	defer n.mu.Unlock()
	return uint64(n.view.layout)
}
