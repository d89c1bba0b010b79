// Package colmeta catalogs column-wise statistics of data files, and prunes the
// files and row groups that a predicate cannot match.
//
// A block is a row group. A plan leaves a block out only if its statistics prove
// that no row matches, so the reader must still apply the filter.
package colmeta

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"sync"
	"time"

	"github.com/stele/stele/colmeta/internal/store"
	"github.com/stele/stele/colmeta/stats"
	"github.com/stele/stele/lsm"
)

// Test for these with errors.Is.
var (
	// ErrNotFound reports a table or a version that does not exist.
	ErrNotFound = lsm.ErrNotFound
	// ErrInvalid reports a bad change or query. For a predicate the error is a *PredicateError.
	ErrInvalid = lsm.ErrInvalid
	// ErrConflict reports a change that does not fit the table as it now is.
	ErrConflict = store.ErrConflict
	// ErrExpired reports a version that Expire has forgotten.
	ErrExpired = store.ErrExpired
)

const (
	kind       = "colmeta"
	treePrefix = "colmeta/"
)

// Kinds returns the kinds of tree that a Catalog stores, for lsm.Options.Kinds.
func Kinds() map[string]lsm.Kind { return map[string]lsm.Kind{kind: store.Kind} }

// Catalog is the set of tables in a DB. It is safe for concurrent use.
type Catalog struct {
	db    *lsm.DB
	sizes store.Sizes
	cache store.Cache

	shared   bool
	creating sync.RWMutex // guards held
	held     map[string]bool
}

// Options configure Open.
type Options struct {
	// CacheSize bounds the decoded statistics that are kept on the heap once plans
	// repeat. A column of a million blocks takes 20 MB. Default 96 MiB.
	CacheSize int64
	// Shared is for a server of a cluster, which creates only the tables given to Adopt.
	Shared bool
}

// Open returns the catalog of db, which must have been opened with Kinds.
func Open(db *lsm.DB, opts Options) *Catalog {
	return &Catalog{
		db: db, sizes: store.DefaultSizes, cache: store.Cache{Limit: int(cmp.Or(opts.CacheSize, 96<<20))},
		shared: opts.Shared, held: map[string]bool{},
	}
}

// Version numbers a table's commits from 1.
type Version int64

// At names a version by its number or by a time. The zero At is the present.
type At struct {
	Version Version   `json:"version,omitempty"`
	Time    time.Time `json:"time,omitzero"`
}

// Commit describes a version.
type Commit struct {
	Version Version   `json:"version"`
	Time    time.Time `json:"time"`
	Note    string    `json:"note,omitempty"`
	// Added and Removed count files.
	Added   int64 `json:"added"`
	Removed int64 `json:"removed"`
	// The rest total the table. Bytes sums the sizes of its files.
	Files  int64 `json:"files"`
	Blocks int64 `json:"blocks"`
	Rows   int64 `json:"rows"`
	Bytes  int64 `json:"bytes"`
}

func commitOf(c store.Commit) Commit {
	return Commit{Version(c.Version), c.Time, c.Note, c.Added, c.Removed, c.Files, c.Blocks, c.Rows, c.Bytes}
}

// Table describes a table at one version. Its Settings are always the present ones.
type Table struct {
	Name string `json:"name"`
	Commit
	Settings map[string]string `json:"settings,omitempty"`
}

// FileInfo names a file, and the state of it that its statistics describe.
type FileInfo struct {
	Path    string    `json:"path"`
	Size    int64     `json:"size"`
	ModTime time.Time `json:"modTime,omitzero"`
	ETag    string    `json:"etag,omitempty"`
}

func infoOf(f *store.File) FileInfo { return FileInfo{f.Path, f.Size, f.ModTime, f.ETag} }

// inTable says which table an error is about.
func inTable(table string, err error) error {
	if errors.Is(err, lsm.ErrTreeGone) {
		return noTable(table)
	} else if err != nil {
		return fmt.Errorf("table %q: %w", table, err)
	}
	return nil
}

