package datastore

import "github.com/stele/stele/tablet/keyspace"

// rowWrites gathers writes to one table, so that a commit can still be refused
// after making them, and repeated after a split.
type rowWrites struct {
	// chunk has the latest rows. A full one is left to its rows, since they can take hundreds of megabytes.
	chunk  []byte
	writes []rowWrite
	bytes  int
}

type rowWrite struct {
	text    []byte
	keySize int32
	removes bool
}

func (w rowWrite) key() []byte   { return w.text[:w.keySize] }
func (w rowWrite) value() []byte { return w.text[w.keySize:] }

func (w *rowWrites) set(key, value []byte) {
	const smallestChunk, largestChunk = 1 << 10, 1 << 20
	size := len(key) + len(value)
	if len(w.chunk)+size > cap(w.chunk) {
		w.chunk = make([]byte, 0, max(size, smallestChunk, min(2*cap(w.chunk), largestChunk)))
	}
	w.chunk, w.bytes = append(append(w.chunk, key...), value...), w.bytes+size
	w.writes = append(w.writes, rowWrite{text: w.chunk[len(w.chunk)-size:], keySize: int32(len(key))})
}

func (w *rowWrites) remove(key []byte) {
	w.set(key, nil)
	w.writes[len(w.writes)-1].removes = true
}

func (w *rowWrites) size() int { return w.bytes }

func (w *rowWrites) reset() {
	clear(w.writes)
	w.chunk, w.writes, w.bytes = w.chunk[:0], w.writes[:0], 0
}

func (w *rowWrites) addTo(b *keyspace.Batch, table *keyspace.Table) {
	const headerSize = 16 // the most that the log adds to a write
	b.Grow(w.bytes + headerSize*len(w.writes))
	for _, write := range w.writes {
		if write.removes {
			b.Delete(table, write.key())
		} else {
			b.Set(table, write.key(), write.value())
		}
	}
}
