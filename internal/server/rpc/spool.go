package rpc

import (
	"errors"
	"os"
	"runtime"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// spoolPiece is how much of a spool is mapped into memory while it is sent. It
// is a multiple of every page size.
const spoolPiece = 256 << 10

// spool is an unnamed file that holds the start of one response. gRPC takes a
// message only whole, so the file is mapped for it, and each piece is dropped
// from memory when it has been sent.
type spool struct {
	file *os.File
	size int
}

// Spool adds bytes in wire form to the start of the response that SendSpooled
// will send. They take no memory.
func (c *Call) Spool(wire []byte) error {
	return spoolError(c.spool.write(c.server.config.SpoolDir, wire))
}

// SendSpooled sends one response: the bytes given to Spool, and then rest.
func (c *Call) SendSpooled(rest proto.Message) error {
	head, err := c.spool.take()
	if err != nil {
		return spoolError(err)
	}
	return c.send(head, rest)
}

// Unspool visits the bytes given to Spool, a piece at a time, in place of sending them.
func (c *Call) Unspool(visit func(piece []byte) error) error {
	defer c.spool.discard()
	buffer := make([]byte, spoolPiece)
	for at := 0; at < c.spool.size; at += spoolPiece {
		piece := buffer[:min(spoolPiece, c.spool.size-at)]
		if _, err := c.spool.file.ReadAt(piece, int64(at)); err != nil {
			return spoolError(err)
		}
		if err := visit(piece); err != nil {
			return err
		}
	}
	return nil
}

// DropSpool forgets the bytes given to Spool.
func (c *Call) DropSpool() { c.spool.discard() }

func spoolError(err error) error {
	if err == nil {
		return nil
	}
	return status.Errorf(codes.ResourceExhausted, "a large response cannot be put on disk: %v", err)
}

func (s *spool) write(dir string, wire []byte) (err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp(dir, "response-*.tmp"); err != nil {
			return err
		}
		if err := os.Remove(s.file.Name()); err != nil {
			return err
		}
	}
	n, err := s.file.Write(wire)
	s.size += n
	return err
}

// take empties the spool into buffers.
func (s *spool) take() (mem.BufferSlice, error) {
	defer s.discard()
	if s.size == 0 {
		return nil, errors.New("nothing was spooled")
	}
	data, err := unix.Mmap(int(s.file.Fd()), 0, s.size, unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	m := &mapping{data: data}
	// A connection that breaks abandons its buffers without freeing them.
	m.abandoned = runtime.AddCleanup(m, unmap, data)
	var pieces mem.BufferSlice
	for piece := range slices.Chunk(data, spoolPiece) {
		if mem.IsBelowBufferPoolingThreshold(len(piece)) {
			pieces = append(pieces, mem.SliceBuffer(slices.Clone(piece))) // gRPC would not count references to it
			continue
		}
		m.unsent.Add(1)
		pieces = append(pieces, mem.NewBuffer(&piece, m))
	}
	return pieces, nil
}

func (s *spool) discard() {
	if s.file != nil {
		_ = s.file.Close() // its contents are not wanted
		*s = spool{}
	}
}

// mapping is the pool to which the pieces of a spool return.
type mapping struct {
	mem.NopBufferPool
	data      []byte
	unsent    atomic.Int32
	abandoned runtime.Cleanup
}

func (m *mapping) Put(piece *[]byte) {
	_ = unix.Madvise(*piece, unix.MADV_DONTNEED) // advice only
	if m.unsent.Add(-1) == 0 {
		m.abandoned.Stop()
		unmap(m.data)
	}
}

func unmap(data []byte) { _ = unix.Munmap(data) } // it fails only for what is not a mapping
