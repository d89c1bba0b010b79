// Package codec encodes Datastore's keys and values as bytes that sort in
// Datastore's order. No encoding is a prefix of another of its sort, so they can
// be joined into rows, and inverting one reverses its order.
// docs/format-datastore.md gives the layout.
package codec

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/bits"
)

// errMalformed reports bytes that this package did not write.
var errMalformed = errors.New("malformed key or value encoding")

// A value starts with one of these tags, which are in the order of the types.
const (
	tagNull     = 0x05
	tagIntMin   = tagZero - 9 // a negative integer of eight bytes
	tagZero     = 0x18
	tagIntMax   = tagZero + 8
	tagFalse    = 0x28
	tagTrue     = 0x29
	tagBytes    = 0x30
	tagDouble   = 0x40
	tagNaN      = 0x41
	tagPoint    = 0x50
	tagKeyBelow = 0x60 // a key of a database that sorts before the one that holds it
	tagKey      = 0x61
	tagKeyAbove = 0x62
)

const (
	// end closes a string or a path.
	end = 0x00
	// escape precedes the bytes 0 and 1 of a string, which are raised by one.
	escape = 0x01
)

// Direction says whether an encoding has been inverted. It is the mask that undoes that.
type Direction byte

const (
	Ascending  Direction = 0x00
	Descending Direction = 0xFF
)

// Orient turns the ascending encoding b to this direction, or back, in place.
func (d Direction) Orient(b []byte) {
	if d == Ascending {
		return
	}
	for i := range b {
		b[i] = ^b[i]
	}
}

// Append appends the ascending encoding b in this direction, or the other way round.
func (d Direction) Append(dst, b []byte) []byte {
	dst = append(dst, b...)
	d.Orient(dst[len(dst)-len(b):])
	return dst
}

// AppendString appends a namespace, kind or name.
func AppendString[S string | []byte](dst []byte, s S) []byte {
	return append(AppendStem(dst, s), end)
}

// AppendStem appends what the encodings of all strings that start with s begin with.
func AppendStem[S string | []byte](dst []byte, s S) []byte {
	from := 0
	for i := range len(s) {
		if s[i] <= escape {
			dst = append(append(dst, s[from:i]...), escape, s[i]+1)
			from = i + 1
		}
	}
	return append(dst, s[from:]...)
}

// StringLen returns the length of the string that b starts with, or 0 if there is none.
func StringLen(b []byte, d Direction) int { return bytes.IndexByte(b, end^byte(d)) + 1 }

// CutString decodes the string that b starts with.
func CutString(b []byte) (s string, rest []byte, ok bool) {
	text, rest, ok := cutBytes(b)
	return string(text), rest, ok
}

// cutBytes returns a part of b unless the string has escapes.
func cutBytes(b []byte) (text, rest []byte, ok bool) {
	escaped := false
	for i, c := range b {
		switch {
		case c > escape:
		case c == escape:
			escaped = true
		case escaped:
			text, ok = unescape(b[:i])
			return text, b[i+1:], ok
		default:
			return b[:i], b[i+1:], true
		}
	}
	return nil, nil, false
}

func unescape(b []byte) ([]byte, bool) {
	text := make([]byte, 0, len(b))
	for i := 0; i < len(b); i++ {
		c := b[i]
		if c == escape {
			if i++; i == len(b) || b[i] > escape+1 {
				return nil, false
			}
			c = b[i] - 1
		}
		text = append(text, c)
	}
	return text, true
}

// AppendInt appends a tag that holds the sign and the length, then the bytes that matter.
func AppendInt(dst []byte, v int64) []byte {
	size := (bits.Len64(uint64(v^v>>63)) + 7) / 8
	tag := tagZero + size
	if v < 0 {
		tag = tagZero - 1 - size
	}
	var whole [8]byte
	binary.BigEndian.PutUint64(whole[:], uint64(v))
	return append(append(dst, byte(tag)), whole[8-size:]...)
}

func isInt(tag byte) bool { return tagIntMin <= tag && tag <= tagIntMax }

// intLen returns the length of an integer, tag included.
func intLen(tag byte) int {
	if tag >= tagZero {
		return 1 + int(tag-tagZero)
	}
	return int(tagZero - tag)
}

// CutInt decodes the integer that b starts with.
func CutInt(b []byte) (v int64, rest []byte, ok bool) {
	if len(b) == 0 || !isInt(b[0]) || len(b) < intLen(b[0]) {
		return 0, nil, false
	}
	if b[0] < tagZero {
		v = -1
	}
	size := intLen(b[0])
	for _, c := range b[1:size] {
		v = v<<8 | int64(c)
	}
	return v, b[size:], true
}
