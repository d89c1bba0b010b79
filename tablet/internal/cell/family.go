package cell

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"math"
	"time"
)

// FamilyID stands for a family in keys. A table never gives one out twice. Its
// low bits name the family's Aggregator, so that merging needs no schema.
type FamilyID uint32

const (
	// Tokens holds a row's idempotency tokens. Reads never return it.
	Tokens FamilyID = 0
	// FirstFamily is at or below the id of every family that users see.
	FirstFamily FamilyID = 1 << aggregatorBits
	// PastFamilies is above every id.
	PastFamilies FamilyID = math.MaxUint32
	// MaxOrdinal is how many families a table can create in its life.
	MaxOrdinal = uint32(PastFamilies>>aggregatorBits) - 1
)

const aggregatorBits = 2

// Aggregator says how a family folds the inputs to one cell.
type Aggregator uint8

const (
	Plain Aggregator = iota
	Sum
	Min
	Max
)

// NewFamilyID returns the id of a table's nth family, counting from 1.
func NewFamilyID(ordinal uint32, a Aggregator) FamilyID {
	return FamilyID(ordinal<<aggregatorBits | uint32(a))
}

// Ordinal returns n for a table's nth family.
func (id FamilyID) Ordinal() uint32 { return uint32(id >> aggregatorBits) }

// Aggregator returns how the family folds inputs.
func (id FamilyID) Aggregator() Aggregator { return Aggregator(id & (1<<aggregatorBits - 1)) }

// Int64Size is the length of an integer value.
const Int64Size = 8

// AppendInt64 appends n in the form of counters and aggregate states.
func AppendInt64(dst []byte, n int64) []byte { return binary.BigEndian.AppendUint64(dst, uint64(n)) }

// Int64 decodes what AppendInt64 wrote.
func Int64(value []byte) (n int64, ok bool) {
	if len(value) != Int64Size {
		return 0, false
	}
	return int64(binary.BigEndian.Uint64(value)), true
}

var errNotAggregate = errors.New("merge of a cell that is not an aggregate")

// Merge is the engine's merge function for aggregate cells.
func Merge(dst, key, older, newer []byte) ([]byte, error) {
	column, _, isCell := Suffix(key[PrefixLen(key):]).Split()
	a, olderOK := Int64(older)
	b, newerOK := Int64(newer)
	if !isCell || !olderOK || !newerOK {
		return nil, errNotAggregate
	}
	switch column.Family().Aggregator() {
	case Sum:
		return AppendInt64(dst, a+b), nil
	case Min:
		return AppendInt64(dst, min(a, b)), nil
	case Max:
		return AppendInt64(dst, max(a, b)), nil
	}
	return nil, errNotAggregate
}

// TokenLife is how long an idempotency token is remembered at least.
const TokenLife = 15 * time.Minute

// AppendToken extends a row's prefix to the key that records an idempotency
// token. Its value is the time of the write, in microseconds.
func AppendToken(prefix, token []byte) []byte {
	digest := sha256.Sum256(token)
	return AppendPosition(prefix, Position{Family: Tokens, Qualifier: digest[:16]})
}
