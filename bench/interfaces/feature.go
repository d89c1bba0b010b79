package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/stele/stele/bench/internal/timing"
)

// via is an interface.
type via string

const (
	library      via = "library"
	overGRPC     via = "gRPC"
	overProtobuf via = "HTTP, protobuf"
	overJSON     via = "HTTP, JSON"
	withData     via = "CLI --data"
	withAddr     via = "CLI --addr"
	alone        via = "CLI"
)

var (
	rpcs     = []via{library, overGRPC}
	rests    = []via{library, overGRPC, overProtobuf, overJSON}
	commands = []via{library, withData, withAddr}
	all      = []via{library, overGRPC, overProtobuf, overJSON, withData, withAddr}
)

func (v via) isCommand() bool { return v == withData || v == withAddr || v == alone }

// effect is the least that a feature must do with its items. It decides the floor.
type effect int

const (
	gets effect = iota
	scans
	writes
	readsFiles
	copiesFiles
)

// everything is the size of a request that concerns every item of the store.
const everything = 0

type step func(*turn) error

type feature struct {
	name   string
	vias   []via
	sizes  []int // items in a request; nil is everything
	effect effect
	// run does the work once and checks the answer. command does so as a process.
	run, command step
	// before prepares each run, and confirm reads back what the last one wrote. Neither is timed.
	before, confirm step
	// bytes, if set, replaces the section's size of the items.
	bytes func(*turn) int
}

// row is a feature at one size, through one interface.
type row struct {
	feature
	size, itemBytes int
	via             via
}

func (s section) rows() (rows []row) {
	for _, f := range s.features {
		if f.sizes == nil {
			f.sizes = []int{everything}
		}
		for _, size := range f.sizes {
			for _, via := range f.vias {
				rows = append(rows, row{f, size, s.itemBytes, via})
			}
		}
	}
	return rows
}

func (r row) title() string {
	if len(r.sizes) == 1 {
		return r.name
	}
	return fmt.Sprintf("%s, %d", r.name, r.size)
}

// turn is the state of a row on one store.
type turn struct {
	ctx context.Context
	*store
	client
	n int // items in the request
	// serial differs for each run on a store, and decides its keys and values.
	serial  int
	peakMiB int
	// undo ends what a run has left open, and is not timed.
	undo func() error
}

// first is where the run's n adjacent items start.
func (t *turn) first() int { return t.serial * 7919 % (t.items - t.n + 1) }

// pick is the i-th of the run's n scattered items, which all differ.
func (t *turn) pick(i int) int { return (t.serial + i) * 1_000_003 % t.items }

func (t *turn) tidy() (err error) {
	if t.undo != nil {
		err, t.undo = t.undo(), nil
	}
	return errors.Join(err, os.RemoveAll(t.output()))
}

func expect[T comparable](what string, got, want T) error {
	if got != want {
		return fmt.Errorf("%s: got %v, want %v", what, got, want)
	}
	return nil
}

func (r row) on(ctx context.Context, s *store) *turn {
	t := &turn{ctx: ctx, store: s, client: s.clientFor(r.via), n: s.items}
	if r.size != everything {
		t.n = min(r.size, s.items)
	}
	return t
}

func (r row) entrant(t *turn) timing.Entrant {
	run := r.run
	if r.via.isCommand() {
		run = r.command
	}
	return timing.Entrant{
		Name:   fmt.Sprint("the store of ", t.items),
		Before: func(context.Context) error { return errors.Join(t.tidy(), t.aside(r.before)) },
		Call: func(context.Context, int) (int, error) {
			t.runs++
			t.serial = t.runs
			return 1, run(t)
		},
	}
}

// measure returns the row's figures, as cells of a Markdown table.
func (b *bench) measure(ctx context.Context, r row) (_ string, err error) {
	small, large := r.on(ctx, b.small), r.on(ctx, b.large)
	defer func() { err = errors.Join(err, small.tidy(), large.tidy()) }()
	floor, err := b.floorOf(r, large)
	if err != nil {
		return "", fmt.Errorf("the floor: %w", err)
	}
	plan := timing.Plan{Callers: 1, Rounds: b.rounds, Duration: b.duration}
	if r.before != nil || r.size == everything || slices.Contains(r.vias, alone) {
		plan.Duration = 0 // one run a round
	}
	entrants := []timing.Entrant{r.entrant(small), r.entrant(large), {Name: "the floor", Call: floor}}
	if plan.Duration > 0 && !r.via.isCommand() {
		warmUp := timing.Plan{Callers: 1, Rounds: 1, Duration: plan.Duration}
		if r.effect == gets && r.size == 1 && r.itemBytes > 0 {
			warmUp.Duration *= 8 // the first gets fault in the row cache's table, a huge page each
		}
		if _, err := timing.Interleave(ctx, warmUp, entrants[:2]...); err != nil {
			return "", fmt.Errorf("warming up: %w", err)
		}
	}
	rates, err := timing.Interleave(ctx, plan, entrants...)
	if err != nil {
		return "", err
	}
	if err := errors.Join(small.aside(r.confirm), large.aside(r.confirm)); err != nil {
		return "", fmt.Errorf("reading back: %w", err)
	}
	peaks := ""
	if r.via == withData {
		peaks = fmt.Sprintf("%d, %d", small.peakMiB, large.peakMiB)
	}
	return fmt.Sprintf("%s | %s | %s | %.1f | %.2f | %s", each(rates[0]), each(rates[1]), each(rates[2]),
		rates[2].Over(rates[1]), rates[0].Over(rates[1])*float64(small.n)/float64(large.n), peaks), nil
}

// each is the time of one run, to three digits.
func each(rates timing.Rates) time.Duration {
	elapsed, unit := time.Duration(float64(time.Second)/rates.Median()), time.Duration(1)
	for elapsed >= 1000*unit {
		unit *= 10
	}
	return elapsed.Round(unit)
}
