package datastore

import (
	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/datastore/internal/query"
	"github.com/stele/stele/tablet/keyspace"
)

// rowIter moves like an lsm.Iter.
type rowIter interface {
	query.Iterator
	First() bool
	Err() error
}

type noRows struct{}

func (noRows) First() bool        { return false }
func (noRows) SeekGE([]byte) bool { return false }
func (noRows) SeekLT([]byte) bool { return false }
func (noRows) Next() bool         { return false }
func (noRows) Prev() bool         { return false }
func (noRows) Key() []byte        { return nil }
func (noRows) Value() []byte      { return nil }
func (noRows) Err() error         { return nil }
func (noRows) Close() error       { return nil }

func (v *view) scan(table *keyspace.Table, lower, upper []byte) rowIter {
	if table == nil || isEmptyRange(lower, upper) {
		return noRows{}
	}
	return table.NewIter(v.ctx, v.snapshot, lower, upper)
}

func isEmptyRange(lower, upper []byte) bool { return len(upper) > 0 && string(lower) >= string(upper) }

// belowSystemRows keeps an upper bound among the entities.
func belowSystemRows(upper []byte) []byte {
	if len(upper) == 0 || string(upper) > systemRows {
		return []byte(systemRows)
	}
	return upper
}

func (v *view) scanIndex(lower, upper []byte) rowIter { return v.scan(v.d.indexRows, lower, upper) }

func (v *view) scanEntities(lower, upper []byte) rowIter {
	return v.scan(v.d.entities, lower, belowSystemRows(upper))
}

func (v *view) recording() bool { return v.reads != nil }

// readIndexRange notes that the answer depends on the index rows in [lower, upper).
func (v *view) readIndexRange(lower, upper []byte) {
	if v.recording() && !isEmptyRange(lower, upper) {
		v.reads.add(read{of: indexRange, deletions: v.catalog.deletions}, lower, upper)
	}
}

// readEntityRange is readIndexRange for entities.
func (v *view) readEntityRange(lower, upper []byte) {
	if upper = belowSystemRows(upper); v.recording() && !isEmptyRange(lower, upper) {
		v.reads.add(read{of: entityRange}, lower, upper)
	}
}

func (v *view) readEntity(key []byte) {
	if v.recording() {
		v.reads.add(read{of: oneEntity}, key, nil)
	}
}

// get returns nil for a missing entity. The row lasts until the next call.
func (v *view) get(key []byte) (entity.Row, error) {
	v.readEntity(key)
	return v.rows.get(v.d, v.snapshot, key)
}
