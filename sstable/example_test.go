package sstable_test

import (
	"bytes"
	"fmt"
	"log"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/cache"
	"github.com/stele/stele/sstable"
)

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	var file bytes.Buffer
	var w sstable.Writer
	w.Reset(&file, sstable.WriterOptions{Codec: sstable.S2, BlockSize: 4 << 10})
	for _, e := range []base.Entry{
		{Key: []byte("apple"), Value: []byte("red"), Version: 1},
		{Key: []byte("lime"), Value: []byte("yellow"), Version: 3},
		{Key: []byte("lime"), Value: []byte("green"), Version: 2},
	} {
		must(w.Add(sstable.Present, &e))
	}
	size, err := w.Finish(nil)
	must(err)

	blocks := cache.New(1 << 20)
	defer blocks.Close()
	table, err := sstable.Open(sstable.File{Data: bytes.NewReader(file.Bytes()), Name: "fruit", Size: size, Cache: blocks})
	must(err)
	var it sstable.Iter
	defer it.Close()
	it.Open(table, sstable.Present)
	for ok := it.SeekGE([]byte("b")); ok; ok = it.Older() {
		fmt.Printf("%s is %s at version %d\n", it.Key, it.Value, it.Version)
	}
	must(it.Err())
	// Output:
	// lime is yellow at version 3
	// lime is green at version 2
}
