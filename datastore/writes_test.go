package datastore_test

import (
	"runtime"
	"strings"
	"testing"
)

// Every index row repeats the key, so a legal entity can have over 100 MB of them.
func TestACommitHoldsFewCopiesOfItsIndexRows(t *testing.T) {
	const values, nameSize = 2000, 1450
	name := strings.Repeat("x", nameSize)
	w := newWorld(t)
	w.write(upsert(key("K", 1)))
	// A refusal comes after the rows are made and before the simulated disk, which is on the heap too.
	large, failing := upsert(key(name, name, name, name), "a", numbers(values)), update(key("~", 1))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := w.commit(nil, large, failing)
	runtime.ReadMemStats(&after)
	if copies := float64(after.TotalAlloc-before.TotalAlloc) / (values * 5 * nameSize); err == nil || copies < 0.9 || copies > 1.5 {
		t.Errorf("the commit allocated %.1f times its rows, and returned %v", copies, err)
	}
}
