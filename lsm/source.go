package lsm

import (
	"bytes"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/memtable"
	"github.com/stele/stele/sstable"
)

// scope is what the sources of one merger have in common.
type scope struct {
	span base.Span // slices outside it are not opened
	at   Version   // history that this version does not need is not opened
	// With filtered set, only the prefix that has this hash is wanted.
	hash     uint64
	filtered bool
	// rewriting marks a compaction, which must not displace what readers have cached.
	rewriting bool
	err       error // the first failure of any source
}

// source walks the keys of one memtable, or of one section of a run.
type source struct {
	entry *base.Entry
	rank  int  // lower is newer
	tied  bool // the merger's next source is on the same key

	run   *run // nil for a memtable
	slice *slice
	table sstable.Iter
	// unread is the keys left in a table that a compaction reads from its start.
	unread int64

	scope   *scope
	section sstable.Section
	index   int   // of slice
	place   int64 // in table, of the current key's newest version; kept only going backward
	memory  memtable.Iter
}

func (s *source) tableFile() *tableFile {
	if s.run == nil {
		return nil
	}
	return s.slice.table
}

func (s *source) seek(key []byte, backward bool) bool {
	return backward && s.seekLT(key) || !backward && s.seekGE(key)
}

// skipTo is a seek that must get further.
func (s *source) skipTo(key []byte, backward bool) bool {
	slice, from := s.slice, s.table.Place()
	ok := s.seek(key, backward)
	return ok && (s.run == nil || s.slice != slice || s.hasPassed(from, backward))
}

// hasPassed fails the source unless its table is beyond a place. Keys that are
// out of order could otherwise make a scan endless.
func (s *source) hasPassed(from int64, backward bool) bool {
	if s.place = s.table.Place(); s.place == from || s.place < from != backward {
		s.scope.err = &CorruptError{File: s.slice.table.name, Reason: "the keys are out of order"}
	}
	return s.scope.err == nil
}

func (s *source) seekGE(key []byte) bool {
	if s.run == nil {
		return s.memory.SeekGE(key)
	}
	return s.forwardFrom(s.run.uppers.FirstAbove(key), key)
}

// seekLT takes an empty key for the end of all keys.
func (s *source) seekLT(key []byte) bool {
	switch {
	case s.run == nil && len(key) == 0:
		return s.memory.Last()
	case s.run == nil:
		return s.memory.SeekLT(key)
	case len(key) == 0:
		return s.backwardFrom(len(s.run.slices)-1, nil)
	default:
		return s.backwardFrom(min(s.run.uppers.FirstAtOrAbove(key), len(s.run.slices)-1), key)
	}
}

func (s *source) next() bool {
	if s.run == nil {
		return s.memory.Next()
	}
	if s.unread--; s.table.Next() && (!s.slice.isTrimmed() || s.slice.EndsAfter(s.entry.Key)) {
		return true
	}
	if s.healthy() && s.unread > 0 {
		s.scope.err = &CorruptError{File: s.slice.table.name, Reason: "the table has fewer keys than it says"}
	}
	return s.forwardFrom(s.index+1, nil)
}

func (s *source) prev() bool {
	if s.run == nil {
		return s.memory.Prev()
	}
	if s.table.Prev() && (!s.slice.isTrimmed() || s.slice.Contains(s.entry.Key)) {
		return s.hasPassed(s.place, true)
	}
	return s.healthy() && s.backwardFrom(s.index-1, nil)
}

func (s *source) older() bool {
	if s.run == nil {
		return s.memory.Older()
	}
	ok := s.table.Older()
	return s.healthy() && ok
}

func (s *source) healthy() bool {
	if s.scope.err == nil {
		s.scope.err = s.table.Err()
	}
	return s.scope.err == nil
}

func (s *source) forwardFrom(i int, key []byte) bool {
	for ; i < len(s.run.slices) && s.scope.err == nil && s.scope.span.EndsAfter(s.run.slices[i].Lower); i++ {
		if !s.open(i) {
			continue
		}
		from := key
		if s.unread = 0; bytes.Compare(key, s.slice.Lower) <= 0 {
			if from = s.slice.Lower; s.scope.rewriting && !s.slice.isTrimmed() {
				s.unread = s.slice.table.reader.Load().Stats(s.section).Keys
			}
		}
		if s.table.SeekGE(from) && (!s.slice.isTrimmed() || s.slice.EndsAfter(s.entry.Key)) {
			return true
		}
		s.healthy()
	}
	return false
}

func (s *source) backwardFrom(i int, key []byte) bool {
	for ; i >= 0 && s.scope.err == nil && s.run.slices[i].EndsAfter(s.scope.span.Lower); i-- {
		if len(key) > 0 && bytes.Compare(key, s.run.slices[i].Lower) <= 0 || !s.open(i) {
			continue
		}
		below := s.slice.Upper
		if len(key) > 0 && s.slice.EndsAfter(key) {
			below = key
		}
		if s.table.SeekLT(below) && s.slice.Contains(s.entry.Key) {
			s.place = s.table.Place()
			return true
		}
		s.healthy()
	}
	return false
}

// open turns to slice i, unless that has nothing for the scope.
func (s *source) open(i int) bool {
	next := &s.run.slices[i]
	if next == s.slice {
		return true
	}
	if s.section == sstable.History && (next.table.History == 0 || s.scope.at >= next.table.MaxVersion && !s.scope.rewriting) {
		return false
	}
	reader, err := next.table.open()
	wanted := err == nil
	if wanted && s.scope.filtered {
		wanted, err = reader.MayContain(s.scope.hash)
	}
	if s.scope.err = err; wanted {
		s.slice, s.index = next, i
		s.table.Open(reader, s.section)
		s.table.OnePass = s.scope.rewriting
	}
	return wanted
}
