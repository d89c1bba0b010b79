package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"net"
	"time"

	"github.com/stele/stele"
	"github.com/stele/stele/internal/cluster"
)

// memberSettings say how a server takes part in a cluster.
type memberSettings struct {
	clusterFlags
	advertise, cacheDir   string
	cacheSize             byteSize
	lease, grace, history time.Duration
}

func (m *memberSettings) add(flags *flag.FlagSet) {
	m.clusterFlags.add(flags)
	m.cacheSize = stele.DefaultCacheSize
	flags.StringVar(&m.advertise, "advertise", "", "other servers reach this one at `HOST:PORT`; by default that of --listen")
	flags.StringVar(&m.cacheDir, "cache-dir", "./stele-cache", "keep recently used parts of the cluster's files in `DIR`")
	flags.Var(&m.cacheSize, "cache-size", "keep at most `SIZE` there")
	flags.DurationVar(&m.lease, "lease", cluster.DefaultLease, "other servers take over when this one has been silent for `TIME`")
	flags.DurationVar(&m.grace, "gc-grace", cluster.DefaultGrace, "delete a file of the cluster `TIME` after nothing refers to it")
	flags.DurationVar(&m.history, "etcd-history", cluster.DefaultHistory, "compact etcd's history beyond `TIME` if it has no other user; 0 leaves that to etcd")
}

func (m *memberSettings) check(given map[string]bool) error {
	switch {
	case m.lease <= 0:
		return errors.New("--lease must be above zero")
	case m.grace <= 0:
		return errors.New("--gc-grace must be above zero")
	case m.history < 0:
		return errors.New("--etcd-history must not be negative")
	case m.cacheDir == "":
		return errors.New("--cache-dir is empty")
	}
	return m.clusterFlags.check(given, "advertise", "cache-dir", "cache-size", "lease", "gc-grace", "etcd-history")
}

// join listens first, since other servers may call as soon as this one has joined.
func (m *memberSettings) join(ctx context.Context, addr *net.TCPAddr, opts stele.Options) (*stele.Member, *net.TCPListener, error) {
	if m.advertise == "" && (addr.IP == nil || addr.IP.IsUnspecified()) {
		return nil, nil, errors.New("--listen names every address of this machine, so give --advertise the HOST:PORT that other servers should use")
	}
	listener, err := net.ListenTCP("tcp", addr)
	if err != nil {
		return nil, nil, err
	}
	config := m.config()
	member, err := stele.Join(ctx, stele.Cluster{
		Etcd: config.Etcd, Name: config.Name, Store: config.Store, LogStore: config.LogStore,
		Advertise: cmp.Or(m.advertise, listener.Addr().String()), CacheDir: m.cacheDir, CacheSize: int64(m.cacheSize),
		Lease: m.lease, Grace: m.grace, EtcdHistory: cmp.Or(m.history, -1),
	}, opts)
	if err != nil {
		return nil, nil, errors.Join(err, listener.Close())
	}
	return member, listener, nil
}
