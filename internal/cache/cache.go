// Package cache keeps decoded blocks and single rows of immutable files within
// one fixed budget. Since nothing that it holds can change, nothing is ever
// invalidated.
//
// The memory is a ring of segments, filled in order and reused whole, so there
// is no fragmentation and no eviction list. An item is known by its position in
// the endless sequence of bytes ever added; the position is stale once its
// segment has been reused. A hit on an item that is about to go copies it to
// the front, which approximates least-recently-used order.
package cache

import (
	"encoding/binary"
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/stele/stele/internal/offheap"
)

// Slot is where the owner of a block remembers it: zero, the block's position,
// or missMark plus the miss clock when it was last wanted.
type Slot = atomic.Uint64

const (
	missMark   = 1 << 63
	lengthSize = 8 // precedes each item
	lineSize   = offheap.LineSize
	// Above the clock, a miss mark holds a tag of the row that missed, and how
	// many others did before it.
	whoShift, whoCount, earlierShift = 48, 1 << 12, 60
	// missBatch is how many missed bytes a stripe gathers before it moves the clock.
	missBatch = 32 << 10
)

// stripe is one processor's share of the counters, so that a hit writes to no
// cache line that another processor uses.
type stripe struct {
	pins   []atomic.Int32 // by segment
	_      [lineSize]byte
	missed atomic.Uint64
	_      [lineSize]byte
}

// Pin keeps an item's bytes in place. The zero Pin holds nothing.
type Pin struct{ count *atomic.Int32 }

// Release ends the pin; it may be called again.
func (p *Pin) Release() {
	if p.count != nil {
		p.count.Add(-1)
		p.count = nil
	}
}

// Cache is safe for concurrent use.
type Cache struct {
	memory   []byte
	rows     []atomic.Uint64
	segments []atomic.Uint64 // the number that each has in the sequence, or 0
	stripes  []stripe
	shift    uint   // logarithm of the segment size
	capacity uint64 // bytes in the ring
	// Items below aging are in the last eighth of the ring.
	aging     atomic.Uint64
	missClock atomic.Uint64
	_         [lineSize]byte

	owners atomic.Uint64
	mu     sync.Mutex
	head   uint64 // the next free position; guarded by mu
}

// New returns a cache that uses at most size bytes, or about 16 KiB if that is more.
func New(size int64) *Cache {
	shift := uint(min(max(bits.Len64(uint64(size))-9, 12), 20))
	rowBytes := max(size/32&^(lineSize-1), lineSize)
	count := max((size-rowBytes)>>shift, 4)
	c := &Cache{segments: make([]atomic.Uint64, count), shift: shift, capacity: uint64(count) << shift}
	c.stripes = make([]stripe, offheap.Stripes)
	for i := range c.stripes {
		c.stripes[i].pins = make([]atomic.Int32, count, count+lineSize)
	}
	c.memory = offheap.Alloc(int(c.capacity) + int(rowBytes))
	c.rows = offheap.Words(c.memory[c.capacity:])
	// Starting one turn in keeps position 0 and segment number 0 unused.
	c.head = c.capacity
	return c
}

// Close frees the memory. Nothing may use the cache afterwards.
func (c *Cache) Close() { offheap.Free(c.memory) }

// Used returns the bytes of the ring that have been filled.
func (c *Cache) Used() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return int64(min(c.head-c.capacity, c.capacity))
}

// Missed returns the bytes that were looked for and not found.
func (c *Cache) Missed() (n int64) {
	for i := range c.stripes {
		n += int64(c.stripes[i].missed.Load())
	}
	return n
}

// noteMiss returns the miss clock, which counts bytes in steps of missBatch.
func (c *Cache) noteMiss(size int) uint64 {
	total := c.stripes[offheap.Stripe()].missed.Add(uint64(size))
	if batches := total/missBatch - (total-uint64(size))/missBatch; batches > 0 {
		return c.missClock.Add(batches * missBatch)
	}
	return c.missClock.Load()
}

// IsFull reports whether adding an item now costs another its place.
func (c *Cache) IsFull() bool { return c.aging.Load() != 0 }

// locate returns the segment of a position and the position's offset in memory.
func (c *Cache) locate(position uint64) (segment, offset uint64) {
	shift := c.shift & 63
	segment = position >> shift % uint64(len(c.segments))
	return segment, segment<<shift | position&(1<<shift-1)
}

func (c *Cache) holds(segment, position uint64) bool {
	return c.segments[segment].Load() == position>>(c.shift&63)
}

func (c *Cache) pinSegment(segment uint64) Pin {
	count := &c.stripes[offheap.Stripe()].pins[segment]
	count.Add(1)
	return Pin{count}
}

// pin returns the item at position, or nil if it has gone. The caller is about
// to read its first bytes.
func (c *Cache) pin(position uint64, firstBytes int) ([]byte, Pin) {
	segment, offset := c.locate(position)
	// The pin comes first: whoever reuses a segment clears its number and then looks for pins.
	pin := c.pinSegment(segment)
	if !c.holds(segment, position) {
		pin.Release()
		return nil, pin
	}
	item := c.memory[offset-lengthSize:]
	offheap.Prefetch(item[:min(lengthSize+firstBytes, len(item))])
	end := offset + uint64(binary.LittleEndian.Uint32(item))
	return c.memory[offset:end:end], pin
}

// BlockLead is how much of a block a search reads first.
const BlockLead = 768

