package main

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/stele/stele/bench/internal/timing"
)

// entrant is a call on a server.
type entrant struct {
	server *server
	call   timing.Call
}

// result is an entrant's rounds, and what its calls cost the server.
type result struct {
	rates timing.Rates
	rows  atomic.Int64
	busy  time.Duration
}

// interleave times each entrant until its server falls idle, so that none leaves
// its flushes and compactions to the next.
func interleave(ctx context.Context, c config, entrants []entrant) ([]*result, error) {
	results, timed := make([]*result, len(entrants)), make([]timing.Entrant, len(entrants))
	charge := func() {} // to the entrant that ran last, since two may share a server
	for i, e := range entrants {
		r, pid := &result{}, e.server.process.Pid
		results[i], timed[i] = r, timing.Entrant{
			Name: e.server.name, Pid: pid, Owes: true,
			Before: func(context.Context) error {
				charge()
				start := timing.CPU(pid)
				charge = func() { r.busy += timing.CPU(pid) - start }
				return nil
			},
			Call: func(ctx context.Context, caller int) (int, error) {
				rows, err := e.call(ctx, caller)
				r.rows.Add(int64(rows))
				return rows, err
			},
		}
	}
	rates, err := timing.Interleave(ctx, timing.Plan{Callers: callers, Rounds: c.rounds, Duration: c.duration}, timed...)
	charge()
	for i := range rates {
		results[i].rates = rates[i]
	}
	return results, err
}

func (r *result) thousands() float64 { return r.rates.Median() / 1000 }

// cpu is the server's microseconds a row, over all rounds.
func (r *result) cpu() float64 { return float64(r.busy.Microseconds()) / float64(r.rows.Load()) }

func (r *result) over(peer *result) float64 { return r.rates.Over(peer.rates) }
