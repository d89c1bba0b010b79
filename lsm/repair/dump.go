package repair

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/internal/oplog"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/sstable"
	"github.com/stele/stele/wal"
)

// Item is one thing that a file holds. Its slices live until the next is visited.
type Item struct {
	Offset int64 `json:"offset"` // of the record or block
	// Part is "edit" in a manifest; "commit" or "operation" in a log; "properties"
	// or a section's name in a table; or "damage".
	Part    string      `json:"part"`
	Tree    *uint64     `json:"tree,omitempty"` // of an operation
	Version lsm.Version `json:"version,omitempty"`
	Kind    string      `json:"kind,omitempty"`
	Key     []byte      `json:"key,omitempty"`
	Value   []byte      `json:"value,omitempty"`
	// Note says in words what has no key, or where a large value is.
	Note string          `json:"note,omitempty"`
	JSON json.RawMessage `json:"json,omitempty"`
}

// String returns the item on one line, with keys and values quoted as in Go.
func (i *Item) String() string {
	line := make([]byte, 0, 64+2*(len(i.Key)+len(i.Value)))
	line = append(append(strconv.AppendInt(line, i.Offset, 10), ' '), i.Part...)
	if i.Tree != nil {
		line = strconv.AppendUint(append(line, " tree "...), *i.Tree, 10)
	}
	if i.Kind != "" {
		line = strconv.AppendQuote(append(append(append(line, ' '), i.Kind...), ' '), string(i.Key))
		line = strconv.AppendUint(append(line, " @"...), uint64(i.Version), 10)
	}
	if len(i.Value) > 0 {
		line = strconv.AppendQuote(append(line, ' '), string(i.Value))
	}
	if i.Note != "" || i.JSON != nil {
		line = append(append(append(line, ' '), i.Note...), i.JSON...)
	}
	return string(line)
}

// Dump passes visit all that a manifest, log, table or pack file holds. It takes no
// lock. It goes on past damage, and returns the first at the end.
func Dump(ctx context.Context, path string, opts Options, visit func(*Item) error) error {
	d := &dumper{ctx: ctx, visit: visit}
	name := filepath.Base(path)
	_, fileType, numbered := base.ParseFileName(name)
	var err error
	switch {
	case name == manifest.FileName || name == manifest.TempFileName:
		err = wal.Scan(opts.disk(), path, d.inOrder(d.edit))
		if err == nil && d.records == 0 {
			err = damageAt(path, 0, "the first record is unreadable")
		}
	case numbered && fileType == base.LogFile:
		err = wal.Scan(opts.disk(), path, d.inOrder(d.commit))
	case holdsTables(name):
		dir := newDirectory(opts.disk(), filepath.Dir(path))
		defer dir.close()
		err = d.dumpTables(dir, name)
	default:
		err = fmt.Errorf("%w: %s is not named like a manifest, a log or a table", lsm.ErrInvalid, path)
	}
	if err == nil && d.err == nil {
		return d.damage
	}
	return errors.Join(err, d.err)
}

type dumper struct {
	ctx    context.Context
	visit  func(*Item) error
	err    error // from visit or ctx
	damage error // the first

	records int
	table   *table
	section sstable.Section
}

func (d *dumper) emit(item *Item) bool {
	if d.err == nil {
		d.err = d.ctx.Err()
	}
	if d.err == nil {
		d.err = d.visit(item)
	}
	return d.err == nil
}

func (d *dumper) emitDamage(damage Damage) bool {
	if d.damage == nil {
		d.damage = damage.Err()
	}
	return d.emit(&Item{Offset: damage.Offset, Part: "damage", Note: damage.Reason})
}

// inOrder points out the records that are missing between those it passes on.
func (d *dumper) inOrder(visit func(wal.Record)) func(wal.Record) error {
	var next wal.Position
	var end int64
	return func(r wal.Record) error {
		if d.records++; d.records > 1 && r.Position != next {
			d.emitDamage(Damage{File: r.File, Offset: end, Reason: fmt.Sprintf("records %d to %d are torn or damaged", next, r.Position-1)})
		}
		next, end = r.Position+1, r.Offset+wal.HeaderSize+int64(len(r.Payload))
		visit(r)
		err := d.err
		d.err = nil // Scan returns it
		return err
	}
}

func (d *dumper) edit(r wal.Record) {
	if json.Valid(r.Payload) {
		d.emit(&Item{Offset: r.Offset, Part: "edit", JSON: r.Payload})
	} else {
		d.emitDamage(Damage{File: r.File, Offset: r.Offset, Reason: "an edit is malformed"})
	}
}

func (d *dumper) commit(r wal.Record) {
	ops := oplog.NewReader(r.Payload)
	note := fmt.Sprintf("record %d; all below %d were synced", r.Position, r.Synced)
	for ok := d.emit(&Item{Offset: r.Offset, Part: "commit", Version: ops.Version, Note: note}); ok && ops.Next(); {
		ok = d.emit(&Item{
			Offset: r.Offset, Part: "operation", Tree: new(uint64(ops.Tree)),
			Version: ops.Version, Kind: ops.Kind.String(), Key: ops.Key, Value: ops.Value,
		})
	}
	if ops.Malformed {
		d.emitDamage(Damage{File: r.File, Offset: r.Offset, Reason: "a commit is malformed"})
	}
}

func (d *dumper) dumpTables(dir *directory, name string) error {
	places, err := dir.tablesIn(name)
	for _, place := range places {
		err = cmp.Or(err, d.dumpTable(dir, place))
	}
	return err
}

func (d *dumper) dumpTable(dir *directory, place *manifest.Table) (err error) {
	if d.table, err = dir.openTable(place); err != nil {
		return err
	}
	d.emit(&Item{Offset: d.table.dataEnd(), Part: "properties", JSON: d.table.Properties})
	for d.section = range sstable.SectionCount {
		d.table.walk(d.section, nil, d)
	}
	return nil
}

func (d *dumper) gap(keys base.Span, damage Damage) bool {
	damage.Reason += "; keys " + spanText(keys)
	return d.emitDamage(damage)
}

func (d *dumper) entry(it *sstable.Iter, _ bool) bool {
	item := Item{Offset: d.table.Start + it.BlockHandle().Offset, Part: d.section.String(), Version: it.Version, Kind: it.Kind.String(), Key: it.Key, Value: it.Value}
	if it.Kind == base.KindLarge {
		v, err := d.table.locate(it)
		if err != nil {
			return d.emitDamage(asDamage(d.table.Name, err))
		}
		item.Value, item.Note = nil, fmt.Sprintf("%d bytes at offset %d of %s", v.Size, v.Offset, filepath.Base(d.table.values[v.file].Name))
	}
	return d.emit(&item)
}

func spanText(keys base.Span) string {
	if len(keys.Upper) == 0 {
		return fmt.Sprintf("[%q, end)", keys.Lower)
	}
	return fmt.Sprintf("[%q, %q)", keys.Lower, keys.Upper)
}
