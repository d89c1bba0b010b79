package cluster

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	etcd "go.etcd.io/etcd/client/v3"

	"github.com/stele/stele/internal/cluster/clustertest"
	"github.com/stele/stele/internal/seeded"
)

var rounds = flag.Int("rounds", 0, "how many clusters go through all the faults in random order")

// fault strikes a cluster of three under load, and leaves it with three that serve.
type fault struct {
	name   string
	strike func(c *cluster, name string)
	// store is what the short test runs it on.
	store       func(*testing.T) store
	needsBucket bool
}

var faults = []fault{
	{name: "the master's death during a move", strike: killMasterDuringMove, store: inBucket},
	{name: "a silent store", strike: cutOff(storeLink, clustertest.Silent), store: inBucket, needsBucket: true},
	{name: "a refusing store", strike: cutOff(storeLink, clustertest.Refusing), store: inBucket, needsBucket: true},
	{name: "a silent etcd", strike: cutOff(etcdLink, clustertest.Silent), store: inBucket},
	{name: "a refusing etcd", strike: cutOff(etcdLink, clustertest.Refusing), store: inFolder},
	{name: "SIGSTOP", strike: pauseOne, store: inBucket},
	{name: "SIGKILL", strike: killOne, store: inBucket},
	{name: "SIGKILL of all", strike: killAll, store: inFolder},
	{name: "SIGTERM", strike: handOver, store: inBucket},
}

// outages take a service from all servers at once. They are too slow for the short test.
var outages = []fault{
	{name: "etcd's outage", strike: cutAllOff(etcdLink)},
	{name: "the store's outage", strike: cutAllOff(storeLink), needsBucket: true},
}

// restless has tablets split, and garbage collected, in the midst of the faults. Leases keep their default.
var restless = []string{"--split-size", "1MiB", "--gc-grace", "4s"}

const restlessRow = 16 << 10

func TestEachFault(t *testing.T) {
	t.Parallel()
	for _, f := range faults {
		t.Run(f.name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, f.store, restless...).grow(3).underLoad(restlessRow)
			f.strike(c, f.name)
			must(t, c.finish())
		})
	}
}

func TestFaultAfterFault(t *testing.T) {
	if t.Parallel(); *rounds == 0 {
		t.Skip("`make faults` runs it")
	}
	for round := range *rounds {
		t.Run(fmt.Sprint(round), func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, []func(*testing.T) store{inBucket, inFolder}[round%2], restless...).grow(3).underLoad(restlessRow, &schema{})
			all := slices.Concat(faults, outages)
			for _, i := range c.random.Perm(len(all)) {
				if f := all[i]; c.store.s3 != "" || !f.needsBucket {
					f.strike(c, f.name)
					c.awaitBalance()
				}
			}
			must(t, c.finish())
		})
	}
}

func (c *cluster) victim() *server { return seeded.Pick(c.random, c.servers...) }

// strike runs fault while calls are in progress, and tells when.
func (c *cluster) strike(fault func()) (when time.Time) {
	c.load.rush(c.random, func() {
		when = time.Now()
		fault()
	})
	return when
}

func killOne(c *cluster, name string) {
	victim := c.victim()
	when := c.strike(func() { c.stop(victim, syscall.SIGKILL) })
	c.expectService(name, when, c.servers...)
	c.start()
}

func killAll(c *cluster, name string) {
	when := c.strike(func() {
		for _, s := range c.servers {
			must(c.t, s.Signal(syscall.SIGKILL))
		}
		for _, s := range c.servers {
			c.stop(s, syscall.SIGKILL)
		}
	})
	c.expectService(name, when, c.grow(3).servers...)
}

func handOver(c *cluster, name string) {
	victim := c.victim()
	c.undisturbed(c.others(victim), func() {
		when := c.strike(func() { c.stop(victim, syscall.SIGTERM) })
		c.expectService(name, when, c.servers...)
	})
	c.start()
}

