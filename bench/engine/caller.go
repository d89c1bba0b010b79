package main

import (
	"bytes"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stele/stele/bench/engine/store"
)

var errWrongAnswer = errors.New("wrong answer")

// caller is one goroutine's use of a store. It checks every answer.
type caller struct {
	store      store.Store
	data       *dataset
	first, end int // its own share of the ranks
	random     uint64
	key, value []byte

	warming   bool // the clock is off, so scans compare whole keys
	next      int  // the rank that a scan must give next
	misplaced int
	visit     func(key, value []byte)

	_ [64]byte // keeps two callers off one cache line
}

func newCallers(count int, s store.Store, d *dataset) []*caller {
	callers := make([]*caller, count)
	for i := range callers {
		c := &caller{
			store:  s,
			data:   d,
			first:  d.entries * i / count,
			end:    d.entries * (i + 1) / count,
			random: uint64(i+1) << 48,
			key:    make([]byte, d.keySize, 128),
			value:  make([]byte, 0, max(d.valueSize, 128)),
		}
		c.visit = c.checkNext
		callers[i] = c
	}
	return callers
}

// pick returns a random number in [0, n).
func (c *caller) pick(n int) int {
	c.random++
	return int(below(mix(c.random), uint64(n)))
}

func (c *caller) put(rank int) error {
	return c.store.Put(c.data.key(c.key, rank), c.data.value(rank))
}

func (c *caller) get(rank int) error {
	value, found, err := c.store.Get(c.value, c.data.key(c.key, rank))
	if err == nil && (!found || !bytes.Equal(value, c.data.value(rank))) {
		return fmt.Errorf("%w to a get of entry %d: found %t, value %.16x", errWrongAnswer, rank, found, value)
	}
	return err
}

func (c *caller) getMissing(rank int) error {
	_, found, err := c.store.Get(c.value, c.data.missingKey(c.key, rank))
	if err == nil && found {
		return fmt.Errorf("%w: found the missing key after entry %d", errWrongAnswer, rank)
	}
	return err
}

// scan reads count entries from the rank first. At the end of the data it asks for one more, which must not come.
func (c *caller) scan(first, count int) error {
	c.next, c.misplaced = first, 0
	limit := count
	if first+count == c.data.entries {
		limit++
	}
	err := c.store.Scan(c.data.key(c.key, first), limit, c.visit)
	if err == nil && (c.misplaced > 0 || c.next != first+count) {
		return fmt.Errorf("%w to a scan of %d entries from entry %d: got %d, of which %d are wrong",
			errWrongAnswer, count, first, c.next-first, c.misplaced)
	}
	return err
}

func (c *caller) checkNext(key, value []byte) {
	if c.next >= c.data.entries || !c.data.holds(c.next, key, value) ||
		c.warming && !bytes.Equal(key, c.data.key(c.value[:len(key)], c.next)) {
		c.misplaced++
	}
	c.next++
}

// step does some work and returns how many operations that counts for.
type step func(*caller) (int, error)

// together runs work on all callers at once.
func together(callers []*caller, work func(i int, c *caller) error) error {
	errs := make([]error, len(callers))
	var group sync.WaitGroup
	for i, c := range callers {
		group.Go(func() { errs[i] = work(i, c) })
	}
	group.Wait()
	return errors.Join(errs...)
}

func warmUp(callers []*caller, steps int, do step) error {
	return together(callers, func(_ int, c *caller) (err error) {
		c.warming = true
		for i := 0; i < steps && err == nil; i += len(callers) {
			_, err = do(c)
		}
		c.warming = false
		return err
	})
}

// timeSteps repeats do on every caller for the duration, and returns operations per second.
func timeSteps(callers []*caller, duration time.Duration, do step) (float64, error) {
	var stop atomic.Bool
	rates := make([]float64, len(callers))
	start := time.Now()
	time.AfterFunc(duration, func() { stop.Store(true) })
	err := together(callers, func(i int, c *caller) error {
		operations := 0
		for operations == 0 || !stop.Load() {
			n, err := do(c)
			if err != nil {
				return err
			}
			operations += n
		}
		rates[i] = float64(operations) / time.Since(start).Seconds()
		return nil
	})
	total := 0.0
	for _, rate := range rates {
		total += rate
	}
	return total, err
}
