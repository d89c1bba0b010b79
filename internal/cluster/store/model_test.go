package store_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stele/stele/internal/cluster/store"
	"github.com/stele/stele/internal/cluster/store/memstore"
	"github.com/stele/stele/internal/seeded"
	"github.com/stele/stele/lsm"
)

func TestServersMatchAModel(t *testing.T) {
	seeded.Run(t, 8, func(t *testing.T, random *rand.Rand) { play(t, random, &memstore.Objects{}, 400) })
}

// model is what each tree must hold, wherever it is.
type model struct {
	*rig
	random *rand.Rand
	live   []*server
	owners map[string]*server // by group
	trees  map[string]*modelTree
	names  int
}

type modelTree struct {
	lsm.TreeSpec
	pairs map[string]string
	// seen is the highest version that a commit or a read of it has had.
	seen lsm.Version
	past map[lsm.Version]map[string]string
}

func groupOf(tree string) string { group, _, _ := strings.Cut(tree, "/"); return group }

func pick[T any](m *model, from []T) T { return from[m.random.IntN(len(from))] }

func play(t *testing.T, random *rand.Rand, backend store.Backend, steps int) {
	m := &model{rig: newRig(t, backend), random: random, owners: map[string]*server{}, trees: map[string]*modelTree{}}
	m.tune = func(shared *lsm.Shared, opts *lsm.Options) {
		shared.MaxSegments, opts.InlineMaintenance = 5+random.IntN(60), random.IntN(3) == 0
	}
	for range 3 {
		m.join()
	}
	actions := []func(*modelTree){
		m.create, m.create, m.drop, m.split, m.clone, m.compact, m.moveGroup, m.moveGroup, m.moveGroup, m.refusedMove,
		m.failOver, m.failOver, m.dieInCommit, m.readAtNow, m.readAtNow, m.collectGarbage, m.damageCache, m.verify,
	}
	for range steps {
		if len(m.trees) < 2 {
			m.create(&modelTree{})
		}
		tree := m.trees[pick(m, slices.Sorted(maps.Keys(m.trees)))]
		if random.IntN(3) == 0 {
			pick(m, actions)(tree)
		} else {
			after, err := m.write(tree)
			check(t, err)
			m.accept(after)
		}
	}
	for _, tree := range m.trees {
		m.verify(tree)
		m.drop(tree)
	}
	for _, s := range m.live {
		m.fence(s)
		s.stop()
	}
	if left := m.collect(); left > 0 {
		t.Errorf("%d objects are needed with no tree left", left)
	}
}

func (m *model) join() *server {
	s := m.start(time.Duration(m.random.IntN(600)-300) * time.Second)
	// One Put in 50 fails, before or after it has had its effect.
	var puts atomic.Int64
	s.faults.onPut(func(_ string, put func() error) error {
		switch puts.Add(1) % 100 {
		case 30:
			return errInjected
		case 80:
			return errors.Join(put(), errInjected)
		}
		return put()
	})
	m.live = append(m.live, s)
	return s
}

func (m *model) owner(tree *modelTree) *server { return m.owners[groupOf(tree.Name)] }

func (m *model) handle(tree *modelTree) *lsm.Tree { return must(m.owner(tree).Tree(tree.Name))(m.t) }

func (m *model) key() string { return fmt.Sprintf("k%02d", m.random.IntN(40)) }

// newName is in a new group, or in that of a tree which has no sibling.
func (m *model) newName(beside *modelTree) string {
	m.names++
	if group, sibling := groupOf(beside.Name), groupOf(beside.Name)+"/y"; group != "" && m.trees[sibling] == nil && m.random.IntN(2) == 0 {
		return sibling
	}
	return fmt.Sprintf("g%d/x", m.names)
}

func (m *model) add(s *server, spec lsm.TreeSpec, pairs map[string]string) {
	tree := &modelTree{TreeSpec: spec, pairs: map[string]string{}, past: map[lsm.Version]map[string]string{}}
	for key, value := range pairs {
		if tree.holds(key) {
			tree.pairs[key] = value
		}
	}
	m.trees[spec.Name], m.owners[groupOf(spec.Name)] = tree, s
}

func (tree *modelTree) holds(key string) bool {
	return key >= string(tree.Lower) && (len(tree.Upper) == 0 || key < string(tree.Upper))
}

func (m *model) remove(tree *modelTree) {
	group := groupOf(tree.Name)
	if delete(m.trees, tree.Name); m.trees[group+"/x"] == nil && m.trees[group+"/y"] == nil {
		delete(m.owners, group)
	}
}

