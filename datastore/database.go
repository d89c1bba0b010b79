package datastore

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/datastore/internal/locks"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/tablet/keyspace"
)

// formatVersion begins the settings of a database's trees.
const formatVersion = 1

// The store's own rows follow the entities, in the same table. No key begins with systemRows.
const (
	systemRows     = "\xff"
	headerRow      = systemRows + "h"
	indexRecordRow = systemRows + "i" // and an index id
	reservationRow = systemRows + "r" // and an id's counter
	sequenceRow    = systemRows + "s"
)

// database is two tables, and what the store keeps of them in memory. One that
// has never been written has no tables, and reads as empty.
type database struct {
	store               *Store
	name                entity.Database
	entities, indexRows *keyspace.Table
	dropped             chan struct{} // also closed when it leaves for another server
	// running ends its background work. It is nil without tables.
	running context.Context
	stop    context.CancelFunc

	// catalog is nil until the database is loaded.
	catalog atomic.Pointer[catalog]
	ids     sequence
	fences  fences

	// admin orders the changes of catalog, and guards maintaining. Commits never take it.
	admin       sync.Mutex
	maintaining bool

	expiry        expiry
	statistics    statistics
	receiptsSwept atomic.Int64 // in Unix seconds
}

func (s *Store) newDatabase(name entity.Database, entities, indexRows *keyspace.Table) *database {
	d := &database{store: s, name: name, entities: entities, indexRows: indexRows, dropped: make(chan struct{})}
	d.ids.database = d
	if d.exists() {
		d.running, d.stop = context.WithCancel(s.running)
	}
	return d
}

// findDatabases reads no row. A database's tables have the ids 2n and 2n+1, are
// made and dropped in one step, and carry its name in their settings.
func (s *Store) findDatabases() (err error) {
	var tables map[keyspace.TableID]*keyspace.Table
	s.dir, tables, err = keyspace.Open(s.db, treeNamespace, keyspace.Options{
		SplitSize: s.opts.SplitSize, InlineSplits: s.opts.InlineMaintenance, Logger: s.opts.Logger, History: history, Shared: s.opts.Shared,
	})
	if err != nil {
		return err
	}
	return s.addDatabases(tables)
}

func (s *Store) addDatabases(tables map[keyspace.TableID]*keyspace.Table) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, table := range tables {
		settings := string(table.Settings())
		switch project, databaseID, isNamed := strings.Cut(settings[min(1, len(settings)):], "/"); {
		case settings != "" && settings[0] != formatVersion:
			return fmt.Errorf("a database has format %d, and this version of Stele reads format %d", settings[0], formatVersion)
		case !isNamed || tables[id^1] == nil:
			return fmt.Errorf("%w: table %d belongs to no database", lsm.ErrCorrupt, id)
		case id%2 == 0:
			name := entity.Database{Project: project, ID: databaseID}
			s.databases[name] = s.newDatabase(name, table, tables[id+1])
			s.nextTable = max(s.nextTable, id+2)
		}
	}
	return nil
}

func (s *Store) known(name entity.Database) *database {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.databases[name]
}

// find returns a loaded database, without creating it.
func (s *Store) find(ctx context.Context, name entity.Database) (*database, error) {
	if d := s.known(name); d != nil {
		return d, d.load(ctx)
	}
	d := s.newDatabase(name, nil, nil)
	d.catalog.Store(s.blank)
	return d, name.Check()
}

// findOrCreate is find for a write.
func (s *Store) findOrCreate(ctx context.Context, name entity.Database) (d *database, err error) {
	if err := s.checkWritable(ctx); err != nil {
		return nil, err
	}
	if d = s.known(name); d == nil {
		if d, err = s.create(name); err != nil {
			return nil, err
		}
	}
	return d, d.load(ctx)
}

func (s *Store) create(name entity.Database) (*database, error) {
	if err := name.Check(); err != nil {
		return nil, err
	}
	s.creating.Lock()
	defer s.creating.Unlock()
	if d := s.known(name); d != nil {
		return d, nil
	}
	id, err := s.newTableID(name)
	if err != nil {
		return nil, err
	}
	settings := fmt.Appendf([]byte{formatVersion}, "%s/%s", name.Project, name.ID)
	tables, err := s.dir.CreateTables(
		keyspace.TableSpec{ID: id, Kind: entityTrees, Settings: settings},
		keyspace.TableSpec{ID: id + 1, Kind: indexTrees, Settings: settings})
	if err != nil {
		return nil, err
	}
	d := s.newDatabase(owned(name), tables[0], tables[1])
	s.mu.Lock()
	defer s.mu.Unlock()
	s.databases[d.name] = d
	return d, nil
}

func (d *database) exists() bool { return d.entities != nil }

// get appends a row of the entity table to dst, at a snapshot or else at the present.
func (d *database) get(at *lsm.Snapshot, dst, key []byte) (value []byte, found bool, err error) {
	if !d.exists() {
		return dst, false, nil
	}
	value, err = d.entities.AppendGet(at, dst, key)
	if errors.Is(err, lsm.ErrNotFound) {
		return dst, false, nil
	}
	return value, err == nil, err
}

// getEntity returns nil for a missing entity, and otherwise a row in the memory of *buffer.
func (d *database) getEntity(at *lsm.Snapshot, buffer *[]byte, key []byte) (entity.Row, error) {
	value, found, err := d.get(at, (*buffer)[:0], key)
	if *buffer = value; !found {
		return nil, err
	}
	return entity.ParseRow(value)
}

// eachSystemRow visits the present rows in [lower, upper).
func (d *database) eachSystemRow(ctx context.Context, lower, upper []byte, visit func(key, value []byte) error) (err error) {
	it := d.entities.NewIter(ctx, nil, lower, upper)
	for ok := it.First(); ok && err == nil; ok = it.Next() {
		err = visit(it.Key(), it.Value())
	}
	return errors.Join(err, it.Close())
}

func (d *database) damaged(what string) error {
	return fmt.Errorf("%w: %s of project %q, database %q cannot be read", lsm.ErrCorrupt, what, d.name.Project, d.name.ID)
}

var lockSeed = maphash.MakeSeed()

// lockSpace keeps the lock keys of one database apart from those of others.
type lockSpace uint64

func lockSpaceOf(name entity.Database) lockSpace {
	return lockSpace(maphash.Comparable(lockSeed, name))
}

func (space lockSpace) key(row []byte) locks.Key {
	return locks.Key(maphash.Bytes(lockSeed, row) ^ uint64(space))
}
