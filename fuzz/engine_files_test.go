package fuzz

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/cache"
	"github.com/stele/stele/internal/lsmtest"
	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/internal/seeded"
	"github.com/stele/stele/internal/storetest"
	"github.com/stele/stele/internal/vfs"
	"github.com/stele/stele/internal/vfs/simdisk"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/lsm/repair"
	"github.com/stele/stele/sstable"
	"github.com/stele/stele/wal"
)

// The targets here give their bytes right checksums, so they reach the parsers
// behind them. Whatever the bytes, nothing may panic or hang.

const storeDir = "/data"

func orPanic[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// crashedStore returns the sample store with a log, as a killed process left it.
func crashedStore(f *testing.F) (*simdisk.Disk, *manifest.State) {
	disk := simdisk.New(1)
	opts := storetest.Options(disk)
	opts.Compression = lsm.CompressionNone // so that a changed byte is a changed field
	s := storetest.Create(f, storeDir, opts)
	s.FillSample()
	s.LogSample()
	disk = disk.Kill()
	return disk, orPanic(manifest.Load(disk, storeDir))
}

// exercise gives the store on disk to every reader. If Check passes it, the engine
// must find no damage either.
func exercise(t *testing.T, disk *simdisk.Disk, file string) {
	tools := repair.Options{FS: disk, Kinds: lsmtest.Kinds()}
	_ = repair.Dump(t.Context(), file, tools, func(item *repair.Item) error { _ = item.String(); return nil })
	report, checkErr := repair.Check(t.Context(), storeDir, tools)
	if _, err := repair.Salvage(t.Context(), storeDir, "/salvaged", tools); err != nil && !errors.Is(err, lsm.ErrInvalid) {
		t.Fatalf("salvage: %v", err)
	}
	db, err := lsm.Open(storeDir, storetest.Options(disk))
	if err == nil {
		for _, tree := range append(db.Trees(), db.DefaultTree()) {
			err = errors.Join(err, readEveryWay(db, tree), tree.Compact(nil, nil))
		}
		err = errors.Join(err, db.Close())
	}
	if checkErr == nil && len(report.Damage) == 0 && errors.Is(err, lsm.ErrCorrupt) {
		t.Fatalf("the check passes, but %v", err)
	}
}

func readEveryWay(db *lsm.DB, tree *lsm.Tree) error {
	_, err := tree.SplitKey()
	for _, version := range []lsm.Version{db.Metrics().Version, db.Metrics().Version - 30_000} {
		snapshot, snapshotErr := db.SnapshotAt(version)
		if snapshotErr != nil {
			continue
		}
		it := snapshot.NewIter(tree, lsm.IterOptions{})
		for key := range it.All() {
			_, getErr := snapshot.Get(tree, key)
			err = errors.Join(err, getErr)
		}
		for ok := it.Last(); ok; ok = it.Prev() {
			it.Value()
		}
		err = errors.Join(err, it.Close())
	}
	return err
}

// writeRecords replaces a log or manifest with the parts of data between separators.
func writeRecords(disk *simdisk.Disk, file string, id base.FileID, first wal.Position, data []byte) {
	orPanic(0, disk.Remove(file))
	w := orPanic(wal.CreateSegment(disk, file, id, vfs.Buffered, 0))
	for i, payload := range bytes.Split(data, []byte(recordSeparator)) {
		position := first + wal.Position(i)
		orPanic(0, w.Append([][]byte{slices.Concat(make([]byte, wal.HeaderSize), payload)}, position, position))
	}
	orPanic(0, w.Close())
}

const recordSeparator = "\n--\n"

func readRecords(disk *simdisk.Disk, file string) []byte {
	var payloads [][]byte
	orPanic(0, wal.Scan(disk, file, func(r wal.Record) error {
		payloads = append(payloads, bytes.Clone(r.Payload))
		return nil
	}))
	return bytes.Join(payloads, []byte(recordSeparator))
}

func FuzzManifestEdits(f *testing.F) {
	crashed, state := crashedStore(f)
	file := path.Join(storeDir, manifest.FileName)
	f.Add(readRecords(crashed, file))
	orPanic(0, manifest.Write(crashed, storeDir, state))
	snapshot, rng := readRecords(crashed, file), rand.New(rand.NewPCG(*patchSeed, 0))
	values := regexp.MustCompile(`:("[^"]*"|[0-9.]+)`).FindAllIndex(snapshot, -1)
	for range *patches {
		// One value gives way to another of the manifest's, or to an extreme.
		at, other := seeded.Pick(rng, values...), seeded.Pick(rng, values...)
		value := seeded.Pick(rng, string(snapshot[other[0]:other[1]]), ":null", ":0", ":-1", ":1", ":9223372036854775807")
		f.Add(slices.Concat(snapshot[:at[0]], []byte(value), snapshot[at[1]:]))
	}
	f.Fuzz(func(t *testing.T, edits []byte) {
		disk := crashed.Clone()
		writeRecords(disk, file, base.FileID{}, 0, edits)
		// Most changes spoil the JSON, and those are much alike.
		if _, err := manifest.Load(disk, storeDir); err == nil || len(edits)%64 == 0 {
			exercise(t, disk, file)
		}
	})
}

func FuzzLogCommits(f *testing.F) {
	crashed, state := crashedStore(f)
	file := path.Join(storeDir, state.Log.Segment.Name(base.LogFile))
	rng := rand.New(rand.NewPCG(*patchSeed, 0))
	for range *patches {
		f.Add(flipped(readRecords(crashed, file), somePatch(rng)))
	}
	f.Fuzz(func(t *testing.T, commits []byte) {
		disk := crashed.Clone()
		writeRecords(disk, file, state.Log.Segment, state.Log.Position, commits)
		exercise(t, disk, file)
	})
}

// FuzzLogFraming checks that a replay is a gapless run of records that are in the file.
func FuzzLogFraming(f *testing.F) {
	crashed, state := crashedStore(f)
	file, seed := path.Join(storeDir, state.Log.Segment.Name(base.LogFile)), state.Log.Segment.Seed()
	f.Add(orPanic(crashed.ReadFile(file))[:1024], uint8(1))
	f.Fuzz(func(t *testing.T, data []byte, unsealed uint8) {
		const fileHeaderSize = 28
		data = bytes.Clone(data)
		for at := fileHeaderSize; at+wal.HeaderSize <= len(data); unsealed >>= 1 {
			record := data[at:]
			end := min(wal.HeaderSize+int(binary.LittleEndian.Uint32(record[8:])), len(record))
			if unsealed&1 == 0 {
				binary.LittleEndian.PutUint32(record[4:], base.Checksum(seed, int64(at), record[wal.HeaderSize:end]))
				binary.LittleEndian.PutUint32(record, base.Checksum(seed, int64(at), record[4:wal.HeaderSize]))
			}
			at += end
		}
		disk, next := crashed.Clone(), state.Log.Position
		orPanic(0, disk.Overwrite(file, data))
		err := wal.Replay(disk, []string{file}, next, func(r wal.Record) error {
			if r.Position != next || !bytes.HasPrefix(data[r.Offset+wal.HeaderSize:], r.Payload) {
				t.Fatalf("record %d is %+v", next, r)
			}
			next++
			return nil
		})
		if err != nil && !errors.Is(err, base.ErrCorrupt) && !errors.Is(err, base.ErrInvalid) {
			t.Fatal(err)
		}
	})
}

const (
	checksumSize = 4
	footerSize   = 32
)

// frameEnds finds the frames of an intact table or large-value file by their checksums.
func frameEnds(data []byte, seed uint32) (ends []int) {
	for start, end := 0, 1; end+checksumSize <= len(data)-footerSize; end++ {
		if end > start && base.Checksum(seed, int64(start), data[start:end]) == binary.LittleEndian.Uint32(data[end:]) {
			start = end + checksumSize
			ends = append(ends, start)
		}
	}
	return ends
}

// flipped applies a patch: for each change, a two-byte offset and a mask.
func flipped(data, patch []byte) []byte {
	data = bytes.Clone(data)
	for ; len(patch) >= 3; patch = patch[3:] {
		data[int(binary.LittleEndian.Uint16(patch))%len(data)] ^= patch[2]
	}
	return data
}

// patched changes a table or large-value file, and seals it again.
func patched(data []byte, seed uint32, ends []int, patch []byte) []byte {
	data = flipped(data, patch)
	start := 0
	for _, end := range ends {
		binary.LittleEndian.PutUint32(data[end-checksumSize:], base.Checksum(seed, int64(start), data[start:end-checksumSize]))
		start = end
	}
	footer := data[len(data)-footerSize:]
	binary.LittleEndian.PutUint32(footer[footerSize-checksumSize:], base.Checksum(0, 0, footer[:footerSize-checksumSize]))
	return data
}

var (
	patches   = flag.Int("patches", 40, "start each engine target from this many random changes")
	patchSeed = flag.Uint64("patchseed", 1, "the seed of those patches")
)

// somePatch changes one or two bytes, each in one bit or in several.
func somePatch(rng *rand.Rand) (patch []byte) {
	for range 1 + rng.IntN(2) {
		patch = append(append(patch, seeded.Bytes(rng, 2)...), seeded.Pick(rng, 1<<rng.IntN(8), byte(rng.Uint32())))
	}
	return patch
}

// FuzzStoreFiles patches a table or large-value file under the whole engine.
func FuzzStoreFiles(f *testing.F) {
	crashed, state := crashedStore(f)
	names := slices.Sorted(maps.Keys(state.Files()))
	ends := make([][]int, len(names))
	for i, name := range names {
		id, _, _ := base.ParseFileName(name)
		ends[i] = frameEnds(orPanic(crashed.ReadFile(path.Join(storeDir, name))), id.Seed())
	}
	rng := rand.New(rand.NewPCG(*patchSeed, 0))
	for range *patches {
		f.Add(uint8(rng.Uint32()), somePatch(rng))
	}
	f.Fuzz(func(t *testing.T, which uint8, patch []byte) {
		i, disk := int(which)%len(names), crashed.Clone()
		file := path.Join(storeDir, names[i])
		id, _, _ := base.ParseFileName(names[i])
		orPanic(0, disk.Overwrite(file, patched(orPanic(disk.ReadFile(file)), id.Seed(), ends[i], patch)))
		exercise(t, disk, file)
	})
}

func smallTable(codec sstable.Codec) []byte {
	var out bytes.Buffer
	var w sstable.Writer
	w.Reset(&out, sstable.WriterOptions{Codec: codec, BlockSize: 200})
	for i := range 100 {
		key := fmt.Appendf(nil, "key%d%s%c", i/30, strings.Repeat("b", i/30), 'A'+i%30/2)
		e := base.Entry{Key: key, Value: bytes.Repeat([]byte{byte(i)}, i%7*3), Version: base.Version(1000 - i), Kind: base.Kind(i % 3)}
		orPanic(0, w.Add(sstable.Section(i/80), &e))
		w.AddHash(sstable.Hash(key))
	}
	orPanic(w.Finish(nil))
	return out.Bytes()
}

// FuzzTableReader makes any moves on a patched table.
func FuzzTableReader(f *testing.F) {
	tables := [][]byte{smallTable(sstable.Raw), smallTable(sstable.S2), smallTable(sstable.Zstd)}
	var ends [][]int
	for _, table := range tables {
		ends = append(ends, frameEnds(table, 0))
	}
	rng := rand.New(rand.NewPCG(*patchSeed, 0))
	for range 10 * *patches {
		f.Add(uint8(rng.Uint32()), somePatch(rng), fmt.Appendf(nil, "key%db%c", rng.IntN(4), 'A'+rng.IntN(20)), seeded.Bytes(rng, 20))
	}
	blocks := cache.New(64 << 10)
	f.Cleanup(blocks.Close)
	f.Fuzz(func(t *testing.T, which uint8, patch, key, moves []byte) {
		i := int(which) % len(tables)
		data := patched(tables[i], 0, ends[i], patch)
		r, err := sstable.Open(sstable.File{Data: bytes.NewReader(data), Size: int64(len(data)), Cache: blocks})
		if err != nil {
			return
		}
		var it sstable.Iter
		defer it.Close()
		it.Open(r, sstable.Present)
		valid := false
		for _, move := range moves {
			switch move % 10 {
			case 0:
				valid = it.SeekGE(key)
			case 1:
				valid = valid && (it.Older() || it.Err() == nil)
			case 2:
				for steps := 0; valid; valid = move < 128 && it.Next() || move >= 128 && it.Prev() {
					if steps++; steps > 1<<20 {
						t.Fatal("a scan does not end")
					}
				}
			case 3:
				valid = it.SeekLT(key)
			case 4:
				valid = valid && it.Prev()
			case 5:
				valid = it.Last()
			case 6:
				valid = valid && it.Next()
			case 7:
				valid = it.KeyAtOffset(int64(move) * 8)
			case 8:
				_, err = r.MayContain(sstable.Hash(key))
				for valid = it.Find(key); valid; {
					valid = it.Older()
				}
			case 9:
				it.Open(r, sstable.Section(move/10)%sstable.SectionCount)
				valid = false
			}
			if err = errors.Join(err, it.Err()); err != nil && !errors.Is(err, base.ErrCorrupt) {
				t.Fatal(err)
			}
		}
	})
}

// FuzzLargeValueReader reads one frame of any payload and codec, through any handle.
func FuzzLargeValueReader(f *testing.F) {
	for _, codec := range []sstable.Codec{sstable.Raw, sstable.S2, sstable.Zstd} {
		var out bytes.Buffer
		var w sstable.ValueWriter
		w.Reset(&out, 0, codec)
		h := orPanic(w.Add([]byte(storetest.Text("value", 300))))
		f.Add(out.Bytes()[:h.Size-checksumSize], h.Append(nil))
	}
	rows := cache.New(64 << 10)
	f.Cleanup(rows.Close)
	f.Fuzz(func(t *testing.T, frame, handle []byte) {
		data := binary.LittleEndian.AppendUint32(bytes.Clone(frame), base.Checksum(0, 0, frame))
		r := sstable.OpenValues(sstable.File{Data: bytes.NewReader(data), Size: int64(len(data)), Cache: rows})
		for _, h := range []sstable.Handle{{Size: int64(len(data))}, sstable.ParseHandle(handle)} {
			value, err := r.Append(nil, h, &sstable.Window{})
			again, againErr := r.Append(nil, h, &sstable.Window{}) // from the cache
			if err != nil && !errors.Is(err, base.ErrCorrupt) || (err == nil) != (againErr == nil) || !bytes.Equal(value, again) {
				t.Fatalf("got %q, %v and then %q, %v", value, err, again, againErr)
			}
		}
	})
}
