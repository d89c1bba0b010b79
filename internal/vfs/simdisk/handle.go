package simdisk

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"syscall"

	"github.com/stele/stele/internal/vfs"
)

// ErrMisuse reports a write that breaks the rules of its vfs.Access.
var ErrMisuse = errors.New("write breaks the rules of its access mode")

// handle is an open file.
type handle struct {
	disk     *Disk
	file     *file
	path     string
	access   vfs.Access
	writable bool
}

// Create implements vfs.FS.
func (d *Disk) Create(name string, access vfs.Access) (vfs.File, error) {
	return d.open("Create", &handle{path: name, access: access, writable: true}, func() (*node, error) {
		e, err := d.findVacant(name)
		if err != nil {
			return nil, err
		}
		d.changeEntries(entryEdit{e, &node{file: &file{}}})
		return e.node(), nil
	})
}

// Open implements vfs.FS.
func (d *Disk) Open(name string, access vfs.Access) (vfs.File, error) {
	return d.open("Open", &handle{path: name, access: access}, func() (*node, error) { return d.findFile(name) })
}

func (d *Disk) open(call string, h *handle, find func() (*node, error)) (vfs.File, error) {
	err := d.otherStep(call, h.path, func() error {
		if d.limits.handles != Unlimited && len(d.handles) >= d.limits.handles {
			return syscall.EMFILE
		}
		if d.limits.refuseDirect && h.access.IsDirect() {
			return syscall.EINVAL
		}
		n, err := find()
		if err == nil {
			h.disk, h.file = d, n.file
			d.handles[h] = struct{}{}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return h, nil
}

func (h *handle) step(class Class, call string, do func() error, failed func(Outcome)) error {
	return h.disk.step(Op{Class: class, Call: call, Path: h.path}, func() error {
		if _, open := h.disk.handles[h]; !open {
			return fs.ErrClosed
		}
		if class == Write && !h.writable {
			return syscall.EBADF
		}
		return do()
	}, failed)
}

func (h *handle) ReadAt(p []byte, offset int64) (n int, err error) {
	err = h.step(Read, "ReadAt", func() error {
		if offset < 0 {
			return syscall.EINVAL
		}
		n = int(max(0, min(int64(len(p)), h.file.visible.size-offset)))
		h.file.visible.readAt(p[:n], offset)
		return nil
	}, nil)
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (h *handle) WriteAt(p []byte, offset int64) (n int, err error) {
	write := func(p []byte) {
		n = int(max(0, min(int64(len(p)), h.sizeLimit(offset+int64(len(p)))-offset)))
		h.file.writeAt(p[:n], offset)
	}
	err = h.step(Write, "WriteAt", func() error {
		switch {
		case offset < 0:
			return syscall.EINVAL
		case h.access.IsDirect() && !vfs.IsAligned(p, offset):
			return fmt.Errorf("%w: %d bytes at %d are not aligned", ErrMisuse, len(p), offset)
		case h.access == vfs.Mapped && offset+int64(len(p)) > h.file.reserved:
			return fmt.Errorf("%w: %d bytes at %d are not allocated", ErrMisuse, len(p), offset)
		}
		if write(p); n < len(p) {
			return syscall.ENOSPC
		}
		return nil
	}, func(outcome Outcome) {
		write(p[:len(p)*int(outcome)/int(Kept)])
		n = 0 // a caller must not learn the outcome
	})
	return n, err
}

// sizeLimit returns want, or less if the disk has no room for a file that large.
func (h *handle) sizeLimit(want int64) int64 {
	capacity := h.disk.limits.capacity
	if capacity == Unlimited || want <= h.file.reserved {
		return want
	}
	return min(want, h.file.reserved+max(0, capacity-h.disk.usedLocked()))
}

func (h *handle) Allocate(size int64) error {
	return h.step(Write, "Allocate", func() error {
		if h.sizeLimit(size) < size {
			return syscall.ENOSPC
		}
		h.file.resize(max(h.file.visible.size, size))
		h.file.reserved = max(h.file.reserved, size)
		return nil
	}, nil)
}

func (h *handle) Truncate(size int64) error {
	return h.step(Write, "Truncate", func() error {
		if size < 0 {
			return syscall.EINVAL
		}
		h.file.resize(size)
		return nil
	}, nil)
}

func (h *handle) Sync() error {
	return h.step(Sync, "Sync", func() error {
		h.file.sync()
		return nil
	}, func(Outcome) { h.file.forgetUnsyncedData() })
}

func (h *handle) Size() (size int64, err error) {
	err = h.step(Other, "Size", func() error {
		size = h.file.visible.size
		return nil
	}, nil)
	return size, err
}

func (h *handle) Close() error {
	return h.step(Other, "Close", func() error {
		delete(h.disk.handles, h)
		return nil
	}, func(Outcome) { delete(h.disk.handles, h) })
}
