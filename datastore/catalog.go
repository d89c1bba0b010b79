package datastore

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"cloud.google.com/go/datastore/admin/apiv1/adminpb"

	"github.com/stele/stele/datastore/internal/index"
	"github.com/stele/stele/lsm"
)

// indexRecord is a composite index as it is stored, in JSON.
type indexRecord struct {
	index.Composite
	State adminpb.Index_State
	// HasRows is cleared once the rows of an index in ERROR have been deleted.
	HasRows bool
	// Since is the first version at which the rows of a READY index are complete.
	Since lsm.Version `json:",omitempty"`
	// Cursor is the ByKind row from which the build goes on.
	Cursor          []byte    `json:",omitempty"`
	Done, Estimated int64     `json:",omitempty"`
	Started, Ended  time.Time `json:",omitzero"`
	// Cause says why the state is ERROR.
	Cause string `json:",omitempty"`

	// justServed has commits keep up a DELETING index a little longer, for the
	// sake of transactions that have read it and are about to commit.
	justServed bool
}

func (r indexRecord) isMaintained() bool {
	return r.State == adminpb.Index_CREATING || r.State == adminpb.Index_READY || r.justServed
}

// catalog is a database's composite indexes at one moment. It is replaced, never changed.
type catalog struct {
	records []indexRecord // by id
	lastID  index.ID
	// deletions counts the indexes that have stopped serving since the database was loaded.
	deletions int
	// By kind: the indexes that commits keep up, those of them that are READY, and those of these that queries use.
	maintained, ready, serving map[string][]index.Composite
	// written hears of commits if a time-to-live policy is active. It is set before the catalog is published.
	written chan<- struct{}

	// commits is shared by the commits that use this catalog, and taken for good by its replacement.
	commits  sync.RWMutex
	replaced chan struct{}
}

func newCatalog(records []indexRecord, lastID index.ID, deletions int) *catalog {
	c := &catalog{
		records: records, lastID: lastID, deletions: deletions, replaced: make(chan struct{}),
		maintained: map[string][]index.Composite{}, ready: map[string][]index.Composite{}, serving: map[string][]index.Composite{},
	}
	for _, r := range records {
		if r.isMaintained() {
			c.maintained[r.Kind] = append(c.maintained[r.Kind], r.Composite)
		}
		if r.State == adminpb.Index_READY {
			c.ready[r.Kind] = append(c.ready[r.Kind], r.Composite)
		}
		if r.State == adminpb.Index_READY && !r.Expiry {
			c.serving[r.Kind] = append(c.serving[r.Kind], r.Composite)
		}
	}
	return c
}

func (c *catalog) position(id index.ID) (int, bool) {
	return slices.BinarySearchFunc(c.records, id, func(r indexRecord, id index.ID) int { return cmp.Compare(r.ID, id) })
}

// record returns nil for an unknown id. The caller must not change the result.
func (c *catalog) record(id index.ID) *indexRecord {
	if i, found := c.position(id); found {
		return &c.records[i]
	}
	return nil
}

// twin returns the index that has the definition and is not on its way out, or nil.
func (c *catalog) twin(definition index.Definition) *indexRecord {
	if i := slices.IndexFunc(c.records, func(r indexRecord) bool { return r.State != adminpb.Index_DELETING && r.Equal(definition) }); i >= 0 {
		return &c.records[i]
	}
	return nil
}

// with returns a catalog in which the records are added or replaced.
func (c *catalog) with(changed ...indexRecord) *catalog {
	records, lastID, deletions := slices.Clone(c.records), c.lastID, c.deletions
	for _, r := range changed {
		if i, found := c.position(r.ID); found {
			if records[i].State == adminpb.Index_READY && r.State != adminpb.Index_READY {
				deletions++
			}
			records[i] = r
		} else {
			records, lastID = append(records, r), r.ID
		}
	}
	return newCatalog(records, lastID, deletions)
}

func (c *catalog) without(id index.ID) *catalog {
	return newCatalog(slices.DeleteFunc(slices.Clone(c.records), func(r indexRecord) bool { return r.ID == id }), c.lastID, c.deletions)
}

// pin returns the catalog for a commit, which must not wait for a lock until it calls unpin.
func (d *database) pin() *catalog {
	for {
		if c := d.catalog.Load(); c.commits.TryRLock() {
			return c
		}
	}
}

func (c *catalog) unpin() {
	c.commits.RUnlock()
	c.wakeSweeper()
}

// publish replaces the catalog and waits for the commits that use the old one.
// New commits do not wait. d.admin must be held.
func (d *database) publish(next *catalog) {
	d.watchExpiry(next)
	defer next.wakeSweeper()
	if old := d.catalog.Swap(next); old != nil {
		old.commits.Lock()
		close(old.replaced)
	}
}
