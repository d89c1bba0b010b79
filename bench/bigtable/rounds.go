package main

import (
	"context"
	"slices"
)

// entrant is a call on a server.
type entrant struct {
	server *server
	call   call
}

// samples has one for each round.
type samples []sample

// interleave times the entrants in turn. Each round starts with another, so
// that none always follows the same one.
func interleave(ctx context.Context, c config, entrants []entrant) ([]samples, error) {
	results := make([]samples, len(entrants))
	for round := range c.rounds {
		for turn := range entrants {
			i := (round + turn) % len(entrants)
			sample, err := measure(ctx, entrants[i].server, entrants[i].call, c.duration)
			if err != nil {
				return nil, err
			}
			results[i] = append(results[i], sample)
		}
	}
	return results, nil
}

func (s samples) median(figure func(round int) float64) float64 {
	figures := make([]float64, len(s))
	for round := range s {
		figures[round] = figure(round)
	}
	slices.Sort(figures)
	return (figures[(len(s)-1)/2] + figures[len(s)/2]) / 2
}

func (s samples) thousands() float64 {
	return s.median(func(round int) float64 { return s[round].rate / 1000 })
}

func (s samples) cpu() float64 { return s.median(func(round int) float64 { return s[round].cpu }) }

// over compares rates within each round, which cancels the machine's drift.
func (s samples) over(peer samples) float64 {
	return s.median(func(round int) float64 { return s[round].rate / peer[round].rate })
}
