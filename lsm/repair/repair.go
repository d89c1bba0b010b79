// Package repair works on a store from outside: it checks and dumps its files,
// backs it up, restores it, and salvages what damage has left.
// docs/recovery.md says when to use which.
package repair

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/cache"
	"github.com/stele/stele/internal/filestore"
	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/internal/oplog"
	"github.com/stele/stele/internal/vfs"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/wal"
)

// Options configure every tool. The zero value suits a store of plain trees.
type Options struct {
	// Kinds is the store's lsm.Options.Kinds.
	Kinds map[string]lsm.Kind
	// Progress, if set, hears how many of a step's bytes are done.
	Progress func(step string, done, total int64)
	// FS replaces the disk, for tests.
	FS vfs.FS
}

const (
	cacheSize    = 32 << 20
	maxOpenFiles = 32
)

func (o *Options) disk() vfs.FS {
	if o.FS == nil {
		return vfs.OS{}
	}
	return o.FS
}

// meter returns the function that counts a step's bytes as done.
func (o *Options) meter(step string, total int64) func(bytes int64) {
	var done int64
	return func(bytes int64) {
		if done += bytes; o.Progress != nil {
			o.Progress(step, done, total)
		}
	}
}

// behavior returns how a tree's keys and values are read, or lsm.ErrNotFound.
func (o *Options) behavior(t *manifest.Tree) (lsm.Behavior, error) {
	if t.Kind == "" {
		return lsm.Behavior{}, nil
	} else if kind := o.Kinds[t.Kind]; kind != nil {
		return kind(slices.Clone(t.Settings))
	}
	return lsm.Behavior{}, fmt.Errorf("kind %q: %w", t.Kind, lsm.ErrNotFound)
}

// Damage is a place where a store's bytes are wrong or cannot be read.
type Damage struct {
	File   string `json:"file"`
	Offset int64  `json:"offset"`
	Reason string `json:"reason"`
}

// Err returns d as an *lsm.CorruptError.
func (d Damage) Err() error { return (*lsm.CorruptError)(&d) }

func damageAt(path string, offset int64, format string, args ...any) error {
	return Damage{File: path, Offset: offset, Reason: fmt.Sprintf(format, args...)}.Err()
}

// asDamage describes a failure to read the file at path.
func asDamage(path string, err error) Damage {
	if corrupt, ok := errors.AsType[*lsm.CorruptError](err); ok {
		return Damage(*corrupt)
	} else if errors.Is(err, fs.ErrNotExist) {
		return Damage{File: path, Reason: "the file is missing"}
	}
	return Damage{File: path, Reason: err.Error()}
}

// isRefusal reports whether err is no fault of the bytes, so that a tool must
// stop rather than call them damaged.
func isRefusal(err error) bool {
	return errors.Is(err, lsm.ErrInvalid) || errors.Is(err, fs.ErrPermission)
}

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
	if err == nil && !d.has(manifest.FileName) && !slices.ContainsFunc(d.names, isNumbered) {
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

func isNumbered(name string) bool {
	_, _, ok := base.ParseFileName(name)
	return ok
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
	return filepath.Join(d.path, state.Log.Segment.Name(base.LogFile))
}
