package cluster

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	etcd "go.etcd.io/etcd/client/v3"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/cluster/clustertest"
	"github.com/stele/stele/internal/daemon"
	"github.com/stele/stele/internal/programs"
	"github.com/stele/stele/internal/selfsigned"
)

func TestOpenRefuses(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.config.LogStore = "file://" + t.TempDir()
	var founders sync.WaitGroup
	for range 4 {
		founders.Go(func() { r.open(r.config) })
	}
	founders.Wait()
	other := newRig(t)
	other.open(other.config)
	newer := clustertest.Etcd(t).Prefix
	_, err := r.space.Client(t).Put(r.ctx, prefixOf(newer)+identityKey, encode(identity{Format: base.FormatVersion + 1}))
	r.must(err)
	empty := "file://" + t.TempDir()
	for cause, edit := range map[string]func(*Config){
		"the store " + empty + " is not that of":              func(c *Config) { c.Store = empty },
		"the store " + other.config.Store + " is not that of": func(c *Config) { c.Store = other.config.Store },
		"the log store " + r.config.Store + " is not that of": func(c *Config) { c.LogStore = "" },
		"the store " + r.config.LogStore + " is not that of":  func(c *Config) { c.Store, c.LogStore = c.LogStore, c.Store },
		"this etcd has no cluster":                            func(c *Config) { c.Name = "unknown" },
		"this release reads version":                          func(c *Config) { c.Name = newer },
		"letters, digits":                                     func(c *Config) { c.Name = "a/b" },
		"needs a store":                                       func(c *Config) { c.Store = "" },
		"neither s3":                                          func(c *Config) { c.Store = "/plain/path" },
		"whole seconds":                                       func(c *Config) { c.Lease = 1500 * time.Millisecond },
		"needs an endpoint":                                   func(c *Config) { c.Etcd.Endpoints = nil },
		"must be HOST:PORT":                                   func(c *Config) { c.Etcd.Endpoints = []string{"localhost"} },
		"cannot go with":                                      func(c *Config) { c.Etcd = Etcd{Endpoints: []string{"http://" + r.space.Addr}, CA: "ca"} },
		"its key go together":                                 func(c *Config) { c.Etcd.Cert = "cert" },
		"a password go together":                              func(c *Config) { c.Etcd.User = "user" },
		"holds no PEM":                                        func(c *Config) { c.Etcd.CA = r.dir + "/CLUSTER" },
	} {
		config := r.config
		edit(&config)
		if _, err := Open(r.ctx, config); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}

func TestAStoreThatTakesNoWritesFoundsNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	mistyped := r.config
	mistyped.Store += "/link/store"
	r.must(os.Symlink(r.dir+"/nowhere", r.dir+"/link"))
	impatient, cancel := context.WithTimeout(r.ctx, 2*time.Second)
	defer cancel()
	if _, err := Open(impatient, mistyped); err == nil {
		t.Fatal("it opened")
	}
	r.open(r.config)
}

func TestEtcdWithTLSAndAUser(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	cert, key, err := selfsigned.Write(t.TempDir())
	r.must(err)
	port, err := daemon.FreePort(0, 1)
	r.must(err)
	addr, peers := daemon.Loopback(port), "http://"+daemon.Loopback(port+1)
	secure, err := daemon.StartService(addr, func(dir string) *exec.Cmd {
		return exec.Command(programs.Find(t, "etcd", "etcd"), "--data-dir", dir, "--initial-cluster", "default="+peers,
			"--listen-client-urls", "https://"+addr, "--advertise-client-urls", "https://"+addr,
			"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--bcrypt-cost", "4",
			"--cert-file", cert, "--key-file", key, "--trusted-ca-file", cert, "--client-cert-auth")
	}, func() error {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	r.must(err)
	t.Cleanup(secure.Stop)
	r.config.Etcd = Etcd{Endpoints: []string{addr}, CA: cert, Cert: cert, Key: key}
	admin, prefix := r.open(r.config).client, prefixOf(r.config.Name)
	r.must(errors.Join(
		second(admin.UserAdd(r.ctx, "root", "root")), second(admin.UserGrantRole(r.ctx, "root", "root")),
		second(admin.UserAdd(r.ctx, "stele", "secret")), second(admin.RoleAdd(r.ctx, "stele")), second(admin.UserGrantRole(r.ctx, "stele", "stele")),
		second(admin.RoleGrantPermission(r.ctx, "stele", prefix, etcd.GetPrefixRangeEnd(prefix), etcd.PermissionType(etcd.PermReadWrite))),
		second(admin.AuthEnable(r.ctx)),
	))
	r.config.Etcd.User, r.config.Etcd.Password = "stele", "wrong"
	if _, err := Open(r.ctx, r.config); err == nil || !strings.Contains(err.Error(), "authentication failed") {
		t.Errorf("a wrong password gave %v", err)
	}
	r.config.Etcd.Password = "secret"
	n, err := r.open(r.config).Join(r.ctx, "127.0.0.1:1", time.Second)
	r.must(err)
	r.must(errors.Join(n.announce(func(self *serverRecord) { self.Leaving = true }), n.Refresh(r.ctx), n.renew(), n.Close()))
	if err := n.compactIfAlone(r.ctx, 1); !errors.Is(err, errOtherUsers) {
		t.Errorf("a user who sees only the cluster's keys compacted the history: %v", err)
	}

	r.config.Etcd = Etcd{Endpoints: []string{addr}}
	impatient, cancel := context.WithTimeout(r.ctx, time.Second)
	defer cancel()
	if _, err := Open(impatient, r.config); err == nil || !strings.Contains(err.Error(), "whether it wants TLS") {
		t.Errorf("cleartext gave %v", err)
	}
}

func second[T any](_ T, err error) error { return err }

func TestDesiredServers(t *testing.T) {
	idle, busy, flooded := Load{}, Load{Running: 60}, Load{Running: 100, Pending: 5000}
	for _, c := range []struct {
		name    string
		loads   []Load
		groups  int
		lasting time.Duration
		want    int
	}{
		{"a burst", []Load{flooded, flooded, flooded}, 100, 4 * time.Minute, 3},
		{"a flood", []Load{flooded, flooded, flooded}, 100, 6 * time.Minute, 4},
		{"a long flood that no server answers", []Load{flooded, flooded, flooded}, 100, 10 * time.Hour, 4},
		{"one hot row", []Load{flooded, idle, idle}, 100, time.Hour, 3},
		{"one group", []Load{flooded, idle}, 1, time.Hour, 2},
		{"no spare", []Load{busy, busy, busy}, 100, time.Hour, 4},
		{"a spare", []Load{busy, busy, idle}, 100, 10 * time.Hour, 3},
		{"a lull", []Load{idle, idle, idle, idle}, 100, 20 * time.Minute, 4},
		{"a long lull", []Load{idle, idle, idle, idle}, 100, time.Hour, 3},
		{"nothing to do", []Load{idle}, 0, 10 * time.Hour, 1},
		{"every server leaving", nil, 0, time.Hour, 1},
	} {
		var s sizer
		start, got := time.Unix(1e9, 0), 0
		for now := start; now.Sub(start) <= c.lasting; now = now.Add(10 * time.Second) {
			got = s.decide(now, c.loads, c.groups)
		}
		if got != c.want {
			t.Errorf("%s: %d servers, want %d", c.name, got, c.want)
		}
	}
}
