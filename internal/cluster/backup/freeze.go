// Package backup moves data between a cluster and a backup directory, which is
// the same as that of one machine.
package backup

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/cluster"
	"github.com/stele/stele/internal/cluster/store"
	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/lsm"
)

// requests is how many logs are probed, or files uploaded, at once.
const requests = 8

// Frozen is a whole cluster as a repair.Source. It needs nothing of the servers,
// which may be running or not. Until Close, none of its files is collected.
type Frozen struct {
	ctx     context.Context
	hold    *cluster.Snapshot
	scratch *scratch
	state   manifest.State
	sizes   map[string]int64
}

// Freeze returns every commit that was acknowledged before the call. It works until ctx ends.
//
// It finds the end of each log and then reads the catalog. Each log is taken up
// to that end, or up to its server's last edit if that came later. So every
// server's commits are cut at a moment when its trees were those of the catalog.
func Freeze(ctx context.Context, c *cluster.Cluster, kinds map[string]lsm.Kind) (_ *Frozen, err error) {
	before, err := c.Hold(ctx)
	if err != nil {
		return nil, err
	}
	defer before.Release()
	ends, err := findEnds(ctx, c.LogStore(), before.Logs)
	if err != nil {
		return nil, err
	}
	f := &Frozen{ctx: ctx}
	if f.hold, err = c.Hold(ctx); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			f.Close()
		}
	}()
	if err := before.Check(ctx); err != nil { // or a probe may have met a collected segment
		return nil, err
	}
	if f.scratch, err = newScratch(ctx, c.Store()); err != nil {
		return nil, err
	}
	logs, err := f.readLogs(c.LogStore(), ends)
	if err != nil {
		return nil, err
	}
	groups, err := settle(f.scratch, f.scratch.incarnation, kinds, logs)
	if err != nil {
		return nil, err
	}
	f.state.Apply(joinGroups(groups, manifest.Progress{Created: base.Version(c.Created()), Incarnation: f.scratch.incarnation}))
	f.sizes = f.state.Files()
	return f, nil
}

// readLogs returns the groups by the log that each needs, which may be nil.
func (f *Frozen) readLogs(logStore *store.Store, ends map[uint64]uint64) (map[*lsm.Tail][]*manifest.Group, error) {
	groups, err := f.hold.ReadGroups(f.ctx)
	if err != nil {
		return nil, err
	}
	tails := map[uint64]*lsm.Tail{0: nil}
	for id, log := range f.hold.Logs {
		end := cmp.Or(log.End, new(max(ends[id], log.Mark.Written)))
		tails[id] = &lsm.Tail{Incarnation: id, Read: store.ReadLog(f.ctx, logStore, id, log.Mark.Segment, *end)}
	}
	logs := map[*lsm.Tail][]*manifest.Group{}
	for _, g := range groups {
		logs[tails[g.Log]] = append(logs[tails[g.Log]], g) // Attach refuses a group whose log is missing
	}
	return logs, nil
}

func findEnds(ctx context.Context, logStore *store.Store, logs map[uint64]cluster.LogSpan) (map[uint64]uint64, error) {
	var mu sync.Mutex
	ends := map[uint64]uint64{}
	probes, ctx := errgroup.WithContext(ctx)
	probes.SetLimit(requests)
	for id, log := range logs {
		probes.Go(func() error {
			end, err := store.LogEnd(ctx, logStore, id, max(log.Mark.Segment, log.Mark.Written))
			mu.Lock()
			defer mu.Unlock()
			ends[id] = end
			return err
		})
	}
	return ends, probes.Wait()
}

// joinGroups returns the manifest of one machine that has all the groups.
func joinGroups(groups []*manifest.Group, progress manifest.Progress) *manifest.Edit {
	edit := &manifest.Edit{Progress: progress, Put: []*manifest.Tree{{}}} // the default tree
	edit.NextTree = 1
	for _, g := range groups {
		edit.LastVersion, edit.Put = max(edit.LastVersion, g.Version), append(edit.Put, g.Trees...)
		for _, t := range g.Trees {
			edit.NextTree = max(edit.NextTree, t.ID+1)
		}
	}
	return edit
}

// CopyFile writes one of the cluster's files to w. Any other name is lsm.ErrNotFound.
func (f *Frozen) CopyFile(name string, w io.Writer) error {
	if name == manifest.FileName {
		return json.NewEncoder(w).Encode(&manifest.Image{Format: base.FormatVersion, Edit: *f.state.Snapshot()})
	}
	size, ok := f.sizes[name]
	if !ok {
		return fmt.Errorf("file %.64q: %w", name, lsm.ErrNotFound)
	}
	err := f.scratch.filesOf(name).CopyFile(name, size, w)
	if errors.Is(err, lsm.ErrCorrupt) {
		return cmp.Or(f.hold.Check(f.ctx), err)
	}
	return err
}

// Close lets go of the files.
func (f *Frozen) Close() {
	if f.hold.Release(); f.scratch != nil {
		f.scratch.close()
	}
}
