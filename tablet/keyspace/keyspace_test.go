package keyspace_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/stele/stele/lsm"
	"github.com/stele/stele/tablet/keyspace"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T) (*lsm.DB, *keyspace.Directory) {
	db, err := lsm.Open("", lsm.Options{InMemory: true, MemtableSize: 16 << 10, CacheSize: 1 << 20, BlockSize: 256})
	check(t, err)
	dir, _, err := keyspace.Open(db, "test", keyspace.Options{SplitSize: 4 << 10})
	check(t, err)
	t.Cleanup(func() {
		dir.Close()
		check(t, db.Close())
	})
	return db, dir
}

func count(t *testing.T, table *keyspace.Table) (keys int) {
	for lower := []byte{}; lower != nil; {
		it, rest, err := table.Head(lower, nil)
		check(t, err)
		for ok := it.First(); ok; ok = it.Next() {
			keys++
		}
		check(t, it.Close())
		lower = rest
	}
	return keys
}

func TestBatchesSpanTablesWhileTheySplit(t *testing.T) {
	_, dir := open(t)
	a, err := dir.Create(1, "", nil, nil)
	check(t, err)
	b, err := dir.Create(2, "", nil, [][]byte{[]byte("5")})
	check(t, err)
	const writers, each = 4, 1000
	var group sync.WaitGroup
	for writer := range writers {
		group.Go(func() {
			for i := range each {
				key := fmt.Appendf(nil, "%d-%d", i*7919%each, writer)
				err := dir.Write(t.Context(), func(batch *keyspace.Batch) {
					batch.Set(a, key, key)
					batch.Set(b, key, nil)
				})
				if found, hasErr := a.Has(key); err != nil || hasErr != nil || !found {
					t.Errorf("%s: %v, %v, found %v", key, err, hasErr, found)
				}
			}
		})
	}
	group.Wait()
	if count(t, a) != writers*each || count(t, b) != writers*each || len(a.Tablets()) < 2 {
		t.Errorf("the tables have %d and %d keys, the first in %d tablets", count(t, a), count(t, b), len(a.Tablets()))
	}
	check(t, b.Drop())
	err = dir.Write(t.Context(), func(batch *keyspace.Batch) {
		batch.DeleteRange(a, []byte("0"), []byte("z"))
		batch.Set(b, []byte("k"), nil)
	})
	if !errors.Is(err, keyspace.ErrDropped) || count(t, a) != writers*each {
		t.Errorf("a batch with a dropped table gave %v and left %d keys", err, count(t, a))
	}
}

func TestGapIsReportedAsDamage(t *testing.T) {
	db, dir := open(t)
	_, err := dir.Create(1, "", nil, [][]byte{[]byte("a"), []byte("b")})
	check(t, err)
	middle, err := db.Tree("test/1/2")
	check(t, err)
	check(t, db.DropTrees(middle))
	if _, _, err := keyspace.Open(db, "test", keyspace.Options{}); !errors.Is(err, lsm.ErrCorrupt) {
		t.Errorf("got %v", err)
	}
}

// A wrong wait shows as a deadlock.
func TestLocksWaitOnlyForConflicts(t *testing.T) {
	_, dir := open(t)
	table, err := dir.Create(1, "", nil, nil)
	check(t, err)
	var locks keyspace.Locks
	key := func(i int) []byte { return fmt.Append(nil, i) }
	lock := func(claims ...keyspace.Claim) []keyspace.Claim {
		held, err := locks.Lock(t.Context(), claims)
		if err != nil {
			t.Error(err)
		}
		return held
	}
	held := lock(keyspace.Shared(table, key(0)), keyspace.Shared(table, key(1)), keyspace.Exclusive(table, key(1)))
	locks.Unlock(lock(keyspace.Shared(table, key(0))))

	// A wait that is given up lets go of the claims before it.
	canceled, cancel := context.WithCancel(t.Context())
	cancel()
	var claims []keyspace.Claim
	for i := 1; i < 100; i++ {
		claims = append(claims, keyspace.Shared(table, key(i)))
	}
	if _, err := locks.Lock(canceled, claims); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	for i := 2; i < 10_000; i++ {
		locks.Unlock(lock(keyspace.Exclusive(table, key(i))))
	}
	locks.Unlock(held)

	total := 0
	var group sync.WaitGroup
	for worker := range 4 {
		group.Go(func() {
			for range 2000 {
				held := lock(keyspace.Exclusive(table, key(worker%2)), keyspace.Shared(table, key(1-worker%2)))
				total++
				locks.Unlock(held)
			}
		})
	}
	group.Wait()
	if total != 8000 {
		t.Errorf("counted %d", total)
	}
}