func (m *model) create(beside *modelTree) {
	name := m.newName(beside)
	s := m.owners[groupOf(name)]
	if s == nil {
		s = pick(m, m.live)
	}
	m.add(s, s.create(m.t, name, pick(m, []time.Duration{0, 24 * time.Hour})).Spec(), nil)
}

func (m *model) drop(tree *modelTree) {
	check(m.t, m.owner(tree).DropTrees(m.handle(tree)))
	m.remove(tree)
}

func (m *model) split(tree *modelTree) {
	if key := m.key(); tree.holds(key) && key != string(tree.Lower) {
		left, right, err := m.handle(tree).Split([]byte(key), m.newName(&modelTree{}), m.newName(&modelTree{}))
		check(m.t, err)
		m.add(m.owner(tree), left.Spec(), tree.pairs)
		m.add(m.owner(tree), right.Spec(), tree.pairs)
		m.remove(tree)
	}
}

func (m *model) clone(tree *modelTree) {
	copies := must(m.owner(tree).CloneTrees([]*lsm.Tree{m.handle(tree)}, []string{m.newName(tree)}))(m.t)
	m.add(m.owner(tree), copies[0].Spec(), tree.pairs)
}

func (m *model) compact(tree *modelTree) { check(m.t, m.handle(tree).Compact(nil, nil)) }

// outcome is the trees that a commit changes.
type outcome struct {
	pairs   map[*modelTree]map[string]string
	version lsm.Version
}

// write commits to first and to other trees of its server.
func (m *model) write(first *modelTree) (outcome, error) {
	s, after := m.owner(first), outcome{pairs: map[*modelTree]map[string]string{}}
	batch := s.NewBatch()
	const stamp = "<stamp!>"
	for i := range 1 + m.random.IntN(4) {
		tree := m.trees[pick(m, slices.Sorted(maps.Keys(m.trees)))]
		if i == 0 || m.owner(tree) != s {
			tree = first
		}
		if after.pairs[tree] == nil {
			after.pairs[tree] = maps.Clone(tree.pairs)
		}
		key, value := m.key(), strings.Repeat(fmt.Sprint(m.random.IntN(1000), ","), pick(m, []int{1, 1, 2, 100, 100, 20000}))
		if !tree.holds(key) {
			key = string(tree.Lower)
		}
		switch pairs, handle := after.pairs[tree], m.handle(tree); m.random.IntN(12) {
		case 0:
			batch.DeleteIn(handle, []byte(key))
			delete(pairs, key)
		case 1:
			end := max(key, m.key())
			batch.DeleteRangeIn(handle, []byte(key), []byte(end))
			maps.DeleteFunc(pairs, func(k, _ string) bool { return k >= key && k < end })
		case 2, 3, 4:
			batch.MergeIn(handle, []byte(key), []byte("+1"))
			pairs[key] += "+1"
		case 5:
			batch.SetStampedIn(handle, []byte(key), []byte(stamp), 0)
			pairs[key] = stamp
		default:
			batch.SetIn(handle, []byte(key), []byte(value))
			pairs[key] = value
		}
	}
	var err error
	after.version, err = batch.CommitWith(m.t.Context(), pick(m, []lsm.Durability{lsm.Synced, lsm.Unsynced}))
	for _, pairs := range after.pairs {
		for key, value := range pairs {
			pairs[key] = strings.Replace(value, stamp, string(binary.BigEndian.AppendUint64(nil, uint64(after.version))), 1)
		}
	}
	return after, err
}

func (m *model) accept(after outcome) {
	for tree, pairs := range after.pairs {
		if after.version <= tree.seen {
			m.t.Fatalf("%s has a commit at %d after it was seen at %d", tree.Name, after.version, tree.seen)
		}
		if tree.pairs, tree.seen = pairs, after.version; tree.History > 0 {
			tree.past[after.version] = pairs
		}
	}
}

func (m *model) readAtNow(tree *modelTree) {
	s := m.owner(tree)
	// The latest version that the server's clock allows, to within a second.
	for version := lsm.VersionAt(time.Now().Add(400 * time.Second)); ; version -= lsm.Version(time.Second) {
		if snapshot, err := s.SnapshotAt(version); !errors.Is(err, lsm.ErrInvalid) {
			check(m.t, must(snapshot, err)(m.t).Close())
			tree.seen = max(tree.seen, s.Version())
			return
		}
	}
}

func (m *model) verify(tree *modelTree) {
	m.t.Helper()
	m.compare(tree, tree.pairs, m.handle(tree).NewIter(lsm.IterOptions{}))
	if len(tree.past) > 0 {
		version := pick(m, slices.Sorted(maps.Keys(tree.past)))
		snapshot := must(m.owner(tree).SnapshotAt(version))(m.t)
		m.compare(tree, tree.past[version], snapshot.NewIter(m.handle(tree), lsm.IterOptions{}))
	}
}

