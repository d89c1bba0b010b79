package lsm

import (
	"context"
	"errors"
	"fmt"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/vfs"
)

// Test for these with errors.Is.
var (
	// ErrNotFound reports a key or a tree that does not exist.
	ErrNotFound = errors.New("not found")
	// ErrExists reports a tree name that is taken.
	ErrExists = errors.New("already exists")
	// ErrInvalid reports a request that was refused before anything was written.
	ErrInvalid = base.ErrInvalid
	// ErrCorrupt reports damaged data; the error is a *CorruptError.
	ErrCorrupt = base.ErrCorrupt
	// ErrUnavailable reports that the disk takes no writes. A full disk recovers
	// by itself once it has space, and the refused commit is not stored. After a
	// failed write or sync the DB must be reopened, and that commit may be
	// stored or not. Reads go on in both cases. In a cluster it also reports a
	// read that the shared store did not answer.
	ErrUnavailable = errors.New("writes are unavailable")
	// ErrClosed reports the use of a closed DB, snapshot or iterator, or of a
	// batch that has been committed or discarded.
	ErrClosed = base.ErrClosed
	// ErrLocked reports a directory that another DB has open.
	ErrLocked = vfs.ErrLocked
	// ErrTreeGone reports a tree that was split or dropped. Nothing was written.
	ErrTreeGone = errors.New("tree was split or dropped")
	// ErrDetached reports a tree that has left for another server. Nothing was written.
	ErrDetached = errors.New("tree has moved to another server")
	// ErrConflict reports a commit that was refused because what it required, or
	// what its transaction read, has been written since. Nothing was written.
	ErrConflict = errors.New("conflict with another commit")
	// ErrTooOld reports a read from before the history that a tree keeps.
	ErrTooOld = errors.New("version is older than the tree's history")
)

// CorruptError names the file and offset of damaged data.
type CorruptError = base.CorruptError

var errReadOnly = fmt.Errorf("%w: the store is open read-only", ErrInvalid)

// storageError hides that a context ended, which a caller would take for its own
// and for proof that nothing was written.
type storageError struct{ error }

func (e storageError) Is(target error) bool {
	return target != context.Canceled && target != context.DeadlineExceeded && errors.Is(e.error, target)
}

func unavailable(cause error) error {
	if cause == nil || errors.Is(cause, ErrUnavailable) || errors.Is(cause, ErrClosed) {
		return cause
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, cause)
}
