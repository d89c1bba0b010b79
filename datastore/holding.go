package datastore

import (
	"context"
	"strings"
	"time"

	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/tablet/keyspace"
)

// GroupPrefix begins the name of every database's group.
const GroupPrefix = treeNamespace + "/"

// GroupOf names the trees that move between the servers of a cluster with a database.
func GroupOf(db Database) string { return GroupPrefix + db.Project + "/" + db.ID }

// DatabaseOf is the inverse of GroupOf.
func DatabaseOf(group string) (db Database) {
	db.Project, db.ID, _ = strings.Cut(strings.TrimPrefix(group, GroupPrefix), "/")
	return db
}

func groupOfSettings(settings []byte) func(tree string) string {
	group := GroupPrefix + string(settings[min(1, len(settings)):])
	return func(string) string { return group }
}

// Adopt has a shared store serve a database, and resume its background work. The
// engine has attached its group, which has no trees if it has never been written.
func (s *Store) Adopt(db Database) error {
	s.creating.Lock()
	defer s.creating.Unlock()
	tables, err := s.dir.Adopt(s.db.GroupTrees(GroupOf(db)))
	if err == nil {
		err = s.addDatabases(tables)
	}
	if err != nil {
		return err
	}
	s.held[entity.Database(db)] = true
	if d := s.known(entity.Database(db)); d != nil {
		s.spawn(func() { s.resume(d) })
	}
	return nil
}

// Holds reports whether a shared store has adopted a database, and not released it since.
func (s *Store) Holds(db Database) bool {
	s.creating.Lock()
	defer s.creating.Unlock()
	return s.held[entity.Database(db)]
}

// Drain returns when the databases have no transaction that was lately in use, or when ctx ends.
func (s *Store) Drain(ctx context.Context, dbs ...Database) {
	const pollEvery = 5 * time.Millisecond
	for _, db := range dbs {
		for s.Busy(db) && ctx.Err() == nil {
			time.Sleep(pollEvery)
		}
	}
}

// Busy reports whether releasing a database would abort a transaction that has not been abandoned.
func (s *Store) Busy(db Database) bool {
	const abandonedAfter = 10 * time.Second
	return s.countOpen(abandonedAfter, func(name entity.Database) bool { return Database(name) == db }) > 0
}

// Release stops a database's background work and aborts its transactions, before the engine detaches its group.
func (s *Store) Release(db Database) {
	name := entity.Database(db)
	s.creating.Lock()
	defer s.creating.Unlock()
	delete(s.held, name)
	if d := s.known(name); d != nil {
		s.forget(d)
		s.dir.Release(d.entities, d.indexRows)
	}
	s.transactions.abandon(name)
}

// forget needs s.creating held.
func (s *Store) forget(d *database) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.databases, d.name)
	d.stop()
	close(d.dropped)
}

// newTableID needs s.creating held. It keeps a call that has outlasted a move from making a second copy of its database.
func (s *Store) newTableID(name entity.Database) (keyspace.TableID, error) {
	switch {
	case !s.opts.Shared:
		s.nextTable += 2
		return s.nextTable - 2, nil
	case !s.held[name]:
		return 0, keyspace.ErrElsewhere
	}
	return keyspace.RandomID(), nil
}
