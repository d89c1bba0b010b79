package vfs

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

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

// directAlign asks the file system, which answers from Linux 6.1 on.
func (f *osFile) directAlign() int {
	var stat unix.Statx_t
	err := unix.Statx(f.fd, "", unix.AT_EMPTY_PATH, unix.STATX_DIOALIGN, &stat)
	if err != nil || stat.Mask&unix.STATX_DIOALIGN == 0 || stat.Dio_offset_align == 0 {
		return Align
	}
	return int(max(stat.Dio_offset_align, stat.Dio_mem_align))
}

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

// isResident reports whether the page cache holds the byte at offset. If the kernel will not say, it does.
func (m *mappedFile) isResident(offset int64) bool {
	state := byte(1)
	_, _, _ = unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&m.data[offset&^int64(unix.Getpagesize()-1)])), 1, uintptr(unsafe.Pointer(&state)))
	return state&1 != 0
}
