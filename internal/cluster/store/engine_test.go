package store_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stele/stele/internal/cluster/store"
	"github.com/stele/stele/internal/cluster/store/memstore"
	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/wal"
)

var key = []byte("key")

func (r *rig) markOf(s *server) manifest.LogMark {
	r.mu.Lock()
	defer r.mu.Unlock()
	return s.mark
}

func (r *rig) fileNames() (names []string) {
	for _, o := range must(r.store.Objects(r.t.Context(), store.FileObject))(r.t) {
		names = append(names, o.Name)
	}
	slices.Sort(names)
	return names
}

func TestAMoveCopiesNothing(t *testing.T) {
	r := newRig(t, &memstore.Objects{})
	from, to := r.start(0), r.start(0)
	for i := range 40 { // all in one pack
		check(t, from.create(t, fmt.Sprint(i, "/x"), 0).Set(key, randomBytes(10_000+i)))
	}
	check(t, from.Flush())
	before := r.fileNames()
	r.move(from, to, "7")
	check(t, errors.Join(from.WaitIdle(t.Context()), to.WaitIdle(t.Context())))
	if after := r.fileNames(); len(before) != 1 || !slices.Equal(after, before) {
		t.Errorf("the files were %v and are %v", before, after)
	}
	if got := must(to.GroupTrees("7")[0].Get(key))(t); !slices.Equal(got, randomBytes(10_007)) {
		t.Error("the value differs")
	}
}

func TestTheLogStaysShort(t *testing.T) {
	r := newRig(t, &memstore.Objects{})
	r.tune = func(shared *lsm.Shared, _ *lsm.Options) { shared.MaxSegments = 10 }
	s := r.start(0)
	tree := s.create(t, "a/x", 0)
	for n := range uint64(200) {
		check(t, tree.Set(key, nil))
		if left := n + 1 - r.markOf(s).Segment; left > 20 {
			t.Fatalf("a successor would read %d segments", left)
		}
	}

	r.tune = func(shared *lsm.Shared, _ *lsm.Options) { shared.IdleFlush = 10 * time.Millisecond }
	s = r.start(0)
	check(t, s.create(t, "b/x", 0).Set(key, nil))
	eventually(t, "an idle server has flushed", func() bool { return r.markOf(s).Segment == 1 })
}

func TestTheFloorCoversAFlushInProgress(t *testing.T) {
	r := newRig(t, &memstore.Objects{})
	s := r.start(0)
	tree := s.create(t, "a/x", 0)
	check(t, tree.Set(key, randomBytes(1000)))
	stored, proceed, flushed := make(chan string), make(chan struct{}), make(chan error)
	s.faults.onPut(func(key string, put func() error) error {
		err := put()
		stored <- key
		<-proceed
		return err
	})
	go func() { flushed <- s.Flush() }()
	for range 3 { // the large value, the table and the manifest
		key := <-stored
		r.collect()
		must(r.store.Get(t.Context(), key))(t)
		proceed <- struct{}{}
	}
	check(t, <-flushed)
	if edits := s.edits; s.Floor() <= edits[len(edits)-1].ID.Counter {
		t.Errorf("the floor stays at %d", s.Floor())
	}
}

func TestReadersFromBeforeAnAttachAreRefused(t *testing.T) {
	r := newRig(t, &memstore.Objects{})
	from, to := r.start(0), r.start(-time.Hour)
	early := to.NewSnapshot()
	defer early.Close()
	tree := from.create(t, "a/x", 0)
	check(t, tree.Set(key, nil))
	since := from.Version()
	check(t, errors.Join(tree.Delete(key), tree.Compact(nil, nil))) // which leaves no trace of either
	r.move(from, to, "a")
	tree = to.GroupTrees("a")[0]
	_, err := early.Get(tree, key)
	wantError(t, err, lsm.ErrTooOld)
	for version, want := range map[lsm.Version]error{since: lsm.ErrTooOld, to.Version(): nil} {
		batch := to.NewBatch()
		batch.RequireUnchanged(tree, key, version)
		wantError(t, batch.Commit(), want)
	}
}

func TestReplayKeepsConflicts(t *testing.T) {
	r := newRig(t, &memstore.Objects{})
	dead, heir := r.start(0), r.start(0)
	tree, since := dead.create(t, "a/x", time.Hour), lsm.VersionAt(time.Now().Add(-time.Second))
	check(t, tree.Set(key, nil))
	tail := r.fence(dead)
	wantError(t, heir.Attach(r.stored("a"), nil), lsm.ErrInvalid)
	stored := r.stored("a")
	check(t, heir.Attach(stored, tail))
	wantError(t, heir.Attach(stored, tail), lsm.ErrExists)
	batch := heir.NewBatch()
	batch.RequireUnchanged(heir.GroupTrees("a")[0], key, since)
	wantError(t, batch.Commit(), lsm.ErrConflict)

	// The old owner can neither commit nor promise that it will not.
	wantError(t, tree.Set(key, nil), wal.ErrBroken)
	_, err := dead.SnapshotAt(lsm.VersionAt(time.Now()))
	wantError(t, err, lsm.ErrUnavailable)
}

