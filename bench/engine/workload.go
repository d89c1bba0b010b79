package main

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/stele/stele/bench/engine/store"
)

// The cases of a workload differ in the size of its data.
const (
	caseSmall  = "small"  // half the cache
	caseLarge  = "large"  // five times the cache
	caseCapped = "capped" // ten times the engine's memory, with no more than that memory again as page cache
)

var workloadCases = []string{caseSmall, caseLarge, caseCapped}

// workload is an application's use of a store, from its first write.
type workload struct {
	name           string
	rows, cases    []string
	hasLargeValues bool
	run            func(*runner) error
}

var workloads = []workload{
	{name: "ycsb", rows: []string{"load", "c", "b", "a", "f", "d", "e"}, cases: workloadCases, run: runYCSB},
	{name: "series", rows: []string{"ingest", "window", "latest", "reverse"}, cases: workloadCases[:2], run: runSeries},
	{name: "wide", rows: []string{"fill", "cell", "slice", "row", "replace"}, cases: workloadCases[:2], run: runWideRows},
	{name: "deletes", rows: []string{"delete", "get", "seek", "scan", "queue"}, cases: workloadCases[:2], run: runDeletes},
	{name: "text", rows: []string{"store", "fetch", "index", "search"}, cases: workloadCases[:2], hasLargeValues: true, run: runText},
}

func workloadNamed(name string) workload {
	return workloads[slices.IndexFunc(workloads, func(w workload) bool { return w.name == name })]
}

func runWorkload(j job, engine store.Engine) (figures, error) {
	r := &runner{job: j, engine: engine, figures: figures{}}
	return r.figures, errors.Join(workloadNamed(j.Workload).run(r), os.RemoveAll(r.Dir))
}

// count returns how many entries of that size the case holds.
func (r *runner) count(entrySize int) int {
	size := map[string]int64{caseSmall: r.Sizes.Cache / 2, caseLarge: 5 * r.Sizes.Cache, caseCapped: 10 * r.Sizes.memory()}[r.Case]
	return int(size) / entrySize
}

// timeWrites times write up to the end of the compaction that it causes. An empty row is not recorded.
func (r *runner) timeWrites(row string, write func(store.Store) (operations int, err error)) error {
	return r.withStore(store.Options{}, func(s store.Store) error {
		work := func() (float64, error) {
			start := time.Now()
			operations, err := write(s)
			if err == nil {
				err = s.Settle()
			}
			return float64(operations) / time.Since(start).Seconds(), err
		}
		if row == "" {
			_, err := work()
			return err
		}
		return r.measure(r.Case, row, work)
	})
}

// timedRow is a step that callers repeat, at first with the clock off.
type timedRow struct {
	name    string
	callers int
	do      step
}

// timeRows reopens the store and runs the rows in order.
func (r *runner) timeRows(o store.Options, rows ...timedRow) error {
	if r.Case != caseCapped {
		if err := fillPageCache(r.Dir); err != nil {
			return err
		}
	}
	return r.withStore(o, func(s store.Store) error {
		for i, row := range rows {
			callers := make([]*caller, row.callers)
			for n := range callers {
				callers[n] = &caller{store: s, first: n, random: uint64(i*readers+n+1) << 48, key: make([]byte, 0, 128), value: make([]byte, 0, 4096)}
			}
			if _, err := timeSteps(callers, r.RowTime, row.do); err != nil {
				return fmt.Errorf("%s: %w", row.name, err)
			}
			if err := r.measure(r.Case, row.name, func() (float64, error) { return timeSteps(callers, 2*r.RowTime, row.do) }); err != nil {
				return err
			}
		}
		return nil
	})
}

// batcher gathers puts, and writes them batchSize at a time.
type batcher struct {
	store        store.Store
	keys, values [batchSize][]byte
	held, total  int
	err          error
}

// put copies the key and the value.
func (b *batcher) put(key, value []byte) {
	b.keys[b.held], b.values[b.held] = append(b.keys[b.held][:0], key...), append(b.values[b.held][:0], value...)
	if b.held++; b.held == batchSize {
		_, _ = b.flush() // the last call reports
	}
}

// flush returns the number of puts so far, and their first error.
func (b *batcher) flush() (int, error) {
	if b.held > 0 && b.err == nil {
		b.err = b.store.PutBatch(b.keys[:b.held], b.values[:b.held])
	}
	b.total, b.held = b.total+b.held, 0
	return b.total, b.err
}

// letters are random and printable, so they barely compress.
var letters = func() []byte {
	text, random := make([]byte, 1<<20+1<<10), rand.New(rand.NewPCG(1, 2))
	for i := range text {
		text[i] = byte(' ' + random.IntN(95))
	}
	return text
}()

// filler returns size letters, up to 1 KiB, that follow from seed.
func filler(seed uint64, size int) []byte { return letters[mix(seed)>>44:][:size] }

// expect gets key, which must hold want, or be missing if that is nil.
func (c *caller) expect(key, want []byte) error {
	value, found, err := c.store.Get(c.value[:0], key)
	if err == nil && (found != (want != nil) || !bytes.Equal(value, want)) {
		return fmt.Errorf("%w to a get of %q: found %t, value %.16x", errWrongAnswer, key, found, value)
	} else if cap(value) > cap(c.value) {
		c.value = value
	}
	return err
}

// scanner is Store.Scan or Store.ScanBack.
type scanner func(from []byte, limit int, visit func(key, value []byte)) error

// expectEntries scans count entries, and has isRight judge the n-th.
func expectEntries(scan scanner, from []byte, count int, isRight func(n int, key, value []byte) bool) error {
	n, wrong := 0, 0
	err := scan(from, count, func(key, value []byte) {
		if !isRight(n, key, value) {
			wrong++
		}
		n++
	})
	if err == nil && (wrong > 0 || n != count) {
		return fmt.Errorf("%w to a scan of %d entries from %q: got %d, of which %d are wrong", errWrongAnswer, count, from, n, wrong)
	}
	return err
}
