// Package offheap hands out memory that the garbage collector neither scans nor
// counts, so that a cache or memtable costs its size and not twice that.
//
// Freed memory goes back to the system but its addresses stay mapped for reuse.
// A slice kept for too long therefore reads wrong bytes and never faults.
package offheap

import (
	"fmt"
	"math/bits"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// HugePage is the size from which memory is backed by huge pages, if allowed.
const HugePage = 2 << 20

const (
	minSize = 64 << 10 // a multiple of every page size
	prot    = unix.PROT_READ | unix.PROT_WRITE
	flags   = unix.MAP_ANON | unix.MAP_PRIVATE | unix.MAP_NORESERVE
)

var pool struct {
	sync.Mutex
	free [64][]unsafe.Pointer // by the logarithm of the size
}

func class(size int) int { return bits.Len(uint(max(size, minSize) - 1)) }

// Alloc returns size zero bytes, page-aligned. Like make, it panics if the
// system has no memory left.
func Alloc(size int) []byte {
	c := class(size)
	var p unsafe.Pointer
	pool.Lock()
	if n := len(pool.free[c]); n > 0 {
		p, pool.free[c] = pool.free[c][n-1], pool.free[c][:n-1]
	}
	pool.Unlock()
	if p == nil {
		align := uintptr(min(1<<c, HugePage))
		p = mustMap(nil, 1<<c+align, flags)
		p = unsafe.Add(p, -uintptr(p)&(align-1))
	}
	b := unsafe.Slice((*byte)(p), size)
	if size >= HugePage {
		adviseHuge(b[:size&^(HugePage-1)])
	}
	return b
}

// Free takes back exactly what Alloc returned.
func Free(b []byte) {
	c := class(len(b))
	p := unsafe.Pointer(unsafe.SliceData(b))
	mustMap(p, 1<<c, flags|unix.MAP_FIXED) // drops the pages and leaves zeros
	pool.Lock()
	pool.free[c] = append(pool.free[c], p)
	pool.Unlock()
}

func mustMap(at unsafe.Pointer, size uintptr, flags int) unsafe.Pointer {
	p, err := unix.MmapPtr(-1, 0, at, size, prot, flags)
	if err != nil {
		panic(fmt.Sprintf("offheap: cannot map %d bytes: %v", size, err))
	}
	return p
}

// Words views b, which must be 8-byte aligned, as atomic words.
func Words(b []byte) []atomic.Uint64 {
	return unsafe.Slice((*atomic.Uint64)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/8)
}