func TestAReadTimeStaysPromisedAfterAFailover(t *testing.T) {
	r := newRig(t, &memstore.Objects{})
	dead, heir := r.start(0), r.start(-time.Hour)
	check(t, dead.create(t, "a/x", 0).Set(key, nil))
	var promised lsm.Version
	for range 3 {
		promised = must(dead.SnapshotAt(lsm.VersionAt(time.Now())))(t).Version()
	}
	tail := r.fence(dead)
	check(t, heir.Attach(r.stored("a"), tail))
	if check(t, heir.GroupTrees("a")[0].Set(key, nil)); heir.Version() <= promised {
		t.Errorf("a commit at %d changes what was read at %d", heir.Version(), promised)
	}
}

func TestAStoreOutOfReachIsUnavailable(t *testing.T) {
	r := newRig(t, &memstore.Objects{})
	ctx, cutOff := context.WithCancel(t.Context())
	defer cutOff()
	r.tune = func(shared *lsm.Shared, _ *lsm.Options) {
		shared.Files, shared.Log = store.NewFiles(ctx, r.store, nil), store.NewLog(ctx, r.store, 1, func(context.Context) error { return nil })
	}
	tree := r.start(0).create(t, "a/x", 0)
	check(t, errors.Join(tree.Set(key, randomBytes(1000)), tree.Compact(nil, nil)))
	cutOff()
	_, readErr := tree.Get(key)
	writeErr := tree.Set(key, nil)
	wantError(t, writeErr, wal.ErrBroken)
	for _, err := range []error{readErr, writeErr} {
		if !errors.Is(err, lsm.ErrUnavailable) || errors.Is(err, context.Canceled) {
			t.Errorf("%v is not unavailable, or passes for the caller's own cancellation", err)
		}
	}
}

func TestWhatAClusterCannotDoIsRefused(t *testing.T) {
	s := newRig(t, &memstore.Objects{}).start(0)
	_, err := s.Freeze()
	alone := must(lsm.Open("", lsm.Options{InMemory: true}))(t)
	for _, err := range []error{err, s.Set(key, nil), s.Checkpoint(t.TempDir()), s.Detach(), s.Detach(""), alone.Detach("a"), alone.Attach(nil, nil)} {
		wantError(t, err, lsm.ErrInvalid)
	}
	check(t, alone.Close())
}

// Writers chase their groups through moves and failovers.
func TestConcurrentWritersLoseNothing(t *testing.T) {
	r := newRig(t, &memstore.Objects{})
	r.tune = func(shared *lsm.Shared, _ *lsm.Options) { shared.MaxSegments = 7 }
	servers := []*server{r.start(0), r.start(time.Minute)}
	groups := []string{"a", "b", "c"}
	owners, trees := map[string]int{}, map[string]*atomic.Pointer[lsm.Tree]{}
	for _, group := range groups {
		trees[group] = &atomic.Pointer[lsm.Tree]{}
		trees[group].Store(servers[0].create(t, group+"/x", 0))
	}
	var writers sync.WaitGroup
	var done atomic.Bool
	var commits atomic.Int64
	outcomes := make([]map[string]error, 6)
	for w := range outcomes {
		outcomes[w] = map[string]error{}
		writers.Go(func() {
			for n := 0; !done.Load(); n++ {
				err := trees[groups[w%3]].Load().Merge([]byte{byte(w)}, []byte(strconv.Itoa(n)+","))
				if outcomes[w][strconv.Itoa(n)] = err; err == nil {
					commits.Add(1)
				} else {
					time.Sleep(time.Millisecond)
				}
			}
		})
	}
	defer writers.Wait()
	defer done.Store(true)
	for step := range 40 {
		target := commits.Load() + 20
		eventually(t, "the writers have gone on", func() bool { return commits.Load() > target })
		group := groups[step%3]
		from := owners[group]
		moved := []string{group}
		if step%5 < 4 {
			r.move(servers[from], servers[1-from], group)
		} else {
			moved = slices.DeleteFunc(slices.Clone(groups), func(g string) bool { return owners[g] != from })
			tail := r.fence(servers[from])
			check(t, servers[1-from].Attach(r.stored(moved...), tail))
			servers[from].stop()
			servers[from] = r.start(0)
		}
		for _, group := range moved {
			owners[group] = 1 - from
			trees[group].Store(servers[1-from].GroupTrees(group)[0])
		}
		r.collect()
	}
	done.Store(true)
	writers.Wait()
	for w, outcome := range outcomes {
		counts := map[string]int{}
		for n := range strings.SplitSeq(string(must(trees[groups[w%3]].Load().Get([]byte{byte(w)}))(t)), ",") {
			counts[n]++
		}
		for n, err := range outcome {
			if stored := counts[n]; stored > 1 || err == nil && stored == 0 || err != nil && !errors.Is(err, wal.ErrBroken) && stored > 0 {
				t.Fatalf("write %s of writer %d gave %v and is stored %d times", n, w, err, stored)
			}
		}
	}
}
