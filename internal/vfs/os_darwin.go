package vfs

import (
	"errors"

	"golang.org/x/sys/unix"
)

// accessFlags omits O_DSYNC, which here does not flush the drive's cache;
// os.File.Sync does, with F_FULLFSYNC.
func accessFlags(Access) int { return 0 }

func (f *osFile) bypassCache() error {
	_, err := unix.FcntlInt(uintptr(f.fd), unix.F_NOCACHE, 1)
	return f.fail("fcntl", err)
}

func (f *osFile) directAlign() int { return Align }

func (f *osFile) reserve(_, _ int64) error { return errors.ErrUnsupported }

func (m *mappedFile) Sync() error {
	if m.size > 0 {
		if err := unix.Msync(m.data[:m.size], unix.MS_SYNC); err != nil {
			return m.fail("sync", err)
		}
	}
	return m.osFile.Sync()
}

func populate([]byte) {}

func (m *mappedFile) isResident(int64) bool { return true }
