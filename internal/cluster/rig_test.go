package cluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	etcd "go.etcd.io/etcd/client/v3"

	"github.com/stele/stele/internal/cluster/clustertest"
	"github.com/stele/stele/lsm"
)

// patience is for what must happen, however slow the machine.
const patience = time.Minute

// rig is a cluster of engines in this process, on a real etcd and a folder. A
// group is one plain tree of the same name.
type rig struct {
	*testing.T
	ctx    context.Context
	space  clustertest.Space
	config Config
	dir    string
	drain  time.Duration
	// wrapKV, if set, stands between etcd and the clusters that are opened from now on.
	wrapKV func(etcdserverpb.KVClient) etcdserverpb.KVClient

	mu      sync.Mutex
	servers map[ID]*server
}

func newRig(t *testing.T) *rig {
	space, dir := clustertest.Etcd(t), t.TempDir()
	ctx, cancel := context.WithTimeout(context.Background(), 3*patience)
	t.Cleanup(cancel)
	return &rig{T: t, ctx: ctx, space: space, dir: dir, drain: 100 * time.Millisecond, servers: map[ID]*server{}, config: Config{
		Etcd: Etcd{Endpoints: []string{space.Addr}}, Name: space.Prefix, Store: "file://" + dir,
		Lease: patience, History: -1, Logger: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	}}
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) eventually(what string, holds func() bool) {
	r.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("it never happened that %s", what)
		}
	}
}

func (r *rig) open(config Config) *Cluster {
	r.Helper()
	c, err := Open(r.ctx, config)
	r.must(err)
	r.Cleanup(func() { _ = c.Close() })
	if r.wrapKV != nil {
		c.client.KV = etcd.NewKVFromKVClient(r.wrapKV(etcd.RetryKVClient(c.client)), c.client)
	}
	return c
}

type server struct {
	*Node
	// toEtcd and toStore, a symbolic link, are this server's own ways there.
	toEtcd  *clustertest.Relay
	toStore string
	stop    func() error
}

// start adds a server. Each prepare is called before it takes groups.
func (r *rig) start(prepare ...func(*Node)) *server {
	r.Helper()
	s := &server{toEtcd: clustertest.NewRelay(r.T, r.space.Addr), toStore: filepath.Join(r.TempDir(), "store")}
	r.must(os.Symlink(r.dir, s.toStore))
	config := r.config
	config.Etcd.Endpoints, config.Store = []string{s.toEtcd.Addr}, "file://"+s.toStore
	var err error
	s.Node, err = r.open(config).Join(r.ctx, "127.0.0.1:1", r.drain)
	r.must(err)
	engine, err := lsm.OpenShared(s.Storage(nil), lsm.Options{CacheSize: 1 << 20, MemtableSize: 1 << 20, Logger: config.Logger})
	r.must(err)
	for _, p := range prepare {
		p(s.Node)
	}
	s.Start(engine)
	s.stop = sync.OnceValue(func() error { return errors.Join(s.Close(), engine.Close()) })
	r.Cleanup(func() { s.crash() })
	r.mu.Lock()
	defer r.mu.Unlock()
	r.servers[s.id] = s
	return s
}

// crash flushes nothing. The lease is revoked, if etcd can be reached, so that tests need not wait for it.
func (s *server) crash() {
	_ = s.end(errors.New("crashed"))
	_ = s.stop()
}

// withoutBalancing leaves every group of a live server where the test puts it.
func (r *rig) withoutBalancing() {
	_, err := r.space.Client(r).Put(r.ctx, prefixOf(r.config.Name)+locksFolder+gatherLock, ID(1).String())
	r.must(err)
}

// call runs do at the group's owner, as a router would.
func (r *rig) call(entry *server, group string, do func(*server) error) error {
	for at := entry; ; {
		place, err := at.Claim(r.ctx, group)
		switch {
		case err != nil && at == entry:
			return err
		case err == nil && place.Pin != nil:
			defer place.Pin.Release()
			return errors.Join(do(at), place.Pin.Check())
		case at == entry:
			r.mu.Lock()
			if owner := r.servers[place.Server]; owner != nil {
				at = owner
			}
			r.mu.Unlock()
		default:
			if at = entry; !sleep(r.ctx, time.Millisecond) {
				return r.ctx.Err()
			}
		}
	}
}

func (s *server) set(group, key, value string) error {
	tree, err := s.engine.Tree(group)
	if errors.Is(err, lsm.ErrNotFound) {
		tree, err = s.engine.CreateTree(lsm.TreeSpec{Name: group})
	}
	if err != nil {
		return err
	}
	return tree.Set([]byte(key), []byte(value))
}

func (r *rig) set(entry *server, group, key, value string) {
	r.Helper()
	r.must(r.call(entry, group, func(s *server) error { return s.set(group, key, value) }))
}

// get returns "" for a key or tree that is missing.
func (r *rig) get(entry *server, group, key string) (value string, err error) {
	err = r.call(entry, group, func(s *server) error {
		tree, err := s.engine.Tree(group)
		var found []byte
		if err == nil {
			found, err = tree.Get([]byte(key))
		}
		if value = string(found); errors.Is(err, lsm.ErrNotFound) {
			return nil
		}
		return err
	})
	return value, err
}

func (r *rig) expect(entry *server, group, key, want string) {
	r.Helper()
	if got, err := r.get(entry, group, key); err != nil || got != want {
		r.Fatalf("%s of %s is %q, %v; want %q", key, group, got, err, want)
	}
}

// create makes unclaimed groups, as a new table's tablets are.
func (r *rig) create(s *server, prefix string, count int) []*lsm.Tree {
	r.Helper()
	specs := make([]lsm.TreeSpec, count)
	for i := range specs {
		specs[i].Name = fmt.Sprint(prefix, i)
	}
	trees, err := s.engine.CreateTrees(specs...)
	r.must(err)
	return trees
}

func (r *rig) pin(s *server, group string) *Pin {
	r.Helper()
	place, err := s.Locate(r.ctx, group)
	if err != nil || place.Pin == nil {
		r.Fatalf("%s is not here: %+v, %v", group, place, err)
	}
	return place.Pin
}

func (r *rig) state() State {
	r.Helper()
	client := r.space.Client(r)
	defer client.Close()
	state, err := Inspect(r.ctx, client, r.config.Name)
	r.must(err)
	return state
}

// objects lists a folder of the store.
func (r *rig) objects(folder string) (names []string) {
	_ = filepath.WalkDir(filepath.Join(r.dir, folder), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, strings.TrimPrefix(path, r.dir))
		}
		return nil
	})
	return names
}

func (s *server) counts() (counts []int) {
	for _, server := range s.Servers() {
		counts = append(counts, server.Groups)
	}
	return counts
}
