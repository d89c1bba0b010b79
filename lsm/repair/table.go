package repair

import (
	"bytes"
	"encoding/json"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/sstable"
)

// table is an open table file, with what it says of itself.
type table struct {
	*sstable.Reader
	manifest.TableProperties
	values []*sstable.ValueReader // as in Table.Values
	window sstable.Window
	loaded []byte
}

func (d *directory) file(id base.FileID, t base.FileType, size int64) sstable.File {
	name := id.Name(t)
	return sstable.File{Data: d.Open(name), Name: d.Path(name), Size: size, Seed: id.Seed(), Cache: d.cache}
}

func (d *directory) openTable(id base.FileID, size int64) (*table, error) {
	reader, err := sstable.Open(d.file(id, base.TableFile, size))
	if err != nil {
		return nil, err
	}
	t := &table{Reader: reader}
	if json.Unmarshal(reader.Properties, &t.TableProperties) != nil || t.Table == nil || t.Table.ID != id {
		return nil, damageAt(t.Name, t.DataSize(), "the table's properties are malformed")
	}
	t.Table.Size = size
	for _, use := range t.Table.Values {
		t.values = append(t.values, sstable.OpenValues(d.file(use.ID, base.ValueFile, use.FileSize)))
	}
	return t, nil
}

// openUnlisted opens a table without a manifest's help.
func (d *directory) openUnlisted(id base.FileID) (*table, error) {
	size, err := d.size(id.Name(base.TableFile))
	if err != nil {
		return nil, err
	}
	return d.openTable(id, size)
}

// largeValue is where a value is that a table only refers to.
type largeValue struct {
	file int // a place in table.values
	sstable.Handle
}

func (t *table) locate(it *sstable.Iter) (largeValue, error) {
	ref, ok := sstable.ParseValueRef(it.Value, len(t.values))
	if !ok {
		return largeValue{}, t.damageAt(it, "has a malformed reference to a large value")
	}
	return largeValue{file: int(ref.File), Handle: ref.Handle}, nil
}

// load returns a large value, which lives until the next load.
func (t *table) load(v largeValue) ([]byte, error) {
	file := t.values[v.file]
	var err error
	if t.loaded, err = file.Append(t.loaded[:0], v.Handle, &t.window); err != nil {
		return nil, asDamage(file.Name, err).Err()
	}
	return t.loaded, nil
}

func (t *table) damageAt(it *sstable.Iter, problem string) error {
	return damageAt(t.Name, it.BlockHandle().Offset, "key %.64q %s", it.Key, problem)
}

// visitor hears what a walk finds. Its methods return whether to go on.
type visitor interface {
	// entry is given each version of each key, newest first.
	entry(it *sstable.Iter, newest bool) bool
	// gap is given keys that cannot be read. It may include the last key visited.
	gap(keys base.Span, damage Damage) bool
}

// walk visits a section from a key on, stepping over what is damaged.
func (t *table) walk(section sstable.Section, from []byte, v visitor) {
	var it sstable.Iter
	defer it.Close()
	// unread is the least key that has not been visited in full.
	for unread := bytes.Clone(from); ; {
		it.Open(t.Reader, section)
		it.OnePass = true
		for ok := it.SeekGE(unread); ok; ok = it.Next() {
			if bytes.Compare(it.Key, unread) < 0 {
				v.gap(base.Span{Lower: unread}, asDamage(t.Name, t.damageAt(&it, "is out of order")))
				return
			}
			unread = append(unread[:0], it.Key...)
			for newest := true; newest || it.Older(); newest = false {
				if !v.entry(&it, newest) {
					return
				}
			}
			if it.Err() != nil {
				break
			}
			unread = append(unread, 0)
		}
		if it.Err() == nil {
			return
		}
		lost := base.Span{Lower: unread, Upper: base.Successor(it.DamagedThrough())}
		if lost.IsEmpty() { // the index is no guide
			lost.Upper = nil
		}
		if !v.gap(lost, asDamage(t.Name, it.Err())) || lost.Upper == nil {
			return
		}
		unread = bytes.Clone(lost.Upper)
	}
}
