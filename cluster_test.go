package stele_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stele/stele"
	"github.com/stele/stele/internal/cluster"
	"github.com/stele/stele/internal/cluster/clustertest"
)

type member struct {
	*stele.Member
	addr, store string
	conn        *grpc.ClientConn
}

// newCluster returns its part of etcd, and a function that adds a server.
func newCluster(t *testing.T) (clustertest.Space, func() member) {
	space, store, cache := clustertest.Etcd(t), t.TempDir(), t.TempDir()
	return space, func() member {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		m := member{addr: listener.Addr().String(), store: store}
		m.Member, err = stele.Join(t.Context(), stele.Cluster{
			Etcd: stele.Etcd{Endpoints: []string{space.Addr}}, Name: space.Prefix, Store: "file://" + store, Advertise: m.addr, CacheDir: cache, Lease: time.Minute,
		}, stele.Options{Memory: stele.MinMemory, Logger: slog.New(slog.NewTextHandler(t.Output(), nil))})
		must(t, err)
		served := make(chan error)
		go func() { served <- m.Serve(listener) }()
		m.conn, err = m.Dial()
		must(t, err)
		t.Cleanup(func() { must(t, errors.Join(m.conn.Close(), m.Close(), <-served)) })
		return m
	}
}

func (m member) awaitMetric(t *testing.T, line string) {
	t.Helper()
	var page []byte
	for deadline := time.Now().Add(time.Minute); !strings.Contains(string(page), "\n"+line+"\n"); time.Sleep(50 * time.Millisecond) {
		if response, err := http.Get("http://" + m.addr + "/metrics"); err == nil {
			page, _ = io.ReadAll(response.Body)
			_ = response.Body.Close()
		}
		if time.Now().After(deadline) {
			t.Fatalf("the metrics never had %q:\n%s", line, page)
		}
	}
}

func TestReplacingEveryServerButTheEntryFailsNoWrite(t *testing.T) {
	t.Parallel()
	_, join := newCluster(t)
	first := join()
	createTable(t, first.conn)
	second, entry := join(), join()
	entry.awaitMetric(t, "stele_cluster_desired_servers 3")
	table := openTable(t, entry.conn)
	var written atomic.Int64
	var finished atomic.Bool
	var writer sync.WaitGroup
	writer.Go(func() {
		for ; !finished.Load() || written.Load() == 0; written.Add(1) {
			if err := table.Apply(t.Context(), fmt.Sprint(written.Load()), setCells([]byte("v"))); err != nil {
				t.Error(err)
				return
			}
		}
	})
	must(t, errors.Join(first.Close(), second.Close()))
	finished.Store(true)
	writer.Wait()
	entry.awaitMetric(t, "stele_cluster_master 1")
	must(t, entry.Close())

	table = openTable(t, join().conn)
	for i := range written.Load() {
		if row, err := table.ReadRow(t.Context(), fmt.Sprint(i)); err != nil || row == nil {
			t.Fatalf("row %d of %d is %v, %v", i, written.Load(), row, err)
		}
	}
}

func TestAServerThatLosesItsLeaseRejoinsBehindTheSameListener(t *testing.T) {
	t.Parallel()
	space, join := newCluster(t)
	m, etcd := join(), space.Client(t)
	table := createTable(t, m.conn)
	must(t, table.Apply(t.Context(), "before", setCells([]byte("v"))))
	keys, err := etcd.Get(t.Context(), "/stele/"+space.Prefix+"/servers/", clientv3.WithPrefix())
	must(t, err)
	_, err = etcd.Revoke(t.Context(), clientv3.LeaseID(keys.Kvs[0].Lease))
	must(t, err)

	must(t, table.Apply(t.Context(), "after", setCells([]byte("v")))) // the client tries again
	m.awaitMetric(t, "stele_cluster_joins_total 2")
	for _, key := range []string{"before", "after"} {
		if row, err := table.ReadRow(t.Context(), key); err != nil || row == nil {
			t.Errorf("row %s is %v, %v", key, row, err)
		}
	}
	if state, err := cluster.Inspect(t.Context(), etcd, space.Prefix); err != nil || len(state.Servers) != 1 || state.Servers[0].Addr != m.addr {
		t.Errorf("the cluster is %+v, %v", state, err)
	}
}

func TestCallsForDamagedDataNameTheObject(t *testing.T) {
	t.Parallel()
	_, join := newCluster(t)
	first := join()
	createTable(t, first.conn)
	must(t, errors.Join(first.Close(), os.RemoveAll(first.store+"/manifests")))
	join()
	table := openTable(t, join().conn)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, readErr := table.ReadRow(ctx, "row")
	for _, err := range []error{readErr, table.Apply(ctx, "row", setCells([]byte("v")))} {
		if status.Code(err) != codes.DataLoss || !strings.Contains(err.Error(), first.store+"/manifests/") {
			t.Errorf("got %v", err)
		}
	}
}

func TestJoinRefusesWhatNoServerCouldReach(t *testing.T) {
	for _, addr := range []string{"", "host", ":8086", "0.0.0.0:8086", "[::]:8086", "host:0", "host:99999", "http://host:8086"} {
		if _, err := stele.Join(t.Context(), stele.Cluster{Advertise: addr}, stele.Options{}); err == nil || !strings.Contains(err.Error(), "advertised address") {
			t.Errorf("%q gave %v", addr, err)
		}
	}
}
