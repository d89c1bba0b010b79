package lsm

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/oplog"
	"github.com/stele/stele/wal"
)

// Durability says when a commit may return.
type Durability uint8

const (
	// DurabilityDefault follows Options.NoSync.
	DurabilityDefault Durability = iota
	// Synced returns once this commit and all before it survive power loss.
	Synced
	// Unsynced returns once the commit survives the end of the process.
	Unsynced
)

// Batch collects operations that commit atomically, under one version and as if
// in call order. It copies what it is given. The first bad operation spoils the
// batch, and Commit reports it.
type Batch struct {
	db *DB
	*pending
}

// pending is the reusable part of a Batch.
type pending struct {
	frame []byte
	trees []*Tree // of the operations, in order, without immediate repeats
	count int
	// mayOverlap says that a range delete follows another operation.
	mayOverlap       bool
	wholeMicrosecond bool
	stamps           []int // ascending places in frame

	required     []requirement
	requiredKeys []byte
	watches      []watch

	turn    uint64 // orders commits, also those that then fail to be logged
	version Version
	err     error
}

const (
	emptyFrameSize = wal.HeaderSize + oplog.VersionSize
	maxIdleFrame   = 1 << 20
)

var pendingPool = sync.Pool{New: func() any { return &pending{frame: make([]byte, emptyFrameSize, 1024)} }}

// NewBatch returns an empty batch.
func (db *DB) NewBatch() *Batch { return &Batch{db: db, pending: newPending()} }

func newPending() *pending { return pendingPool.Get().(*pending) }

// Set stores value under key in the default tree.
func (b *Batch) Set(key, value []byte) { b.add(b.db.defaultTree, base.KindSet, key, value) }

// Delete removes key from the default tree.
func (b *Batch) Delete(key []byte) { b.add(b.db.defaultTree, base.KindDelete, key, nil) }

// DeleteRange removes [start, end) from the default tree.
func (b *Batch) DeleteRange(start, end []byte) {
	b.add(b.db.defaultTree, base.KindDeleteRange, start, end)
}

// SetIn stores value under key in t.
func (b *Batch) SetIn(t *Tree, key, value []byte) { b.add(t, base.KindSet, key, value) }

// MergeIn combines value with key's value in t.
func (b *Batch) MergeIn(t *Tree, key, value []byte) { b.add(t, base.KindMerge, key, value) }

// DeleteIn removes key from t.
func (b *Batch) DeleteIn(t *Tree, key []byte) { b.add(t, base.KindDelete, key, nil) }

// DeleteRangeIn removes [start, end) from t. The range may reach past t's bounds.
func (b *Batch) DeleteRangeIn(t *Tree, start, end []byte) { b.add(t, base.KindDeleteRange, start, end) }

// Grow makes room for operations of about size bytes, which spares a large batch the copies of growing.
func (b *Batch) Grow(size int) {
	if b.pending != nil {
		b.frame = slices.Grow(b.frame, min(max(size, 0), MaxBatchSize))
	}
}

// Len returns the number of operations.
func (b *Batch) Len() int {
	if b.pending == nil {
		return 0
	}
	return b.count
}

// Size returns the bytes that count against MaxBatchSize.
func (b *Batch) Size() int {
	if b.pending == nil {
		return 0
	}
	return len(b.frame) - emptyFrameSize
}

func (b *Batch) add(t *Tree, kind base.Kind, key, value []byte) {
	if b.pending == nil || b.err != nil {
		return
	}
	if b.err = b.check(t, kind, key, value); b.err != nil {
		return
	}
	if n := len(b.trees); n == 0 || b.trees[n-1] != t {
		b.trees = append(b.trees, t)
	}
	if b.count++; kind == base.KindDeleteRange && b.count > 1 {
		b.mayOverlap = true
	}
	b.frame = oplog.Append(b.frame, &oplog.Op{Tree: t.id, Kind: kind, Key: key, Value: value})
}

func (b *Batch) check(t *Tree, kind base.Kind, key, value []byte) error {
	if err := b.db.checkOwns(t); err != nil {
		return err
	}
	rules := t.rules.Load()
	switch {
	case rules.unknown != nil:
		return rules.unknown
	case b.Size()+len(key)+len(value) > MaxBatchSize:
		return fmt.Errorf("%w: the batch is over the limit of %d bytes", ErrInvalid, MaxBatchSize)
	case kind == base.KindDeleteRange:
		return checkRange(key, value)
	case len(key) > MaxKeySize:
		return fmt.Errorf("%w: a key of %d bytes is over the limit of %d", ErrInvalid, len(key), MaxKeySize)
	case len(value) > MaxValueSize:
		return fmt.Errorf("%w: a value of %d bytes is over the limit of %d", ErrInvalid, len(value), MaxValueSize)
	case !t.span.Contains(key):
		return fmt.Errorf("%w: key %.64q is outside the bounds of tree %q", ErrInvalid, string(key), t.Name())
	case kind == base.KindMerge && rules.Merge == nil:
		return fmt.Errorf("%w: tree %q has no merge function", ErrInvalid, t.Name())
	}
	return nil
}

func checkRange(start, end []byte) error {
	// One more byte lets a range end just past the longest key.
	if size := max(len(start), len(end)); size > MaxKeySize+1 {
		return fmt.Errorf("%w: a range bound of %d bytes is over the limit of %d", ErrInvalid, size, MaxKeySize+1)
	}
	if bytes.Compare(start, end) > 0 || len(end) == 0 {
		return fmt.Errorf("%w: range [%.64q, %.64q) has no end, or ends before its start", ErrInvalid, string(start), string(end))
	}
	return nil
}

// Commit applies the batch and releases it, whatever the outcome.
func (b *Batch) Commit() error {
	_, err := b.CommitWith(context.Background(), DurabilityDefault)
	return err
}

// CommitWith is Commit with a choice of durability, and returns the commit's
// version. The context can end only a wait for room, before anything is written.
func (b *Batch) CommitWith(ctx context.Context, d Durability) (Version, error) {
	p := b.pending
	if p == nil {
		return 0, fmt.Errorf("batch is %w: it was committed or discarded", ErrClosed)
	}
	if d > Unsynced {
		p.err = fmt.Errorf("%w: durability %d", ErrInvalid, d)
	}
	if p.err == nil {
		if p.mayOverlap {
			p.resolveRanges()
		}
		b.db.commit(ctx, p, d == Synced || d == DurabilityDefault && !b.db.opts.NoSync || b.db.shared != nil)
	}
	version, err := p.version, p.err
	b.Discard()
	return version, err
}

// Discard releases the batch unapplied. After Commit it does nothing.
func (b *Batch) Discard() {
	if p := b.pending; p != nil && max(cap(p.frame), 8*cap(p.requiredKeys)) <= maxIdleFrame {
		clear(p.trees)
		clear(p.required)
		p.frame, p.trees, p.stamps = p.frame[:emptyFrameSize], p.trees[:0], p.stamps[:0]
		p.required, p.requiredKeys = p.required[:0], p.requiredKeys[:0]
		p.count, p.mayOverlap, p.wholeMicrosecond, p.version, p.err = 0, false, false, 0, nil
		pendingPool.Put(p)
	}
	b.pending = nil
}

func (p *pending) payload() []byte { return p.frame[wal.HeaderSize:] }
