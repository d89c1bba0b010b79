package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/stele/stele/internal/tasks/worker"
)

func (s Sources) collectWorkers(out chan<- prometheus.Metric) {
	for _, service := range s.Workers.Status() {
		emit := func(kind prometheus.ValueType, name, help string, value float64, labels prometheus.Labels) {
			labels["service"] = service.Name
			out <- prometheus.MustNewConstMetric(prometheus.NewDesc("stele_worker_"+name, help, nil, labels), kind, value)
		}
		gauge := func(name, help string, value float64) {
			emit(prometheus.GaugeValue, name, help, value, prometheus.Labels{})
		}
		counter := func(name, help string, value float64) {
			emit(prometheus.CounterValue, name, help, value, prometheus.Labels{})
		}

		states, running := map[worker.State]float64{worker.Starting: 0, worker.Serving: 0, worker.Stopping: 0}, 0
		for _, instance := range service.Instances {
			states[instance.State]++
			running += instance.Running
		}
		for state, count := range states {
			emit(prometheus.GaugeValue, "instances", "Instances, by state.", count, prometheus.Labels{"state": string(state)})
		}
		gauge("desired_instances", "The count that the service's scaling asks for.", float64(service.Desired))
		gauge("running_requests", "Requests that instances are at work on.", float64(running))
		gauge("pending_requests", "Requests that wait for an instance.", float64(service.Pending))
		gauge("pending_seconds", "How long the oldest pending request has waited.", service.PendingSeconds)
		counter("requests_total", "Requests that have ended.", float64(service.Requests))
		counter("waited_seconds_total", "Time that requests spent pending.", service.WaitedSeconds)
		counter("instance_seconds_total", "Time that instances have existed.", service.InstanceSeconds)
		counter("starts_total", "Instances started.", float64(service.Starts))
		counter("failures_total", "Instances that failed to start, or ended unasked.", float64(service.Failures))
	}
}
