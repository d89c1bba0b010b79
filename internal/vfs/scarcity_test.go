package vfs

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
)

func TestOnlyAMissAfterAnEvictionMeansScarcity(t *testing.T) {
	defer scarcity.Store(0)
	var m mappedFile
	cached := map[int64]bool{}
	read := func(offset int64) bool {
		m.sample(offset, func(offset int64) bool { return cached[offset] })()
		cached[offset] = true
		return scarcity.Load() > 0
	}
	if read(1) || read(2) {
		t.Fatal("first reads count as scarcity")
	}
	if delete(cached, 1); read(2) {
		t.Fatal("an eviction counts while reads still hit")
	}
	if !read(3) {
		t.Fatal("a miss after an eviction does not count")
	}
	for i := range scarcityMemory {
		if isScarce := read(3); isScarce != (i < scarcityMemory-1) {
			t.Fatalf("after %d hits, scarce is %t", i+1, isScarce)
		}
	}
}

func TestMappedReadsAreTheSameWhenTheCacheIsScarce(t *testing.T) {
	defer scarcity.Store(0)
	path, text := filepath.Join(t.TempDir(), "file"), bytes.Repeat([]byte("0123456789"), 2000)
	if err := os.WriteFile(path, text, 0o600); err != nil {
		t.Fatal(err)
	}
	file, err := OS{}.Open(path, Mapped)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	for _, level := range []int32{0, scarcityMemory} {
		scarcity.Store(level)
		for offset := range len(text) + 1 {
			got := make([]byte, 7)
			n, err := file.ReadAt(got, int64(offset))
			if want := text[offset:min(offset+7, len(text))]; !bytes.Equal(got[:n], want) || errors.Is(err, io.EOF) != (len(want) < 7) {
				t.Fatalf("scarcity %d, offset %d: got %q, %v", level, offset, got[:n], err)
			}
		}
	}
}
