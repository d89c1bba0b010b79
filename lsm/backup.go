package lsm

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"sync"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/internal/vfs"
	"github.com/stele/stele/wal"
)

// Frozen is a whole store as of one commit, ready for repair.Backup. Like an
// iterator it keeps its files from being deleted, so close it promptly.
type Frozen struct {
	db    *DB
	store *frozenStore
	close sync.Once
}

// Freeze flushes and returns every commit so far. Writers go on meanwhile.
func (db *DB) Freeze() (*Frozen, error) {
	store, err := db.freeze()
	if err != nil {
		return nil, err
	}
	return &Frozen{db: db, store: store}, nil
}

// Close lets go of the files. It may be called again.
func (f *Frozen) Close() { f.close.Do(f.store.release) }

// CopyFile writes one of the store's files to w. Any other name is ErrNotFound.
func (f *Frozen) CopyFile(name string, w io.Writer) error {
	if name == manifest.FileName {
		return f.writeImage(w)
	}
	if _, found := slices.BinarySearch(f.store.files, name); !found {
		return fmt.Errorf("file %.64q: %w", name, ErrNotFound)
	}
	return readWhole(f.db.disk, filepath.Join(f.db.dir, name), w)
}

func (f *Frozen) writeImage(w io.Writer) error {
	image := manifest.Image{Format: base.FormatVersion, Edit: *f.store.state.Snapshot()}
	if start := image.Log; start != nil {
		err := wal.Replay(f.db.disk, f.store.logs, start.Position, func(r wal.Record) error {
			image.Commits = append(image.Commits, slices.Clone(r.Payload))
			return nil
		})
		if image.Log = nil; err != nil {
			return err
		}
	}
	return json.NewEncoder(w).Encode(&image)
}

func readWhole(disk vfs.FS, path string, w io.Writer) (err error) {
	const bufferSize = 256 << 10
	source, err := disk.Open(path, vfs.Buffered)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, source.Close()) }()
	size, err := source.Size()
	if err != nil {
		return err
	}
	n, err := io.CopyBuffer(w, io.NewSectionReader(source, 0, size), make([]byte, min(size+1, bufferSize)))
	if err == nil && n < size {
		return &CorruptError{File: path, Offset: n, Reason: "the file has been shortened"}
	}
	return err
}
