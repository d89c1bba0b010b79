package cluster

import (
	"errors"
	"maps"
	"time"

	etcd "go.etcd.io/etcd/client/v3"

	"github.com/stele/stele/internal/cluster/balance"
	"github.com/stele/stele/internal/cluster/store"
)

const (
	// balanceInterval is the least time between two plans, unless groups lack a server.
	balanceInterval = time.Second
	// reviewInterval is the most, since sizes change too.
	reviewInterval = time.Minute
)

// master records where dead logs end, and writes wishes. It keeps nothing that
// its successor would miss.
type master struct {
	*Node
	planned   int64 // the view's placement at the last plan
	plannedAt time.Time
}

func (n *Node) isMaster() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.view.master() == n.id
}

func (m *master) govern() {
	if !m.isMaster() {
		return
	}
	for _, step := range []func() ([]change, error){m.closeLogs, m.place} {
		changes, err := step()
		revision, failure := m.writeAll(changes, nil)
		if failure != nil {
			m.planned = 0
		}
		if err = errors.Join(err, m.awaitRevision(m.ctx, revision)); err != nil && m.ctx.Err() == nil {
			m.log.Warn("the master will try again", "error", err)
			sleep(m.ctx, retryPause)
		}
	}
}

// closeLogs records the end of each dead server's log, and forgets those that no group needs.
func (m *master) closeLogs() (changes []change, err error) {
	m.mu.Lock()
	logs, needed := maps.Clone(m.view.logs), map[ID]bool{}
	maps.DeleteFunc(logs, func(id ID, _ stored[logRecord]) bool { return m.view.isLive(id) })
	for id := range logs {
		needed[id] = len(m.view.owned[id]) > 0
	}
	m.mu.Unlock()
	for id, log := range logs {
		key := logsFolder + id.String()
		unchanged := []etcd.Cmp{m.unchanged(key, log.revision)}
		if !needed[id] {
			changes = append(changes, change{unchanged, []etcd.Op{m.remove(key)}})
		} else if log.value.End == nil {
			// The lease is gone, so no segment that is stored from now on gets confirmed.
			end, failure := store.LogEnd(m.ctx, m.logStore, uint64(id), max(log.value.Start, log.value.Written))
			if failure == nil { // in the wrong store every segment is missing
				failure = m.verify(m.ctx, m.storeOf(store.LogObject))
			}
			if err = errors.Join(err, failure); failure == nil {
				log.value.End = &end
				changes = append(changes, change{unchanged, []etcd.Op{put(m.Cluster, key, log.value)}})
			}
		}
	}
	return changes, err
}

// dueView returns nil if it is not time for a plan.
func (m *master) dueView() *view {
	m.mu.Lock()
	defer m.mu.Unlock()
	stranded := false
	for id := range m.view.owned {
		stranded = stranded || !m.view.isLive(id) || m.view.servers[id].value.Leaving
	}
	age, moved := time.Since(m.plannedAt), m.view.placement != m.planned
	if moved && (stranded || age >= balanceInterval) || age >= reviewInterval {
		m.planned, m.plannedAt = m.view.placement, time.Now()
		return m.view.clone()
	}
	return nil
}

// place returns the wishes to write and to withdraw.
func (m *master) place() (changes []change, _ error) {
	v := m.dueView()
	if v == nil {
		return nil, nil
	}
	void := map[string]bool{}
	for name, w := range v.wishes {
		if e := v.group(name); e == nil || e.Owner == w.value.To || !v.isLive(w.value.To) {
			void[name] = true
		}
	}
	_, gathering := v.locks[gatherLock]
	groups := make([]balance.Group[ID], 0, v.groups.Len())
	for e := range v.each {
		g := balance.Group[ID]{Name: e.name, Family: m.familyOf(e.name), Server: e.Owner, Size: e.Size, Born: e.created}
		if w, wished := v.wishes[e.name]; wished && !void[e.name] {
			g.Server, g.Fixed = w.value.To, true
		} else if _, failing := v.faults[e.name]; failing || gathering && v.isLive(e.Owner) && !v.servers[e.Owner].value.Leaving {
			g.Fixed = true
		}
		groups = append(groups, g)
	}
	for _, move := range balance.Plan(v.staying(), groups) {
		delete(void, move.Group)
		changes = append(changes, m.wishFor(v, v.group(move.Group), wish{To: move.To}))
	}
	for name := range void {
		key := wishesFolder + name
		changes = append(changes, change{[]etcd.Cmp{m.unchanged(key, v.wishes[name].revision)}, []etcd.Op{m.remove(key)}})
	}
	return changes, nil
}
