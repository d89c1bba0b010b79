package store

import (
	"context"
	"encoding/binary"

	"github.com/stele/stele/internal/base"
)

// Log is the log of one incarnation: an object for each group of commits. A
// segment is written only after the one before it, so the log has no gap. It
// implements lsm.SharedLog, for one caller at a time.
type Log struct {
	ctx         context.Context
	store       *Store
	incarnation uint64
	confirm     func(context.Context) error
	next        uint64
	err         error
}

// NewLog returns an empty log, which works until ctx ends. Confirm is the fence:
// it must fail once another server may have looked for this log's end.
func NewLog(ctx context.Context, s *Store, incarnation uint64, confirm func(context.Context) error) *Log {
	return &Log{ctx: ctx, store: s, incarnation: incarnation, confirm: confirm}
}

// Append returns once every successor is sure to replay the payloads. After an
// error one may or may not, and every later call fails.
func (l *Log) Append(payloads [][]byte) error {
	if l.err != nil {
		return l.err
	}
	size := len(segmentMagic) + trailerSize
	for _, payload := range payloads {
		size += binary.MaxVarintLen32 + len(payload)
	}
	// The buffer is not reused, since an attempt that was given up may still read it.
	segment := append(make([]byte, 0, size), segmentMagic...)
	for _, payload := range payloads {
		segment = append(binary.AppendUvarint(segment, uint64(len(payload))), payload...)
	}
	key := segmentKey(l.incarnation, l.next)
	if l.err = l.store.Put(l.ctx, key, seal(key, segment)); l.err == nil {
		l.next, l.err = l.next+1, l.confirm(l.ctx)
	}
	return l.err
}

// LogEnd returns the segment that follows the log's last, which is from or later.
// Every commit that was acknowledged before the call lies before it. A segment
// that the store has lost does not pass for the end if the next one is there.
func LogEnd(ctx context.Context, s *Store, incarnation, from uint64) (uint64, error) {
	for {
		end, err := findMissing(ctx, s, incarnation, from)
		if err != nil {
			return 0, err
		}
		if goesOn, err := s.exists(ctx, segmentKey(incarnation, end+1)); err != nil || !goesOn {
			return end, err
		}
		// A writer that is still at work has stored both since.
		if written, err := s.exists(ctx, segmentKey(incarnation, end)); err != nil || written {
			return end, err
		}
		from = end + 2
	}
}

// findMissing returns a missing segment that is from, or follows one that exists.
func findMissing(ctx context.Context, s *Store, incarnation, from uint64) (uint64, error) {
	// The segments below low exist, and high has been missing if it is known.
	low, high, known := from, uint64(0), false
	for step := uint64(1); !known || low < high; step *= 2 {
		probe := low + step - 1
		if known {
			probe = low + (high-low)/2
		}
		if found, err := s.exists(ctx, segmentKey(incarnation, probe)); err != nil {
			return 0, err
		} else if found {
			low = probe + 1
		} else {
			high, known = probe, true
		}
	}
	return high, nil
}

const (
	maxFetches = 32
	// fetchBytes is about the most that is fetched ahead, judged by the largest segment so far.
	fetchBytes = 32 << 20
)

// ReadLog returns a function that passes visit each commit of the segments in
// [from, end), in order. It fetches several at once.
func ReadLog(ctx context.Context, s *Store, incarnation, from, end uint64) func(visit func(payload []byte) error) error {
	type fetched struct {
		body []byte
		err  error
	}
	return func(visit func([]byte) error) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		var queue []chan fetched
		largest := 1
		for n := from; n < end; n++ {
			for len(queue) < min(maxFetches, 1+fetchBytes/largest) && n+uint64(len(queue)) < end {
				key, done := segmentKey(incarnation, n+uint64(len(queue))), make(chan fetched, 1)
				queue = append(queue, done)
				go func() {
					body, err := s.getSealed(ctx, key, segmentMagic)
					done <- fetched{body, err}
				}()
			}
			segment := <-queue[0]
			queue, largest = queue[1:], max(largest, len(segment.body))
			if segment.err != nil {
				return segment.err
			} else if err := readSegment(s.location+segmentKey(incarnation, n), segment.body, visit); err != nil {
				return err
			}
		}
		return nil
	}
}

func readSegment(source string, body []byte, visit func([]byte) error) error {
	for rest := body; len(rest) > 0; {
		size, n := binary.Uvarint(rest)
		if n <= 0 || size > uint64(len(rest)-n) {
			return &base.CorruptError{File: source, Offset: int64(len(segmentMagic) + len(body) - len(rest)), Reason: "a commit runs past the end"}
		}
		if err := visit(rest[n:][:size]); err != nil {
			return err
		}
		rest = rest[n:][size:]
	}
	return nil
}
