package memtable

import (
	"sync"

	"github.com/stele/stele/internal/offheap"
)

const chunkSize = offheap.HugePage

// Pool passes the memory of freed arenas to new ones. Fresh memory costs a page
// fault and, in a virtual machine, often one in the host too.
type Pool struct {
	arenaSize int64

	mu     sync.Mutex
	spare  [][]byte
	closed bool
}

// NewPool returns a pool for arenas that hold about arenaSize bytes. It keeps
// at most one arena's memory.
func NewPool(arenaSize int64) *Pool { return &Pool{arenaSize: arenaSize} }

// take returns a chunk, or nil, and whether another is left.
func (p *Pool) take() (chunk []byte, more bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := len(p.spare); n > 0 {
		chunk, p.spare = p.spare[n-1], p.spare[:n-1]
	}
	return chunk, len(p.spare) > 0
}

func (p *Pool) put(chunk []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || len(chunk) != chunkSize || int64(len(p.spare))*chunkSize > p.arenaSize {
		offheap.Free(chunk)
	} else {
		p.spare = append(p.spare, chunk)
	}
}

// prepare takes the page faults of a new chunk off the writer.
func (p *Pool) prepare() {
	chunk := offheap.Alloc(chunkSize)
	for i := 0; i < len(chunk); i += 4096 {
		chunk[i] = 0
	}
	p.put(chunk)
}

// Close frees the spare memory, and that of arenas as they are freed.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, chunk := range p.spare {
		offheap.Free(chunk)
	}
	p.spare, p.closed = nil, true
}
