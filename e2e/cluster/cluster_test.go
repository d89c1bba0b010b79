package cluster

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/minio/minio-go/v7"
	"golang.org/x/sync/errgroup"

	"github.com/stele/stele/e2e/internal/harness"
	"github.com/stele/stele/internal/bucket"
	"github.com/stele/stele/internal/cluster/clustertest"
	"github.com/stele/stele/internal/daemon"
)

var (
	seed   = flag.Uint64("seed", uint64(time.Now().UnixNano()), "chooses the calls, the victims and the moments of the faults")
	pause  = flag.Duration("pause", time.Second, "how long a caller waits between calls, on average")
	within = flag.Duration("within", 15*time.Second, "how soon after a fault service must be back")
)

var (
	must = harness.Must
	// fenced and unfenced build the binaries under test when they are first needed.
	fenced, unfenced func() (string, error)
)

func TestMain(m *testing.M) {
	// The tests mostly wait for leases to end, so more of them can overlap than there are processors.
	_ = flag.Set("test.parallel", "4")
	harness.Main(m, func(dir string) error {
		builder := func(name string, flags ...string) func() (string, error) {
			path := filepath.Join(dir, name)
			return sync.OnceValues(func() (string, error) { return path, harness.Build(path, append(flags, "../../cmd/stele")...) })
		}
		fenced, unfenced = builder("stele"), builder("unfenced", "-tags", "nofence")
		return nil
	})
}

// store is a folder of a bucket or of the file system.
type store struct {
	url string
	// s3 is the bucket's address, or empty.
	s3 string
	// objects gives the size of each by its name.
	objects func() map[string]int64
}

func inBucket(t *testing.T) store {
	weed, folder := clustertest.Store(t)
	return store{bucket.Scheme + clustertest.BucketName + "/" + folder, weed.Addr, func() map[string]int64 {
		sizes := map[string]int64{}
		for object := range weed.Client.ListObjects(t.Context(), clustertest.BucketName, minio.ListObjectsOptions{Prefix: folder + "/", Recursive: true}) {
			must(t, object.Err)
			sizes[strings.TrimPrefix(object.Key, folder+"/")] = object.Size
		}
		return sizes
	}}
}

func inFolder(t *testing.T) store {
	dir := t.TempDir()
	return store{url: "file://" + dir, objects: func() map[string]int64 {
		sizes := map[string]int64{}
		must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				if info, err := entry.Info(); err == nil { // or it has just been deleted
					sizes[name] = info.Size()
				}
			}
			return nil
		}))
		return sizes
	}}
}

// cluster is some servers, each behind relays of its own, and perhaps a load on them.
type cluster struct {
	t      *testing.T
	random *rand.Rand
	etcd   clustertest.Space
	store  store
	tasks  target
	// model is what new servers have in common.
	model   clustertest.Server
	servers []*server
	load    *load
}

type server struct {
	*daemon.Process
	*client
	toEtcd, toStore *clustertest.Relay
	alive           context.Context
	ended           func()
}

// newCluster has no servers yet.
func newCluster(t *testing.T, newStore func(*testing.T) store, flags ...string) *cluster {
	t.Logf("replay: go test ./e2e/cluster -run '^%s$' -seed %d -rounds %d -pause %v", t.Name(), *seed, *rounds, *pause)
	c := &cluster{t: t, etcd: clustertest.Etcd(t), store: newStore(t), tasks: newTarget(t)}
	c.random = rand.New(rand.NewPCG(*seed, xxhash.Sum64String(t.Name())))
	c.model = clustertest.Server{
		Store: c.store.url, S3: c.store.s3,
		Flags: append([]string{"--cluster", c.etcd.Prefix, "--memory", "256MiB", "--allow-task-target", c.tasks.URL + "/"}, flags...),
	}
	c.use(fenced)
	return c
}

func (c *cluster) use(build func() (string, error)) {
	program, err := build()
	must(c.t, err)
	c.model.Program = program
}

// grow starts n servers, which take their part of the load.
func (c *cluster) grow(n int) *cluster {
	for range n {
		c.start()
	}
	return c
}

