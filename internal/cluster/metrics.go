package cluster

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
)

// events are counted over all the incarnations of a process.
type events struct{ joins, arrivals, failures, moves, swept atomic.Int64 }

// Collect is a prometheus.CollectorFunc.
func (n *Node) Collect(out chan<- prometheus.Metric) {
	emit := func(kind prometheus.ValueType, name, help string, value int64, labels prometheus.Labels) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("stele_"+name, help, nil, labels), kind, float64(value))
	}
	gauge := func(name, help string, value int) {
		emit(prometheus.GaugeValue, "cluster_"+name, help, int64(value), nil)
	}
	counter := func(name, help string, value *atomic.Int64) {
		emit(prometheus.CounterValue, "cluster_"+name, help, value.Load(), nil)
	}

	n.mu.Lock()
	master, servers, groups, pending, unserved := 0, len(n.view.servers), len(n.here), len(n.view.wishes), 0
	if n.view.master() == n.id {
		master = 1
	}
	for id, owned := range n.view.owned {
		if unserved += len(owned); n.view.isLive(id) {
			unserved -= n.view.loadable(id)
		}
	}
	n.mu.Unlock()
	gauge("master", "1 on the master.", master)
	gauge("servers", "Live servers.", servers)
	gauge("desired_servers", "Servers that the load calls for.", n.DesiredServers())
	gauge("groups", "Groups on this server.", groups)
	gauge("groups_unserved", "Groups of the cluster whose owner is dead or cannot load them.", unserved)
	gauge("moves_pending", "Moves and takeovers of the cluster that have not happened yet.", pending)
	counter("joins_total", "Incarnations of this server.", &n.events.joins)
	counter("arrivals_total", "Groups that this server has loaded.", &n.events.arrivals)
	counter("arrival_failures_total", "Attempts to load a group that failed.", &n.events.failures)
	counter("moves_total", "Groups that this server has given up.", &n.events.moves)
	counter("swept_objects_total", "Objects that this server has deleted as garbage.", &n.events.swept)

	for i, m := range n.distinctStores() {
		name, r := [...]string{"store", "log-store"}[i], m.store.Requests()
		for kind, count := range map[string]int64{"put": r.Puts, "get": r.Gets, "head": r.Heads, "list": r.Lists, "delete": r.Deletes} {
			emit(prometheus.CounterValue, "store_requests_total", "Requests to the shared store.", count, prometheus.Labels{"store": name, "type": kind})
		}
		labels := prometheus.Labels{"store": name}
		emit(prometheus.CounterValue, "store_failures_total", "Requests to the shared store that failed.", r.Failures, labels)
		emit(prometheus.CounterValue, "store_written_bytes_total", "Bytes sent to the shared store.", r.BytesWritten, labels)
		emit(prometheus.CounterValue, "store_read_bytes_total", "Bytes read from the shared store.", r.BytesRead, labels)
	}
}
