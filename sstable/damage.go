package sstable

// DamagedThrough returns, once Err has reported a failure, the greatest key that
// the unreadable block or part of the index can hold. An iterator that is opened
// again can go on above it.
func (it *Iter) DamagedThrough() []byte {
	if it.block < 0 || it.index.malformed {
		return it.section.lastKeys.Key(max(it.partition, 0))
	}
	return it.index.Key
}
