// Package span computes with what is known of a SQL value: a range that encloses
// it, and whether it may be NULL or NaN. Every result encloses what DuckDB gives.
package span

import (
	"math"

	"github.com/stele/stele/colmeta/stats"
)

// Value is a point in the order of a type.
//
// An exact number is N unscaled, a float has its stats.FloatKey in N, and a date or
// time has nanoseconds there. Text is S, and an N of -1 or 1 puts it just before or
// after S, so that every value has neighbours and every range can be closed.
type Value struct {
	N Int
	S string
}

// Bottom and Top are the ends of every type, and stand for unknown bounds.
var (
	Bottom = Value{N: Int{math.MinInt64, 0}}
	Top    = Value{N: Int{math.MaxInt64, math.MaxUint64}}
)

// Number returns the value whose N is n.
func Number(n int64) Value { return Value{N: IntOf(n)} }

// Float returns the value of a float that is not NaN.
func Float(f float64) Value { return Number(stats.FloatKey(f)) }

// Float returns the float that v stands for.
func (v Value) Float() float64 {
	const infinity = 0x7ff << 52
	switch {
	case !v.N.Less(IntOf(infinity)):
		return math.Inf(1)
	case v.N.Less(IntOf(-infinity)):
		return math.Inf(-1)
	}
	return stats.KeyFloat(int64(v.N.Lo))
}

// Stored returns a value of a column of type t, in the column's own unit, or the given value if v is unknown.
func Stored(v stats.Value, t *stats.Type, unknown Value) Value {
	switch {
	case !v.Known():
		return unknown
	case t.HoldsBytes():
		return Value{S: v.Bytes()}
	case t.Kind == stats.Float:
		return Float(v.Float())
	}
	hi, lo := v.Int128()
	return Value{N: Int{hi, lo}}
}

// Stored is the inverse of the function Stored.
func (v Value) Stored(t *stats.Type) stats.Value {
	switch {
	case t.HoldsBytes():
		return stats.BytesValue(v.S)
	case t.Kind == stats.Float:
		return stats.FloatValue(v.Float())
	}
	return stats.Int128Value(v.N.Hi, v.N.Lo)
}

// Storable returns a range that encloses the stored values of a type.
func Storable(t stats.Type) Range {
	switch {
	case !t.Ordered() || t.HoldsBytes() || t.Wide():
		return Everything
	case t.Kind == stats.Float:
		return floats(math.Inf(-1), math.Inf(1))
	case t.Kind == stats.Uint:
		return Range{Hi: Value{N: Int{Lo: math.MaxUint64}}}
	case t.Kind == stats.Int && t.Bits < 64:
		return between(math.MinInt32, math.MaxInt32)
	}
	return between(math.MinInt64, math.MaxInt64)
}

// Open reports whether v is Bottom or Top.
func (v Value) Open() bool { return v.N == Top.N || v.N == Bottom.N }

// Less reports whether v < w.
func (v Value) Less(w Value) bool {
	if v.S != w.S && v.N != Top.N && w.N != Top.N {
		return v.S < w.S
	}
	return v.N.Less(w.N)
}

// Step returns the value n places on. An open end stays where it is.
func (v Value) Step(n int64) Value {
	if !v.Open() {
		v.N = v.N.Plus(n)
	}
	return v
}

// Range is the values from Lo to Hi, both included.
type Range struct{ Lo, Hi Value }

// Everything is the range of all values.
var Everything = Range{Bottom, Top}

// Point returns the range of v alone.
func Point(v Value) Range { return Range{v, v} }

func between(lo, hi int64) Range { return Range{Number(lo), Number(hi)} }

// IsPoint reports whether r is one value.
func (r Range) IsPoint() bool { return r.Lo == r.Hi && !r.Lo.Open() }

// Bounded reports whether both ends are known.
func (r Range) Bounded() bool { return !r.Lo.Open() && !r.Hi.Open() }

