// Package catalog stores the records of the admin APIs in a tree of their own.
// docs/format-cells.md gives the layout.
package catalog

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"time"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	"google.golang.org/protobuf/proto"

	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/tablet/keyspace"
)

// TreeName names the catalog's tree.
const TreeName = "bigtable-catalog"

const (
	formatVersion = 1
	headerKey     = "#"
	recordHeader  = 16
)

// Catalog is safe for concurrent reads. Its caller makes one edit at a time.
type Catalog struct {
	Instances  Section[*adminpb.Instance]
	Clusters   Section[*adminpb.Cluster]
	Tables     Section[*adminpb.Table]
	Backups    Section[*adminpb.Backup]
	Operations Section[*longrunningpb.Operation]

	db     *lsm.DB
	tree   *lsm.Tree // nil until Load finds it or Create makes it
	lastID uint64
}

// New returns a catalog that is empty until Load is called.
func New(db *lsm.DB) *Catalog {
	c := &Catalog{db: db}
	c.Instances = Section[*adminpb.Instance]{c, "i", "instance"}
	c.Clusters = Section[*adminpb.Cluster]{c, "c", "cluster"}
	c.Tables = Section[*adminpb.Table]{c, "t", "table"}
	c.Backups = Section[*adminpb.Backup]{c, "b", "backup"}
	c.Operations = Section[*longrunningpb.Operation]{c, "o", "operation"}
	return c
}

