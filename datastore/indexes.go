package datastore

import (
	"context"
	"strconv"
	"time"

	"cloud.google.com/go/datastore/admin/apiv1/adminpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/datastore/internal/index"
	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/internal/trace"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/tablet/keyspace"
)

const maxIndexes = 1000

var errTooManyIndexes = status.Errorf(codes.ResourceExhausted, "a database has at most %d composite indexes", maxIndexes)

// IndexProgress says how far the building of an index has come.
type IndexProgress struct {
	Index *adminpb.Index
	// Done and Estimated count entities. Estimated is zero until they have been counted.
	Done, Estimated int64
	// Ended is zero during the build. Both are zero for an index that its database began with.
	Started, Ended time.Time
	// Err says why the state is ERROR.
	Err error
}

// CreateIndex adds a composite index, which is READY at once if its kind has no
// entities and otherwise CREATING. The spec's project, id and state are ignored.
func (s *Store) CreateIndex(ctx context.Context, name Database, spec *adminpb.Index) (*adminpb.Index, error) {
	definition, err := definitionOf(spec)
	if err != nil {
		return nil, err
	}
	if isBuiltIn(definition) {
		return nil, refuse.Invalid("index %v is not needed: every property has a built-in index", definition)
	}
	d, r, isNew, err := s.ensureIndex(ctx, entity.Database(name), definition)
	if err != nil {
		return nil, toStatus(err)
	}
	if !isNew {
		return nil, refuse.Exists("index %v already exists, with id %d", definition, r.ID)
	}
	return r.describe(d.name), nil
}

func (s *Store) ensureIndex(ctx context.Context, name entity.Database, definition index.Definition) (d *database, r *indexRecord, isNew bool, err error) {
	if d, err = s.findOrCreate(ctx, name); err != nil {
		return nil, nil, false, err
	}
	defer d.maintain()
	d.admin.Lock()
	defer d.admin.Unlock()
	if twin := d.catalog.Load().twin(definition); twin != nil {
		return d, twin, false, nil
	}
	records, err := d.newRecords(d.catalog.Load(), definition)
	if err == nil {
		err = d.update(ctx, nil, records...)
	}
	if err != nil {
		return nil, nil, false, err
	}
	// Every commit now maintains it. Should this shortcut fail, the build does the same.
	if ready := records[0]; d.finishIfEmpty(ctx, &ready) == nil && ready.State == adminpb.Index_READY {
		_ = d.update(ctx, nil, ready)
	}
	return d, d.catalog.Load().record(records[0].ID), true, nil
}

func (d *database) newRecords(c *catalog, definitions ...index.Definition) ([]indexRecord, error) {
	if len(c.records)+len(definitions) > maxIndexes {
		return nil, errTooManyIndexes
	}
	records := make([]indexRecord, len(definitions))
	for i, definition := range definitions {
		records[i] = indexRecord{
			Composite: index.Composite{ID: c.lastID + index.ID(i) + 1, Definition: definition},
			State:     adminpb.Index_CREATING, HasRows: true, Started: d.store.opts.Clock(),
		}
	}
	return records, nil
}

// DeleteIndex stops an index from serving. It is DELETING until its rows are gone.
func (s *Store) DeleteIndex(ctx context.Context, name Database, id string) (*adminpb.Index, error) {
	if err := s.checkWritable(ctx); err != nil {
		return nil, toStatus(err)
	}
	if _, err := s.GetIndex(ctx, name, id); err != nil {
		return nil, err
	}
	d, err := s.findOrCreate(ctx, entity.Database(name))
	if err != nil {
		return nil, toStatus(err)
	}
	defer d.maintain()
	d.admin.Lock()
	defer d.admin.Unlock()
	r, err := d.catalog.Load().named(id)
	if err != nil {
		return nil, err
	}
	r.State, r.justServed = adminpb.Index_DELETING, r.State == adminpb.Index_READY
	return answer(r.describe(d.name), d.update(ctx, nil, r))
}

// GetIndex returns an index by its id.
func (s *Store) GetIndex(ctx context.Context, name Database, id string) (*adminpb.Index, error) {
	progress, err := s.IndexProgress(ctx, name, id)
	return progress.Index, err
}

// ListIndexes returns a database's composite indexes, oldest first.
func (s *Store) ListIndexes(ctx context.Context, name Database) ([]*adminpb.Index, error) {
	d, err := s.find(ctx, entity.Database(name))
	if err != nil {
		return nil, toStatus(err)
	}
	var indexes []*adminpb.Index
	for _, r := range d.catalog.Load().records {
		if !r.Expiry {
			indexes = append(indexes, r.describe(d.name))
		}
	}
	return indexes, nil
}

// IndexProgress is GetIndex with the progress of the build, which survives a restart.
func (s *Store) IndexProgress(ctx context.Context, name Database, id string) (IndexProgress, error) {
	d, err := s.find(ctx, entity.Database(name))
	if err != nil {
		return IndexProgress{}, toStatus(err)
	}
	r, err := d.catalog.Load().named(id)
	if err != nil {
		return IndexProgress{}, err
	}
	return IndexProgress{Index: r.describe(d.name), Done: r.Done, Estimated: r.Estimated, Started: r.Started, Ended: r.Ended, Err: r.failure()}, nil
}

// WaitIndex returns once an index is READY; or is in ERROR, together with
// FAILED_PRECONDITION and the cause; or has been deleted, with NOT_FOUND.
func (s *Store) WaitIndex(ctx context.Context, name Database, id string) (*adminpb.Index, error) {
	d, err := s.find(ctx, entity.Database(name))
	for err == nil {
		c := d.catalog.Load()
		var r indexRecord
		if r, err = c.named(id); err != nil {
			break
		}
		if r.State == adminpb.Index_READY || r.State == adminpb.Index_ERROR {
			return r.describe(d.name), r.failure()
		}
		err = d.awaitChange(ctx, c)
	}
	return nil, toStatus(err)
}

// awaitChange returns nil once a catalog has been replaced.
func (d *database) awaitChange(ctx context.Context, c *catalog) error {
	if err := d.store.checkWritable(ctx); err != nil {
		return err
	}
	defer trace.Begin(ctx, trace.Await).End()
	select {
	case <-c.replaced:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-d.dropped:
		return keyspace.ErrDropped
	case <-d.store.running.Done():
		return lsm.ErrClosed
	}
}

func (r indexRecord) name() string { return strconv.FormatUint(uint64(r.ID), 10) }

func (c *catalog) named(id string) (indexRecord, error) {
	n, err := strconv.ParseUint(id, 10, 64)
	if r := c.record(index.ID(n)); err == nil && r != nil && !r.Expiry {
		return *r, nil
	}
	return indexRecord{}, refuse.NotFound("index %.100q not found", id)
}

func (r indexRecord) failure() error {
	if r.State != adminpb.Index_ERROR {
		return nil
	}
	return refuse.Precondition("index %v could not be built; correct the entity, then delete and create the index: %s", r.Definition, r.Cause)
}

func (r indexRecord) describe(name entity.Database) *adminpb.Index {
	spec := specOf(r.Definition)
	spec.ProjectId, spec.IndexId, spec.State = name.Project, r.name(), r.State
	return spec
}
