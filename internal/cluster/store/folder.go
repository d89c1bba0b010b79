package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/stele/stele/internal/vfs"
)

const (
	// partialSuffix ends the name of an object until all of it is durable.
	partialSuffix = ".partial"
	// abandonedAfter is the age at which a listing removes such a file.
	abandonedAfter = 24 * time.Hour
)

// folderBackend is a directory that every server has mounted.
type folderBackend struct {
	root string
	used atomic.Bool // it has held an object
}

func openFolder(location string) (Backend, error) {
	root := strings.TrimPrefix(location, fileScheme)
	if !filepath.IsAbs(root) {
		return nil, fmt.Errorf("the store %q has no absolute path: write file:///DIR, with three slashes", location)
	}
	return &folderBackend{root: filepath.Clean(root)}, nil
}

func (b *folderBackend) path(key string) string {
	return filepath.Join(b.root, filepath.FromSlash(key))
}

func (b *folderBackend) Put(ctx context.Context, key string, body *io.SectionReader, progress func()) error {
	path := b.path(key)
	partial := path + "." + rand.Text() + partialSuffix // an attempt that was given up may still be writing
	file, err := b.create(partial)
	if err == nil {
		if _, err = io.Copy(file, io.TeeReader(body, progressMeter(progress))); err == nil {
			err = file.Sync()
		}
		if err = errors.Join(err, file.Close(), ctx.Err()); err == nil {
			err = os.Rename(partial, path)
		}
	}
	if err == nil {
		b.used.Store(true)
		return vfs.OS{}.SyncDir(filepath.Dir(path))
	}
	if _ = os.Remove(partial); errors.Is(err, fs.ErrNotExist) { // a listing removes what this cannot
		return errors.New(err.Error()) // its folder was removed meanwhile, so the next attempt may succeed
	}
	return err
}

// create also makes the file's folder, but not under a mount point that has lost
// its file system: no other server would see it there.
func (b *folderBackend) create(path string) (*os.File, error) {
	const flags = os.O_WRONLY | os.O_CREATE | os.O_EXCL
	file, err := os.OpenFile(path, flags, 0o600)
	if !errors.Is(err, fs.ErrNotExist) {
		return file, err
	}
	if entries, _ := os.ReadDir(b.root); len(entries) == 0 && b.used.Load() {
		return nil, fmt.Errorf("%s has become empty or unreadable; is it still mounted?", b.root)
	} else if err := (vfs.OS{}).MkdirAll(filepath.Dir(path)); err != nil {
		return nil, err
	}
	return os.OpenFile(path, flags, 0o600)
}

func (b *folderBackend) Get(_ context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	file, err := os.Open(b.path(key))
	if err != nil {
		return nil, err
	}
	if b.used.Store(true); length < 0 {
		length = math.MaxInt64
	}
	return struct {
		io.Reader
		io.Closer
	}{io.NewSectionReader(file, offset, length), file}, nil
}

func (b *folderBackend) Head(_ context.Context, key string) error {
	_, err := os.Stat(b.path(key))
	return err
}

func (b *folderBackend) List(ctx context.Context, folder string, visit func(string, int64)) error {
	return fs.WalkDir(os.DirFS(b.root), strings.TrimSuffix(folder, "/"), func(key string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return err
		case !entry.IsDir() && !strings.HasSuffix(key, partialSuffix):
			visit(key, info.Size())
		case time.Since(info.ModTime()) > abandonedAfter && strings.Contains(key, "/"):
			_ = os.Remove(b.path(key)) // fails for a folder that is in use
		}
		return ctx.Err()
	})
}

func (b *folderBackend) Delete(_ context.Context, key string) error {
	if err := os.Remove(b.path(key)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
