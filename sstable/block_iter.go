package sstable

import (
	"bytes"
	"encoding/binary"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/cache"
	"github.com/stele/stele/internal/offheap"
)

// blockIter walks the entries of one decoded block. A block whose checksum is
// right can still be nonsense, so every offset is checked, and malformed is set
// when one fails.
type blockIter struct {
	base.Entry
	hasOlder  bool
	malformed bool

	data                []byte
	index, count        int
	keyEnd, valueEnd    int // of the current entry
	shared              int // of the current entry
	recordsAt           int
	recordSize          int
	at1, at2, at3       uint8 // of the fields within a record
	restartShift        uint8
	mask0, mask1, mask2 uint32
	prefix              uint32
	leastUnshared       uint32
	leastTag            uint32
	mask3, leastVersion uint64
	keysAt, valuesAt    int
}

func (b *blockIter) fail() bool {
	b.malformed = true
	return false
}

func widthMask(width byte) uint64 { return 1<<(8*uint(width)) - 1 }

func (b *blockIter) open(data []byte) bool {
	if len(data) < blockHeaderSize {
		return b.fail()
	}
	header := (*[blockHeaderSize]byte)(data)
	b.data, b.count, b.restartShift = data, int(binary.LittleEndian.Uint16(header[:])), header[2]&15
	b.at1, b.at2, b.at3 = header[4], header[4]+header[5], header[4]+header[5]+header[6]
	b.recordSize = int(b.at3) + int(header[7])
	b.mask0, b.mask1, b.mask2 = uint32(widthMask(header[4])), uint32(widthMask(header[5])), uint32(widthMask(header[6]))
	b.mask3 = widthMask(header[7])
	b.prefix = binary.LittleEndian.Uint32(header[8:])
	b.leastUnshared = binary.LittleEndian.Uint32(header[16:])
	b.leastTag = binary.LittleEndian.Uint32(header[20:])
	b.leastVersion = binary.LittleEndian.Uint64(header[24:])
	b.recordsAt = blockHeaderSize + b.restarts()*restartSize
	prefixAt := b.recordsAt + b.count*b.recordSize
	b.keysAt = prefixAt + int(b.prefix)
	b.valuesAt = b.keysAt + int(binary.LittleEndian.Uint32(header[12:]))
	return b.count > 0 && max(b.valuesAt, prefixAt+recordSlack) <= len(data) || b.fail()
}

func (b *blockIter) restarts() int { return (b.count-1)>>(b.restartShift&15) + 1 }

func (b *blockIter) record(i int) *[recordSlack]byte {
	return (*[recordSlack]byte)(b.data[b.recordsAt+i*b.recordSize:])
}

func (b *blockIter) keySizes(r *[recordSlack]byte) (shared, unshared int) {
	return int(binary.LittleEndian.Uint32(r[:])&b.mask0 + b.prefix),
		int(binary.LittleEndian.Uint32(r[b.at1&15:])&b.mask1 + b.leastUnshared)
}

func (b *blockIter) tag(r *[recordSlack]byte) uint32 {
	return binary.LittleEndian.Uint32(r[b.at2&15:])&b.mask2 + b.leastTag
}

func (b *blockIter) prefixBytes() []byte { return b.data[b.keysAt-int(b.prefix) : b.keysAt] }

// restartAt returns where the suffix and the value of a restart entry begin.
func (b *blockIter) restartAt(r int) (keyAt, valueAt int) {
	offsets := binary.LittleEndian.Uint32(b.data[b.recordsAt-4*(b.restarts()-r):])
	return b.keysAt + int(offsets&0xffff), b.valuesAt + int(offsets>>16)
}

func (b *blockIter) prefetch(offset, size int) {
	if offset < len(b.data) && size > 0 {
		offheap.Prefetch(b.data[offset:min(offset+size, len(b.data))])
	}
}

// stopBefore prepares for next to read entry i, whose shared bytes begin known.
func (b *blockIter) stopBefore(i, keyAt, valueAt int, known []byte) {
	b.Key = append(b.Key[:0], known...)
	b.index, b.keyEnd, b.valueEnd = i-1, keyAt, valueAt
}

func (b *blockIter) first() bool {
	b.stopBefore(0, b.keysAt, b.valuesAt, b.prefixBytes())
	return b.next()
}

func (b *blockIter) last() bool {
	r := b.restarts() - 1
	keyAt, valueAt := b.restartAt(r)
	b.stopBefore(r<<(b.restartShift&15), keyAt, valueAt, b.prefixBytes())
	for b.next() {
		if b.index == b.count-1 {
			return true
		}
	}
	return false
}

