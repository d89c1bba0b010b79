package lsm_test

import (
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stele/stele/internal/lsmtest"
	"github.com/stele/stele/internal/vfs/simdisk"
	"github.com/stele/stele/lsm"
)

// episode is a short workload that makes the same I/O steps each time it is played:
// a recovery, and one event amid traffic.
type episode struct {
	start *lsmtest.Player
	seed  uint64
	event string
}

func (e episode) play(label string, prepare func(*lsmtest.Player)) *lsmtest.Player {
	first := true
	p := e.start.Fork(lsmtest.Kill, e.seed, lsmtest.Config{
		Label: fmt.Sprintf("%s episode, %s: ", e.event, label),
		OnBoot: func(p *lsmtest.Player) {
			if first {
				prepare(p)
			}
			first = false
		},
	})
	playTraffic(p)
	p.Do("unsynced commit", e.event, "commit", "get")
	return p
}

// eachStep calls fail for the I/O steps of many episodes. It passes the step's number
// within its class.
func eachStep(t *testing.T, fail func(e episode, op simdisk.Op, nth int)) (complete bool) {
	t.Parallel()
	return lsmtest.EachSeed(t, 1, func(seed uint64) {
		start := lsmtest.NewPlayer(t, lsmtest.Seeded(seed), lsmtest.Config{Disk: simdisk.New(seed)})
		start.Do("create trees", "create trees")
		sample := lsmtest.NewSample(seed, 25)
		for _, event := range sweptEvents {
			playTraffic(start)
			e := episode{start, uint64(start.IntN(1 << 30)), event}
			var steps []simdisk.Op
			var operations []string
			rehearsal := e.play("no fault", func(p *lsmtest.Player) {
				p.Disk().SetHook(func(op simdisk.Op) error {
					steps, operations = append(steps, op), append(operations, p.Operation())
					return nil
				})
			})
			rehearsal.Disk().SetHook(nil)
			rehearsal.Close()
			var counts [simdisk.Any]int
			for i, op := range steps {
				if counts[op.Class]++; sample.Takes(operations[i], op) {
					fail(e, op, counts[op.Class])
				}
			}
			start.Do(event)
		}
		start.Finish()
	})
}

// checkAftermath crashes p after its trouble, both ways, and then closes it.
func checkAftermath(p *lsmtest.Player) {
	seed := uint64(p.IntN(1 << 30))
	p.Fork(lsmtest.PowerCut, seed, lsmtest.Config{Label: "then a power cut: "}).Close()
	// Recovery reads bytes that a failed sync left behind, and must not rely on them.
	survivor := p.Fork(lsmtest.Kill, seed, lsmtest.Config{Label: "then a kill: "})
	survivor.Do("commit", "power cut")
	survivor.Close()
	p.Do("reopen", "commit")
	p.Finish()
}

func TestFaultSweep(t *testing.T) {
	points, total := map[string]int{}, 0
	complete := eachStep(t, func(e episode, op simdisk.Op, nth int) {
		outcomes := []simdisk.Outcome{simdisk.Lost}
		if op.Call == "WriteAt" {
			outcomes = append(outcomes, simdisk.HalfKept, simdisk.Kept)
		}
		for _, outcome := range outcomes {
			label := fmt.Sprintf("%v fails with outcome %d", op, outcome)
			p := e.play(label, func(p *lsmtest.Player) { p.Inject(simdisk.Fault{Class: op.Class, N: nth, Outcome: outcome}) })
			if p.Disk().Fired() != 1 {
				t.Fatalf("%s: the episode never reached that step", label)
			}
			checkAftermath(p)
			points[op.Call]++
			total++
		}
	})
	t.Logf("%d fault points: %v", total, points)
	for _, call := range []string{"ReadAt", "WriteAt", "Allocate", "Sync", "SyncDir", "Create", "Open", "Link", "Remove", "Close"} {
		if complete && points[call] == 0 {
			t.Errorf("no %s failed", call)
		}
	}
}

func addsName(op simdisk.Op) bool { return op.Call == "Create" || op.Call == "Link" }

