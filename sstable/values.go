package sstable

import (
	"encoding/binary"
	"io"
	"slices"

	"github.com/stele/stele/internal/cache"
)

// ValueWriter writes a large-value file: one frame for each value. Reset makes it ready.
type ValueWriter struct {
	frames frameWriter
	codec  Codec
}

// Reset starts a file on out.
func (w *ValueWriter) Reset(out io.Writer, seed uint32, codec Codec) {
	w.frames.reset(out, seed)
	w.codec = codec
}

// Add appends a value.
func (w *ValueWriter) Add(value []byte) (Handle, error) {
	return w.frames.write(value, w.codec), w.frames.err
}

// Copy appends a value of another file without decompressing it.
func (w *ValueWriter) Copy(from *ValueReader, h Handle, window *Window) (Handle, error) {
	p, err := window.payload(&from.File, h)
	if err != nil {
		return Handle{}, err
	}
	return w.frames.seal(append(w.frames.buffer[:0], p.stored...), p.codec), w.frames.err
}

// Size returns the bytes written so far.
func (w *ValueWriter) Size() int64 { return w.frames.offset }

// Finish writes the footer and returns the size of the file.
func (w *ValueWriter) Finish() (int64, error) { return w.frames.finish(valuesMagic, Handle{}) }

// ValueReader is an open large-value file. It is safe for concurrent use.
type ValueReader struct {
	File
	owner cache.Owner
}

// OpenValues reads nothing: each value carries its own checksum, which the
// file's name and the value's offset are part of.
func OpenValues(file File) *ValueReader {
	return &ValueReader{File: file, owner: file.Cache.NewOwner()}
}

// CheckFooter verifies the part of the file that reads of values never touch.
func (r *ValueReader) CheckFooter() error {
	_, err := r.readFooter(&Window{}, valuesMagic)
	return err
}

// Append appends the value at h to dst.
func (r *ValueReader) Append(dst []byte, h Handle, window *Window) ([]byte, error) {
	var offset [8]byte
	binary.LittleEndian.PutUint64(offset[:], uint64(h.Offset))
	key := r.Cache.RowKey(r.owner, offset[:])
	if row, pin, ok := r.Cache.GetRow(&key); ok {
		dst = append(dst, row.Value...)
		pin.Release()
		return dst, nil
	}
	p, err := window.payload(&r.File, h)
	if err != nil {
		return dst, err
	}
	grown := slices.Grow(dst, p.size)[:len(dst)+p.size]
	value := grown[len(dst):]
	if err := r.decode(value, p, h); err != nil {
		return dst, err
	}
	if r.Cache.WantsRow(&key, len(value)) {
		r.Cache.PutRow(&key, cache.Row{Value: value})
	}
	return grown, nil
}
