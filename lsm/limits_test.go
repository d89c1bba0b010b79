package lsm_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"testing"

	"github.com/stele/stele/internal/storetest"
	"github.com/stele/stele/internal/vfs"
	"github.com/stele/stele/internal/vfs/simdisk"
	"github.com/stele/stele/lsm"
)

func TestOversizedInputIsRefusedBeforeAnythingIsWritten(t *testing.T) {
	s := newSimStore(t, nil)
	huge := make([]byte, lsm.MaxValueSize+1)
	steps := s.disk.Count(simdisk.Any)
	for name, add := range map[string]func(*lsm.Batch){
		"key":         func(b *lsm.Batch) { b.Set(huge[:lsm.MaxKeySize+1], nil) },
		"deleted key": func(b *lsm.Batch) { b.Delete(huge[:lsm.MaxKeySize+1]) },
		"range bound": func(b *lsm.Batch) { b.DeleteRange(nil, huge[:lsm.MaxKeySize+2]) },
		"value":       func(b *lsm.Batch) { b.Set([]byte("key"), huge) },
	} {
		b := s.NewBatch()
		b.Set([]byte("before"), nil)
		add(b)
		b.Set([]byte("after"), nil)
		wantError(t, name, b.Commit(), lsm.ErrInvalid)
	}
	if steps != s.disk.Count(simdisk.Any) {
		t.Error("the disk was used")
	}
	s.Verify()
}

// survivesEverything requires verify to hold in the memtable, after a replay of
// the log, and after a compaction and a reopen.
func survivesEverything(t *testing.T, write func(*lsm.DB) error, verify func(*lsm.DB) error) {
	dir, opts := t.TempDir(), lsm.Options{FS: unlocked{}, NoSync: true, MemtableSize: 4 << 30, CacheSize: 1 << 20}
	s := storetest.Create(t, dir, opts)
	s.Must(errors.Join(write(s.DB), verify(s.DB)))
	opts.ReadOnly = true
	replayed, err := lsm.Open(dir, opts)
	s.Must(err)
	s.Must(errors.Join(verify(replayed), replayed.Close(), s.Compact(nil, nil)))
	s.Reopen()
	s.Must(verify(s.DB))
}

// unlocked is the real disk, on which a second open sees what a killed process would leave.
type unlocked struct{ vfs.OS }

func (unlocked) Lock(string, bool) (io.Closer, error) { return io.NopCloser(nil), nil }

func wantValue(db *lsm.DB, key, want []byte) error {
	value, err := db.Get(key)
	if err == nil && !bytes.Equal(value, want) {
		return fmt.Errorf("key %.20q has %d wrong bytes", key, len(value))
	}
	return err
}

func TestTheLongestKeyAndValueAreAccepted(t *testing.T) {
	key, value := []byte(storetest.Text("key", lsm.MaxKeySize)), []byte(storetest.Text("value", lsm.MaxValueSize))
	deleted := append(bytes.Clone(key[:len(key)-1]), 'z')
	survivesEverything(t, func(db *lsm.DB) error {
		return errors.Join(db.Set(key, value), db.Set(deleted, nil), db.DeleteRange(deleted, append(deleted, 0)))
	}, func(db *lsm.DB) error {
		wantError(t, "the deleted key", errorOf(db.Get(deleted)), lsm.ErrNotFound)
		return wantValue(db, key, value)
	})
}

func TestTheLargestBatchIsAcceptedAndOneMoreByteIsNot(t *testing.T) {
	if *soakTime == 0 {
		t.Skip("it takes 5 GiB of memory, so it runs with make soak")
	}
	value := []byte(storetest.Text("value", lsm.MaxValueSize))
	var sizes []int
	fill := func(db *lsm.DB, size int) *lsm.Batch {
		b := db.NewBatch()
		for sizes = nil; len(sizes) <= lsm.MaxBatchSize/lsm.MaxValueSize; {
			sizes = append(sizes, min(size-b.Size()-1, len(value)))
			b.Set([]byte{byte(len(sizes))}, value[:sizes[len(sizes)-1]])
		}
		return b
	}
	survivesEverything(t, func(db *lsm.DB) error {
		wantError(t, "one more byte", fill(db, lsm.MaxBatchSize+1).Commit(), lsm.ErrInvalid)
		if m := db.Metrics(); m.LogBytes+m.MemtableBytes > 0 {
			t.Errorf("the refused batch left %+v", m)
		}
		return fill(db, lsm.MaxBatchSize).Commit()
	}, func(db *lsm.DB) (err error) {
		for i, size := range sizes {
			err = errors.Join(err, wantValue(db, []byte{byte(i + 1)}, value[:size]))
		}
		return err
	})
}

func TestThousandsOfTreesNeedFewHandles(t *testing.T) {
	const trees, handles = 5000, 64
	s := newSimStore(t, func(o *lsm.Options) {
		o.InlineMaintenance, o.NoSync, o.MaxOpenFiles, o.MemtableSize = false, true, handles-16, 16<<20
	})
	s.disk.SetMaxHandles(handles)
	specs := make([]lsm.TreeSpec, trees)
	for i := range specs {
		specs[i].Name = fmt.Sprint(i)
	}
	s.Add(specs...)
	for i, spec := range specs {
		s.Put(spec.Name, "key", storetest.Text(spec.Name, 1+i%10/9*storetest.LargeValueSize))
	}
	s.Reopen()
	var readers sync.WaitGroup
	for range 2 {
		readers.Go(func() {
			if err := storetest.CheckReads(s.DB, nil, s.Want); err != nil {
				t.Error(err)
			}
		})
	}
	for _, spec := range specs[:20] {
		s.Must(s.Named(spec.Name).Compact(nil, nil))
	}
	readers.Wait()
	if m := s.Metrics(); m.Tables != trees || m.Failures > 0 {
		t.Errorf("%+v", m)
	}
	if s.Must(s.Close()); s.disk.OpenHandles() > 0 {
		t.Errorf("%d files are still open", s.disk.OpenHandles())
	}
}

