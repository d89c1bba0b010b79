package metrics

import (
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/stele/stele/internal/server/admission"
	"github.com/stele/stele/internal/tasks"
	"github.com/stele/stele/internal/tasks/worker"
	"github.com/stele/stele/internal/trace"
	"github.com/stele/stele/lsm"
)

// maxScrapes bounds those at a time, since they are never queued.
const maxScrapes = 4

// Sources are read at each scrape.
type Sources struct {
	Calls            *Calls
	Queue            *admission.Queue
	Engine           *lsm.DB
	Tasks            *tasks.Store
	Workers          *worker.Pool
	OpenTransactions func() int
	Cluster          prometheus.CollectorFunc // nil on one machine
}

// Handler answers scrapes. It does nothing until the first.
func Handler(sources Sources) http.Handler {
	handler := sync.OnceValue(func() http.Handler {
		registry := prometheus.NewRegistry()
		registry.MustRegister(sources.Calls.total, sources.Calls.seconds, prometheus.CollectorFunc(sources.collect),
			prometheus.CollectorFunc(sources.collectWorkers), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
		registry.MustRegister(prometheus.CollectorFunc(sources.collectQueues))
		if sources.Cluster != nil {
			registry.MustRegister(sources.Cluster)
		}
		return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes})
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handler().ServeHTTP(w, r) })
}

func (s Sources) collect(out chan<- prometheus.Metric) {
	emit := func(kind prometheus.ValueType, name, help string, value float64, labels prometheus.Labels) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("stele_"+name, help, nil, labels), kind, value)
	}
	gauge := func(name, help string, value int64) { emit(prometheus.GaugeValue, name, help, float64(value), nil) }
	counter := func(name, help string, value int64) { emit(prometheus.CounterValue, name, help, float64(value), nil) }

	for kind := range trace.Kinds {
		emit(prometheus.CounterValue, "call_span_seconds_total", "Time that calls spent, by the spans of their timelines.",
			time.Duration(s.Calls.spans[kind].Load()).Seconds(), prometheus.Labels{"span": kind.String()})
	}
	for count := range trace.Counters {
		emit(prometheus.CounterValue, "call_rows_total", "Rows and blocks, by the counts of timelines.",
			float64(s.Calls.counts[count].Load()), prometheus.Labels{"count": count.String()})
	}
	gauge("open_transactions", "Datastore transactions that have neither ended nor expired.", int64(s.OpenTransactions()))

	q := s.Queue.Stats()
	gauge("admission_places", "Calls that may compute at once.", int64(q.Places))
	gauge("admission_running", "Calls that hold a place.", int64(q.Running))
	gauge("admission_pending", "Calls that wait for a place.", int64(q.Pending))
	gauge("admission_calls", "Calls in progress, whatever they wait for.", int64(q.Calls))
	counter("admission_refused_total", "Calls refused for overload.", q.Refused)
	counter("admission_expired_total", "Calls whose clients gave up while they were pending.", q.Expired)
	counter("admission_demoted_total", "Frontend calls that turned out long.", q.Demoted)

	e, failing := s.Engine.Metrics(), int64(0)
	if e.Err != nil {
		failing = 1
	}
	gauge("engine_failing", "1 while writes have stopped or flushes are failing.", failing)
	gauge("engine_trees", "Trees.", int64(e.Trees))
	gauge("engine_max_runs", "The most sorted runs in any tree.", int64(e.MaxRuns))
	gauge("engine_memtable_bytes", "Keys and values in memtables.", e.MemtableBytes)
	gauge("engine_cache_bytes", "Cache in use.", e.CacheBytes)
	gauge("engine_table_bytes", "Size of the table files.", e.TableBytes)
	gauge("engine_value_bytes", "Size of the files of large values.", e.ValueBytes)
	gauge("engine_log_bytes", "Size of the log.", e.LogBytes)
	gauge("engine_pinned_bytes", "Size of the files that only open iterators still need.", e.PinnedBytes)
	gauge("engine_iterators", "Open iterators.", int64(e.Iterators))
	gauge("engine_snapshots", "Open snapshots.", int64(e.Snapshots))
	counter("engine_cache_miss_bytes_total", "Bytes that reads took from files.", e.CacheMissBytes)
	counter("engine_flushed_bytes_total", "Bytes written by flushes.", e.FlushedBytes)
	counter("engine_compacted_bytes_total", "Bytes written by compactions.", e.CompactedBytes)
	counter("engine_compactions_total", "Compactions.", e.Compactions)
	counter("engine_failures_total", "Flushes and compactions that failed.", e.Failures)
	emit(prometheus.CounterValue, "engine_stall_seconds_total", "Time that commits waited for flushes and compactions.", e.Stalled.Seconds(), nil)
}
