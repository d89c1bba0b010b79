// Package oplog encodes a commit as the payload of one log record: its version,
// then its operations.
package oplog

import (
	"encoding/binary"

	"github.com/stele/stele/internal/base"
)

// TreeID names a tree. No id is ever used twice.
type TreeID uint64

// VersionSize is the room for the version at the start of a payload.
const VersionSize = 8

// Op is one operation. For a range delete, Key and Value are the start and end.
type Op struct {
	Tree       TreeID
	Kind       base.Kind
	Key, Value []byte
}

// SetVersion fills in the start of a payload.
func SetVersion(payload []byte, v base.Version) { binary.LittleEndian.PutUint64(payload, uint64(v)) }

// Append appends op to a payload.
func Append(dst []byte, op *Op) []byte {
	dst = binary.AppendUvarint(append(dst, byte(op.Kind)), uint64(op.Tree))
	dst = binary.AppendUvarint(binary.AppendUvarint(dst, uint64(len(op.Key))), uint64(len(op.Value)))
	return append(append(dst, op.Key...), op.Value...)
}

// Reader walks the operations of a payload, whose bytes Op points into.
type Reader struct {
	Op
	Version base.Version
	// Malformed is set when Next stops before the end.
	Malformed bool
	rest      []byte
}

// NewReader returns a Reader before the first operation.
func NewReader(payload []byte) Reader {
	if len(payload) < VersionSize {
		return Reader{Malformed: true}
	}
	return Reader{Version: base.Version(binary.LittleEndian.Uint64(payload)), rest: payload[VersionSize:]}
}

// Next moves to the next operation.
func (r *Reader) Next() bool {
	if len(r.rest) == 0 {
		return false
	}
	r.Kind, r.rest = base.Kind(r.rest[0]), r.rest[1:]
	r.Tree = TreeID(r.number())
	keySize, valueSize := r.number(), r.number()
	if r.Malformed || r.Kind > base.KindDeleteRange || r.Kind == base.KindLarge ||
		keySize > base.MaxKeySize+1 || valueSize > base.MaxValueSize || keySize+valueSize > uint64(len(r.rest)) {
		r.Malformed, r.rest = true, nil
		return false
	}
	r.Key, r.Value, r.rest = r.rest[:keySize], r.rest[keySize:][:valueSize], r.rest[keySize+valueSize:]
	return true
}

func (r *Reader) number() uint64 {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 {
		r.Malformed = true
		return 0
	}
	r.rest = r.rest[size:]
	return n
}
