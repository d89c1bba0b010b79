package stele

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/stele/stele/internal/cluster"
	"github.com/stele/stele/internal/cluster/store"
	"github.com/stele/stele/internal/port"
	"github.com/stele/stele/internal/server"
	"github.com/stele/stele/internal/vfs"
	"github.com/stele/stele/lsm"
)

// DefaultCacheSize is that of Cluster.
const DefaultCacheSize = 10 << 30

const (
	// rejoinPause follows a failure to join again, and one in each rejoinReport is logged.
	rejoinPause, rejoinReport = 500 * time.Millisecond, 30 * time.Second
	// connectionWait is how long a connection waits for a server that is between two incarnations.
	connectionWait = time.Second
)

// Etcd says how to reach etcd. Its fields are Endpoints; the PEM files CA, Cert
// and Key; and User and Password.
type Etcd = cluster.Etcd

// Cluster says which cluster to join; docs/cluster.md has the details.
type Cluster struct {
	Etcd Etcd
	// Name tells apart the clusters in one etcd. Default "default".
	Name string
	// Store is s3://bucket/prefix or file:///shared/dir. LogStore, if set, takes the logs.
	Store, LogStore string
	// Advertise is the HOST:PORT at which other servers reach the listener given to Serve.
	Advertise string
	// CacheDir, if set, keeps up to CacheSize of the store's files on a local disk.
	// Servers that share it take a folder each. The default size is DefaultCacheSize.
	CacheDir  string
	CacheSize int64
	// Lease is how long a server may be silent before others take over, in whole seconds. Default 5 s.
	Lease time.Duration
	// Grace is how long a file stays after nothing refers to it. Default an hour.
	Grace time.Duration
	// EtcdHistory is how much of etcd's history the master leaves, if etcd has no
	// other user. Default 5 minutes; if negative, it compacts none.
	EtcdHistory time.Duration
}

func (c Cluster) checkAdvertise() error {
	host, portText, err := net.SplitHostPort(c.Advertise)
	number, portErr := strconv.ParseUint(portText, 10, 16)
	if err != nil || portErr != nil || host == "" || net.ParseIP(host).IsUnspecified() || number == 0 {
		return fmt.Errorf("the advertised address %q is not a HOST:PORT that other servers could reach", c.Advertise)
	}
	return nil
}

// openCache takes the first folder that no other server uses.
func (c Cluster) openCache() (cache *store.Cache, dir string, err error) {
	if c.CacheDir == "" {
		return nil, os.TempDir(), nil
	}
	for i := 0; ; i++ {
		if dir, err = filepath.Abs(filepath.Join(c.CacheDir, strconv.Itoa(i))); err != nil {
			return nil, "", err
		}
		if cache, err = store.OpenCache(dir, cmp.Or(c.CacheSize, DefaultCacheSize)); !errors.Is(err, vfs.ErrLocked) {
			return cache, dir, err
		}
	}
}

// Member is one server of a cluster. Whenever it loses its lease it drops all
// that it holds and joins again, behind the same listeners. It is safe for concurrent use.
type Member struct {
	opts      Options
	advertise string
	process   process
	cluster   *cluster.Cluster
	cache     *store.Cache
	spoolDir  string

	arrivals chan net.Conn   // to whichever incarnation is serving
	serving  context.Context // ends when Serve should return
	stop     context.CancelFunc

	mu      sync.Mutex
	current *incarnation // nil between two

	close func() error
}

// incarnation is the engine, the layers and the server that go with one lease.
type incarnation struct {
	node   *cluster.Node
	db     *DB
	server *server.Server
}

// Join makes this process a server of the cluster, founding it if etcd and the
// store are new to it. Other servers send it calls at once, so call Serve next.
func Join(ctx context.Context, c Cluster, opts Options) (_ *Member, err error) {
	if opts.InMemory || opts.ReadOnly {
		return nil, errors.New("a server of a cluster cannot be in memory or read-only")
	} else if err := c.checkAdvertise(); err != nil {
		return nil, err
	}
	m := &Member{opts: opts.withDefaults(), advertise: c.Advertise, arrivals: make(chan net.Conn)}
	if err := m.process.prepare(m.opts); err != nil {
		return nil, err
	}
	m.cluster, err = cluster.Open(ctx, cluster.Config{
		Etcd: c.Etcd, Name: c.Name, Store: c.Store, LogStore: c.LogStore,
		Lease: c.Lease, Grace: c.Grace, History: c.EtcdHistory, Logger: m.opts.Logger,
	})
	if err != nil {
		return nil, err
	}
	if m.cache, m.spoolDir, err = c.openCache(); err != nil {
		return nil, errors.Join(err, m.cluster.Close())
	}
	m.serving, m.stop = context.WithCancel(context.Background())
	first, err := m.join(ctx)
	if err != nil {
		m.stop()
		return nil, errors.Join(err, m.cache.Close(), m.cluster.Close())
	}
	staying, leave := context.WithCancel(context.Background())
	left := make(chan error, 1)
	go func() { left <- m.run(staying, first) }()
	m.close = sync.OnceValue(func() error {
		leave()
		return errors.Join(<-left, m.cache.Close(), m.cluster.Close())
	})
	return m, nil
}

