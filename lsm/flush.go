package lsm

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/stele/stele/internal/manifest"
)

// flushWorkers is how many trees are flushed at once, so that small files do
// not each wait for the sync of the one before.
const flushWorkers = 4

// Flush writes every commit so far to table files.
func (db *DB) Flush() error {
	defer db.maintainInline()
	return db.flushNow()
}

func (db *DB) flushNow() error {
	// Writers go on during both waits, unless they fill another generation between them.
	err := db.writeError()
	if err == nil {
		err = db.awaitFlush()
	}
	if err != nil {
		return err
	}
	db.writeMu.Lock()
	if err = db.writeError(); err == nil {
		err = db.sealWhenFree()
	}
	if db.writeMu.Unlock(); err != nil {
		return err
	}
	return db.awaitFlush()
}

// flushAll leaves no commit outside the files. db.writeMu must be held.
func (db *DB) flushAll() error {
	if err := db.sealWhenFree(); err != nil {
		return err
	}
	return db.awaitFlush()
}

// sealWhenFree needs db.writeMu held.
func (db *DB) sealWhenFree() error {
	if err := db.awaitFlush(); err != nil {
		return err
	}
	return db.seal()
}

// awaitFlush returns once the generation that is sealed now has been flushed.
// If no flush is running it tries one itself.
func (db *DB) awaitFlush() error {
	db.mu.Lock()
	defer db.mu.Unlock()
	for g := db.sealed; g != nil && db.sealed == g; db.changed.Wait() {
		if !db.flushing {
			return db.flushHere()
		}
	}
	return nil
}

// flushHere flushes in the caller. db.mu must be held, and is released meanwhile.
func (db *DB) flushHere() error {
	db.flushing = true
	db.mu.Unlock()
	defer db.mu.Lock()
	return db.runFlush()
}

// runFlush is called by whoever set db.flushing.
func (db *DB) runFlush() error {
	db.mu.Lock()
	g, recovering := db.sealed, db.recovering
	db.mu.Unlock()
	err := db.stopError()
	if err == nil && recovering {
		err = db.startLog(g)
	}
	if err == nil {
		err = db.flush(g)
	}
	if err = db.diskError(err); err == nil {
		db.discardLog(g, recovering)
	}

	db.mu.Lock()
	defer db.mu.Unlock()
	if db.flushing = false; err == nil {
		db.sealed, db.recovering, db.flushed = nil, false, g.lastVersion
		g.release()
		for _, m := range g.memtables {
			if m.tree.cleanup != nil {
				db.markDue(m.tree)
			}
		}
		if db.wantsFlush {
			db.files.wakeJanitor()
		}
	}
	db.noteOutcome(&db.flushRetry, "flush", err, func() {})
	db.schedule()
	return err
}

// discardLog removes the log that a flush has made unnecessary. What it fails
// to remove, the next Open or Close does.
func (db *DB) discardLog(g *generation, recovering bool) {
	err := db.log.Truncate(g.nextLog)
	if recovering {
		db.editMu.Lock()
		err = errors.Join(err, db.removeStrays())
		db.editMu.Unlock()
	}
	if err != nil {
		db.opts.Logger.Warn("could not delete an unused file", "err", err)
	}
}

// flush writes a table for each memtable of g and installs them all in one edit.
func (db *DB) flush(g *generation) error {
	outputs := make([]rewritten, len(g.memtables))
	errs := make([]error, len(g.memtables))
	var next atomic.Int64
	var failed atomic.Bool
	work := func() {
		for i := next.Add(1) - 1; i < int64(len(outputs)) && !failed.Load(); i = next.Add(1) - 1 {
			if outputs[i], errs[i] = db.writeMemtable(g.memtables[i]); errs[i] != nil {
				failed.Store(true)
			}
		}
	}
	var workers sync.WaitGroup
	for i := 1; i < min(flushWorkers, len(outputs)) && !db.opts.InlineMaintenance; i++ {
		workers.Go(work)
	}
	work()
	workers.Wait()

	db.editMu.Lock()
	defer db.editMu.Unlock()
	err := errors.Join(errs...)
	edit := treeEdit{flushed: g}
	for i, m := range g.memtables {
		v := m.tree.view.Load()
		if v == nil {
			db.discard(&outputs[i])
			continue
		}
		state := *v.state
		state.Horizon = max(state.Horizon, min(outputs[i].historyStart, g.lastVersion))
		if s := outputs[i].slice; s != nil {
			state.Runs = slices.Concat([]manifest.Run{{ID: manifest.RunID(g.lastVersion), Slices: []manifest.Slice{*s}}}, state.Runs)
		}
		edit.changed = append(edit.changed, treeChange{tree: m.tree, state: &state})
	}
	if err == nil {
		_, err = db.install(&edit)
	}
	for i := range outputs {
		if err != nil {
			db.discard(&outputs[i])
		} else {
			db.counters.flushed.Add(outputs[i].bytes)
		}
	}
	return err
}

func (db *DB) writeMemtable(m *treeMemtable) (rewritten, error) {
	v, _, err := m.tree.acquire(plainHold)
	if err != nil {
		return rewritten{}, nil //nolint:nilerr // the tree has been dropped, so there is nothing to write
	}
	defer v.release()
	return db.rewrite(&rewriteJob{view: v.view, readers: db.readersOf(v.view), memtable: m, older: v.runs, span: v.state.Span})
}
