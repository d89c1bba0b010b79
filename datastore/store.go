// Package datastore is Google's Datastore on the lsm engine: entities, their
// index rows, queries and serializable transactions.
//
// A [Store] has one method for each call of the v1 API, and some that manage
// composite indexes. They take and return Google's protobuf types, never change
// a request, and fail with errors that carry a gRPC status code.
// docs/datastore.md describes the behaviour.
package datastore

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"cloud.google.com/go/datastore/admin/apiv1/adminpb"

	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/datastore/internal/index"
	"github.com/stele/stele/datastore/internal/locks"
	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/tablet/keyspace"
)

const (
	// treeNamespace begins the names of the store's trees.
	treeNamespace = "datastore"
	entityTrees   = "datastore-entities"
	indexTrees    = "datastore-indexes"
	// history is how far back read_time reaches.
	history = time.Hour
	// sharedDrops is how many databases one edit of a cluster's catalog surely has room for.
	sharedDrops = 16
)

// Kinds returns what lsm.Options.Kinds must hold for a DB that a Store uses.
func Kinds() map[string]lsm.Kind {
	return map[string]lsm.Kind{
		entityTrees: func(settings []byte) (lsm.Behavior, error) {
			return lsm.Behavior{PointReads: true, Group: groupOfSettings(settings)}, nil
		},
		indexTrees: func(settings []byte) (lsm.Behavior, error) {
			return lsm.Behavior{NoFilter: true, Group: groupOfSettings(settings)}, nil
		},
	}
}

// Options configures a Store. The zero value is safe.
type Options struct {
	// Indexes are composite indexes that every database gets, as from an index
	// file. One that is left out of a later Open stays until it is deleted.
	Indexes []*adminpb.Index
	// BuildMissing lets a query that lacks an index build it and then answer.
	BuildMissing bool
	// OnMissing, if set, hears once of each index that BuildMissing calls for.
	OnMissing func(*adminpb.Index)
	// Outbox takes the entities of TaskKind. Without it they are refused.
	Outbox Outbox
	// SplitSize is the stored size in bytes above which a tablet splits; 4 GiB by default.
	SplitSize int64
	// Clock should be the engine's; time.Now by default.
	Clock func() time.Time
	// Logger reports failures of background work; slog.Default() by default.
	Logger *slog.Logger
	// InlineMaintenance starts no goroutine: a split, or the building or deletion
	// of an index, is part of the call that causes it.
	InlineMaintenance bool
	// Shared is for a server of a cluster, which holds only the databases given to Adopt.
	Shared bool
}

// Database names one database of a project. The default one has the ID "".
type Database struct{ Project, ID string }

// Check refuses a name that no database can have.
func (db Database) Check() error { return entity.Database(db).Check() }

// ResourceName begins the names of its operations: projects/P, and /databases/D unless it is the default one.
func (db Database) ResourceName() string {
	if db.ID == "" {
		return "projects/" + db.Project
	}
	return "projects/" + db.Project + "/databases/" + db.ID
}

// Store is the Datastore databases of one DB. It is safe for concurrent use.
type Store struct {
	db   *lsm.DB
	opts Options
	dir  *keyspace.Directory
	// blank is the catalog that a database begins with.
	blank        *catalog
	locks        locks.Table
	transactions transactions
	largeCommit  chan struct{} // full while a commit has far more rows than its request
	reported     sync.Map      // the definitions that OnMissing has heard of

	// creating orders the creation and dropping of databases, and guards nextTable and held.
	creating  sync.Mutex
	nextTable keyspace.TableID
	held      map[entity.Database]bool // of a shared store, written or not
	mu        sync.RWMutex             // guards databases, and the start of background work
	databases map[entity.Database]*database

	turns      atomic.Pointer[Turns]
	running    context.Context
	stop       context.CancelFunc
	background sync.WaitGroup
}

