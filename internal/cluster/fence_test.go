package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	etcd "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/stele/stele/internal/cluster/clustertest"
	"github.com/stele/stele/wal"
)

func TestReadsAreFencedBeforeAnotherServerTakesOver(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.config.Lease = 3 * time.Second
	cutOff := r.start()
	r.set(cutOff, "g", "k", "old")
	pin := r.pin(cutOff, "g")
	r.withoutBalancing()
	r.config.Lease = patience
	var atTakeover error
	other := r.start(func(n *Node) {
		n.Register(Layer{Adopt: func([]string) error { atTakeover = pin.Check(); return nil }})
	})
	cutOff.toEtcd.Set(clustertest.Silent)
	<-other.Departed(cutOff.id)
	r.expect(other, "g", "k", "old")
	if atTakeover == nil {
		t.Error("the old owner could still answer reads when the new one began")
	}
	if _, err := cutOff.Locate(r.ctx, "g"); !errors.Is(err, ErrGone) {
		t.Errorf("a call that waited for the lease got %v", err)
	}
}

// The lease is ended behind the server's back, as if its clock had stopped.
func TestWritesAreFencedWhateverTheClockSays(t *testing.T) {
	t.Parallel()
	for name, write := range map[string]func(*server) error{
		"log":     func(s *server) error { return s.set("g", "k", "new") },
		"catalog": func(s *server) error { return s.engine.Flush() },
		"record":  func(s *server) error { return s.PutRecordAs("g", "k", nil) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.config.Lease = maxLease
			old := r.start()
			r.set(old, "g", "k", "old")
			other := r.start()
			other.revoke(old.lease)
			<-other.Departed(old.id)
			r.expect(other, "g", "k", "old")
			r.must(old.Check())
			if err := write(old); !errors.Is(err, wal.ErrBroken) && !errors.Is(err, ErrGone) {
				t.Fatalf("the write of a server without a lease returned %v", err)
			}
			<-old.Ended()
			other.crash()
			r.expect(r.start(), "g", "k", "old")
		})
	}
}

func TestServerCutOffFromTheStoreGivesUpItsLease(t *testing.T) {
	t.Parallel()
	for name, replace := range map[string]func(string) error{
		"unmounted": func(path string) error { return os.Mkdir(path, 0o700) },
		"failing":   func(path string) error { return os.Symlink(path, path) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.config.Lease = 3 * time.Second
			cutOff := r.start()
			r.set(cutOff, "g", "k", "v")
			r.must(errors.Join(os.Remove(cutOff.toStore), replace(cutOff.toStore)))
			r.config.Lease = patience
			other := r.start()
			<-other.Departed(cutOff.id)
			r.expect(other, "g", "k", "v")
			impatient, cancel := context.WithTimeout(r.ctx, time.Second)
			defer cancel()
			if _, err := cutOff.Join(impatient, "127.0.0.1:1", time.Second); err == nil {
				t.Error("it joined again without its store")
			}
		})
	}
}

func TestServerThatCanOnlyReadTheStoreGivesUpItsLease(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.config.Lease = 3 * time.Second
	crippled := r.start()
	r.set(crippled, "g", "k", "v")
	// Its way to the store has everything, but a link to nowhere for the files.
	way := t.TempDir()
	for _, name := range []string{"CLUSTER", "CLUSTER-LOG", "log", "manifests"} {
		r.must(os.Symlink(r.dir+"/"+name, way+"/"+name))
	}
	r.must(errors.Join(os.Symlink(way+"/nowhere", way+"/files"), os.Symlink(way, way+"/link"), os.Rename(way+"/link", crippled.toStore)))
	r.config.Lease = patience
	other := r.start()
	if crippled.engine.Flush() == nil {
		t.Fatal("the flush succeeded")
	}
	r.eventually("the server leaves", func() bool { return crippled.Cause() != nil })
	if !strings.Contains(crippled.Cause().Error(), "the store") {
		t.Errorf("it left because %v", crippled.Cause())
	}
	<-other.Departed(crippled.id)
	r.expect(other, "g", "k", "v")
	impatient, cancel := context.WithTimeout(r.ctx, 2*time.Second)
	defer cancel()
	if _, err := crippled.Join(impatient, "127.0.0.1:1", time.Second); err == nil {
		t.Error("it joined again, and would be given groups that it cannot flush")
	}
}

