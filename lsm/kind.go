package lsm

import (
	"bytes"
	"cmp"
	"fmt"
	"time"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/sstable"
)

// Kind turns the settings that are stored with a tree into its behavior.
type Kind func(settings []byte) (Behavior, error)

// Behavior is what a kind of tree adds to plain keys and values. Each part is
// optional, and each function may be called from several goroutines at once.
// A panic in Merge or Expiry becomes ErrInvalid. Prefix must not panic, and none
// of them may call the DB.
type Behavior struct {
	// Prefix returns the length of key's prefix, such as a row key. Filters
	// hash prefixes, and files and splits are cut only between them. It is given
	// arbitrary bytes, and returns len(key) if they hold no complete prefix.
	// Every key that starts with a complete prefix has that prefix. It must never
	// change for a stored tree. Without it, a key is its own prefix.
	Prefix func(key []byte) int
	// Merge appends to dst the combination of two values of key. It must be
	// associative. An operand with no value before it is itself the value.
	Merge func(dst, key, older, newer []byte) ([]byte, error)
	// Expiry returns a filter for one pass of a compaction. Reads do not apply
	// it, so an expired key stays visible until it is compacted.
	Expiry func(now time.Time) ExpiryFilter
	// ExpiryInterval is how long a file may go without meeting Expiry. Default a day.
	ExpiryInterval time.Duration
	// NoFilter suits a tree that is scanned and seldom asked for single keys, such
	// as an index. Its files have no Bloom filters, so they are smaller and
	// quicker to write, and a Get searches every run. Long stretches of deleted
	// keys are found in the background, so that scans can leap over them.
	NoFilter bool
	// PointReads suits a tree that is mostly asked for single keys. Its blocks are
	// half of Options.BlockSize, so a Get that misses the cache decodes less,
	// and each key that is read is cached by itself while there is room.
	PointReads bool
	// Group names the group of the tree with that name. In a cluster the trees of
	// a group are on one server and move as one. It must never change for a
	// stored tree. Without it, a tree is a group of its own, under its own name.
	Group func(tree string) string
}

// ExpiryFilter is shown live keys in ascending order and says which to drop. It
// is not shown a key that changed after the oldest snapshot, within the tree's
// history, or in data that the compaction does not read. A rule such as "keep
// the first three" therefore never drops too much. The slices are valid only
// during the call.
type ExpiryFilter func(key []byte, value func() []byte) (drop bool)

// rules are a tree's Behavior as the engine uses it.
type rules struct {
	Behavior
	// unknown is set if Options.Kinds lacks the tree's kind. Its prefixes are
	// then unknown too, so filters are neither built nor asked.
	unknown error
}

func (o *Options) rulesFor(kind string, settings []byte) (*rules, error) {
	if kind == "" {
		return &rules{}, nil
	}
	makeBehavior := o.Kinds[kind]
	if makeBehavior == nil {
		return &rules{unknown: fmt.Errorf("%w: tree kind %q is not in Options.Kinds", ErrInvalid, kind)}, nil
	}
	b, err := makeBehavior(bytes.Clone(settings))
	if err != nil {
		return nil, fmt.Errorf("%w: settings of tree kind %q: %w", ErrInvalid, kind, err)
	}
	if merge := b.Merge; merge != nil {
		b.Merge = func(dst, key, older, newer []byte) (merged []byte, err error) {
			defer recoverAs(&err, "Behavior.Merge")
			return merge(dst, key, older, newer)
		}
	}
	b.ExpiryInterval = cmp.Or(max(b.ExpiryInterval, 0), 24*time.Hour)
	return &rules{Behavior: b}, nil
}

// recoverAs is deferred around a Behavior's function. Stored data that makes one
// panic would otherwise end the process at every Open.
func recoverAs(err *error, function string) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%w: %s panicked: %v", ErrInvalid, function, cause)
	}
}

func (r *rules) prefix(key []byte) []byte {
	if r.Prefix == nil {
		return key
	}
	return key[:min(max(r.Prefix(key), 0), len(key))]
}

// appendMerged appends to dst the combination of two values of key.
func (r *rules) appendMerged(dst, key, older, newer []byte) ([]byte, error) {
	if r.Merge == nil {
		return nil, fmt.Errorf("%w: key %.64q needs a merge function", ErrInvalid, string(key))
	}
	merged, err := r.Merge(dst, key, older, newer)
	if err != nil {
		return nil, fmt.Errorf("merge key %.64q: %w", string(key), err)
	}
	return merged, nil
}

// merge returns the combination in memory of its own.
func (r *rules) merge(key, older, newer []byte) ([]byte, error) {
	merged, err := r.appendMerged(nil, key, older, newer)
	if err != nil {
		return nil, err
	}
	return append([]byte{}, merged...), nil
}

func (r *rules) groupOf(tree string) string {
	if r.Group == nil {
		return tree
	}
	return cmp.Or(r.Group(tree), tree)
}

func (r *rules) hasFilter() bool { return r.unknown == nil && !r.NoFilter }

func (r *rules) hash(key []byte) uint64 { return sstable.Hash(r.prefix(key)) }

// around returns the keys from first's prefix through last's.
func (r *rules) around(first, last []byte) base.Span {
	span := base.Span{Lower: bytes.Clone(r.prefix(first))}
	if r.Prefix != nil {
		span.Upper = base.PrefixEnd(r.prefix(last))
	}
	if span.Upper == nil {
		span.Upper = base.Successor(last)
	}
	return span
}

// PrefixEnd returns the least key above all that start with prefix, or nil if
// there is none.
func PrefixEnd(prefix []byte) []byte { return base.PrefixEnd(prefix) }
