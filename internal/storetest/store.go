// Package storetest gives tests a store that remembers what it should hold, and
// a small sample with every feature of the formats.
package storetest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stele/stele/internal/lsmtest"
	"github.com/stele/stele/internal/vfs"
	"github.com/stele/stele/lsm"
)

// Contents is values by key, by the name of their tree.
type Contents map[string]map[string]string

// Clone returns a copy that later writes leave alone.
func (c Contents) Clone() Contents {
	clone := Contents{}
	for name, tree := range c {
		clone[name] = maps.Clone(tree)
	}
	return clone
}

// Diff describes the first way in which got differs from c, or is empty.
func (c Contents) Diff(got Contents) string {
	names := slices.Sorted(maps.Keys(c))
	if gotNames := slices.Sorted(maps.Keys(got)); !slices.Equal(gotNames, names) {
		return fmt.Sprintf("the trees are %q, want %q", gotNames, names)
	}
	for _, name := range names {
		if keys := DifferingKeys(c[name], got[name]); len(keys) > 0 {
			value, found := got[name][keys[0]]
			want, exists := c[name][keys[0]]
			return fmt.Sprintf("tree %q, key %.64q: got %.64q (%t), want %.64q (%t)", name, keys[0], value, found, want, exists)
		}
	}
	return ""
}