// join starts an incarnation.
func (m *Member) join(ctx context.Context) (*incarnation, error) {
	engineOptions, err := m.opts.forEngine()
	if err != nil {
		return nil, err
	}
	node, err := m.cluster.Join(ctx, m.advertise, m.opts.DrainTime)
	if err != nil {
		return nil, err
	}
	db := &DB{process: m.process}
	if db.engine, err = lsm.OpenShared(node.Storage(m.cache), engineOptions); err == nil {
		err = db.openLayers(m.opts, m.spoolDir, node)
	}
	if err != nil {
		return nil, errors.Join(err, node.Close())
	}
	running, _ := db.server.get() // nothing has closed it
	node.Start(db.engine)
	go func() {
		_ = running.Serve(port.Relayed(m.arrivals)) // it fails only by being closed
		if node.Cause() == nil {
			m.stop() // POST /shutdown, or Close
		}
	}()
	i := &incarnation{node, db, running}
	m.setCurrent(i)
	m.opts.Logger.Info("joined the cluster", "cluster", m.cluster.Name(), "incarnation", node.ID(), "address", m.advertise)
	return i, nil
}

func (m *Member) setCurrent(i *incarnation) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.current = i
}

// run replaces each incarnation that ends, until ctx does.
func (m *Member) run(ctx context.Context, i *incarnation) error {
	defer m.stop()
	for i != nil {
		select {
		case <-ctx.Done():
			i.node.HandOver()
			i.db.tasks.StopDispatch()
			m.process.workers.Close() // before the server, which they may call as they stop
			i.db.server.close()
			return errors.Join(i.node.Close(), i.db.closeLayers())
		case <-i.node.Ended():
			m.opts.Logger.Error("this server has dropped out of the cluster, and will join again", "cause", i.node.Cause())
			m.setCurrent(nil)
			i.server.Abort()
			// What was acknowledged is in the log, so nothing depends on these.
			m.opts.Logger.Debug("closed the last incarnation", "error", errors.Join(i.node.Close(), i.db.closeLayers()))
			i = m.rejoin(ctx)
		}
	}
	m.process.workers.Close()
	return nil
}

// rejoin returns nil if ctx ends first.
func (m *Member) rejoin(ctx context.Context) *incarnation {
	for reported := (time.Time{}); ctx.Err() == nil; {
		i, err := m.join(ctx)
		if err == nil {
			return i
		} else if time.Since(reported) >= rejoinReport && ctx.Err() == nil {
			reported = time.Now()
			m.opts.Logger.Warn("this server cannot join the cluster yet", "error", err)
		}
		select {
		case <-time.After(rejoinPause):
		case <-ctx.Done():
		}
	}
	return nil
}

// Serve is [DB.Serve]. While the server is out of the cluster it hangs up on
// every connection, so that clients and load balancers turn to another.
func (m *Member) Serve(listener net.Listener) error {
	if err := m.process.policy.CheckListen(listener.Addr()); err != nil {
		return errors.Join(err, listener.Close())
	}
	m.process.startWorkers(listener.Addr())
	return port.Accept(m.serving, listener, m.opts.Logger, func(conn net.Conn) {
		select {
		case m.arrivals <- conn:
		case <-time.After(connectionWait):
			_ = conn.Close() // nothing was written
		}
	})
}

// Dial is [DB.Dial]. The connection outlasts incarnations.
func (m *Member) Dial() (*grpc.ClientConn, error) {
	if m.serving.Err() != nil {
		return nil, server.ErrClosed
	}
	return server.DialThrough(func(ctx context.Context) (net.Conn, error) {
		m.mu.Lock()
		i := m.current
		m.mu.Unlock()
		if i == nil {
			return nil, cluster.ErrGone
		}
		return i.server.Pipe(ctx)
	})
}

// ReloadAccess is [DB.ReloadAccess].
func (m *Member) ReloadAccess() { m.process.policy.Reload(m.opts.Logger) }

// Close hands every tablet and database to the other servers while calls go on,
// and then stops serving. The last server flushes them instead. It may be called again.
func (m *Member) Close() error { return m.close() }
