// Package keyspace keeps tables of sorted keys, each cut into tablets that are
// trees of the engine. It routes reads and writes, splits tablets that grow,
// and locks rows. It knows nothing of what keys and values mean.
//
// A tablet's tree is named NAMESPACE/TABLE/NUMBER and carries its own bounds, so
// the engine's list of trees is the only record of how a table is cut.
package keyspace

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/stele/stele/lsm"
)

// defaultSplitSize is large because every tablet that takes writes adds a file to each flush.
const defaultSplitSize = 4 << 30

// ErrDropped reports the use of a table that has been dropped.
var ErrDropped = errors.New("table has been deleted")

// TableID names a table within a directory. The caller gives each out once.
type TableID uint64

// Options configures a Directory. The zero value is safe.
type Options struct {
	// SplitSize is the stored size in bytes above which a tablet splits; 4 GiB by default.
	SplitSize int64
	// InlineSplits makes a split part of the write that causes it.
	InlineSplits bool
	// History is how far back snapshots can read the tables that are created.
	History time.Duration
	// Shared says that other servers name tablets of the same namespace, so numbers are drawn at random.
	Shared bool
	// Fence, if set, is asked after each iterator is made. An error says that
	// another server may hold the tablet by now, and becomes ErrElsewhere.
	Fence  func() error
	Logger *slog.Logger
}

// Directory is the set of tables under one namespace of a DB.
type Directory struct {
	db        *lsm.DB
	namespace string
	opts      Options

	mu       sync.Mutex
	closed   bool
	splitter sync.WaitGroup
}

// Open returns the directory and the tables that it holds.
func Open(db *lsm.DB, namespace string, opts Options) (*Directory, map[TableID]*Table, error) {
	opts.SplitSize = cmp.Or(opts.SplitSize, defaultSplitSize)
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	d := &Directory{db: db, namespace: namespace, opts: opts}
	tables, err := d.Adopt(db.Trees())
	if err != nil {
		return nil, nil, err
	}
	return d, tables, nil
}

// Adopt returns the whole tables that these trees make up. It passes over the trees of other namespaces.
func (d *Directory) Adopt(all []*lsm.Tree) (map[TableID]*Table, error) {
	tables, trees := map[TableID]*Table{}, map[TableID][]*lsm.Tree{}
	for _, tree := range all {
		if !strings.HasPrefix(tree.Name(), d.namespace+"/") {
			continue
		}
		id, number, ok := ParseName(d.namespace, tree.Name())
		if !ok {
			return nil, fmt.Errorf("%w: tree %q is not named like a tablet", lsm.ErrCorrupt, tree.Name())
		}
		if tables[id] == nil {
			tables[id] = &Table{dir: d, id: id}
		}
		tables[id].named = max(tables[id].named, number)
		trees[id] = append(trees[id], tree)
	}
	for id, table := range tables {
		tablets := newLayout(trees[id])
		tablets.sort()
		if !tablets.coversAllOnce() {
			return nil, fmt.Errorf("%w: the tablets of %s/%d leave a gap or overlap", lsm.ErrCorrupt, d.namespace, id)
		}
		table.tablets.Store(&tablets)
	}
	return tables, nil
}

// ParseName returns the table and the number of the tablet whose tree has this name.
func ParseName(namespace, tree string) (id TableID, number uint64, ok bool) {
	name, ours := strings.CutPrefix(tree, namespace+"/")
	idText, numberText, _ := strings.Cut(name, "/")
	n, idErr := strconv.ParseUint(idText, 10, 64)
	number, numberErr := strconv.ParseUint(numberText, 10, 64)
	return TableID(n), number, ours && idErr == nil && numberErr == nil
}

// NamePrefix returns what the names of a table's trees start with.
func NamePrefix(namespace string, id TableID) string { return fmt.Sprintf("%s/%d/", namespace, id) }

// TableSpec describes a new table.
type TableSpec struct {
	ID TableID
	// Kind and Settings are those of its trees.
	Kind     string
	Settings []byte
	// Splits are where it is cut: sorted, distinct and each a whole prefix.
	Splits [][]byte
}

// Create is CreateTables for one table.
func (d *Directory) Create(id TableID, kind string, settings []byte, splits [][]byte) (*Table, error) {
	tables, err := d.CreateTables(TableSpec{ID: id, Kind: kind, Settings: settings, Splits: splits})
	if err != nil {
		return nil, err
	}
	return tables[0], nil
}

// CreateTables makes all the tables in one durable step, or none.
func (d *Directory) CreateTables(specs ...TableSpec) ([]*Table, error) {
	tables := make([]*Table, len(specs))
	var treeSpecs []lsm.TreeSpec
	for i, spec := range specs {
		tables[i] = &Table{dir: d, id: spec.ID}
		bounds := slices.Concat([][]byte{nil}, spec.Splits, [][]byte{nil})
		for j := range len(spec.Splits) + 1 {
			treeSpecs = append(treeSpecs, lsm.TreeSpec{
				Name: tables[i].nextName(), Kind: spec.Kind, Settings: spec.Settings,
				History: d.opts.History, Lower: bounds[j], Upper: bounds[j+1],
			})
		}
	}
	trees, err := d.db.CreateTrees(treeSpecs...)
	if err != nil {
		return nil, err
	}
	for i, spec := range specs {
		n := len(spec.Splits) + 1
		tables[i].start(trees[:n])
		trees = trees[n:]
	}
	return tables, nil
}

// Drop discards what is held of all the tables in one durable step, or none.
func (d *Directory) Drop(tables ...*Table) error {
	// Every caller locks in the same order.
	tables = slices.Compact(slices.SortedFunc(slices.Values(tables), func(a, b *Table) int { return cmp.Compare(a.id, b.id) }))
	var trees []*lsm.Tree
	for _, t := range tables {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.dropped {
			return ErrDropped
		}
		trees = append(trees, t.heldExcept("").trees()...)
	}
	err := d.db.DropTrees(trees...)
	for _, t := range tables {
		t.dropped = err == nil
	}
	return err
}

// Close waits for a split in progress and starts no more. It leaves the DB open.
func (d *Directory) Close() {
	d.mu.Lock()
	d.closed = true
	d.mu.Unlock()
	d.splitter.Wait()
}
