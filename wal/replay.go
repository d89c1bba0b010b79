package wal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/vfs"
)

// Record is one intact record. Payload is valid until the next is read.
type Record struct {
	File     string
	Offset   int64
	Position Position
	Synced   Position // every record below it was durable when this one was written
	Payload  []byte
}

// Segments returns the paths of the log's segments from start on, oldest first.
func Segments(fs vfs.FS, dir string, start Start) ([]string, error) {
	names, err := fs.List(dir)
	if err != nil {
		return nil, err
	}
	first := start.Segment.Name(base.LogFile)
	if !slices.Contains(names, first) {
		return nil, &base.CorruptError{File: filepath.Join(dir, first), Reason: "the file is missing"}
	}
	var paths []string
	for _, name := range names {
		id, fileType, ok := base.ParseFileName(name)
		if ok && fileType == base.LogFile && id.Incarnation == start.Segment.Incarnation && name >= first {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths, nil
}

// Replay passes apply the records of the files at paths, from position first up
// to the first that is missing. That gap is the torn end of the log, unless a
// record beyond it says that it had been synced: then it is damage.
func Replay(fs vfs.FS, paths []string, first Position, apply func(Record) error) error {
	next, torn := first, false
	gap := &base.CorruptError{File: paths[0]}
	visit := func(r Record) error {
		if torn = torn || r.Position != next; !torn {
			next++
			gap.File, gap.Offset = r.File, r.Offset+HeaderSize+int64(len(r.Payload))
			return apply(r)
		}
		if r.Synced > next {
			gap.Reason = fmt.Sprintf("record %d was synced and is now unreadable", next)
			return gap
		}
		return nil
	}
	for _, path := range paths {
		if err := Scan(fs, path, visit); err != nil {
			return err
		}
	}
	return nil
}

// Scan passes visit every intact record of one file, also those that follow damage.
func Scan(fs vfs.FS, path string, visit func(Record) error) (err error) {
	file, err := fs.Open(path, vfs.Buffered)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	s := scanner{file: file, path: path}
	if s.size, err = file.Size(); err != nil || s.size < fileHeaderSize {
		return err
	}
	if err := s.readFileHeader(); err != nil {
		return err
	}
	for offset := int64(fileHeaderSize); offset+HeaderSize <= s.size; {
		r, ok, err := s.recordAt(offset)
		if err != nil {
			return err
		} else if !ok {
			offset = s.skipZeros(offset + 1)
			continue
		}
		if err := visit(r); err != nil {
			return err
		}
		offset += HeaderSize + int64(len(r.Payload))
	}
	return nil
}

type scanner struct {
	file   vfs.File
	path   string
	size   int64
	seed   uint32
	buffer []byte
	start  int64 // the offset of buffer
}

// readFileHeader finds the seed. A segment's name is the authority, so that the
// records of another segment fail and a torn header loses nothing.
func (s *scanner) readFileHeader() error {
	header, err := s.bytes(0, fileHeaderSize)
	if err != nil {
		return err
	}
	intact := string(header[:len(magic)]) == magic &&
		binary.LittleEndian.Uint32(header[24:]) == base.Checksum(0, 0, header[:24])
	id, _, named := base.ParseFileName(filepath.Base(s.path))
	if !named {
		if !intact {
			return &base.CorruptError{File: s.path, Reason: "the file header is unreadable"}
		}
		id = base.FileID{Incarnation: binary.LittleEndian.Uint64(header[12:]), Counter: binary.LittleEndian.Uint32(header[20:])}
	}
	if s.seed = id.Seed(); intact {
		return base.CheckFormat(s.path, binary.LittleEndian.Uint32(header[8:]))
	}
	return nil
}

func (s *scanner) recordAt(offset int64) (Record, bool, error) {
	header, err := s.bytes(offset, HeaderSize)
	if err != nil {
		return Record{}, false, err
	}
	size := int64(binary.LittleEndian.Uint32(header[8:]))
	if size == 0 || offset+HeaderSize+size > s.size ||
		binary.LittleEndian.Uint32(header) != base.Checksum(s.seed, offset, header[4:]) {
		return Record{}, false, nil
	}
	r := Record{File: s.path, Offset: offset, Position: Position(binary.LittleEndian.Uint64(header[16:]))}
	if unsynced := Position(binary.LittleEndian.Uint32(header[12:])); unsynced < math.MaxUint32 {
		r.Synced = r.Position - min(unsynced, r.Position)
	}
	checksum := binary.LittleEndian.Uint32(header[4:])
	if r.Payload, err = s.bytes(offset+HeaderSize, size); err != nil {
		return Record{}, false, err
	}
	return r, checksum == base.Checksum(s.seed, offset, r.Payload), nil
}

// skipZeros passes the buffered space that was reserved but never written. No
// header is all zeros.
func (s *scanner) skipZeros(offset int64) int64 {
	if offset < s.start {
		return offset
	}
	rest := s.buffer[offset-s.start:]
	return offset + int64(max(len(rest)-len(bytes.TrimLeft(rest, "\x00"))-HeaderSize, 0))
}

// bytes returns a part of the file, which must exist.
func (s *scanner) bytes(offset, n int64) ([]byte, error) {
	if offset < s.start || offset+n > s.start+int64(len(s.buffer)) {
		want := int(min(max(n, 1<<20), s.size-offset))
		s.buffer, s.start = slices.Grow(s.buffer[:0], want)[:want], offset
		if _, err := s.file.ReadAt(s.buffer, offset); err != nil {
			return nil, fmt.Errorf("read %s at offset %d: %w", s.path, offset, err)
		}
	}
	return s.buffer[offset-s.start:][:n], nil
}
