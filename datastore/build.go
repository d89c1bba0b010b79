package datastore

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"cloud.google.com/go/datastore/admin/apiv1/adminpb"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/datastore/internal/codec"
	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/datastore/internal/index"
	"github.com/stele/stele/datastore/internal/locks"
	"github.com/stele/stele/internal/trace"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/tablet/keyspace"
)

// One step of a build ends at either limit. It keeps writers from its entities meanwhile.
const (
	buildStepEntities = 2000
	buildStepBytes    = 4 << 20
)

const retryMaintenanceAfter = 2 * time.Second

// due returns an index that has rows to delete or else to build, or nil.
func (c *catalog) due() (first *indexRecord) {
	for i := range c.records {
		switch r := &c.records[i]; {
		case r.State == adminpb.Index_DELETING, r.State == adminpb.Index_ERROR && r.HasRows:
			return r
		case r.State == adminpb.Index_CREATING && first == nil:
			first = r
		}
	}
	return first
}

// maintain starts the database's work on indexes, unless it is running or none is due.
func (d *database) maintain() {
	d.admin.Lock()
	c := d.catalog.Load()
	starts := !d.maintaining && c != nil && c.due() != nil && !d.store.db.ReadOnly()
	d.maintaining = d.maintaining || starts
	d.admin.Unlock()
	if starts {
		d.store.spawn(d.maintainUntilDone)
	}
}

func (d *database) maintainUntilDone() {
	s := d.store
	for givesUp := false; ; {
		d.admin.Lock()
		r := d.catalog.Load().due()
		goesOn := r != nil && !givesUp && d.running.Err() == nil
		d.maintaining = goesOn
		d.admin.Unlock()
		if !goesOn {
			return
		}
		step := d.purge
		if r.State == adminpb.Index_CREATING {
			step = d.buildStep
		}
		ctx, done := d.turn(d.running)
		err := step(ctx, *r)
		done()
		if givesUp = errors.Is(err, keyspace.ErrDropped) || errors.Is(err, lsm.ErrClosed); err == nil || givesUp || d.running.Err() != nil {
			continue
		}
		s.opts.Logger.Warn("work on an index failed", "project", d.name.Project, "database", d.name.ID, "index", r.Definition, "error", err)
		if givesUp = s.opts.InlineMaintenance; !givesUp {
			select {
			case <-time.After(retryMaintenanceAfter):
			case <-d.running.Done():
			}
		}
	}
}

// purge deletes an index's rows, and a DELETING index itself.
func (d *database) purge(ctx context.Context, stale indexRecord) error {
	d.admin.Lock()
	defer d.admin.Unlock()
	r := *d.catalog.Load().record(stale.ID)
	deleteRows := func(b *keyspace.Batch) {
		start, end := index.CompositeRange(r.ID)
		b.DeleteRange(d.indexRows, start, end)
	}
	if r.State == adminpb.Index_ERROR {
		r.HasRows = false
		return d.update(ctx, deleteRows, r)
	}
	r.justServed = false
	d.publish(d.catalog.Load().with(r))
	err := d.store.dir.Write(ctx, func(b *keyspace.Batch) {
		deleteRows(b)
		b.Delete(d.entities, r.key())
	})
	if err == nil {
		d.publish(d.catalog.Load().without(r.ID))
	}
	return err
}

// eachOfKind visits a kind's ByKind rows in all namespaces, from a row on, until visit returns false.
func (d *database) eachOfKind(ctx context.Context, kind string, from []byte, visit func(row []byte) bool) error {
	table := []byte{byte(index.ByKind)}
	it := d.indexRows.NewIter(ctx, nil, table, lsm.PrefixEnd(table))
	var prefix []byte
	for ok := it.SeekGE(from); ok; {
		if prefix != nil && bytes.HasPrefix(it.Key(), prefix) {
			ok = visit(it.Key()) && it.Next()
			continue
		}
		namespace, _, isRow := codec.CutString(it.Key()[1:])
		if !isRow {
			return errors.Join(d.damaged("an index row"), it.Close())
		}
		if prefix = index.KindPrefix(prefix[:0], namespace, kind); bytes.Compare(it.Key(), prefix) < 0 {
			ok = it.SeekGE(prefix)
		} else if !bytes.HasPrefix(it.Key(), prefix) {
			ok = it.SeekGE(lsm.PrefixEnd(index.NamespacePrefix(nil, index.ByKind, namespace)))
		}
	}
	return it.Close()
}

