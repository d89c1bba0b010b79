package main

import (
	"slices"
	"time"

	"github.com/stele/stele/bench/engine/store"
)

const (
	readers    = 2
	seekLength = 20
	hotStride  = 100
)

func scanShare(c *caller) (int, error) { return c.end - c.first, c.scan(c.first, c.end-c.first) }

func getUniform(c *caller) (int, error) { return 1, c.get(c.pick(c.data.entries)) }

func getHot(c *caller) (int, error) { return 1, c.get(c.pick(c.data.entries/hotStride) * hotStride) }

// sweepHot gets every hot key once. Random gets would leave some cold, and the row would time their first reads.
func sweepHot(c *caller) (n int, err error) {
	for ; n < c.data.entries/hotStride && err == nil; n++ {
		err = c.get(n * hotStride)
	}
	return n, err
}

func getMissing(c *caller) (int, error) { return 1, c.getMissing(c.pick(c.data.entries)) }

func seek(c *caller) (int, error) { return 1, c.scan(c.pick(c.data.entries-seekLength), seekLength) }

// getAndPut stays within the caller's share, so that it knows the value each get must give.
func getAndPut(c *caller) (int, error) {
	if err := c.get(c.first + c.pick(c.end-c.first)); err != nil {
		return 0, err
	}
	rank := c.first + c.pick(c.end-c.first)
	c.data.overwrites[rank]++
	return 2, c.put(rank)
}

// readRow is a timed step, and the untimed steps that go before it.
type readRow struct {
	name      string
	do, warm  step
	warmSteps int
}

// warmGets is enough to touch nearly every block that the cache can hold.
func (r *runner) warmGets() int { return int(3 * r.Sizes.Cache / 4096) }

func (r *runner) readRows() error {
	gets := r.warmGets()
	hot := readRow{rowGetHot, getHot, sweepHot, readers}
	rows := []readRow{
		{rowGetUniform, getUniform, getUniform, gets},
		{rowGetMissing, getMissing, getMissing, gets / 8},
		{rowSeek, seek, seek, gets / 16},
		{rowScan, scanShare, scanShare, readers},
		hot,
	}
	for _, direct := range []bool{false, true} {
		if err := r.reopenFor(store.Options{Reading: true, DirectReads: direct}, rows...); err != nil {
			return err
		}
		if !r.engine.RowCache {
			continue
		}
		if err := r.reopenFor(store.Options{Reading: true, DirectReads: direct, RowCache: true}, hot); err != nil {
			return err
		}
	}
	return nil
}

func (r *runner) mixedRow() error {
	r.data.overwrites = r.overwrites
	for _, direct := range []bool{false, true} {
		if err := r.reopenFor(store.Options{DirectReads: direct}, readRow{rowMixed, getAndPut, getUniform, r.warmGets()}); err != nil {
			return err
		}
	}
	return nil
}

// reopenFor runs those of the rows that are selected, on a freshly opened store.
func (r *runner) reopenFor(o store.Options, rows ...readRow) error {
	caseName := r.mainCase()
	if o.DirectReads {
		caseName = r.directCase()
	}
	rows = slices.DeleteFunc(slices.Clone(rows), func(row readRow) bool { return !r.wants(caseName, row.name) })
	if len(rows) == 0 {
		return nil
	}
	if !o.DirectReads {
		if err := fillPageCache(r.Dir); err != nil {
			return err
		}
	}
	return r.withStore(o, func(s store.Store) error {
		callers := newCallers(readers, s, r.data)
		for _, row := range rows {
			if err := warmUp(callers, row.warmSteps, row.warm); err != nil {
				return err
			}
			err := r.measure(caseName, row.name, func() (float64, error) { return timeSteps(callers, r.RowTime, row.do) })
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// openRow takes the median of three opens, each up to the answer to a first get.
func (r *runner) openRow() error {
	if !r.wantsOnce(rowOpen) {
		return nil
	}
	return r.measure(tenfoldRandom, rowOpen, func() (float64, error) {
		seconds := make([]float64, 3)
		for i := range seconds {
			start := time.Now()
			err := r.withStore(store.Options{}, func(s store.Store) error {
				err := newCallers(1, s, r.data)[0].get(r.loadRank(i))
				seconds[i] = time.Since(start).Seconds()
				return err
			})
			if err != nil {
				return 0, err
			}
		}
		slices.Sort(seconds)
		return seconds[1], nil
	})
}