func TestOneStuckMemberOfEtcdCostsNoLease(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	writer := r.start()
	r.withoutBalancing()
	var members []*clustertest.Relay
	config := r.config
	config.Lease, config.Etcd.Endpoints = DefaultLease, nil
	for range 3 {
		members = append(members, clustertest.NewRelay(t, r.space.Addr))
		config.Etcd.Endpoints = append(config.Etcd.Endpoints, members[len(members)-1].Addr)
	}
	n, err := r.open(config).Join(r.ctx, "127.0.0.1:1", time.Second)
	r.must(err)
	defer n.Close()
	for i, member := range members { // one of them has the watch
		member.Set(clustertest.Silent)
		r.create(writer, fmt.Sprint("t", i), 1)
		r.must(errors.Join(n.Refresh(r.ctx), n.confirm(r.ctx)))
		renewed := n.deadline.Load()
		r.eventually("the lease is renewed", func() bool { return n.deadline.Load() > renewed || n.Cause() != nil })
		if groups := n.Groups("t"); len(groups) != i+1 || n.Cause() != nil {
			t.Fatalf("the view has %v, and the server ended with %v", groups, n.Cause())
		}
		member.Set(clustertest.Open)
		r.eventually("the member is used again", func() bool { return len(n.client.Endpoints()) == len(members) })
	}
}

// lossyKV sends each transaction of a server's turn, and loses every other answer.
type lossyKV struct {
	etcdserverpb.KVClient
	sent atomic.Int64
}

func (kv *lossyKV) Txn(ctx context.Context, txn *etcdserverpb.TxnRequest, opts ...grpc.CallOption) (*etcdserverpb.TxnResponse, error) {
	response, err := kv.KVClient.Txn(ctx, txn, opts...)
	if len(txn.Failure) == 2 && kv.sent.Add(1)%2 == 1 && err == nil {
		return nil, context.DeadlineExceeded
	}
	return response, err
}

func TestEachWriteTakesEffectOnceAndIsKnownTo(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	kv := &lossyKV{}
	r.wrapKV = func(real etcdserverpb.KVClient) etcdserverpb.KVClient { kv.KVClient = real; return kv }
	n, err := r.open(r.config).Join(r.ctx, "127.0.0.1:1", time.Second)
	r.must(err)
	defer n.Close()
	create := change{[]etcd.Cmp{n.unchanged("key", 0)}, []etcd.Op{etcd.OpPut(n.prefix+"key", "")}}
	revision, err := n.write(create)
	r.must(err)
	if _, err := n.write(create); !errors.Is(err, errConflict) {
		t.Errorf("a second creation returned %v", err)
	}
	pair, err := n.read(r.ctx, "key")
	if err != nil || pair.Version != 1 || pair.ModRevision != revision || kv.sent.Load() < 4 {
		t.Errorf("after %d attempts the key is %v, %v; want one write at revision %d", kv.sent.Load(), pair, err, revision)
	}
	if _, err := n.write(change{ops: []etcd.Op{etcd.OpPut(n.prefix+"key", string(make([]byte, 1600<<10)))}}); err == nil || n.Cause() != nil {
		t.Errorf("an oversized write returned %v, and left the server with %v", err, n.Cause())
	}
}

// fatalKV ends its server with the answer to the last of some changes of descriptors, which take effect.
type fatalKV struct {
	etcdserverpb.KVClient
	left *atomic.Int64
}

func (kv fatalKV) Txn(ctx context.Context, txn *etcdserverpb.TxnRequest, opts ...grpc.CallOption) (*etcdserverpb.TxnResponse, error) {
	response, err := kv.KVClient.Txn(ctx, txn, opts...)
	if err == nil && strings.Contains(string(txn.Success[0].GetRequestPut().GetKey()), groupsFolder) && kv.left.Add(-1) == 0 {
		return nil, rpctypes.ErrGRPCNoSpace
	}
	return response, err
}

