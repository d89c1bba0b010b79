package cluster

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/lsm"
)

func (s *sweeper) skipGrace() {
	for key, d := range s.dead {
		s.dead[key] = moment{d.at.Add(-s.config.Grace), d.revision}
	}
}

// sweep runs the collector at once, as if the grace had passed since its last run.
func (r *rig) sweep(s *sweeper) {
	r.Helper()
	s.skipGrace()
	r.must(s.announce(func(self *serverRecord) { self.Floor = s.engine.Floor() }))
	r.must(s.sweep(r.ctx))
}

func (r *rig) fill(s *server, name string) *lsm.Tree {
	r.Helper()
	tree := r.create(s, name, 1)[0]
	r.must(errors.Join(tree.Set([]byte("k"), []byte(name)), tree.Set([]byte("large"), make([]byte, 1<<20)), s.engine.Flush()))
	return tree
}

func TestObjectsGoOnlyAfterTheirLastReferenceAndTheGrace(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	s := r.start()
	sweeper := newSweeper(s.Node)
	tree := r.fill(s, "t")
	files := r.objects("files")
	clones, err := s.engine.CloneTrees([]*lsm.Tree{tree}, []string{"clone"})
	r.must(errors.Join(err, s.engine.DropTrees(tree)))
	r.sweep(sweeper)
	r.sweep(sweeper)
	if now := r.objects("files"); !slices.Equal(now, files) || len(r.objects("manifests")) != 1 || len(r.objects("log")) != 0 {
		t.Fatalf("with a clone left, the store has %v", r.objects(""))
	}
	r.must(s.engine.DropTrees(clones...))
	if r.sweep(sweeper); len(r.objects("files")) != len(files) {
		t.Error("files went without a grace")
	}
	if r.sweep(sweeper); !slices.Equal(r.objects(""), []string{"/CLUSTER", "/CLUSTER-LOG"}) {
		t.Errorf("the store still has %v", r.objects(""))
	}
}

func TestFilesInProgressAndNeededLogsStay(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.withoutBalancing()
	master, writer := r.start(), r.start()
	sweeper := newSweeper(master.Node)
	r.must(r.create(writer, "t", 1)[0].Set([]byte("k"), []byte("v")))
	unfinished := "files/" + base.FileID{Incarnation: uint64(writer.id), Counter: 1000}.Name(base.TableFile)
	r.must(errors.Join(writer.store.Put(r.ctx, unfinished, nil), writer.store.Put(r.ctx, "files/notes.txt", nil)))
	r.sweep(sweeper)
	if r.sweep(sweeper); len(r.objects("files")) != 2 || len(r.objects("log")) != 1 {
		t.Fatalf("while the writer lives, the store has %v", r.objects(""))
	}
	writer.crash()
	r.expect(master, "t0", "k", "v")
	r.eventually("only what the dead writer left goes", func() bool {
		r.sweep(sweeper)
		files := r.objects("files")
		return len(r.objects("log")) == 0 && !slices.Contains(files, "/"+unfinished) && slices.Contains(files, "/files/notes.txt")
	})
	master.crash()
	r.expect(r.start(), "t0", "k", "v")
}

func TestAHoldKeepsWhatItNeedsAndNoOlderGarbage(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	s := r.start()
	sweeper := newSweeper(s.Node)
	r.must(s.engine.DropTrees(r.fill(s, "old")))
	r.sweep(sweeper)
	garbage := r.objects("files")
	held := r.fill(s, "held")
	r.must(held.Set([]byte("k"), []byte("logged")))
	snapshot, err := s.Hold(r.ctx)
	r.must(err)
	needed := slices.DeleteFunc(append(r.objects("files"), r.objects("log")...), func(name string) bool { return slices.Contains(garbage, name) })
	r.must(errors.Join(s.engine.DropTrees(held), s.engine.Flush()))
	r.sweep(sweeper)
	r.sweep(sweeper)
	if now := append(r.objects("files"), r.objects("log")...); !slices.Equal(now, needed) {
		t.Errorf("the store has %v, and the hold needs %v", now, needed)
	}
	_, err = snapshot.ReadGroups(r.ctx)
	r.must(errors.Join(err, snapshot.Check(r.ctx)))
	snapshot.Release()
	if snapshot.Check(r.ctx) == nil {
		t.Error("a hold that has ended passes its check")
	}
	r.eventually("the rest goes", func() bool { r.sweep(sweeper); return len(r.objects("files")) == 0 })
}

func TestAnUnreadableManifestKeepsFilesButNotFlushedLogs(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	s := r.start()
	sweeper := newSweeper(s.Node)
	r.fill(s, "t")
	files := r.objects("files")
	for _, name := range r.objects("manifests") {
		r.must(os.Truncate(r.dir+name, 1))
	}
	r.must(s.announce(func(self *serverRecord) { self.Floor = s.engine.Floor() }))
	for range 2 {
		if err := sweeper.sweep(r.ctx); !errors.Is(err, lsm.ErrCorrupt) {
			t.Errorf("the sweep gave %v", err)
		}
		sweeper.skipGrace()
	}
	if !slices.Equal(r.objects("files"), files) || len(r.objects("log")) > 0 {
		t.Errorf("the store has %v", r.objects(""))
	}
}

func TestAnotherClustersStoreIsNotSwept(t *testing.T) {
	t.Parallel()
	r, other := newRig(t), newRig(t)
	r.config.Lease = maxLease // so that the sweep comes before the probe
	s := r.start()
	other.set(other.start(), "g", "k", "v")
	r.must(errors.Join(os.Remove(s.toStore), os.Symlink(other.dir, s.toStore)))
	if err := newSweeper(s.Node).sweep(r.ctx); !errors.Is(err, errWrongStore) || len(other.objects("log")) != 1 {
		t.Errorf("the sweep gave %v, and left the other cluster %v", err, other.objects(""))
	}
}

func TestTheMasterCollectsByItself(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.config.Grace = 100 * time.Millisecond
	r.start()
	s := r.start()
	r.must(s.engine.DropTrees(r.fill(s, "t")))
	r.eventually("the store is empty", func() bool { return len(r.objects("")) == 2 })
}

func TestRestoreShutsServersOutUntilItHasFinished(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	c := r.open(r.config)
	upload := func(uint64) ([]*manifest.Group, error) {
		return []*manifest.Group{{Name: "g", Trees: []*manifest.Tree{{ID: 1, Name: "g"}}}}, nil
	}
	refused := func(err error, cause string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
	refused(c.Restore(r.ctx, func(uint64) ([]*manifest.Group, error) { return nil, errors.New("interrupted") }), "interrupted")
	_, err := c.Join(r.ctx, "127.0.0.1:1", time.Second)
	refused(err, "has not finished")
	refused(second(c.Hold(r.ctx)), "has not finished") // a backup would have a part of the data, or none
	r.must(c.Restore(r.ctx, upload))
	refused(c.Restore(r.ctx, upload), "holds data")
	s := r.start()
	r.pin(s, "g").Release()
	r.must(s.engine.GroupTrees("g")[0].Set([]byte("k"), nil))
	refused(c.Restore(r.ctx, upload), "running servers")
}