func (m *model) compare(tree *modelTree, want map[string]string, it *lsm.Iter) {
	m.t.Helper()
	if got := contents(m.t, it); !maps.Equal(got, want) {
		m.t.Fatalf("%s holds\n%.12q\nwant\n%.12q", tree.Name, got, want)
	}
}

func (m *model) moveGroup(tree *modelTree) {
	from, to, old := m.owner(tree), pick(m, m.live), m.handle(tree)
	open := old.NewIter(lsm.IterOptions{})
	tree.seen = max(tree.seen, from.Version())
	m.move(from, to, groupOf(tree.Name))
	m.owners[groupOf(tree.Name)] = to
	wantError(m.t, old.Delete(tree.Lower), lsm.ErrDetached)
	wantError(m.t, old.NewIter(lsm.IterOptions{}).Close(), lsm.ErrDetached)
	m.compare(tree, tree.pairs, open)
	m.verify(tree)
}

func (m *model) refusedMove(tree *modelTree) {
	s := m.owner(tree)
	check(m.t, errors.Join(s.Flush(), s.WaitIdle(m.t.Context())))
	s.refuses.Store(true)
	wantError(m.t, s.Detach(groupOf(tree.Name)), errInjected)
	m.verify(tree)
}

func (m *model) failOver(tree *modelTree) {
	dead := m.owner(tree)
	tree.seen = max(tree.seen, dead.Version())
	tail := m.fence(dead)
	if _, err := m.write(tree); !errors.Is(err, errFenced) || !dead.stopped.Load() {
		m.t.Fatalf("a commit after the lease gave %v", err)
	}
	m.takeOver(dead, tail)
	for _, tree := range m.trees {
		m.verify(tree)
	}
}

// dieInCommit ends the lease just after a segment has been stored. The commit
// fails, and all of it is replayed.
func (m *model) dieInCommit(tree *modelTree) {
	dead := m.owner(tree)
	dead.faults.onPut(func(key string, put func() error) error {
		m.mu.Lock()
		dead.fenced = dead.fenced || strings.HasPrefix(key, string(store.LogObject))
		m.mu.Unlock()
		return put()
	})
	batch := dead.NewBatch()
	batch.MergeIn(m.handle(tree), tree.Lower, []byte("+unknown"))
	wantError(m.t, batch.Commit(), errFenced)
	m.compare(tree, tree.pairs, m.handle(tree).NewIter(lsm.IterOptions{}))
	m.takeOver(dead, m.fence(dead))
	tree.pairs = maps.Clone(tree.pairs)
	tree.pairs[string(tree.Lower)] += "+unknown"
	m.verify(tree)
}

func (m *model) takeOver(dead *server, tail *lsm.Tail) {
	m.live = slices.DeleteFunc(m.live, func(s *server) bool { return s == dead })
	m.join()
	shares := map[*server][]string{}
	for _, group := range slices.Sorted(maps.Keys(m.owners)) {
		if m.owners[group] == dead {
			m.owners[group] = pick(m, m.live)
			shares[m.owners[group]] = append(shares[m.owners[group]], group)
		}
	}
	for _, s := range m.live {
		if groups := shares[s]; groups != nil {
			if m.random.IntN(4) == 0 {
				check(m.t, s.WaitIdle(m.t.Context()))
				s.refuses.Store(true)
				wantError(m.t, s.Attach(m.stored(groups...), tail), errInjected)
			}
			check(m.t, s.Attach(m.stored(groups...), tail))
		}
	}
	dead.stop()
}

// collectGarbage runs beside flushes and compactions, which only the floor protects.
func (m *model) collectGarbage(tree *modelTree) {
	m.collect()
	m.damageCache(tree)
}

// damageCache changes, shortens or removes every chunk of a server.
func (m *model) damageCache(tree *modelTree) {
	s := m.owner(tree)
	check(m.t, s.WaitIdle(m.t.Context()))
	for _, path := range must(filepath.Glob(filepath.Join(s.cacheDir, "*.chunk")))(m.t) {
		data, err := os.ReadFile(path)
		if err != nil || len(data) == 0 {
			continue
		}
		switch at := m.random.IntN(len(data)); m.random.IntN(4) {
		case 0:
			data[at] ^= 1
		case 1:
			data = data[:at]
		case 2:
			clear(data)
		case 3:
			_ = os.Remove(path)
			continue
		}
		check(m.t, os.WriteFile(path, data, 0o600))
	}
	m.verify(tree)
}