func TestFullDiskSweep(t *testing.T) {
	total := 0
	eachStep(t, func(e episode, at simdisk.Op, _ int) {
		if at.Class != simdisk.Write && !addsName(at) {
			return
		}
		full := false
		p := e.play(fmt.Sprintf("the disk fills at %v", at), func(p *lsmtest.Player) {
			p.Disk().SetHook(func(op simdisk.Op) error {
				if op.Step == at.Step {
					full = true
					p.FillDisk(int64(at.Step%3) * 100)
				}
				// A file system can also run out of room for names.
				if full && addsName(at) && addsName(op) {
					return syscall.ENOSPC
				}
				return nil
			})
		})
		if !full {
			t.Fatalf("the episode never reached %v", at)
		}
		p.Do([]string{"scan", "flush", "reopen", "kill", "power cut"}[at.Step%5], "commit", "get", "scan")
		full = false
		p.EmptyDisk()
		p.Do("commit", "write", []string{"get", "flush", "create trees", "sync"}[at.Step%4])
		checkAftermath(p)
		total++
	})
	t.Logf("%d full-disk points", total)
}

// faultyDB is a DB on a simulated disk, for the tests of single faults.
type faultyDB struct {
	*lsm.DB
	t    *testing.T
	disk *simdisk.Disk
}

func openFaulty(t *testing.T, disk *simdisk.Disk) faultyDB {
	t.Helper()
	db, err := lsm.Open("db", lsm.Options{
		FS: disk, MemtableSize: 1 << 20, CacheSize: 1 << 20, Kinds: lsmtest.Kinds(), Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() }) // fails on a disk that has crashed
	return faultyDB{db, t, disk}
}

func (db faultyDB) want(err, want error) {
	db.t.Helper()
	if !errors.Is(err, want) {
		db.t.Fatalf("got error %v, want %v", err, want)
	}
}

func (db faultyDB) put(key string) error { return db.Set([]byte(key), []byte(key)) }

func (db faultyDB) commit(durability lsm.Durability, keys ...string) error {
	b := db.NewBatch()
	for _, key := range keys {
		b.Set([]byte(key), nil)
	}
	_, err := b.CommitWith(db.t.Context(), durability)
	return err
}

// wantDurable checks the keys after many different power cuts.
func (db faultyDB) wantDurable(want ...string) {
	db.t.Helper()
	for seed := range uint64(20) {
		openFaulty(db.t, db.disk.CrashImage(seed)).wantKeys(want...)
	}
}

func (db faultyDB) wantKeys(want ...string) {
	db.t.Helper()
	var got []string
	it := db.NewIter(lsm.IterOptions{})
	for key := range it.All() {
		got = append(got, string(key))
	}
	if db.want(it.Close(), nil); !slices.Equal(got, want) {
		db.t.Fatalf("the keys are %q, want %q", got, want)
	}
}

func TestFailedSyncStopsWrites(t *testing.T) {
	db := openFaulty(t, simdisk.New(1))
	db.want(db.put("a"), nil)
	db.disk.Inject(simdisk.Fault{Class: simdisk.Sync, N: 1})
	db.want(db.put("b"), lsm.ErrUnavailable)

	db.want(db.put("c"), lsm.ErrUnavailable)
	db.want(db.Sync(), lsm.ErrUnavailable)
	db.want(db.commit(lsm.Unsynced, "c"), lsm.ErrUnavailable)
	_, err := db.CreateTree(lsm.TreeSpec{Name: "t"})
	db.want(err, lsm.ErrUnavailable)
	db.wantKeys("a")

	// The next process can read b, which will never reach the device where it lies.
	db = openFaulty(t, db.disk.Kill())
	db.wantKeys("a", "b")
	db.want(db.put("d"), nil)
	db.wantDurable("a", "b", "d")
}

