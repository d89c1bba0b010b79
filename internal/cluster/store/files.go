package store

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sync/singleflight"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/filestore"
	"github.com/stele/stele/lsm"
)

// Files are the engine's tables and large-value files. They implement lsm.SharedFiles.
type Files struct {
	ctx     context.Context
	store   *Store
	cache   *Cache
	fetches singleflight.Group
}

// NewFiles returns the files in s, which work until ctx ends. The cache may be nil.
func NewFiles(ctx context.Context, s *Store, cache *Cache) *Files {
	return &Files{ctx: ctx, store: s, cache: cache}
}

// Path returns the URL of a file.
func (f *Files) Path(name string) string { return f.store.location + fileKey(name) }

// Forget removes a file from the cache.
func (f *Files) Forget(name string) { f.cache.forget(name) }

// CopyFile writes a whole file of a known size to w, from the store itself.
func (f *Files) CopyFile(name string, size int64, w io.Writer) error {
	const pieceSize = 8 << 20
	for offset := int64(0); offset < size; offset += pieceSize {
		length := min(pieceSize, size-offset)
		piece, err := f.get(name, offset, length)
		if err != nil {
			return err
		} else if int64(len(piece)) < length {
			return &base.CorruptError{File: f.Path(name), Offset: offset + int64(len(piece)), Reason: "the file has been shortened"}
		} else if _, err := w.Write(piece); err != nil {
			return err
		}
	}
	return nil
}

// Upload stores size bytes of body as a file, leaving the cache alone.
func (f *Files) Upload(name string, body io.ReaderAt, size int64) error {
	return f.store.put(f.ctx, fileKey(name), body, size)
}

func (f *Files) get(name string, offset, length int64) ([]byte, error) {
	data, err := f.store.get(f.ctx, fileKey(name), offset, length)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, &base.CorruptError{File: f.Path(name), Reason: "the file is missing"}
	} else if err != nil {
		return nil, unanswered{err}
	}
	return data, nil
}

// unanswered is a failed read, which another server or a later attempt may manage.
type unanswered struct{ error }

func (unanswered) Is(target error) bool { return target == lsm.ErrUnavailable }

// Open returns a reader, which holds nothing.
func (f *Files) Open(name string) filestore.Reader { return &reader{f, name} }

type reader struct {
	*Files
	name string
}

func (*reader) Close() error { return nil }

func (r *reader) ReadAt(p []byte, offset int64) (n int, err error) {
	if r.cache == nil && len(p) > 0 {
		var data []byte
		if data, err = r.get(r.name, offset, int64(len(p))); err == nil && len(data) < len(p) {
			err = io.EOF
		}
		return copy(p, data), err
	}
	for n < len(p) && err == nil {
		at := offset + int64(n)
		var read int
		read, err = r.readChunk(p[n:min(len(p), n+int(chunkSize-at%chunkSize))], chunkID{r.name, at / chunkSize}, at%chunkSize)
		n += read
	}
	return n, err
}

func (r *reader) readChunk(p []byte, id chunkID, offset int64) (int, error) {
	if r.cache.read(id, p, offset) {
		return len(p), nil
	}
	fetched, err, _ := r.fetches.Do(id.file+strconv.FormatInt(id.index, 10), func() (any, error) {
		data, err := r.get(id.file, id.index*chunkSize, chunkSize)
		if err == nil {
			r.cache.put(id, data)
		}
		return data, err
	})
	if err != nil {
		return 0, err
	}
	data := fetched.([]byte)
	if n := copy(p, data[min(offset, int64(len(data))):]); n < len(p) {
		return n, io.EOF
	}
	return len(p), nil
}

// Distrust implements sstable.Refetcher.
func (r *reader) Distrust(offset, size int64) {
	for index := offset / chunkSize; index*chunkSize < offset+size; index++ {
		r.cache.drop(chunkID{r.name, index})
	}
}

// Create starts a file. Past one chunk it is spooled to the local disk, so that
// its upload takes little memory and can be repeated. What a failing disk does
// not take stays in memory.
func (f *Files) Create(name string) (filestore.Writer, error) {
	return &writer{Files: f, name: name}, nil
}

type writer struct {
	*Files
	name string
	draft
	spoolFailed bool
}

// draft is a file whose first bytes are in the spool, and the rest in memory.
type draft struct {
	spool   *os.File
	spooled int64
	chunk   []byte
}

func (d draft) ReadAt(p []byte, offset int64) (n int, err error) {
	if offset < d.spooled {
		if n, err = d.spool.ReadAt(p[:min(int64(len(p)), d.spooled-offset)], offset); err != nil || n == len(p) {
			return n, err
		}
	}
	rest, err := bytes.NewReader(d.chunk).ReadAt(p[n:], offset+int64(n)-d.spooled)
	return n + rest, err
}

func (w *writer) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		if !w.spoolFailed && len(w.chunk) == chunkSize {
			w.spoolFailed = w.spoolChunk() != nil
		}
		n := len(rest)
		if !w.spoolFailed {
			n = min(n, chunkSize-len(w.chunk))
		}
		w.chunk, rest = append(w.chunk, rest[:n]...), rest[n:]
	}
	return len(p), nil
}

func (w *writer) spoolChunk() (err error) {
	if w.spool == nil {
		if w.spool, err = os.CreateTemp(w.cache.spoolDir(), "*"+partialSuffix); err != nil {
			return err
		} else if err := os.Remove(w.spool.Name()); err != nil {
			return err
		}
	}
	if _, err := w.spool.Write(w.chunk); err != nil {
		return err
	}
	w.cache.put(chunkID{w.name, w.spooled / chunkSize}, w.chunk)
	w.spooled, w.chunk = w.spooled+int64(len(w.chunk)), w.chunk[:0]
	return nil
}

func (w *writer) Finish() error {
	defer w.Abort()
	if !w.spoolFailed {
		w.cache.put(chunkID{w.name, w.spooled / chunkSize}, w.chunk)
	}
	return w.Upload(w.name, w.draft, w.spooled+int64(len(w.chunk)))
}

func (w *writer) Abort() {
	if w.spool != nil {
		_ = w.spool.Close() // it has no name, and is uploaded or unwanted
	}
	w.draft = draft{}
}
