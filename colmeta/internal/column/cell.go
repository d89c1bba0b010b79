// Package column encodes one column's statistics: row-wise as they arrive, and as
// chunks of vectors once there are enough. A stored vector is a series of chunks,
// so two of them merge by concatenation.
package column

import (
	"slices"

	"github.com/stele/stele/colmeta/internal/pack"
	"github.com/stele/stele/colmeta/stats"
	"github.com/stele/stele/lsm"
)

// Class is all that storage needs to know of a type: how its values become keys.
type Class uint8

const (
	unordered Class = iota
	integers
	unsigned
	wide
	floats
	texts
)

var classTypes = [...]stats.Type{
	integers: {Kind: stats.Int, Bits: 64},
	unsigned: {Kind: stats.Uint, Bits: 64},
	wide:     {Kind: stats.Int, Bits: 128},
	floats:   {Kind: stats.Float, Bits: 64},
	texts:    {Kind: stats.Binary},
}

// ClassOf returns the class of a type.
func ClassOf(t stats.Type) Class {
	switch {
	case !t.Ordered():
		return unordered
	case t.HoldsBytes():
		return texts
	case t.Kind == stats.Float:
		return floats
	case t.Wide():
		return wide
	case t.Kind == stats.Uint && t.Bits == 64:
		return unsigned
	}
	return integers
}

// ReadClass reads a class.
func ReadClass(r *pack.Reader) Class { return Class(r.Count(int(texts))) }

// Detail is what is kept of a block beside its Entry, and seldom read.
type Detail struct {
	Present bool // the block's file has the column
	// Nulls and NaNs are -1 if unknown.
	Bytes, Nulls, NaNs int64
	// Dictionary is empty if there is none, or if it is stored apart.
	Dictionary string
}

// Cells is the row-wise form of a column, for the blocks that have it.
type Cells struct {
	Class Class
	Data  []byte
}

// Add appends a block's cell.
func (c *Cells) Add(block int, e *stats.Entry, d *Detail) {
	data := appendEntry(pack.AppendUints(c.Data, block+1), e)
	c.Data = pack.AppendBytes(pack.AppendUints(data, d.Bytes, d.Nulls+1, d.NaNs+1), d.Dictionary)
}

// Extend appends cells that were only ever added to, numbering their blocks from first.
func (c *Cells) Extend(first int, more Cells) {
	c.Class, c.Data = more.Class, append(pack.AppendUints(c.Data, 0, first), more.Data...)
}

func appendEntry(dst []byte, e *stats.Entry) []byte {
	dst = append(dst, byte(pack.Flags(e.MayNull, e.MayNaN, e.NoValue, e.HasDictionary, e.HasBloom)))
	return e.Max.Append(e.Min.Append(dst))
}

func readEntry(r *pack.Reader, e *stats.Entry) {
	r.Flags(&e.MayNull, &e.MayNaN, &e.NoValue, &e.HasDictionary, &e.HasBloom)
	e.Min, e.Max = r.Value(), r.Value()
}

// Rows is a column with a place for every block. It can be reused.
type Rows struct {
	Class   Class
	Entries []stats.Entry
	Details []Detail
}

// absent is the entry of a block whose file lacks the column.
var absent = stats.Entry{MayNull: true, NoValue: true}

func (rows *Rows) reset(class Class, n int) {
	rows.Class = class
	rows.Entries, rows.Details = slices.Grow(rows.Entries[:0], n)[:n], slices.Grow(rows.Details[:0], n)[:n]
	clear(rows.Details)
	for i := range rows.Entries {
		rows.Entries[i] = absent
	}
}

// Parse fills rows with n blocks.
func (rows *Rows) Parse(cells Cells, n int) error {
	rows.reset(cells.Class, n)
	r, first := pack.NewReader(cells.Data), 0
	for r.More() {
		place := r.Count(n - first)
		if place == 0 {
			first = r.Count(n)
			continue
		}
		readEntry(r, &rows.Entries[first+place-1])
		rows.Details[first+place-1] = Detail{true, int64(r.Uint()), int64(r.Uint()) - 1, int64(r.Uint()) - 1, r.Text()}
	}
	return r.Err()
}

// MaxBound is the length to which bounds are cut.
const MaxBound = 1024

// Shorten cuts long bounds so that they still enclose the values.
func Shorten(e *stats.Entry) {
	if low := e.Min.Bytes(); len(low) > MaxBound {
		e.Min = stats.BytesValue(low[:MaxBound])
	}
	if high := e.Max.Bytes(); len(high) > MaxBound {
		e.Max = stats.Value{}
		if end := lsm.PrefixEnd([]byte(high[:MaxBound])); end != nil {
			e.Max = stats.BytesValue(string(end))
		}
	}
}

// AppendDictionary appends the stored form of sorted values.
func AppendDictionary(dst []byte, values []stats.Value) []byte {
	for _, v := range values {
		dst = v.Append(dst)
	}
	return dst
}

// ParseDictionary appends the values of a stored dictionary to dst.
func ParseDictionary(dst []stats.Value, data []byte) ([]stats.Value, error) {
	r := pack.NewReader(data)
	for r.More() {
		dst = append(dst, r.Value())
	}
	return dst, r.Err()
}

// AppendBloom appends the stored form of a bloom filter, without its type.
func AppendBloom(dst []byte, b *stats.Bloom) []byte {
	return append(pack.AppendUints(dst, int(b.Physical), b.Length), b.Bits...)
}

// ParseBloom returns a stored bloom filter of a column of type t. It points into data.
func ParseBloom(data []byte, t stats.Type) (stats.Bloom, error) {
	r := pack.NewReader(data)
	b := stats.Bloom{Type: t, Physical: stats.Physical(r.Uint()), Length: int(r.Uint())}
	b.Bits = r.Take(r.Len())
	return b, r.Err()
}
