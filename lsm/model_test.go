package lsm_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stele/stele/internal/lsmtest"
	"github.com/stele/stele/internal/vfs/simdisk"
	"github.com/stele/stele/lsm"
)

func playSeeds(t *testing.T, seeds, operations int, config func(seed uint64) lsmtest.Config) {
	t.Parallel()
	lsmtest.EachSeed(t, seeds, func(seed uint64) {
		p := lsmtest.NewPlayer(t, lsmtest.Seeded(seed), config(seed))
		p.Play(operations)
		p.Finish()
	})
}

func TestModel(t *testing.T) {
	playSeeds(t, 25, 1000, func(seed uint64) lsmtest.Config {
		disk := simdisk.New(seed)
		if seed%8 == 0 {
			disk.RefuseDirect()
		}
		return lsmtest.Config{Disk: disk}
	})
}

func TestModelWithBackgroundMaintenance(t *testing.T) {
	playSeeds(t, 6, 1000, func(seed uint64) lsmtest.Config {
		return lsmtest.Config{Disk: simdisk.New(seed), Background: true}
	})
}

func TestModelOnTheRealDisk(t *testing.T) {
	playSeeds(t, 2, 200, func(seed uint64) lsmtest.Config { return lsmtest.Config{Background: seed%2 == 0} })
}

// ledger is a DB in which each of several writers commits numbered batches. What a
// writer's keys hold follows from the number of its last batch alone, so any reader
// can check that it sees whole batches, and can tell which.
type ledger struct {
	t       *testing.T
	db      *lsm.DB
	disk    *simdisk.Disk
	options lsm.Options
	writers [6]ledgerWriter

	mu    sync.Mutex
	views [][]int // how many batches of each writer a snapshot or a recovery held
}

type ledgerWriter struct {
	tally                        atomic.Pointer[lsm.Tree] // changes with each split
	begun, acknowledged, durable atomic.Int64
	versions                     []lsm.Version
}

const ledgerBatches = 150

func ledgerRow(writer int) []byte { return fmt.Appendf(nil, "writer%d/", writer) }

func ledgerKey(writer, cell int) []byte { return fmt.Appendf(ledgerRow(writer), "%d", cell) }

// ledgerValue is at times a large value.
func ledgerValue(batch int) []byte { return fmt.Appendf(nil, "%0*d", batch%7*batch%5*300, batch) }

// write replaces the writer's row in the default tree, and adds a byte to its tally.
func (l *ledger) write(id int, rng *rand.Rand) error {
	w := &l.writers[id]
	for n := 1; n <= ledgerBatches; {
		b := l.db.NewBatch()
		b.DeleteRange(ledgerRow(id), lsm.PrefixEnd(ledgerRow(id)))
		for cell := range 1 + n%4 {
			b.Set(ledgerKey(id, cell), ledgerValue(n))
		}
		b.MergeIn(w.tally.Load(), ledgerRow(id), []byte("+"))
		durability := []lsm.Durability{lsm.Synced, lsm.Unsynced, lsm.Unsynced}[rng.IntN(1+id%3)]
		w.begun.Store(int64(n))
		version, err := b.CommitWith(l.t.Context(), durability)
		if errors.Is(err, lsm.ErrTreeGone) {
			runtime.Gosched()
			continue
		} else if err != nil {
			return err
		}
		w.versions = append(w.versions, version)
		if w.acknowledged.Store(int64(n)); durability == lsm.Synced {
			w.durable.Store(int64(n))
		}
		n++
	}
	return nil
}

// get reads the present without a snapshot, which is what the row cache serves.
func (l *ledger) get(rng *rand.Rand) error {
	id := rng.IntN(len(l.writers))
	w := &l.writers[id]
	least := w.acknowledged.Load()
	value, err := l.db.Get(ledgerKey(id, 0))
	tally, tallyErr := w.tally.Load().Get(ledgerRow(id))
	if least == 0 || errors.Is(tallyErr, lsm.ErrTreeGone) {
		return nil
	}
	n, parseErr := strconv.ParseInt(string(value), 10, 64)
	if err := errors.Join(err, tallyErr, parseErr); err != nil {
		return err
	}
	if most := w.begun.Load(); n < least || int64(len(tally)) < n || int64(len(tally)) > most {
		return fmt.Errorf("writer %d: read batch %d and then %d, want both in order from %d to %d", id, n, len(tally), least, most)
	}
	return nil
}

