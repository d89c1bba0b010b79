package sstable

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/cache"
	"github.com/stele/stele/internal/itertest"
	"github.com/stele/stele/internal/seeded"
)

const testSeed = 7

type sections [SectionCount][]base.Entry

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newCache(t *testing.T, size int64) *cache.Cache {
	c := cache.New(size)
	t.Cleanup(c.Close)
	return c
}

func fileOf(data []byte, c *cache.Cache) File {
	return File{Data: bytes.NewReader(data), Name: "file", Size: int64(len(data)), Seed: testSeed, Cache: c}
}

// write takes the sections in turns, as a compaction does.
func write(w *Writer, all sections, codec Codec, blockSize int) []byte {
	var out bytes.Buffer
	w.Reset(&out, WriterOptions{Seed: testSeed, Codec: codec, BlockSize: blockSize})
	for i := range max(len(all[Present]), len(all[History]), len(all[Ranges])) {
		for section, entries := range all {
			if i < len(entries) {
				must(0, w.Add(Section(section), &entries[i]))
				w.AddHash(Hash(entries[i].Key))
			}
		}
	}
	must(w.Finish([]byte("properties")))
	return out.Bytes()
}

func someValue(rng *rand.Rand, size int) []byte {
	return bytes.Repeat(seeded.Bytes(rng, size/2+1), 2)[:size]
}

func someEntries(rng *rand.Rand, someKey func() []byte, count int) []base.Entry {
	entries := make([]base.Entry, count)
	version, step, size := base.Version(0), seeded.Pick[uint64](rng, 1, 300, 1<<50), seeded.Pick(rng, 1, 30, 300)
	for i := range entries {
		version += base.Version(rng.Uint64N(step))
		value := someValue(rng, rng.IntN(size)+rng.IntN(1000)/999*70_000)
		entries[i] = base.Entry{Key: someKey(), Value: value, Version: version, Kind: base.Kind(rng.IntN(4))}
	}
	return itertest.Sorted(entries)
}

func checkFind(t *testing.T, it *Iter, sorted []base.Entry, key []byte) {
	place, exists := itertest.Search(sorted, key)
	for ok := it.Find(key); ok || exists; ok = it.Older() {
		if ok != exists || !bytes.Equal(it.Value, sorted[place].Value) || it.Version != sorted[place].Version || it.Kind != sorted[place].Kind {
			t.Fatalf("Find(%q) disagrees at entry %d: %v", key, place, it.Err())
		}
		place++
		exists = place < len(sorted) && bytes.Equal(sorted[place].Key, key)
	}
}

func TestTablesAgreeWithSortedSlices(t *testing.T) {
	var w Writer // reused, like the iterator
	var it Iter
	seeded.Run(t, 30, func(t *testing.T, rng *rand.Rand) {
		defer it.Close()
		someKey := itertest.Keys(rng)
		var all sections
		for i := range all {
			all[i] = someEntries(rng, someKey, seeded.Pick(rng, 0, 1, 40, 1500))
		}
		data := write(&w, all, Codec(rng.IntN(3)), seeded.Pick(rng, 1, 100, 500, 4096, MaxBlockSize))
		file := fileOf(data, newCache(t, seeded.Pick[int64](rng, 0, 1<<20)))
		file.ReadAhead = seeded.Pick[int64](rng, 0, 64<<10)
		r := must(Open(file))
		for section, sorted := range all {
			it.Open(r, Section(section))
			it.OnePass = rng.IntN(4) == 0
			itertest.Check(t, rng, &it, it.Current(), sorted, someKey)
			for i := range 2 * min(len(sorted), 100) {
				it.Open(r, Section(section))
				checkFind(t, &it, sorted, someKey())
				it.Open(r, Section(section))
				checkFind(t, &it, sorted, sorted[i*7919%100%len(sorted)].Key)
			}
			for _, e := range sorted {
				if !must(r.MayContain(Hash(e.Key))) {
					t.Fatalf("the filter lacks %q", e.Key)
				}
			}
			if r.Stats(Section(section)).Entries != int64(len(sorted)) || it.Err() != nil || string(r.Properties) != "properties" {
				t.Errorf("%+v, %v", r.Stats(Section(section)), it.Err())
			}
		}
	})
}

func numbered(count int, value string) (all sections) {
	for i := range count {
		all[Present] = append(all[Present], base.Entry{Key: fmt.Appendf(nil, "%06d", i), Value: []byte(value)})
	}
	return all
}

func TestTheFilterRulesOutMostAbsentKeys(t *testing.T) {
	const count = 50_000
	r := must(Open(fileOf(write(&Writer{}, numbered(count, ""), S2, 4096), newCache(t, 1<<20))))
	passed := 0
	for i := range count {
		if must(r.MayContain(Hash(fmt.Append(nil, "absent", i)))) {
			passed++
		}
	}
	if passed > count*15/1000 {
		t.Errorf("%d of %d absent keys pass", passed, count)
	}
}

func TestTablesOfOneNameShareACacheAndKeepTheirOwnBytes(t *testing.T) {
	shared, values := newCache(t, 32<<10), []string{"first", "other"}
	var readers []*Reader
	for _, value := range values {
		readers = append(readers, must(Open(fileOf(write(&Writer{}, numbered(20_000, value), Raw, 1024), shared))))
	}
	var it Iter
	for i := range 3000 {
		it.Open(readers[i%2], Present)
		if !it.Find(fmt.Appendf(nil, "%06d", i/2%50*400)) || string(it.Value) != values[i%2] {
			t.Fatalf("table %d gave %q", i%2, it.Value)
		}
		it.Close()
	}
}

