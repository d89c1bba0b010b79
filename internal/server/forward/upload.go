package forward

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/stele/stele/internal/refuse"
)

// keptStart is how much of a body is kept, to be sent again.
const keptStart = 64 << 10

// upload is a request's body, which can be sent again until more than its start has been read.
type upload struct {
	connection *http.ResponseController
	rest       io.ReadCloser
	start      []byte
	// hasStart is set once start has been read, and isKept if that is all.
	hasStart, isKept bool

	mu      sync.Mutex // the transport reads in a goroutine of its own
	isSpent bool
}

func newUpload(w http.ResponseWriter, r *http.Request) *upload {
	isEmpty := r.ContentLength == 0
	return &upload{connection: http.NewResponseController(w), rest: r.Body, hasStart: isEmpty, isKept: isEmpty}
}

func (u *upload) isWhole() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return !u.isSpent
}

// awaitMore gives up on a client that stalls. It fails only on a dead connection, as the read then does.
func (u *upload) awaitMore() { _ = u.connection.SetReadDeadline(time.Now().Add(stallTime)) }

// awaitNothing keeps the deadline from ending a call that has all of its request, or is not reading.
func (u *upload) awaitNothing() { _ = u.connection.SetReadDeadline(time.Time{}) }

func (u *upload) keepStart() (err error) {
	if u.hasStart {
		return nil
	}
	u.awaitMore()
	defer u.awaitNothing()
	if u.start, err = io.ReadAll(io.LimitReader(u.rest, keptStart)); err != nil {
		return refuse.Invalid("the body cannot be read: %v", err)
	}
	u.hasStart, u.isKept = true, len(u.start) < keptStart
	return nil
}

// forHandler returns the body for a handler on this server.
func (u *upload) forHandler() io.ReadCloser {
	if u.hasStart {
		return u.open()
	}
	u.isSpent = true
	return u.rest
}

func (u *upload) open() *reading { return &reading{upload: u, start: bytes.NewReader(u.start)} }

// reading is one pass over an upload.
type reading struct {
	upload *upload
	start  *bytes.Reader
	// upload.mu guards these.
	isClosed, isAtEnd bool
}

func (r *reading) Read(p []byte) (int, error) {
	if r.start.Len() > 0 {
		return r.start.Read(p)
	}
	if err := r.beginRead(); err != nil {
		return 0, err
	}
	n, err := r.upload.rest.Read(p)
	r.upload.mu.Lock()
	defer r.upload.mu.Unlock()
	r.isAtEnd = errors.Is(err, io.EOF)
	return n, err
}

func (r *reading) beginRead() error {
	u := r.upload
	u.mu.Lock()
	defer u.mu.Unlock()
	switch {
	case r.isClosed:
		return http.ErrBodyReadAfterClose
	case u.isKept || r.isAtEnd:
		u.awaitNothing()
		return io.EOF
	}
	u.isSpent = true
	u.awaitMore()
	return nil
}

func (r *reading) Close() error {
	r.upload.mu.Lock()
	defer r.upload.mu.Unlock()
	r.isClosed = true
	return nil
}
