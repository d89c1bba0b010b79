package filter

import (
	"bytes"
	"context"
	"fmt"

	"github.com/stele/stele/internal/trace"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/tablet/internal/cell"
	"github.com/stele/stele/tablet/internal/pattern"
)

const (
	// missesBeforeSeek is about how many steps of the iterator one seek costs.
	missesBeforeSeek = 4
	// pollEvery is how many units of work pass between looks at the context.
	pollEvery = 1024
)

// stamp tells one row, pass or column that a Reader has met from all the others.
type stamp uint64

// Cell is one cell of a filter's output. Its bytes last until the Output returns.
type Cell struct {
	Family    string
	Qualifier []byte
	Micros    int64
	Value     []byte
	Label     string

	// NewRow, NewFamily and NewColumn compare it with the cell before. Each implies the next.
	NewRow, NewFamily, NewColumn bool
}

// Output receives a row's cells in order.
type Output interface {
	// Add returns false if it wants no more of the row.
	Add(r *Reader, c *Cell) bool
}

// Memory admits large values.
type Memory interface {
	Reserve(valueSize int) error
}

// Reader runs a filter over rows. Its zero value is ready for Reset.
type Reader struct {
	// Seen counts the stored cells that have been looked at.
	Seen int64
	// Memory, if set, is asked before a large value is loaded.
	Memory Memory
	// Reserved says that it has been. The caller clears it.
	Reserved bool

	ctx    context.Context
	filter *Filter
	it     *lsm.Iter
	err    error
	work   int

	row, pass, column stamp
	prefix, rowKey    []byte
	inRow             bool // the iterator has not left the row
	encodedColumn     []byte
	at                cell.Position
	family            string // empty if reads skip the current family
	target            []byte

	input [1]variant
	sunk  []variant

	out        Cell
	sentColumn stamp
	sentFamily cell.FamilyID
}

// Reset starts a request, keeping the reader's buffers.
func (r *Reader) Reset(ctx context.Context, f *Filter) {
	// A filter remembers stamps, so its next reader must not give out the same ones.
	if r.filter != nil {
		r.filter.lastStamp = max(r.row, r.pass, r.column)
	}
	if f != nil {
		r.row, r.pass, r.column = max(r.row, f.lastStamp), max(r.pass, f.lastStamp), max(r.column, f.lastStamp)
	}
	r.ctx, r.filter, r.it, r.err, r.Seen, r.Reserved = ctx, f, nil, nil, 0, false
	r.at.Family, r.family, r.out = cell.Tokens, "", Cell{}
}

// Prefix returns the engine's prefix for the row last read.
func (r *Reader) Prefix() []byte { return r.prefix }

// RowKey returns the key of the row last read.
func (r *Reader) RowKey() []byte {
	if len(r.rowKey) == 0 {
		r.rowKey = cell.AppendRowKey(r.rowKey, r.prefix)
	}
	return r.rowKey
}

// Read filters the row whose first key the iterator is on. With a nil Output it
// stops at the first cell that passes. It reports whether any did.
func (r *Reader) Read(it *lsm.Iter, out Output) (bool, error) {
	key := it.Key()
	r.it, r.prefix, r.rowKey = it, append(r.prefix[:0], key[:cell.PrefixLen(key)]...), r.rowKey[:0]
	r.row++
	for _, c := range r.filter.conditions {
		if c.reached = c.guard.open(); c.reached && r.err == nil {
			c.matched = r.run(c.probe, nil, false)
			it.SeekGE(r.prefix)
		}
	}
	found := r.err == nil && r.run(r.filter.root.node, out, true)
	if r.err == nil {
		r.err = it.Err()
	}
	return found, r.err
}

// NextRow moves the iterator to the first key after the row last read.
func (r *Reader) NextRow() bool {
	if !r.inRow {
		return r.it.Valid()
	}
	r.target = cell.AppendRowEnd(r.target[:0], r.prefix)
	return r.it.SeekGE(r.target)
}

