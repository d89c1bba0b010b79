package repair

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/cache"
	"github.com/stele/stele/internal/filestore"
	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/internal/oplog"
	"github.com/stele/stele/internal/vfs"
	"github.com/stele/stele/wal"
)

const (
	cacheSize    = 32 << 20
	maxOpenFiles = 32
)

// directory is the files of a store or a backup.
type directory struct {
	*filestore.Local
	disk  vfs.FS
	path  string
	names []string // sorted; as they were when it was locked
	cache *cache.Cache
	lock  io.Closer
}

func newDirectory(disk vfs.FS, path string) *directory {
	files := filestore.New(filestore.Options{FS: disk, Dir: path, MaxOpen: maxOpenFiles})
	return &directory{Local: files, disk: disk, path: path, cache: cache.New(cacheSize)}
}

func lockDirectory(disk vfs.FS, path string, shared bool) (*directory, error) {
	lock, err := disk.Lock(path, shared)
	if err != nil {
		return nil, err
	}
	d := newDirectory(disk, path)
	d.lock = lock
	if d.names, err = d.List(); err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

// openStore locks a directory against writers. It must hold some part of a store.
func openStore(disk vfs.FS, path string) (*directory, error) {
	d, err := lockDirectory(disk, path, true)
	if err == nil && !d.has(manifest.FileName) && !slices.ContainsFunc(d.names, base.IsNumbered) {
		d.close()
		return nil, fmt.Errorf("%s holds no store: %w", path, fs.ErrNotExist)
	}
	return d, err
}

func (d *directory) close() {
	d.Close()
	d.cache.Close()
	if d.lock != nil {
		_ = d.lock.Close() // it holds no data
	}
}

func (d *directory) has(name string) bool {
	_, found := slices.BinarySearch(d.names, name)
	return found
}

func (d *directory) size(name string) (int64, error) {
	file, err := d.disk.Open(d.Path(name), vfs.Buffered)
	if err != nil {
		return 0, err
	}
	size, err := file.Size()
	return size, errors.Join(err, file.Close())
}

// checkSize compares a file's size with the one that the manifest gives.
func (d *directory) checkSize(name string, want int64) error {
	size, err := d.size(name)
	if err == nil && size != want {
		return damageAt(d.Path(name), min(size, want), "the file has %d bytes and should have %d", size, want)
	}
	return err
}

// replay passes visit the commits that recovery would apply.
func (d *directory) replay(state *manifest.State, visit func(wal.Record) error) error {
	if state.Log == nil {
		return nil
	}
	paths, err := wal.Segments(d.disk, d.path, *state.Log)
	if err != nil {
		return err
	}
	last := state.LastVersion
	return wal.Replay(d.disk, paths, state.Log.Position, func(r wal.Record) error {
		version, ok := parseCommit(r.Payload)
		if !ok || version <= last {
			return damageAt(r.File, r.Offset, "a commit is malformed or out of order")
		}
		last = version
		return visit(r)
	})
}

func parseCommit(payload []byte) (version base.Version, ok bool) {
	ops := oplog.NewReader(payload)
	for more := true; more; {
		more = ops.Next()
	}
	return ops.Version, !ops.Malformed
}

func (d *directory) logPath(state *manifest.State) string {
	return d.Path(state.Log.Segment.Name(base.LogFile))
}
