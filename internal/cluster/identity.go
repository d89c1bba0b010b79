package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"time"

	etcd "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/cluster/store"
)

// identity binds the keys in etcd to the stores, which hold a copy. Without
// that, a master with the wrong keys would take every file for garbage.
type identity struct {
	Format  uint32 `json:"format"`
	Name    string `json:"name"`
	Created int64  `json:"created"`
	// Store and LogStore are as the founder was given them. Later servers may reach them by other URLs.
	Store    string `json:"store"`
	LogStore string `json:"logStore"`
	// Founding is set until the stores have their copies, and Restoring until a restore has finished.
	Founding  bool `json:"founding,omitempty"`
	Restoring bool `json:"restoring,omitempty"`
}

// marker is the object in which a store keeps the identity of its cluster.
type marker struct {
	role, url, key string
	store          *store.Store
}

func (m marker) read(ctx context.Context) (id identity, err error) {
	text, err := m.store.Get(ctx, m.key)
	if err == nil {
		err = json.Unmarshal(text, &id)
	}
	return id, err
}

var errWrongStore = errors.New("it no longer has the cluster's marker")

// verify fails if a store does not answer, or is another than before, as when a file system is unmounted.
func (c *Cluster) verify(ctx context.Context, m marker) error {
	id, err := m.read(ctx)
	if errors.Is(err, fs.ErrNotExist) || err == nil && id.Created != c.created {
		err = errWrongStore
	}
	return m.explain(err)
}

// checkWrites fails unless the stores take every kind of object.
func (c *Cluster) checkWrites(ctx context.Context) error {
	probes, ctx := errgroup.WithContext(ctx)
	for _, kind := range objectKinds {
		m := c.storeOf(kind)
		probes.Go(func() error { return m.explain(m.store.Probe(ctx, kind)) })
	}
	return probes.Wait()
}

func (m marker) explain(err error) error {
	if err != nil {
		return fmt.Errorf("%s %s: %w", m.role, m.url, err)
	}
	return nil
}

// readIdentity returns revision zero if there is none.
func (c *Cluster) readIdentity(ctx context.Context, opts ...etcd.OpOption) (id stored[identity], err error) {
	response, err := c.client.Get(ctx, c.prefix+identityKey, opts...)
	if err != nil || len(response.Kvs) == 0 {
		return id, c.config.Etcd.explain(err)
	}
	pair := response.Kvs[0]
	if err := json.Unmarshal(pair.Value, &id.value); err != nil {
		return id, fmt.Errorf("etcd's key %q is unreadable: %w", pair.Key, err)
	}
	id.revision = pair.ModRevision
	return id, base.CheckFormat(fmt.Sprintf("cluster %q", c.config.Name), id.value.Format)
}

// checkUsable fails unless id is that of the cluster that was opened, and its data is whole.
func (c *Cluster) checkUsable(id identity) error {
	switch {
	case id.Created != c.created:
		return fmt.Errorf("etcd no longer has the cluster %q that this process opened", c.config.Name)
	case id.Restoring:
		return fmt.Errorf("a restore into cluster %q has not finished; wait for it, or run it again", c.config.Name)
	}
	return nil
}

// identify checks that etcd and the stores are those of one cluster, or makes them so if it may.
func (c *Cluster) identify(ctx context.Context, mayFound bool) (stored[identity], error) {
	for {
		// A founder writes etcd first, so the markers are read first.
		var marks [len(c.storeMarkers)]identity
		for i, m := range c.storeMarkers {
			var err error
			if marks[i], err = m.read(ctx); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return stored[identity]{}, m.explain(err)
			}
		}
		id, err := c.readIdentity(ctx)
		if err != nil {
			return id, err
		}
		complete := true
		for i, m := range c.storeMarkers {
			if err := c.checkMarker(ctx, m, marks[i], id.value); err != nil {
				return id, err
			}
			complete = complete && marks[i].Created != 0
		}
		if id.revision != 0 && !id.value.Founding {
			return id, nil
		} else if !mayFound {
			return id, c.config.Etcd.explain(fmt.Errorf("there is no cluster %q", c.config.Name))
		} else if err := c.found(ctx, id, complete); err != nil {
			return id, err
		}
	}
}

func (c *Cluster) checkMarker(ctx context.Context, m marker, mark, id identity) error {
	if mark.Created == 0 && id.Created != 0 && !id.Founding { // it may have been written since
		var err error
		if mark, err = m.read(ctx); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return m.explain(err)
		}
	}
	founder := id.Store == c.storeMarkers[0].url && id.LogStore == c.storeMarkers[1].url
	switch {
	case mark.Created == id.Created, mark.Created == 0 && id.Founding && founder:
		return nil
	case id.Created == 0:
		return fmt.Errorf("%s %s belongs to cluster %q, and this etcd has no cluster %q: "+
			"give that cluster's etcd and name, or an empty store", m.role, m.url, mark.Name, c.config.Name)
	}
	return fmt.Errorf("%s %s is not that of cluster %q, which was founded with the store %s and the log store %s",
		m.role, m.url, c.config.Name, id.Store, id.LogStore)
}

// found takes the next step in making a cluster. Any number of servers may take it at once.
func (c *Cluster) found(ctx context.Context, id stored[identity], marked bool) error {
	next := id.value
	next.Founding = false
	switch {
	case id.revision == 0:
		if err := c.checkWrites(ctx); err != nil { // a mistyped URL must not become the cluster's
			return err
		}
		next = identity{
			Format: base.FormatVersion, Name: c.config.Name, Created: time.Now().UnixNano(),
			Store: c.storeMarkers[0].url, LogStore: c.storeMarkers[1].url, Founding: true,
		}
	case !marked:
		for _, m := range c.storeMarkers {
			if err := m.store.Put(ctx, m.key, []byte(encode(next))); err != nil {
				return m.explain(err)
			}
		}
	}
	_, err := c.client.Txn(ctx).If(c.unchanged(identityKey, id.revision)).Then(put(c, identityKey, next)).Commit()
	return c.config.Etcd.explain(err)
}

// mint returns a number for a new incarnation, and the change that takes it.
// It follows the clock, since restored files keep the numbers of other stores.
func (c *Cluster) mint(ctx context.Context) (ID, change, error) {
	response, err := c.client.Get(ctx, c.prefix+incarnationKey)
	if err != nil {
		return 0, change{}, err
	}
	var last ID
	var revision int64
	for _, pair := range response.Kvs {
		if revision, err = pair.ModRevision, last.UnmarshalText(pair.Value); err != nil {
			return 0, change{}, err
		}
	}
	id := max(last+1, ID(time.Now().UnixNano()))
	return id, change{
		[]etcd.Cmp{c.unchanged(incarnationKey, revision)},
		[]etcd.Op{etcd.OpPut(c.prefix+incarnationKey, id.String()), etcd.OpPut(c.prefix+changedKey, "")},
	}, nil
}
