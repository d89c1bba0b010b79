package lsm_test

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/lsmtest"
	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/internal/seeded"
	"github.com/stele/stele/internal/storetest"
	"github.com/stele/stele/internal/vfs/simdisk"
	"github.com/stele/stele/lsm"
)

func TestAHoleInTheLogFailsOpen(t *testing.T) {
	s := newSimStore(t, nil)
	s.Put("", "in the older", "segment")
	b := s.NewBatch()
	b.Set([]byte("an unsynced commit"), []byte("starts another"))
	s.Must(errorOf(b.CommitWith(t.Context(), lsm.Unsynced)))
	s.Put("", "in the newer", "segment")
	logs := s.files(".log")
	if len(logs) != 2 {
		t.Fatalf("there are %d segments", len(logs))
	}
	older := slices.Min(slices.Collect(maps.Keys(logs)))
	for name, harm := range map[string]func(*simdisk.Disk) error{
		"deleted": func(d *simdisk.Disk) error { return d.Remove(older) },
		"emptied": func(d *simdisk.Disk) error { return d.Overwrite(older, nil) },
		"flipped": func(d *simdisk.Disk) error { return d.FlipBits(older, int64(strings.Index(logs[older], "older")), 1) },
	} {
		disk := s.disk.Clone()
		s.Must(harm(disk))
		_, err := lsm.Open(simDir, storetest.Options(disk))
		if wantError(t, name, err, lsm.ErrCorrupt); err != nil && !strings.Contains(err.Error(), older) {
			t.Errorf("%s: the error does not name the file: %v", name, err)
		}
	}
}

// A batch moves an entity, its index row and a count of batches, each in its own tree.
func TestProgressAndIndexRowsRecoverWithTheirData(t *testing.T) {
	seeded.Run(t, 2, func(t *testing.T, rng *rand.Rand) {
		s := newSimStore(t, func(o *lsm.Options) { o.MemtableSize = 8 << 10 })
		s.Add(lsm.TreeSpec{Name: "index"}, lsm.TreeSpec{Name: "progress", Kind: lsmtest.AppendKind})
		var images []*simdisk.Disk
		s.disk.SetHook(func(op simdisk.Op) error {
			if op.Class == simdisk.Write || op.Class == simdisk.Sync {
				images = append(images, s.disk.CrashImage(rng.Uint64()))
			}
			return nil
		})
		states := []map[string]string{{}}
		for n := range 40 {
			entities, key, value := maps.Clone(states[n]), fmt.Sprint(rng.IntN(8)), storetest.Text(fmt.Sprint(n), 80)
			b := s.NewBatch()
			b.DeleteIn(s.Named("index"), []byte(entities[key]+key))
			b.Set([]byte(key), []byte(value))
			b.SetIn(s.Named("index"), []byte(value+key), nil)
			b.MergeIn(s.Named("progress"), []byte("applied"), []byte("|"))
			s.Must(errorOf(b.CommitWith(t.Context(), seeded.Pick(rng, lsm.Synced, lsm.Unsynced))))
			entities[key] = value
			states = append(states, entities)
		}
		s.disk.SetHook(nil)
		for _, image := range images {
			got, err := storetest.ReadDirectory(image, simDir)
			s.Must(err)
			want := storetest.Contents{"": states[len(got["progress"]["applied"])], "index": {}, "progress": got["progress"]}
			for key, value := range want[""] {
				want["index"][value+key] = ""
			}
			if diff := want.Diff(got); diff != "" {
				t.Fatal(diff)
			}
		}
	})
}

func TestClockStepsLoseNoCommit(t *testing.T) {
	seeded.Run(t, 10, func(t *testing.T, rng *rand.Rand) {
		var clock storetest.Clock
		s := newSimStore(t, func(o *lsm.Options) { o.Clock = clock.Now })
		s.Add(lsm.TreeSpec{Name: "kept", History: time.Minute})
		const year = 365 * 24 * time.Hour
		steps, offset := []time.Duration{0, time.Millisecond, -time.Millisecond, time.Hour, -time.Hour, 10 * year, -100 * year}, time.Duration(0)
		last, seen := lsm.Version(0), map[string]string{}
		for round := range 30 {
			next := seeded.Pick(rng, steps...)
			clock.Step(next - offset)
			offset = next
			switch rng.IntN(5) {
			case 0:
				s.Reopen()
			case 1:
				s.restart(s.disk.PowerCut())
			case 2:
				s.Must(s.Named("kept").Compact(nil, nil))
			}
			s.Verify()
			s.Put("", fmt.Sprint(rng.IntN(5)), fmt.Sprint(round))
			s.Put("kept", fmt.Sprint(rng.IntN(5)), fmt.Sprint(round))
			s.Verify()
			if version := s.Metrics().Version; version <= last {
				t.Fatalf("version %d follows %d", version, last)
			}
			last = s.Metrics().Version
			for name, data := range s.files(".table") {
				if earlier, found := seen[name]; found && earlier != data {
					t.Fatalf("the name %s was used twice", name)
				}
				seen[name] = data
			}
		}
	})
}

func TestAReadAtATimeStaysTheSameWhenTheClockGoesBack(t *testing.T) {
	var clock storetest.Clock
	s := newSimStore(t, func(o *lsm.Options) { o.Clock = clock.Now })
	s.Add(lsm.TreeSpec{Name: "kept", History: time.Hour})
	s.Put("kept", "key", "first")
	clock.Step(time.Minute)
	moment, want := lsm.VersionAt(clock.Now()), s.Want.Clone()
	for _, then := range []func(){func() {}, s.Settle, s.Reopen} {
		snapshot, err := s.SnapshotAt(moment)
		s.Must(err)
		clock.Step(-time.Minute)
		s.Put("kept", "key", "later")
		s.Must(storetest.CheckReads(s.DB, snapshot, storetest.Contents{"kept": want["kept"]}))
		then()
	}
}

func TestANewerFormatIsRefusedUntouched(t *testing.T) {
	s := newSimStore(t, nil)
	s.FillSample()
	s.LogSample()
	crashed := s.disk.Kill()
	s.disk = crashed
	for _, file := range []string{path.Join(simDir, manifest.FileName), slices.Max(slices.Collect(maps.Keys(s.files(".log"))))} {
		s.disk = crashed.Clone()
		data := []byte(s.files("*")[file])
		binary.LittleEndian.PutUint32(data[8:], base.FormatVersion+1)
		binary.LittleEndian.PutUint32(data[24:], base.Checksum(0, 0, data[:24]))
		s.Must(s.disk.Overwrite(file, data))
		before := s.files("*")
		_, err := lsm.Open(simDir, storetest.Options(s.disk))
		if wantError(t, file, err, lsm.ErrInvalid); err != nil && !strings.Contains(err.Error(), fmt.Sprint("format version ", base.FormatVersion+1)) {
			t.Errorf("the error does not give the version: %v", err)
		}
		if !maps.Equal(before, s.files("*")) {
			t.Errorf("with a newer %s, the directory has changed", file)
		}
	}
}