func TestEditsOfSeveralTransactionsMayBeCutShort(t *testing.T) {
	t.Parallel()
	const groups = 2*maxOps + 10
	for steps := int64(1); steps <= 3; steps++ {
		r := newRig(t)
		var left atomic.Int64
		r.wrapKV = func(real etcdserverpb.KVClient) etcdserverpb.KVClient { return fatalKV{real, &left} }
		first := r.start()
		trees, batch := r.create(first, "t", groups), first.engine.NewBatch()
		for _, tree := range trees {
			batch.SetIn(tree, []byte("k"), []byte(tree.Name()))
		}
		r.must(batch.Commit())
		if left.Store(steps); !errors.Is(first.engine.Flush(), wal.ErrBroken) {
			t.Fatalf("the flush outlasted %d transactions", steps)
		}
		first.crash()

		left.Store(steps)
		second := r.start()
		r.eventually("the takeover is cut short too", func() bool { return second.Cause() != nil })
		second.crash()
		last := r.start()
		for _, tree := range trees {
			r.expect(last, tree.Name(), "k", tree.Name())
		}
	}
}

// slowKV takes its time over each page of a view.
type slowKV struct {
	etcdserverpb.KVClient
	delay time.Duration
}

func (kv slowKV) Range(ctx context.Context, request *etcdserverpb.RangeRequest, opts ...grpc.CallOption) (*etcdserverpb.RangeResponse, error) {
	if request.Limit == pageSize {
		time.Sleep(kv.delay)
	}
	return kv.KVClient.Range(ctx, request, opts...)
}

func TestAViewThatTakesLongerThanALeaseToReadCostsNone(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.config.Lease = 3 * time.Second
	r.wrapKV = func(real etcdserverpb.KVClient) etcdserverpb.KVClient {
		return slowKV{real, r.config.Lease + time.Second}
	}
	n, err := r.open(r.config).Join(r.ctx, "127.0.0.1:1", time.Second)
	r.must(err)
	defer n.Close()
	if r.must(n.confirm(r.ctx)); !n.isMaster() {
		t.Error("the view lacks the server itself")
	}
}

// useOwnEtcd is for tests of compaction, which would break the others' reads.
func (r *rig) useOwnEtcd() {
	own, err := clustertest.StartEtcd()
	r.must(err)
	r.Cleanup(own.Stop)
	r.space.Addr, r.config.Etcd.Endpoints = own.Addr, []string{own.Addr}
}

func TestTheViewOutlivesCompaction(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.useOwnEtcd()
	r.config.History = 100 * time.Millisecond
	master, behind := r.start(), r.start()
	behind.toEtcd.Set(clustertest.Refusing)
	r.withoutBalancing()
	r.create(master, "a", 1)
	r.must(master.Refresh(r.ctx))
	missed := int64(master.Layout())
	r.create(master, "b", pageSize+1)
	client := r.space.Client(t)
	r.eventually("the master compacts etcd's history", func() bool {
		_, err := client.Get(context.Background(), "any", etcd.WithRev(missed))
		return err != nil
	})
	behind.toEtcd.Set(clustertest.Open)
	r.must(behind.Refresh(r.ctx))
	if got, want := fmt.Sprint(behind.Groups("")), fmt.Sprint(master.Groups("")); got != want || !slices.Equal(behind.counts(), []int{pageSize + 2, 0}) {
		t.Errorf("the view has %v groups, which differ from the master's", behind.counts())
	}
}

func TestTheHistoryOfASharedEtcdIsLeftAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.useOwnEtcd()
	c, client := r.open(r.config), r.space.Client(t)
	for _, key := range []string{"\x00", "/registry/pods", "/stele", "/stele0", "\xff\xff"} {
		made, err := client.Put(r.ctx, key, "")
		r.must(err)
		if err := c.compactIfAlone(r.ctx, made.Header.Revision-1); !errors.Is(err, errOtherUsers) {
			t.Errorf("beside the key %q it gave %v", key, err)
		}
		r.must(second(client.Delete(r.ctx, key)))
		if err := c.compactIfAlone(r.ctx, made.Header.Revision); !errors.Is(err, errOtherUsers) {
			t.Errorf("just after the key %q it gave %v", key, err)
		}
	}
	r.must(second(client.Get(r.ctx, "any", etcd.WithRev(1))))
	neighbor, err := client.Put(r.ctx, prefixOf("another")+changedKey, "")
	r.must(err)
	r.must(c.compactIfAlone(r.ctx, neighbor.Header.Revision))
}