// finishIfEmpty makes r READY if its kind has no entities. Every commit from now on must maintain it.
func (d *database) finishIfEmpty(ctx context.Context, r *indexRecord) error {
	isEmpty := true
	err := d.eachOfKind(ctx, r.Kind, nil, func([]byte) bool { isEmpty = false; return false })
	if err == nil && isEmpty {
		d.finish(r)
	}
	return err
}

// finish marks an index whose rows are complete at the present.
func (d *database) finish(r *indexRecord) {
	r.State, r.Since, r.Cursor = adminpb.Index_READY, d.store.db.Version(), nil
	r.Estimated, r.Ended = r.Done, d.store.opts.Clock()
}

// buildStep indexes the next entities and stores the cursor with their rows.
// Commits keep up the rows of what they change, before and behind the cursor.
func (d *database) buildStep(ctx context.Context, r indexRecord) error {
	if r.Cursor == nil {
		r.Estimated = 0
		if err := d.eachOfKind(ctx, r.Kind, nil, func([]byte) bool { r.Estimated++; return trace.Yield(ctx) == nil }); err != nil {
			return err
		}
	}
	var kindRows, keys [][]byte
	err := d.eachOfKind(ctx, r.Kind, r.Cursor, func(row []byte) bool {
		key, _ := index.EntityKey(nil, row, nil)
		kindRows, keys = append(kindRows, bytes.Clone(row)), append(keys, key)
		return len(keys) < buildStepEntities
	})
	if err != nil {
		return err
	}
	owner, space := d.store.transactions.newOwner(), lockSpaceOf(d.name)
	lockKeys := make([]locks.Key, len(keys))
	for i, key := range keys {
		lockKeys[i] = space.key(key)
	}
	if _, err := d.store.locks.Lock(ctx, &owner, lockKeys); err != nil {
		return err
	}
	defer d.store.locks.Release(&owner)

	var writes rowWrites
	done, err := d.indexEntities(ctx, &r, keys, &writes)
	switch {
	case err != nil:
		return err
	case r.State == adminpb.Index_ERROR:
		writes.reset()
	case done == 0:
		d.finish(&r)
	default:
		r.Cursor, r.Done = append(kindRows[done-1], 0), r.Done+int64(done)
		r.Estimated = max(r.Estimated, r.Done)
	}
	d.admin.Lock()
	defer d.admin.Unlock()
	if d.catalog.Load().record(r.ID).State != adminpb.Index_CREATING {
		return nil
	}
	return d.update(ctx, func(b *keyspace.Batch) { writes.addTo(b, d.indexRows) }, r)
}

// indexEntities makes r's rows for the first of the locked keys, and returns how
// many those are. It puts r in ERROR at an entity that would have too many.
func (d *database) indexEntities(ctx context.Context, r *indexRecord, keys [][]byte, writes *rowWrites) (done int, err error) {
	// The limit is on an entity's rows in all its indexes together.
	composites := append(slices.Clone(d.catalog.Load().serving[r.Kind]), r.Composite)
	it := d.entities.NewIter(ctx, nil, nil, []byte(systemRows))
	defer func() { err = cmp.Or(it.Close(), err) }()
	var rows index.Rows
	for ; done < len(keys) && writes.size() < buildStepBytes; done++ {
		isAt := func(ok bool) bool { return ok && bytes.Equal(it.Key(), keys[done]) }
		if !isAt(done > 0 && it.Next()) && !isAt(it.SeekGE(keys[done])) {
			continue
		}
		key, properties, err := d.decode(it.Key(), it.Value())
		if err != nil {
			return 0, err
		}
		rows.Load(codec.Database(d.name), key, properties, composites)
		if err := rows.Check(); err != nil {
			r.State, r.Ended = adminpb.Index_ERROR, d.store.opts.Clock()
			r.Cause = fmt.Sprintf("entity %s: %s", entity.Describe(key), status.Convert(err).Message())
			break
		}
		for row := range rows.Composites() {
			if row.Index.ID == r.ID {
				writes.set(row.Key, row.Value)
			}
		}
	}
	return done, nil
}
