package wal

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/vfs"
)

// Start is a point from which a log can be replayed: the first record of a segment.
type Start struct {
	Segment  base.FileID `json:"segment"`
	Position Position    `json:"position"`
}

// Options configure a Log.
type Options struct {
	FS  vfs.FS
	Dir string
	// Incarnation is part of every segment's id and must be new to Dir.
	Incarnation uint64
	// SyncedAccess is how segments for synced appends are written.
	SyncedAccess vfs.Access
	// Unsynced says which kind of append to expect first.
	Unsynced bool
	// MaxGrowth bounds the space that a segment reserves ahead of need.
	MaxGrowth int64
	// MaxSpare is the size of the largest segment that is kept to be written again.
	MaxSpare int64
}

// syncedStreak is how many synced appends in a row end a mapped segment. It
// keeps a mix of both kinds from starting a segment for each.
const syncedStreak = 64

// Log appends to the newest of its segments. Unsynced appends go through a
// shared mapping, which is fast and outlives the process; a run of synced ones
// goes to a segment written with Options.SyncedAccess. It is safe for concurrent use.
type Log struct {
	opts Options

	mu       sync.Mutex
	segments []*segment // oldest first
	// spare is a truncated segment. Writing over it needs no page faults, zeros
	// or changes of metadata, and its old records fail under its new name.
	spare        *segment
	next, synced Position
	dirUnsynced  bool
	created      uint32
	streak       int
	err          error
}

type segment struct {
	*SegmentWriter
	mapped   bool
	unsynced bool
	closed   bool
	rotated  bool // it is about to be truncated, so it stays open for reuse
}

// Create starts an empty log. The caller must sync the directory before it
// records the returned Start.
func Create(opts Options) (*Log, Start, error) {
	l := &Log{opts: opts}
	start, err := l.addSegment(opts.Unsynced)
	return l, start, err
}

func (l *Log) path(id base.FileID) string { return filepath.Join(l.opts.Dir, id.Name(base.LogFile)) }

func (l *Log) last() *segment { return l.segments[len(l.segments)-1] }

func (l *Log) addSegment(mapped bool) (Start, error) {
	// A failed attempt may have left a file, so its number is not tried again.
	id := base.FileID{Incarnation: l.opts.Incarnation, Counter: l.created}
	l.created++
	w, err := l.newWriter(id, mapped)
	if err != nil {
		return Start{}, err
	}
	l.segments = append(l.segments, &segment{SegmentWriter: w, mapped: mapped})
	l.dirUnsynced, l.streak = true, 0
	return Start{Segment: id, Position: l.next}, nil
}

func (l *Log) newWriter(id base.FileID, mapped bool) (*SegmentWriter, error) {
	if spare := l.spare; spare != nil && spare.mapped == mapped {
		l.spare = nil
		if err := l.opts.FS.Rename(l.path(spare.id), l.path(id)); err != nil {
			spare.close()
			return nil, err
		}
		spare.restart(id)
		return spare.SegmentWriter, nil
	}
	if mapped {
		return CreateSegment(l.opts.FS, l.path(id), id, vfs.Mapped, l.opts.MaxGrowth)
	}
	return CreateSegment(l.opts.FS, l.path(id), id, l.opts.SyncedAccess, min(l.opts.MaxGrowth, 1<<20))
}

// Append adds one record for each frame and, if sync is set, makes the whole
// log durable. Unless the error is ErrBroken, nothing was written.
func (l *Log) Append(frames [][]byte, sync bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil {
		return l.err
	}
	if l.streak++; !sync {
		l.streak = 0
	}
	s := l.last()
	if !s.mapped && !sync || s.mapped && l.streak > syncedStreak {
		if _, err := l.addSegment(!sync); err != nil {
			return err
		}
		s = l.last()
	}
	if err := s.Append(frames, l.next, l.synced); err != nil {
		if errors.Is(err, ErrBroken) {
			l.err = err
		}
		return err
	}
	l.next += Position(len(frames))
	if s.unsynced = true; sync {
		return l.syncLocked()
	}
	return nil
}

// Sync makes every appended record durable.
func (l *Log) Sync() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil || l.synced == l.next {
		return l.err
	}
	return l.syncLocked()
}

func (l *Log) syncLocked() error {
	for _, s := range l.segments {
		if s.unsynced {
			if l.err = s.Sync(); l.err != nil {
				return l.err
			}
			s.unsynced = false
		}
		if s != l.last() && !s.rotated {
			s.close()
		}
	}
	if l.dirUnsynced {
		if err := l.opts.FS.SyncDir(l.opts.Dir); err != nil {
			l.err = fmt.Errorf("%w: %w", ErrBroken, err)
			return l.err
		}
		l.dirUnsynced = false
	}
	l.synced = l.next
	return nil
}

// close ignores errors: the segment is either synced or no longer promised.
func (s *segment) close() {
	if !s.closed {
		s.closed, s.stage = true, nil
		_ = s.Close()
	}
}

// Rotate starts a new segment. The old one is not synced: the caller is about
// to make its contents durable elsewhere, and a Sync before that covers it.
func (l *Log) Rotate() (Start, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil {
		return Start{}, l.err
	}
	old := l.last()
	start, err := l.addSegment(old.mapped)
	old.rotated = err == nil
	return start, err
}

// Truncate gives up the segments before start.
func (l *Log) Truncate(start Start) error {
	l.mu.Lock()
	n := slices.IndexFunc(l.segments, func(s *segment) bool { return s.id == start.Segment })
	old := l.segments[:max(n, 0)]
	l.segments = l.segments[len(old):]
	if n := len(old); n > 0 && !old[n-1].closed && old[n-1].allocated <= l.opts.MaxSpare {
		if l.spare, old[n-1] = old[n-1], l.spare; old[n-1] == nil {
			old = old[:n-1]
		}
	}
	l.mu.Unlock()
	var err error
	for _, s := range old {
		err = errors.Join(err, l.opts.FS.Remove(l.path(s.id)))
		s.close()
	}
	return err
}

// Size returns the bytes that the segments take on disk.
func (l *Log) Size() (size int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.allSegments() {
		size += s.allocated
	}
	return size
}

// Close closes the files without syncing or removing them.
func (l *Log) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.allSegments() {
		s.close()
	}
	l.err = base.ErrClosed
}

func (l *Log) allSegments() []*segment {
	if l.spare == nil {
		return l.segments
	}
	return append(slices.Clone(l.segments), l.spare)
}
