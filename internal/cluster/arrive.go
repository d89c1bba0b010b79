package cluster

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/cluster/store"
	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/lsm"
)

// storeRequests is how many reads of manifests, or deletes, are in flight at once.
const storeRequests = 32

// arrivals loads the groups that were handed to this server, and takes over those of dead ones.
type arrivals struct {
	*Node
	setbacks map[string]setback
}

func newArrivals(n *Node) *arrivals { return &arrivals{n, map[string]setback{}} }

// consignment is groups whose descriptors name one owner.
type consignment struct {
	owner  ID
	log    logRecord // a dead owner's
	groups []*holding
}

func (a *arrivals) admit() {
	for _, c := range a.due() {
		started, before := time.Now(), a.events.arrivals.Load()
		slices.SortFunc(c.groups, func(x, y *holding) int { return x.Manifest.Compare(y.Manifest) })
		a.receive(c)
		if arrived := a.events.arrivals.Load() - before; arrived > 0 && c.owner != a.id {
			a.log.Info("took over groups", "from", c.owner, "groups", arrived, "time", time.Since(started))
		}
	}
}

// due starts to hold the groups that it returns.
func (a *arrivals) due() map[ID]consignment {
	a.mu.Lock()
	defer a.mu.Unlock()
	due := map[ID]consignment{}
	take := func(e *entry) {
		if a.here[e.name] != nil || a.forgotten[e.name] != 0 || time.Now().Before(a.setbacks[e.name].retryAt) {
			return
		}
		h := newHolding(e.name)
		h.descriptor, h.revision = e.descriptor, e.revision
		a.here[e.name] = h
		due[e.Owner] = consignment{e.Owner, a.view.logs[e.Owner].value, append(due[e.Owner].groups, h)}
	}
	for _, e := range a.view.owned[a.id] {
		take(e)
	}
	for name, w := range a.view.wishes {
		if w.value.To != a.id {
			continue
		}
		if e := a.view.group(name); e != nil && !a.view.isLive(e.Owner) {
			if log, kept := a.view.logs[e.Owner]; !kept || log.value.End != nil {
				take(e)
			}
		}
	}
	return due
}

// receive halves a consignment that fails, so that one damaged group keeps no other out of service.
func (a *arrivals) receive(c consignment) {
	common, err := a.attach(c)
	if half := len(c.groups) / 2; err != nil && !common && half > 0 && a.ctx.Err() == nil {
		a.receive(consignment{c.owner, c.log, c.groups[:half]})
		a.receive(consignment{c.owner, c.log, c.groups[half:]})
	} else if err != nil {
		a.putOff(c.groups, err)
	} else {
		a.adopt(c.groups)
	}
}

// attach also reports whether the fault lies in a manifest or log that all the groups need.
func (a *arrivals) attach(c consignment) (common bool, err error) {
	wanted := make([]groupRef, len(c.groups))
	for i, h := range c.groups {
		wanted[i] = groupRef{h.name, h.Manifest}
	}
	groups, err := a.readGroups(a.ctx, wanted)
	if err != nil {
		return wanted[0].Manifest == wanted[len(wanted)-1].Manifest, err
	}
	logged := 0
	for _, g := range groups {
		if g.Log != 0 {
			logged++
		}
	}
	if logged == 0 {
		return false, a.engine.Attach(groups, nil)
	} else if c.log.End == nil {
		return logged == len(groups), fmt.Errorf("etcd has no end for the log of %v", c.owner)
	}
	var logErr error
	err = a.engine.Attach(groups, &lsm.Tail{Incarnation: uint64(c.owner), Version: c.log.Version, Read: func(visit func([]byte) error) error {
		logErr = store.ReadLog(a.ctx, a.logStore, uint64(c.owner), c.log.Start, *c.log.End)(visit)
		return logErr
	}})
	return logErr != nil && logged == len(groups), err
}

func (a *arrivals) adopt(groups []*holding) {
	names := namesOf(groups)
	err := a.adoptInLayers(names)
	if err == nil {
		a.clearFaults(names)
		a.open(groups)
		a.events.arrivals.Add(int64(len(groups)))
		return
	}
	a.releaseInLayers(names)
	if half := len(groups) / 2; half > 0 && a.ctx.Err() == nil {
		a.adopt(groups[:half])
		a.adopt(groups[half:])
		return
	}
	a.detach(names)
	a.putOff(groups, err)
}

// groupRef says which manifest describes a group.
type groupRef struct {
	Name     string
	Manifest base.FileID
}

// readGroups reads each manifest once, and returns the groups in order.
func (c *Cluster) readGroups(ctx context.Context, wanted []groupRef) ([]*manifest.Group, error) {
	groups, places := make([]*manifest.Group, len(wanted)), map[base.FileID]map[string]int{}
	for i, s := range wanted {
		if s.Manifest == (base.FileID{}) {
			groups[i] = &manifest.Group{Name: s.Name}
		} else if places[s.Manifest] == nil {
			places[s.Manifest] = map[string]int{s.Name: i}
		} else {
			places[s.Manifest][s.Name] = i
		}
	}
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(storeRequests)
	for id, names := range places {
		reads.Go(func() error {
			described, err := c.store.Manifest(ctx, id)
			for _, g := range described {
				if i, found := names[g.Name]; found {
					groups[i] = g
				}
			}
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	} else if i := slices.Index(groups, nil); i >= 0 {
		return nil, fmt.Errorf("%w: manifest %v lacks group %q", lsm.ErrCorrupt, wanted[i].Manifest, wanted[i].Name)
	}
	return groups, nil
}