// Get returns the block that slot remembers, or nil. It starts loading the first
// lead bytes into the processor's cache.
func (c *Cache) Get(slot *Slot, lead int) ([]byte, Pin) {
	position := slot.Load()
	if int64(position) <= 0 {
		return nil, Pin{}
	}
	data, pin := c.pin(position, lead)
	if data != nil && position < c.aging.Load() {
		if fresh := c.Reserve(len(data)); fresh.Data != nil {
			copy(fresh.Data, data)
			pin.Release()
			slot.Store(fresh.position)
			return fresh.Data, fresh.Pin
		}
	}
	return data, pin
}

// Has reports whether Get would have found slot's block just now.
func (c *Cache) Has(slot *Slot) bool {
	position := slot.Load()
	segment, _ := c.locate(position)
	return int64(position) > 0 && c.holds(segment, position)
}

// Prefetch starts loading a part of slot's block, if that is in the cache.
func (c *Cache) Prefetch(slot *Slot, offset, size int) {
	if position := slot.Load(); int64(position) > 0 {
		c.prefetch(position, offset, size)
	}
}

func (c *Cache) prefetch(position uint64, offset, size int) {
	_, at := c.locate(position)
	if offset == 0 && size > 1 { // whoever reads from the start reads the length too
		offset, size = -lengthSize, size+lengthSize
	}
	part := c.memory[int(at)+offset:]
	offheap.Prefetch(part[:min(size, len(part))])
}

// Peek returns 64 bytes at offset in slot's block without pinning it, which
// spares readers of a hot block all writes to shared memory. What is loaded
// from them counts only if Unchanged then agrees. Peek returns nil if the block
// needs a Get.
func (c *Cache) Peek(slot *Slot, offset int) (*[8]atomic.Uint64, Ticket) {
	position := slot.Load()
	if int64(position) <= int64(c.aging.Load()) {
		return nil, Ticket{}
	}
	s, at := c.locate(position)
	at += uint64(offset)
	return (*[8]atomic.Uint64)(offheap.Words(c.memory[at : at+lineSize])), Ticket{s, position}
}

// Ticket identifies what Peek returned.
type Ticket struct {
	segment, position uint64
}

// Unchanged reports whether the bytes that came with t are still the block's.
func (c *Cache) Unchanged(t Ticket) bool { return c.holds(t.segment, t.position) }

// Reader describes who missed.
type Reader struct {
	// Row is set for a reader of one row, which the cache can keep far more
	// cheaply. Its block deserves a place only once several rows have missed it.
	Row []byte
	// Scanning is set deep in a scan. Most never come back, so what they miss
	// must earn its place even while there is room.
	Scanning bool
}

// Wants records a miss and reports whether the block deserves a place: as a rule
// while there is room, and later only if it would have been hit had its last
// miss been kept.
func (c *Cache) Wants(slot *Slot, size int, r Reader) bool {
	now, row := c.noteMiss(size), r.Row
	if !c.IsFull() && !r.Scanning {
		return true
	}
	var who, earlier uint64
	if row != nil {
		who = xxhash.Sum64(row)%whoCount | 1
	}
	if last := slot.Load(); last&missMark != 0 && distance(now, last) < c.capacity {
		switch earlier = last >> earlierShift & 3; {
		case row == nil:
			return true
		case last>>whoShift%whoCount == who:
			return false
		case earlier == 2:
			return true
		}
		earlier++
	}
	slot.Store(missMark | earlier<<earlierShift | who<<whoShift | now/rowAlign%rowMissMark)
	return false
}

// Space is room for one item, pinned.
type Space struct {
	Data     []byte // nil if there is no room
	Pin      Pin
	position uint64
}

// Publish makes the filled space the block of slot.
func (s Space) Publish(slot *Slot) { slot.Store(s.position) }

// Reserve returns size bytes of arbitrary content. It finds no room for an item
// over half a segment, or while every segment is pinned.
func (c *Cache) Reserve(size int) Space {
	segmentSize := uint64(1) << c.shift
	if uint64(size) > segmentSize/2 {
		return Space{}
	}
	align := uint64(rowAlign)
	if size >= 512 {
		align = lineSize
	}
	place := func(from uint64) uint64 { return (from + lengthSize + align - 1) &^ (align - 1) }

	c.mu.Lock()
	position := place(c.head)
	if position+uint64(size) >= (c.head+segmentSize-1)&^(segmentSize-1) {
		if !c.openSegment() {
			c.mu.Unlock()
			return Space{}
		}
		position = place(c.head)
	}
	c.head = position + uint64(size)
	segment, offset := c.locate(position)
	pin := c.pinSegment(segment)
	c.mu.Unlock()

	binary.LittleEndian.PutUint32(c.memory[offset-lengthSize:], uint32(size))
	end := offset + uint64(size)
	return Space{Data: c.memory[offset:end:end], Pin: pin, position: position}
}

// openSegment moves head to the start of the next segment that is not pinned.
// A pinned one keeps its items for another turn. c.mu must be held.
func (c *Cache) openSegment() bool {
	number := (c.head + 1<<c.shift - 1) >> c.shift
	for range c.segments {
		if c.reuse(number%uint64(len(c.segments)), number) {
			if c.head = number << c.shift; c.head >= 2*c.capacity {
				c.aging.Store(c.head - c.capacity/8*7)
			}
			return true
		}
		number++
	}
	return false
}

func (c *Cache) reuse(segment, number uint64) bool {
	old := c.segments[segment].Swap(0)
	for i := range c.stripes {
		if c.stripes[i].pins[segment].Load() != 0 {
			c.segments[segment].Store(old)
			return false
		}
	}
	c.segments[segment].Store(number)
	return true
}