// Load finds the catalog's tree, if the DB has it.
func (c *Catalog) Load() (err error) {
	c.lastID = 0
	if c.tree, err = c.db.Tree(TreeName); errors.Is(err, lsm.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	switch header, err := c.tree.Get([]byte(headerKey)); {
	case errors.Is(err, lsm.ErrNotFound):
	case err != nil:
		return err
	case len(header) > 0 && header[0] != formatVersion:
		return fmt.Errorf("the Bigtable catalog has format %d, and this version of Stele reads format %d", header[0], formatVersion)
	case len(header) != 9:
		return fmt.Errorf("%w: the header of the Bigtable catalog has %d bytes", lsm.ErrCorrupt, len(header))
	default:
		c.lastID = binary.BigEndian.Uint64(header[1:])
	}
	return nil
}

// Exists reports whether the catalog has a tree.
func (c *Catalog) Exists() bool { return c.tree != nil }

// Create makes the tree that edits need, unless it exists.
func (c *Catalog) Create() (err error) {
	if !c.Exists() {
		c.tree, err = c.db.CreateTree(lsm.TreeSpec{Name: TreeName})
	}
	return err
}

// NewID returns a number that no committed record has had.
func (c *Catalog) NewID() uint64 {
	c.lastID++
	return c.lastID
}

// Reserve keeps NewID from returning id or less.
func (c *Catalog) Reserve(id uint64) { c.lastID = max(c.lastID, id) }

// Edit is a list of changes that commit together. The zero value is empty.
type Edit struct {
	changes []change
	err     error
}

type change struct{ key, value []byte } // a nil value deletes

// Commit applies the edit and syncs it, even in a DB that does not sync by
// default, since trees come and go durably and their records must keep step.
func (c *Catalog) Commit(e *Edit) error {
	if e.err != nil || len(e.changes) == 0 {
		return e.err
	}
	b := c.db.NewBatch()
	b.SetIn(c.tree, []byte(headerKey), binary.BigEndian.AppendUint64([]byte{formatVersion}, c.lastID))
	for _, change := range e.changes {
		if change.value == nil {
			b.DeleteIn(c.tree, change.key)
		} else {
			b.SetIn(c.tree, change.key, change.value)
		}
	}
	_, err := b.CommitWith(context.Background(), lsm.Synced)
	return err
}

// Resource is a message that is stored under its name.
type Resource interface {
	proto.Message
	GetName() string
}

// Record is a resource and what Stele adds to it.
type Record[R Resource] struct {
	Resource R
	// Data names the tablets of a table or a backup.
	Data keyspace.TableID
	// Time is when a table was last backed up automatically, or when a backup
	// or an operation was made.
	Time time.Time
}

// Section holds the records of one kind.
type Section[R Resource] struct {
	catalog *Catalog
	tag     string
	noun    string
}

// Missing returns the error for a name that has no record.
func (s Section[R]) Missing(name string) error {
	return refuse.NotFound("%s %.500q not found", s.noun, name)
}

// Get returns the record with this name, which the caller then owns.
func (s Section[R]) Get(name string) (Record[R], error) {
	record, found, err := s.Find(name)
	if err == nil && !found {
		err = s.Missing(name)
	}
	return record, err
}

// CheckFree refuses a name that has a record.
func (s Section[R]) CheckFree(name string) error {
	_, found, err := s.Find(name)
	if found {
		return refuse.Exists("%s %q already exists", s.noun, name)
	}
	return err
}

// Find is Get for a record that may be absent.
func (s Section[R]) Find(name string) (record Record[R], found bool, err error) {
	if s.catalog.tree == nil || len(name) >= lsm.MaxKeySize {
		return record, false, nil
	}
	value, err := s.catalog.tree.Get([]byte(s.tag + name))
	if errors.Is(err, lsm.ErrNotFound) {
		return record, false, nil
	}
	if err == nil {
		record, err = s.decode(name, value)
	}
	return record, err == nil, err
}

// Scan yields, by name, the records whose names have the prefix and come after the given name.
func (s Section[R]) Scan(prefix, after string) iter.Seq2[Record[R], error] {
	return func(yield func(Record[R], error) bool) {
		if s.catalog.tree == nil {
			return
		}
		it := s.catalog.tree.NewIter(lsm.IterOptions{Lower: []byte(s.tag + prefix), Upper: lsm.PrefixEnd([]byte(s.tag + prefix))})
		wanted := true
		for ok := it.SeekGE([]byte(s.tag + max(prefix, after+"\x00"))); ok && wanted; ok = it.Next() {
			wanted = yield(s.decode(string(it.Key()[len(s.tag):]), it.Value()))
		}
		if err := it.Close(); err != nil && wanted {
			yield(Record[R]{}, err)
		}
	}
}

// All returns, by name, the records whose names have the prefix.
func (s Section[R]) All(prefix string) ([]Record[R], error) {
	var records []Record[R]
	for record, err := range s.Scan(prefix, "") {
		if err != nil {
			return nil, err
		}
		records = append(records, record)
	}
	return records, nil
}

// Put adds or replaces a record.
func (s Section[R]) Put(e *Edit, r Record[R]) {
	value := binary.BigEndian.AppendUint64(nil, uint64(r.Data))
	value = binary.BigEndian.AppendUint64(value, uint64(r.Time.UnixMicro()))
	value, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend(value, r.Resource)
	if err != nil {
		e.err = refuse.Invalid("%s %q: %v", s.noun, r.Resource.GetName(), err)
	}
	e.changes = append(e.changes, change{[]byte(s.tag + r.Resource.GetName()), value})
}

// Delete removes a record.
func (s Section[R]) Delete(e *Edit, name string) {
	e.changes = append(e.changes, change{key: []byte(s.tag + name)})
}

func (s Section[R]) decode(name string, value []byte) (r Record[R], err error) {
	r.Resource = r.Resource.ProtoReflect().New().Interface().(R)
	if len(value) < recordHeader || proto.Unmarshal(value[recordHeader:], r.Resource) != nil {
		return r, fmt.Errorf("%w: the record of %s %q cannot be read", lsm.ErrCorrupt, s.noun, name)
	}
	r.Data = keyspace.TableID(binary.BigEndian.Uint64(value))
	r.Time = time.UnixMicro(int64(binary.BigEndian.Uint64(value[8:])))
	return r, nil
}
