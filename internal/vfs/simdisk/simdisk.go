// Package simdisk is a simulated disk for tests: a vfs.FS that knows which
// sectors, file sizes and directory entries are durable, and that can crash,
// fail and fill up on request.
//
// A Disk is one process's view of the device. Kill and PowerCut end that view,
// so that its stray goroutines can do no harm, and return the next one.
package simdisk

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"syscall"

	"github.com/stele/stele/internal/vfs"
)

// ErrStopped fails every call on a Disk, and on its files, after a crash.
var ErrStopped = fmt.Errorf("the simulated machine has stopped: %w", syscall.EIO)

// Disk is a simulated file system. It is safe for concurrent use.
type Disk struct {
	mu       sync.Mutex
	seed     uint64
	root     *node
	unsynced []entryChange // oldest first
	limits   limits
	handles  map[*handle]struct{}
	stopped  bool

	counts     [Any + 1]int
	faults     []Fault
	fired      int
	cutAt      int
	hook       func(Op) error
	ignoreSync func(Op) bool
}

var _ vfs.FS = (*Disk)(nil)

// limits belong to the machine, so they outlast a crash.
type limits struct {
	capacity     int64
	handles      int
	refuseDirect bool
}

// Unlimited lifts the limit of SetCapacity or SetMaxHandles.
const Unlimited = -1

// New returns an empty disk. The seed decides what its power cuts keep.
func New(seed uint64) *Disk {
	return &Disk{
		seed:    seed,
		root:    newDirectory(),
		limits:  limits{capacity: Unlimited, handles: Unlimited},
		handles: map[*handle]struct{}{},
	}
}

// Clone returns what the next process would find if this one were killed now:
// every write, synced or not, and the same limits, but no open file, lock, hook,
// fault or step count. It shares file contents, and d carries on.
func (d *Disk) Clone() *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	copies := nodeCopies{}
	clone := &Disk{seed: d.seed, root: copies.of(d.root), limits: d.limits, handles: map[*handle]struct{}{}}
	for _, change := range d.unsynced {
		edits := make(entryChange, len(change))
		for i, edit := range change {
			edits[i] = entryEdit{entry{copies.of(edit.dir), edit.name}, copies.of(edit.target)}
		}
		clone.unsynced = append(clone.unsynced, edits)
	}
	return clone
}

// CrashImage returns what a power cut would leave now: all that was synced, and
// a subset of the rest that depends on seed alone. d carries on.
func (d *Disk) CrashImage(seed uint64) *Disk {
	image := d.Clone()
	rng := rand.New(rand.NewPCG(seed, 0))
	image.seed = rng.Uint64()
	keep := survival(rng)
	image.persistEntries(func(entryChange) bool { return keep() })
	image.unsynced = nil
	image.root.losePower(rng)
	return image
}

// survival returns a coin that decides which unsynced changes are kept. Many
// faults need all of one file and none of another, so the extremes are common.
func survival(rng *rand.Rand) func() bool {
	chance := [...]float64{0, 1, 0.5, rng.Float64()}[rng.IntN(4)]
	return func() bool { return rng.Float64() < chance }
}

// Kill stops d as the death of its process would, and returns its Clone.
func (d *Disk) Kill() *Disk {
	d.stop()
	return d.Clone()
}

// PowerCut stops d, unless CutPowerAt already has, and returns its CrashImage.
func (d *Disk) PowerCut() *Disk {
	d.stop()
	return d.CrashImage(d.seed)
}

// Stopped reports whether d has been killed or has lost power.
func (d *Disk) Stopped() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.stopped
}

func (d *Disk) stop() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stopped = true
}

// SetCapacity makes writes fail with ENOSPC once files would take more than
// bytes. A removed file holds its space until it is closed.
func (d *Disk) SetCapacity(bytes int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.limits.capacity = bytes
}

// SetMaxHandles makes opens fail with EMFILE while n files are open.
func (d *Disk) SetMaxHandles(n int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.limits.handles = n
}

// RefuseDirect makes opens for direct I/O fail with EINVAL.
func (d *Disk) RefuseDirect() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.limits.refuseDirect = true
}

// OpenHandles returns the number of open files.
func (d *Disk) OpenHandles() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.handles)
}

// Used returns the bytes that count against the capacity.
func (d *Disk) Used() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.usedLocked()
}

func (d *Disk) usedLocked() int64 {
	files := map[*file]struct{}{}
	d.root.collectFiles(files)
	for h := range d.handles {
		files[h.file] = struct{}{}
	}
	var used int64
	for f := range files {
		used += f.reserved
	}
	return used
}
