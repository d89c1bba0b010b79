package rpc

import (
	"math/bits"
	"sync"
)

const (
	minPooled = 2 << 10
	maxPooled = 4 << 20
)

var buffers bufferPool

// bufferPool has four sizes to each power of two and clears nothing. gRPC's own
// pool clears a whole mebibyte for any message above 32 KiB.
type bufferPool struct {
	classes [4 * 32]sync.Pool
}

// sizeClass returns the least size that holds n bytes, and its number.
func sizeClass(n int) (class, size int) {
	n = max(n, minPooled) - 1
	shift := bits.Len(uint(n)) - 3
	return 4*shift + n>>shift&3, (n>>shift + 1) << shift
}

func (p *bufferPool) Get(n int) *[]byte {
	if n > maxPooled {
		buf := make([]byte, n)
		return &buf
	}
	class, size := sizeClass(n)
	if buf, ok := p.classes[class].Get().(*[]byte); ok {
		*buf = (*buf)[:n]
		return buf
	}
	buf := make([]byte, n, size)
	return &buf
}

func (p *bufferPool) Put(buf *[]byte) {
	if class, size := sizeClass(cap(*buf)); size == cap(*buf) && size <= maxPooled {
		p.classes[class].Put(buf)
	}
}
