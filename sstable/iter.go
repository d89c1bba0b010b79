package sstable

import (
	"bytes"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/cache"
	"github.com/stele/stele/internal/offheap"
)

// Iter walks the keys of one section, starting on each at its newest version.
// The entry's slices are valid until the next move. A move that returns false
// has met the end or, if Err says so, a failure. The zero value is ready for Open.
type Iter struct {
	blockIter
	// OnePass keeps the data blocks that this iterator loads out of the cache.
	OnePass bool
	// EveryRow has Find cache each row while the cache has room.
	EveryRow bool
	// Misses counts the data blocks read from files. Its owner may reset it.
	Misses int

	reader  *Reader
	section *section
	err     error

	index     blockIter
	partition int // the one in index, or -1
	// slots remember the partition's data blocks. They follow the partition's
	// own bytes in the cache, so a table takes no memory for blocks not in use.
	slots []cache.Slot
	block int // the partition's entry that is in blockIter, or -1

	heldIndex, heldData heldBlock
	window              Window
	missed              bool // the current block had to be read from the file
	blocksWalked        int  // since the last seek
	finds               uint32
	finding             findState
	seekKey             []byte
}

// Open points the iterator at a section, unpositioned.
func (it *Iter) Open(r *Reader, s Section) {
	it.reader, it.section, it.err = r, &r.sections[s], nil
	it.partition, it.block, it.finding = -1, -1, unbegun
	it.malformed, it.index.malformed = false, false
}

// Close lets go of the table and the cache. The iterator may be opened again.
func (it *Iter) Close() {
	it.heldIndex.release()
	it.heldData.release()
	it.window.Reset()
	it.reader, it.section, it.OnePass = nil, nil, false
	if cap(it.heldData.private) > maxIdleBuffer {
		it.heldData.private, it.blockIter = nil, blockIter{}
	}
}

// Current returns the entry, which each move updates in place.
func (it *Iter) Current() *base.Entry { return &it.Entry }

// Err returns the failure that stopped the iterator.
func (it *Iter) Err() error {
	if it.err == nil && (it.malformed || it.index.malformed) {
		offset := it.section.partitions[max(it.partition, 0)].handle.Offset
		if !it.index.malformed {
			offset = it.BlockHandle().Offset
		}
		it.err = it.reader.corrupt(offset, "a block is malformed")
	}
	return it.err
}

// BlockHandle locates the data block that the iterator is in, or failed to load.
func (it *Iter) BlockHandle() Handle { return ParseHandle(it.index.Value) }

func (it *Iter) failed() bool { return it.err != nil || it.malformed || it.index.malformed }

func (it *Iter) loadPartition(i int) bool {
	if i < 0 || i >= len(it.section.partitions) {
		return false
	} else if i == it.partition {
		return true
	}
	p, file := &it.section.partitions[i], &it.reader.File
	it.partition, it.block = i, -1
	if !it.heldIndex.fromCache(file, &p.slot) {
		var stored payload
		if stored, it.err = it.window.payload(file, p.handle); it.err == nil {
			it.err = it.heldIndex.fill(file, stored, p.handle, p.blocks, &p.slot)
		}
		if it.err != nil {
			return false
		}
	}
	size := len(it.heldIndex.data) - 8*p.blocks
	it.slots = offheap.Words(it.heldIndex.data[size:])
	return it.index.open(it.heldIndex.data[:size]) && (it.index.count == p.blocks || it.index.fail())
}

// loadBlock loads the block that the index is on.
func (it *Iter) loadBlock() bool { return it.loadBlockFor(nil) }

// loadBlockFor is loadBlock for a reader that wants only one key of it.
func (it *Iter) loadBlockFor(key []byte) bool {
	if it.block == it.index.index {
		return true
	}
	it.block = it.index.index
	slot, file := &it.slots[it.block], &it.reader.File
	if it.missed = !it.heldData.fromCache(file, slot); it.missed {
		it.Misses++
		h := it.BlockHandle()
		var stored payload
		if stored, it.err = it.window.payload(file, h); it.err != nil {
			return false
		}
		if it.OnePass || !file.Cache.Wants(slot, stored.size, cache.Reader{Row: key, Scanning: it.blocksWalked > longScan}) {
			slot = nil
		}
		if it.err = it.heldData.fill(file, stored, h, 0, slot); it.err != nil {
			return false
		}
	}
	return it.open(it.heldData.data)
}

func (it *Iter) nextBlock() bool {
	if it.blocksWalked++; it.failed() {
		return false
	}
	ok := (it.index.next() || !it.failed() && it.loadPartition(it.partition+1) && it.index.first()) && it.loadBlock()
	if ok && !it.missed {
		it.prefetch(cache.BlockLead, it.valuesAt+scanLead-cache.BlockLead)
		if next := it.block + 1; next < len(it.slots) {
			it.reader.Cache.Prefetch(&it.slots[next], 0, cache.BlockLead)
		}
	}
	return ok && it.first()
}

