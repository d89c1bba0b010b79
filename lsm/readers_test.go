package lsm_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stele/stele/internal/lsmtest"
	"github.com/stele/stele/internal/storetest"
	"github.com/stele/stele/internal/vfs/simdisk"
	"github.com/stele/stele/lsm"
)

// A flush is held at each of its I/O steps in turn, while readers start and the key is overwritten.
func TestReadersThatStartDuringAFlushKeepTheirView(t *testing.T) {
	for step := 1; ; step++ {
		s := newSimStore(t, inBackground)
		s.Put("", "key", "old")
		reached, resume, flushed := make(chan struct{}), make(chan struct{}), make(chan error)
		var steps atomic.Int64
		s.disk.SetHook(func(op simdisk.Op) error {
			if !strings.HasSuffix(op.Path, ".log") && steps.Add(1) == int64(step) {
				close(reached)
				<-resume
			}
			return nil
		})
		go func() { flushed <- s.Flush() }()
		select {
		case <-reached:
		case err := <-flushed:
			if s.Must(err); step < 5 {
				t.Fatalf("a flush took only %d steps", step)
			}
			s.disk.SetHook(nil)
			return
		}
		it, views := s.NewIter(lsm.IterOptions{}), frozenViews{}
		views.add(s)
		s.Put("", "key", "new")
		views.verify(s)
		close(resume)
		s.Must(errors.Join(<-flushed, s.Compact(nil, nil)))
		views.verify(s)
		if !it.First() || string(it.Value()) != "old" {
			t.Errorf("step %d: the iterator reads %q", step, it.Value())
		}
		s.Must(it.Close())
	}
}

