package simdisk

import (
	"io/fs"
	"syscall"
)

// The methods in this file reach past the file system, as a bad device or a
// careless operator would. They are not I/O steps, and they leave the file synced.

// ReadFile returns a file's bytes, changing nothing.
func (d *Disk) ReadFile(name string) (data []byte, err error) {
	err = d.withFile("ReadFile", name, func(f *file) error {
		data = make([]byte, f.visible.size)
		f.visible.readAt(data, 0)
		return nil
	})
	return data, err
}

// Overwrite replaces the bytes of an existing file.
func (d *Disk) Overwrite(name string, data []byte) error {
	return d.withFile("Overwrite", name, func(f *file) error {
		f.resize(0)
		f.writeAt(data, 0)
		f.sync()
		return nil
	})
}

// FlipBits inverts the bits of mask in one byte of a file.
func (d *Disk) FlipBits(name string, offset int64, mask byte) error {
	return d.withFile("FlipBits", name, func(f *file) error {
		if offset < 0 || offset >= f.visible.size {
			return syscall.EINVAL
		}
		var b [1]byte
		f.visible.readAt(b[:], offset)
		b[0] ^= mask
		f.writeAt(b[:], offset)
		f.sync()
		return nil
	})
}

func (d *Disk) withFile(call, name string, do func(*file) error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	n, err := d.findFile(name)
	if err == nil {
		err = do(n.file)
	}
	if err != nil {
		return &fs.PathError{Op: call, Path: name, Err: err}
	}
	return nil
}
