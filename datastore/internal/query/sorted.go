package query

import (
	"bytes"
	"slices"

	"github.com/stele/stele/datastore/internal/index"
)

// SortedRows is index rows in memory. Sort them after the last Add, and before any Scan.
type SortedRows []sortedRow

type sortedRow struct{ key, value []byte }

// Add copies a row.
func (s *SortedRows) Add(row *index.Row) {
	*s = append(*s, sortedRow{bytes.Clone(row.Key), bytes.Clone(row.Value)})
}

// Sort puts the rows in order of key.
func (s SortedRows) Sort() {
	slices.SortFunc(s, func(a, b sortedRow) int { return bytes.Compare(a.key, b.key) })
}

// Scan opens the rows in [lower, upper).
func (s SortedRows) Scan(lower, upper []byte) Iterator {
	rest := s[s.search(lower):]
	return &sortedIter{rows: rest[:rest.search(upper)]}
}

// search returns the place of the first row from key on.
func (s SortedRows) search(key []byte) int {
	at, _ := slices.BinarySearchFunc(s, key, func(r sortedRow, key []byte) int { return bytes.Compare(r.key, key) })
	return at
}

type sortedIter struct {
	rows SortedRows
	at   int
}

func (it *sortedIter) moveTo(at int) bool {
	it.at = at
	return 0 <= at && at < len(it.rows)
}

func (it *sortedIter) SeekGE(key []byte) bool { return it.moveTo(it.rows.search(key)) }
func (it *sortedIter) SeekLT(key []byte) bool { return it.moveTo(it.rows.search(key) - 1) }
func (it *sortedIter) Next() bool             { return it.moveTo(it.at + 1) }
func (it *sortedIter) Prev() bool             { return it.moveTo(it.at - 1) }
func (it *sortedIter) Key() []byte            { return it.rows[it.at].key }
func (it *sortedIter) Value() []byte          { return it.rows[it.at].value }
func (it *sortedIter) Close() error           { return nil }