// race runs read in a loop on several goroutines until write returns.
func race(t *testing.T, read func(reader int) error, write func()) {
	ctx, stop := context.WithCancel(t.Context())
	var readers sync.WaitGroup
	defer readers.Wait()
	defer stop()
	for reader := range 3 {
		readers.Go(func() {
			for ctx.Err() == nil {
				if err := read(reader); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	write()
}

func TestNewReadersNeverMissACommitToAFlush(t *testing.T) {
	s := newSimStore(t, inBackground)
	key := []byte("key")
	s.Must(s.Set(key, []byte("0")))
	var committed atomic.Int64
	ways := []func() ([]byte, error){
		func() ([]byte, error) { return s.Get(key) },
		func() ([]byte, error) {
			it := s.NewIter(lsm.IterOptions{})
			it.First()
			return bytes.Clone(it.Value()), it.Close()
		},
		func() ([]byte, error) {
			snapshot := s.NewSnapshot()
			defer snapshot.Close()
			return snapshot.Get(s.DefaultTree(), key)
		},
	}
	race(t, func(reader int) error {
		least := committed.Load()
		value, err := ways[reader]()
		if n, _ := strconv.ParseInt(string(value), 10, 64); err == nil && (n < least || len(value) == 0) {
			return fmt.Errorf("reader %d got %q after commit %d", reader, value, least)
		}
		return err
	}, func() {
		for n := int64(1); n <= 300; n++ {
			s.Must(s.Set(key, fmt.Append(nil, n)))
			committed.Store(n)
			s.Must(s.Flush())
		}
	})
}

const (
	rowCount = 4000
	rowStep  = 80 // from one hot row to the next, which is more than a block
)

func rowKey(i int) string { return fmt.Sprintf("%04d/", i) }

// cacheRows fills a tree and reads its hot rows until they are cached as rows:
// their blocks are several times the size of the cache.
func cacheRows(s simStore, tree string, value func(i int) string) {
	s.t.Helper()
	b := s.NewBatch()
	for i := range rowCount {
		b.SetIn(s.Named(tree), []byte(rowKey(i)), []byte(value(i)))
		s.Want[tree][rowKey(i)] = value(i)
	}
	s.Must(b.Commit())
	s.Settle()
	for range 20 {
		before := s.Metrics().CacheMissBytes
		if verifyHotRows(s, tree); s.Metrics().CacheMissBytes == before {
			return
		}
	}
	s.t.Fatal("the hot rows are not cached")
}

func verifyHotRows(s simStore, tree string) {
	s.t.Helper()
	for i := 0; i < rowCount; i += rowStep {
		value, err := s.Named(tree).Get([]byte(rowKey(i)))
		if want, exists := s.Want[tree][rowKey(i)]; string(value) != want || exists != (err == nil) {
			s.t.Fatalf("row %d is %q, %v; want %q", i, value, err, want)
		}
	}
}

func withSmallCache(o *lsm.Options) { o.CacheSize, o.BlockSize = 64<<10, 2<<10 }

func TestCachedRowsNeverOutliveTheirValues(t *testing.T) {
	for name, change := range map[string]func(s simStore){
		"set":          func(s simStore) { s.Put("rows", rowKey(rowStep), "new") },
		"merge":        func(s simStore) { s.Append("rows", rowKey(rowStep), "more") },
		"delete":       func(s simStore) { s.Remove("rows", rowKey(rowStep)) },
		"range delete": func(s simStore) { s.RemoveRange("rows", rowKey(1), rowKey(5*rowStep)) },
		"expiry": func(s simStore) {
			s.Must(s.ConfigureTrees([]byte("expire"), s.Named("rows")))
			s.Must(s.Named("rows").Compact(nil, nil))
			maps.DeleteFunc(s.Want["rows"], func(_, value string) bool { return value[0] == 'x' })
		},
		"drop": func(s simStore) {
			s.Drop("rows")
			s.Add(lsm.TreeSpec{Name: "rows"})
			cacheRows(s, "rows", func(i int) string { return storetest.Text(fmt.Sprint("again", i), 40) })
		},
		"split": func(s simStore) { s.Split("rows", rowKey(rowCount-5*rowStep), "rows", "rest") },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSimStore(t, withSmallCache)
			s.Add(lsm.TreeSpec{Name: "rows", Kind: lsmtest.RowKind})
			cacheRows(s, "rows", func(i int) string { return "xy"[i/rowStep%2:] + storetest.Text(fmt.Sprint(i), 40) })
			change(s)
			verifyHotRows(s, "rows")
			s.Settle()
			verifyHotRows(s, "rows")
		})
	}
}

func TestReadsOfThePastLeaveCachedRowsRight(t *testing.T) {
	s := newSimStore(t, withSmallCache)
	views := frozenViews{}
	for _, era := range []string{"past", "present"} {
		cacheRows(s, "", func(i int) string { return storetest.Text(fmt.Sprint(era, i), 40) })
		views.add(s)
	}
	s.Must(s.Compact(nil, nil))
	views.verify(s)
	verifyHotRows(s, "")
}

func TestCachedRowsUnderRacingWrites(t *testing.T) {
	s := newSimStore(t, func(o *lsm.Options) {
		withSmallCache(o)
		inBackground(o)
	})
	value := func(round, i int) string {
		return fmt.Sprintf("%04d %s", round, storetest.Text(fmt.Sprint(i), 40+round%2*100))
	}
	cacheRows(s, "", func(i int) string { return value(0, i) })
	var committed atomic.Int64
	race(t, func(int) error {
		for i := 0; i < rowCount; i += rowStep {
			least := int(committed.Load())
			got, err := s.Get([]byte(rowKey(i)))
			if err != nil {
				return err
			}
			if round, _ := strconv.Atoi(string(got[:4])); round < least || string(got) != value(round, i) {
				return fmt.Errorf("row %d is %q after round %d", i, got, least)
			}
		}
		return nil
	}, func() {
		for round := 1; round <= 40; round++ {
			b := s.NewBatch()
			for i := 0; i < rowCount; i += rowStep {
				b.DeleteRange([]byte(rowKey(i)), []byte(rowKey(i+1)))
				b.Set([]byte(rowKey(i)), []byte(value(round, i)))
			}
			s.Must(b.Commit())
			if committed.Store(int64(round)); round%3 != 0 {
				s.Must(s.Compact(nil, nil))
			}
		}
	})
}

func TestStoresWithEqualFileNamesKeepTheirOwnBytes(t *testing.T) {
	stores := []simStore{newSimStore(t, withSmallCache), newSimStore(t, withSmallCache)}
	for n, s := range stores {
		cacheRows(s, "", func(i int) string { return storetest.Text(fmt.Sprint(n, i), 40) })
	}
	if a, b := stores[0].files(".table"), stores[1].files(".table"); !slices.Equal(slices.Sorted(maps.Keys(a)), slices.Sorted(maps.Keys(b))) {
		t.Fatal("the names differ")
	}
	for range 2 {
		for _, s := range stores {
			verifyHotRows(s, "")
			s.Reopen() // with the other's memory, perhaps
		}
	}
}

func TestGetReturnsBytesThatTheCallerOwns(t *testing.T) {
	s := newSimStore(t, nil)
	s.FillSample()
	s.LogSample()
	kept := storetest.Contents{}
	var values [][]byte
	var places [][2]string
	for name, tree := range s.Want {
		kept[name] = map[string]string{}
		for key := range tree {
			for _, keep := range []bool{false, true} {
				value, err := s.Named(name).Get([]byte(key))
				if s.Must(err); keep {
					values, places = append(values, value), append(places, [2]string{name, key})
				} else {
					clear(value[:cap(value)])
				}
			}
		}
	}
	s.Verify()
	s.Must(s.Close())
	for i, place := range places {
		kept[place[0]][place[1]] = string(values[i])
	}
	if diff := s.Want.Diff(kept); diff != "" {
		t.Error(diff)
	}
}

func TestALeakedIteratorIsReportedAndItsSpaceReturns(t *testing.T) {
	s := newSimStore(t, inBackground)
	s.FillSample()
	leaked, started := s.Named("right").NewIter(lsm.IterOptions{}), s.Metrics().Version
	s.Put("", "later", "commit")
	s.Drop("right")
	s.Settle()
	pinned, before := s.Metrics(), s.disk.Used()
	if pinned.PinnedBytes == 0 || pinned.Iterators != 1 || pinned.OldestReader == 0 || pinned.OldestReader > started || !leaked.Last() {
		t.Fatalf("%+v", pinned)
	}
	s.Must(leaked.Close())
	// Nothing but that Close prompts the deletion.
	eventually(t, "the pinned files are deleted", func() bool { return s.disk.Used() <= before-pinned.PinnedBytes })
	if m := s.Metrics(); m.PinnedBytes != 0 || m.OldestReader != 0 {
		t.Errorf("%+v", m)
	}

	leaked, snapshot := s.NewIter(lsm.IterOptions{}), s.NewSnapshot()
	if err := s.Close(); err == nil || !strings.Contains(err.Error(), "1 iterators and 1 snapshots") {
		t.Errorf("Close gave %v", err)
	}
	s.Must(errors.Join(leaked.Close(), snapshot.Close()))
	s.Open(s.opts)
	s.Verify()
}