func (b *blockIter) next() bool {
	i := b.index + 1
	if i >= b.count {
		return false
	}
	data, key, r := b.data, b.Key, b.record(i)
	shared, unshared := b.keySizes(r)
	tag := b.tag(r)
	keyAt, valueAt := b.keyEnd, b.valueEnd
	keyEnd, valueEnd := keyAt+unshared, valueAt+int(tag>>tagBits)
	if shared > len(key) || keyEnd > len(data) || valueEnd > len(data) {
		return b.fail()
	}
	if unshared <= 16 && shared+16 <= cap(key) && keyAt+16 <= len(data) {
		*(*[16]byte)(key[shared : shared+16]) = [16]byte(data[keyAt:]) // no call
		b.Key = b.Key[:shared+unshared]
	} else {
		b.Key = append(key[:shared], data[keyAt:keyEnd]...)
	}
	b.index, b.keyEnd, b.valueEnd, b.shared = i, keyEnd, valueEnd, shared
	b.Value = data[valueAt:valueEnd:valueEnd]
	b.Version = base.Version(binary.LittleEndian.Uint64(r[b.at3&15:])&b.mask3 + b.leastVersion)
	b.Kind, b.hasOlder = base.Kind(tag&3), tag&tagHasOlder != 0
	return true
}

// prev rebuilds the previous key from the suffixes before it, going back only
// until it meets the bytes that the current key shares with it.
func (b *blockIter) prev() bool {
	i := b.index - 1
	if i < 0 {
		return false
	}
	known, r := b.shared, b.record(i)
	missing, unshared := b.keySizes(r)
	keyAt := b.keyEnd - (len(b.Key) - known) - unshared
	valueAt := b.valueEnd - len(b.Value) - int(b.tag(r)>>tagBits)
	if keyAt < 0 || valueAt < 0 || missing > len(b.data) {
		return b.fail()
	}
	if missing > len(b.Key) {
		b.Key = append(b.Key, make([]byte, missing-len(b.Key))...)
	}
	for j, at := i-1, keyAt; missing > known; j-- {
		if j < 0 {
			return b.fail()
		}
		shared, size := b.keySizes(b.record(j))
		if at -= size; at < 0 || missing-shared > size {
			return b.fail()
		}
		if shared < missing {
			copy(b.Key[shared:missing], b.data[at:])
			missing = shared
		}
	}
	b.index, b.keyEnd, b.valueEnd = i-1, keyAt, valueAt
	return b.next()
}

// followsSameKey reports whether the entry before, in this block, has this key.
func (b *blockIter) followsSameKey() bool {
	return b.index > 0 && b.tag(b.record(b.index-1))&tagHasOlder != 0
}

// seekGE moves to the first entry >= key, which must not be b.Key.
func (b *blockIter) seekGE(key []byte) bool {
	if b.restartShift > 0 { // an index block is mostly in the processor's cache already
		b.prefetch(cache.BlockLead, min(b.valuesAt, 3*cache.BlockLead)-cache.BlockLead)
	}
	prefix := b.prefixBytes()
	if len(prefix) > 0 && !bytes.HasPrefix(key, prefix) {
		return bytes.Compare(key, prefix) < 0 && b.first()
	}
	r := max(b.restartsBelow(key[len(prefix):])-1, 0)
	keyAt, valueAt := b.restartAt(r)
	// matched is how much of key the entry before has. An entry that shares
	// more than that with it is below key too, whatever its suffix.
	data, matched := b.data, len(prefix)
	for i := r << (b.restartShift & 15); i < b.count; i++ {
		record := b.record(i)
		shared, unshared := b.keySizes(record)
		if shared <= matched {
			if keyAt+unshared > len(data) {
				return b.fail()
			}
			suffix := data[keyAt : keyAt+unshared]
			n := base.CommonPrefix(suffix, key[shared:])
			if matched = shared + n; matched == len(key) || n < len(suffix) && suffix[n] > key[matched] {
				b.stopBefore(i, keyAt, valueAt, key[:shared])
				return b.next()
			}
		}
		keyAt += unshared
		valueAt += int(b.tag(record) >> tagBits)
	}
	return false
}

// restartsBelow counts the restart entries whose suffix is below suffix.
func (b *blockIter) restartsBelow(suffix []byte) int {
	count, want := b.restarts(), uint64(head(suffix))
	heads := b.data[blockHeaderSize:][:4*count]
	headAt := func(r int) uint64 { return uint64(binary.LittleEndian.Uint32(heads[4*r:])) }
	lo := 0
	for n := count; n > 1; n -= n / 2 {
		lo += n / 2 & -base.Below(headAt(lo+n/2-1), want)
	}
	if lo += base.Below(headAt(lo), want); lo == count || headAt(lo) != want {
		return lo
	}
	for hi := count; lo < hi; {
		if mid := (lo + hi) / 2; headAt(mid) == want && bytes.Compare(b.restartSuffix(mid), suffix) < 0 {
			lo = mid + 1
		} else {
			hi = mid
		}
	}
	return lo
}

func (b *blockIter) restartSuffix(r int) []byte {
	keyAt, _ := b.restartAt(r)
	_, size := b.keySizes(b.record(r << (b.restartShift & 15)))
	return b.data[min(keyAt, len(b.data)):min(keyAt+size, len(b.data))]
}
