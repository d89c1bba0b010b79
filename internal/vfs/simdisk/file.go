package simdisk

import (
	"math/rand/v2"
	"slices"
)

// SectorSize is the unit that a power cut keeps or loses whole.
const SectorSize = 512

// sector is never changed once it is in a file, so that clones can share it.
type sector [SectorSize]byte

// content is a file's bytes. A nil or missing sector holds zeros.
type content struct {
	size    int64
	sectors []*sector
}

// change replaces sector number at with data or, if data is nil, sets the size to at.
type change struct {
	at   int64
	data *sector
}

func (c *content) apply(ch change) {
	if ch.data == nil {
		if ch.at < c.size {
			c.cut(ch.at)
		}
		c.size = ch.at
		return
	}
	if missing := ch.at + 1 - int64(len(c.sectors)); missing > 0 {
		c.sectors = append(c.sectors, make([]*sector, missing)...)
	}
	c.sectors[ch.at] = ch.data
}

// cut zeroes everything from offset on.
func (c *content) cut(offset int64) {
	index, within := offset/SectorSize, offset%SectorSize
	if index >= int64(len(c.sectors)) {
		return
	}
	last := c.copyOfSector(index)
	clear(last[within:])
	c.sectors = append(c.sectors[:index], last)
}

func (c *content) copyOfSector(index int64) *sector {
	s := new(sector)
	c.readAt(s[:], index*SectorSize)
	return s
}

// readAt fills p, with zeros past the end.
func (c *content) readAt(p []byte, offset int64) {
	for len(p) > 0 {
		index, within := offset/SectorSize, offset%SectorSize
		n := min(int64(len(p)), SectorSize-within)
		if index < int64(len(c.sectors)) && c.sectors[index] != nil {
			copy(p, c.sectors[index][within:])
		} else {
			clear(p[:n])
		}
		p, offset = p[n:], offset+n
	}
}

// file is what reads see, what is on the device, and the changes in between.
type file struct {
	visible, durable content
	unsynced         []change // oldest first
	reserved         int64    // the space taken
	shared           bool     // a clone uses the same slices
}

func (f *file) clone() *file {
	f.shared = true
	clone := *f
	return &clone
}

// own must precede every change to f's slices.
func (f *file) own() {
	if f.shared {
		f.visible.sectors = slices.Clone(f.visible.sectors)
		f.durable.sectors = slices.Clone(f.durable.sectors)
		f.unsynced = slices.Clone(f.unsynced)
		f.shared = false
	}
}

func (f *file) record(ch change) {
	f.own()
	f.visible.apply(ch)
	f.unsynced = append(f.unsynced, ch)
}

func (f *file) resize(size int64) {
	if size != f.visible.size {
		f.record(change{at: size})
		f.reserved = min(f.reserved, size)
	}
}

func (f *file) writeAt(p []byte, offset int64) {
	for len(p) > 0 {
		s := f.visible.copyOfSector(offset / SectorSize)
		n := copy(s[offset%SectorSize:], p)
		f.record(change{offset / SectorSize, s})
		p, offset = p[n:], offset+int64(n)
		// Growing by the sector lets a power cut end the file inside a write.
		f.resize(max(f.visible.size, offset))
		f.reserved = max(f.reserved, offset)
	}
}

func (f *file) persist(keep func() bool) {
	f.own()
	for _, ch := range f.unsynced {
		if keep() {
			f.durable.apply(ch)
		}
	}
	f.unsynced = nil
}

func (f *file) sync() { f.persist(func() bool { return true }) }

// forgetUnsyncedData is a failed sync: the kernel marks the pages clean.
func (f *file) forgetUnsyncedData() {
	f.own()
	f.unsynced = slices.DeleteFunc(f.unsynced, func(ch change) bool { return ch.data != nil })
}

func (f *file) losePower(rng *rand.Rand) {
	if len(f.unsynced) > 0 {
		f.persist(survival(rng))
		f.durable.cut(f.durable.size)
	}
	f.visible, f.shared = f.durable, true
	f.reserved = f.durable.size
}
