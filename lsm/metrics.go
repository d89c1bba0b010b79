package lsm

import (
	"sync/atomic"
	"time"
)

// Metrics describe a DB at one moment. Totals count from Open.
type Metrics struct {
	Version Version
	Trees   int
	// MaxRuns is the most runs that any tree has; a seek searches each.
	MaxRuns int

	MemtableBytes int64 // of keys and values
	CacheBytes    int64
	// CacheMissBytes totals the blocks and values that reads took from files.
	CacheMissBytes int64
	// SkippedKeys totals the deleted keys that closed iterators had to step over.
	SkippedKeys int64

	Tables, ValueFiles     int
	TableBytes, ValueBytes int64
	LogBytes               int64
	ManifestBytes          int64
	OpenFiles              int
	// DirectWrites is false if they are off or the file system refused them.
	DirectWrites bool

	Iterators, Snapshots int
	// PinnedBytes are in files that only open iterators still need.
	PinnedBytes int64
	// OldestReader is about the oldest version that an iterator or a snapshot
	// holds, or zero.
	OldestReader Version

	FlushedBytes, CompactedBytes int64
	Compactions                  int64
	// Stalled totals the time that commits waited for flushes and compactions.
	Stalled time.Duration
	// Failures counts the flushes and compactions that failed.
	Failures int64
	// Err is why writes have stopped or flushes are failing, if so.
	Err error
}

type counters struct {
	flushed, compacted, compactions, stalled, failures, skipped atomic.Int64
}

// Metrics measures the DB. It reads no file.
func (db *DB) Metrics() Metrics {
	m := Metrics{
		Version: db.lastVersion(), Snapshots: db.snapshots.count(), Err: db.stopError(),
		CacheBytes: db.files.cache.Used(), CacheMissBytes: db.files.cache.Missed(), OpenFiles: db.files.store.OpenCount(),
		DirectWrites: !db.opts.BufferedWrites && !db.disk.Refused(),
		FlushedBytes: db.counters.flushed.Load(), CompactedBytes: db.counters.compacted.Load(),
		Compactions: db.counters.compactions.Load(), Failures: db.counters.failures.Load(),
		Stalled: time.Duration(db.counters.stalled.Load()), SkippedKeys: db.counters.skipped.Load(),
	}
	if versions := db.snapshots.versions(); len(versions) > 0 {
		m.OldestReader = versions[0]
	}
	db.files.measure(&m)
	if !db.opts.ReadOnly && db.shared == nil {
		db.editMu.Lock()
		m.ManifestBytes = db.catalog.Size()
		db.editMu.Unlock()
		if !db.isRecovering() {
			m.LogBytes = db.log.Size()
		}
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	if m.Trees = len(db.trees); m.Err == nil {
		m.Err = db.flushRetry.err
	}
	for _, t := range db.trees {
		if v := t.view.Load(); v != nil {
			m.MaxRuns = max(m.MaxRuns, len(v.runs))
			m.MemtableBytes += v.memtableBytes()
		}
	}
	return m
}

func (f *liveFiles) measure(m *Metrics) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, t := range f.tables {
		if t.listed == 0 {
			m.PinnedBytes += t.Size
		} else {
			m.Tables, m.TableBytes = m.Tables+1, m.TableBytes+t.Size
		}
	}
	for _, v := range f.values {
		if v.live.Load() == 0 {
			m.PinnedBytes += v.Size
		} else {
			m.ValueFiles, m.ValueBytes = m.ValueFiles+1, m.ValueBytes+v.Size
		}
	}
	for v := range f.views {
		n := v.iterators()
		if m.Iterators += n; n > 0 && (m.OldestReader == 0 || v.since < m.OldestReader) {
			m.OldestReader = v.since
		}
	}
}
