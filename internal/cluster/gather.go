package cluster

import (
	"cmp"
	"context"
	"errors"
	"time"

	etcd "go.etcd.io/etcd/client/v3"

	"github.com/stele/stele/internal/trace"
)

// gatherLock is held for the length of a Gather. The master balances nothing meanwhile.
const gatherLock = "gather"

// isGathered needs n.mu held.
func (n *Node) isGathered(group string) bool { return n.gathered != nil && n.gathered(group) }

// Gather brings the groups that match to this server, holds their calls, runs
// fn and sends them back. It also holds matching groups that fn makes. The
// caller has no pin on any of them, and match calls no method of the Node.
func (n *Node) Gather(ctx context.Context, match func(group string) bool, fn func() error) error {
	unlock, err := n.lock(ctx, gatherLock)
	if err != nil {
		return err
	}
	defer unlock()
	if err := n.beginGather(ctx, match); err != nil {
		return err
	}
	homes, started := map[string]ID{}, time.Now()
	defer func() {
		n.sendBack(homes)
		n.endGather(time.Since(started))
	}()
	held, err := n.fetch(ctx, homes)
	if err != nil {
		return err
	}
	drain, cancel := context.WithTimeout(ctx, n.drainTime)
	defer cancel()
	n.awaitCalls(drain, held)
	if err := ctx.Err(); err != nil {
		return err
	}
	n.mu.Lock()
	for _, h := range held {
		h.revoke()
	}
	n.mu.Unlock()
	if err := n.Check(); err != nil {
		return err
	}
	return fn()
}

func (n *Node) beginGather(ctx context.Context, match func(string) bool) error {
	n.mu.Lock()
	pause := time.Until(n.gatherAt)
	n.mu.Unlock()
	if pause > 0 {
		waiting := trace.Begin(ctx, trace.Forward)
		sleep(ctx, pause)
		waiting.End()
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	n.gathered, n.gatherHeldCalls = match, false
	return nil
}

// endGather gives the calls that were held a turn before the next Gather: as
// long as this one took for the groups' way back, and as long again to run.
func (n *Node) endGather(took time.Duration) {
	const longestPause = 5 * time.Second
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.gathered = nil; n.gatherHeldCalls {
		n.gatherAt = time.Now().Add(min(2*took, longestPause))
	}
	n.notify()
}

// fetch returns once every gathered group is here, and notes where each came from.
func (n *Node) fetch(ctx context.Context, homes map[string]ID) (held []*holding, err error) {
	for {
		if err := n.Refresh(ctx); err != nil {
			return nil, err
		}
		var wishes []change
		var refusal error
		err := n.await(ctx, func() bool {
			complete := true
			held = held[:0]
			for e := range n.view.each {
				if !n.gathered(e.name) {
					continue
				} else if refusal = n.view.faultOf(e.name); refusal != nil {
					return true
				} else if h := n.here[e.name]; h != nil && h.phase == serving {
					held = append(held, h)
					continue
				}
				complete = false
				if want := (wish{To: n.id, Urgent: true}); e.Owner != n.id && n.view.isLive(e.Owner) && n.view.wishes[e.name].value != want {
					homes[e.name] = e.Owner
					wishes = append(wishes, n.wishFor(n.view, e, want))
				}
			}
			return complete || len(wishes) > 0
		})
		if err = cmp.Or(err, refusal); err != nil || len(wishes) == 0 {
			return held, err
		}
		if _, err := n.writeAll(wishes, nil); err != nil && !errors.Is(err, errConflict) {
			return nil, err
		}
	}
}

// wishFor returns the change that asks for a move.
//
// A wish for the group of a dead owner is never replaced while its target
// lives, so that no two servers take over the same group.
func (n *Node) wishFor(v *view, e *entry, w wish) change {
	key := wishesFolder + e.name
	c := change{[]etcd.Cmp{n.unchanged(key, v.wishes[e.name].revision)}, []etcd.Op{put(n.Cluster, key, w)}}
	if v.isLive(e.Owner) {
		c.conditions = append(c.conditions, n.isAlive(e.Owner))
	}
	return c
}

// sendBack only saves the master work, so a failure does no harm.
func (n *Node) sendBack(homes map[string]ID) {
	if len(homes) == 0 || n.Refresh(n.ctx) != nil {
		return
	}
	var wishes []change
	n.mu.Lock()
	for name, home := range homes {
		if e := n.view.group(name); e != nil && n.view.isLive(e.Owner) && n.view.isLive(home) && !n.view.servers[home].value.Leaving {
			wishes = append(wishes, n.wishFor(n.view, e, wish{To: home}))
		}
	}
	n.mu.Unlock()
	_, _ = n.writeAll(wishes, nil)
}

// Move sends a group to a live server, and returns when that server owns it. The master may move it again.
func (n *Node) Move(ctx context.Context, group string, to ID) error {
	for {
		if err := n.Refresh(ctx); err != nil {
			return err
		}
		var request []change
		var failure error
		err := n.await(ctx, func() bool {
			switch e := n.view.group(group); {
			case e == nil:
				failure = ErrMissing
			case !n.view.isLive(to):
				failure = errors.New("the server is not in the cluster")
			case e.Owner == to:
			case n.view.faultOf(group) != nil:
				failure = n.view.faultOf(group)
			case !n.view.isLive(e.Owner) || n.view.wishes[group].value.To == to:
				return false
			default:
				request = append(request, n.wishFor(n.view, e, wish{To: to}))
			}
			return true
		})
		if err != nil || request == nil {
			return errors.Join(err, failure)
		}
		if _, err := n.writeAll(request, nil); err != nil && !errors.Is(err, errConflict) {
			return err
		}
	}
}