func TestNoReplyBeforeTheSync(t *testing.T) {
	db := openFaulty(t, simdisk.New(1))
	db.want(db.put("a"), nil)
	syncing, release := make(chan struct{}), make(chan struct{})
	announce := sync.OnceFunc(func() { close(syncing) })
	db.disk.SetHook(func(op simdisk.Op) error {
		if op.Class == simdisk.Sync {
			announce()
			<-release
		}
		return nil
	})
	keys := []string{"b", "c", "d", "e"}
	replies := make(chan error, len(keys))
	for _, key := range keys {
		go func() { replies <- db.put(key) }()
	}
	select {
	case <-syncing:
		time.Sleep(50 * time.Millisecond)
	case err := <-replies:
		replies <- err
	}
	early := len(replies)
	close(release)
	for range keys {
		db.want(<-replies, nil)
	}
	if early > 0 {
		t.Fatalf("%d commits returned before their sync", early)
	}
	db.wantDurable("a", "b", "c", "d", "e")
}

// The merge function and the expiry filter must not be given an empty value in
// place of a large one that could not be read.
func TestCompactionSurvivesEachFailedRead(t *testing.T) {
	large := strings.Repeat("v", 5000)
	for nth := 1; ; nth++ {
		db := openFaulty(t, simdisk.New(1))
		tree, err := db.CreateTree(lsm.TreeSpec{Name: "t", Kind: lsmtest.RowKind, Settings: []byte(lsmtest.ExpiryOn)})
		db.want(err, nil)
		db.want(errors.Join(tree.Set([]byte("a/"), []byte(large)), tree.Set([]byte("b/"), []byte(large)), db.Flush()), nil)
		db.want(tree.Merge([]byte("b/"), []byte("+")), nil)
		db.disk.Inject(simdisk.Fault{Class: simdisk.Read, N: nth})
		if err := tree.Compact(nil, nil); err != nil {
			db.want(err, syscall.EIO)
		}
		if db.disk.Fired() == 0 {
			if nth == 1 {
				t.Fatal("the compaction read nothing")
			}
			return
		}
		for key, want := range map[string]string{"a/": large, "b/": large + "+"} {
			if got, err := tree.Get([]byte(key)); err != nil || string(got) != want {
				t.Fatalf("after read %d failed, %s holds %d bytes (%v), want %d", nth, key, len(got), err, len(want))
			}
		}
	}
}

func TestSyncAfterRecoveryOnAFullDisk(t *testing.T) {
	db := openFaulty(t, simdisk.New(1))
	db.want(db.commit(lsm.Unsynced, "a"), nil)
	db.disk.SetCapacity(0)
	db = openFaulty(t, db.disk.Kill())
	db.wantKeys("a")
	db.want(db.Sync(), syscall.ENOSPC)
	db.disk.SetCapacity(simdisk.Unlimited)
	db.want(db.Sync(), nil)
	db.wantDurable("a")
}

func TestBackgroundWorkWaitsOutAFullDisk(t *testing.T) {
	db := openFaulty(t, simdisk.New(1))
	noise := rand.NewChaCha8([32]byte{})
	var keys []string
	write := func() error {
		key, value := fmt.Sprintf("%06d", len(keys)), make([]byte, 500)
		_, _ = noise.Read(value) // never fails
		err := db.Set([]byte(key), value)
		if err == nil {
			keys = append(keys, key)
		}
		return err
	}
	// The log of a memtable fits, but not its table as well.
	db.disk.SetCapacity(db.disk.Used() + 1800<<10)
	var err error
	for err == nil {
		err = write()
	}
	db.want(err, lsm.ErrUnavailable)
	db.want(err, syscall.ENOSPC)
	db.wantKeys(keys...)

	var attempts atomic.Int64
	db.disk.SetHook(func(op simdisk.Op) error {
		if op.Call == "Create" {
			attempts.Add(1)
		}
		return nil
	})
	time.Sleep(200 * time.Millisecond)
	if n := attempts.Load(); n > 20 {
		t.Errorf("%d files were begun in 200 ms on a full disk", n)
	}
	if names, err := db.disk.List("db"); err != nil || len(names) > 8 {
		t.Errorf("failed attempts left files behind: %q, %v", names, err)
	}

	db.disk.SetCapacity(simdisk.Unlimited)
	db.want(write(), nil)
	db.want(db.Flush(), nil)
	openFaulty(t, db.disk.PowerCut()).wantKeys(keys...)
}
