package lsm_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stele/stele/internal/lsmtest"
	"github.com/stele/stele/internal/vfs/simdisk"
	"github.com/stele/stele/lsm"
)

// sweptEvents are the operations that every swept workload has among its commits.
var sweptEvents = []string{
	"create trees", "split", "clone", "drop", "configure", "sync", "flush", "compact", "checkpoint", "reopen",
	"roll manifest",
}

// playTraffic makes a few ordinary calls.
func playTraffic(p *lsmtest.Player) {
	traffic := []string{"commit", "commit", "commit", "write", "write", "get", "scan", "iterate", "snapshot"}
	for range 2 + p.IntN(8) {
		p.Do(traffic[p.IntN(len(traffic))])
	}
}

// changesDisk reports whether a crash after op can differ from one before it.
func changesDisk(op simdisk.Op) bool {
	return !slices.Contains([]string{"ReadAt", "Open", "Close", "Size", "List", "Lock"}, op.Call)
}

// crashSweep crashes a workload at every step, on copies of its disk.
type crashSweep struct {
	rng    *rand.Rand
	sample lsmtest.Sample
	points map[string]int // by the operation that was interrupted
}

// arm makes p's disk call crash before each step, but for those at which neither
// the disk nor the operation has changed since the step before.
func (s *crashSweep) arm(p *lsmtest.Player, crash func(simdisk.Op)) {
	changed, operation := false, p.Operation()
	p.Disk().SetHook(func(op simdisk.Op) error {
		if changed || changesDisk(op) && operation != p.Operation() {
			crash(op)
			operation = p.Operation()
		}
		changed = changesDisk(op)
		return nil
	})
}

func (s *crashSweep) fork(p *lsmtest.Player, crash lsmtest.Crash, op simdisk.Op, onBoot func(*lsmtest.Player)) *lsmtest.Player {
	s.points[p.Operation()]++
	label := fmt.Sprintf("%v in %s before %v: ", crash, p.Operation(), op)
	return p.Fork(crash, s.rng.Uint64(), lsmtest.Config{Label: label, OnBoot: onBoot})
}

func (s *crashSweep) crashEverywhere(p *lsmtest.Player) {
	s.arm(p, func(op simdisk.Op) {
		if !s.sample.Takes(p.Operation(), op) {
			return
		}
		for _, crash := range []lsmtest.Crash{lsmtest.PowerCut, lsmtest.PowerCut, lsmtest.Kill} {
			if s.rng.IntN(40) > 0 {
				s.fork(p, crash, op, nil).Close()
				continue
			}
			// Crash again all through recovery and the first commits after it.
			survivor := s.fork(p, crash, op, s.cutPowerEverywhere)
			survivor.Do("commit", "write")
			survivor.Close()
		}
	})
}

func (s *crashSweep) cutPowerEverywhere(p *lsmtest.Player) {
	s.arm(p, func(op simdisk.Op) { s.fork(p, lsmtest.PowerCut, op, nil).Close() })
}

func TestCrashSweep(t *testing.T) {
	t.Parallel()
	sweep := crashSweep{points: map[string]int{}}
	complete := lsmtest.EachSeed(t, 3, func(seed uint64) {
		sweep.rng, sweep.sample = rand.New(rand.NewPCG(seed, 1)), lsmtest.NewSample(seed, 20)
		p := lsmtest.NewPlayer(t, lsmtest.Seeded(seed), lsmtest.Config{Disk: simdisk.New(seed), OnBoot: sweep.crashEverywhere})
		p.Do("create trees", "create trees")
		events := append([]string{"kill", "power cut", "sync in a row"}, sweptEvents...)
		for _, i := range sweep.rng.Perm(len(events)) {
			playTraffic(p)
			p.Do("unsynced commit", events[i])
			// A sync that is missing at the very end of an operation shows only here.
			sweep.fork(p, lsmtest.PowerCut, simdisk.Op{Call: "returning"}, nil).Close()
		}
		playTraffic(p)
		p.Finish()
		sweep.fork(p, lsmtest.PowerCut, simdisk.Op{Call: "returning"}, nil).Close()
	})
	total := 0
	for _, count := range sweep.points {
		total += count
	}
	t.Logf("%d crash points: %v", total, sweep.points)
	for _, operation := range append([]string{"create", "commit", "write", "recover", "close"}, sweptEvents...) {
		if complete && sweep.points[operation] == 0 {
			t.Errorf("no crash interrupted %q", operation)
		}
	}
}

func TestCallsThatMakeEarlierCommitsDurable(t *testing.T) {
	for name, call := range map[string]func(faultyDB, *lsm.Tree) error{
		"Sync":               func(db faultyDB, _ *lsm.Tree) error { return db.Sync() },
		"synced commit":      func(db faultyDB, _ *lsm.Tree) error { return db.commit(lsm.Synced, "a") },
		"empty synced batch": func(db faultyDB, _ *lsm.Tree) error { return db.commit(lsm.Synced) },
		"Flush":              func(db faultyDB, _ *lsm.Tree) error { return db.Flush() },
		"Close":              func(db faultyDB, _ *lsm.Tree) error { return db.Close() },
		"DropTrees":          func(db faultyDB, tree *lsm.Tree) error { return db.DropTrees(tree) },
		"Split": func(_ faultyDB, tree *lsm.Tree) error {
			_, _, err := tree.Split([]byte("m"), "left", "right")
			return err
		},
		"Sync while the flush fails": func(db faultyDB, _ *lsm.Tree) error {
			db.disk.SetCapacity(0)
			db.want(db.Flush(), lsm.ErrUnavailable)
			return db.Sync()
		},
		"Close on a full disk": func(db faultyDB, _ *lsm.Tree) error {
			db.disk.SetCapacity(0)
			db.want(db.Close(), lsm.ErrUnavailable)
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			db := openFaulty(t, simdisk.New(1))
			tree, err := db.CreateTree(lsm.TreeSpec{Name: "tree"})
			db.want(errors.Join(err, db.commit(lsm.Synced, "a"), db.commit(lsm.Unsynced, "b")), nil)
			db.want(call(db, tree), nil)
			db.wantDurable("a", "b")
		})
	}
}