// Overlaps reports whether the ranges share a value.
func (r Range) Overlaps(s Range) bool { return !r.Hi.Less(s.Lo) && !s.Hi.Less(r.Lo) }

// Encloses reports whether every value of s is in r.
func (r Range) Encloses(s Range) bool { return !s.Lo.Less(r.Lo) && !r.Hi.Less(s.Hi) }

// hull returns the least range that encloses both.
func (r Range) hull(s Range) Range {
	if s.Lo.Less(r.Lo) {
		r.Lo = s.Lo
	}
	if r.Hi.Less(s.Hi) {
		r.Hi = s.Hi
	}
	return r
}

// Span is what an expression may be in the rows of a block.
type Span struct {
	Range           // means nothing without Some
	Some, NaN, Null bool
}

// The spans that need no range.
var (
	Unknown  = Span{Everything, true, true, true}
	OnlyNull = Span{Null: true}
	OnlyNaN  = Span{NaN: true}
)

// Of returns the span of the values in r.
func Of(r Range) Span { return Span{Range: r, Some: true} }

// Single returns the one value that s can be, if there is one.
func (s Span) Single() (Value, bool) { return s.Lo, s.Some && !s.NaN && !s.Null && s.IsPoint() }

// Union returns a span that encloses both.
func (s Span) Union(t Span) Span {
	if !s.Some {
		s.Range = t.Range
	} else if t.Some {
		s.Range = s.hull(t.Range)
	}
	return Span{s.Range, s.Some || t.Some, s.NaN || t.NaN, s.Null || t.Null}
}

// Map is a function that keeps NULL and NaN as they are. It returns a range that
// encloses its results on a range of values, or false if it may fail on one.
type Map func(Range) (Range, bool)

// Apply maps a span.
func (m Map) Apply(s Span) Span {
	if s.Some {
		var ok bool
		if s.Range, ok = m(s.Range); !ok {
			return Unknown
		}
	}
	return s
}

// Then returns the map that applies m and then next.
func (m Map) Then(next Map) Map {
	return func(r Range) (Range, bool) {
		if r, ok := m(r); ok {
			return next(r)
		}
		return r, false
	}
}

// Identity is the Map that changes nothing.
func Identity(r Range) (Range, bool) { return r, true }

// rising makes a Map of a function that never decreases.
func rising(f func(Value) (Value, bool)) Map {
	return func(r Range) (Range, bool) {
		if !r.Bounded() {
			return r, false
		}
		lo, loOK := f(r.Lo)
		hi, hiOK := f(r.Hi)
		return Range{lo, hi}, loOK && hiOK
	}
}

// Pointwise makes a Map of a function that can be computed only on single values.
func Pointwise(f func(Value) (Value, bool)) Map {
	return func(r Range) (Range, bool) {
		if !r.IsPoint() {
			return r, false
		}
		v, ok := f(r.Lo)
		return Point(v), ok
	}
}

// Operator is a Map of two arguments.
type Operator func(a, b Range) (Range, bool)

// Apply combines two spans.
func (op Operator) Apply(a, b Span) Span {
	s := Span{Some: a.Some && b.Some, NaN: a.NaN && (b.Some || b.NaN) || b.NaN && a.Some, Null: a.Null || b.Null}
	if s.Some {
		var ok bool
		if s.Range, ok = op(a.Range, b.Range); !ok {
			return Unknown
		}
	}
	return s
}

// Extreme returns the greater or the lesser of two spans. NULL is ignored, as GREATEST does.
func Extreme(a, b Span, greater bool) Span {
	s := a.Union(b)
	s.Null = a.Null && b.Null
	for _, side := range [...]*Span{&a, &b} {
		switch {
		case !side.Some || side.Null || side.NaN:
		case greater && s.Lo.Less(side.Lo):
			s.Lo = side.Lo
		case !greater && side.Hi.Less(s.Hi):
			s.Hi = side.Hi
		}
	}
	return s
}
