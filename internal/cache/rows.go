package cache

import (
	"bytes"
	"encoding/binary"
	"sync/atomic"
	"unsafe"

	"github.com/cespare/xxhash/v2"

	"github.com/stele/stele/internal/offheap"
)

// Rows are found through buckets of eight words. A word is a 16-bit tag of the
// row's hash, a flag for a miss mark, and the low bits of the row's position or
// of the miss clock, in units of rowAlign.
const (
	rowAlign      = 16
	rowMissMark   = 1 << 47
	rowTagMask    = 0xffff << 48
	rowHeaderSize = 8 + 8 + 4 + 1 // owner, stamp, key length, kind
)

// Owner tells apart the rows of different files.
type Owner uint64

// NewOwner returns an Owner that this cache has never seen.
func (c *Cache) NewOwner() Owner { return Owner(c.owners.Add(1)) }

// Row is a value with two numbers whose meaning is the owner's.
type Row struct {
	Value []byte
	Stamp uint64
	Kind  uint8
}

// RowKey names a row.
type RowKey struct {
	owner  Owner
	key    []byte
	tag    uint64
	bucket *[8]atomic.Uint64
}

// RowKey prepares the lookup of key among the rows of owner.
func (c *Cache) RowKey(owner Owner, key []byte) RowKey {
	hash := xxhash.Sum64(key) + uint64(owner)*golden
	return RowKey{owner: owner, key: key, tag: hash&rowTagMask | 1<<48, bucket: c.bucket(hash)}
}

// PrefetchBucket starts loading the bucket of the row whose key has this XXH64.
func (c *Cache) PrefetchBucket(owner Owner, keyHash uint64) {
	offheap.PrefetchAt(unsafe.Pointer(c.bucket(keyHash+uint64(owner)*golden)), lineSize)
}

const golden = 0x9E3779B97F4A7C15

func (c *Cache) bucket(hash uint64) *[8]atomic.Uint64 {
	return (*[8]atomic.Uint64)(c.rows[uint64(uint32(hash))*uint64(len(c.rows)/8)>>32*8:])
}

// OffsetKey names the row that lies at an offset of owner's file, using space
// for the key. Rows that lie close together share a bucket, so a scan can load
// that ahead without knowing their exact offsets.
func (c *Cache) OffsetKey(owner Owner, offset int64, space *[8]byte) RowKey {
	binary.LittleEndian.PutUint64(space[:], uint64(offset))
	tag := (uint64(offset)+uint64(owner)<<32)*golden&rowTagMask | 1<<48
	return RowKey{owner: owner, key: space[:], tag: tag, bucket: c.offsetBucket(owner, offset)}
}

func (c *Cache) offsetBucket(owner Owner, offset int64) *[8]atomic.Uint64 {
	const bytesPerBucket = 2 << 10
	return c.bucket((uint64(offset)/bytesPerBucket + uint64(owner)*golden>>32) * golden >> 32)
}

// PrefetchOffset starts loading the bucket of the rows near an offset.
func (c *Cache) PrefetchOffset(owner Owner, offset int64) {
	offheap.PrefetchAt(unsafe.Pointer(c.offsetBucket(owner, offset)), lineSize)
}

// PrefetchRow starts loading the first bytes of a row, if it seems to be there.
func (c *Cache) PrefetchRow(k *RowKey, size int) (seen bool) {
	for i := range k.bucket {
		if word := k.bucket[i].Load(); word&(rowTagMask|rowMissMark) == k.tag {
			horizon := c.horizon()
			c.prefetch(horizon-distance(horizon, word), 0, size)
			seen = true
		}
	}
	return seen
}

// distance returns how far word's count lies behind now.
func distance(now, word uint64) uint64 { return (now/rowAlign - word) % rowMissMark * rowAlign }

// horizon returns a position beyond every item.
func (c *Cache) horizon() uint64 { return c.aging.Load() + 2*c.capacity }

// GetRow returns a pinned row.
func (c *Cache) GetRow(k *RowKey) (Row, Pin, bool) {
	for i := range k.bucket {
		word := k.bucket[i].Load()
		if word&(rowTagMask|rowMissMark) != k.tag {
			continue
		}
		horizon := c.horizon()
		position := horizon - distance(horizon, word)
		data, pin := c.pin(position, 3*lineSize)
		if size := rowHeaderSize + len(k.key); len(data) >= size &&
			Owner(binary.LittleEndian.Uint64(data)) == k.owner &&
			int(binary.LittleEndian.Uint32(data[16:])) == len(k.key) && bytes.Equal(data[rowHeaderSize:size], k.key) {
			row := Row{Value: data[size:], Stamp: binary.LittleEndian.Uint64(data[8:]), Kind: data[20]}
			if position < c.aging.Load() {
				c.PutRow(k, row)
			}
			return row, pin, true
		}
		pin.Release()
	}
	return Row{}, Pin{}, false
}

// WantsRow is Wants for a row.
func (c *Cache) WantsRow(k *RowKey, size int, r Reader) bool {
	now := c.noteMiss(size)
	if !c.IsFull() && !r.Scanning {
		return true
	}
	slot := c.victim(k)
	if word := slot.Load(); word&(rowTagMask|rowMissMark) == k.tag|rowMissMark && distance(now, word) < c.capacity {
		return true
	}
	slot.Store(k.tag | rowMissMark | now/rowAlign%rowMissMark)
	return false
}

// MaxRowValue is the size of value, under a short key, of which four fill a segment.
func (c *Cache) MaxRowValue() int { return 1<<c.shift/4 - 2*lineSize }

// PutRow adds a copy of row if there is room.
func (c *Cache) PutRow(k *RowKey, row Row) {
	space := c.Reserve(rowHeaderSize + len(k.key) + len(row.Value))
	if space.Data == nil {
		return
	}
	binary.LittleEndian.PutUint64(space.Data, uint64(k.owner))
	binary.LittleEndian.PutUint64(space.Data[8:], row.Stamp)
	binary.LittleEndian.PutUint32(space.Data[16:], uint32(len(k.key)))
	space.Data[20] = row.Kind
	copy(space.Data[rowHeaderSize+copy(space.Data[rowHeaderSize:], k.key):], row.Value)
	c.victim(k).Store(k.tag | space.position/rowAlign%rowMissMark)
	space.Pin.Release()
}

// victim returns the word that has k's tag, or else the oldest of the bucket.
func (c *Cache) victim(k *RowKey) *atomic.Uint64 {
	// Adding the same lead to the miss clock makes the two kinds of age comparable.
	clocks := [2]uint64{c.horizon(), c.missClock.Load() + c.capacity*9/8}
	oldest, oldestAge := 0, uint64(0)
	for i := range k.bucket {
		word := k.bucket[i].Load()
		if word == 0 || word&rowTagMask == k.tag {
			return &k.bucket[i]
		}
		if age := distance(clocks[word/rowMissMark&1], word); age > oldestAge {
			oldest, oldestAge = i, age
		}
	}
	return &k.bucket[oldest]
}