// pauseOne wakes its victim to calls that were made after others had taken over and written.
func pauseOne(c *cluster, name string) {
	victim := c.victim()
	when := c.strike(func() { must(c.t, victim.Signal(syscall.SIGSTOP)) })
	c.expectService(name, when, c.others(victim)...)
	var calls sync.WaitGroup
	defer calls.Wait()
	calls.Go(func() { c.load.tempt(victim.client, callTime) })
	time.Sleep(300 * time.Millisecond)
	must(c.t, victim.Signal(syscall.SIGCONT))
	c.expectService("SIGCONT", time.Now(), victim)
}

func etcdLink(s *server) *clustertest.Relay  { return s.toEtcd }
func storeLink(s *server) *clustertest.Relay { return s.toStore }

// cutOff keeps calling its victim, which clients and the other servers can still reach.
func cutOff(relayOf func(*server) *clustertest.Relay, link clustertest.Link) func(*cluster, string) {
	return func(c *cluster, name string) {
		victim := c.victim()
		when := c.strike(func() { relayOf(victim).Set(link) })
		c.expectService(name, when, c.others(victim)...)
		c.load.tempt(victim.client, time.Second)
		relayOf(victim).Set(clustertest.Open)
		c.expectService("the end of "+name, time.Now(), victim)
	}
}

// cutAllOff lasts anything from a moment to more than two leases.
func cutAllOff(relayOf func(*server) *clustertest.Relay) func(*cluster, string) {
	return func(c *cluster, name string) {
		c.strike(func() { c.setLinks(relayOf, seeded.Pick(c.random, clustertest.Silent, clustertest.Refusing)) })
		time.Sleep(time.Duration(c.random.Int64N(int64(12 * time.Second))))
		c.setLinks(relayOf, clustertest.Open)
		c.expectService("the end of "+name, time.Now(), c.servers...)
	}
}

func (c *cluster) setLinks(relayOf func(*server) *clustertest.Relay, link clustertest.Link) {
	for _, s := range c.servers {
		relayOf(s).Set(link)
	}
}

// killMasterDuringMove adds a server, and strikes as soon as etcd shows that a move was asked for.
func killMasterDuringMove(c *cluster, name string) {
	master, delay := c.master(), time.Duration(c.random.IntN(2)*c.random.IntN(30))*time.Millisecond
	ctx, cancel := context.WithTimeout(c.t.Context(), 3*callTime)
	defer cancel()
	wishes := c.etcd.Client(c.t).Watch(ctx, "/stele/"+c.etcd.Prefix+"/wishes/", etcd.WithPrefix(), etcd.WithFilterDelete())
	killed := make(chan time.Time, 1)
	go func() {
		defer close(killed)
		if wish := <-wishes; len(wish.Events) > 0 {
			time.Sleep(delay)
			killed <- time.Now()
			_ = master.Signal(syscall.SIGKILL) // the test's end reports an earlier death
		}
	}()
	c.strike(func() { c.start() })
	when, moved := <-killed
	if !moved {
		c.t.Fatal("nothing moved to the new server")
	}
	c.stop(master, syscall.SIGKILL)
	c.expectService(name, when, c.servers...)
	c.awaitBalance()
}

// A server without the read fence never doubts its lease, as if its clock stood still.
// Its writes are then stopped by the write fence alone.
func TestWithoutAFenceTheChecksFail(t *testing.T) {
	t.Parallel()
	for without, loses := range map[string]bool{"read": false, "read,write": true} {
		t.Run(without, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, inFolder)
			c.use(unfenced)
			c.model.Variables = []string{"STELE_WITHOUT=" + without}
			victim := c.grow(3).underLoad(1).victim()
			other := c.others(victim)[0]
			c.strike(func() { victim.toEtcd.Set(clustertest.Silent) })
			c.await("the lease to end", func() bool { return other.metric("stele_cluster_servers") == 2 })
			must(t, c.load.awaitService(other.client))
			c.load.tempt(victim.client, 3*time.Second)
			c.stop(victim, syscall.SIGKILL)
			err := c.finish()
			if errors.Is(err, errLost) != loses || !errors.Is(err, errOrder) {
				t.Errorf("want stale answers, and lost writes only without the write fence; got %v", err)
			}
		})
	}
}
