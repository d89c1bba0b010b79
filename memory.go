package stele

import (
	"fmt"
	"runtime/debug"

	"github.com/dustin/go-humanize"

	"github.com/stele/stele/lsm"
)

// Values of Options.Memory, in bytes.
const (
	// DefaultMemory is the least that admits Google's largest request.
	DefaultMemory = 2 << 30
	MinMemory     = 128 << 20
)

const (
	// programSize is for the executable's own pages, which come to 33 MiB, and for the heap's passing its soft limit.
	programSize = 42 << 20
	// maxMemtable bounds the log that is replayed after a crash.
	maxMemtable = 128 << 20
	// statisticsShare divides memory to give the part of the heap that keeps decoded column statistics.
	statisticsShare = 20
	// gcPercent is high because little of the heap lives longer than a call.
	gcPercent = 300
)

// TuneRuntime keeps the Go heap to its part of memory, the value given as
// Options.Memory; the cache and the memtables lie outside the heap. It binds the
// whole process, so Open leaves it to programs that do nothing but serve.
func TuneRuntime(memory int64) {
	debug.SetMemoryLimit(heapSize(memory))
	debug.SetGCPercent(gcPercent)
}

func heapSize(memory int64) int64 { return memory/16*5 + 10<<20 }

func (o Options) forEngine() (lsm.Options, error) {
	if o.Memory < MinMemory {
		return lsm.Options{}, fmt.Errorf("%w: memory of %d bytes is below the minimum of %s", lsm.ErrInvalid, o.Memory, humanize.IBytes(MinMemory))
	}
	memtable := min((o.Memory-programSize)/12, maxMemtable)
	spare := o.Memory / 8 // a large request can overfill each memtable by a sixteenth
	engine := lsm.Options{
		CacheSize:    o.Memory - heapSize(o.Memory) - 2*memtable - programSize - spare,
		MemtableSize: memtable,
		InMemory:     o.InMemory,
		ReadOnly:     o.ReadOnly,
		Kinds:        Kinds(),
		Logger:       o.Logger,
	}
	if o.MaxCache > 0 {
		engine.CacheSize = min(engine.CacheSize, o.MaxCache)
	}
	if !o.InMemory {
		engine.FS, engine.DirectReads = splitReads{}, true
	}
	return engine, nil
}
