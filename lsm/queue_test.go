package lsm_test

import (
	"context"
	"encoding/binary"
	"testing"

	"github.com/stele/stele/internal/storetest"
	"github.com/stele/stele/lsm"
)

func queueKey(i int) []byte { return binary.BigEndian.AppendUint64(nil, uint64(i)) }

// The consumer always seeks from the very start, the worst that it can do. Without
// cleanups the average seek would pass half a million deleted keys.
func TestAQueueKeepsItsSeeksShortAndGivesItsSpaceBack(t *testing.T) {
	const (
		operations, window = 1_000_000, 100_000
		backlog, perSeek   = 1000, 500
		maxSkipped         = 8000    // by the average seek of a window
		maxHeld            = 4 << 20 // of the 110 MB that pass through
	)
	s := storetest.Create(t, "", lsm.Options{InMemory: true, InlineMaintenance: true})
	value := []byte(storetest.Text("task", 100))
	for i := range backlog {
		s.Must(s.Set(queueKey(i), value))
	}
	var skipped int64
	for head := 0; head < operations; {
		it, b := s.NewIter(lsm.IterOptions{}), s.NewBatch()
		for ok := it.First(); b.Len() < 2*perSeek; ok = it.Next() {
			if !ok || string(it.Key()) != string(queueKey(head)) {
				t.Fatalf("the head is %x, want %x: %v", it.Key(), queueKey(head), it.Err())
			}
			b.Delete(it.Key())
			b.Set(queueKey(head+backlog), value)
			head++
		}
		s.Must(it.Close())
		if s.Must(b.Commit()); head%window != 0 {
			continue
		}
		m := s.Metrics()
		average, held := (m.SkippedKeys-skipped)/(window/perSeek), m.TableBytes+m.PinnedBytes+m.MemtableBytes
		t.Logf("%d operations: %d keys skipped a seek, %d bytes held", head, average, held)
		if skipped = m.SkippedKeys; average == 0 || average > maxSkipped || held > maxHeld {
			t.Fatalf("%+v", m)
		}
	}
	for i := range backlog {
		s.Must(s.Delete(queueKey(operations + i)))
	}
	if s.Settle(); s.Metrics().TableBytes > 0 {
		t.Errorf("an empty queue holds %d bytes", s.Metrics().TableBytes)
	}
}

func TestAContextEndsASeekThroughDeletedKeys(t *testing.T) {
	s := newSimStore(t, nil)
	for i := range 1000 {
		s.Must(s.Delete(queueKey(i)))
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	it := s.NewIter(lsm.IterOptions{Context: ctx})
	it.First()
	if wantError(t, "the seek", it.Close(), context.Canceled); s.Metrics().SkippedKeys > 100 {
		t.Errorf("it went on for %d keys", s.Metrics().SkippedKeys)
	}
}
