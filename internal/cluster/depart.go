package cluster

import (
	"context"
	"fmt"
	"slices"
	"time"
)

const (
	// departurePause follows a move that was put off, since each attempt holds calls.
	departurePause = 10 * time.Second
	// vacantTime is how long a claimed group without trees outlasts its last call.
	vacantTime = 10 * time.Minute
)

// depart carries out the moves that are urgent, or else those that can wait.
// If it dies halfway the groups are still its own, and fail over.
func (n *Node) depart(urgent bool) {
	groups, targets := n.dueToLeave(urgent)
	if groups = n.quiesce(groups, urgent); len(groups) == 0 {
		return
	}
	names := namesOf(groups)
	n.releaseInLayers(names)
	n.detach(names)

	n.catalogMu.Lock()
	defer n.catalogMu.Unlock()
	var updates []update
	for _, h := range groups {
		next := h.descriptor
		next.Owner, next.Epoch = targets[h], h.Epoch+1
		switch {
		case n.holding(h.name) != h: // it was split or dropped
		case next.Owner != 0:
			updates = append(updates, update{holding: h, next: &next})
		case h.isEmpty():
			updates = append(updates, update{holding: h})
		}
	}
	// The groups of a transaction that fails, because a target has died, arrive here again.
	_, _ = n.writeAll(n.changesFor(updates), func(from, to int, revision int64) {
		n.noteUpdates(updates[from:to], revision)
		n.events.moves.Add(int64(to - from))
	})
	n.forget(groups)
}

// dueToLeave starts to drain the groups that it returns. One without a target is vacant, and to be removed.
func (n *Node) dueToLeave(urgent bool) (groups []*holding, targets map[*holding]ID) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.view.isLive(n.id) { // the wishes are then for its heirs
		return nil, nil
	}
	targets = map[*holding]ID{}
	now, leaving := time.Now(), n.view.servers[n.id].value.Leaving
	take := func(h *holding, to ID) {
		if h.phase == serving && !n.isGathered(h.name) && (urgent || now.After(h.retryAt) && !h.hasLongCalls()) {
			h.phase, targets[h], groups = draining, to, append(groups, h)
		}
	}
	for name, stored := range n.view.wishes {
		w := stored.value
		if h := n.here[name]; h != nil && w.To != n.id && n.view.isLive(w.To) && urgent == (w.Urgent || leaving) {
			take(h, w.To)
		}
	}
	if !urgent && now.After(n.vacancyCheck) {
		n.vacancyCheck = now.Add(n.vacantTime / 10)
		for _, h := range n.here {
			if h.isEmpty() && now.Sub(h.used) > n.vacantTime && !h.isPinned() {
				take(h, 0)
			}
		}
	}
	return groups, targets
}

// quiesce lets transactions and then calls finish, and returns the groups that
// may go. The others serve on.
func (n *Node) quiesce(groups []*holding, urgent bool) (quiet []*holding) {
	if len(groups) == 0 {
		return nil
	}
	transactions, cancel := context.WithTimeout(n.ctx, n.drainTime)
	defer cancel()
	n.drainLayers(transactions, namesOf(groups))
	n.setPhase(groups, closed)
	calls, cancel := context.WithTimeout(n.ctx, n.drainTime)
	defer cancel()
	n.awaitCalls(calls, groups)
	busy := make([]bool, len(groups))
	for i, h := range groups {
		busy[i] = !urgent && n.isBusyInLayers(h.name)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for i, h := range groups {
		switch {
		case n.here[h.name] != h: // it was split or dropped
		case !urgent && (busy[i] || h.isPinned()):
			h.phase, h.retryAt = serving, time.Now().Add(departurePause)
			h.inherited, h.calls = h.running(), newCalls()
		default:
			h.revoke()
			quiet = append(quiet, h)
		}
	}
	n.notify()
	return quiet
}

// awaitCalls returns when the groups have no pins, or ctx ends.
func (n *Node) awaitCalls(ctx context.Context, groups []*holding) {
	n.mu.Lock()
	n.drains++
	n.mu.Unlock()
	_ = n.await(ctx, func() bool { return !slices.ContainsFunc(groups, (*holding).isPinned) })
	n.mu.Lock()
	n.drains--
	n.mu.Unlock()
}

// detach flushes groups and takes them out of the engine. If that fails, the
// incarnation ends, and other servers get them from the log.
func (n *Node) detach(names []string) {
	if err := n.engine.Detach(names...); err != nil {
		_ = n.end(fmt.Errorf("flush groups that are leaving: %w", err))
	}
}
