package lsm

import (
	"bytes"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/memtable"
	"github.com/stele/stele/sstable"
)

// boundsIter walks the bounds of deleted ranges, which memtables and tables
// store alike: a bound's versions cover the keys from the bound before up to it.
type boundsIter interface {
	SeekGE(key []byte) bool
	SeekLT(key []byte) bool
	Next() bool
	Older() bool
}

// cover finds the range deletes of one memtable or run that cover a key.
type cover struct {
	rank int // it hides all of the sources ranked after this

	// known is set while the fields below describe the last key found.
	known   bool
	version Version // of the newest delete that is visible; 0 if there is none
	// edge is where that stops being so, in the direction of travel. Going
	// forward, empty means never.
	edge   []byte
	onEdge bool // bounds is on the first bound above that key

	bounds boundsIter
	entry  *base.Entry
	run    *run // nil for a memtable
	slice  *slice
	table  sstable.Iter
	memory memtable.Iter
}

func (c *cover) reset(table *treeMemtable, r *run, rank int) {
	c.rank, c.known, c.run, c.slice = rank, false, r, nil
	if r == nil {
		c.memory = table.Ranges()
		c.bounds, c.entry = &c.memory, &c.memory.Entry
	} else {
		c.bounds, c.entry = &c.table, c.table.Current()
	}
}

func (c *cover) close() {
	c.table.Close()
	c.run, c.slice = nil, nil
}

// holds reports whether the answer for the last key found is also key's.
func (c *cover) holds(key []byte, backward bool) bool {
	if backward {
		return bytes.Compare(key, c.edge) >= 0
	}
	return len(c.edge) == 0 || bytes.Compare(key, c.edge) < 0
}

// find looks up the deletes of key that are visible at a version.
func (c *cover) find(key []byte, at Version, backward bool) error {
	wasOnEdge, before := c.known && c.onEdge && !backward, c.slice
	c.known, c.onEdge, c.version = true, false, 0
	span, hasRanges, err := c.turnTo(key)
	if err != nil {
		return err
	}
	if hasRanges && backward {
		if c.bounds.SeekGE(key) && bytes.Equal(c.entry.Key, key) || c.bounds.SeekLT(key) {
			span = span.Intersect(base.Span{Lower: c.entry.Key})
		}
	}
	if backward {
		c.edge = append(c.edge[:0], span.Lower...)
	}
	if hasRanges && c.boundAbove(key, wasOnEdge && c.slice == before) {
		c.onEdge = true
		for c.version = c.entry.Version; c.version > at; {
			c.older()
		}
		span = span.Intersect(base.Span{Upper: c.entry.Key})
	}
	if !backward {
		c.edge = append(c.edge[:0], span.Upper...)
	}
	if c.slice != nil && c.err() == nil && !c.holds(key, backward) { // a walk would never pass it
		return &CorruptError{File: c.slice.table.name, Reason: "the deleted ranges are out of order"}
	}
	return c.err()
}

// boundAbove moves to the first bound above key. If that is likely one of the
// next few, as in a scan over rows that were each deleted, it steps there.
func (c *cover) boundAbove(key []byte, isNear bool) bool {
	const maxSteps = 3
	for i := 0; isNear && i < maxSteps && bytes.Compare(c.entry.Key, key) <= 0; i++ {
		if !c.bounds.Next() {
			return false
		} else if bytes.Compare(c.entry.Key, key) > 0 {
			return true
		}
	}
	return c.bounds.SeekGE(key) && (!bytes.Equal(c.entry.Key, key) || c.bounds.Next())
}

// older moves on to the next older delete of the key.
func (c *cover) older() {
	if c.version = 0; c.bounds.Older() {
		c.version = c.entry.Version
	}
}

func (c *cover) err() error {
	if c.slice == nil {
		return nil
	}
	return c.table.Err()
}

// turnTo opens the table that holds key and returns its bounds, or those of the
// gap between two tables.
func (c *cover) turnTo(key []byte) (span base.Span, hasRanges bool, err error) {
	if c.run == nil {
		return span, true, nil
	}
	s, below := c.run.sliceOf(key)
	if s == nil {
		return c.run.spanBefore(below), false, nil
	}
	if s.table.Ranges > 0 && s != c.slice {
		reader, err := s.table.open()
		if err != nil {
			return span, false, err
		}
		c.slice = s
		c.table.Open(reader, sstable.Ranges)
	}
	return s.Span, s.table.Ranges > 0, nil
}
