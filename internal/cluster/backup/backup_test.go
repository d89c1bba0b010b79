package backup_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stele/stele/internal/cluster"
	"github.com/stele/stele/internal/cluster/backup"
	"github.com/stele/stele/internal/cluster/clustertest"
	"github.com/stele/stele/internal/cluster/store"
	"github.com/stele/stele/internal/lsmtest"
	"github.com/stele/stele/internal/storetest"
	"github.com/stele/stele/internal/vfs"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/lsm/repair"
)

var (
	key   = []byte("key")
	tools = repair.Options{Kinds: lsmtest.Kinds()}
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// newCluster collects garbage as soon as it may.
func newCluster(t *testing.T) *cluster.Cluster {
	space := clustertest.Etcd(t)
	c := must(cluster.Open(t.Context(), cluster.Config{
		Etcd: cluster.Etcd{Endpoints: []string{space.Addr}}, Name: space.Prefix, Store: "file://" + t.TempDir(), LogStore: "file://" + t.TempDir(),
		Lease: time.Minute, Grace: time.Millisecond, History: -1, Logger: slog.New(slog.DiscardHandler),
	}))
	t.Cleanup(func() { must(0, c.Close()) })
	return c
}

type server struct {
	*cluster.Node
	db   *lsm.DB
	stop func()
}

func join(t *testing.T, c *cluster.Cluster) *server {
	s := &server{Node: must(c.Join(t.Context(), "127.0.0.1:1", time.Minute))}
	shared := s.Storage(nil)
	shared.MaxSegments = 40
	s.db = must(lsm.OpenShared(shared, lsm.Options{Kinds: tools.Kinds, CacheSize: 1 << 20, MemtableSize: 1 << 20}))
	s.Start(s.db)
	s.stop = sync.OnceFunc(func() { must(0, errors.Join(s.Close(), s.db.Close())) })
	t.Cleanup(s.stop)
	return s
}

// atOwner runs do where group is.
func atOwner(ctx context.Context, servers []*server, group string, do func(*server)) {
	for i := 0; ; i++ {
		s := servers[i%len(servers)]
		if place := must(s.Claim(ctx, group)); place.Pin != nil {
			defer place.Pin.Release()
			do(s)
			return
		}
		time.Sleep(time.Millisecond)
	}
}

func (s *server) tree(name string) *lsm.Tree {
	if tree, err := s.db.Tree(name); err == nil {
		return tree
	}
	return must(s.db.CreateTree(lsm.TreeSpec{Name: name}))
}

func backUp(t *testing.T, c *cluster.Cluster, dir string) storetest.Contents {
	frozen := must(backup.Freeze(t.Context(), c, tools.Kinds))
	defer frozen.Close()
	must(repair.Backup(t.Context(), frozen, dir, tools))
	return must(storetest.ReadDirectory(vfs.OS{}, dir))
}

func TestABackupUnderLoadIsCompleteAndConsistent(t *testing.T) {
	ctx, c := t.Context(), newCluster(t)
	servers := []*server{join(t, c), join(t, c)}
	var load sync.WaitGroup
	var done atomic.Bool
	defer load.Wait()
	defer done.Store(true)
	repeat := func(step func(n int)) {
		load.Go(func() {
			for n := 0; !done.Load(); n++ {
				step(n)
			}
		})
	}
	var acknowledged [3]atomic.Int64
	for i := range acknowledged {
		name := fmt.Sprint("counter", i)
		repeat(func(n int) {
			atOwner(ctx, servers, name, func(s *server) { must(0, s.tree(name).Set(fmt.Appendf(nil, "%06d", n), make([]byte, n%3*600))) })
			acknowledged[i].Add(1)
		})
	}
	repeat(func(n int) {
		_ = servers[0].Move(ctx, fmt.Sprint("counter", n%3), servers[n%2].ID()) // it may not exist yet
		time.Sleep(50 * time.Millisecond)
	})
	// As in Bigtable, the catalog names a table only while its tree exists and is filled.
	var tables atomic.Int64
	repeat(func(n int) {
		atOwner(ctx, servers, "catalog", func(s *server) {
			name := fmt.Sprint("table", n)
			table := s.tree(name)
			if table.Set(key, nil) != nil {
				return // the master has moved it
			}
			must(0, s.tree("catalog").Set([]byte(name), nil))
			time.Sleep(time.Duration(n%5) * time.Millisecond)
			if err := errors.Join(s.tree("catalog").Delete([]byte(name)), s.db.DropTrees(table)); !errors.Is(err, lsm.ErrDetached) {
				must(0, err)
			}
			tables.Add(1)
		})
	})

	dir := t.TempDir()
	for round := 0; round < 40 || tables.Load() < 40; round++ {
		var least [len(acknowledged)]int64
		for i := range least {
			least[i] = acknowledged[i].Load()
		}
		got := backUp(t, c, dir)
		for i, least := range least {
			counter := got[fmt.Sprint("counter", i)]
			if _, hasLast := counter[fmt.Sprintf("%06d", len(counter)-1)]; int64(len(counter)) < least || len(counter) > 0 && !hasLast {
				t.Fatalf("counter %d has %d of %d writes, or has a gap", i, len(counter), least)
			}
		}
		for name := range got["catalog"] {
			if len(got[name]) == 0 {
				t.Fatalf("the catalog names %s, which is missing or empty", name)
			}
		}
	}
}

func TestFilesStayUntilABackupEnds(t *testing.T) {
	ctx, c := t.Context(), newCluster(t)
	s := join(t, c)
	isEmpty := func() bool { return len(must(c.Store().Objects(ctx, store.FileObject))) == 0 }
	fill := func(name string) *lsm.Tree {
		tree := s.tree(name)
		must(0, errors.Join(tree.Set(key, []byte(name)), s.db.Flush()))
		return tree
	}
	tree := fill("kept")
	frozen := must(backup.Freeze(ctx, c, nil))
	must(0, s.db.DropTrees(tree))
	time.Sleep(time.Second) // several sweeps
	dir := t.TempDir()
	must(repair.Backup(ctx, frozen, dir, tools))
	if got := must(storetest.ReadDirectory(vfs.OS{}, dir)); got["kept"]["key"] != "kept" {
		t.Errorf("the backup holds %v", got)
	}
	for _, name := range []string{"../CLUSTER", "CLUSTER", ""} {
		if err := frozen.CopyFile(name, io.Discard); !errors.Is(err, lsm.ErrNotFound) {
			t.Errorf("%q gave %v", name, err)
		}
	}
	frozen.Close()
	for deadline := time.Now().Add(time.Minute); !isEmpty(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the files outlast the backup")
		}
	}
}

