package store

import (
	"fmt"
	"slices"

	"github.com/stele/stele/colmeta/internal/column"
	"github.com/stele/stele/colmeta/stats"
	"github.com/stele/stele/lsm"
)

// Limits of a file.
const (
	maxBlocks = 1 << 20
	maxPath   = 4096
	maxETag   = 1024
	maxRows   = 1 << 48
	// A larger dictionary or filter is not kept, which costs only pruning.
	maxApart = 64 << 20
	// A larger dictionary has a key of its own, like a bloom filter.
	maxInlineDictionary = 1024
)

// batch is whole files in row-wise form, with their blocks numbered from zero.
type batch struct {
	files         []File
	rows, created []int64        // by block
	columns       []column.Cells // by number
	apart         []apart
	deletions     []deletion
	size          int
}

// apart is a bloom filter or a large dictionary.
type apart struct {
	space  byte
	number uint32
	block  int
	data   []byte
}

func (b *batch) reset() {
	for i := range b.columns {
		b.columns[i].Data = b.columns[i].Data[:0]
	}
	*b = batch{files: b.files[:0], rows: b.rows[:0], created: b.created[:0], columns: b.columns}
}

func (b *batch) cells(number uint32) *column.Cells {
	if missing := int(number) + 1 - len(b.columns); missing > 0 {
		b.columns = append(b.columns, make([]column.Cells, missing)...)
	}
	return &b.columns[number]
}

func (b *batch) addCell(number uint32, class column.Class, block int, e *stats.Entry, d *column.Detail) {
	cells := b.cells(number)
	b.size -= len(cells.Data)
	cells.Class = class
	cells.Add(block, e, d)
	b.size += len(cells.Data)
}

func (b *batch) addApart(a apart) {
	b.apart, b.size = append(b.apart, a), b.size+len(a.data)
}

// addFile appends a file, given the rows of each of its blocks.
func (b *batch) addFile(f File, version int64, rows func(i int) int64) {
	f.First = len(b.rows)
	b.files, b.size = append(b.files, f), b.size+len(f.Path)+len(f.ETag)
	for i := range f.Blocks() {
		b.rows, b.created = append(b.rows, rows(i)), append(b.created, version)
	}
}

// addBlock appends the cells of a caller's block.
func (b *batch) addBlock(place int, block *stats.Block, columns []stats.Column, numbers []uint32) error {
	if block.Rows < 0 || block.Rows > maxRows || len(block.Columns) != len(columns) {
		return fmt.Errorf("%w: it has %d rows and statistics for %d of %d columns", lsm.ErrInvalid, block.Rows, len(block.Columns), len(columns))
	}
	for i := range columns {
		if err := b.addStats(place, block.Rows, &block.Columns[i], &columns[i], numbers[i]); err != nil {
			return fmt.Errorf("%w: column %q: %w", lsm.ErrInvalid, columns[i].Path, err)
		}
	}
	return nil
}

func (b *batch) addStats(place int, rows int64, s *stats.Stats, c *stats.Column, number uint32) error {
	if !s.Min.Fits(c.Type) || !s.Max.Fits(c.Type) {
		return fmt.Errorf("the bounds %.40s and %.40s are not of its type %s", s.Min, s.Max, c.Type)
	}
	if s.Bytes < 0 {
		return fmt.Errorf("its size is %d", s.Bytes)
	}
	e := s.Entry(c, rows)
	d := column.Detail{Bytes: s.Bytes, Nulls: storedCount(s.Nulls), NaNs: storedCount(s.NaNs)}
	if e.HasDictionary {
		if slices.ContainsFunc(s.Dictionary, func(v stats.Value) bool { return !v.Known() || !v.Fits(c.Type) }) {
			return fmt.Errorf("its dictionary holds a value that is unknown or not of its type %s", c.Type)
		}
		values := slices.Compact(slices.SortedFunc(slices.Values(s.Dictionary), stats.Compare))
		e.Min, e.Max = values[0], values[len(values)-1]
		data := column.AppendDictionary(nil, values)
		if e.HasDictionary = len(data) <= maxApart; len(data) <= maxInlineDictionary {
			d.Dictionary = string(data)
		} else if e.HasDictionary {
			b.addApart(apart{dictionarySpace, number, place, data})
		}
	}
	if e.HasBloom {
		size := len(s.Bloom.Bits)
		if size == 0 || size%stats.BloomBlockSize != 0 {
			return fmt.Errorf("its bloom filter of %d bytes is not made of %d-byte blocks", size, stats.BloomBlockSize)
		}
		if e.HasBloom = size <= maxApart; e.HasBloom {
			b.addApart(apart{bloomSpace, number, place, column.AppendBloom(nil, s.Bloom)})
		}
	}
	column.Shorten(&e)
	b.addCell(number, column.ClassOf(c.Type), place, &e, &d)
	return nil
}

func storedCount(c stats.Count) int64 {
	if n, known := c.Get(); known {
		return n
	}
	return -1
}
