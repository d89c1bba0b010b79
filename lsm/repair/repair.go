// Package repair works on a store from outside: it checks and dumps its files,
// backs it up, restores it, and salvages what damage has left.
// docs/recovery.md says when to use which.
package repair

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/internal/vfs"
	"github.com/stele/stele/lsm"
)

// Options configure every tool. The zero value suits a store of plain trees.
type Options struct {
	// Kinds is the store's lsm.Options.Kinds.
	Kinds map[string]lsm.Kind
	// Progress, if set, hears how many of a step's bytes are done.
	Progress func(step string, done, total int64)
	// FS replaces the disk, for tests.
	FS vfs.FS
}

func (o *Options) disk() vfs.FS {
	if o.FS == nil {
		return vfs.OS{}
	}
	return o.FS
}

// meter returns the function that counts a step's bytes as done.
func (o *Options) meter(step string, total int64) func(bytes int64) {
	var done int64
	return func(bytes int64) {
		if done += bytes; o.Progress != nil {
			o.Progress(step, done, total)
		}
	}
}

// behavior returns how a tree's keys and values are read, or lsm.ErrNotFound.
func (o *Options) behavior(t *manifest.Tree) (lsm.Behavior, error) {
	if t.Kind == "" {
		return lsm.Behavior{}, nil
	} else if kind := o.Kinds[t.Kind]; kind != nil {
		return kind(slices.Clone(t.Settings))
	}
	return lsm.Behavior{}, fmt.Errorf("kind %q: %w", t.Kind, lsm.ErrNotFound)
}

// Damage is a place where a store's bytes are wrong or cannot be read.
type Damage struct {
	File   string `json:"file"`
	Offset int64  `json:"offset"`
	Reason string `json:"reason"`
}

// Err returns d as an *lsm.CorruptError.
func (d Damage) Err() error { return (*lsm.CorruptError)(&d) }

func damageAt(path string, offset int64, format string, args ...any) error {
	return Damage{File: path, Offset: offset, Reason: fmt.Sprintf(format, args...)}.Err()
}

// asDamage describes a failure to read the file at path.
func asDamage(path string, err error) Damage {
	if corrupt, ok := errors.AsType[*lsm.CorruptError](err); ok {
		return Damage(*corrupt)
	} else if errors.Is(err, fs.ErrNotExist) {
		return Damage{File: path, Reason: "the file is missing"}
	}
	return Damage{File: path, Reason: err.Error()}
}

// isRefusal reports whether err is no fault of the bytes, so that a tool must
// stop rather than call them damaged.
func isRefusal(err error) bool {
	return errors.Is(err, lsm.ErrInvalid) || errors.Is(err, fs.ErrPermission)
}