// audit checks that what open returns holds whole batches, and no fewer of each
// writer's than floor said beforehand.
func (l *ledger) audit(floor func(*ledgerWriter) int64, open func() (*lsm.DB, error)) (err error) {
	view := make([]int, len(l.writers))
	for id := range l.writers {
		view[id] = int(floor(&l.writers[id]))
	}
	db, err := open()
	if err != nil {
		return err
	}
	if db != l.db {
		defer func() { err = errors.Join(err, db.Close()) }()
	}
	snapshot := db.NewSnapshot()
	defer func() { err = errors.Join(err, snapshot.Close()) }()
	for id, least := range view {
		if view[id], err = countBatches(db, snapshot, id); err != nil {
			return err
		} else if view[id] < least {
			return fmt.Errorf("writer %d: %d batches are there, want at least %d", id, view[id], least)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.views = append(l.views, view)
	return nil
}

func countBatches(db *lsm.DB, snapshot *lsm.Snapshot, id int) (int, error) {
	var tally []byte
	for err := lsm.ErrTreeGone; err != nil && !errors.Is(err, lsm.ErrNotFound); {
		if !errors.Is(err, lsm.ErrTreeGone) {
			return 0, err
		}
		tally, err = snapshot.Get(tallyTree(db, id), ledgerRow(id))
	}
	n := len(tally)
	var got, want []string
	for cell := range min(n, 1) * (1 + n%4) {
		want = append(want, fmt.Sprintf("%s=%s", ledgerKey(id, cell), ledgerValue(n)))
	}
	it := snapshot.NewIter(db.DefaultTree(), lsm.IterOptions{Prefix: ledgerRow(id)})
	for key, value := range it.All() {
		got = append(got, fmt.Sprintf("%s=%s", key, value))
	}
	if err := it.Close(); err != nil || slices.Equal(got, want) {
		return n, err
	}
	return 0, fmt.Errorf("writer %d: the tally is %d, but the row is %q", id, n, got)
}

// tallyTree routes a writer to its tree. Copies sort after the trees that they are of.
func tallyTree(db *lsm.DB, id int) *lsm.Tree {
	trees := db.Trees()
	return trees[slices.IndexFunc(trees, func(t *lsm.Tree) bool {
		spec, row := t.Spec(), string(ledgerRow(id))
		return row >= string(spec.Lower) && (len(spec.Upper) == 0 || row < string(spec.Upper))
	})]
}

func (l *ledger) openOn(disk *simdisk.Disk, dir string) (*lsm.DB, error) {
	options := l.options
	options.FS = disk
	return lsm.Open(dir, options)
}

func acknowledged(w *ledgerWriter) int64 { return w.acknowledged.Load() }

func (l *ledger) read(*rand.Rand) error {
	return l.audit(acknowledged, func() (*lsm.DB, error) { return l.db, nil })
}

func (l *ledger) crash(rng *rand.Rand) error {
	if rng.IntN(3) == 0 {
		return l.audit(acknowledged, func() (*lsm.DB, error) { return l.openOn(l.disk.Clone(), "db") })
	}
	return l.audit(func(w *ledgerWriter) int64 { return w.durable.Load() },
		func() (*lsm.DB, error) { return l.openOn(l.disk.CrashImage(rng.Uint64()), "db") })
}

func (l *ledger) maintain(rng *rand.Rand) error {
	id, name := rng.IntN(len(l.writers)), strconv.FormatUint(rng.Uint64(), 36)
	tree := tallyTree(l.db, id)
	switch rng.IntN(6) {
	case 0:
		return l.db.Flush()
	case 1:
		return errors.Join(l.db.Compact(nil, nil), tree.Compact(nil, nil))
	case 2:
		copies, err := l.db.CloneTrees([]*lsm.Tree{tree}, []string{"~" + name})
		return errors.Join(err, l.db.DropTrees(copies...))
	case 3:
		return l.audit(acknowledged, func() (*lsm.DB, error) {
			if err := l.db.Checkpoint(name); err != nil {
				return nil, err
			}
			return l.openOn(l.disk.CrashImage(rng.Uint64()), name)
		})
	case 4:
		return l.audit(acknowledged, func() (*lsm.DB, error) {
			if err := l.db.Sync(); err != nil {
				return nil, err
			}
			return l.openOn(l.disk.CrashImage(rng.Uint64()), "db")
		})
	}
	if bytes.Equal(tree.Spec().Lower, ledgerRow(id)) {
		return nil
	}
	_, _, err := tree.Split(ledgerRow(id), name+"-left", name+"-right")
	l.route()
	return err
}

func (l *ledger) route() {
	for id := range l.writers {
		l.writers[id].tally.Store(tallyTree(l.db, id))
	}
}

// checkOrder requires every view to be a prefix of the commits in version order.
func (l *ledger) checkOrder() {
	for _, view := range l.views {
		newestIn, oldestOut := lsm.Version(0), lsm.Version(math.MaxUint64)
		for id, n := range view {
			if versions := l.writers[id].versions; n > 0 {
				newestIn = max(newestIn, versions[n-1])
			}
			if versions := l.writers[id].versions; n < len(versions) {
				oldestOut = min(oldestOut, versions[n])
			}
		}
		if newestIn >= oldestOut {
			l.t.Fatalf("the view %v holds version %d but not version %d", view, newestIn, oldestOut)
		}
	}
}

func TestConcurrentWritersReadersAndCrashes(t *testing.T) {
	t.Parallel()
	lsmtest.EachSeed(t, 5, func(seed uint64) {
		l := &ledger{t: t, disk: simdisk.New(seed), options: lsmtest.RandomOptions(lsmtest.Seeded(seed))}
		// Yielding at each step lets goroutines meet in the middle of any I/O, also on one core.
		l.disk.SetHook(func(simdisk.Op) error { runtime.Gosched(); return nil })
		var err error
		if l.db, err = l.openOn(l.disk, "db"); err != nil {
			t.Fatal(err)
		}
		if _, err := l.db.CreateTree(lsm.TreeSpec{Name: "tally", Kind: lsmtest.RowKind}); err != nil {
			t.Fatal(err)
		}
		l.route()

		var writing, watching sync.WaitGroup
		var done atomic.Bool
		report := func(err error) {
			if err != nil {
				t.Error(err)
			}
		}
		for id := range l.writers {
			writing.Go(func() { report(l.write(id, rand.New(rand.NewPCG(seed, uint64(id))))) })
		}
		for i, watch := range []func(*rand.Rand) error{l.get, l.get, l.read, l.crash, l.maintain} {
			watching.Go(func() {
				for rng := rand.New(rand.NewPCG(uint64(i), seed)); !done.Load() && !t.Failed(); runtime.Gosched() {
					report(watch(rng))
				}
			})
		}
		writing.Wait()
		done.Store(true)
		watching.Wait()
		if report(errors.Join(l.read(nil), l.db.Close())); !t.Failed() {
			l.checkOrder()
		}
	})
}
