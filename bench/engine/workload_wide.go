package main

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/stele/stele/bench/engine/store"
)

const (
	wideRowCount = 32
	cellSize     = 40
	sliceCells   = 50
)

// wideRows is a few rows of very many cells, such as the followers of accounts.
type wideRows struct {
	names   [wideRowCount]string
	columns int
}

func (w *wideRows) key(dst []byte, row, column int) []byte {
	return binary.BigEndian.AppendUint64(append(dst[:0], w.names[row]...), uint64(column)*1_000_003)
}

func cellValue(row, column int) []byte { return filler(uint64(row)<<32|uint64(column), cellSize) }

func (w *wideRows) read(c *caller, row, first, count int) error {
	return expectEntries(c.store.Scan, w.key(c.key, row, first), count, func(n int, key, value []byte) bool {
		return bytes.Equal(key, w.key(c.value, row, first+n)) && bytes.Equal(value, cellValue(row, first+n))
	})
}

// replace deletes every other row and writes it anew.
func (w *wideRows) replace(s store.Store) (int, error) {
	b := batcher{store: s}
	var key []byte
	for row := 0; row < wideRowCount; row += 2 {
		if err := s.DeleteRange(w.key(nil, row, 0), w.key(nil, row, w.columns)); err != nil {
			return 0, err
		}
		for column := range w.columns {
			key = w.key(key, row, column)
			b.put(key, cellValue(row, column))
		}
	}
	return b.flush()
}

func runWideRows(r *runner) error {
	w := &wideRows{}
	for row := range w.names {
		w.names[row] = fmt.Sprintf("com.example.social/account/%016x/followers:", mix(uint64(row)))
	}
	w.columns = r.count(wideRowCount * (len(w.key(nil, 0, 0)) + cellSize))
	err := r.timeWrites("fill", func(s store.Store) (int, error) {
		b := batcher{store: s}
		var key []byte
		for i := range wideRowCount * w.columns {
			cell := shuffled(i, wideRowCount*w.columns)
			key = w.key(key, cell%wideRowCount, cell/wideRowCount)
			b.put(key, cellValue(cell%wideRowCount, cell/wideRowCount))
		}
		return b.flush()
	})
	if err != nil {
		return err
	}
	if err := r.timeWrites("replace", w.replace); err != nil {
		return err
	}
	return r.timeRows(store.Options{Reading: true},
		timedRow{"cell", readers, func(c *caller) (int, error) {
			row, column := c.pick(wideRowCount), c.pick(w.columns)
			return 1, c.expect(w.key(c.key, row, column), cellValue(row, column))
		}},
		timedRow{"slice", readers, func(c *caller) (int, error) {
			return 1, w.read(c, c.pick(wideRowCount), c.pick(w.columns-sliceCells), sliceCells)
		}},
		timedRow{"row", readers, func(c *caller) (int, error) { return w.columns, w.read(c, c.pick(wideRowCount), 0, w.columns) }})
}