// DifferingKeys returns, in order, the keys on which two trees disagree.
func DifferingKeys(a, b map[string]string) (keys []string) {
	for key, value := range a {
		if other, found := b[key]; !found || other != value {
			keys = append(keys, key)
		}
	}
	for key := range b {
		if _, found := a[key]; !found {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// Read scans every tree of db.
func Read(db *lsm.DB) (Contents, error) {
	contents := Contents{}
	for _, tree := range append(db.Trees(), db.DefaultTree()) {
		values := map[string]string{}
		for pair, err := range tree.All(lsm.IterOptions{}) {
			if err != nil {
				return nil, err
			}
			values[string(pair.Key)] = string(pair.Value)
		}
		contents[tree.Name()] = values
	}
	return contents, nil
}

// ReadDirectory scans the store in dir without changing it.
func ReadDirectory(disk vfs.FS, dir string) (Contents, error) {
	opts := Options(disk)
	opts.ReadOnly = true
	db, err := lsm.Open(dir, opts)
	if err != nil {
		return nil, err
	}
	contents, err := Read(db)
	return contents, errors.Join(err, db.Close())
}

// Clock is a time that moves a microsecond each time it is read, and when told to.
type Clock struct{ elapsed atomic.Int64 }

// Now returns the time.
func (c *Clock) Now() time.Time {
	return time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(c.elapsed.Add(1000)))
}

// Step moves the time either way.
func (c *Clock) Step(by time.Duration) { c.elapsed.Add(int64(by)) }

// LargeValueSize is that of Options.
const LargeValueSize = 100

// Options make a store on disk whose files are small and whose I/O is repeatable.
func Options(disk vfs.FS) lsm.Options {
	return lsm.Options{
		FS: disk, Clock: new(Clock).Now, InlineMaintenance: true, Kinds: lsmtest.Kinds(), Logger: slog.New(slog.DiscardHandler),
		CacheSize: 256 << 10, MemtableSize: 256 << 10, BlockSize: 256, LargeValueSize: LargeValueSize, BufferedWrites: true,
	}
}

// Store is a DB whose Put, Append, Remove and changes of trees also act on Want.
// They name trees, the default one by "", and end the test if they fail.
type Store struct {
	*lsm.DB
	Want Contents

	t    testing.TB
	dir  string
	opts lsm.Options
}

// Create makes a new store, which is closed when the test ends.
func Create(t testing.TB, dir string, opts lsm.Options) *Store {
	t.Helper()
	s := &Store{Want: Contents{"": {}}, t: t, dir: dir}
	s.Open(opts)
	t.Cleanup(func() { _ = s.Close() }) // the test may have closed or crashed it
	return s
}

// Open replaces the DB, which must have been closed or crashed.
func (s *Store) Open(opts lsm.Options) {
	s.t.Helper()
	db, err := lsm.Open(s.dir, opts)
	s.Must(err)
	s.DB, s.opts = db, opts
}

// Reopen closes and opens the store.
func (s *Store) Reopen() {
	s.t.Helper()
	s.Must(s.Close())
	s.Open(s.opts)
}

// Must ends the test on an error.
func (s *Store) Must(err error) {
	if err != nil {
		s.t.Helper()
		s.t.Fatal(err)
	}
}

// Settle flushes and waits for the compactions that are due.
func (s *Store) Settle() {
	s.t.Helper()
	s.Must(s.Flush())
	s.Must(s.WaitIdle(context.Background()))
}

// Named returns a tree.
func (s *Store) Named(name string) *lsm.Tree {
	s.t.Helper()
	tree, err := s.Tree(name)
	s.Must(err)
	return tree
}

// Add creates trees.
func (s *Store) Add(specs ...lsm.TreeSpec) {
	s.t.Helper()
	_, err := s.CreateTrees(specs...)
	s.Must(err)
	for _, spec := range specs {
		s.Want[spec.Name] = map[string]string{}
	}
}

// Put sets a key.
func (s *Store) Put(tree, key, value string) {
	s.t.Helper()
	s.Must(s.Named(tree).Set([]byte(key), []byte(value)))
	s.Want[tree][key] = value
}

// Append merges into a key.
func (s *Store) Append(tree, key, value string) {
	s.t.Helper()
	s.Must(s.Named(tree).Merge([]byte(key), []byte(value)))
	s.Want[tree][key] += value
}

// Remove deletes a key.
func (s *Store) Remove(tree, key string) {
	s.t.Helper()
	s.Must(s.Named(tree).Delete([]byte(key)))
	delete(s.Want[tree], key)
}

// RemoveRange deletes [start, end).
func (s *Store) RemoveRange(tree, start, end string) {
	s.t.Helper()
	s.Must(s.Named(tree).DeleteRange([]byte(start), []byte(end)))
	maps.DeleteFunc(s.Want[tree], func(key, _ string) bool { return start <= key && key < end })
}

// Split cuts a tree in two.
func (s *Store) Split(tree, at, left, right string) {
	s.t.Helper()
	_, _, err := s.Named(tree).Split([]byte(at), left, right)
	s.Must(err)
	whole := s.Want[tree]
	delete(s.Want, tree)
	s.Want[left], s.Want[right] = maps.Clone(whole), whole
	maps.DeleteFunc(s.Want[left], func(key, _ string) bool { return key >= at })
	maps.DeleteFunc(s.Want[right], func(key, _ string) bool { return key < at })
}

// Copy clones a tree.
func (s *Store) Copy(tree, name string) {
	s.t.Helper()
	_, err := s.CloneTrees([]*lsm.Tree{s.Named(tree)}, []string{name})
	s.Must(err)
	s.Want[name] = maps.Clone(s.Want[tree])
}

// Drop removes a tree.
func (s *Store) Drop(tree string) {
	s.t.Helper()
	s.Must(s.DropTrees(s.Named(tree)))
	delete(s.Want, tree)
}

// Verify requires the store to hold Want.
func (s *Store) Verify() {
	s.t.Helper()
	s.Must(CheckReads(s.DB, nil, s.Want))
}

// ErrWrongAnswer marks a read that succeeded and was wrong.
var ErrWrongAnswer = errors.New("wrong answer")

// CheckReads reads want at a snapshot, or now if that is nil: key by key, and by
// scans both ways. It goes on after a failure, and returns them all.
func CheckReads(db *lsm.DB, at *lsm.Snapshot, want Contents) (err error) {
	if at == nil {
		at = db.NewSnapshot()
		defer func() { err = errors.Join(err, at.Close()) }()
	}
	for name, values := range want {
		tree, treeErr := db.Tree(name)
		if treeErr != nil {
			return fmt.Errorf("%w: %w", ErrWrongAnswer, treeErr)
		}
		keys := slices.Sorted(maps.Keys(values))
		for _, key := range keys {
			value, getErr := at.Get(tree, []byte(key))
			if errors.Is(getErr, lsm.ErrNotFound) || getErr == nil && string(value) != values[key] {
				getErr = fmt.Errorf("%w: tree %q, key %.64q: got %.64q, want %.64q", ErrWrongAnswer, name, key, value, values[key])
			}
			if getErr != nil {
				err = errors.Join(err, getErr)
			}
		}
		err = errors.Join(err, checkScan(at.NewIter(tree, lsm.IterOptions{}), false, keys, values))
		slices.Reverse(keys)
		err = errors.Join(err, checkScan(at.NewIter(tree, lsm.IterOptions{}), true, keys, values))
	}
	return err
}

func checkScan(it *lsm.Iter, backward bool, keys []string, values map[string]string) error {
	scan := it.All()
	if backward {
		scan = it.Backward()
	}
	for key, value := range scan {
		if len(keys) == 0 || string(key) != keys[0] || string(value) != values[keys[0]] {
			wrong := fmt.Errorf("%w: a scan met %.64q = %.64q, and wanted %.64q", ErrWrongAnswer, key, value, keys[:min(len(keys), 1)])
			return errors.Join(wrong, it.Close())
		}
		keys = keys[1:]
	}
	if err := it.Close(); err != nil || len(keys) == 0 {
		return err
	}
	return fmt.Errorf("%w: a scan ended before %.64q", ErrWrongAnswer, keys[0])
}
