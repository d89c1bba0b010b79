package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	etcd "go.etcd.io/etcd/client/v3"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/manifest"
)

// holdLease is how long a hold outlasts a process that died.
const holdLease = time.Minute

// Snapshot is a cluster at one revision. Until Release, nothing that it needs is collected.
type Snapshot struct {
	Logs map[uint64]LogSpan

	groups  []groupRef
	cluster *Cluster
	lease   etcd.LeaseID
	stop    context.CancelFunc
}

// LogSpan is the part of an incarnation's log that may hold commits which are in no file.
type LogSpan struct {
	Mark manifest.LogMark
	// End is nil until the master has recorded it; the log then reaches to store.LogEnd.
	End *uint64
}

// Hold returns the present state, for a backup.
func (c *Cluster) Hold(ctx context.Context) (*Snapshot, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTime)
	defer cancel()
	lease, err := c.client.Grant(ctx, int64(holdLease/time.Second))
	if err != nil {
		return nil, c.config.Etcd.explain(err)
	}
	held, stop := context.WithCancel(context.Background())
	s := &Snapshot{Logs: map[uint64]LogSpan{}, cluster: c, lease: lease.ID, stop: stop}
	go func() {
		for sleep(held, holdLease/renewals) {
			renewal, cancel := context.WithTimeout(held, holdLease/renewals)
			_, _ = c.client.KeepAliveOnce(renewal, s.lease) // Check tells
			cancel()
		}
	}()
	if err := s.read(ctx); err != nil {
		s.Release()
		return nil, err
	}
	return s, nil
}

func (s *Snapshot) key() string { return s.cluster.prefix + pinsFolder + ID(s.lease).String() }

func (s *Snapshot) read(ctx context.Context) error {
	c := s.cluster
	if _, err := c.client.Put(ctx, s.key(), "", etcd.WithLease(s.lease)); err != nil {
		return c.config.Etcd.explain(err)
	}
	v, err := loadView(ctx, c.client, c.prefix)
	if err != nil {
		return c.config.Etcd.explain(err)
	}
	if id, err := c.readIdentity(ctx, etcd.WithRev(v.revision)); err != nil {
		return err
	} else if err := c.checkUsable(id.value); err != nil {
		return err
	}
	for e := range v.each {
		if !e.isEmpty() {
			s.groups = append(s.groups, groupRef{e.name, e.Manifest})
		}
	}
	for id, log := range v.logs {
		s.Logs[uint64(id)] = LogSpan{log.value.mark(), log.value.End}
	}
	return nil
}

// ReadGroups returns the groups that have trees.
func (s *Snapshot) ReadGroups(ctx context.Context) ([]*manifest.Group, error) {
	return s.cluster.readGroups(ctx, s.groups)
}

// Check returns nil if the hold has never lapsed.
func (s *Snapshot) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, connectTime)
	defer cancel()
	response, err := s.cluster.client.Get(ctx, s.key())
	if err == nil && len(response.Kvs) == 0 {
		return errors.New("the hold on the cluster's files lapsed, because etcd was out of reach")
	}
	return s.cluster.config.Etcd.explain(err)
}

// Release ends the hold. It may be called again.
func (s *Snapshot) Release() {
	s.stop()
	s.cluster.revoke(s.lease)
}

// Restore fills a cluster that has neither servers nor data. Upload stores the
// files and returns the groups, which need no log; any file that it names itself
// is of the given incarnation. No server joins until a restore has finished.
func (c *Cluster) Restore(ctx context.Context, upload func(incarnation uint64) ([]*manifest.Group, error)) error {
	begin, cancel := context.WithTimeout(ctx, connectTime)
	defer cancel()
	id, author, err := c.beginRestore(begin)
	if err != nil {
		return err
	}
	groups, err := upload(uint64(author))
	if err != nil {
		return err
	}
	var changes []change
	manifestID := base.FileID{Incarnation: uint64(author), Counter: 1}
	for _, g := range groups {
		changes = append(changes, change{ops: []etcd.Op{put(c, groupsFolder+g.Name, *describe(g, manifestID))}})
	}
	if err := c.store.PutManifest(ctx, manifestID, groups); err != nil {
		return err
	}
	id.value.Restoring = false
	changes = append(changes, change{ops: []etcd.Op{put(c, identityKey, id.value)}})
	for len(changes) > 0 {
		sum, count := fitting(changes)
		sum.conditions = append(sum.conditions, c.unchanged(identityKey, id.revision))
		if _, err := c.tryOnce(ctx, sum); err != nil {
			return err
		}
		changes = changes[count:]
	}
	return nil
}

// beginRestore shuts servers out, and removes what an earlier attempt or an emptied cluster left.
func (c *Cluster) beginRestore(ctx context.Context) (id stored[identity], author ID, err error) {
	if id, err = c.readIdentity(ctx); err != nil {
		return id, 0, err
	}
	// Minting comes first: a server that joins later makes the change fail.
	author, start, err := c.mint(ctx)
	if err != nil {
		return id, 0, c.config.Etcd.explain(err)
	}
	v, err := loadView(ctx, c.client, c.prefix)
	if err != nil {
		return id, 0, c.config.Etcd.explain(err)
	}
	if len(v.servers) > 0 {
		return id, 0, fmt.Errorf("cluster %q has running servers; restore into a new cluster before starting any", c.config.Name)
	}
	for e := range v.each {
		if !e.isEmpty() && !id.value.Restoring {
			return id, 0, fmt.Errorf("cluster %q holds data; restore into a new cluster", c.config.Name)
		}
	}
	id.value.Restoring = true
	start.add(change{[]etcd.Cmp{c.unchanged(identityKey, id.revision)}, []etcd.Op{put(c, identityKey, id.value)}})
	for _, folder := range []string{groupsFolder, wishesFolder, recordsFolder, logsFolder} {
		start.ops = append(start.ops, etcd.OpDelete(c.prefix+folder, etcd.WithPrefix()))
	}
	id.revision, err = c.tryOnce(ctx, start)
	return id, author, err
}

// tryOnce is for those who can start over if the outcome is unknown.
func (c *Cluster) tryOnce(ctx context.Context, ch change) (revision int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, connectTime)
	defer cancel()
	response, err := c.client.Txn(ctx).If(ch.conditions...).Then(ch.ops...).Commit()
	if err != nil {
		return 0, c.config.Etcd.explain(err)
	} else if !response.Succeeded {
		return 0, errors.New("a server joined the cluster, or another restore began")
	}
	return response.Header.Revision, nil
}
