package cluster

import (
	"errors"
	"fmt"
	"time"

	etcd "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"

	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/lsm"
)

// The pause after a group's failure to load doubles, since each attempt may read a whole log.
const firstArrivalPause, lastArrivalPause = 2 * time.Second, 30 * time.Second

// setback is a group's failure to load on this server.
type setback struct {
	pause     time.Duration
	retryAt   time.Time
	published fault
}

// putOff lets go of groups until their next attempt. If they are damaged, or
// have failed before, it tells every server why, so that calls need not wait.
func (a *arrivals) putOff(groups []*holding, cause error) {
	defer a.forget(groups)
	if a.ctx.Err() != nil {
		return
	}
	a.log.Error("groups could not be loaded", "count", len(groups), "first", groups[0].name, "error", cause)
	f := fault{fmt.Sprintf("%.1000v", cause), errors.Is(cause, lsm.ErrCorrupt)}
	var changes []change
	for _, h := range groups {
		s, again := a.setbacks[h.name]
		if (again || f.Damaged) && s.published != f {
			s.published = f
			changes = append(changes, change{ops: []etcd.Op{put(a.Cluster, faultsFolder+h.name, f, etcd.WithLease(a.lease))}})
		}
		s.pause = min(max(2*s.pause, firstArrivalPause), lastArrivalPause)
		s.retryAt = time.Now().Add(s.pause)
		a.setbacks[h.name] = s
	}
	_, _ = a.writeAll(changes, nil) // it fails only with the incarnation
	a.events.failures.Add(int64(len(groups)))
}

// clearFaults follows the loading of groups. No other server could have loaded
// them, since a group stays with the server that fails for as long as that lives.
func (a *arrivals) clearFaults(groups []string) {
	var changes []change
	for _, name := range groups {
		if a.setbacks[name].published != (fault{}) {
			changes = append(changes, change{ops: []etcd.Op{a.remove(faultsFolder + name)}})
		}
		delete(a.setbacks, name)
	}
	_, _ = a.writeAll(changes, nil) // it fails only with the incarnation
}

// faultOf returns the error for a call that needs a group which cannot be loaded, or nil.
func (v *view) faultOf(group string) error {
	f, failing := v.faults[group]
	if !failing {
		return nil
	}
	code := codes.Unavailable
	if f.value.Damaged {
		code = codes.DataLoss
	}
	return refuse.As(code, fmt.Errorf("group %q cannot be loaded: %s", group, f.value.Cause))
}

// loadable counts a server's groups that have no fault.
func (v *view) loadable(id ID) int {
	count := len(v.owned[id])
	for name := range v.faults {
		if v.owned[id][name] != nil {
			count--
		}
	}
	return count
}