func noTable(table string) error { return fmt.Errorf("table %q %w", table, ErrNotFound) }

func (c *Catalog) tree(table string) (*lsm.Tree, error) {
	tree, err := c.db.Tree(treePrefix + table)
	if errors.Is(err, ErrNotFound) {
		return nil, noTable(table)
	}
	return tree, err
}

func (c *Catalog) view(table string, at At) (*store.View, error) {
	if at.Version != 0 && !at.Time.IsZero() {
		return nil, fmt.Errorf("%w: give a version or a time, not both", ErrInvalid)
	}
	tree, err := c.tree(table)
	if err != nil {
		return nil, err
	}
	v, err := store.OpenView(c.db, tree, &c.cache)
	if err != nil {
		return nil, inTable(table, err)
	}
	if v.Commit.Version == 0 { // its first commit is under way, or was cut short
		err = noTable(table)
	} else {
		err = inTable(table, v.Travel(int64(at.Version), at.Time))
	}
	if err != nil {
		v.Close()
		return nil, err
	}
	return v, nil
}

// read calls use with a view of the table.
func (c *Catalog) read(table string, at At, use func(v *store.View) error) error {
	v, err := c.view(table, at)
	if err != nil {
		return err
	}
	defer v.Close()
	return inTable(table, use(v))
}

// Tables returns the names of the tables, in order.
func (c *Catalog) Tables() []string {
	var names []string
	for _, tree := range c.db.Trees() {
		if name, ok := strings.CutPrefix(tree.Name(), treePrefix); ok {
			if err := c.read(name, At{}, func(*store.View) error { return nil }); !errors.Is(err, ErrNotFound) {
				names = append(names, name)
			}
		}
	}
	return names
}

// Describe returns a table's totals and settings.
func (c *Catalog) Describe(table string, at At) (t Table, err error) {
	err = c.read(table, at, func(v *store.View) (err error) {
		t = Table{Name: table, Commit: commitOf(v.Commit)}
		t.Settings, err = v.Settings()
		return err
	})
	return t, err
}

// History returns a table's versions, oldest first.
func (c *Catalog) History(table string) (history []Commit, err error) {
	err = c.read(table, At{}, func(v *store.View) error {
		all, err := v.History()
		for _, commit := range all {
			history = append(history, commitOf(commit))
		}
		return err
	})
	return history, err
}

// Schema returns a table's declared schema, or else the union of its files' schemas,
// with types as stats.Widen gives them. A table without files keeps its last one.
func (c *Catalog) Schema(table string, at At) (*stats.Schema, error) {
	s := &stats.Schema{}
	err := c.read(table, at, func(v *store.View) error {
		leaves, err := v.Leaves()
		s.Columns = columnsOf(leaves)
		return err
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Shape describes the tree that holds a table's statistics.
func (c *Catalog) Shape(table string) (lsm.Shape, error) {
	tree, err := c.tree(table)
	if err != nil {
		return lsm.Shape{}, err
	}
	return tree.Shape(), nil
}

// List yields every file of a table, also those without rows, in the order added.
// A failure is its last step.
func (c *Catalog) List(ctx context.Context, table string, at At) iter.Seq2[FileInfo, error] {
	return stream(func(yield func(FileInfo) bool) error {
		return c.read(table, at, func(v *store.View) error {
			return cmp.Or(v.List(func(f store.File) bool { return ctx.Err() == nil && yield(infoOf(&f)) }), ctx.Err())
		})
	})
}

// stream yields what produce does and then its error, unless the loop has stopped.
func stream[T any](produce func(yield func(T) bool) error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		more := true
		err := produce(func(item T) bool {
			more = yield(item, nil)
			return more
		})
		if err != nil && more {
			var none T
			yield(none, err)
		}
	}
}
