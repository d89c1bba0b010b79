package vfs

import "sync/atomic"

// A fault on a mapping reads some hundred pages around it. That soon brings in a
// store that fits the page cache, and makes one that does not ten times slower. So
// mapped files are read by system calls while the kernel is seen to evict what they read.

const (
	// One read in 2^sampleBits asks the kernel what it holds.
	sampleBits = 6
	// scarcityMemory is how many sampled reads must hit before an eviction is forgotten.
	scarcityMemory = 2048
)

// scarcity is above zero while the page cache, which all files share, is too small.
var scarcity atomic.Int32

// isCacheScarce is asked before each read, whose offset lies within the file.
func (m *mappedFile) isCacheScarce(offset int64) bool {
	if uint64(offset+m.size)*0x9e3779b97f4a7c15>>(64-sampleBits) == 0 {
		m.sample(offset, m.isResident)
	}
	return scarcity.Load() > 0
}

func (m *mappedFile) sample(offset int64, isResident func(offset int64) bool) {
	witness := m.witness.Load()
	switch {
	case isResident(offset):
		if scarcity.Load() > 0 {
			scarcity.Add(-1)
		}
	case witness != 0 && !isResident(witness):
		scarcity.Store(scarcityMemory)
		witness = 0
	}
	if witness == 0 {
		m.witness.Store(offset)
	}
}
