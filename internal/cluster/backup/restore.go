package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/stele/stele/internal/cluster"
	"github.com/stele/stele/internal/cluster/store"
	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/lsm/repair"
)

// Restore fills a cluster that has neither servers nor data from the backup in
// dir, after checking every byte of it. If it is interrupted no server can join,
// and it can be run again.
func Restore(ctx context.Context, dir string, c *cluster.Cluster, opts repair.Options) (_ *repair.CopyReport, err error) {
	// The open backup is locked, so that no later one replaces its files meanwhile.
	db, err := lsm.Open(dir, lsm.Options{ReadOnly: true, CacheSize: 1, Kinds: opts.Kinds})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	r := &restorer{ctx: ctx, dir: dir, opts: opts, files: store.NewFiles(ctx, c.Store(), nil)}
	if err := r.read(db); err != nil {
		return nil, err
	}
	if checked, err := repair.Check(ctx, dir, opts); err != nil {
		return nil, err
	} else if len(checked.Damage) > 0 {
		return nil, fmt.Errorf("the backup fails its check: %w", checked.Damage[0].Err())
	}
	if err := c.Restore(ctx, r.upload); err != nil {
		return nil, err
	}
	return &r.report, nil
}

type restorer struct {
	ctx    context.Context
	dir    string
	opts   repair.Options
	files  *store.Files
	image  *manifest.Image
	groups []*manifest.Group
	report repair.CopyReport
}

func (r *restorer) read(db *lsm.DB) error {
	for _, err := range db.All(lsm.IterOptions{}) {
		return errors.Join(err, fmt.Errorf("%w: the backup has keys in the engine's default tree, which a cluster lacks", lsm.ErrInvalid))
	}
	frozen, err := db.Freeze()
	if err != nil {
		return err
	}
	defer frozen.Close()
	var encoded bytes.Buffer
	if err := frozen.CopyFile(manifest.FileName, &encoded); err != nil {
		return err
	} else if r.image, err = manifest.ParseImage(encoded.Bytes()); err != nil {
		return err
	}
	states := map[string]*manifest.Tree{}
	for _, state := range r.image.Put {
		states[state.Name] = state
	}
	groups := map[string]*manifest.Group{}
	for _, t := range db.Trees() {
		state := states[t.Name()]
		if state.Kind != "" && r.opts.Kinds[state.Kind] == nil {
			return fmt.Errorf("%w: tree %q is of the unknown kind %q, so its place in a cluster is unknown", lsm.ErrInvalid, state.Name, state.Kind)
		}
		if groups[t.Group()] == nil {
			groups[t.Group()] = &manifest.Group{Name: t.Group(), Version: db.Version()}
			r.groups = append(r.groups, groups[t.Group()])
		}
		groups[t.Group()].Trees = append(groups[t.Group()].Trees, state)
	}
	r.report.Version = db.Version()
	return nil
}

func (r *restorer) upload(incarnation uint64) ([]*manifest.Group, error) {
	err := r.uploadFiles()
	if err != nil || len(r.image.Commits) == 0 {
		return r.groups, err
	}
	// The backup of a crashed store has a log.
	for _, g := range r.groups {
		g.Log = r.image.Incarnation
	}
	return settle(r.files, incarnation, r.opts.Kinds, map[*lsm.Tail][]*manifest.Group{
		{Incarnation: r.image.Incarnation, Read: r.readCommits}: r.groups,
	})
}

func (r *restorer) readCommits(visit func([]byte) error) error {
	for _, payload := range r.image.Commits {
		if err := visit(payload); err != nil {
			return err
		}
	}
	return nil
}

func (r *restorer) uploadFiles() error {
	sizes := map[string]int64{}
	for _, g := range r.groups {
		maps.Copy(sizes, g.Files())
	}
	for size := range maps.Values(sizes) {
		r.report.Files, r.report.Bytes = r.report.Files+1, r.report.Bytes+size
	}
	var mu sync.Mutex
	uploads, ctx := errgroup.WithContext(r.ctx)
	uploads.SetLimit(requests)
	for _, name := range slices.Sorted(maps.Keys(sizes)) {
		uploads.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			file, err := os.Open(filepath.Join(r.dir, name))
			if err != nil {
				return err
			}
			defer file.Close() //nolint:errcheck // nothing was written
			if err := r.files.Upload(name, file, sizes[name]); err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			if r.report.CopiedFiles, r.report.CopiedBytes = r.report.CopiedFiles+1, r.report.CopiedBytes+sizes[name]; r.opts.Progress != nil {
				r.opts.Progress("copying", r.report.CopiedBytes, r.report.Bytes)
			}
			return nil
		})
	}
	return uploads.Wait()
}
