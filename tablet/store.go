// Package tablet is Bigtable on the lsm engine: tables of rows and cells, cut
// into tablets that split as they grow.
//
// A [Store] has one method for each RPC that it supports of Google's data,
// table admin, instance admin and operations services. The methods take and
// return Google's protobuf types, and their errors carry a gRPC status code.
// docs/bigtable.md describes the behaviour.
package tablet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/tablet/internal/catalog"
	"github.com/stele/stele/tablet/internal/schema"
	"github.com/stele/stele/tablet/keyspace"
)

const (
	// cellKind is the kind of the trees that hold cells.
	cellKind = "bigtable"
	// namespace begins their names.
	namespace = "bigtable"
)

// Kinds returns what lsm.Options.Kinds must hold for a DB that a Store uses.
func Kinds() map[string]lsm.Kind { return map[string]lsm.Kind{cellKind: schema.Kind} }

// Options configures a Store. The zero value is safe.
type Options struct {
	// SplitSize is the stored size in bytes above which a tablet splits; 4 GiB by default.
	SplitSize int64
	// Clock gives server timestamps and the ages of backups; time.Now by default.
	// The ages of cells follow the engine's clock.
	Clock func() time.Time
	// Logger reports failures of background work; slog.Default() by default.
	Logger *slog.Logger
	// InlineMaintenance starts no goroutine: a split is part of the write that
	// causes it, and the caller runs [Store.Maintain].
	InlineMaintenance bool
	// Cluster is nil on one machine. With it, the store holds only what it adopts.
	Cluster Cluster
}

// Store is the Bigtable tables of one DB. It is safe for concurrent use.
type Store struct {
	db    *lsm.DB
	clock func() time.Time
	log   *slog.Logger
	dir   *keyspace.Directory
	locks keyspace.Locks

	// admin orders the admin calls, and guards catalog. The data calls never take it.
	admin   keyspace.RWLock
	catalog *catalog.Catalog

	tablesMu sync.RWMutex
	byID     map[keyspace.TableID]*table // of tables and backups
	tables   map[string]*table           // by name, on one machine

	membership

	stop       context.CancelFunc
	background sync.WaitGroup
}

// Open serves the tables in db, which must have been opened with [Kinds] and
// may have only one Store at a time. On a read-only DB it serves reads.
func Open(db *lsm.DB, opts Options) (*Store, error) {
	if opts.SplitSize < 0 {
		return nil, fmt.Errorf("tablet: SplitSize %d is negative", opts.SplitSize)
	}
	s := &Store{
		admin:      keyspace.NewRWLock(),
		db:         db,
		clock:      opts.Clock,
		log:        cmp.Or(opts.Logger, slog.Default()),
		catalog:    catalog.New(db),
		byID:       map[keyspace.TableID]*table{},
		membership: membership{peers: opts.Cluster, adopted: make(chan struct{}, 1)},
		tables:     map[string]*table{},
	}
	if s.clock == nil {
		s.clock = time.Now
	}
	load := s.load
	if s.peers != nil {
		load = s.join
	}
	if err := load(keyspace.Options{SplitSize: opts.SplitSize, InlineSplits: opts.InlineMaintenance, Logger: s.log}); err != nil {
		return nil, fmt.Errorf("tablet: %w", err)
	}
	var ctx context.Context
	ctx, s.stop = context.WithCancel(context.Background())
	if !db.ReadOnly() && !opts.InlineMaintenance {
		s.background.Go(func() { s.maintainUntilDone(ctx) })
	}
	return s, nil
}

// load pairs records with tablets. A record is committed after its tablets are
// made and deleted before they are dropped, so a crash leaves only tablets over.
func (s *Store) load(opts keyspace.Options) (err error) {
	if err = s.catalog.Load(); err == nil && !s.db.ReadOnly() {
		err = s.catalog.Create()
	}
	if err != nil {
		return err
	}
	var unclaimed map[keyspace.TableID]*keyspace.Table
	if s.dir, unclaimed, err = keyspace.Open(s.db, namespace, opts); err != nil {
		return err
	}
	claim := func(name string, id keyspace.TableID) (*table, error) {
		data, ok := unclaimed[id]
		if !ok {
			return nil, missingTablets(name)
		}
		delete(unclaimed, id)
		return s.hold(data), nil
	}
	tables, err := s.catalog.Tables.All("")
	if err != nil {
		return err
	}
	for _, record := range tables {
		name := record.Resource.GetName()
		t, err := claim(name, record.Data)
		if err != nil {
			return err
		}
		families, err := schema.Decode(t.data.Settings())
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		t.schema.Store(families)
		s.tables[name] = t
	}
	backups, err := s.catalog.Backups.All("")
	if err != nil {
		return err
	}
	for _, record := range backups {
		if _, err := claim(record.Resource.GetName(), record.Data); err != nil {
			return err
		}
	}
	for id, data := range unclaimed {
		s.catalog.Reserve(uint64(id))
		if !s.db.ReadOnly() {
			s.discard(data)
		}
	}
	return nil
}

func missingTablets(name string) error {
	return fmt.Errorf("%w: the tablets of %s are missing", lsm.ErrCorrupt, name)
}

// discard drops tablets that no record names. If that fails, the next Open or mending does it.
func (s *Store) discard(data *keyspace.Table) {
	if err := data.Drop(); err != nil {
		s.log.Warn("unused tablets could not be dropped", "id", data.ID(), "error", err)
		s.mended = false
		return
	}
	s.tablesMu.Lock()
	defer s.tablesMu.Unlock()
	delete(s.byID, data.ID())
}

// Close ends the store's background work. The caller then closes the DB.
func (s *Store) Close() error {
	s.stop()
	s.background.Wait()
	s.dir.Close()
	return nil
}

// inspect runs an admin call that changes nothing.
func inspect[R any](ctx context.Context, s *Store, call func() (R, error)) (none R, _ error) {
	if err := s.lockCatalog(ctx, keyspace.Together); err != nil {
		return none, toStatus(err)
	}
	defer s.admin.Unlock(keyspace.Together)
	return withStatus(ctx, call)
}

// change runs an admin call that writes.
func change[R any](ctx context.Context, s *Store, call func() (R, error)) (none R, _ error) {
	if s.db.ReadOnly() {
		return none, errReadOnly
	}
	if err := s.lockCatalog(ctx, keyspace.Alone); err != nil {
		return none, toStatus(err)
	}
	defer s.admin.Unlock(keyspace.Alone)
	if !s.catalog.Exists() { // only in a cluster
		if err := cmp.Or(s.catalog.Create(), s.markAnnounced()); err != nil {
			return none, toStatus(err)
		}
	}
	return withStatus(ctx, call)
}

func withStatus[R any](ctx context.Context, call func() (R, error)) (none R, _ error) {
	if err := ctx.Err(); err != nil {
		return none, toStatus(err)
	}
	result, err := call()
	if err != nil {
		return none, toStatus(err)
	}
	return result, nil
}

var errReadOnly = refuse.Precondition("the store is open read-only")

// toStatus gives an error of the engine or of a context its status code.
func toStatus(err error) error {
	if errors.Is(err, keyspace.ErrElsewhere) {
		return ErrElsewhere
	}
	if _, hasCode := status.FromError(err); !hasCode && errors.Is(err, keyspace.ErrDropped) {
		return refuse.As(codes.NotFound, err)
	}
	return refuse.Coded(err)
}
