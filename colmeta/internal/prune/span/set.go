package span

import (
	"slices"
	"sort"
)

// Set is a union of ranges. They are in order, and no two touch.
type Set []Range

// NewSet returns the union of ranges, whose memory it takes. A range that ends before it starts is empty.
func NewSet(ranges []Range) Set {
	slices.SortFunc(ranges, func(a, b Range) int {
		switch {
		case a.Lo.Less(b.Lo):
			return -1
		case a.Lo == b.Lo:
			return 0
		}
		return 1
	})
	set := Set(ranges[:0])
	for _, r := range ranges {
		switch last := len(set) - 1; {
		case r.Hi.Less(r.Lo):
		case last >= 0 && !set[last].Hi.Step(1).Less(r.Lo):
			set[last] = set[last].hull(r)
		default:
			set = append(set, r)
		}
	}
	return set
}

// Complement returns the values that are not in s.
func (s Set) Complement() Set {
	var gaps Set
	from := Bottom
	for _, r := range s {
		if from.Less(r.Lo) {
			gaps = append(gaps, Range{from, r.Lo.Step(-1)})
		}
		if from = r.Hi.Step(1); r.Hi == Top {
			return gaps
		}
	}
	return append(gaps, Range{from, Top})
}

// Within returns the ranges of s that overlap r.
func (s Set) Within(r Range) Set {
	s = s[sort.Search(len(s), func(i int) bool { return !s[i].Hi.Less(r.Lo) }):]
	return s[:sort.Search(len(s), func(i int) bool { return r.Hi.Less(s[i].Lo) })]
}

// Clip returns s without the ranges outside limits. One that reaches a limit becomes open.
func (s Set) Clip(limits Range) Set {
	s = slices.Clone(s.Within(limits))
	if len(s) > 0 && s[0].Lo.Less(limits.Lo) {
		s[0].Lo = Bottom
	}
	if last := len(s) - 1; last >= 0 && limits.Hi.Less(s[last].Hi) {
		s[last].Hi = Top
	}
	return s
}

// Overlaps reports whether some value of r is in s.
func (s Set) Overlaps(r Range) bool { return len(s.Within(r)) > 0 }

// Encloses reports whether every value of r is in s.
func (s Set) Encloses(r Range) bool {
	near := s.Within(r)
	return len(near) == 1 && near[0].Encloses(r)
}

// Preimage returns a set that holds every number which m takes into s, or on which m
// fails. It is tight if m is monotonic. It reports false if m fails on zero.
//
// It only ever maps ranges forward, and leaves out those whose results miss s.
func (s Set) Preimage(m Map) (Set, bool) {
	works := func(r Range) bool {
		r, ok := m(r)
		return ok && r.Bounded()
	}
	if !works(Range{}) {
		return nil, false
	}
	far := Value{N: Int{Hi: 1<<62 - 1}}
	domain := Range{
		Lo: lastWhere(Value{}, Value{N: far.N.neg()}, func(v Value) bool { return works(Range{Lo: v}) }),
		Hi: lastWhere(Value{}, far, func(v Value) bool { return works(Range{Hi: v}) }),
	}
	ranges := Set{domain}.Complement()
	for _, target := range s {
		misses := func(r Range) bool {
			r, ok := m(r)
			return ok && !r.Overlaps(target)
		}
		before, after := domain.Lo.Step(-1), domain.Hi.Step(1)
		ranges = append(ranges, Range{
			Lo: lastWhere(before, after, func(v Value) bool { return misses(Range{domain.Lo, v}) }).Step(1),
			Hi: lastWhere(after, before, func(v Value) bool { return misses(Range{v, domain.Hi}) }).Step(-1),
		})
	}
	return NewSet(ranges), true
}

// lastWhere bisects from good towards bad, and returns good or a number for which holds was true.
func lastWhere(good, bad Value, holds func(Value) bool) Value {
	for {
		sum, _ := good.N.Add(bad.N)
		middle := Value{N: Int{sum.Hi >> 1, uint64(sum.Hi)<<63 | sum.Lo>>1}}
		switch {
		case middle == good || middle == bad:
			return good
		case holds(middle):
			good = middle
		default:
			bad = middle
		}
	}
}