func (it *Iter) prevBlock() bool {
	if it.blocksWalked++; it.failed() {
		return false
	}
	return (it.index.prev() || !it.failed() && it.loadPartition(it.partition-1) && it.index.last()) &&
		it.loadBlock() && it.last()
}

// seekIndex moves the index to the only block that can hold key's newest version.
func (it *Iter) seekIndex(key []byte) bool {
	it.blocksWalked = 0
	return !it.failed() && it.loadPartition(it.section.lastKeys.FirstAtOrAbove(key)) &&
		(it.index.seekGE(key) || it.index.fail())
}

// SeekGE moves to the first key >= key, which must not be the entry's own slice.
func (it *Iter) SeekGE(key []byte) bool {
	if !it.seekIndex(key) || !it.loadBlock() {
		return false
	} else if !it.seekGE(key) {
		return it.nextBlock()
	}
	it.prefetch(it.valueEnd-len(it.Value), scanLead)
	return true
}

// longScan is how many blocks or large values in a row make a reader a scan.
const longScan = 64

// scanLead is how much of a block's values a scan asks for ahead. The processor
// then sees the pattern.
const scanLead = 1024

// SeekLT moves to the last key < key, which must not be the entry's own slice.
func (it *Iter) SeekLT(key []byte) bool {
	if !it.seekIndex(key) {
		return it.Last()
	}
	if !it.loadBlock() {
		return false
	}
	if it.seekGE(key) {
		return it.stepBack()
	}
	return !it.failed() && it.last() && it.rewind()
}

// Last moves to the last key.
func (it *Iter) Last() bool {
	it.blocksWalked = 0
	return !it.failed() && it.loadPartition(len(it.section.partitions)-1) && it.index.last() &&
		it.loadBlock() && it.last() && it.rewind()
}

// Next moves to the next key.
func (it *Iter) Next() bool {
	if it.hasOlder {
		return it.skipVersions()
	}
	return it.next() || it.nextBlock()
}

// Step is Next where that stays within a block and passes no older version.
// Otherwise it reports false and has not moved.
func (it *Iter) Step() bool { return !it.hasOlder && it.next() }

// StepBack is Step for Prev.
func (it *Iter) StepBack() bool {
	return it.section.Keys == it.section.Entries && it.prev()
}

// skipVersions is Next for a key with older versions, which may fill many blocks.
func (it *Iter) skipVersions() bool {
	for it.hasOlder {
		if !it.next() {
			it.seekKey = append(append(it.seekKey[:0], it.Key...), 0)
			from := it.Place()
			return it.SeekGE(it.seekKey) && (it.Place() > from || it.fail())
		}
	}
	return it.next() || it.nextBlock()
}

// Older moves to the next older version of the key, if there is one.
func (it *Iter) Older() bool {
	return it.hasOlder && (it.next() || it.nextBlock() || !it.failed() && it.fail())
}

// Prev moves to the previous key.
func (it *Iter) Prev() bool { return it.rewind() && it.stepBack() }

// stepBack is Prev from a key's newest version.
func (it *Iter) stepBack() bool { return (it.prev() || it.prevBlock()) && it.rewind() }

// rewind moves to the newest version of the current key.
func (it *Iter) rewind() bool {
	if it.section.Keys == it.section.Entries {
		return true
	}
	for it.followsSameKey() {
		if !it.prev() {
			return false
		}
	}
	if it.blockIter.index > 0 {
		return true
	}
	it.seekKey = append(it.seekKey[:0], it.Key...)
	from := it.Place()
	return it.SeekGE(it.seekKey) && (bytes.Equal(it.Key, it.seekKey) && it.Place() <= from || it.fail())
}

// Place ascends through a section. A step that seeks must not go the
// wrong way, or keys that are out of order would make a scan endless.
func (it *Iter) Place() int64 {
	return int64(it.partition)<<32 | int64(it.block)<<16 | int64(it.blockIter.index)
}

// OffsetOf estimates how many of the table's data bytes lie before key. It
// reads no data block, and leaves the iterator unpositioned.
func (it *Iter) OffsetOf(key []byte) (int64, error) {
	if it.seekIndex(key) {
		return it.BlockHandle().Offset, nil
	}
	return it.reader.DataSize(), it.Err()
}

// KeyAtOffset is the inverse of OffsetOf: it moves to the first key of the
// block that holds the offset, or of the last block.
func (it *Iter) KeyAtOffset(offset int64) bool {
	for i := range it.section.partitions {
		for ok := !it.failed() && it.loadPartition(i) && it.index.first(); ok; ok = it.index.next() {
			h := it.BlockHandle()
			if h.Offset+h.Size > offset || i == len(it.section.partitions)-1 && it.index.index == it.index.count-1 {
				return it.loadBlock() && it.first()
			}
		}
	}
	return false
}
