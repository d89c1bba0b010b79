package lsmtest

import (
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stele/stele/lsm"
)

// RandomOptions returns sizes so small that a few commits fill a memtable, and
// any mix of the modes.
func RandomOptions(c Choices) lsm.Options {
	return lsm.Options{
		MemtableSize:   pick[int64](c, 4<<10, 1<<10, 2<<10, 8<<10, 8<<10, 16<<10, 16<<10, 64<<10),
		CacheSize:      pick[int64](c, 1<<10, 16<<10, 256<<10, 1<<20),
		BlockSize:      pick(c, 64, 128, 512, 4096),
		LargeValueSize: pick(c, 32, 100, 1024),
		MaxOpenFiles:   pick(c, 512, 16, 4),
		Compression:    pick(c, lsm.CompressionS2, lsm.CompressionS2, lsm.CompressionNone, lsm.CompressionNone, lsm.CompressionZstd),
		NoSync:         oneIn(c, 2),
		DirectReads:    oneIn(c, 3),
		BufferedWrites: oneIn(c, 3),
		Kinds:          Kinds(),
		Logger:         slog.New(slog.DiscardHandler),
	}
}

// generator makes the arguments of calls. Its keys are few, so that they collide.
type generator struct {
	Choices
	rows   []string // sorted; each ends with its only slash
	cells  []string
	serial int // makes values and ids unique
}

// Keys that differ only in zeros, in 0xff or after a long shared part are the ones
// that key heads, block prefixes and separators get wrong.
var fragments = []string{"a", "b", "c", "m", "z", "\x00", "\xff", "\xff\xff\xff\xff", "\x00\x00\x00\x00", "a-long-shared-part-"}

func newGenerator(c Choices) *generator {
	g := &generator{Choices: c}
	rowCount, cellCount := pick(c, 8, 3, 20, 100), pick(c, 3, 1, 6, 20)
	// A stream of its own leaves a fuzzer's bytes for the operations.
	words := Seeded(uint64(c.IntN(1 << 16)))
	word := func() (w string) {
		for range words.IntN(4) {
			w += pick(words, fragments...)
		}
		if oneIn(words, 50) {
			w += strings.Repeat("k", 300)
		}
		return w
	}
	for range rowCount {
		g.rows = append(g.rows, word()+"/")
	}
	for range cellCount {
		g.cells = append(g.cells, word())
	}
	slices.Sort(g.rows)
	g.rows = slices.Compact(g.rows)
	return g
}

func (g *generator) next() int {
	g.serial++
	return g.serial
}

func (g *generator) anyKey() string { return pick(g, g.rows...) + pick(g, g.cells...) }

// rowsIn returns the rows that t can hold; there is always one.
func (g *generator) rowsIn(t tree) []string {
	return slices.DeleteFunc(slices.Clone(g.rows), func(row string) bool { return !t.contains(row) })
}

func (g *generator) keyIn(t tree) string {
	if len(t.entries) > 0 && oneIn(g, 3) {
		return pick(g, t.entries...).key
	}
	return pick(g, g.rowsIn(t)...) + pick(g, g.cells...)
}

// boundary returns a key, or a place just beside one or inside one.
func (g *generator) boundary() string {
	key := g.anyKey()
	switch g.IntN(4) {
	case 1:
		return key + "\x00"
	case 2:
		return key[:g.IntN(len(key)+1)]
	case 3:
		return key[:rowLength([]byte(key))]
	}
	return key
}

func (g *generator) span() (start, end string) {
	if oneIn(g, 4) {
		a, b := g.boundary(), g.boundary()
		return min(a, b), max(a, b, "\x00")
	}
	row := pick(g, g.rows...)
	if oneIn(g, 2) {
		return row, string(lsm.PrefixEnd([]byte(row)))
	}
	a, b := row+pick(g, g.cells...), row+pick(g, g.cells...)
	return min(a, b), max(a, b)
}

func (g *generator) value() string {
	if oneIn(g, 20) {
		return ""
	}
	serial := g.next()
	value := strconv.AppendInt([]byte{pick[byte](g, 'v', 'v', 'v', expiredMarker)}, int64(serial), 10)
	padding := g.IntN(pick(g, 1, 1, 1, 10, 10, 40, 40, 150, 150, 150, 1500))
	if oneIn(g, 200) {
		padding += 9000
	}
	noise := rand.NewPCG(uint64(serial), 0)
	for range padding {
		// Odd serials give noise, and even ones zeros, which compress and look like an unwritten sector.
		value = append(value, byte(noise.Uint64())*byte(serial%2))
	}
	return string(value)
}

func (g *generator) mutation(t tree) mutation {
	m := mutation{verb: pick(g, set, set, set, set, set, set, merge, merge, merge, remove, remove, removeRange), tree: t.spec.Name}
	if m.verb == merge && t.spec.Kind == "" {
		m.verb = set
	}
	switch m.verb {
	case removeRange:
		m.key, m.value = g.span()
	case remove:
		m.key = g.keyIn(t)
	default:
		m.key, m.value = g.keyIn(t), g.value()
	}
	return m
}

func (g *generator) batch(s state) []mutation {
	names := s.names()
	var batch []mutation
	for range 1 + g.IntN(pick(g, 2, 4, 4, 8, 40)) {
		if len(batch) == 0 || oneIn(g, 2) {
			batch = append(batch, g.mutation(s[pick(g, names...)]))
			continue
		}
		// Come back to a tree, and often a key, so that the order within the batch matters.
		earlier := pick(g, batch...)
		m := g.mutation(s[earlier.tree])
		if earlier.verb != removeRange && oneIn(g, 2) {
			if m.key = earlier.key; m.verb == removeRange {
				m.value = max(m.value, m.key+"\x00")
			}
		}
		batch = append(batch, m)
	}
	return batch
}

// freeName returns a name that s lacks, often one that a dropped tree had.
func (g *generator) freeName(s state) string {
	for n := g.IntN(4); ; n++ {
		name := "t" + strconv.Itoa(n)
		if _, taken := s[name]; !taken {
			return name
		}
	}
}

func (g *generator) settings() []byte { return []byte(pick(g, ExpiryOn, "", "other")) }

func (g *generator) tree(s state) tree {
	spec := lsm.TreeSpec{
		Name:    g.freeName(s),
		Kind:    pick(g, RowKind, RowKind, RowKind, AppendKind, ""),
		History: pick(g, 0, 0, 0, 40*tick, time.Hour),
	}
	if spec.Kind == RowKind {
		spec.Settings = g.settings()
	}
	if low, high := g.IntN(len(g.rows)), g.IntN(len(g.rows)); low < high && oneIn(g, 3) {
		spec.Lower, spec.Upper = []byte(g.rows[low]), []byte(g.rows[high])
	}
	return tree{spec: spec, lineage: []int{g.next()}, expires: string(spec.Settings) == ExpiryOn}
}

func (g *generator) iterOptions() (o lsm.IterOptions) {
	if oneIn(g, 3) {
		o.Lower = []byte(g.boundary())
	}
	if oneIn(g, 3) {
		o.Upper = []byte(max(g.boundary(), string(o.Lower)))
	}
	if oneIn(g, 3) {
		o.Prefix = []byte(g.boundary())
	}
	return o
}
