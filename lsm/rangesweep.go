package lsm

import (
	"bytes"
	"slices"

	"github.com/stele/stele/internal/base"
)

// rangeSweep walks the deleted ranges of a rewriter's input in step with its
// keys, and writes out those that are still needed.
type rangeSweep struct {
	r *rewriter
	// current is a stretch of keys that the same deletes cover, and deletes are
	// their versions, newest first and only those that some reader tells apart.
	current base.Span
	deletes []Version
	byCover [][]Version
	// pending is output that the next stretch may still extend.
	pending        base.Span
	pendingDeletes []Version
}

func (s *rangeSweep) reset(r *rewriter) {
	s.r, s.pendingDeletes = r, s.pendingDeletes[:0]
	s.byCover = slices.Grow(s.byCover[:0], len(r.input.covers))[:len(r.input.covers)]
	s.current.Upper = append(s.current.Upper[:0], r.span.Lower...)
	s.enterNext()
}

// enterNext moves to the stretch that begins where the current one ends.
func (s *rangeSweep) enterNext() {
	lower := append(s.current.Lower[:0], s.current.Upper...)
	var upper base.Span
	s.deletes = s.deletes[:0]
	for i, c := range s.r.input.covers {
		if !c.known || !c.holds(lower, false) {
			s.r.fail(c.find(lower, base.MaxVersion, false))
			for s.byCover[i] = s.byCover[i][:0]; c.version > 0; c.older() {
				if s.byCover[i] = s.appendDistinct(s.byCover[i], c.version); c.version <= s.r.oldest {
					break
				}
			}
			s.r.fail(c.err())
		}
		for _, version := range s.byCover[i] {
			s.deletes = s.appendDistinct(s.deletes, version)
		}
		upper = upper.Intersect(base.Span{Upper: c.edge})
	}
	s.current = base.Span{Lower: lower, Upper: append(s.current.Upper[:0], upper.Upper...)}
}

func (s *rangeSweep) appendDistinct(newer []Version, version Version) []Version {
	if n := len(newer); n > 0 && s.r.readers.first(newer[n-1]) == s.r.readers.first(version) {
		return newer
	}
	return append(newer, version)
}

// deletesOf returns the deletes that cover key. Keys must ascend.
func (s *rangeSweep) deletesOf(key []byte) []Version {
	for !s.current.EndsAfter(key) && s.r.err == nil {
		s.keep(s.current)
		s.enterNext()
	}
	return s.deletes
}

// finish writes what lies below end, where empty means everything.
func (s *rangeSweep) finish(end []byte) {
	limit := base.Span{Upper: end}
	for len(s.current.Upper) > 0 && limit.EndsAfter(s.current.Upper) && s.r.err == nil {
		s.keep(s.current)
		s.enterNext()
	}
	s.keep(s.current.Intersect(limit))
	s.flush()
}

func (s *rangeSweep) keep(span base.Span) {
	deletes := s.deletes
	if n := len(deletes); n > 0 && s.r.isBase && deletes[n-1] <= s.r.oldest {
		deletes = deletes[:n-1]
	}
	if len(deletes) == 0 || span.IsEmpty() {
		return
	}
	if !slices.Equal(deletes, s.pendingDeletes) || !bytes.Equal(s.pending.Upper, span.Lower) {
		s.flush()
		s.pending.Lower = append(s.pending.Lower[:0], span.Lower...)
		s.pendingDeletes = append(s.pendingDeletes, deletes...)
	}
	s.pending.Upper = append(s.pending.Upper[:0], span.Upper...)
}

func (s *rangeSweep) flush() {
	if len(s.pendingDeletes) > 0 {
		s.r.fail(s.r.out.addRange(s.pending, s.pendingDeletes))
		s.pendingDeletes = s.pendingDeletes[:0]
	}
}
