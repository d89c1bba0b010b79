package store

import (
	"bytes"
	"errors"
	"slices"

	"github.com/dgraph-io/badger/v4"
)

type badgerStore struct{ db *badger.DB }

func badgerOpener(separateValues bool) func(string, Options) (Store, error) {
	threshold := int64(64 << 10)
	if separateValues {
		threshold = LargeValueSize
	}
	return func(dir string, o Options) (Store, error) { return openBadger(dir, o, threshold) }
}

func openBadger(dir string, o Options, valueThreshold int64) (Store, error) {
	// The defaults give snappy, filters with 1% false positives, and indexes outside the cache.
	db, err := badger.Open(badger.DefaultOptions(dir).
		WithBlockCacheSize(o.Cache).
		WithMemTableSize(o.Memtable).
		WithNumMemtables(2).
		WithBaseLevelSize(4 * o.Memtable).
		WithBaseTableSize(o.Memtable / 4).
		WithNumCompactors(2).
		WithValueThreshold(valueThreshold).
		WithValueLogFileSize(4 * o.Memtable).
		WithSyncWrites(o.Sync).
		WithDetectConflicts(false).
		WithMetricsEnabled(false).
		WithLoggingLevel(badger.ERROR))
	if err != nil {
		return nil, err
	}
	return badgerStore{db}, nil
}

func (s badgerStore) Put(key, value []byte) error {
	return s.db.Update(func(txn *badger.Txn) error { return txn.Set(key, value) })
}

func (s badgerStore) PutBatch(keys, values [][]byte) error {
	return s.db.Update(func(txn *badger.Txn) error {
		for i, key := range keys {
			if err := txn.Set(key, values[i]); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s badgerStore) Get(dst, key []byte) ([]byte, bool, error) {
	txn := s.db.NewTransaction(false)
	defer txn.Discard()
	item, err := txn.Get(key)
	if errors.Is(err, badger.ErrKeyNotFound) {
		return nil, false, nil
	}
	if err != nil {
		return nil, false, err
	}
	err = item.Value(func(value []byte) error {
		dst = append(dst, value...)
		return nil
	})
	return dst, true, err
}

func (s badgerStore) Delete(key []byte) error {
	return s.db.Update(func(txn *badger.Txn) error { return txn.Delete(key) })
}

// DeleteRange goes key by key: Badger drops only whole prefixes, and stops all writes to do so.
func (s badgerStore) DeleteRange(start, end []byte) error {
	txn, deletes := s.db.NewTransaction(false), s.db.NewWriteBatch()
	defer txn.Discard()
	defer deletes.Cancel()
	it := txn.NewIterator(badger.IteratorOptions{PrefetchValues: false})
	defer it.Close()
	for it.Seek(start); it.Valid() && bytes.Compare(it.Item().Key(), end) < 0; it.Next() {
		if err := deletes.Delete(it.Item().KeyCopy(nil)); err != nil {
			return err
		}
	}
	return deletes.Flush()
}

func (s badgerStore) Scan(from []byte, limit int, visit func(key, value []byte)) error {
	return s.scan(false, from, limit, visit)
}

func (s badgerStore) ScanBack(before []byte, limit int, visit func(key, value []byte)) error {
	return s.scan(true, before, limit, visit)
}

func (s badgerStore) scan(reverse bool, from []byte, limit int, visit func(key, value []byte)) error {
	txn := s.db.NewTransaction(false)
	defer txn.Discard()
	// Prefetching starts a goroutine for each value, which only pays on a cold disk.
	it := txn.NewIterator(badger.IteratorOptions{PrefetchValues: false, Reverse: reverse})
	defer it.Close()
	visitValue := func(value []byte) error {
		visit(it.Item().Key(), value)
		return nil
	}
	for it.Seek(from); it.Valid(); it.Next() {
		if err := it.Item().Value(visitValue); err != nil {
			return err
		}
		if limit--; limit == 0 {
			break
		}
	}
	return nil
}

func (s badgerStore) Compact() error {
	err := s.db.Flatten(2)
	for err == nil {
		err = s.db.RunValueLogGC(0.1)
	}
	if errors.Is(err, badger.ErrNoRewrite) {
		return nil
	}
	return err
}

// Settle closes the DB, which is Badger's only way to flush. A second Close does nothing.
func (s badgerStore) Settle() error {
	due := func(l badger.LevelInfo) bool { return l.Adjusted >= 1 || l.Level == 0 && l.Score >= 1 }
	if err := waitIdle(func() bool { return !slices.ContainsFunc(s.db.Levels(), due) }); err != nil {
		return err
	}
	return s.db.Close()
}

func (s badgerStore) Close() error { return s.db.Close() }
