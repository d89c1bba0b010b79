package store

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/sstable"
)

type pebbleStore struct {
	db    *pebble.DB
	write *pebble.WriteOptions
}

type errorsOnly struct{ pebble.Logger }

func (errorsOnly) Infof(string, ...any) {}

func pebbleOpener(separateValues bool) func(string, Options) (Store, error) {
	return func(dir string, o Options) (Store, error) {
		// Pebble charges its memtables to the cache, so the cache grows by what they take.
		memtables := 2 * o.Memtable
		if o.Reading {
			memtables = 512 << 10
		}
		options := &pebble.Options{
			FormatMajorVersion:          pebble.FormatNewest,
			CacheSize:                   o.Cache + memtables,
			MemTableSize:                uint64(o.Memtable),
			MemTableStopWritesThreshold: 2,
			L0StopWritesThreshold:       36,
			LBaseMaxBytes:               4 * o.Memtable,
			CompactionConcurrencyRange:  func() (int, int) { return 1, 2 },
			Logger:                      errorsOnly{pebble.DefaultLogger},
		}
		options.TargetFileSizes[0] = o.Memtable / 4
		for i := range options.Levels {
			options.Levels[i].FilterPolicy = bloom.FilterPolicy(filterBitsPerKey)
			options.Levels[i].Compression = func() *sstable.CompressionProfile { return sstable.SnappyCompression }
			options.Levels[i].IndexBlockSize = 256 << 10
		}
		options.Experimental.EnableColumnarBlocks = func() bool { return true }
		options.Experimental.ValueSeparationPolicy = func() pebble.ValueSeparationPolicy {
			return pebble.ValueSeparationPolicy{
				Enabled:               separateValues,
				MinimumSize:           LargeValueSize,
				MaxBlobReferenceDepth: 10,
				RewriteMinimumAge:     time.Second,
				TargetGarbageRatio:    0.2,
			}
		}
		db, err := pebble.Open(dir, options)
		if err != nil {
			return nil, err
		}
		return pebbleStore{db, &pebble.WriteOptions{Sync: o.Sync}}, nil
	}
}

func (s pebbleStore) Put(key, value []byte) error { return s.db.Set(key, value, s.write) }

func (s pebbleStore) PutBatch(keys, values [][]byte) error {
	batch := s.db.NewBatch()
	for i, key := range keys {
		if err := batch.Set(key, values[i], nil); err != nil {
			return err
		}
	}
	return errors.Join(batch.Commit(s.write), batch.Close())
}

func (s pebbleStore) Get(dst, key []byte) ([]byte, bool, error) {
	value, closer, err := s.db.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, false, nil
	}
	if err != nil {
		return nil, false, err
	}
	dst = append(dst, value...)
	return dst, true, closer.Close()
}

func (s pebbleStore) Scan(from []byte, limit int, visit func(key, value []byte)) error {
	it, err := s.db.NewIter(nil)
	if err != nil {
		return err
	}
	for ok := it.SeekGE(from); ok; ok = it.Next() {
		visit(it.Key(), it.Value())
		if limit--; limit == 0 {
			break
		}
	}
	return it.Close()
}

func (s pebbleStore) ScanBack(before []byte, limit int, visit func(key, value []byte)) error {
	it, err := s.db.NewIter(nil)
	if err != nil {
		return err
	}
	for ok := it.SeekLT(before); ok; ok = it.Prev() {
		visit(it.Key(), it.Value())
		if limit--; limit == 0 {
			break
		}
	}
	return it.Close()
}

func (s pebbleStore) Delete(key []byte) error { return s.db.Delete(key, s.write) }

func (s pebbleStore) DeleteRange(start, end []byte) error {
	return s.db.DeleteRange(start, end, s.write)
}

func (s pebbleStore) Compact() error {
	return s.db.Compact(context.Background(), []byte{0}, bytes.Repeat([]byte{0xff}, 128), true)
}

func (s pebbleStore) Settle() error {
	if err := s.db.Flush(); err != nil {
		return err
	}
	return waitIdle(func() bool { return s.db.Metrics().Compact.NumInProgress == 0 })
}

func (s pebbleStore) Close() error { return s.db.Close() }
