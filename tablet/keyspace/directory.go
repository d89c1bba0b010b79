// Package keyspace keeps tables of sorted keys, each cut into tablets that are
// trees of the engine. It routes reads and writes, splits tablets that grow,
// and locks rows. It knows nothing of what keys and values mean.
//
// A tablet's tree is named NAMESPACE/TABLE/NUMBER and carries its own bounds, so
// the engine's list of trees is the only record of how a table is cut.
package keyspace

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/stele/stele/lsm"
)

// DefaultSplitSize is large because every tablet that takes writes adds a file to each flush.
const DefaultSplitSize = 4 << 30

// ErrDropped reports the use of a table that has been dropped.
var ErrDropped = errors.New("table has been deleted")

// TableID names a table within a directory. The caller gives each out once.
type TableID uint64

// Options configures a Directory. The zero value is safe.
type Options struct {
	// SplitSize is the stored size in bytes above which a tablet splits.
	SplitSize int64
	// InlineSplits makes a split part of the write that causes it.
	InlineSplits bool
	Logger       *slog.Logger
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
	opts.SplitSize = cmp.Or(opts.SplitSize, DefaultSplitSize)
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	d := &Directory{db: db, namespace: namespace, opts: opts}
	tables, trees := map[TableID]*Table{}, map[TableID][]*lsm.Tree{}
	for _, tree := range db.Trees() {
		name, ours := strings.CutPrefix(tree.Name(), namespace+"/")
		if !ours {
			continue
		}
		idText, numberText, _ := strings.Cut(name, "/")
		n, idErr := strconv.ParseUint(idText, 10, 64)
		number, numberErr := strconv.ParseUint(numberText, 10, 64)
		if idErr != nil || numberErr != nil {
			return nil, nil, fmt.Errorf("%w: tree %q is not named like a tablet", lsm.ErrCorrupt, tree.Name())
		}
		id := TableID(n)
		if tables[id] == nil {
			tables[id] = &Table{dir: d, id: id}
		}
		tables[id].named = max(tables[id].named, number)
		trees[id] = append(trees[id], tree)
	}
	for id, table := range tables {
		tablets := newLayout(trees[id])
		slices.SortFunc(tablets, func(a, b *Tablet) int { return bytes.Compare(a.Lower, b.Lower) })
		if !tablets.coversAllOnce() {
			return nil, nil, fmt.Errorf("%w: the tablets of %s/%d leave a gap or overlap", lsm.ErrCorrupt, namespace, id)
		}
		table.tablets.Store(&tablets)
	}
	return d, tables, nil
}

// Create durably makes a table that is cut at splits: sorted, distinct and each a whole prefix.
func (d *Directory) Create(id TableID, kind string, settings []byte, splits [][]byte) (*Table, error) {
	table := &Table{dir: d, id: id}
	bounds := slices.Concat([][]byte{nil}, splits, [][]byte{nil})
	specs := make([]lsm.TreeSpec, len(splits)+1)
	for i := range specs {
		specs[i] = lsm.TreeSpec{Name: table.nextName(), Kind: kind, Settings: settings, Lower: bounds[i], Upper: bounds[i+1]}
	}
	return table.start(d.db.CreateTrees(specs...))
}

// Close waits for a split in progress and starts no more. It leaves the DB open.
func (d *Directory) Close() {
	d.mu.Lock()
	d.closed = true
	d.mu.Unlock()
	d.splitter.Wait()
}
