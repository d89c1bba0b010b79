package wal

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/seeded"
	"github.com/stele/stele/internal/vfs"
	"github.com/stele/stele/internal/vfs/simdisk"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// journal is a log beside the list of what it was given.
type journal struct {
	*Log
	disk     *simdisk.Disk
	start    Start
	payloads [][]byte
	synced   int // how many are promised
}

func newJournal(opts Options) *journal {
	j := &journal{disk: simdisk.New(1)}
	opts.FS, opts.Dir = j.disk, "/"
	var err error
	j.Log, j.start, err = Create(opts)
	must(0, errors.Join(err, j.disk.SyncDir("/")))
	return j
}

func (j *journal) add(sync bool, payloads ...[]byte) error {
	var frames [][]byte
	for _, payload := range payloads {
		frames = append(frames, slices.Concat(make([]byte, HeaderSize), payload))
	}
	j.payloads = append(j.payloads, payloads...) // a crash meanwhile may keep them
	err := j.Append(frames, sync)
	if err != nil {
		j.payloads = j.payloads[:len(j.payloads)-len(payloads)]
	} else if sync {
		j.synced = len(j.payloads)
	}
	return err
}

// replay returns the records that disk holds, and fails the test unless they are the first that were added.
func (j *journal) replay(t *testing.T, disk *simdisk.Disk) (records []Record, err error) {
	t.Helper()
	paths, err := Segments(disk, "/", j.start)
	if err != nil {
		return nil, err
	}
	err = Replay(disk, paths, j.start.Position, func(r Record) error {
		if i := int(j.start.Position) + len(records); i >= len(j.payloads) || !bytes.Equal(r.Payload, j.payloads[i]) {
			t.Fatalf("record %d is %.40q", i, r.Payload)
		}
		records = append(records, r)
		return nil
	})
	return records, err
}

func (j *journal) wantAtLeast(t *testing.T, disk *simdisk.Disk, count int) {
	t.Helper()
	if records, err := j.replay(t, disk); err != nil || int(j.start.Position)+len(records) < count {
		t.Fatalf("%d records from %d on were replayed, want up to %d: %v", len(records), j.start.Position, count, err)
	}
}

func end(r Record) int { return int(r.Offset) + HeaderSize + len(r.Payload) }

// A power cut keeps any subset of the unsynced sectors and of the new segments.
func TestACrashLeavesAPrefixWithEverySyncedRecord(t *testing.T) {
	seeded.Run(t, 25, func(t *testing.T, rng *rand.Rand) {
		j := newJournal(Options{
			Incarnation: 1, SyncedAccess: seeded.Pick(rng, vfs.Buffered, vfs.DirectSync),
			Unsynced: rng.IntN(2) == 0, MaxGrowth: seeded.Pick[int64](rng, 0, 16<<10), MaxSpare: seeded.Pick[int64](rng, 0, 1<<20),
		})
		j.disk.SetHook(func(simdisk.Op) error {
			if rng.IntN(4) == 0 {
				j.wantAtLeast(t, j.disk.CrashImage(rng.Uint64()), j.synced)
			}
			return nil
		})
		syncChance := seeded.Pick(rng, 0.1, 0.5, 1)
		for range 90 {
			switch rng.IntN(15) {
			case 0:
				must(0, j.Sync())
				j.synced = len(j.payloads)
			case 1:
				// As after a flush, the records before the new start are safe elsewhere.
				if start := must(j.Rotate()); rng.IntN(2) == 0 {
					must(0, j.disk.SyncDir("/"))
					j.start = start
					must(0, j.Truncate(start))
				}
			default:
				payloads := make([][]byte, 1+rng.IntN(3))
				for i := range payloads {
					payloads[i] = seeded.Bytes(rng, 1+rng.IntN(seeded.Pick(rng, 10, 100, 5000))+rng.IntN(1500)/1499*stageSize)
				}
				must(0, j.add(rng.Float64() < syncChance, payloads...))
			}
		}
		j.wantAtLeast(t, j.disk.Kill(), len(j.payloads))
	})
}

// groups returns a log of one segment with three synced groups of two records.
func groups(t *testing.T, incarnation uint64) (*journal, []Record, []byte) {
	j := newJournal(Options{Incarnation: incarnation})
	for i := range 3 {
		must(0, j.add(true, fmt.Append(nil, "first of ", i), fmt.Append(nil, "second of ", i)))
	}
	records := must(j.replay(t, j.disk))
	return j, records, must(j.disk.ReadFile(records[0].File))[:end(records[5])]
}