// sample returns the backup of a store that crashed, so that it has a log.
func sample(t *testing.T) (dir string, want storetest.Contents) {
	source, crashed, dir := t.TempDir(), t.TempDir(), t.TempDir()
	opts := storetest.Options(vfs.OS{})
	s := storetest.Create(t, source, opts)
	s.FillSample()
	s.LogSample()
	must(0, s.DeleteRange(nil, []byte("\xff")))
	must(0, os.CopyFS(crashed, os.DirFS(source)))
	want = must(storetest.Read(s.DB))
	must(0, s.Close())
	must(repair.BackupDirectory(t.Context(), crashed, dir, tools))
	if len(must(filepath.Glob(filepath.Join(dir, "*.log")))) == 0 {
		t.Fatal("the sample has no log")
	}
	return dir, want
}

func TestARestoredClusterServesAndGivesTheSameBackup(t *testing.T) {
	ctx, c := t.Context(), newCluster(t)
	dir, want := sample(t)

	interrupted, cancel := context.WithCancel(ctx)
	defer cancel()
	opts := tools
	opts.Progress = func(step string, _, _ int64) {
		if step == "copying" {
			cancel()
		}
	}
	if _, err := backup.Restore(interrupted, dir, c, opts); !errors.Is(err, context.Canceled) {
		t.Fatalf("an interrupted restore gave %v", err)
	} else if _, err := c.Join(ctx, "127.0.0.1:1", time.Second); err == nil {
		t.Fatal("a server joined a half-restored cluster")
	}
	must(backup.Restore(ctx, dir, c, tools))
	if diff := want.Diff(backUp(t, c, t.TempDir())); diff != "" {
		t.Error("before any server has run:", diff)
	}

	s := join(t, c)
	for name := range want {
		if name != "" {
			atOwner(ctx, []*server{s}, name, func(*server) {})
		}
	}
	if diff := want.Diff(must(storetest.Read(s.db))); diff != "" {
		t.Error("on the server:", diff)
	}
	must(0, s.tree("new").Set(key, []byte("value")))
	want["new"] = map[string]string{"key": "value"}
	later, restored := t.TempDir(), t.TempDir()
	backUp(t, c, later)
	must(repair.Restore(ctx, later, restored, tools))
	alone := must(lsm.Open(restored, lsm.Options{Kinds: tools.Kinds}))
	for i := range 3 { // the ids of these trees must be new too
		name := "alone" + strconv.Itoa(i)
		must(0, must(alone.CreateTree(lsm.TreeSpec{Name: name})).Set(key, nil))
		want[name] = map[string]string{"key": ""}
	}
	must(0, alone.Close())
	if diff := want.Diff(must(storetest.ReadDirectory(vfs.OS{}, restored))); diff != "" {
		t.Error("back on one machine:", diff)
	}

	wantRefusal(t, dir, c, tools, "running servers")
	s.stop()
	wantRefusal(t, dir, c, tools, "holds data")
}

func wantRefusal(t *testing.T, dir string, c *cluster.Cluster, opts repair.Options, want string) {
	t.Helper()
	if _, err := backup.Restore(t.Context(), dir, c, opts); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func TestABadBackupLeavesTheClusterUsable(t *testing.T) {
	c := newCluster(t)
	dir, _ := sample(t)
	wantRefusal(t, dir, c, repair.Options{}, "unknown kind")
	wantRefusal(t, t.TempDir(), c, tools, "holds no store")

	for _, path := range must(filepath.Glob(filepath.Join(dir, "*.table"))) {
		data := must(os.ReadFile(path))
		data[1] ^= 1
		must(0, os.WriteFile(path, data, 0o600))
	}
	wantRefusal(t, dir, c, tools, "checksum mismatch")

	plain := t.TempDir()
	db := must(lsm.Open(plain, lsm.Options{}))
	must(0, errors.Join(db.Set(key, nil), db.Close()))
	wantRefusal(t, plain, c, tools, "default tree")
	join(t, c)
}
