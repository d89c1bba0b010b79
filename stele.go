// Package stele opens a data directory with every layer of Stele, and serves it
// on a port or in process.
//
// A test gets a Bigtable and a Datastore of its own like this:
//
//	db, err := stele.Open("", stele.Options{InMemory: true})
//	conn, err := db.Dial()
//	admin, err := bigtable.NewAdminClient(ctx, "project", "instance", option.WithGRPCConn(conn))
//	client, err := datastore.NewClient(ctx, "project", option.WithGRPCConn(conn))
package stele

import (
	"cmp"
	"errors"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/stele/stele/colmeta"
	"github.com/stele/stele/datastore"
	"github.com/stele/stele/datastore/transfer"
	"github.com/stele/stele/internal/cluster"
	"github.com/stele/stele/internal/server"
	"github.com/stele/stele/internal/server/access"
	"github.com/stele/stele/internal/server/otlp"
	"github.com/stele/stele/internal/server/rpc"
	"github.com/stele/stele/internal/server/tabletroute"
	"github.com/stele/stele/internal/tasks"
	"github.com/stele/stele/internal/tasks/cron"
	"github.com/stele/stele/internal/tasks/worker"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/tablet"
)

// DefaultDrainTime is that of Options.
const DefaultDrainTime = 2 * time.Second

// Options configure Open. The zero value is durable and checked.
type Options struct {
	// Memory is divided between the cache, the memtables and calls in flight.
	// The default is DefaultMemory. See also [TuneRuntime].
	Memory int64
	// MaxCache, if set, keeps the cache below its share of Memory, for work that reads little twice.
	MaxCache int64
	// SplitSize is the stored size above which a tablet splits. Default 4 GiB.
	SplitSize int64
	// InMemory keeps the data on the heap, beyond Memory, and ignores the directory.
	InMemory bool
	// ReadOnly writes nothing to the directory, and refuses calls that would.
	ReadOnly bool
	// IndexFile is an index.yaml or datastore-indexes.xml. Every Datastore database gets its indexes.
	IndexFile string
	// QueueFile is a queue.yaml. Every project gets its queues.
	QueueFile string
	// CronFile is a cron.yaml, whose jobs run from the first call of Serve. CronProject keeps
	// their tasks; DefaultCronProject by default.
	CronFile, CronProject string
	// Emulator is for tests. A query builds the index that it lacks and appends it
	// to IndexFile; POST /reset empties Datastore and the task queues, and POST /shutdown
	// makes Serve return. A task that asks for an identity token is sent without one.
	Emulator bool
	// RequireIndexes makes a query that lacks an index fail, also with Emulator.
	RequireIndexes bool
	// TransferDir is the one folder in which Datastore's admin API may import and
	// export files. Without it those calls are refused.
	TransferDir string
	// TaskTargets are the URL prefixes that HTTP tasks may call. By default they may call nothing.
	// "PROJECT=" before one limits it to that project. With Access.Tokens each needs that, or "*=".
	TaskTargets []string
	// Services are the workers that take App Engine tasks. Their commands start with the first call of Serve.
	Services []Service
	// Access says who may call the listeners given to Serve.
	Access Access
	// DrainTime is how long Close lets calls and transactions finish. Default DefaultDrainTime.
	DrainTime time.Duration
	// NoTimelines keeps no record of single calls.
	NoTimelines bool
	// OTLPEndpoint is the URL of an OpenTelemetry collector, to which every timeline is sent over HTTP.
	OTLPEndpoint string
	// Logger hears of overload and of failed background work, and at the debug level of every call.
	// Default slog.Default().
	Logger *slog.Logger
}

// Kinds returns the kinds of tree that the layers store, for those who open the
// engine alone.
func Kinds() map[string]lsm.Kind {
	kinds := tablet.Kinds()
	maps.Copy(kinds, datastore.Kinds())
	maps.Copy(kinds, colmeta.Kinds())
	maps.Copy(kinds, tasks.Kinds())
	return kinds
}

// DB is an open data directory. It is safe for concurrent use.
type DB struct {
	process
	engine    *lsm.DB
	bigtable  *tablet.Store
	datastore *datastore.Store
	colmeta   *colmeta.Catalog
	tasks     *tasks.Store
	cron      *cron.Scheduler
	server    lazyServer
	notice    notice
	// closeLayers closes the layers and then the engine.
	closeLayers, close func() error
}

// process is what outlasts the incarnations of a server in a cluster.
type process struct {
	workers          *worker.Pool
	policy           *access.Policy
	datastoreOptions datastore.Options
	cronJobs         []cron.Job
	tasksOptions     tasks.Options
}

func (o Options) withDefaults() Options {
	o.Memory, o.DrainTime, o.Logger = cmp.Or(o.Memory, DefaultMemory), cmp.Or(o.DrainTime, DefaultDrainTime), cmp.Or(o.Logger, slog.Default())
	return o
}

