package storetest

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"github.com/stele/stele/internal/lsmtest"
	"github.com/stele/stele/lsm"
)

// Past is what the trees that keep history held at a version.
type Past struct {
	Version  lsm.Version
	Contents Contents
}

// Text returns size characters that depend on label, and compress a little.
func Text(label string, size int) string {
	digest := fmt.Sprintf("%x", sha256.Sum256([]byte(label)))
	return strings.Repeat(digest, size/len(digest)+1)[:size]
}

// FillSample gives a new store several runs, all three sections of a table, large
// values, merge operands, a split and a clone. Everything is flushed.
func (s *Store) FillSample() Past {
	s.t.Helper()
	s.Add(lsm.TreeSpec{Name: "rows", Kind: lsmtest.RowKind, Settings: []byte("sample"), History: time.Hour})
	key := func(i int) string { return fmt.Sprintf("key%03d", i) }
	cell := func(i int) string { return fmt.Sprintf("row%02d/%d", i/2, i%2) }
	for i := range 120 {
		s.Put("", key(i), Text(key(i), 8+i%17))
		s.Put("rows", cell(i), Text(cell(i), 12+i%10/9*LargeValueSize))
	}
	past := Past{Version: s.Metrics().Version, Contents: s.Want.Clone()}
	s.Put("rows", cell(20), "newer")
	s.RemoveRange("rows", "row12/", "row13/")
	s.Settle()

	s.Put("", key(7), Text("large", 2*LargeValueSize))
	s.Put("", key(50), "overwritten")
	s.Remove("", key(60))
	s.RemoveRange("", key(70), key(73))
	s.Append("rows", cell(9), "+operand")
	s.Append("rows", cell(30), "+one")
	s.Append("rows", cell(30), "+two")
	s.Remove("rows", cell(41))
	s.Split("rows", "row56/", "left", "right")
	s.Copy("left", "clone")
	s.Settle()

	whole := past.Contents["rows"]
	past.Contents = Contents{"left": {}, "right": {}}
	for key, value := range whole {
		past.Contents[map[bool]string{true: "left", false: "right"}[key < "row56/"]][key] = value
	}
	return past
}

// LogSample adds synced commits of each kind to the sample, and flushes nothing.
func (s *Store) LogSample() {
	s.t.Helper()
	s.Put("", "key050", "logged")
	s.Put("right", "row70/0", Text("logged", 2*LargeValueSize))
	s.Append("left", "row15/0", "+logged")
	s.Remove("clone", "row01/0")
	s.RemoveRange("", "key100", "key105")
	s.Put("", "last", "commit")
}
