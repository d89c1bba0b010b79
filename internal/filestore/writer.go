package filestore

import (
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/stele/stele/internal/vfs"
)

// ErrSync marks a failed sync, after which the disk cannot be trusted.
var ErrSync = errors.New("a sync failed")

// Writer streams one new file. Exactly one of Finish and Abort ends it.
type Writer interface {
	io.Writer
	// Finish makes the contents durable.
	Finish() error
	// Abort leaves a partial file for the caller to delete.
	Abort()
}

const bufferSize = 512 << 10

var buffers = sync.Pool{New: func() any { return (*[bufferSize]byte)(vfs.AlignedBuffer(bufferSize)) }}

// Create starts a file.
func (l *Local) Create(name string) (Writer, error) {
	file, err := l.opts.FS.Create(l.Path(name), l.opts.Write)
	if err != nil {
		return nil, err
	}
	return &writer{file: file, direct: l.opts.Write.IsDirect(), buffer: buffers.Get().(*[bufferSize]byte)}, nil
}

type writer struct {
	file     vfs.File
	direct   bool
	buffer   *[bufferSize]byte
	buffered int
	offset   int64
}

func (w *writer) Write(p []byte) (int, error) {
	for done := 0; ; {
		n := copy(w.buffer[w.buffered:], p[done:])
		done += n
		if w.buffered += n; w.buffered < bufferSize {
			return done, nil
		}
		if _, err := w.file.WriteAt(w.buffer[:], w.offset); err != nil {
			return done, err
		}
		w.offset, w.buffered = w.offset+bufferSize, 0
	}
}

func (w *writer) Finish() error {
	defer w.Abort()
	padded := w.buffered
	if w.direct {
		padded = vfs.AlignUp(padded)
		clear(w.buffer[w.buffered:padded])
	}
	if _, err := w.file.WriteAt(w.buffer[:padded], w.offset); err != nil {
		return err
	}
	if padded > w.buffered {
		if err := w.file.Truncate(w.offset + int64(w.buffered)); err != nil {
			return err
		}
	}
	// A file that found no room is thrown away whole, so that failure is harmless.
	err := w.file.Sync()
	if err != nil && !vfs.IsFull(err) {
		return fmt.Errorf("%w: %w", ErrSync, err)
	}
	return err
}

func (w *writer) Abort() {
	_ = w.file.Close() // the file is either synced or unwanted
	buffers.Put(w.buffer)
	w.buffer = nil
}