func TestATailTornAtAnyByteIsDropped(t *testing.T) {
	j, records, data := groups(t, 1)
	for at := range data {
		whole := slices.IndexFunc(records, func(r Record) bool { return end(r) > at })
		for _, rest := range [][]byte{nil, make([]byte, 100), bytes.Repeat([]byte{0xa5}, 100)} {
			must(0, j.disk.Overwrite(records[0].File, slices.Concat(data[:at], rest)))
			if got, err := j.replay(t, j.disk); err != nil || len(got) != whole {
				t.Fatalf("a tear at %d leaves %d records, want %d: %v", at, len(got), whole, err)
			}
		}
	}
}

func TestDamageIsAnErrorExceptInTheLastSyncedGroup(t *testing.T) {
	j, records, data := groups(t, 1)
	for at := range data {
		hit := slices.IndexFunc(records, func(r Record) bool { return end(r) > at })
		disk := j.disk.Clone()
		must(0, disk.FlipBits(records[0].File, int64(at), 1<<(at%8)))
		got, err := j.replay(t, disk)
		corrupt, isCorrupt := errors.AsType[*base.CorruptError](err)
		var ok bool
		switch {
		case at < fileHeaderSize: // the name says all that the header does
			ok = err == nil && len(got) == len(records)
		case hit >= 4:
			ok = err == nil && len(got) == hit
		default:
			ok = isCorrupt && corrupt.File == records[0].File && (hit == 0 || corrupt.Offset == records[hit].Offset)
		}
		if !ok {
			t.Fatalf("a flip at %d, in record %d, leaves %d records and %v", at, hit, len(got), err)
		}
	}
}

func TestAMissingSegmentIsDamageOnlyIfItWasSynced(t *testing.T) {
	for _, sync := range []bool{false, true} {
		j := newJournal(Options{Incarnation: 1, Unsynced: true})
		for i := range 3 {
			must(0, j.add(sync, fmt.Append(nil, i)))
			must(j.Rotate())
		}
		for i, path := range must(Segments(j.disk, "/", j.start))[:2] {
			disk := j.disk.Clone()
			must(0, disk.Remove(path))
			// The manifest names the first segment, so that one was always durable.
			if got, err := j.replay(t, disk); len(got) != i || errors.Is(err, base.ErrCorrupt) != (sync || i == 0) {
				t.Errorf("synced %t, without segment %d: %d records and %v", sync, i, len(got), err)
			}
		}
	}
}

// The planted records have the right offsets and the next positions.
func TestRecordsOfAnotherLogAreNeverReplayed(t *testing.T) {
	j, records, data := groups(t, 1)
	_, _, stale := groups(t, 2)
	for name, c := range map[string]struct {
		data []byte
		want int
	}{
		"after the tail":            {slices.Concat(data[:end(records[1])], stale[end(records[1]):]), 2},
		"as the whole file":         {stale, 0},
		"its own, at a later place": {slices.Concat(data[:end(records[1])], []byte{0}, data[end(records[1]):]), 2},
	} {
		must(0, j.disk.Overwrite(records[0].File, c.data))
		if got, err := j.replay(t, j.disk); err != nil || len(got) != c.want {
			t.Errorf("%s: %d records and %v", name, len(got), err)
		}
	}
}

func TestAReusedSegmentReplaysNoneOfItsOldRecords(t *testing.T) {
	j := newJournal(Options{Incarnation: 1, MaxSpare: 1 << 20})
	for _, count := range []int{20, 20, 2} {
		j.start = must(j.Rotate())
		must(0, errors.Join(j.disk.SyncDir("/"), j.Truncate(j.start)))
		for range count {
			must(0, j.add(true, fmt.Appendf(nil, "record %02d", len(j.payloads))))
		}
	}
	records := must(j.replay(t, j.disk))
	if len(records) != 2 || !bytes.Contains(must(j.disk.ReadFile(records[0].File)), []byte("record 19")) {
		t.Errorf("%d records were replayed, or the segment was not reused", len(records))
	}
}

func TestAFullDiskRefusesOneAppendAndAFailedSyncAll(t *testing.T) {
	j := newJournal(Options{Incarnation: 1, MaxGrowth: 1 << 20})
	j.disk.SetCapacity(2 * vfs.Align)
	must(0, j.add(true, []byte("fits")))
	if err := j.add(true, make([]byte, 3*vfs.Align)); !vfs.IsFull(err) || errors.Is(err, ErrBroken) {
		t.Errorf("on a full disk: %v", err)
	}
	must(0, j.add(true, []byte("fits too")))
	j.wantAtLeast(t, j.disk.CrashImage(1), 2)

	j.disk.Inject(simdisk.Fault{Class: simdisk.Sync, N: 1})
	errs := []error{j.add(true, []byte("unknown")), j.add(false, []byte("later")), j.Sync()}
	_, rotateErr := j.Rotate()
	for i, err := range append(errs, rotateErr) {
		if !errors.Is(err, ErrBroken) {
			t.Errorf("call %d after a failed sync: %v", i, err)
		}
	}
}
