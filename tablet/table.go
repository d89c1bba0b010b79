package tablet

import (
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/tablet/internal/schema"
	"github.com/stele/stele/tablet/keyspace"
)

// table is what the data calls need of a table.
type table struct {
	data   *keyspace.Table
	schema atomic.Pointer[schema.Schema] // nil for a backup
	// notice is the cluster's record that schema came from.
	notice atomic.Pointer[notice]

	// dropping is held by DropRowRange and while a tablet leaves, and shared by the
	// calls that read a row and then write it. It comes before any row lock.
	dropping keyspace.RWLock

	queuesMu sync.Mutex
	queues   map[string]*ruleQueue // by row key
}

func newTable(data *keyspace.Table) *table {
	return &table{data: data, dropping: keyspace.NewRWLock(), queues: map[string]*ruleQueue{}}
}

// hold keeps tablets that have been found or made here.
func (s *Store) hold(data *keyspace.Table) *table {
	t := newTable(data)
	s.tablesMu.Lock()
	defer s.tablesMu.Unlock()
	s.byID[data.ID()] = t
	return t
}

// held returns what is here of a table or a backup, which in a cluster may be nothing.
func (s *Store) held(id keyspace.TableID) *table {
	s.tablesMu.RLock()
	t := s.byID[id]
	s.tablesMu.RUnlock()
	if t != nil {
		return t
	}
	s.tablesMu.Lock()
	defer s.tablesMu.Unlock()
	if s.byID[id] == nil {
		s.byID[id] = newTable(s.dir.Partial(id))
	}
	return s.byID[id]
}

// table returns the table with this full name.
func (s *Store) table(name string) (t *table, err error) {
	if s.peers != nil {
		t, err = s.announcedTable(name)
	} else {
		s.tablesMu.RLock()
		t = s.tables[name]
		s.tablesMu.RUnlock()
	}
	if t != nil || err != nil {
		return t, err
	}
	if err := tableName.check(name); err != nil {
		return nil, err
	}
	return nil, s.catalog.Tables.Missing(name)
}

// TableNames returns the full names of the tables of all projects, in order.
func (s *Store) TableNames() []string { return slices.Sorted(s.names()) }

func (s *Store) names() iter.Seq[string] {
	if s.peers != nil {
		return s.announcedNames()
	}
	return func(yield func(string) bool) {
		s.tablesMu.RLock()
		defer s.tablesMu.RUnlock()
		maps.Keys(s.tables)(yield)
	}
}

// publish opens a table to data calls, or gives them its new families.
func (s *Store) publish(name string, id keyspace.TableID, families *schema.Schema) error {
	if s.peers != nil {
		return s.announce(name, id, families, settled)
	}
	t := s.held(id)
	t.schema.Store(families)
	s.tablesMu.Lock()
	defer s.tablesMu.Unlock()
	s.tables[name] = t
	return nil
}

// withdraw closes a table to data calls.
func (s *Store) withdraw(name string) error {
	if s.peers != nil {
		return s.retract(name)
	}
	s.tablesMu.Lock()
	defer s.tablesMu.Unlock()
	delete(s.tables, name)
	return nil
}

// newID returns an id that no tablets have had.
func (s *Store) newID() keyspace.TableID {
	if s.peers != nil {
		return keyspace.RandomID() // a count could meet tablets that a crash left elsewhere
	}
	return keyspace.TableID(s.catalog.NewID())
}

// dataRequest is any request for a table's rows.
type dataRequest interface {
	GetTableName() string
	GetAuthorizedViewName() string
}

// readRequest is a dataRequest that can also name a materialized view.
type readRequest interface {
	dataRequest
	GetMaterializedViewName() string
}

func (s *Store) tableToRead(req readRequest) (*table, error) {
	if req.GetAuthorizedViewName() != "" || req.GetMaterializedViewName() != "" {
		return nil, errViews
	}
	return s.table(req.GetTableName())
}

func (s *Store) tableToWrite(req dataRequest) (*table, error) {
	switch {
	case req.GetAuthorizedViewName() != "":
		return nil, errViews
	case s.db.ReadOnly():
		return nil, errReadOnly
	}
	return s.table(req.GetTableName())
}

var errViews = refuse.Unsupported("authorized and materialized views are not supported")

// now returns the server's timestamp for cells of a table.
func (s *Store) now(families *schema.Schema) int64 {
	return families.Round(max(s.clock().UnixMicro(), 0))
}
