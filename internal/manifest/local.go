package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/vfs"
	"github.com/stele/stele/wal"
)

// The manifest's name, and its name while it is being replaced.
const (
	FileName     = "MANIFEST"
	TempFileName = "MANIFEST.new"
)

const (
	// headroom is reserved ahead of need, so that a tree can still be dropped
	// on a full disk.
	headroom = 64 << 10
	// minRollover keeps a small manifest from being rewritten every few edits.
	minRollover = 256 << 10
)

// Read passes visit each edit of the manifest file at path.
func Read(disk vfs.FS, path string, visit func(wal.Record, *Edit) error) error {
	empty := true
	err := wal.Replay(disk, []string{path}, 0, func(r wal.Record) error {
		e, err := ParseEdit(r.Payload)
		if err != nil {
			return &base.CorruptError{File: path, Offset: r.Offset, Reason: err.Error()}
		}
		empty = false
		return visit(r, e)
	})
	if err == nil && empty {
		// The first record was synced before the file got its name, so it is never torn.
		return &base.CorruptError{File: path, Reason: "the first record is unreadable"}
	}
	return err
}

// ParseEdit reads the payload of one record.
func ParseEdit(payload []byte) (*Edit, error) {
	var e Edit
	if err := json.Unmarshal(payload, &e); err != nil {
		return nil, err
	}
	return &e, e.validate()
}

// Load returns the state stored in dir, or fs.ErrNotExist.
func Load(disk vfs.FS, dir string) (*State, error) {
	var s State
	return &s, Read(disk, filepath.Join(dir, FileName), func(_ wal.Record, e *Edit) error {
		s.Apply(e)
		return nil
	})
}

// Local stores the manifest as a file: a snapshot, then edits. It never appends
// to a file that it did not write itself. It is not safe for concurrent use.
type Local struct {
	disk  vfs.FS
	dir   string
	state State

	file         *wal.SegmentWriter
	records      wal.Position
	snapshotSize int64
	rewrites     uint32
	err          error
}

// NewLocal returns a store whose first commit replaces the manifest in dir with
// the trees of from, changed by that edit.
func NewLocal(disk vfs.FS, dir string, from *State) *Local {
	l := &Local{disk: disk, dir: dir}
	l.state.Apply(from.Snapshot())
	return l
}

// Commit makes e durable, after the names of all files in the directory. If the
// error is wal.ErrBroken the outcome is unknown and every later commit fails;
// after any other, nothing has changed.
func (l *Local) Commit(e *Edit) error {
	if l.err != nil {
		return l.err
	}
	err := l.syncDir()
	// A closed store is one snapshot, so that no damage can pass for a torn edit.
	if rewrite := l.file == nil || e.Log == nil; err == nil && (rewrite || l.file.Size() > max(3*l.snapshotSize, minRollover)) {
		if err = l.rewrite(e); !rewrite && vfs.IsFull(err) && !errors.Is(err, wal.ErrBroken) {
			err = l.append(e)
		}
	} else if err == nil {
		err = l.append(e)
	}
	if err == nil {
		l.state.Apply(e)
	} else if errors.Is(err, wal.ErrBroken) {
		l.err = err
	}
	return err
}

func (l *Local) syncDir() error {
	if err := l.disk.SyncDir(l.dir); err != nil {
		return fmt.Errorf("%w: %w", wal.ErrBroken, err)
	}
	return nil
}

func (l *Local) append(e *Edit) error {
	err := writeEdit(l.file, e, l.records)
	if err == nil {
		l.records++
	}
	return err
}

func writeEdit(file *wal.SegmentWriter, e *Edit, position wal.Position) error {
	payload, err := json.Marshal(e)
	if err != nil {
		return err
	}
	if err := file.Append([][]byte{append(make([]byte, wal.HeaderSize), payload...)}, position, position); err != nil {
		return err
	}
	return file.Sync()
}

func (l *Local) rewrite(e *Edit) error {
	var next State
	next.Apply(l.state.Snapshot())
	next.Apply(e)
	temp := filepath.Join(l.dir, TempFileName)
	if err := l.disk.Remove(temp); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	growth := int64(headroom)
	if e.Log == nil {
		growth = 0
	}
	l.rewrites++
	file, err := wal.CreateSegment(l.disk, temp, base.FileID{Incarnation: e.Incarnation, Counter: l.rewrites}, vfs.Buffered, growth)
	if err != nil {
		return err
	}
	if err := writeEdit(file, next.Snapshot(), 0); err != nil {
		return errors.Join(err, file.Close(), l.disk.Remove(temp))
	}
	l.Close()
	l.file, l.records, l.snapshotSize = file, 1, file.Size()
	if err := l.disk.Rename(temp, filepath.Join(l.dir, FileName)); err != nil {
		return fmt.Errorf("%w: %w", wal.ErrBroken, err)
	}
	return l.syncDir()
}

// Size returns the bytes in the manifest file.
func (l *Local) Size() int64 {
	if l.file == nil {
		return 0
	}
	return l.file.Size()
}

// Close closes the file, all of which is synced or no longer promised.
func (l *Local) Close() {
	if l.file != nil {
		_ = l.file.Close()
		l.file = nil
	}
}

// Write stores s as the whole manifest of dir.
func Write(disk vfs.FS, dir string, s *State) error {
	l := NewLocal(disk, dir, s)
	defer l.Close()
	return l.Commit(&Edit{Progress: s.Progress})
}
