package store

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/stele/stele/colmeta/internal/column"
	"github.com/stele/stele/colmeta/stats"
	"github.com/stele/stele/lsm"
)

// Sizes say when blocks move on. They may differ from one writer to the next.
type Sizes struct {
	// Tail and Segment are the blocks that fill each.
	Tail, Segment int
	// Pending bounds the bytes of row-wise statistics, in memory and in the tail.
	Pending int
}

// DefaultSizes suit every table. Tests use smaller ones.
var DefaultSizes = Sizes{Tail: 256, Segment: 4096, Pending: 48 << 20}

// Writer makes one change to a table. A table must have one Writer at a time.
type Writer struct {
	db    *lsm.DB
	tree  *lsm.Tree
	sizes Sizes
	base  *View
	out   *lsm.Batch

	head             head
	segments         []Run
	directoryChanged bool
	changed          bool
	layouts

	pending   batch
	staged    []Run
	summaries map[uint32][]byte // by column
	added     []uint64          // hashes of paths
	scratch   []column.Rows
}

// NewWriter starts a change, after removing what an interrupted one left.
func NewWriter(ctx context.Context, db *lsm.DB, tree *lsm.Tree, cache *Cache, sizes Sizes) (*Writer, error) {
	if err := Sweep(ctx, db, tree, cache); err != nil {
		return nil, err
	}
	base, err := OpenView(db, tree, cache)
	if err != nil {
		return nil, err
	}
	return &Writer{
		db: db, tree: tree, sizes: sizes, base: base, out: db.NewBatch(),
		head: base.head, segments: slices.Clone(base.segments), summaries: map[uint32][]byte{},
		layouts: layouts{byID: map[int64]*layout{}, byHash: map[string]*layout{}},
	}, nil
}

// Close releases the writer. What it staged and did not publish waits for Sweep.
func (w *Writer) Close() {
	w.out.Discard()
	w.base.Close()
}

// Add adds a file. It keeps no reference to columns or blocks.
func (w *Writer) Add(ctx context.Context, f File, columns []stats.Column, blocks []stats.Block) error {
	if f.Path == "" || len(f.Path) > maxPath || len(f.ETag) > maxETag || len(blocks) > maxBlocks || f.Size < 0 {
		return fmt.Errorf("%w: a file has a path of 1 to %d bytes, an ETag of at most %d, at most %d row groups and no negative size",
			lsm.ErrInvalid, maxPath, maxETag, maxBlocks)
	}
	l, err := w.layoutOf(columns)
	if err != nil {
		return err
	}
	for i := range blocks {
		if err := w.pending.addBlock(len(w.pending.rows)+i, &blocks[i], columns, l.numbers); err != nil {
			return fmt.Errorf("row group %d: %w", i, err)
		}
		w.head.Rows += blocks[i].Rows
	}
	f.Groups, f.layout = len(blocks), l.id
	w.pending.addFile(f, w.base.head.Version+1, func(i int) int64 {
		if len(blocks) == 0 {
			return 0
		}
		return blocks[i].Rows
	})
	w.count(&f, l, +1)
	w.added = append(w.added, xxhash.Sum64String(f.Path))
	return w.stageIfFull(ctx)
}

func (w *Writer) count(f *File, l *layout, sign int64) {
	l.change += sign
	w.head.Files += sign
	w.head.Blocks += sign * int64(f.Groups)
	w.head.Bytes += sign * f.Size
	w.changed = true
}

// Configure merges settings into the table's. An empty value deletes.
func (w *Writer) Configure(settings map[string]string) error {
	before, err := w.base.Settings()
	if err != nil {
		return err
	}
	after := maps.Clone(before)
	maps.Copy(after, settings)
	maps.DeleteFunc(after, func(_, value string) bool { return value == "" })
	if !maps.Equal(before, after) {
		w.changed = true
		w.out.SetIn(w.tree, key(optionsSpace), appendSettings(nil, after))
	}
	return nil
}

// Commit removes files and publishes the change, unless there is none. It follows
// every Add, and only Configure may come between them. A removed file must not
// have been added after version base, if that is not zero.
func (w *Writer) Commit(ctx context.Context, remove []string, base int64, note string, now time.Time) (Commit, error) {
	before := w.base.head.Commit
	if !w.changed && len(remove) == 0 && before.Version > 0 {
		return before, nil
	}
	h := &w.head
	h.Version, h.Note, h.Added, h.oldest = before.Version+1, note, int64(len(w.added)), max(h.oldest, 1)
	if h.Time = time.Unix(0, now.UnixNano()).UTC(); !h.Time.After(before.Time) {
		h.Time = before.Time.Add(1)
	}
	if err := w.reconcile(ctx, remove, base); err != nil {
		return Commit{}, err
	}
	if err := w.place(); err != nil {
		return Commit{}, err
	}
	if err := w.writeLayouts(); err != nil {
		return Commit{}, err
	}
	w.out.SetIn(w.tree, versionKey(h.Version), h.Commit.append(nil))
	return h.Commit, w.publish(ctx)
}

// place puts the added blocks after all others.
func (w *Writer) place() error {
	n := len(w.pending.rows)
	if len(w.staged) > 0 || n >= w.sizes.Tail {
		return w.placeMany()
	} else if n == 0 {
		return nil
	}
	if w.head.tail.Blocks+n > w.sizes.Tail || int(w.head.tailBytes)+w.pending.size > w.sizes.Pending {
		if err := w.seal(); err != nil {
			return err
		}
	}
	// A commit folds somewhat more than it adds, so the sealed tail is gone before the next is full.
	if sealed := int64(w.head.sealed.Blocks); sealed > 0 {
		if err := w.fold(w.head.groups()*int64(n)*5/(4*sealed) + 1); err != nil {
			return err
		}
	}
	w.startTail()
	w.writeTail()
	return nil
}

// placeMany puts the added blocks straight into vectors.
func (w *Writer) placeMany() error {
	if err := w.foldTail(); err != nil {
		return err
	}
	if len(w.staged) > 0 {
		w.segments, w.directoryChanged = append(w.segments, w.staged...), true
		w.out.DeleteIn(w.tree, key(garbageSpace))
	}
	if len(w.pending.rows) == 0 {
		return nil
	}
	w.startTail()
	return w.writeChunk(w.segmentOfTail(), &w.pending)
}
