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

	"github.com/stele/stele/internal/offheap"
)

// Slot is where the owner of a block remembers it: zero, the block's position,
// or missMark plus the miss clock when it was last wanted.
type Slot = atomic.Uint64

const (
	missMark   = 1 << 63
	pinBits    = 24
	lengthSize = 8 // precedes each item
	lineSize   = 64
)

type segment struct {
	state atomic.Uint64 // the segment's number in the sequence << pinBits | pins
	_     [lineSize - 8]byte
}

// Pin keeps an item's bytes in place. The zero Pin holds nothing.
type Pin struct{ segment *segment }

// Release ends the pin; it may be called again.
func (p *Pin) Release() {
	if p.segment != nil {
		p.segment.state.Add(^uint64(0))
		p.segment = nil
	}
}

// Cache is safe for concurrent use.
type Cache struct {
	memory   []byte
	rows     []atomic.Uint64
	segments []segment
	shift    uint   // logarithm of the segment size
	capacity uint64 // bytes in the ring
	// Items below aging are in the last eighth of the ring.
	aging atomic.Uint64
	_     [lineSize]byte

	owners    atomic.Uint64
	missClock atomic.Uint64 // bytes missed so far
	mu        sync.Mutex
	head      uint64 // the next free position; guarded by mu
}

// New returns a cache that uses at most size bytes, or about 16 KiB if that is more.
func New(size int64) *Cache {
	shift := uint(min(max(bits.Len64(uint64(size))-9, 12), 20))
	rowBytes := max(size/32&^(lineSize-1), lineSize)
	count := max((size-rowBytes)>>shift, 4)
	c := &Cache{segments: make([]segment, count), shift: shift, capacity: uint64(count) << shift}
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
func (c *Cache) Missed() int64 { return int64(c.missClock.Load()) }

// IsFull reports whether adding an item now costs another its place.
func (c *Cache) IsFull() bool { return c.aging.Load() != 0 }

// locate returns the segment of a position and the position's offset in memory.
func (c *Cache) locate(position uint64) (*segment, uint64) {
	shift := c.shift & 63
	i := position >> shift % uint64(len(c.segments))
	return &c.segments[i], i<<shift | position&(1<<shift-1)
}

func (c *Cache) holds(state, position uint64) bool {
	return state&^(1<<pinBits-1) == position>>(c.shift&63)<<pinBits
}

// pin returns the item at position, or nil if it has gone.
func (c *Cache) pin(position uint64) ([]byte, Pin) {
	s, offset := c.locate(position)
	if !c.holds(s.state.Add(1), position) {
		s.state.Add(^uint64(0))
		return nil, Pin{}
	}
	end := offset + uint64(binary.LittleEndian.Uint32(c.memory[offset-lengthSize:]))
	return c.memory[offset:end:end], Pin{s}
}

// Get returns the block that slot remembers, or nil.
func (c *Cache) Get(slot *Slot) ([]byte, Pin) {
	position := slot.Load()
	if int64(position) <= 0 {
		return nil, Pin{}
	}
	data, pin := c.pin(position)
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
	segment  *segment
	position uint64
}

// Unchanged reports whether the bytes that came with t are still the block's.
func (c *Cache) Unchanged(t Ticket) bool { return c.holds(t.segment.state.Load(), t.position) }

// Wants records a miss and reports whether the block deserves a place: always
// while there is room, and later only if it would have been hit had its last
// miss been kept. That keeps scans from flushing the cache.
func (c *Cache) Wants(slot *Slot, size int) bool {
	now := c.missClock.Add(uint64(size))
	if last := slot.Load(); !c.IsFull() || last&missMark != 0 && now-last&^missMark < c.capacity {
		return true
	}
	slot.Store(missMark | now)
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
	s, offset := c.locate(position)
	s.state.Add(1)
	c.mu.Unlock()

	binary.LittleEndian.PutUint32(c.memory[offset-lengthSize:], uint32(size))
	end := offset + uint64(size)
	return Space{Data: c.memory[offset:end:end], Pin: Pin{s}, position: position}
}

// openSegment moves head to the start of the next segment that is not pinned.
// A pinned one keeps its items for another turn. c.mu must be held.
func (c *Cache) openSegment() bool {
	number := (c.head + 1<<c.shift - 1) >> c.shift
	for range c.segments {
		s := &c.segments[number%uint64(len(c.segments))]
		if state := s.state.Load(); state&(1<<pinBits-1) == 0 && s.state.CompareAndSwap(state, number<<pinBits) {
			if c.head = number << c.shift; c.head >= 2*c.capacity {
				c.aging.Store(c.head - c.capacity/8*7)
			}
			return true
		}
		number++
	}
	return false
}
