package cluster

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/cluster/store"
)

// sweeper deletes the objects that nothing refers to. Such an object never
// comes back: a commit adds only files above its author's floor, or files that
// a descriptor already leads to.
type sweeper struct {
	*Node
	// files has the files of each group as of the last sweep, since manifests never change.
	files map[groupRef][]string
	// dead says when each object was first seen to be garbage.
	dead map[objectKey]moment
}

type objectKey struct {
	kind store.Kind
	key  string
}

func newSweeper(n *Node) *sweeper { return &sweeper{Node: n} }

// sweepInterval is also the most by which a server's floor lags.
func (c *Cluster) sweepInterval() time.Duration {
	return min(max(c.config.Grace/4, 250*time.Millisecond), 5*time.Minute)
}

func (s *sweeper) run(ctx context.Context) {
	for sleep(ctx, s.sweepInterval()) {
		if !s.isMaster() {
			continue
		}
		if err := s.sweep(ctx); err != nil && ctx.Err() == nil {
			s.log.Warn("garbage collection failed", "error", err)
		}
	}
}

func (s *sweeper) sweep(ctx context.Context) error {
	// Listing comes first, so that the view knows the author of every object.
	var objects []store.Object
	for _, kind := range objectKinds {
		m := s.storeOf(kind)
		listed, err := m.store.Objects(ctx, kind)
		if err != nil {
			return err
		} else if err := s.verify(ctx, m); err != nil { // in another cluster's store everything is garbage
			return err
		}
		objects = append(objects, listed...)
	}
	if err := s.Refresh(ctx); err != nil {
		return err
	}
	s.mu.Lock()
	v := s.view.clone()
	s.mu.Unlock()
	needs, unread := s.mark(ctx, v)
	// A backup needs nothing that was garbage before its pin was made.
	oldestPin := slices.Min(append(slices.Collect(maps.Values(v.pins)), v.revision+1))
	dead, now := map[objectKey]moment{}, time.Now()
	var deletes errgroup.Group
	// Each server writes one segment at a time, so this keeps ahead of them all.
	deletes.SetLimit(max(storeRequests, 4*len(v.servers)))
	for _, object := range objects {
		// While a manifest is unreadable, any file may be needed.
		if unread != nil && object.Kind != store.LogObject || needs.has(object) {
			continue
		}
		key := objectKey{object.Kind, object.Key}
		d, known := s.dead[key]
		if !known {
			d = moment{now, v.revision}
		}
		// Only a takeover reads a log, so logs need no grace.
		if dead[key] = d; d.revision < oldestPin && (object.Kind == store.LogObject || now.Sub(d.at) >= s.config.Grace) {
			deletes.Go(func() error { return s.delete(ctx, object) })
		}
	}
	if unread != nil { // garbage stays garbage, so its grace goes on
		maps.DeleteFunc(s.dead, func(key objectKey, _ moment) bool { return key.kind == store.LogObject })
		maps.Copy(dead, s.dead)
	}
	s.dead = dead
	return errors.Join(unread, deletes.Wait())
}

func (s *sweeper) delete(ctx context.Context, object store.Object) error {
	err := errors.Join(ctx.Err(), s.Check())
	if err == nil {
		err = s.storeOf(object.Kind).store.Delete(ctx, object.Key)
	}
	if err == nil {
		s.events.swept.Add(1)
	}
	return err
}

// needs is what a view refers to.
type needs struct {
	view      *view
	manifests map[base.FileID]bool
	files     map[string]bool
}

func (s *sweeper) mark(ctx context.Context, v *view) (needs, error) {
	n, files := needs{v, map[base.FileID]bool{}, map[string]bool{}}, map[groupRef][]string{}
	var unread []groupRef
	for e := range v.each {
		n.manifests[e.Manifest] = true
		group := groupRef{e.name, e.Manifest}
		if names, known := s.files[group]; known {
			files[group] = names
		} else {
			unread = append(unread, group)
		}
	}
	groups, err := s.readGroups(ctx, unread)
	if err != nil {
		return n, err
	}
	for i, g := range groups {
		files[unread[i]] = slices.Collect(maps.Keys(g.Files()))
	}
	s.files = files
	for _, names := range files {
		for _, name := range names {
			n.files[name] = true
		}
	}
	return n, nil
}

func (n needs) has(object store.Object) bool {
	author := ID(object.Incarnation)
	if object.Kind == store.LogObject {
		log, kept := n.view.logs[author]
		return kept && object.Number >= log.value.Start
	}
	if server, live := n.view.servers[author]; live && object.Number >= uint64(server.value.Floor) {
		return true
	}
	if object.Kind == store.ManifestObject {
		return n.manifests[base.FileID{Incarnation: object.Incarnation, Counter: uint32(object.Number)}]
	}
	return n.files[object.Name]
}
