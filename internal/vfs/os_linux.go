package vfs

import "golang.org/x/sys/unix"

func accessFlags(access Access) int {
	switch access {
	case Direct:
		return unix.O_DIRECT
	case DirectSync:
		return unix.O_DIRECT | unix.O_DSYNC
	default:
		return 0
	}
}

func (f *osFile) bypassCache() error { return nil }

func (f *osFile) reserve(from, to int64) error {
	return f.fail("allocate", retryInterrupted(func() error { return unix.Fallocate(f.fd, 0, from, to-from) }))
}

func (f *osFile) Sync() error {
	if f.access == DirectSync {
		return nil // O_DSYNC did it in the write
	}
	return f.fail("sync", retryInterrupted(func() error { return unix.Fdatasync(f.fd) }))
}

// Sync needs no msync: on Linux fdatasync covers pages dirtied through a mapping.
func (m *mappedFile) Sync() error { return m.osFile.Sync() }

// populate is a hint, which kernels before 5.14 refuse.
func populate(pages []byte) { _ = unix.Madvise(pages, unix.MADV_POPULATE_WRITE) }
