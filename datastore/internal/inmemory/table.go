// Package inmemory applies queries to entities that are in no stored index. No
// composite index is ever lacking for them.
package inmemory

import (
	"errors"
	"slices"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"

	"github.com/stele/stele/datastore/internal/codec"
	"github.com/stele/stele/datastore/internal/index"
	"github.com/stele/stele/datastore/internal/plan"
	"github.com/stele/stele/datastore/internal/query"
)

// Suppose calls try until it stops failing for lack of an index, each time with one more.
func Suppose(request plan.Request, try func(plan.Request) error) error {
	for request.Indexes = nil; ; {
		err := try(request)
		missing, isMissing := errors.AsType[*plan.MissingIndexError](err)
		if !isMissing || slices.ContainsFunc(request.Indexes, func(c index.Composite) bool { return c.Equal(missing.Recommended) }) {
			return err
		}
		request.Indexes = append(request.Indexes, index.Composite{ID: index.ID(len(request.Indexes) + 1), Definition: missing.Recommended})
	}
}

// Table is some entities and their rows in the built-in indexes. It never changes.
type Table struct {
	entities map[string]*pb.Entity
	rows     query.SortedRows
}

// NewTable keeps the entities, whose keys must be complete and distinct.
func NewTable(db codec.Database, entities []*pb.Entity) *Table {
	t := &Table{entities: make(map[string]*pb.Entity, len(entities))}
	var rows index.Rows
	for _, e := range entities {
		t.entities[string(codec.AppendKey(nil, e.Key))] = e
		rows.Load(db, e.Key, e.Properties, nil)
		for r := range rows.All() {
			t.rows.Add(r)
		}
	}
	t.rows.Sort()
	return t
}

// Get returns the entity with an encoded key, or nil. The caller must not change it.
func (t *Table) Get(encodedKey []byte) *pb.Entity { return t.entities[string(encodedKey)] }

// Scan opens the index rows in [lower, upper).
func (t *Table) Scan(lower, upper []byte) query.Iterator { return t.rows.Scan(lower, upper) }
