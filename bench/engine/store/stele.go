package store

import (
	"context"
	"errors"
	"strconv"

	"github.com/stele/stele/lsm"
)

type steleStore struct{ db *lsm.DB }

func openStele(dir string, o Options) (Store, error) {
	db, err := lsm.Open(dir, lsm.Options{
		CacheSize:    o.Cache,
		MemtableSize: o.Memtable,
		NoSync:       !o.Sync,
		DirectReads:  o.DirectReads,
	})
	if err != nil {
		return nil, err
	}
	if o.Trees == 0 {
		return steleStore{db}, nil
	}
	trees := db.Trees()
	if len(trees) == 0 {
		specs := make([]lsm.TreeSpec, o.Trees)
		for i := range specs {
			specs[i].Name = strconv.Itoa(i)
		}
		if _, err := db.CreateTrees(specs...); err != nil {
			return nil, errors.Join(err, db.Close())
		}
		trees = db.Trees()
	}
	return steleForest{steleStore{db}, trees}, nil
}

func (s steleStore) Put(key, value []byte) error { return s.db.Set(key, value) }

func (s steleStore) PutBatch(keys, values [][]byte) error {
	batch := s.db.NewBatch()
	for i, key := range keys {
		batch.Set(key, values[i])
	}
	return batch.Commit()
}

func (s steleStore) Get(dst, key []byte) ([]byte, bool, error) {
	return steleAnswer(s.db.AppendGet(dst, key))
}

func steleAnswer(value []byte, err error) ([]byte, bool, error) {
	if errors.Is(err, lsm.ErrNotFound) {
		return nil, false, nil
	}
	return value, err == nil, err
}

func (s steleStore) Scan(from []byte, limit int, visit func(key, value []byte)) error {
	it := s.db.NewIter(lsm.IterOptions{})
	for ok := it.SeekGE(from); ok; ok = it.Next() {
		visit(it.Key(), it.Value())
		if limit--; limit == 0 {
			break
		}
	}
	return it.Close()
}

func (s steleStore) ScanBack(before []byte, limit int, visit func(key, value []byte)) error {
	it := s.db.NewIter(lsm.IterOptions{})
	for ok := it.SeekLT(before); ok; ok = it.Prev() {
		visit(it.Key(), it.Value())
		if limit--; limit == 0 {
			break
		}
	}
	return it.Close()
}

func (s steleStore) Delete(key []byte) error { return s.db.Delete(key) }

func (s steleStore) DeleteRange(start, end []byte) error { return s.db.DeleteRange(start, end) }

func (s steleStore) Compact() error { return s.db.Compact(nil, nil) }

func (s steleStore) Settle() error {
	if err := s.db.Flush(); err != nil {
		return err
	}
	return s.db.WaitIdle(context.Background())
}

func (s steleStore) Close() error { return s.db.Close() }

// steleForest spreads keys over trees by their last byte, which is random in every shape.
type steleForest struct {
	steleStore
	trees []*lsm.Tree
}

func (s steleForest) tree(key []byte) *lsm.Tree {
	return s.trees[int(key[len(key)-1])*len(s.trees)/256]
}

func (s steleForest) Put(key, value []byte) error { return s.tree(key).Set(key, value) }

func (s steleForest) PutBatch(keys, values [][]byte) error {
	batch := s.db.NewBatch()
	for i, key := range keys {
		batch.SetIn(s.tree(key), key, values[i])
	}
	return batch.Commit()
}

func (s steleForest) Get(dst, key []byte) ([]byte, bool, error) {
	return steleAnswer(s.tree(key).AppendGet(dst, key))
}
