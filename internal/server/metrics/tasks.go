package metrics

import (
	"context"
	"time"

	"cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"github.com/prometheus/client_golang/prometheus"
)

func (s Sources) collectQueues(out chan<- prometheus.Metric) {
	describe := func(name, help string, more ...string) *prometheus.Desc {
		return prometheus.NewDesc("stele_queue_"+name, help, append([]string{"project", "location", "queue"}, more...), nil)
	}
	var (
		waiting  = describe("waiting_tasks", "Tasks that have not been sent, whether or not they are due.")
		running  = describe("running_tasks", "Tasks whose request is in flight.")
		overdue  = describe("oldest_due_seconds", "How long the oldest task that is due has waited.")
		paused   = describe("paused", "1 while the queue is paused or disabled.")
		created  = describe("created_total", "Tasks created.")
		refused  = describe("refused_total", "Times that a due task was passed over because its target is not allowed.")
		attempts = describe("attempts_total", "Attempts that have ended.", "outcome")
	)
	for _, project := range s.Tasks.Projects() {
		// A project that has just left this server, or cannot be read, should not hide the other metrics.
		queues, _ := s.Tasks.Stats(context.Background(), project)
		for _, q := range queues {
			emit := func(desc *prometheus.Desc, kind prometheus.ValueType, value float64, more ...string) {
				out <- prometheus.MustNewConstMetric(desc, kind, value, append([]string{project, q.Location, q.ID}, more...)...)
			}
			var age, isPaused float64
			if !q.OldestDue.IsZero() {
				age = time.Since(q.OldestDue).Seconds()
			}
			if q.Queue.State != cloudtaskspb.Queue_RUNNING {
				isPaused = 1
			}
			emit(waiting, prometheus.GaugeValue, float64(q.Waiting))
			emit(running, prometheus.GaugeValue, float64(q.Running))
			emit(overdue, prometheus.GaugeValue, age)
			emit(paused, prometheus.GaugeValue, isPaused)
			emit(created, prometheus.CounterValue, float64(q.Created))
			emit(refused, prometheus.CounterValue, float64(q.Refused))
			emit(attempts, prometheus.CounterValue, float64(q.Succeeded), "succeeded")
			emit(attempts, prometheus.CounterValue, float64(q.Retried), "retried")
			emit(attempts, prometheus.CounterValue, float64(q.GivenUp), "given_up")
		}
	}
}
