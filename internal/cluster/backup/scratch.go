package backup

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/cluster/store"
	"github.com/stele/stele/internal/filestore"
	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/lsm"
)

// settle replays logs as a successor would, and returns the groups with every
// commit in files. The new files are of the given incarnation.
func settle(files lsm.SharedFiles, incarnation uint64, kinds map[string]lsm.Kind, logs map[*lsm.Tail][]*manifest.Group) (settled []*manifest.Group, err error) {
	commit := func(edit *manifest.GroupEdit) error {
		for _, change := range edit.Groups {
			settled = append(settled, &manifest.Group{Name: change.Name, Version: change.Version, Trees: change.Trees})
		}
		return nil
	}
	// With inline maintenance and no commits, nothing is ever compacted.
	db, err := lsm.OpenShared(lsm.Shared{Incarnation: incarnation, Files: files, Commit: commit},
		lsm.Options{Kinds: kinds, CacheSize: 8 << 20, MemtableSize: 16 << 20, InlineMaintenance: true})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	for tail, groups := range logs {
		if err := db.Attach(groups, tail); err != nil {
			return nil, err
		}
	}
	return settled, nil
}

// scratch is a cluster's files, with those of one incarnation in a temporary directory.
type scratch struct {
	*store.Files // in dir
	cluster      *store.Files
	incarnation  uint64
	dir          string
}

func newScratch(ctx context.Context, cluster *store.Store) (*scratch, error) {
	parent, err := filepath.Abs(os.TempDir())
	if err != nil {
		return nil, err
	}
	s := &scratch{cluster: store.NewFiles(ctx, cluster, nil), incarnation: uint64(time.Now().UnixNano())}
	if s.dir, err = os.MkdirTemp(parent, "stele-backup-"); err != nil {
		return nil, err
	}
	local, err := store.Open("file://"+s.dir, store.Options{Timeout: time.Minute})
	if err != nil {
		s.close()
		return nil, err
	}
	s.Files = store.NewFiles(ctx, local, nil)
	return s, nil
}

func (s *scratch) filesOf(name string) *store.Files {
	if id, _, _ := base.ParseFileName(name); id.Incarnation == s.incarnation {
		return s.Files
	}
	return s.cluster
}

func (s *scratch) Open(name string) filestore.Reader { return s.filesOf(name).Open(name) }
func (s *scratch) Path(name string) string           { return s.filesOf(name).Path(name) }

func (s *scratch) close() { _ = os.RemoveAll(s.dir) } // the system clears its temporary files too
