//go:build !rocksdb

package store

var openRocksDB func(string, Options) (Store, error)
