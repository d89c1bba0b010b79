package cluster

import (
	"errors"
	"fmt"
	"slices"
	"time"

	etcd "go.etcd.io/etcd/client/v3"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/wal"
)

// settleTime is how long a new group stays where it was made, unless its move is urgent.
const settleTime = 2 * time.Second

// update is a group's next descriptor, which is nil if the group ends.
type update struct {
	holding *holding
	next    *descriptor
	// attached says whether the engine has the group afterwards.
	attached bool
}

// commit is the engine's catalog: it stores one manifest for all the groups of
// an edit, and then points their descriptors at it. An edit that is too large
// for one transaction takes several, and moves the log's mark in the last.
func (n *Node) commit(edit *manifest.GroupEdit) error {
	var described []*manifest.Group
	for _, g := range edit.Groups {
		if len(g.Trees) > 0 {
			described = append(described, g.Group)
		}
	}
	if len(described) > 0 {
		if err := n.store.PutManifest(n.ctx, edit.ID, described); err != nil {
			return err
		}
	}
	n.catalogMu.Lock()
	defer n.catalogMu.Unlock()
	updates, made, err := n.planUpdates(edit)
	if err != nil {
		return err
	}
	changes := n.changesFor(updates)
	if edit.Mark != n.mark {
		changes = append(changes, n.marking(edit.Mark))
	}
	if _, count := fitting(changes); count < len(changes) {
		// A backup that sees any part of the edit must read the log that far.
		early := n.mark
		early.Written = edit.Mark.Written
		if _, err := n.write(n.marking(early)); err != nil {
			return n.fail(err)
		}
		n.mark = early
	}
	for done := 0; done < len(changes); {
		sum, count := fitting(changes[done:])
		revision, err := n.write(sum)
		if err != nil && (done > 0 || errors.Is(err, ErrGone)) {
			return n.fail(err)
		} else if err != nil {
			n.forget(made)
			return err
		}
		n.noteUpdates(updates[min(done, len(updates)):min(done+count, len(updates))], revision)
		done += count
	}
	n.mark = edit.Mark
	n.open(made)
	return nil
}

func (n *Node) marking(mark manifest.LogMark) change {
	record := logRecord{Start: mark.Segment, Version: mark.Version, Written: mark.Written}
	return change{ops: []etcd.Op{put(n.Cluster, logsFolder+n.id.String(), record)}}
}

// fail ends the incarnation over an edit that may have been made in part.
func (n *Node) fail(err error) error {
	_ = n.end(fmt.Errorf("an edit of the catalog failed halfway: %w", err))
	return fmt.Errorf("%w: %w", wal.ErrBroken, n.Cause())
}

// planUpdates also returns the groups that are new. They are held, closed, from
// now on, so that they are not taken for arrivals when the view shows them.
func (n *Node) planUpdates(edit *manifest.GroupEdit) (updates []update, made []*holding, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, g := range edit.Groups {
		// A tree that is made while its group arrives or leaves would replace all the others.
		if h := n.here[g.Name]; h != nil && !h.attached && g.Event != manifest.Attached {
			return nil, nil, fmt.Errorf("%w: group %q is between two servers", lsm.ErrDetached, g.Name)
		}
	}
	var orphaned []*calls
	for _, g := range edit.Groups {
		h := n.here[g.Name]
		if h == nil && len(g.Trees) == 0 {
			continue
		} else if h == nil {
			h = newHolding(g.Name)
			h.retryAt = time.Now().Add(settleTime)
			n.here[g.Name], made = h, append(made, h)
		}
		next := describe(g.Group, edit.ID)
		if next.Owner, next.Epoch, next.Claimed = n.id, h.Epoch, h.Claimed || h.wanted; h.Owner != n.id {
			next.Epoch++
		}
		if next.isEmpty() && !next.Claimed {
			orphaned, next = append(orphaned, h.running()...), nil
		}
		updates = append(updates, update{h, next, g.Event != manifest.Detached})
	}
	for _, h := range made {
		h.inherited = slices.Clone(orphaned) // the calls on a tablet go on in its halves
	}
	return updates, made, nil
}

// describe returns a descriptor that has no owner yet.
func describe(g *manifest.Group, in base.FileID) *descriptor {
	if len(g.Trees) == 0 {
		return &descriptor{}
	}
	return &descriptor{Manifest: in, Size: g.Size(), Lower: g.Trees[0].Lower, Upper: g.Trees[0].Upper}
}

// changesFor needs n.catalogMu held. A change of owner fulfils the group's wish.
func (n *Node) changesFor(updates []update) []change {
	changes := make([]change, len(updates))
	for i, u := range updates {
		h, key := u.holding, groupsFolder+u.holding.name
		c := change{[]etcd.Cmp{n.unchanged(key, h.revision)}, []etcd.Op{n.remove(key)}}
		if u.next != nil {
			c.ops[0] = put(n.Cluster, key, *u.next)
		}
		if u.next == nil || h.revision != 0 && u.next.Owner != h.Owner {
			c.ops = append(c.ops, n.remove(wishesFolder+h.name))
		}
		if u.next != nil && u.next.Owner != n.id {
			c.conditions = append(c.conditions, n.isAlive(u.next.Owner))
		}
		changes[i] = c
	}
	return changes
}

// noteUpdates needs n.catalogMu held.
func (n *Node) noteUpdates(updates []update, revision int64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, u := range updates {
		if u.holding.revision, u.holding.attached = revision, u.attached; u.next == nil {
			n.forgetLocked(u.holding)
		} else {
			u.holding.descriptor = *u.next
		}
	}
}

// open lets calls in.
func (n *Node) open(groups []*holding) { n.setPhase(groups, serving) }

func (n *Node) setPhase(groups []*holding, p phase) {
	if len(groups) == 0 {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, h := range groups {
		h.phase = p
	}
	n.notify()
}

// forget lets go of groups that the engine does not have. One that etcd still gives to this server arrives again.
func (n *Node) forget(groups []*holding) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, h := range groups {
		n.forgetLocked(h)
	}
}

func (n *Node) forgetLocked(h *holding) {
	if n.here[h.name] != h {
		return
	}
	if delete(n.here, h.name); h.revision > n.view.revision {
		n.forgotten[h.name] = h.revision
	}
	n.notify()
}

func namesOf(groups []*holding) []string {
	names := make([]string, len(groups))
	for i, h := range groups {
		names[i] = h.name
	}
	return names
}