func (c *cluster) start() *server {
	t, s, settings := c.t, &server{}, c.model
	s.toEtcd = clustertest.NewRelay(t, c.etcd.Addr)
	if settings.Etcd = s.toEtcd.Addr; settings.S3 != "" {
		s.toStore = clustertest.NewRelay(t, settings.S3)
		settings.S3 = s.toStore.Addr
	}
	var log bytes.Buffer
	settings.CacheDir, settings.Log = t.TempDir(), &log
	var err error
	if s.Process, err = settings.Start(); err != nil {
		t.Fatalf("%v\n%s", err, &log)
	}
	s.client = connect(t, s.Addr)
	s.alive, s.ended = context.WithCancel(t.Context())
	t.Cleanup(func() {
		err := s.Stop(syscall.SIGKILL)
		if err != nil && !strings.Contains(err.Error(), "signal: killed") {
			t.Errorf("the server at %s ended by itself: %v", s.Addr, err)
		}
		if t.Failed() {
			t.Logf("the log of %s ends:\n%s", s.Addr, log.Bytes()[max(0, log.Len()-20_000):])
		}
	})
	if c.servers = append(c.servers, s); c.load != nil {
		c.load.run(s.alive, s.client, c.random)
	}
	return s
}

// underLoad starts callers at every server, once their objects have spread.
func (c *cluster) underLoad(heapRow int, more ...object) *cluster {
	c.load = newLoad(c.t, c.servers[0].client, c.tasks, heapRow)
	c.load.objects = append(c.load.objects, more...)
	c.awaitBalance()
	for _, s := range c.servers {
		c.load.run(s.alive, s.client, c.random)
	}
	return c
}

func (c *cluster) others(but *server) []*server {
	return slices.DeleteFunc(slices.Clone(c.servers), func(s *server) bool { return s == but })
}

// stop signals a server and waits for its end.
func (c *cluster) stop(s *server, signal syscall.Signal) {
	if err := s.Stop(signal); signal != syscall.SIGKILL {
		must(c.t, err)
	}
	s.ended()
	c.servers = c.others(s)
}

// metric is 0 while the server does not answer.
func (s *server) metric(name string, labels ...string) float64 {
	metrics, _ := clustertest.ReadMetrics(s.alive, s.Addr)
	return metrics.Sum(name, labels...)
}

func (c *cluster) await(what string, happened func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(90 * time.Second); !happened(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (c *cluster) master() (master *server) {
	c.await("a master", func() bool {
		for _, s := range c.servers {
			if s.metric("stele_cluster_master") == 1 {
				master = s
			}
		}
		return master != nil
	})
	return master
}

// awaitBalance returns once nothing moves and each server has at least half its share of the groups.
func (c *cluster) awaitBalance() {
	c.t.Helper()
	c.await("the groups to spread", func() bool {
		var fewest, all, moving float64 = math.Inf(1), 0, 0
		for _, s := range c.servers {
			metrics, _ := clustertest.ReadMetrics(s.alive, s.Addr)
			groups := metrics.Sum("stele_cluster_groups")
			fewest, all, moving = min(fewest, groups), all+groups, moving+metrics.Sum("stele_cluster_moves_pending")
		}
		return moving == 0 && fewest > all/float64(2*len(c.servers))
	})
}

// expectService waits until everything can be written and read through each of the servers, and checks how long that took.
func (c *cluster) expectService(fault string, since time.Time, through ...*server) {
	c.t.Helper()
	var group errgroup.Group
	for _, s := range through {
		group.Go(func() error { return c.load.awaitService(s.client) })
	}
	must(c.t, group.Wait())
	took := time.Since(since)
	if c.t.Logf("service was back %.1f s after %s", took.Seconds(), fault); took > *within {
		c.t.Errorf("that is more than %v", *within)
	}
}

// undisturbed runs change, during which no call through the servers may fail, even if its library would retry it.
func (c *cluster) undisturbed(servers []*server, change func()) {
	c.t.Helper()
	c.expectCalm()
	for _, s := range servers {
		s.takeFailures()
	}
	change()
	c.expectCalm()
	for _, s := range servers {
		if failures := s.takeFailures(); len(failures) > 0 {
			c.t.Errorf("%d calls failed:\n%v", len(failures), errors.Join(failures[:min(5, len(failures))]...))
		}
	}
}

// expectCalm waits for service through every server.
func (c *cluster) expectCalm() {
	c.t.Helper()
	for _, s := range c.servers {
		must(c.t, c.load.awaitService(s.client))
	}
}

func (c *cluster) finish() error { return c.load.finish(c.servers[0].client) }
