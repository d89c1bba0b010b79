package store_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/cluster/store"
	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/wal"
)

// kinds puts the tree "a/x" in the group "a".
var kinds = map[string]lsm.Kind{"test": func([]byte) (lsm.Behavior, error) {
	return lsm.Behavior{
		Group: func(tree string) string { group, _, _ := strings.Cut(tree, "/"); return group },
		Merge: func(dst, _, older, newer []byte) ([]byte, error) { return append(append(dst, older...), newer...), nil },
	}, nil
}}

var (
	errFenced   = errors.New("the lease has ended")
	errInjected = errors.New("injected failure")
)

// rig is servers on one backend, and a catalog in memory in place of etcd.
type rig struct {
	t       *testing.T
	backend store.Backend
	store   *store.Store
	tune    func(*lsm.Shared, *lsm.Options)

	mu        sync.Mutex
	manifests map[string]base.FileID // by group
	servers   map[uint64]*server
}

type server struct {
	*lsm.DB
	id       uint64
	cacheDir string
	faults   *faulty
	stop     func()
	stopped  atomic.Bool
	refuses  atomic.Bool // its next edit
	// Guarded by rig.mu.
	fenced bool
	mark   manifest.LogMark
	edits  []*manifest.GroupEdit
}

// faulty passes each Put through a hook.
type faulty struct {
	store.Backend
	hook atomic.Pointer[func(key string, put func() error) error]
}

func (f *faulty) onPut(hook func(key string, put func() error) error) { f.hook.Store(&hook) }

func (f *faulty) Put(ctx context.Context, key string, body *io.SectionReader, progress func()) error {
	put := func() error { return f.Backend.Put(ctx, key, body, progress) }
	if hook := f.hook.Load(); hook != nil && *hook != nil {
		return (*hook)(key, put)
	}
	return put()
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

var patient = store.Options{Timeout: 2 * time.Minute}

func newRig(t *testing.T, backend store.Backend) *rig {
	return &rig{
		t: t, backend: backend, store: store.New(backend, "test://", patient), tune: func(*lsm.Shared, *lsm.Options) {},
		manifests: map[string]base.FileID{}, servers: map[uint64]*server{},
	}
}

// start adds a server whose clock is off by skew.
func (r *rig) start(skew time.Duration) *server {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := &server{id: uint64(len(r.servers) + 1), cacheDir: r.t.TempDir(), faults: &faulty{Backend: r.backend}}
	ctx, cancel := context.WithCancel(context.Background())
	objects, cache := store.New(s.faults, "test://", patient), must(store.OpenCache(s.cacheDir, 256<<10))(r.t)
	shared := lsm.Shared{
		Incarnation: s.id, Files: store.NewFiles(ctx, objects, cache),
		Log:    store.NewLog(ctx, objects, s.id, func(context.Context) error { return r.confirm(s) }),
		Commit: func(edit *manifest.GroupEdit) error { return r.commit(ctx, s, objects, edit) },
		OnStop: func(error) { s.stopped.Store(true) },
	}
	opts := lsm.Options{
		Kinds: kinds, CacheSize: 1 << 20, MemtableSize: 1 << 20, LargeValueSize: 200,
		Logger: slog.New(slog.DiscardHandler), Clock: func() time.Time { return time.Now().Add(skew) },
	}
	r.tune(&shared, &opts)
	s.DB = must(lsm.OpenShared(shared, opts))(r.t)
	s.stop = sync.OnceFunc(func() {
		cancel()
		if err := errors.Join(s.Close(), cache.Close()); err != nil {
			r.t.Error(err)
		}
	})
	r.t.Cleanup(s.stop)
	r.servers[s.id] = s
	return s
}

func (r *rig) confirm(s *server) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s.fenced {
		return errFenced
	}
	return nil
}

func (r *rig) commit(ctx context.Context, s *server, objects *store.Store, edit *manifest.GroupEdit) error {
	var groups []*manifest.Group
	for _, change := range edit.Groups {
		groups = append(groups, change.Group)
	}
	if err := objects.PutManifest(ctx, edit.ID, groups); err != nil {
		return err
	} else if s.refuses.Swap(false) {
		return errInjected
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if s.fenced {
		return fmt.Errorf("%w: %w", wal.ErrBroken, errFenced)
	}
	for _, change := range edit.Groups {
		if r.manifests[change.Name] = edit.ID; len(change.Trees) == 0 {
			delete(r.manifests, change.Name)
		}
	}
	s.mark, s.edits = edit.Mark, append(s.edits, edit)
	return nil
}

func (r *rig) stored(names ...string) (groups []*manifest.Group) {
	for _, name := range names {
		r.mu.Lock()
		id := r.manifests[name]
		r.mu.Unlock()
		all := must(r.store.Manifest(r.t.Context(), id))(r.t)
		groups = append(groups, all[slices.IndexFunc(all, func(g *manifest.Group) bool { return g.Name == name })])
	}
	return groups
}

// fence ends a server's lease, leaves it running, and returns its log as of now.
func (r *rig) fence(s *server) *lsm.Tail {
	r.mu.Lock()
	s.fenced = true
	mark := s.mark
	r.mu.Unlock()
	end := must(store.LogEnd(r.t.Context(), r.store, s.id, mark.Segment))(r.t)
	return &lsm.Tail{Incarnation: s.id, Version: mark.Version, Read: store.ReadLog(r.t.Context(), r.store, s.id, mark.Segment, end)}
}

func (r *rig) move(from, to *server, groups ...string) {
	r.t.Helper()
	check(r.t, from.Detach(groups...))
	check(r.t, to.Attach(r.stored(groups...), nil))
}

// collect deletes at once what the master would in time, and returns how many objects stay.
func (r *rig) collect() (left int) {
	ctx := r.t.Context()
	var objects []store.Object
	for _, kind := range []store.Kind{store.FileObject, store.ManifestObject, store.LogObject} {
		objects = append(objects, must(r.store.Objects(ctx, kind))(r.t)...)
	}
	r.mu.Lock()
	floors, marks := map[uint64]uint64{}, map[uint64]uint64{}
	for id, s := range r.servers {
		if !s.fenced {
			floors[id], marks[id] = uint64(s.Floor()), s.mark.Segment
		}
	}
	manifests := maps.Clone(r.manifests)
	r.mu.Unlock()
	needed := map[string]int64{}
	for name, id := range manifests {
		needed[id.String()] = 0
		for _, g := range must(r.store.Manifest(ctx, id))(r.t) {
			if g.Name == name {
				maps.Copy(needed, g.Files())
			}
		}
	}
	for _, o := range objects {
		floor, alive := floors[o.Incarnation]
		if o.Kind == store.LogObject {
			floor = marks[o.Incarnation]
		}
		if _, ok := needed[o.Name]; ok || alive && o.Number >= floor {
			left++
		} else {
			check(r.t, r.store.Delete(ctx, o.Key))
		}
	}
	return left
}

func (s *server) create(t testing.TB, name string, history time.Duration) *lsm.Tree {
	t.Helper()
	return must(s.CreateTree(lsm.TreeSpec{Name: name, Kind: "test", History: history}))(t)
}

func contents(t testing.TB, it *lsm.Iter) map[string]string {
	t.Helper()
	found := map[string]string{}
	for ok := it.First(); ok; ok = it.Next() {
		found[string(it.Key())] = string(it.Value())
	}
	check(t, it.Close())
	return found
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
