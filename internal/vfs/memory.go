package vfs

import (
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
)

// Memory is a file system on the heap, private to one user: directories are
// implied, and locks and syncs have nothing to do. The zero value is empty.
type Memory struct {
	mu    sync.Mutex
	files map[string]*memoryFile
}

// MkdirAll implements FS.
func (*Memory) MkdirAll(string) error { return nil }

// SyncDir implements FS.
func (*Memory) SyncDir(string) error { return nil }

// Lock implements FS.
func (*Memory) Lock(string, bool) (io.Closer, error) { return io.NopCloser(nil), nil }

// List implements FS.
func (m *Memory) List(dir string) ([]string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var names []string
	for path := range m.files {
		if filepath.Dir(path) == filepath.Clean(dir) {
			names = append(names, filepath.Base(path))
		}
	}
	slices.Sort(names)
	return names, nil
}

// Create implements FS.
func (m *Memory) Create(path string, _ Access) (File, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f := &memoryFile{}
	return f, m.add(path, f)
}

// Open implements FS.
func (m *Memory) Open(path string, _ Access) (File, error) {
	var file File
	err := m.with(path, func(f *memoryFile) error { file = f; return nil })
	return file, err
}

// Remove implements FS.
func (m *Memory) Remove(path string) error {
	return m.with(path, func(*memoryFile) error { delete(m.files, path); return nil })
}

// Rename implements FS.
func (m *Memory) Rename(from, to string) error {
	return m.with(from, func(f *memoryFile) error { delete(m.files, from); m.files[to] = f; return nil })
}

// Link implements FS.
func (m *Memory) Link(from, to string) error {
	return m.with(from, func(f *memoryFile) error { return m.add(to, f) })
}

func (m *Memory) with(path string, use func(*memoryFile) error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if f := m.files[path]; f != nil {
		return use(f)
	}
	return &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
}

func (m *Memory) add(path string, f *memoryFile) error {
	if m.files[path] != nil {
		return &fs.PathError{Op: "create", Path: path, Err: fs.ErrExist}
	}
	if m.files == nil {
		m.files = map[string]*memoryFile{}
	}
	m.files[path] = f
	return nil
}

type memoryFile struct{ data []byte }

func (f *memoryFile) ReadAt(p []byte, off int64) (int, error) {
	n := copy(p, f.data[min(off, int64(len(f.data))):])
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

func (f *memoryFile) WriteAt(p []byte, off int64) (int, error) {
	err := f.Allocate(off + int64(len(p)))
	return copy(f.data[off:], p), err
}

func (f *memoryFile) Allocate(size int64) error {
	f.data = append(f.data, make([]byte, max(0, size-int64(len(f.data))))...)
	return nil
}

func (f *memoryFile) Truncate(size int64) error {
	err := f.Allocate(size)
	f.data = slices.Clone(f.data[:size])
	return err
}

func (f *memoryFile) Size() (int64, error) { return int64(len(f.data)), nil }
func (f *memoryFile) Sync() error          { return nil }
func (f *memoryFile) Close() error         { return nil }
