// Package cell lays Bigtable's cells out as engine keys, whose byte order is
// the order of a read. docs/format-cells.md gives the layout.
package cell

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
)

const (
	// MaxRowKeySize is Bigtable's limit on a row key.
	MaxRowKeySize = 4 << 10
	// MaxQualifierSize keeps a key within the engine's limit even if every byte needs escaping.
	MaxQualifierSize = 256 << 10
	// MaxValueSize is Bigtable's limit on a cell's value.
	MaxValueSize = 100 << 20
	// MaxRowSize is Bigtable's limit on what one read returns of a row.
	MaxRowSize = 256 << 20
)

// LargeValue is the size from which stored values are worth asking memory for.
const LargeValue = 256 << 10

// A zero byte is followed by one of these, so that a string sorts before its extensions.
const (
	terminator = 0x01
	pastEnd    = 0x02 // only in bounds
	zeroByte   = 0xFF
)

// longFamily announces a family id that does not fit one byte.
const longFamily = 0xFF

const versionSize = 8

// Version orders the cells of a column, newest first.
type Version uint64

// PastColumn follows every version.
const PastColumn Version = 1 << 63

// VersionOf returns the place of a timestamp, which must not be negative.
func VersionOf(micros int64) Version { return Version(math.MaxInt64 - micros) }

// Micros returns the cell's timestamp.
func (v Version) Micros() int64 { return math.MaxInt64 - int64(v) }

// Versions returns the versions [first, end) whose timestamps lie in
// [startMicros, endMicros), where an end of 0 means no bound.
func Versions(startMicros, endMicros int64) (first, end Version) {
	if endMicros != 0 {
		first = VersionOf(endMicros - 1)
	}
	return first, VersionOf(startMicros) + 1
}

// Position is a place within a row. The zero Position precedes every cell.
type Position struct {
	Family    FamilyID
	Qualifier []byte
	Version   Version
}

// Compare orders positions as their keys are ordered.
func (p Position) Compare(q Position) int {
	if p.Family != q.Family {
		return cmp.Compare(p.Family, q.Family)
	}
	if order := bytes.Compare(p.Qualifier, q.Qualifier); order != 0 {
		return order
	}
	return cmp.Compare(p.Version, q.Version)
}

// AppendRow appends the prefix that all keys of a row share.
func AppendRow(dst, row []byte) []byte { return append(appendEscaped(dst, row), 0, terminator) }

// AppendRowEnd appends a bound between the row with this prefix and the next row.
func AppendRowEnd(dst, prefix []byte) []byte {
	return append(append(dst, prefix[:len(prefix)-1]...), pastEnd)
}

// AppendRowStem appends what the keys of all rows that start with stem begin with.
func AppendRowStem(dst, stem []byte) []byte { return appendEscaped(dst, stem) }

// PastAllRows returns a bound above every key.
func PastAllRows() []byte { return bytes.Repeat([]byte{0xFF}, MaxRowKeySize+1) }

// AppendFamily extends a row's prefix to the prefix of one family's keys.
func AppendFamily(prefix []byte, id FamilyID) []byte {
	if id < longFamily {
		return append(prefix, byte(id))
	}
	return binary.BigEndian.AppendUint32(append(prefix, longFamily), uint32(id))
}

// AppendPosition extends a row's prefix to the key of a position.
func AppendPosition(prefix []byte, p Position) []byte {
	key := append(appendEscaped(AppendFamily(prefix, p.Family), p.Qualifier), 0, terminator)
	return binary.BigEndian.AppendUint64(key, uint64(p.Version))
}

// PrefixLen returns the length of the row prefix of key, or of key if it has none.
func PrefixLen(key []byte) int {
	for at := 0; ; {
		zero := bytes.IndexByte(key[at:], 0)
		if at += zero + 1; zero < 0 || at == len(key) {
			return len(key)
		}
		if key[at] == terminator {
			return at + 1
		}
	}
}

// AppendRowKey appends the row key that a prefix stands for.
func AppendRowKey(dst, prefix []byte) []byte {
	return appendUnescaped(dst, prefix[:max(len(prefix)-2, 0)])
}

// Suffix is what follows the row prefix in a key.
type Suffix []byte

// Split cuts the suffix into the bytes that name its column, and its version.
// It reports false if the suffix is too short to be a cell's.
func (s Suffix) Split() (column Column, version Version, ok bool) {
	n := len(s) - versionSize
	if n < 3 || s[0] == longFamily && n < 7 {
		return nil, 0, false
	}
	return Column(s[:n]), Version(binary.BigEndian.Uint64(s[n:])), true
}

// Column is an encoded family and qualifier, as Suffix.Split returns it.
type Column []byte

// Family returns the id of the column's family.
func (c Column) Family() FamilyID {
	if c[0] != longFamily {
		return FamilyID(c[0])
	}
	return FamilyID(binary.BigEndian.Uint32(c[1:]))
}

// AppendQualifier appends the column's qualifier.
func (c Column) AppendQualifier(dst []byte) []byte {
	start := 1
	if c[0] == longFamily {
		start = 5
	}
	return appendUnescaped(dst, c[start:len(c)-2])
}

func appendEscaped(dst, s []byte) []byte {
	for {
		zero := bytes.IndexByte(s, 0)
		if zero < 0 {
			return append(dst, s...)
		}
		dst = append(append(dst, s[:zero+1]...), zeroByte)
		s = s[zero+1:]
	}
}

func appendUnescaped(dst, s []byte) []byte {
	for {
		zero := bytes.IndexByte(s, 0)
		if zero < 0 || zero+1 == len(s) {
			return append(dst, s...)
		}
		dst = append(dst, s[:zero+1]...)
		s = s[zero+2:]
	}
}
