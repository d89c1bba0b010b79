package datastore

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"

	"github.com/stele/stele/datastore/internal/index"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/tablet/keyspace"
)

func (r indexRecord) key() []byte {
	return binary.BigEndian.AppendUint64([]byte(indexRecordRow), uint64(r.ID))
}

// save stores the records, together with what also adds, and returns the catalog
// that has them. d.admin must be held.
func (d *database) save(ctx context.Context, c *catalog, also func(*keyspace.Batch), records ...indexRecord) (*catalog, error) {
	next, values := c.with(records...), make([][]byte, len(records))
	for i := range records {
		var err error
		if values[i], err = json.Marshal(records[i]); err != nil {
			return nil, err
		}
	}
	return next, d.store.dir.Write(ctx, func(b *keyspace.Batch) {
		b.Set(d.entities, []byte(headerRow), binary.BigEndian.AppendUint64(nil, uint64(next.lastID)))
		for i, r := range records {
			b.Set(d.entities, r.key(), values[i])
		}
		if also != nil {
			also(b)
		}
	})
}

// update saves and publishes records. d.admin must be held.
func (d *database) update(ctx context.Context, also func(*keyspace.Batch), records ...indexRecord) error {
	next, err := d.save(ctx, d.catalog.Load(), also, records...)
	if err == nil {
		d.publish(next)
	}
	return err
}

// load reads the database's own rows on its first use, adds the indexes of
// Options.Indexes that it lacks, and resumes the work on its indexes.
func (d *database) load(ctx context.Context) error {
	if d.catalog.Load() != nil {
		return nil
	}
	defer d.maintain()
	d.admin.Lock()
	defer d.admin.Unlock()
	if d.catalog.Load() != nil {
		return nil
	}
	ctx = context.WithoutCancel(ctx) // what follows is done once, for all callers
	c, err := d.readCatalog(ctx)
	switch {
	case err != nil:
	case d.store.db.ReadOnly():
		c = cmp.Or(c, d.store.blank).with()
	case c == nil:
		// No entity is written before the header, so these are complete at every version.
		c, err = d.save(ctx, newCatalog(nil, 0, 0), nil, d.store.blank.records...)
	default:
		c = d.addConfigured(ctx, c)
	}
	if err = cmp.Or(err, d.ids.load()); err == nil {
		d.publish(c)
	}
	return err
}

// readCatalog returns nil if the database has no header yet.
func (d *database) readCatalog(ctx context.Context) (*catalog, error) {
	header, found, err := d.get(nil, nil, []byte(headerRow))
	if !found {
		return nil, err
	}
	if len(header) != 8 {
		return nil, d.damaged("the header")
	}
	var records []indexRecord
	err = d.eachSystemRow(ctx, []byte(indexRecordRow), lsm.PrefixEnd([]byte(indexRecordRow)), func(_, value []byte) error {
		var r indexRecord
		if json.Unmarshal(value, &r) != nil || r.Validate() != nil {
			return d.damaged("an index definition")
		}
		records = append(records, r)
		return nil
	})
	return newCatalog(records, index.ID(binary.BigEndian.Uint64(header)), 0), err
}

// addConfigured returns c if the disk takes no writes, so that reads go on.
func (d *database) addConfigured(ctx context.Context, c *catalog) *catalog {
	var lacking []index.Definition
	for _, r := range d.store.blank.records {
		if c.twin(r.Definition) == nil {
			lacking = append(lacking, r.Definition)
		}
	}
	if len(lacking) == 0 {
		return c
	}
	var next *catalog
	records, err := d.newRecords(c, lacking...)
	for i := 0; i < len(records) && err == nil; i++ {
		// No commit runs before the database is loaded.
		err = d.finishIfEmpty(ctx, &records[i])
	}
	if err == nil {
		next, err = d.save(ctx, c, nil, records...)
	}
	if err != nil {
		d.store.opts.Logger.Warn("configured indexes could not be added", "project", d.name.Project, "database", d.name.ID, "error", err)
		return c
	}
	return next
}
