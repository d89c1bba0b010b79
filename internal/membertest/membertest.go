// Package membertest runs the servers of a cluster within a test's own process.
package membertest

import (
	"errors"
	"log/slog"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/stele/stele"
	"github.com/stele/stele/internal/cluster"
	"github.com/stele/stele/internal/cluster/clustertest"
)

// Cluster is servers with the same options, on etcd and a folder.
type Cluster struct {
	Options stele.Options
	// Lease is long by default, so that a busy machine loses no server.
	Lease   time.Duration
	Servers []*Server

	t     *testing.T
	etcd  clustertest.Space
	store string
	state func() (cluster.State, error)
}

// Server is one of them. Clients call it at Addr; its peers and etcd reach it through relays.
type Server struct {
	*stele.Member
	Addr              string
	fromPeers, toEtcd *clustertest.Relay
}

// New returns a cluster with no servers, or skips the test without etcd.
func New(t *testing.T, opts stele.Options) *Cluster {
	t.Helper()
	opts.Memory, opts.Logger = 256<<20, slog.New(slog.DiscardHandler)
	c := &Cluster{Options: opts, Lease: 30 * time.Second, t: t, etcd: clustertest.Etcd(t), store: "file://" + t.TempDir()}
	client := c.etcd.Client(t)
	c.state = func() (cluster.State, error) { return cluster.Inspect(t.Context(), client, c.etcd.Prefix) }
	return c
}

func (c *Cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// Grow starts n more servers.
func (c *Cluster) Grow(n int) *Cluster {
	c.t.Helper()
	for range n {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		c.must(err)
		s := &Server{Addr: listener.Addr().String(), toEtcd: clustertest.NewRelay(c.t, c.etcd.Addr)}
		s.fromPeers = clustertest.NewRelay(c.t, s.Addr)
		s.Member, err = stele.Join(c.t.Context(), stele.Cluster{
			Etcd: stele.Etcd{Endpoints: []string{s.toEtcd.Addr}}, Name: c.etcd.Prefix, Store: c.store,
			Advertise: s.fromPeers.Addr, Lease: c.Lease, EtcdHistory: -1,
		}, c.Options)
		c.must(err)
		served := make(chan error, 1)
		go func() { served <- s.Serve(listener) }()
		c.t.Cleanup(func() {
			s.set(clustertest.Open)
			if err := errors.Join(s.Close(), <-served); err != nil {
				c.t.Log("stopping a server:", err)
			}
		})
		c.Servers = append(c.Servers, s)
	}
	return c
}

// Hang makes the server look to its peers and to etcd as if it had been paused.
func (s *Server) Hang() { s.set(clustertest.Silent) }

func (s *Server) set(link clustertest.Link) {
	s.toEtcd.Set(link)
	s.fromPeers.Set(link)
}

// State reads etcd.
func (c *Cluster) State() cluster.State {
	c.t.Helper()
	state, err := c.state()
	c.must(err)
	return state
}

// Owner returns nil for a group that is missing or has no live owner.
func (c *Cluster) Owner(group string) *Server {
	c.t.Helper()
	state := c.State()
	at := slices.IndexFunc(state.Groups, func(g cluster.Group) bool { return g.Name == group })
	for _, live := range state.Servers {
		for _, s := range c.Servers {
			if at >= 0 && state.Groups[at].Owner == live.ID && s.fromPeers.Addr == live.Addr {
				return s
			}
		}
	}
	return nil
}

// Away returns the first server that owns none of the groups.
func (c *Cluster) Away(groups ...string) *Server {
	c.t.Helper()
	for _, s := range c.Servers {
		if !slices.ContainsFunc(groups, func(group string) bool { return c.Owner(group) == s }) {
			return s
		}
	}
	c.t.Fatalf("every server owns one of %q", groups)
	return nil
}
