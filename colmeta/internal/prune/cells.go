package prune

import (
	"math/bits"
	"slices"

	"github.com/stele/stele/colmeta/internal/pack"
	"github.com/stele/stele/colmeta/internal/prune/span"
	"github.com/stele/stele/colmeta/stats"
)

const (
	// leastForCells is how many blocks repay the work of judging cells.
	leastForCells = 1024
	mostCellBits  = 14
	mostCellTests = 16
)

// cells judges an expression of one column once for each of some equal stretches of
// its keys. That settles most blocks, such as for month(ts) = 6 all that are not near
// the turn of a month. They get finer as they serve more blocks.
type cells struct {
	low, high int64
	shift     uint
	served    int
	// Entry i counts the cells before i in which some value may pass, and in which all do.
	possible, certain []uint16
}

// byCells reports whether the test reads one value of each row, whose key is that value.
func (t *rowTest) byCells() bool {
	if len(t.columns) != 1 || t.columns[0].repeated || t.needsValues {
		return false
	}
	kind := t.columns[0].Type
	return kind.Kind == stats.Date || kind.Kind == stats.Timestamp || kind.Kind == stats.Time ||
		(kind.Kind == stats.Int || kind.Kind == stats.Decimal) && !kind.Wide()
}

// settle clears from live the blocks that cannot pass, and from open all that need no closer look.
func (t *rowTest) settle(e *Evaluator, live, open []uint64) {
	v, c := e.vector(t.columns[0].column), e.cells[t]
	if v == nil || c == nil && len(e.cells) == mostCellTests {
		return
	} else if c == nil {
		c = &cells{}
		e.cells[t] = c
	}
	low, high := extent(v, live)
	if low > high {
		return
	}
	if c.cover(low, high, pack.Ones(live)) {
		t.judge(e, c, 0, len(c.possible)-1)
		for i := range len(c.possible) - 1 {
			c.possible[i+1] += c.possible[i]
			c.certain[i+1] += c.certain[i]
		}
	}
	e.row[t.columns[0].bound] = span.OnlyNull
	nullPasses := -one(t.expr.Truth(e.row)&t.want != 0)
	for w, word := range live {
		var dropped, kept uint64
		for block := range blocksOf(w, word&^v.NoValue.Word(w)&^(nullPasses&v.MayNull.Word(w))) {
			if low, high := v.Min[block], v.Max[block]; c.low <= low && low <= high && high <= c.high {
				first, end := c.of(low), c.of(high)+1
				dropped |= one(c.possible[end] == c.possible[first]) << (block & 63)
				kept |= one(c.certain[end] != c.certain[first]) << (block & 63)
			}
		}
		live[w] &^= dropped
		open[w] &^= dropped | kept&^v.HasDictionary.Word(w)
	}
}

// extent encloses the live blocks whose bounds are known.
func extent(v *stats.Vector, live []uint64) (least, most int64) {
	least, most = stats.NoMax, stats.NoMin
	for w, word := range live {
		for block := range blocksOf(w, word&^v.NoValue.Word(w)) {
			if low, high := v.Min[block], v.Max[block]; low != stats.NoMin && high != stats.NoMax {
				least, most = min(least, low), max(most, high)
			}
		}
	}
	return least, most
}

// cover makes the cells fit for more blocks, and reports whether they must be judged anew.
func (c *cells) cover(low, high int64, blocks int) (changed bool) {
	width := uint64(high - low)
	if changed = c.served == 0 || low < c.low || high > c.high || width < uint64(c.high-c.low)/4; changed {
		margin := int64(width / 32) // so that the next run of an unclustered column fits too
		c.low, c.high, c.served = max(low, stats.NoMin+1+margin)-margin, min(high, stats.NoMax-1-margin)+margin, 0
	}
	c.served += blocks
	cellBits := min(bits.Len(uint(c.served))-4, mostCellBits)
	shift := uint(max(bits.Len64(uint64(c.high-c.low))-cellBits, 0))
	if !changed && shift+1 >= c.shift {
		return false
	}
	c.shift = shift
	n := c.of(c.high) + 2
	c.possible, c.certain = slices.Grow(c.possible[:0], n)[:n], slices.Grow(c.certain[:0], n)[:n]
	return true
}

func (c *cells) of(key int64) int { return int(uint64(key-c.low) >> (c.shift & 63)) }

// judge marks the cells from first up to end, each in the entry after its own. It halves them until a part is of one mind.
func (t *rowTest) judge(e *Evaluator, c *cells, first, end int) {
	low, high := c.low+int64(first)<<c.shift, c.high
	if end <= c.of(c.high) {
		high = c.low + int64(end)<<c.shift - 1
	}
	e.row[t.columns[0].bound] = span.Of(span.Range{Lo: span.Number(low), Hi: span.Number(high)})
	outcomes := t.expr.Truth(e.row)
	possible, certain := outcomes&t.want != 0, outcomes&^t.want == 0
	if possible && !certain && end-first > 1 {
		t.judge(e, c, first, (first+end)/2)
		t.judge(e, c, (first+end)/2, end)
		return
	}
	for i := first; i < end; i++ {
		c.possible[i+1], c.certain[i+1] = uint16(one(possible)), uint16(one(possible && certain))
	}
}
