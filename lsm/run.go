package lsm

import (
	"bytes"
	"slices"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/manifest"
)

// run is a manifest.Run with its files.
type run struct {
	*manifest.Run
	slices     []slice
	uppers     base.KeyIndex
	hasRanges  bool
	newest     Version
	historyEnd Version // reads from this version on need no history section
	size       int64   // large values included
	keys       int64
}

type slice struct {
	*manifest.Slice
	table *tableFile
}

// isTrimmed reports whether the table may hold keys outside the bounds.
func (s *slice) isTrimmed() bool { return s.Share < 1 }

func newRun(state *manifest.Run, table func(*manifest.Table) *tableFile) *run {
	r := &run{Run: state, slices: make([]slice, len(state.Slices))}
	uppers := make([][]byte, len(state.Slices))
	for i := range state.Slices {
		s := &state.Slices[i]
		r.slices[i], uppers[i] = slice{Slice: s, table: table(s.Table)}, s.Upper
		r.hasRanges, r.newest = r.hasRanges || s.Table.Ranges > 0, max(r.newest, s.Table.MaxVersion)
		if s.Table.History > 0 {
			r.historyEnd = max(r.historyEnd, s.Table.MaxVersion)
		}
		r.size += s.Scale(s.Table.TotalSize())
		r.keys += s.Scale(s.Table.Keys)
	}
	r.uppers = base.NewKeyIndex(uppers)
	return r
}

func (r *run) usesFile(name string) bool {
	return slices.ContainsFunc(r.slices, func(s slice) bool {
		return s.table.name == name || slices.ContainsFunc(s.table.values, func(f *valueFile) bool { return f.name == name })
	})
}

// sliceOf returns the slice whose bounds hold key, or nil, and how many slices lie below key.
func (r *run) sliceOf(key []byte) (s *slice, below int) {
	i := r.uppers.FirstAbove(key)
	if i < len(r.slices) && bytes.Compare(key, r.slices[i].Lower) >= 0 {
		return &r.slices[i], i
	}
	return nil, i
}

// spanBefore returns the keys between slice i and the one before it. Either may be missing.
func (r *run) spanBefore(i int) (span base.Span) {
	if i > 0 {
		span.Lower = r.slices[i-1].Upper
	}
	if i < len(r.slices) {
		span.Upper = r.slices[i].Lower
	}
	return span
}

// within returns the slices that overlap span.
func (r *run) within(span base.Span) []slice {
	from := r.uppers.FirstAbove(span.Lower)
	to := from
	for to < len(r.slices) && span.EndsAfter(r.slices[to].Lower) {
		to++
	}
	return r.slices[from:to]
}