// prepare checks the options and reads their files. It starts nothing.
func (p *process) prepare(opts Options) (err error) {
	if p.datastoreOptions, err = opts.forDatastore(); err != nil {
		return err
	}
	if _, err = opts.exporter(); err != nil {
		return err
	}
	if p.workers, err = opts.workers(); err != nil {
		return err
	}
	if p.tasksOptions, err = opts.forTasks(p.workers); err != nil {
		return err
	}
	if err = p.readTaskFiles(opts); err != nil {
		return err
	}
	p.policy, err = access.Load(access.Options(opts.Access))
	return err
}

// Open opens the data in dir, creating it if there is none. If another process
// has it open, Open waits briefly and then fails with [lsm.ErrLocked].
func Open(dir string, opts Options) (*DB, error) {
	opts = opts.withDefaults()
	engineOptions, err := opts.forEngine()
	if err != nil {
		return nil, err
	}
	if dir != "" { // the process may change its working directory
		if dir, err = filepath.Abs(dir); err != nil {
			return nil, err
		}
	}
	db := &DB{}
	if err := db.prepare(opts); err != nil {
		return nil, err
	}
	if db.engine, err = openWhenFree(dir, engineOptions); err != nil {
		return nil, err
	}
	spoolDir := os.TempDir()
	if !opts.InMemory && !opts.ReadOnly {
		spoolDir, db.notice.dir = dir, dir
		db.notice.remove() // a server that was killed leaves one
	}
	if err := db.openLayers(opts, spoolDir, nil); err != nil {
		return nil, err
	}
	db.close = sync.OnceValue(func() error {
		db.cron.Stop()
		db.tasks.StopDispatch()
		db.workers.Close() // before the server, since they may call the server as they stop
		db.server.close()
		db.notice.withdraw()
		return db.closeLayers()
	})
	db.workers.StartExternal()
	return db, nil
}

// openLayers builds on db.engine, and closes that if it fails. The node is nil on one machine.
func (db *DB) openLayers(opts Options, spoolDir string, node *cluster.Node) error {
	exporter, err := opts.exporter()
	if err != nil {
		return errors.Join(err, db.engine.Close())
	}
	datastoreOptions := db.datastoreOptions
	datastoreOptions.Shared = node != nil
	db.colmeta = colmeta.Open(db.engine, colmeta.Options{CacheSize: opts.Memory / statisticsShare, Shared: node != nil})
	if db.bigtable, err = tablet.Open(db.engine, tablet.Options{SplitSize: opts.SplitSize, Logger: opts.Logger, Cluster: tabletroute.Cluster(node)}); err != nil {
		return errors.Join(err, db.engine.Close())
	}
	tasksOptions := db.tasksOptions
	tasksOptions.Shared = node != nil
	if db.tasks, err = tasks.Open(db.engine, tasksOptions); err != nil {
		return errors.Join(err, db.bigtable.Close(), db.engine.Close())
	}
	datastoreOptions.Outbox = db.tasks
	if db.datastore, err = datastore.Open(db.engine, datastoreOptions); err != nil {
		db.tasks.Close()
		return errors.Join(err, db.bigtable.Close(), db.engine.Close())
	}
	transfers, err := transfer.NewOperations(db.datastore, opts.TransferDir)
	if err != nil {
		db.tasks.Close()
		return errors.Join(err, db.datastore.Close(), db.bigtable.Close(), db.engine.Close())
	}
	db.cron = cron.New(db.tasks, opts.cronProject(), db.cronJobs, opts.Logger)
	db.server.config = server.Config{
		Config:    rpc.Config{Memory: opts.Memory, SpoolDir: spoolDir, Logger: opts.Logger, NoTimelines: opts.NoTimelines, Exporter: exporter},
		DrainTime: opts.DrainTime,
		Node:      node,
		Access:    db.policy,
		Engine:    db.engine,
		Bigtable:  db.bigtable,
		Datastore: db.datastore,
		Tasks:     db.tasks,
		Cron:      db.cron,
		Workers:   db.workers,
		Transfers: transfers,
		Emulator:  opts.Emulator,
		Colmeta:   db.colmeta,
	}
	db.closeLayers = func() error {
		db.cron.Close()
		db.tasks.Close()
		return errors.Join(transfers.Close(), db.datastore.Close(), db.bigtable.Close(), db.engine.Close())
	}
	return nil
}

func (o Options) exporter() (*otlp.Exporter, error) {
	switch {
	case o.OTLPEndpoint == "":
		return nil, nil
	case o.NoTimelines:
		return nil, errors.New("an OpenTelemetry endpoint needs timelines, which are turned off")
	}
	return otlp.New(o.OTLPEndpoint, o.Logger)
}

// Engine returns the storage engine under every layer. Only the DB closes it.
func (db *DB) Engine() *lsm.DB { return db.engine }

// Bigtable returns the tables, for calls that skip gRPC. Only the DB closes them.
func (db *DB) Bigtable() *tablet.Store { return db.bigtable }

// Datastore returns the entities, for calls that skip gRPC. Only the DB closes them.
func (db *DB) Datastore() *datastore.Store { return db.datastore }

// Colmeta returns the catalog of data files.
func (db *DB) Colmeta() *colmeta.Catalog { return db.colmeta }

// Close stops serving, gives calls and transactions Options.DrainTime to finish, and
// releases the directory. It may be called again.
func (db *DB) Close() error { return db.close() }
