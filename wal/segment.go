// Package wal is the commit log: numbered, checksummed records in a series of
// segment files. docs/format-log.md gives the bytes.
//
// Its calls take internal types, so programs outside this module use it through
// package lsm, and look inside a file with lsm/repair.
package wal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/vfs"
)

// Position counts the records of a log from zero.
type Position uint64

// HeaderSize is the room that a frame leaves before its payload. A frame is a
// record on its way to the log; the log fills in the header.
const HeaderSize = 24

const (
	magic          = "SteleLog"
	fileHeaderSize = 28
	firstGrowth    = 16 << 10
	stageSize      = 512 << 10
)

// ErrBroken marks a failed write or sync. What reached the disk is unknown, and
// the kernel may drop pages that it failed to write, so a later success would
// prove nothing: the writer refuses everything from then on.
var ErrBroken = errors.New("a write or sync failed")

// SegmentWriter appends records to one file.
type SegmentWriter struct {
	file      vfs.File
	id        base.FileID
	seed      uint32
	maxGrowth int64
	end       int64
	allocated int64
	growAt    int64
	// stage holds, for direct I/O only, the bytes from the last aligned offset to end.
	stage []byte
	// zeroed is how far a direct file has been written. A synced write inside
	// that part changes no metadata, which halves its time.
	zeroed         int64
	direct, mapped bool
	err            error
}

// CreateSegment creates the file at path, which grows by at most maxGrowth
// bytes ahead of need.
func CreateSegment(fs vfs.FS, path string, id base.FileID, access vfs.Access, maxGrowth int64) (*SegmentWriter, error) {
	file, err := fs.Create(path, access)
	if err != nil {
		return nil, err
	}
	return &SegmentWriter{file: file, id: id, seed: id.Seed(), maxGrowth: maxGrowth, direct: access.IsDirect(), mapped: access == vfs.Mapped}, nil
}

// restart makes the file, renamed, an empty segment with a new id.
func (w *SegmentWriter) restart(id base.FileID) {
	w.id, w.seed, w.end, w.stage = id, id.Seed(), 0, w.stage[:0]
}

// Size returns the bytes written.
func (w *SegmentWriter) Size() int64 { return w.end }

// Append writes frames as the records from position first on. All records below
// synced must be durable. Unless the error is ErrBroken, nothing was written.
func (w *SegmentWriter) Append(frames [][]byte, first, synced Position) error {
	if w.err != nil {
		return w.err
	}
	end := max(w.end, fileHeaderSize)
	for _, frame := range frames {
		end += int64(len(frame))
	}
	if end > w.allocated {
		if err := w.grow(end); err != nil {
			return err
		}
	} else if w.mapped && end > w.growAt {
		// Growing early gives the mapping time to fault its pages in. If it
		// fails, the append that needs the space finds out.
		w.growAt = w.allocated
		_ = w.grow(w.allocated)
	}
	if w.end == 0 {
		w.write(fileHeader(w.id))
	}
	for i, frame := range frames {
		position := first + Position(i)
		binary.LittleEndian.PutUint32(frame[4:], base.Checksum(w.seed, w.end, frame[HeaderSize:]))
		binary.LittleEndian.PutUint32(frame[8:], uint32(len(frame)-HeaderSize))
		binary.LittleEndian.PutUint32(frame[12:], uint32(min(position-synced, math.MaxUint32)))
		binary.LittleEndian.PutUint64(frame[16:], uint64(position))
		binary.LittleEndian.PutUint32(frame, base.Checksum(w.seed, w.end, frame[4:HeaderSize]))
		w.write(frame)
	}
	if w.direct {
		w.writeStage()
		if w.end > w.zeroed && w.err == nil {
			w.fail(vfs.WriteZeros(w.file, vfs.AlignUp(w.end), w.allocated))
			w.zeroed = w.allocated
		}
	}
	return w.err
}

func fileHeader(id base.FileID) []byte {
	header := binary.LittleEndian.AppendUint32([]byte(magic), base.FormatVersion)
	header = binary.LittleEndian.AppendUint64(header, id.Incarnation)
	header = binary.LittleEndian.AppendUint32(header, id.Counter)
	return binary.LittleEndian.AppendUint32(header, base.Checksum(0, 0, header))
}

// grow reserves space before any is written, so that a full disk is a clean refusal.
func (w *SegmentWriter) grow(end int64) error {
	size := vfs.AlignUp(end + min(max(end, firstGrowth), w.maxGrowth))
	err := w.file.Allocate(size)
	if vfs.IsFull(err) {
		size = vfs.AlignUp(end)
		err = w.file.Allocate(size)
	}
	if err == nil {
		w.allocated, w.growAt = size, (end+size)/2
	}
	return err
}

func (w *SegmentWriter) write(p []byte) {
	if w.err != nil {
		return
	}
	if !w.direct {
		_, err := w.file.WriteAt(p, w.end)
		w.fail(err)
		w.end += int64(len(p))
		return
	}
	if need := min(len(w.stage)+len(p), stageSize); need > cap(w.stage) {
		w.stage = append(vfs.AlignedBuffer(min(vfs.AlignUp(2*need), stageSize))[:0], w.stage...)
	}
	for len(p) > 0 {
		n := min(len(p), cap(w.stage)-len(w.stage))
		w.stage, p = append(w.stage, p[:n]...), p[n:]
		if w.end += int64(n); len(p) > 0 {
			w.writeStage()
		}
	}
}

// writeStage writes whole blocks and keeps the last partial one, which the next
// write repeats with the same leading bytes.
func (w *SegmentWriter) writeStage() {
	n := len(w.stage)
	blocks := w.stage[:vfs.AlignUp(n)]
	clear(blocks[n:])
	if w.err == nil {
		_, err := w.file.WriteAt(blocks, w.end-int64(n))
		w.fail(err)
	}
	w.stage = w.stage[:copy(w.stage, w.stage[n-n%vfs.Align:])]
}

// Sync makes every appended record durable.
func (w *SegmentWriter) Sync() error {
	if w.err == nil {
		w.fail(w.file.Sync())
	}
	return w.err
}

// Close closes the file without syncing it.
func (w *SegmentWriter) Close() error { return w.file.Close() }

func (w *SegmentWriter) fail(err error) {
	if err != nil {
		w.err = fmt.Errorf("%w: %w", ErrBroken, err)
	}
}