// Open serves the databases in db, which must have been opened with [Kinds] and
// may have only one Store at a time. On a read-only DB it serves reads.
func Open(db *lsm.DB, opts Options) (*Store, error) {
	if opts.SplitSize < 0 {
		return nil, fmt.Errorf("datastore: SplitSize %d is negative", opts.SplitSize)
	}
	if opts.Clock == nil {
		opts.Clock = time.Now
	}
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	s := &Store{db: db, opts: opts, databases: map[entity.Database]*database{}, largeCommit: make(chan struct{}, 1)}
	s.held = map[entity.Database]bool{}
	s.running, s.stop = context.WithCancel(context.Background())
	s.transactions.init(s)
	if err := cmp.Or(s.configureIndexes(), s.findDatabases()); err != nil {
		return nil, fmt.Errorf("datastore: %w", err)
	}
	if !db.ReadOnly() && len(s.databases) > 0 {
		s.spawn(s.loadAll)
	}
	return s, nil
}

func (s *Store) configureIndexes() error {
	composites, err := Composites(s.opts.Indexes)
	records := make([]indexRecord, len(composites))
	for i, composite := range composites {
		records[i] = indexRecord{Composite: composite, State: adminpb.Index_READY, HasRows: true}
	}
	s.blank = newCatalog(records, index.ID(len(records)), 0)
	return err
}

// loadAll resumes the work on indexes in databases that no request has touched.
func (s *Store) loadAll() {
	for _, name := range s.Databases() {
		if d := s.known(entity.Database(name)); d != nil && s.running.Err() == nil {
			s.resume(d)
		}
	}
}

func (s *Store) resume(d *database) {
	if err := d.load(d.running); err != nil && d.running.Err() == nil {
		s.opts.Logger.Warn("database could not be loaded", "project", d.name.Project, "database", d.name.ID, "error", err)
	}
}

// spawn runs work in the background, unless the store is closed.
func (s *Store) spawn(work func()) {
	if s.opts.InlineMaintenance {
		work()
		return
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.running.Err() == nil {
		s.background.Go(work)
	}
}

// Close ends the store's background work. The caller then closes the DB.
func (s *Store) Close() error {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.background.Wait()
	s.dir.Close()
	return nil
}

// Databases lists, in order, those that have been written.
func (s *Store) Databases() []Database {
	s.mu.RLock()
	defer s.mu.RUnlock()
	names := make([]Database, 0, len(s.databases))
	for name := range s.databases {
		names = append(names, Database(name))
	}
	slices.SortFunc(names, func(a, b Database) int {
		return cmp.Or(strings.Compare(a.Project, b.Project), strings.Compare(a.ID, b.ID))
	})
	return names
}

// Reset drops every database, with its indexes and history, and ends every transaction.
func (s *Store) Reset(ctx context.Context) error {
	if err := s.checkWritable(ctx); err != nil {
		return toStatus(err)
	}
	s.creating.Lock()
	defer s.creating.Unlock()
	s.mu.Lock()
	dropped := slices.Collect(maps.Values(s.databases))
	s.mu.Unlock()
	atOnce := max(len(dropped), 1)
	if s.opts.Shared {
		atOnce = sharedDrops
	}
	for some := range slices.Chunk(dropped, atOnce) {
		var tables []*keyspace.Table
		for _, d := range some {
			tables = append(tables, d.entities, d.indexRows)
		}
		if err := s.dir.Drop(tables...); err != nil {
			return toStatus(err)
		}
		for _, d := range some {
			s.forget(d)
		}
	}
	s.transactions.endAll()
	return nil
}

func (s *Store) checkWritable(ctx context.Context) error {
	if s.db.ReadOnly() {
		return refuse.Precondition("the store is open read-only")
	}
	return ctx.Err()
}

// present returns the version that sees every commit so far. An idle engine's is
// moved up, so that a client can use the time that it was told as a read_time.
func (s *Store) present() lsm.Version {
	const lag = lsm.Version(time.Second)
	if now := lsm.VersionAt(s.opts.Clock()); now > s.db.Version()+lag {
		if snapshot, err := s.db.SnapshotAt(now); err == nil {
			_ = snapshot.Close()
		}
	}
	return s.db.Version()
}
