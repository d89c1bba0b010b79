package lsm

import (
	"context"
	"runtime"
	"sync"

	"github.com/stele/stele/internal/oplog"
)

// commitGroups gathers the synced commits that arrive during one sync, so that
// they share the next.
type commitGroups struct {
	mu       sync.Mutex
	open     *commitGroup
	lastSize int // guarded by db.writeMu
}

type commitGroup struct {
	batches []*pending
	done    sync.WaitGroup
}

// commit leaves the outcome in p.
func (db *DB) commit(ctx context.Context, p *pending, sync bool) {
	if p.err = db.writeError(); p.err != nil {
		return
	}
	if p.count == 0 {
		if p.version = db.lastVersion(); sync {
			p.err = db.Sync()
		}
		return
	}
	if p.err = db.admit(ctx, p); p.err != nil {
		return
	}
	if sync {
		db.commitInGroup(p)
	} else {
		db.writeMu.Lock()
		db.write([]*pending{p}, false)
		db.writeMu.Unlock()
	}
	db.maintainInline()
}

// commitInGroup joins the open group. Whoever opened it writes for all.
func (db *DB) commitInGroup(p *pending) {
	groups := &db.groups
	groups.mu.Lock()
	g, isLeader := groups.open, groups.open == nil
	if isLeader {
		g = &commitGroup{}
		g.done.Add(1)
		groups.open = g
	}
	g.batches = append(g.batches, p)
	groups.mu.Unlock()
	if !isLeader {
		g.done.Wait()
		return
	}
	db.writeMu.Lock()
	groups.close(g)
	db.write(g.batches, true)
	db.writeMu.Unlock()
	g.done.Done()
}

// close ends the open group. While it is still growing, its leader first yields
// to the writers that the last group has just woken.
func (groups *commitGroups) close(g *commitGroup) {
	const maxYields = 8
	for size, yields := 0, 0; ; yields++ {
		groups.mu.Lock()
		grew := len(g.batches) > size
		if size = len(g.batches); !grew || yields == maxYields || max(size, groups.lastSize) == 1 {
			groups.open, groups.lastSize = nil, size
			groups.mu.Unlock()
			return
		}
		groups.mu.Unlock()
		runtime.Gosched()
	}
}

// write logs, applies and publishes batches. db.writeMu must be held.
func (db *DB) write(batches []*pending, sync bool) {
	err := db.writeError()
	if err == nil && db.full.Load() {
		err = db.seal()
	}
	version := db.lastVersion()
	if err == nil {
		version = max(version, max(db.wallClock(), 1)-1)
		frames := db.frames[:0]
		for _, p := range batches {
			if p.err = p.checkTrees(); p.err == nil {
				version++
				p.version = version
				oplog.SetVersion(p.payload(), version)
				frames = append(frames, p.frame)
			}
		}
		if db.frames = frames; len(frames) == 0 {
			return
		}
		if err = db.log.Append(frames, sync); err != nil {
			err = db.diskError(err)
		}
		clear(frames)
	}
	for _, p := range batches {
		if p.err == nil && err == nil {
			db.apply(p)
		} else if p.err == nil {
			p.version, p.err = 0, err
		}
	}
	if err != nil {
		return
	}
	db.visible.Store(uint64(version))
	if db.active.arena.Used() >= db.opts.MemtableSize {
		db.full.Store(true)
		_ = db.seal() // the next commit tries again, and reports the error
	}
}

func (p *pending) checkTrees() error {
	for _, t := range p.trees {
		if t.view.Load() == nil {
			return t.goneError()
		}
	}
	return nil
}

func (db *DB) apply(p *pending) {
	trees := p.trees
	for ops := oplog.NewReader(p.payload()); ops.Next(); {
		for trees[0].id != ops.Tree {
			trees = trees[1:]
		}
		db.memtableOf(trees[0]).apply(&ops.Op, p.version)
	}
}

// Sync makes every commit so far survive power loss.
func (db *DB) Sync() error {
	if err := db.writeError(); err != nil {
		return err
	}
	if db.isRecovering() {
		return db.awaitFlush()
	}
	return db.diskError(db.log.Sync())
}
