package main

import (
	"context"
	"time"

	"github.com/stele/stele/internal/cluster/clustertest"
)

// requests counts those to the stores, and to etcd.
type requests struct{ puts, others, etcd float64 }

func (r requests) store() float64 { return r.puts + r.others }

func (r requests) plus(other requests, times float64) requests {
	return requests{r.puts + times*other.puts, r.others + times*other.others, r.etcd + times*other.etcd}
}

// requestsSoFar takes the servers' own counts for the stores, and etcd's for etcd.
func (b *bed) requestsSoFar(ctx context.Context) (r requests, err error) {
	for _, addr := range b.members {
		metrics, err := clustertest.ReadMetrics(ctx, addr)
		if err != nil {
			return r, err
		}
		puts := metrics.Sum("stele_store_requests_total", "type=put")
		r = r.plus(requests{puts: puts, others: metrics.Sum("stele_store_requests_total") - puts}, 1)
	}
	metrics, err := clustertest.ReadMetrics(ctx, b.local.Etcd.Addr)
	r.etcd = metrics.Sum("grpc_server_msg_received_total")
	return r, err
}

// count tells what all servers ask for while work runs, and for how long it counted.
func (b *bed) count(ctx context.Context, work func() error) (requests, time.Duration, error) {
	start := time.Now()
	before, err := b.requestsSoFar(ctx)
	if err == nil {
		err = work()
	}
	if err != nil {
		return requests{}, 0, err
	}
	took := time.Since(start)
	after, err := b.requestsSoFar(ctx)
	return after.plus(before, -1), took, err
}

// idleRates gives the requests a second of a server that nobody calls.
func (b *bed) idleRates(ctx context.Context, length time.Duration) (requests, error) {
	made, took, err := b.count(ctx, func() error { time.Sleep(length); return nil })
	return requests{}.plus(made, 1/took.Seconds()/float64(len(b.members))), err
}
