// Package rowset reduces the keys and ranges of a request to sorted spans that
// do not overlap.
package rowset

import (
	"bytes"
	"slices"
	"sort"

	"cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/tablet/internal/cell"
)

// Span holds the byte strings in [Start, End). A nil End means no bound.
type Span struct{ Start, End []byte }

// After returns the least string above s.
func After(s []byte) []byte { return append(slices.Clip(s), 0) }

// Only returns the span that holds s alone.
func Only(s []byte) Span { return Span{Start: s, End: After(s)} }

// Single reports whether the span holds Start alone.
func (s Span) Single() bool {
	n := len(s.Start)
	return len(s.End) == n+1 && s.End[n] == 0 && bytes.Equal(s.End[:n], s.Start)
}

// Contains reports whether key lies in the span.
func (s Span) Contains(key []byte) bool { return bytes.Compare(s.Start, key) <= 0 && s.endsAfter(key) }

func (s Span) endsAfter(key []byte) bool { return s.End == nil || bytes.Compare(key, s.End) < 0 }

// Set is a sorted list of spans that do not overlap.
type Set []Span

// From returns the spans that end after key.
func (set Set) From(key []byte) Set {
	return set[sort.Search(len(set), func(i int) bool { return set[i].endsAfter(key) }):]
}

// Within returns, in memory of its own, the part of the set that lies in span.
func (set Set) Within(span Span) Set { return set.From(span.Start).Intersect(Set{span}) }

// DropBelow removes the strings below key, in place.
func (set Set) DropBelow(key []byte) Set {
	if set = set.From(key); len(set) > 0 && bytes.Compare(set[0].Start, key) < 0 {
		set[0].Start = key
	}
	return set
}

// DropFrom removes key and the strings above it, in place.
func (set Set) DropFrom(key []byte) Set {
	set = set[:sort.Search(len(set), func(i int) bool { return bytes.Compare(set[i].Start, key) >= 0 })]
	if n := len(set); n > 0 && set[n-1].endsAfter(key) {
		set[n-1].End = key
	}
	return set
}

// Request is the reverse of Parse, for a set that is not empty.
func (set Set) Request() *bigtablepb.RowSet {
	rows := &bigtablepb.RowSet{}
	for _, span := range set {
		if span.Single() && CheckKey(span.Start) == nil {
			rows.RowKeys = append(rows.RowKeys, span.Start)
			continue
		}
		rows.RowRanges = append(rows.RowRanges, &bigtablepb.RowRange{
			StartKey: &bigtablepb.RowRange_StartKeyClosed{StartKeyClosed: span.Start},
			EndKey:   &bigtablepb.RowRange_EndKeyOpen{EndKeyOpen: span.End},
		})
	}
	return rows
}

// Intersect returns what both sets hold.
func (set Set) Intersect(other Set) Set {
	var both Set
	for len(set) > 0 && len(other) > 0 {
		if other[0].End != nil && set[0].endsAfter(other[0].End) {
			set, other = other, set
		}
		span := set[0] // it ends no later than other[0]
		if bytes.Compare(other[0].Start, span.Start) > 0 {
			span.Start = other[0].Start
		}
		if span.endsAfter(span.Start) {
			both = append(both, span)
		}
		set = set[1:]
	}
	return both
}

// CheckKey refuses what cannot be a row key.
func CheckKey(key []byte) error {
	switch {
	case len(key) == 0:
		return refuse.Invalid("a row key may not be empty")
	case len(key) > cell.MaxRowKeySize:
		return refuse.Invalid("row key of %d bytes is over the limit of %d", len(key), cell.MaxRowKeySize)
	}
	return nil
}

// Parse returns the union of a request's keys and ranges; none means every row.
func Parse(rows *bigtablepb.RowSet) (Set, error) {
	spans := make(Set, 0, max(len(rows.GetRowKeys())+len(rows.GetRowRanges()), 1))
	for _, key := range rows.GetRowKeys() {
		if err := CheckKey(key); err != nil {
			return nil, err
		}
		spans = append(spans, Only(key))
	}
	for _, r := range rows.GetRowRanges() {
		span, err := ParseRange(r)
		if err != nil {
			return nil, err
		}
		spans = append(spans, span)
	}
	if len(spans) == 0 {
		return append(spans, Span{}), nil
	}
	slices.SortFunc(spans, func(a, b Span) int { return bytes.Compare(a.Start, b.Start) })
	set := spans[:1]
	for _, span := range spans[1:] {
		switch last := &set[len(set)-1]; {
		case !last.endsAfter(span.Start):
			set = append(set, span)
		case last.End != nil && span.endsAfter(last.End):
			last.End = span.End
		}
	}
	return slices.DeleteFunc(set, func(s Span) bool { return !s.endsAfter(s.Start) }), nil
}

// ParseRange returns the span of one range. An empty end means no bound.
func ParseRange(r *bigtablepb.RowRange) (Span, error) {
	span := Span{Start: r.GetStartKeyClosed()}
	if open := r.GetStartKeyOpen(); len(open) > 0 {
		span.Start = After(open)
	}
	if open := r.GetEndKeyOpen(); len(open) > 0 {
		span.End = open
	} else if closed := r.GetEndKeyClosed(); len(closed) > 0 {
		span.End = After(closed)
	}
	// (k, k+0x00) holds no row, yet its start is before its end.
	startsBefore := len(r.GetStartKeyOpen()) > 0 && bytes.Equal(span.Start, r.GetEndKeyOpen())
	if !span.endsAfter(span.Start) && !startsBefore {
		return Span{}, refuse.Invalid("row range must start before its end key, got %.200q", r)
	}
	return Span{Start: shorten(span.Start), End: shorten(span.End)}, nil
}

// shorten cuts a bound to a length that still tells it from every row key.
func shorten(bound []byte) []byte { return bound[:min(len(bound), cell.MaxRowKeySize+1)] }

// Keys returns the span's bounds among the engine's keys; nil means no bound.
func (s Span) Keys() (lower, upper []byte) {
	if len(s.Start) > 0 {
		lower = cell.AppendRow(nil, s.Start)
	}
	if s.End != nil {
		upper = cell.AppendRow(nil, s.End)
	}
	return lower, upper
}
