package sstable

import "bytes"

// DamagedThrough returns, once Err has reported a failure, the greatest key that
// the unreadable block or part of the index can hold. An iterator that is opened
// again can go on above it.
func (it *Iter) DamagedThrough() []byte {
	if it.block < 0 || it.index.malformed {
		return it.section.lastKeys.Key(max(it.partition, 0))
	}
	return it.index.Key
}

// CheckIndex verifies that each part of the index reads the same from any of its
// restarts, and ends where the top index says. It leaves the iterator unpositioned.
func (it *Iter) CheckIndex() error {
	for i := 0; i < len(it.section.partitions) && it.Err() == nil; i++ {
		if it.loadPartition(i) && (!it.index.hasRightRestarts() || !bytes.Equal(it.index.Key, it.section.lastKeys.Key(i))) {
			it.index.fail()
		}
	}
	return it.Err()
}

// hasRightRestarts walks to the last entry.
func (b *blockIter) hasRightRestarts() bool {
	b.stopBefore(0, b.keysAt, b.valuesAt, b.prefixBytes())
	for i := range b.count {
		r := i >> (b.restartShift & 15)
		keyAt, valueAt := b.restartAt(r)
		isRestart, follows := r<<(b.restartShift&15) == i, keyAt == b.keyEnd && valueAt == b.valueEnd
		if !b.next() || isRestart && (!follows || b.shared != int(b.prefix)) {
			return false
		}
	}
	return true
}
