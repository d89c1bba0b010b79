package base

import (
	"bytes"
	"encoding/binary"
	"math/bits"
)

// CommonPrefix returns the number of leading bytes that a and b share.
func CommonPrefix(a, b []byte) int {
	n := min(len(a), len(b))
	i := 0
	for ; i+8 <= n; i += 8 {
		if diff := binary.LittleEndian.Uint64(a[i:]) ^ binary.LittleEndian.Uint64(b[i:]); diff != 0 {
			return i + bits.TrailingZeros64(diff)/8
		}
	}
	for i < n && a[i] == b[i] {
		i++
	}
	return i
}

// Head returns key's first eight bytes, padded with zeros, as a number. Keys
// whose heads differ compare as their heads do.
func Head(key []byte) uint64 {
	if len(key) >= 8 {
		return binary.BigEndian.Uint64(key)
	}
	var head uint64
	for i, b := range key {
		head |= uint64(b) << ((56 - 8*i) & 63)
	}
	return head
}

// Below returns 1 if a < b and otherwise 0, without a branch.
func Below(a, b uint64) int {
	_, borrow := bits.Sub64(a, b, 0)
	return int(borrow)
}

// Successor returns the least key above key.
func Successor(key []byte) []byte {
	return append(key[:len(key):len(key)], 0)
}

// PrefixEnd returns the least key above all that start with prefix, or nil if
// there is none.
func PrefixEnd(prefix []byte) []byte { return AppendPrefixEnd(nil, prefix) }

// AppendPrefixEnd appends PrefixEnd(prefix) to dst.
func AppendPrefixEnd(dst, prefix []byte) []byte {
	for i := len(prefix) - 1; i >= 0; i-- {
		if prefix[i] != 0xff {
			return append(append(dst, prefix[:i]...), prefix[i]+1)
		}
	}
	return dst
}

// Span is the keys in [Lower, Upper). An empty Upper means no upper bound.
type Span struct {
	Lower []byte `json:"lower,omitempty"`
	Upper []byte `json:"upper,omitempty"`
}

// EndsAfter reports whether key is below the upper bound.
func (s Span) EndsAfter(key []byte) bool {
	return len(s.Upper) == 0 || bytes.Compare(key, s.Upper) < 0
}

// Contains reports whether key is in s.
func (s Span) Contains(key []byte) bool {
	return (len(s.Lower) == 0 || bytes.Compare(key, s.Lower) >= 0) && s.EndsAfter(key)
}

// IsEmpty reports whether s holds no key.
func (s Span) IsEmpty() bool { return !s.EndsAfter(s.Lower) }

// Overlaps reports whether two non-empty spans share a key.
func (s Span) Overlaps(other Span) bool { return s.EndsAfter(other.Lower) && other.EndsAfter(s.Lower) }

// Covers reports whether all of other is in s.
func (s Span) Covers(other Span) bool {
	return bytes.Compare(s.Lower, other.Lower) <= 0 &&
		(len(s.Upper) == 0 || !other.EndsAfter(s.Upper))
}

// Intersect returns the keys that are in both spans.
func (s Span) Intersect(other Span) Span {
	if bytes.Compare(other.Lower, s.Lower) > 0 {
		s.Lower = other.Lower
	}
	if len(other.Upper) > 0 && s.EndsAfter(other.Upper) {
		s.Upper = other.Upper
	}
	return s
}

// Clone returns a copy that shares no memory with s.
func (s Span) Clone() Span { return Span{Lower: bytes.Clone(s.Lower), Upper: bytes.Clone(s.Upper)} }

// KeyIndex searches a fixed list of ascending keys, mostly by their heads.
type KeyIndex struct {
	keys   [][]byte
	heads  []uint64
	prefix []byte
}

// NewKeyIndex indexes keys, which it keeps.
func NewKeyIndex(keys [][]byte) KeyIndex {
	x := KeyIndex{keys: keys, heads: make([]uint64, len(keys))}
	if len(keys) > 0 {
		x.prefix = keys[0][:CommonPrefix(keys[0], keys[len(keys)-1])]
	}
	for i, key := range keys {
		x.heads[i] = Head(key[min(len(x.prefix), len(key)):])
	}
	return x
}

// Key returns the i-th key.
func (x *KeyIndex) Key(i int) []byte { return x.keys[i] }

// FirstAtOrAbove returns the position of the first key >= key.
func (x *KeyIndex) FirstAtOrAbove(key []byte) int { return x.search(key, 0) }

// FirstAbove returns the position of the first key > key.
func (x *KeyIndex) FirstAbove(key []byte) int { return x.search(key, 1) }

// search returns the first position whose key compares to key as at least want.
func (x *KeyIndex) search(key []byte, want int) int {
	heads := x.heads
	if len(heads) == 0 {
		return 0
	}
	if len(x.prefix) > 0 && !bytes.HasPrefix(key, x.prefix) {
		if bytes.Compare(key, x.prefix) < 0 {
			return 0
		}
		return len(heads)
	}
	head := Head(key[len(x.prefix):])
	lo := 0
	for n := len(heads); n > 1; n -= n / 2 {
		lo += n / 2 & -Below(heads[lo+n/2-1], head)
	}
	lo += Below(heads[lo], head)
	if lo == len(heads) || heads[lo] != head {
		return lo
	}
	for hi := len(heads); lo < hi; {
		if mid := (lo + hi) / 2; heads[mid] == head && bytes.Compare(x.keys[mid], key) < want {
			lo = mid + 1
		} else {
			hi = mid
		}
	}
	return lo
}
