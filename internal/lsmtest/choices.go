// Package lsmtest checks the engine against a plain model. A Player makes random
// calls on both, with reopens, crashes and disk faults, and fails its test at the
// first answer that the model does not allow.
package lsmtest

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/stele/stele/internal/vfs/simdisk"
)

var (
	onlySeed = flag.Uint64("lsm.seed", 0, "run only this seed")
	tracing  = flag.Bool("lsm.trace", false, "log every operation")
	effort   = flag.Int("lsm.effort", 1, "run this many times the usual number of seeds")
	thorough = flag.Bool("lsm.thorough", false, "sweep every step, not a sample")
)

// Choices makes a Player's decisions.
type Choices interface {
	// IntN returns a number in [0, n).
	IntN(n int) int
}

// Seeded returns choices that depend on seed alone.
func Seeded(seed uint64) Choices { return rand.New(rand.NewPCG(seed, 0)) }

// Script spends a fuzzer's bytes on choices, and then chooses 0.
type Script []byte

// IntN implements Choices.
func (s *Script) IntN(n int) int {
	choice := 0
	for span := 1; span < n && len(*s) > 0; span <<= 8 {
		choice = choice<<8 | int((*s)[0])
		*s = (*s)[1:]
	}
	return choice % n
}

func oneIn(c Choices, n int) bool { return c.IntN(n) == n-1 }

func pick[T any](c Choices, from ...T) T { return from[c.IntN(len(from))] }

// Sample chooses the steps that a sweep tries: all of them if the flags say so, or
// else the first of each kind and a share of the rest.
type Sample struct {
	choices Choices
	oneIn   int
	seen    map[[3]string]bool
}

// NewSample returns a sample that takes one in n of the steps whose kind it has seen.
func NewSample(seed uint64, n int) Sample { return Sample{Seeded(seed), n, map[[3]string]bool{}} }

// Takes reports whether to try a step of the named operation.
func (s Sample) Takes(operation string, step simdisk.Op) bool {
	kind := [3]string{operation, step.Call, filepath.Ext(step.Path)}
	first := !s.seen[kind]
	s.seen[kind] = true
	return oneIn(s.choices, s.oneIn) || first || *thorough
}

// EachSeed runs test, a test of package lsm, for seeds 1 to count or as the flags
// direct. It stops at the first failure and prints the command that replays it.
// It reports whether every seed ran and passed.
func EachSeed(t *testing.T, count int, test func(seed uint64)) (complete bool) {
	t.Helper()
	seed, last := uint64(1), uint64(count**effort)
	if *onlySeed != 0 {
		seed, last = *onlySeed, *onlySeed
	}
	defer func() {
		if seed <= last {
			// Unlike the test's log, this is also printed when the engine panics.
			fmt.Printf("replay: go test ./lsm -run '^%s$' -lsm.seed=%d -lsm.thorough=%t -lsm.trace\n", t.Name(), seed, *thorough)
		}
	}()
	for ; seed <= last; seed++ {
		if test(seed); t.Failed() {
			return false
		}
	}
	return *onlySeed == 0
}
