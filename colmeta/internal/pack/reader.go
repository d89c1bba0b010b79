// Package pack encodes runs of integers, bits and strings so that they are small
// and quick to read. The reader is always told how many there are.
package pack

import (
	"encoding/binary"
	"fmt"

	"github.com/stele/stele/colmeta/stats"
	"github.com/stele/stele/lsm"
)

// ErrMalformed reports bytes that no encoder wrote.
var ErrMalformed = fmt.Errorf("malformed catalog record: %w", lsm.ErrCorrupt)

// Reader consumes a record. After a failure it yields zeros, and Err reports it.
type Reader struct {
	data   []byte
	failed bool
}

// NewReader returns a reader of data. What it yields may point into data.
func NewReader(data []byte) *Reader { return &Reader{data: data} }

// Fail marks the record as malformed.
func (r *Reader) Fail() { r.data, r.failed = nil, true }

// Err returns ErrMalformed after a failure.
func (r *Reader) Err() error {
	if r.failed {
		return ErrMalformed
	}
	return nil
}

// Len returns the number of bytes left.
func (r *Reader) Len() int { return len(r.data) }

// More reports whether bytes are left.
func (r *Reader) More() bool { return len(r.data) > 0 }

func (r *Reader) skip(n int) {
	if n <= 0 {
		r.Fail()
	} else {
		r.data = r.data[n:]
	}
}

// Uint reads an unsigned varint.
func (r *Reader) Uint() uint64 {
	v, n := binary.Uvarint(r.data)
	r.skip(n)
	return v
}

// Int reads a signed varint.
func (r *Reader) Int() int64 {
	v, n := binary.Varint(r.data)
	r.skip(n)
	return v
}

// Count reads an unsigned varint of at most limit.
func (r *Reader) Count(limit int) int {
	v := r.Uint()
	if limit < 0 || v > uint64(limit) {
		r.Fail()
		return 0
	}
	return int(v)
}

// Take reads n bytes.
func (r *Reader) Take(n int) []byte {
	if n > len(r.data) {
		r.Fail()
		return nil
	}
	taken := r.data[:n]
	r.data = r.data[n:]
	return taken
}

// Bytes reads what AppendBytes wrote.
func (r *Reader) Bytes() []byte { return r.Take(r.Count(len(r.data))) }

// Text is Bytes as a string.
func (r *Reader) Text() string { return string(r.Bytes()) }

// Value reads what stats.Value.Append wrote.
func (r *Reader) Value() stats.Value {
	v, n := stats.ParseValue(r.data)
	r.skip(n)
	return v
}

// AppendBytes appends s with its length.
func AppendBytes[T string | []byte](dst []byte, s T) []byte {
	return append(AppendUints(dst, len(s)), s...)
}

// AppendUints appends unsigned varints.
func AppendUints[T ~int | ~int64 | ~uint64 | ~uint32 | ~uint8](dst []byte, values ...T) []byte {
	for _, v := range values {
		dst = binary.AppendUvarint(dst, uint64(v))
	}
	return dst
}

// Flags returns a number whose bit i is flags[i].
func Flags(flags ...bool) (bits uint64) {
	for i, flag := range flags {
		if flag {
			bits |= 1 << i
		}
	}
	return bits
}

// Flags reads a varint made by Flags.
func (r *Reader) Flags(flags ...*bool) {
	bits := r.Uint()
	for i, flag := range flags {
		*flag = bits>>i&1 != 0
	}
}