// everyCall returns calls on what was made of a store while it was open.
func everyCall(s simStore) map[string]func() error {
	key, tree, snapshot, batch := []byte("row10/0"), s.Named("left"), s.NewSnapshot(), s.NewBatch()
	batch.Set(key, key)
	calls := map[string]func() error{
		"Get":            func() error { return errorOf(tree.Get(key)) },
		"Has":            func() error { return errorOf(s.Has(key)) },
		"Set":            func() error { return s.Set(key, key) },
		"Merge":          func() error { return tree.Merge(key, key) },
		"DeleteRange":    func() error { return s.DeleteRange(nil, key) },
		"Commit":         batch.Commit,
		"empty Commit":   func() error { return s.NewBatch().Commit() },
		"Sync":           s.Sync,
		"Flush":          s.Flush,
		"Compact":        func() error { return tree.Compact(nil, nil) },
		"WaitIdle":       func() error { return s.WaitIdle(context.Background()) },
		"Tree":           func() error { return errorOf(s.Tree("left")) },
		"CreateTree":     func() error { return errorOf(s.CreateTree(lsm.TreeSpec{Name: "new"})) },
		"CloneTrees":     func() error { return errorOf(s.CloneTrees([]*lsm.Tree{tree}, []string{"copy"})) },
		"ConfigureTrees": func() error { return s.ConfigureTrees(nil, tree) },
		"EstimateSize":   func() error { return errorOf(tree.EstimateSize(nil, key)) },
		"SplitKey":       func() error { return errorOf(tree.SplitKey()) },
		"SnapshotAt":     func() error { return errorOf(s.SnapshotAt(1)) },
		"Snapshot.Get":   func() error { return errorOf(snapshot.Get(tree, key)) },
		"NewSnapshot":    func() error { return errorOf(s.NewSnapshot().Get(tree, key)) },
		"NewIter":        func() error { return tree.NewIter(lsm.IterOptions{}).Close() },
		"Checkpoint":     func() error { return s.Checkpoint("/checkpoint") },
		"Freeze":         func() error { return errorOf(s.Freeze()) },
		"Close":          s.Close,
	}
	right, clone := s.Named("right"), s.Named("clone")
	calls["DropTrees"] = func() error { return s.DropTrees(clone) }
	calls["Split"] = func() error {
		_, _, err := right.Split([]byte("row58/"), "a", "b")
		return err
	}
	for name, move := range map[string]func(*lsm.Iter) bool{"Next": (*lsm.Iter).Next, "Prev": (*lsm.Iter).Prev, "Last": (*lsm.Iter).Last} {
		it := tree.NewIter(lsm.IterOptions{})
		it.SeekGE([]byte("row09/1")) // a large value that is not loaded yet
		calls["Iter."+name] = func() error {
			_, _ = it.Key(), it.Value()
			move(it)
			return it.Close()
		}
	}
	return calls
}

func TestEveryCallAfterCloseIsAnError(t *testing.T) {
	s := newSimStore(t, inBackground)
	s.FillSample()
	calls, tree := everyCall(s), s.Named("left")
	wantError(t, "Close with readers open", s.Close(), lsm.ErrInvalid)
	steps := s.disk.Count(simdisk.Any)
	for name, call := range calls {
		wantError(t, name, call(), lsm.ErrClosed)
	}
	if s.Metrics().Iterators != 0 || tree.Size() != 0 || len(s.Trees()) != 3 || steps != s.disk.Count(simdisk.Any) {
		t.Errorf("%d I/O steps after Close; %+v", s.disk.Count(simdisk.Any)-steps, s.Metrics())
	}
}

func TestEveryCallMayRaceClose(t *testing.T) {
	for range 15 {
		s := newSimStore(t, inBackground)
		s.FillSample()
		var callers sync.WaitGroup
		for name, call := range everyCall(s) {
			callers.Go(func() {
				if err := call(); err != nil && name != "Close" && !errors.Is(err, lsm.ErrClosed) && !errors.Is(err, lsm.ErrTooOld) {
					t.Errorf("%s: %v", name, err)
				}
			})
		}
		callers.Wait()
		s.check()
	}
}

func TestAFinishedBatchOrIteratorIsAnError(t *testing.T) {
	s := newSimStore(t, nil)
	b, it, snapshot := s.NewBatch(), s.NewIter(lsm.IterOptions{}), s.NewSnapshot()
	s.Must(errors.Join(b.Commit(), it.Close(), snapshot.Close()))
	b.Set([]byte("late"), nil)
	wantError(t, "Commit", b.Commit(), lsm.ErrClosed)
	it.First()
	wantError(t, "First", it.Err(), lsm.ErrClosed)
	wantError(t, "Get", errorOf(snapshot.Get(s.DefaultTree(), nil)), lsm.ErrClosed)
	s.Verify()
}
