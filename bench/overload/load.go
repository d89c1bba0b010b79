package main

import (
	"cmp"
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/bench/internal/timing"
)

const overloadFactor = 5

type call func(context.Context) error

func (c call) entrant() timing.Entrant {
	return timing.Entrant{Call: func(ctx context.Context, _ int) (int, error) { return 1, c(ctx) }}
}

// peakRate is the best that callers who wait for their answers reach.
func peakRate(ctx context.Context, c config, do call) (peak float64, err error) {
	for _, callers := range []int{2, 4, 8} {
		rates, err := timing.Interleave(ctx, timing.Plan{Callers: callers, Rounds: c.rounds, Duration: c.round / 4}, do.entrant())
		if err != nil {
			return 0, err
		}
		peak = max(peak, rates[0].Median())
	}
	return peak, nil
}

// outcomes are those of the calls that were offered.
type outcomes struct {
	latencies     []time.Duration // of the useful
	refused, late int
	err           error
}

// offer starts calls at a rate, whatever becomes of them, until ctx ends or the
// time is up. Then it calls after, and waits for them.
func offer(ctx context.Context, c config, rate float64, length time.Duration, do call, after func()) (o outcomes) {
	var mu sync.Mutex
	var calls sync.WaitGroup
	one := func() {
		began := time.Now()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.deadline)
		defer cancel()
		err := do(ctx)
		mu.Lock()
		defer mu.Unlock()
		switch status.Code(err) {
		case codes.OK:
			o.latencies = append(o.latencies, time.Since(began))
		case codes.Unavailable:
			o.refused++
		case codes.DeadlineExceeded:
			o.late++
		default:
			o.err = cmp.Or(o.err, err)
		}
	}
	for start, started := time.Now(), 0; time.Since(start) < length && ctx.Err() == nil; time.Sleep(time.Millisecond) {
		for ; float64(started) < rate*time.Since(start).Seconds(); started++ {
			calls.Go(one)
		}
	}
	after()
	calls.Wait()
	return o
}