func TestTheWriterRefusesDisorder(t *testing.T) {
	for _, second := range []base.Entry{{Key: []byte("a")}, {Key: []byte("b")}, {Key: []byte("ba")}, {Key: []byte("bb"), Version: 6}} {
		var w Writer
		w.Reset(&bytes.Buffer{}, WriterOptions{BlockSize: 4096})
		must(0, w.Add(Present, &base.Entry{Key: []byte("bb"), Version: 5}))
		if err := w.Add(Present, &second); !errors.Is(err, base.ErrInvalid) {
			t.Errorf("%q @%d: %v", second.Key, second.Version, err)
		}
	}
}

// readAll touches every byte of a table, and goes on past damage.
func readAll(file File) (keys []string, err error) {
	r, err := Open(file)
	if err != nil {
		return nil, err
	}
	var it Iter
	defer it.Close()
	for from := []byte(nil); ; from = base.Successor(it.DamagedThrough()) {
		it.Open(r, Present)
		for ok := it.SeekGE(from); ok; ok = it.Next() {
			_, filterErr := r.MayContain(Hash(it.Key))
			keys, err = append(keys, string(it.Key)), errors.Join(err, filterErr)
		}
		if err = errors.Join(err, it.Err()); it.Err() == nil {
			return keys, err
		}
	}
}

func TestEveryByteOfATableIsChecked(t *testing.T) {
	data, c := write(&Writer{}, numbered(150, "value"), S2, 128), newCache(t, 1<<20)
	all := must(readAll(fileOf(data, c)))
	dataSize := must(Open(fileOf(data, c))).DataSize()
	for at := range data {
		damaged := bytes.Clone(data)
		damaged[at] ^= 1 << (at % 8)
		keys, err := readAll(fileOf(damaged, c))
		corrupt, ok := errors.AsType[*base.CorruptError](err)
		if !ok || corrupt.File != "file" || corrupt.Offset > int64(at) || corrupt.Offset < int64(at)-400 {
			t.Fatalf("a flip at %d gave %v", at, err)
		}
		invented := slices.ContainsFunc(keys, func(key string) bool { _, found := slices.BinarySearch(all, key); return !found })
		if invented || int64(at) < dataSize && len(keys) < len(all)-12 {
			t.Fatalf("after a flip at %d the keys are %q", at, keys)
		}
		short := fileOf(data[:at], c)
		for _, short.Size = range []int64{int64(at), int64(len(data))} {
			if _, err := readAll(short); !errors.Is(err, base.ErrCorrupt) {
				t.Fatalf("a cut at %d gave %v", at, err)
			}
		}
	}
}

func TestAnotherNameOrANewerFormatIsRefused(t *testing.T) {
	data := write(&Writer{}, numbered(1, ""), Raw, 4096)
	renamed := fileOf(data, newCache(t, 0))
	renamed.Seed++
	if _, err := Open(renamed); !errors.Is(err, base.ErrCorrupt) {
		t.Errorf("under another name: %v", err)
	}
	footer := data[len(data)-footerSize:]
	binary.LittleEndian.PutUint32(footer[16:], base.FormatVersion+1)
	binary.LittleEndian.PutUint32(footer[28:], base.Checksum(0, 0, footer[:28]))
	if _, err := Open(fileOf(data, renamed.Cache)); !errors.Is(err, base.ErrInvalid) {
		t.Errorf("with a newer format: %v", err)
	}
}

func TestLargeValuesReadBackAlsoAfterACopy(t *testing.T) {
	seeded.Run(t, 8, func(t *testing.T, rng *rand.Rand) {
		c := newCache(t, seeded.Pick[int64](rng, 0, 1<<20))
		var first, second bytes.Buffer
		var w ValueWriter
		var window Window
		w.Reset(&first, testSeed, Codec(rng.IntN(3)))
		values, handles := make([][]byte, 30), make([]Handle, 30)
		for i := range values {
			values[i] = someValue(rng, rng.IntN(seeded.Pick(rng, 2, 100, 5000, 5000, 700_000)))
			handles[i] = must(w.Add(values[i]))
		}
		must(w.Finish())
		original, copies := OpenValues(fileOf(first.Bytes(), c)), make([]Handle, len(handles))
		w.Reset(&second, testSeed, Raw)
		for _, i := range rng.Perm(len(values)) {
			copies[i] = must(w.Copy(original, handles[i], &window))
		}
		must(w.Finish())
		copied := OpenValues(fileOf(second.Bytes(), c))
		must(0, errors.Join(original.CheckFooter(), copied.CheckFooter()))
		for range 100 {
			i := rng.IntN(len(values))
			got := must(copied.Append(must(original.Append(nil, handles[i], &window)), copies[i], &window))
			if !bytes.Equal(got, slices.Concat(values[i], values[i])) {
				t.Fatalf("value %d differs", i)
			}
		}
		// Intact bytes in the wrong place are damage too.
		moved := OpenValues(fileOf(slices.Concat([]byte{0}, first.Bytes()), c))
		if _, err := moved.Append(nil, Handle{Offset: 1, Size: handles[0].Size}, &window); !errors.Is(err, base.ErrCorrupt) {
			t.Errorf("a misplaced value: %v", err)
		}
	})
}
