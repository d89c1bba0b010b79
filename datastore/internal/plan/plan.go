// Package plan checks a query and decides which index scans answer it. It reads
// no data: a plan follows from the query and the index definitions alone.
//
// A filter is expanded into branches joined by OR. Each branch is the intersection
// of scans whose rows end in the same columns, and all branches yield positions
// in one order: the values of the plan's columns, joined.
package plan

import (
	"bytes"
	"math"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"

	"github.com/stele/stele/datastore/internal/codec"
	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/datastore/internal/index"
	"github.com/stele/stele/internal/refuse"
)

// The kinds that describe the data.
const (
	NamespaceKind = "__namespace__"
	KindKind      = "__kind__"
	PropertyKind  = "__property__"
)

// Top starts no encoded value or path, in either direction, and is above them all.
// So a position followed by Top lies past every position that starts with it.
const Top = 0xFF

// Request is what a plan depends on.
type Request struct {
	Database  codec.Database
	Namespace string
	Query     *pb.Query
	// Aggregated properties are read from the index, like projected ones.
	Aggregated []string
	// Indexes may be of any kinds. Of two that serve equally well, the first is used.
	Indexes []index.Composite
}

// Plan says how to answer a query. Reuse it: once it has grown, Make does not allocate.
type Plan struct {
	Request
	// Kind is empty in a kindless query.
	Kind   string
	Result pb.EntityResult_ResultType
	// Columns order the results. Columns[Key] is the entity's path.
	Columns []Column
	Key     int
	// Distinct is how many leading columns tell groups apart, or -1 without distinct_on.
	Distinct int
	// Ancestor is an encoded path, or nil.
	Ancestor      []byte
	Branches      []Branch
	Start, End    Cursor
	Offset, Limit int

	nodes       []node
	canonical   []Column
	cursorStart [cursorHeaderSize]byte
	arena       []byte
}

// Column is a part of a position.
type Column struct {
	index.Property
	// Projected columns are a part of the result, or of an aggregation.
	Projected bool
	rank      rank
}

// Branch is a conjunction of filters, and the scans that it intersects.
type Branch struct {
	// Columns match the plan's.
	Columns    []Constraint
	Equalities []Equality
	Scans      []Scan

	terms []term
}

// Constraint is what a branch asks of one column.
type Constraint struct {
	// Constant is the value, in the column's direction, to which an equality pins
	// it. Such a column is in the prefix of a scan. The others end every scan's rows.
	Constant []byte
	// Ranges hold the values that pass, in the column's direction and in order.
	Ranges []Range
	// The column's flags are those of column Slot in the rows of Scans[Scan].
	Scan, Slot int
}

// Range holds the byte strings in [Low, High).
type Range struct{ Low, High []byte }

// Contains reports whether value is in the range.
func (r Range) Contains(value []byte) bool {
	return bytes.Compare(r.Low, value) <= 0 && bytes.Compare(value, r.High) < 0
}

// Equality asks that a property have a value.
type Equality struct {
	Property string
	Value    []byte
	// Scanned is false if no scan sees to it, so that it is looked up for each row.
	Scanned bool
}

// Source is what a scan reads.
type Source uint8

const (
	Entities Source = iota
	Metadata
	ByKind
	ByProperty
	// ByPropertyBackwards has the rows of ByProperty with their values inverted.
	ByPropertyBackwards
	ByComposite
)

// Scan reads the rows that start with Prefix.
type Scan struct {
	Source Source
	Prefix []byte
	// Property is that of a built-in index, and Index that of ByComposite.
	Property string
	Index    *index.Composite
}

// MissingIndexError reports a query that the indexes cannot serve.
type MissingIndexError struct{ Recommended index.Definition }

func (e *MissingIndexError) Error() string {
	return "no matching index found; the query needs " + e.Recommended.String()
}

// Make plans a query. Its error is a status or a *MissingIndexError.
// The plan refers to the request, and lasts until the next call.
func (p *Plan) Make(request Request) error {
	p.Request, p.arena = request, p.arena[:0]
	if err := p.readOutline(); err != nil {
		return err
	}
	if err := p.expandFilter(); err != nil {
		return err
	}
	if err := p.chooseColumns(); err != nil {
		return err
	}
	if err := p.chooseIndexes(); err != nil {
		return err
	}
	p.boundColumns()
	return p.readCursors()
}

func (p *Plan) readOutline() error {
	q := p.Query
	switch {
	case q == nil:
		return refuse.Invalid("the query is missing")
	case q.FindNearest != nil:
		return refuse.Unsupported("find_nearest (vector search) is not supported")
	case len(q.Kind) > 1:
		return refuse.Invalid("a query can have one kind at most, and this has %d", len(q.Kind))
	case q.Offset < 0:
		return refuse.Invalid("offset %d is negative", q.Offset)
	case q.Limit.GetValue() < 0:
		return refuse.Invalid("limit %d is negative", q.Limit.Value)
	}
	p.Kind, p.Offset, p.Limit = "", int(q.Offset), math.MaxInt
	if q.Limit != nil {
		p.Limit = int(q.Limit.Value)
	}
	if len(q.Kind) == 0 {
		return nil
	}
	if p.Kind = q.Kind[0].GetName(); p.Kind == "" || len(p.Kind) > entity.MaxNameSize {
		return refuse.Invalid("the query's kind must have 1 to %d bytes, and has %d", entity.MaxNameSize, len(p.Kind))
	}
	return nil
}

// keysAlone reports whether the query's kind has no indexes, but only keys in ascending order.
func (p *Plan) keysAlone() bool {
	return p.Kind == "" || p.Kind == NamespaceKind || p.Kind == KindKind || p.Kind == PropertyKind
}

// refuseForKind reports a use of properties in a query of keys alone.
func (p *Plan) refuseForKind(what string) error {
	if p.Kind == "" {
		return refuse.Invalid("kind is required for %s", what)
	}
	return refuse.Invalid("%s allows only key filters and key order; an ordinary kind is required for %s", p.Kind, what)
}

// keep takes the arena, extended by a caller, and returns the extension.
func (p *Plan) keep(arena []byte) []byte {
	added := arena[len(p.arena):len(arena):len(arena)]
	p.arena = arena
	return added
}

// grow extends a slice by one element, whose own slices keep their memory.
func grow[T any](s *[]T) *T {
	if len(*s) < cap(*s) {
		*s = (*s)[:len(*s)+1]
	} else {
		var zero T
		*s = append(*s, zero)
	}
	return &(*s)[len(*s)-1]
}
