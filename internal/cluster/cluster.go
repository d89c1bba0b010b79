// Package cluster decides which server owns each group of trees, and makes sure
// that it is the only one. It rests on etcd for leases and the catalog, and on a
// shared store for files and logs. Servers never call each other about it.
//
// Reading order: keys.go, txn.go, lease.go, catalog.go, locate.go, arrive.go,
// depart.go, master.go, sweep.go.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	etcd "go.etcd.io/etcd/client/v3"

	"github.com/stele/stele/internal/cluster/store"
	"github.com/stele/stele/internal/lazy"
)

// The defaults of Config.
const (
	DefaultName    = "default"
	DefaultLease   = 5 * time.Second
	DefaultGrace   = time.Hour
	DefaultHistory = 5 * time.Minute
)

const (
	minLease, maxLease = time.Second, 10 * time.Minute
	// connectTime is how long etcd and the stores get to answer at the start.
	connectTime = 15 * time.Second
)

// Config says where a cluster is and how this server takes part in it.
type Config struct {
	Etcd Etcd
	// Name tells apart the clusters in one etcd.
	Name string
	// Store is s3://bucket/prefix or file:///shared/dir. LogStore, if set, takes the logs.
	Store, LogStore string
	// Lease is how long a server may be silent before others take over, in whole seconds.
	Lease time.Duration
	// Grace is how long a file stays after nothing refers to it, for the reads that began before.
	Grace time.Duration
	// History is how much of etcd's history the master leaves, if etcd has no other user. If negative, it compacts none.
	History time.Duration
	Logger  *slog.Logger
}

var validName = lazy.Regexp(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

func (c *Config) complete() error {
	c.Name, c.Logger = cmp.Or(c.Name, DefaultName), cmp.Or(c.Logger, slog.Default())
	c.Lease, c.Grace, c.History = cmp.Or(c.Lease, DefaultLease), cmp.Or(c.Grace, DefaultGrace), cmp.Or(c.History, DefaultHistory)
	switch {
	case !validName().MatchString(c.Name):
		return fmt.Errorf("the cluster's name %.80q must be up to 63 letters, digits, dots, dashes and underscores", c.Name)
	case c.Store == "":
		return errors.New("a cluster needs a store")
	case c.Lease < minLease || c.Lease > maxLease || c.Lease%time.Second != 0:
		return fmt.Errorf("the lease must be whole seconds from %v to %v, not %v", minLease, maxLease, c.Lease)
	case c.Grace < 0:
		return fmt.Errorf("the grace of garbage collection must be above zero, not %v", c.Grace)
	}
	return nil
}

// Cluster is a connection to a cluster's etcd and stores, which outlasts a server's incarnations.
type Cluster struct {
	config       Config
	client       *etcd.Client
	prefix       string
	store        *store.Store
	logStore     *store.Store // may be the same
	created      int64
	events       events
	storeMarkers [2]marker

	checks        sync.WaitGroup
	memberChanges atomic.Int64 // of the endpoints in use
}

// Open connects, and founds the cluster if both etcd and the stores are new to
// it. It refuses a store that is not the cluster's, and a newer format.
func Open(ctx context.Context, config Config) (*Cluster, error) { return open(ctx, config, true) }

// OpenExisting is Open, but founds nothing and writes nothing.
func OpenExisting(ctx context.Context, config Config) (*Cluster, error) {
	return open(ctx, config, false)
}

func open(ctx context.Context, config Config, mayFound bool) (c *Cluster, err error) {
	if err := config.complete(); err != nil {
		return nil, err
	}
	c = &Cluster{config: config, prefix: prefixOf(config.Name)}
	if c.store, err = store.Open(config.Store, store.Options{}); err != nil {
		return nil, fmt.Errorf("the store: %w", err)
	}
	if c.logStore = c.store; config.LogStore != "" && config.LogStore != config.Store {
		if c.logStore, err = store.Open(config.LogStore, store.Options{}); err != nil {
			return nil, fmt.Errorf("the log store: %w", err)
		}
	}
	c.storeMarkers = [2]marker{
		{"the store", config.Store, "CLUSTER", c.store},
		{"the log store", cmp.Or(config.LogStore, config.Store), "CLUSTER-LOG", c.logStore},
	}
	if c.client, err = config.Etcd.connect(); err != nil {
		return nil, err
	}
	if len(config.Etcd.Endpoints) > 1 {
		c.checks.Go(c.avoidStuckMembers)
	}
	ctx, cancel := context.WithTimeout(ctx, connectTime)
	defer cancel()
	id, err := c.identify(ctx, mayFound)
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	c.created = id.value.Created
	return c, nil
}

// Close ends the connection, after that of every Node.
func (c *Cluster) Close() error {
	defer c.checks.Wait()
	return c.client.Close()
}

var objectKinds = []store.Kind{store.FileObject, store.ManifestObject, store.LogObject}

// storeOf returns the marker of the store that has a kind of object.
func (c *Cluster) storeOf(kind store.Kind) marker {
	if kind == store.LogObject {
		return c.storeMarkers[1]
	}
	return c.storeMarkers[0]
}

// Store returns the store of table files and manifests.
func (c *Cluster) Store() *store.Store { return c.store }

// LogStore returns the store of logs.
func (c *Cluster) LogStore() *store.Store { return c.logStore }

// Created identifies the cluster: it is the time of its founding in Unix nanoseconds.
func (c *Cluster) Created() int64 { return c.created }

// Name returns the cluster's name.
func (c *Cluster) Name() string { return c.config.Name }
