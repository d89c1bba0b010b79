// Package clustertest runs what a cluster needs on loopback, for tests, benchmarks and trying it out.
package clustertest

import (
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/stele/stele/internal/bucket/buckettest"
	"github.com/stele/stele/internal/daemon"
	"github.com/stele/stele/internal/programs"
)

// BucketName is the one bucket of a store that this package starts.
const BucketName = "stele"

// StartEtcd runs an etcd of one member. It grants leases as short as a second.
func StartEtcd() (*daemon.Service, error) {
	program, err := programs.Look("etcd", "etcd")
	if err != nil {
		return nil, err
	}
	port, err := daemon.FreePort(0, 1)
	if err != nil {
		return nil, err
	}
	clients, peers := "http://"+daemon.Loopback(port), "http://"+daemon.Loopback(port+1)
	return daemon.StartService(daemon.Loopback(port), func(dir string) *exec.Cmd {
		return exec.Command(program, "--name", "only", "--data-dir", dir+"/data", "--initial-cluster", "only="+peers,
			"--listen-client-urls", clients, "--advertise-client-urls", clients,
			"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers,
			"--heartbeat-interval", "50", "--election-timeout", "500", "--auto-compaction-retention", "10m")
	}, func() error {
		response, err := (&http.Client{Timeout: time.Second}).Get(clients + "/health")
		if err != nil {
			return err
		}
		if _ = response.Body.Close(); response.StatusCode != http.StatusOK {
			return errors.New(response.Status)
		}
		return nil
	})
}

// StartStore runs SeaweedFS with the empty bucket BucketName.
func StartStore() (*buckettest.Store, error) {
	program, err := programs.Look("seaweedfs", "weed")
	if err != nil {
		return nil, err
	}
	return buckettest.Run(program, BucketName)
}

// The tests of a binary share these, which end with it.
var (
	sharedEtcd  = sync.OnceValues(StartEtcd)
	sharedStore = sync.OnceValues(StartStore)
	prefixes    atomic.Int64
)

func newPrefix() string { return fmt.Sprintf("test%04d", prefixes.Add(1)) }

// Space is one test's part of etcd.
type Space struct {
	Addr string
	// Prefix is a plain word that starts no other test's keys.
	Prefix string
}

// Etcd gives the test a space of its own, or skips it if etcd is not installed.
func Etcd(t testing.TB) Space {
	t.Helper()
	programs.Find(t, "etcd", "etcd")
	etcd, err := sharedEtcd()
	if err != nil {
		t.Fatal(err)
	}
	return Space{etcd.Addr, newPrefix()}
}

// Client connects until the test ends. It does not add the prefix to keys.
func (s Space) Client(t testing.TB) *clientv3.Client {
	t.Helper()
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{s.Addr}, Logger: zap.NewNop()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// Store gives the test a folder of its own in the bucket BucketName, or skips it if SeaweedFS is not installed.
func Store(t testing.TB) (store *buckettest.Store, folder string) {
	t.Helper()
	programs.Find(t, "seaweedfs", "weed")
	store, err := sharedStore()
	if err != nil {
		t.Fatal(err)
	}
	return store, newPrefix()
}
