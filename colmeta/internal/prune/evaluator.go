package prune

import (
	"iter"
	"math/bits"
	"slices"

	"github.com/stele/stele/colmeta/internal/pack"
	"github.com/stele/stele/colmeta/internal/prune/span"
	"github.com/stele/stele/colmeta/stats"
)

// Source supplies the statistics of a run of blocks. A column is an index into
// Program.Columns, and a nil result means that nothing is known.
type Source interface {
	// Vector is called at most once a column in each Narrow, and only while some block is left.
	Vector(column int) (*stats.Vector, error)
	// Dictionary and Bloom are called only for a block that has one, and that all bounds let through.
	Dictionary(column, block int) ([]stats.Value, error)
	Bloom(column, block int) (*stats.Bloom, error)
}

// Evaluator runs a Program. It belongs to one goroutine.
type Evaluator struct {
	// Pruned counts the blocks that each of Program.Terms has dropped so far.
	Pruned []int64
	// Why, unless nil, has room for every block and receives the term that drops it.
	Why []int32

	program *Program
	source  Source
	blocks  int
	err     error
	vectors []*stats.Vector
	fetched []bool
	indexes []rangeIndex
	row     []span.Span
	cells   map[*rowTest]*cells

	// A first pass uses bounds alone, and notes the terms that could go further.
	thorough, couldGoFurther bool
	unfinished               []int

	bitmaps  [][]uint64
	borrowed int
}

// NewEvaluator returns an evaluator with scratch space of its own.
func (p *Program) NewEvaluator() *Evaluator {
	return &Evaluator{
		Pruned:  make([]int64, len(p.terms)),
		program: p,
		cells:   map[*rowTest]*cells{},
		vectors: make([]*stats.Vector, len(p.columns)),
		fetched: make([]bool, len(p.columns)),
		indexes: make([]rangeIndex, p.indexed),
		row:     make([]span.Span, len(p.binder.Columns())),
	}
}

// Narrow clears the bit in live of each of the source's blocks that cannot match.
// Block b has bit b%64 of word b/64. After an error, live means nothing.
func (e *Evaluator) Narrow(source Source, blocks int, live []uint64) error {
	if live = live[:pack.Words(blocks)]; blocks%64 != 0 {
		live[blocks/64] &= 1<<(blocks%64) - 1
	}
	e.source, e.blocks, e.err = source, blocks, nil
	e.thorough, e.unfinished = false, e.unfinished[:0]
	left := pack.Ones(live)
	for i := 0; i < len(e.program.terms) && left > 0; i++ {
		e.couldGoFurther = false
		if left = e.apply(i, live, left); e.couldGoFurther {
			e.unfinished = append(e.unfinished, i)
		}
	}
	e.thorough = true
	for i := 0; i < len(e.unfinished) && left > 0; i++ {
		left = e.apply(e.unfinished[i], live, left)
	}
	clear(e.vectors)
	clear(e.fetched)
	e.source = nil
	return e.err
}

// apply runs a term on the blocks that are left, and returns how many then are.
func (e *Evaluator) apply(term int, live []uint64, before int) int {
	if e.Why == nil {
		e.program.terms[term].test.narrow(e, live)
	} else {
		dropped := e.borrow()
		copy(dropped, live)
		e.program.terms[term].test.narrow(e, live)
		for w := range dropped {
			for block := range blocksOf(w, dropped[w]&^live[w]) {
				e.Why[block] = int32(term)
			}
		}
		e.borrowed--
	}
	after := pack.Ones(live)
	e.Pruned[term] += int64(before - after)
	return after
}

// borrow returns a bitmap with any content. The caller gives it back by lowering e.borrowed.
func (e *Evaluator) borrow() []uint64 {
	if e.borrowed == len(e.bitmaps) {
		e.bitmaps = append(e.bitmaps, nil)
	}
	words, bitmap := pack.Words(e.blocks), &e.bitmaps[e.borrowed]
	*bitmap = slices.Grow((*bitmap)[:0], words)[:words]
	e.borrowed++
	return *bitmap
}

func (e *Evaluator) vector(c column) *stats.Vector {
	if !e.fetched[c.slot] && e.err == nil {
		e.fetched[c.slot] = true
		if v, err := e.source.Vector(c.slot); err != nil {
			e.err = err
		} else {
			e.vectors[c.slot] = v
		}
	}
	return e.vectors[c.slot]
}

func (e *Evaluator) dictionary(c column, v *stats.Vector, block int) (values []stats.Value) {
	if v != nil && v.HasDictionary.Has(block) && e.err == nil {
		values, e.err = e.source.Dictionary(c.slot, block)
	}
	return values
}

func (e *Evaluator) bloom(c column, v *stats.Vector, block int) (bloom *stats.Bloom) {
	if v.HasBloom.Has(block) && e.err == nil {
		bloom, e.err = e.source.Bloom(c.slot, block)
	}
	return bloom
}

// boundsOf returns the range of a block's values.
func boundsOf(v *stats.Vector, block int) span.Range {
	return span.Range{Lo: span.Stored(v.MinAt(block), &v.Type, span.Bottom), Hi: span.Stored(v.MaxAt(block), &v.Type, span.Top)}
}

func isEmpty(live []uint64) bool {
	return !slices.ContainsFunc(live, func(word uint64) bool { return word != 0 })
}

// blocksOf yields the blocks whose bits are set in word w of a bitmap.
func blocksOf(w int, word uint64) iter.Seq[int] {
	return func(yield func(int) bool) {
		for ; word != 0 && yield(w<<6+bits.TrailingZeros64(word)); word &= word - 1 {
		}
	}
}

func bitOf(block int) uint64 { return 1 << (block & 63) }