// run makes one pass over the row. Sunk cells count only in the final one.
func (r *Reader) run(root node, out Output, final bool) (found bool) {
	r.pass++
	r.encodedColumn, r.sentFamily = r.encodedColumn[:0], cell.Tokens
	for misses := 0; r.load(); {
		copies := r.filterCell(root, final)
		if r.work++; r.work >= pollEvery && r.err == nil {
			r.work, r.err = 0, trace.Yield(r.ctx)
		}
		switch {
		case r.err != nil:
			return false
		case len(copies) > 0:
			if found, misses = true, 0; out == nil || !r.emit(copies, out) {
				return true
			}
		case misses+1 < missesBeforeSeek:
			misses++
		default:
			misses = 0
			if to := r.skipTo(root); to.Family == cell.PastFamilies {
				return found
			} else if to.Compare(r.at) > 0 {
				r.target = cell.AppendPosition(append(r.target[:0], r.prefix...), to)
				r.it.SeekGE(r.target)
				continue
			}
		}
		r.it.Next()
	}
	return found
}

// load decodes the iterator's key, if that is in the row.
func (r *Reader) load() bool {
	if r.inRow = r.it.Valid() && bytes.HasPrefix(r.it.Key(), r.prefix); !r.inRow {
		return false
	}
	column, version, ok := cell.Suffix(r.it.Key()[len(r.prefix):]).Split()
	if !ok {
		r.err = fmt.Errorf("%w: key %.200q is not a cell's", lsm.ErrCorrupt, r.it.Key())
		return false
	}
	r.Seen++
	r.at.Version = version
	if bytes.Equal(column, r.encodedColumn) {
		return true
	}
	r.column++
	r.encodedColumn = append(r.encodedColumn[:0], column...)
	r.at.Qualifier = column.AppendQualifier(r.at.Qualifier[:0])
	if id := column.Family(); id != r.at.Family {
		r.at.Family, r.family = id, ""
		if from := r.filter.schema.From(id); len(from) > 0 && from[0].ID == id {
			r.family = from[0].Name
		}
	}
	return true
}

func (r *Reader) filterCell(root node, withSunk bool) []variant {
	if r.family == "" {
		return nil
	}
	r.input[0] = variant{}
	if root == nil {
		return r.input[:]
	}
	r.sunk = r.sunk[:0]
	copies := root.apply(r, r.input[:])
	if withSunk && len(r.sunk) > 0 {
		r.sunk = append(r.sunk, copies...)
		return r.sunk
	}
	return copies
}

func (r *Reader) skipTo(root node) cell.Position {
	if r.family == "" {
		return firstOf(r.filter.schema.From(r.at.Family))
	}
	return root.skipTo(r)
}

func (r *Reader) emit(copies []variant, out Output) bool {
	c := &r.out
	c.Family, c.Qualifier, c.Micros = r.family, r.at.Qualifier, r.at.Version.Micros()
	for _, v := range copies {
		c.Value, c.Label = r.valueOf(v), v.label
		c.NewRow, c.NewFamily, c.NewColumn = r.sentFamily == cell.Tokens, r.sentFamily != r.at.Family, r.sentColumn != r.column
		r.sentFamily, r.sentColumn = r.at.Family, r.column
		if !out.Add(r, c) {
			return false
		}
	}
	return true
}

// valueOf loads the value only now, since a large one lies in another file.
func (r *Reader) valueOf(v variant) []byte {
	if v.stripped {
		return nil
	}
	if r.Memory != nil && r.err == nil && r.it.ValueSize() >= cell.LargeValue {
		r.Reserved, r.err = true, r.Memory.Reserve(r.it.ValueSize())
	}
	if r.err != nil {
		return nil
	}
	return r.it.Value()
}

func (r *Reader) inColumn(version cell.Version) cell.Position {
	return cell.Position{Family: r.at.Family, Qualifier: r.at.Qualifier, Version: version}
}

func (r *Reader) matches(p *pattern.Pattern, field []byte) bool {
	matched, err := p.Match(r.ctx, field)
	if r.work += len(field) / 16; err != nil {
		r.err = err
	}
	return matched
}
