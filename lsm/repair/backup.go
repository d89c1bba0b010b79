package repair

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/internal/oplog"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/wal"
)

// Source is a store as of one commit: an *lsm.Frozen, or a connection to one.
type Source interface {
	CopyFile(name string, w io.Writer) error
}

// CopyReport describes a finished backup or restore.
type CopyReport struct {
	// Version is that of the last commit in the copy.
	Version lsm.Version `json:"version"`
	// Files and Bytes count the tables and large-value files.
	Files       int   `json:"files"`
	Bytes       int64 `json:"bytes"`
	CopiedFiles int   `json:"copiedFiles"` // the others were there already
	CopiedBytes int64 `json:"copiedBytes"`
}

// Backup makes dir a backup of source. The directory must be new, empty, or an
// earlier backup of the same store, whose files are then reused. That backup stays
// whole until the new one is durable and what was copied has passed Check.
func Backup(ctx context.Context, source Source, dir string, opts Options) (*CopyReport, error) {
	return copyStore(ctx, source, dir, manifest.BackupMark, &opts)
}

// BackupDirectory is Backup for the store in from, which no writer may have open.
func BackupDirectory(ctx context.Context, from, dir string, opts Options) (*CopyReport, error) {
	return copyDirectory(ctx, from, dir, manifest.BackupMark, &opts)
}

// Restore makes dir, which must be new or empty, a store with the contents of a
// backup. After an interruption dir does not open, and Restore can be run again.
func Restore(ctx context.Context, backup, dir string, opts Options) (*CopyReport, error) {
	return copyDirectory(ctx, backup, dir, manifest.UnfinishedMark, &opts)
}

func copyDirectory(ctx context.Context, from, dir, mark string, opts *Options) (_ *CopyReport, err error) {
	db, err := lsm.Open(from, lsm.Options{ReadOnly: true, CacheSize: 1, FS: opts.FS})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	frozen, err := db.Freeze()
	if err != nil {
		return nil, err
	}
	defer frozen.Close()
	return copyStore(ctx, frozen, dir, mark, opts)
}

// copier brings a directory up to date with a source.
type copier struct {
	CopyReport
	ctx    context.Context
	opts   *Options
	source Source
	dir    *directory
	state  manifest.State
	// vouched is the files that an earlier backup verified.
	vouched map[string]int64
}

func copyStore(ctx context.Context, source Source, dir, mark string, opts *Options) (*CopyReport, error) {
	var encoded bytes.Buffer
	if err := source.CopyFile(manifest.FileName, &encoded); err != nil {
		return nil, err
	}
	image, err := manifest.ParseImage(encoded.Bytes())
	if err != nil {
		return nil, fmt.Errorf("read the source's manifest: %w", err)
	}
	c := &copier{ctx: ctx, opts: opts, source: source}
	c.state.Apply(&image.Edit)
	if c.dir, err = openTarget(opts.disk(), dir, mark); err != nil {
		return nil, err
	}
	defer c.dir.close()
	steps := []func() error{
		c.readPrevious, c.copyFiles, func() error { return c.writeLog(image.Commits) }, c.verify,
		func() error { return manifest.Write(c.dir.disk, dir, &c.state) },
		func() error { return c.dir.prune(&c.state) },
	}
	if mark == manifest.UnfinishedMark {
		steps = append(steps, c.dir.finish)
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return &c.CopyReport, nil
}

func (c *copier) readPrevious() error {
	if !c.dir.has(manifest.BackupMark) || !c.dir.has(manifest.FileName) {
		return nil
	}
	previous, err := manifest.Load(c.dir.disk, c.dir.path)
	if err != nil {
		return fmt.Errorf("read the earlier backup: %w", err)
	} else if previous.Created != c.state.Created {
		return fmt.Errorf("%w: %s is the backup of another store, created %v", lsm.ErrInvalid, c.dir.path, previous.Created.Time().UTC())
	}
	c.vouched = previous.Files()
	return nil
}

func (c *copier) copyFiles() error {
	sizes := c.state.Files()
	var wanted []string
	for _, name := range slices.Sorted(maps.Keys(sizes)) {
		if c.Bytes += sizes[name]; !c.dir.has(name) || c.dir.checkSize(name, sizes[name]) != nil {
			wanted, c.CopiedBytes = append(wanted, name), c.CopiedBytes+sizes[name]
		}
	}
	c.Files, c.CopiedFiles = len(sizes), len(wanted)
	advance := c.opts.meter("copying", c.CopiedBytes)
	for _, name := range wanted {
		delete(c.vouched, name)
		if err := c.copyFile(name, advance); err != nil {
			return errors.Join(fmt.Errorf("copy %s: %w", name, err), c.dir.Delete(name+partialSuffix))
		}
	}
	return nil
}

func (c *copier) copyFile(name string, advance func(int64)) error {
	partial := name + partialSuffix
	if err := c.dir.Delete(partial); err != nil {
		return err
	}
	w, err := c.dir.Create(partial)
	if err != nil {
		return err
	}
	if err := c.source.CopyFile(name, meteredWriter{c.ctx, w, advance}); err != nil {
		w.Abort()
		return err
	}
	if err := w.Finish(); err != nil {
		return err
	}
	return c.dir.disk.Rename(c.dir.Path(partial), c.dir.Path(name))
}

type meteredWriter struct {
	ctx     context.Context
	out     io.Writer
	advance func(int64)
}

func (w meteredWriter) Write(p []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	w.advance(int64(len(p)))
	return w.out.Write(p)
}

// writeLog gives the commits of a crashed store a log of their own. An empty
// commit follows in a second segment, so that no damage to them passes for a torn end.
func (c *copier) writeLog(commits [][]byte) error {
	if c.Version, c.state.Log = c.state.LastVersion, nil; len(commits) == 0 {
		return nil
	}
	incarnation := base.NextIncarnation(c.state.Incarnation, c.dir.names)
	log, start, err := wal.Create(wal.Options{FS: c.dir.disk, Dir: c.dir.path, Incarnation: incarnation})
	if err != nil {
		return err
	}
	defer log.Close()
	c.state.Incarnation, c.state.Log = incarnation, &start
	frames := make([][]byte, len(commits))
	for i, payload := range commits {
		frames[i] = slices.Concat(make([]byte, wal.HeaderSize), payload)
		c.Version = oplog.NewReader(payload).Version
	}
	if err := log.Append(frames, true); err != nil {
		return err
	}
	if _, err := log.Rotate(); err != nil {
		return err
	}
	seal := make([]byte, wal.HeaderSize+oplog.VersionSize)
	oplog.SetVersion(seal[wal.HeaderSize:], c.Version+1)
	return log.Append([][]byte{seal}, true)
}

// verify checks what no earlier backup has. It deletes a new file that fails, so
// that the next attempt copies it again.
func (c *copier) verify() error {
	isNew := func(name string) bool {
		_, vouched := c.vouched[name]
		return !vouched
	}
	check := newChecker(c.ctx, c.dir, c.opts)
	check.state = &c.state
	check.checkState(func(t *manifest.Table) bool {
		return isNew(t.FileName()) ||
			slices.ContainsFunc(t.Values, func(use manifest.ValueUse) bool { return isNew(use.ID.Name(base.ValueFile)) })
	})
	if check.stopped() || len(check.Damage) == 0 {
		return check.err
	}
	err := fmt.Errorf("the copy fails its check, so check the source too: %w", check.Damage[0].Err())
	for _, damage := range check.Damage {
		if name := filepath.Base(damage.File); base.IsNumbered(name) && isNew(name) {
			err = errors.Join(err, c.dir.Delete(name))
		}
	}
	return err
}
