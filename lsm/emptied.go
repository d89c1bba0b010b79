package lsm

import (
	"bytes"
	"slices"
	"sort"

	"github.com/stele/stele/internal/base"
)

// emptySpans are ranges that a memtable has deleted and that have had no write
// since, in order and apart. A queue that is trimmed from its start each time
// would otherwise add a version to every earlier range, which is quadratic.
// Forgetting any part of them is safe.
type emptySpans []base.Span

const maxEmptySpans = 256

// noteDelete returns where the deletion of [start, end) needs to begin.
func (s *emptySpans) noteDelete(start, end []byte) []byte {
	if bytes.Compare(start, end) >= 0 {
		return end
	}
	if len(*s) > maxEmptySpans {
		*s = nil
	}
	spans, lower := *s, start
	from := sort.Search(len(spans), func(i int) bool { return bytes.Compare(spans[i].Upper, start) >= 0 })
	if from < len(spans) && bytes.Compare(spans[from].Lower, start) <= 0 {
		if lower, start = spans[from].Lower, spans[from].Upper; bytes.Compare(start, end) >= 0 {
			return end
		}
	}
	to := from
	for to < len(spans) && bytes.Compare(spans[to].Lower, end) < 0 {
		to++
	}
	*s = slices.Replace(spans, from, to, base.Span{Lower: lower, Upper: end}.Clone())
	return start
}

func (s *emptySpans) noteWrite(key []byte) {
	spans := *s
	i := sort.Search(len(spans), func(i int) bool { return bytes.Compare(spans[i].Upper, key) > 0 })
	if i == len(spans) {
		return
	}
	switch bytes.Compare(spans[i].Lower, key) {
	case 0:
		*s = slices.Delete(spans, i, i+1)
	case -1:
		spans[i].Upper = append(spans[i].Upper[:0], key...)
	}
}
