// Package store keeps a cluster's tables, manifests and logs as immutable
// objects, in an S3 bucket or on a shared file system. docs/format-cluster.md
// gives their names and bytes.
package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"sync/atomic"
	"time"

	"github.com/stele/stele/internal/bucket"
)

// Backend is a place for objects. Each call is one attempt, and a missing object
// is fs.ErrNotExist. An object appears whole, and every read that starts after
// its Put has returned finds it. A call reports each step of a long transfer to progress.
type Backend interface {
	Put(ctx context.Context, key string, body *io.SectionReader, progress func()) error
	// Get returns length bytes from offset, or fewer at the object's end. A negative length is all.
	Get(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error)
	Head(ctx context.Context, key string) error
	// List visits the objects under a folder, whose name ends with a slash.
	List(ctx context.Context, folder string, visit func(key string, size int64)) error
	// Delete succeeds also if the object is missing.
	Delete(ctx context.Context, key string) error
}

// Options configure a Store.
type Options struct {
	// Timeout is about how long a call may fail or hang before it gives up. Default 6 s.
	Timeout time.Duration
}

// Store is a Backend whose calls are retried, timed out and counted. It is safe
// for concurrent use.
type Store struct {
	backend  Backend
	location string
	timeout  time.Duration

	puts, gets, heads, lists, deletes, written, read, failures atomic.Int64
}

// Requests counts what a Store has asked of its backend, retries included.
type Requests struct {
	Puts, Gets, Heads, Lists, Deletes int64
	BytesWritten, BytesRead           int64
	Failures                          int64
}

const fileScheme = "file://"

// Open returns the store at s3://bucket/prefix or file:///dir. It makes no request.
func Open(location string, opts Options) (*Store, error) {
	var backend Backend
	var err error
	switch {
	case strings.HasPrefix(location, bucket.Scheme):
		backend, err = openS3(location)
	case strings.HasPrefix(location, fileScheme):
		backend, err = openFolder(location)
	default:
		err = fmt.Errorf("the store %q is neither s3://BUCKET/PREFIX nor file:///DIR", location)
	}
	if err != nil {
		return nil, err
	}
	return New(backend, location, opts), nil
}

// New returns a store on any backend. The location is for messages.
func New(backend Backend, location string, opts Options) *Store {
	return &Store{backend: backend, location: strings.TrimRight(location, "/") + "/", timeout: cmp.Or(opts.Timeout, 6*time.Second)}
}

// Requests returns the counts so far.
func (s *Store) Requests() Requests {
	return Requests{
		Puts: s.puts.Load(), Gets: s.gets.Load(), Heads: s.heads.Load(), Lists: s.lists.Load(), Deletes: s.deletes.Load(),
		BytesWritten: s.written.Load(), BytesRead: s.read.Load(), Failures: s.failures.Load(),
	}
}

// Put stores an object. After an error it may exist or not, or appear later.
func (s *Store) Put(ctx context.Context, key string, data []byte) error {
	return s.put(ctx, key, bytes.NewReader(data), int64(len(data)))
}

func (s *Store) put(ctx context.Context, key string, body io.ReaderAt, size int64) error {
	// Once it has the last byte, a store takes its time over a large object.
	const slowBytesPerSecond = 16 << 20
	c := call{verb: "write", key: key, count: &s.puts, extra: time.Duration(float64(size) / slowBytesPerSecond * float64(time.Second))}
	_, err := retry(ctx, s, c, func(ctx context.Context, progress func()) (struct{}, error) {
		return struct{}{}, s.backend.Put(ctx, key, io.NewSectionReader(body, 0, size), progress)
	})
	if err == nil {
		s.written.Add(size)
	}
	return err
}

// Get returns a whole object.
func (s *Store) Get(ctx context.Context, key string) ([]byte, error) { return s.get(ctx, key, 0, -1) }

func (s *Store) get(ctx context.Context, key string, offset, length int64) ([]byte, error) {
	data, err := retry(ctx, s, call{verb: "read", key: key, count: &s.gets}, func(ctx context.Context, progress func()) ([]byte, error) {
		body, err := s.backend.Get(ctx, key, offset, length)
		if err != nil {
			return nil, err
		}
		defer body.Close() //nolint:errcheck // nothing was written
		var data bytes.Buffer
		_, err = data.ReadFrom(io.TeeReader(body, progressMeter(progress)))
		return data.Bytes(), err
	})
	s.read.Add(int64(len(data)))
	return data, err
}

// progressMeter reports every piece that is written to it or read from it.
type progressMeter func()

func (m progressMeter) Write(p []byte) (int, error) { m(); return len(p), nil }
func (m progressMeter) Read(p []byte) (int, error)  { return m.Write(p) }

func (s *Store) exists(ctx context.Context, key string) (bool, error) {
	_, err := retry(ctx, s, call{verb: "look for", key: key, count: &s.heads}, func(ctx context.Context, _ func()) (struct{}, error) {
		return struct{}{}, s.backend.Head(ctx, key)
	})
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// Delete removes an object, if it is there.
func (s *Store) Delete(ctx context.Context, key string) error {
	_, err := retry(ctx, s, call{verb: "delete", key: key, count: &s.deletes}, func(ctx context.Context, _ func()) (struct{}, error) {
		return struct{}{}, s.backend.Delete(ctx, key)
	})
	return err
}

type call struct {
	verb, key string
	count     *atomic.Int64
	extra     time.Duration // that each attempt may take
}

var errStalled = errors.New("the store did not answer in time")

// retry repeats attempt until it succeeds, finds nothing, or has got nowhere for
// the timeout. The first attempt has a third of that, so that one dead connection
// does not fail the call.
func retry[T any](ctx context.Context, s *Store, c call, attempt func(context.Context, func()) (T, error)) (result T, err error) {
	patience, pause := s.timeout/3, 10*time.Millisecond
	var deadline time.Time
	for ctx.Err() == nil {
		c.count.Add(1)
		if result, err = watch(ctx, patience+c.extra, attempt); err == nil {
			return result, nil
		} else if errors.Is(err, fs.ErrNotExist) || ctx.Err() != nil {
			break
		}
		s.failures.Add(1)
		if deadline.IsZero() {
			if deadline = time.Now().Add(s.timeout); errors.Is(err, errStalled) {
				deadline = deadline.Add(-patience)
			}
		}
		if patience = time.Until(deadline) - pause; patience <= 0 || errors.Is(err, fs.ErrPermission) {
			break
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
		pause = min(2*pause, s.timeout/12)
	}
	return *new(T), fmt.Errorf("%s %s%s: %w", c.verb, s.location, c.key, cmp.Or(ctx.Err(), err))
}

// watch gives up on an attempt that makes no progress. It does not wait for it to
// end, since a call to a file system cannot be cancelled.
func watch[T any](ctx context.Context, patience time.Duration, attempt func(context.Context, func()) (T, error)) (T, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(patience, func() { cancel(errStalled) })
	defer timer.Stop()
	type outcome struct {
		result T
		err    error
	}
	done := make(chan outcome, 1)
	go func() {
		result, err := attempt(ctx, func() { timer.Reset(patience) })
		done <- outcome{result, err}
	}()
	select {
	case o := <-done:
		if o.err == nil || ctx.Err() == nil {
			return o.result, o.err
		}
	case <-ctx.Done():
	}
	return *new(T), context.Cause(ctx)
}
