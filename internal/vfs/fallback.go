package vfs

import (
	"errors"
	"io/fs"
	"sync/atomic"
	"syscall"
)

// Fallback is an FS that opens files Buffered once its file system has refused
// direct I/O, as tmpfs and some container roots do.
type Fallback struct {
	FS
	refused atomic.Bool
}

// Refused reports whether direct I/O has been refused.
func (f *Fallback) Refused() bool { return f.refused.Load() }

// Create implements FS.
func (f *Fallback) Create(path string, access Access) (File, error) {
	file, err := f.FS.Create(path, f.allowed(access))
	if !f.isRefusal(access, err) {
		return file, err
	}
	// Linux creates the file before it refuses the flag.
	if err := f.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return f.FS.Create(path, Buffered)
}

// Open implements FS.
func (f *Fallback) Open(path string, access Access) (File, error) {
	file, err := f.FS.Open(path, f.allowed(access))
	if f.isRefusal(access, err) {
		return f.FS.Open(path, Buffered)
	}
	return file, err
}

func (f *Fallback) allowed(access Access) Access {
	if access.IsDirect() && f.Refused() {
		return Buffered
	}
	return access
}

func (f *Fallback) isRefusal(access Access, err error) bool {
	if !access.IsDirect() || !errors.Is(err, syscall.EINVAL) {
		return false
	}
	f.refused.Store(true)
	return true
}
