package repair_test

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/lsmtest"
	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/internal/storetest"
	"github.com/stele/stele/internal/vfs/simdisk"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/lsm/repair"
)

const salvageDir = "/salvaged"

func salvage(t *testing.T, disk *simdisk.Disk) (*repair.SalvageReport, storetest.Contents) {
	t.Helper()
	before := files(disk, dataDir)
	report, err := repair.Salvage(t.Context(), dataDir, salvageDir, options(disk))
	if err != nil {
		t.Fatal(err)
	}
	if !maps.Equal(before, files(disk, dataDir)) {
		t.Fatal("the original has changed")
	}
	disk = disk.CrashImage(1)
	return report, checkedContents(t, disk, salvageDir)
}

// wantLossesExplain requires a loss for each key that differs, and one that warns
// of older values if the key has a value that merges alone do not account for.
func wantLossesExplain(t *testing.T, report *repair.SalvageReport, want, got storetest.Contents) (differing int) {
	t.Helper()
	for name := range want {
		for _, key := range storetest.DifferingKeys(want[name], got[name]) {
			differing++
			value, found := got[name][key]
			isOlder := found && (value == "" || !strings.HasSuffix(want[name][key], value))
			if !slices.ContainsFunc(report.Losses, func(l repair.Loss) bool {
				covers := l.Anywhere || l.Tree == name && base.Span{Lower: l.Lower, Upper: l.Upper}.Contains([]byte(key))
				return covers && (l.Resurfaced || !isOlder)
			}) {
				t.Fatalf("tree %q, key %q is %q (%t) and was %q; the losses are %v", name, key, value, found, want[name][key], report.Losses)
			}
		}
	}
	return differing
}

func TestSalvageOfASoundStoreLosesNothing(t *testing.T) {
	for _, s := range []sample{closedSample(t), crashedSample(t)} {
		report, got := salvage(t, s.disk)
		if diff := s.Want.Diff(got); diff != "" || len(report.Losses) > 0 || report.Rebuilt {
			t.Fatalf("%s; %+v", diff, report)
		}
		db := must(lsm.Open(salvageDir, storetest.Options(s.disk)))
		defer db.Close()
		left := must(db.Tree("left"))
		if spec := left.Spec(); spec.Kind != lsmtest.RowKind || string(spec.Settings) != "sample" || string(spec.Upper) != "row56/" || spec.History == 0 {
			t.Errorf("the tree is now %+v", spec)
		}
		if _, err := must(db.SnapshotAt(s.past.Version)).Get(left, []byte("row00/0")); !errors.Is(err, lsm.ErrTooOld) {
			t.Errorf("a read of the past gave %v", err)
		}
	}
}

func TestSalvageListsEveryKeyThatItLoses(t *testing.T) {
	t.Parallel()
	s := closedSample(t)
	eachInjury(t, s.disk, dataDir, func(t *testing.T, disk *simdisk.Disk, _ injury) {
		report, got := salvage(t, disk)
		wantLossesExplain(t, report, s.Want, got)
	})
}

func TestSalvageLosesOnlyTheDamagedBlock(t *testing.T) {
	disk := simdisk.New(1)
	s := storetest.Create(t, dataDir, storetest.Options(disk))
	for i := range 2000 {
		s.Put("", fmt.Sprintf("key%04d", i), storetest.Text(fmt.Sprint(i), 40))
	}
	s.Must(s.Close())
	table := pathsEnding(disk, dataDir, ".table")[0]
	s.Must(disk.FlipBits(table, int64(len(must(disk.ReadFile(table)))/3), 1))

	report, got := salvage(t, disk)
	differing, loss := wantLossesExplain(t, report, s.Want, got), report.Losses[0]
	listed := 0
	for key := range s.Want[""] {
		if (base.Span{Lower: loss.Lower, Upper: loss.Upper}).Contains([]byte(key)) {
			listed++
		}
	}
	if differing == 0 || differing > 6 || listed != differing || len(report.Losses) != 1 || loss.Resurfaced {
		t.Errorf("%d keys were lost and %d listed: %v", differing, listed, report.Losses)
	}
}

func TestSalvageStepsOverUnreadableSectors(t *testing.T) {
	s := closedSample(t)
	reads := s.disk.Clone()
	must(repair.Salvage(t.Context(), dataDir, salvageDir, options(reads)))
	for n := 1; n <= reads.Count(simdisk.Read); n += 3 {
		disk, seen := s.disk.Clone(), 0
		disk.SetHook(func(op simdisk.Op) error {
			if op.Class == simdisk.Read && path.Dir(op.Path) == dataDir {
				if seen++; seen == n {
					return syscall.EIO
				}
			}
			return nil
		})
		report, got := salvage(t, disk)
		wantLossesExplain(t, report, s.Want, got)
	}
}

func TestSalvageDeletesRatherThanResurfacesALostLargeValue(t *testing.T) {
	s := closedSample(t)
	newest := s.state().Trees[0].Runs[0].Slices[0].Table.Values[0].ID
	s.Must(s.disk.Remove(path.Join(dataDir, newest.Name(base.ValueFile))))
	report, got := salvage(t, s.disk)
	delete(s.Want[""], "key007")
	if diff := s.Want.Diff(got); diff != "" || len(report.Losses) != 1 || string(report.Losses[0].Lower) != "key007" {
		t.Errorf("%s; %v", diff, report.Losses)
	}
}

func TestSalvageKeepsTheCommitsAfterDamageToTheLog(t *testing.T) {
	s := crashedSample(t)
	log := s.liveLog()
	s.Must(s.disk.FlipBits(log, int64(strings.Index(files(s.disk, dataDir)[log], "+logged")), 1))
	report, got := salvage(t, s.disk)
	s.Want["left"]["row15/0"] = strings.TrimSuffix(s.Want["left"]["row15/0"], "+logged")
	if diff := s.Want.Diff(got); diff != "" || len(report.Losses) != 1 || !report.Losses[0].Anywhere {
		t.Errorf("%s; %v", diff, report.Losses)
	}
}

// layered crashes a store that has never split a tree, with several runs and a log.
func layered(t *testing.T, compacted bool) (*storetest.Store, *simdisk.Disk) {
	disk := simdisk.New(1)
	s := storetest.Create(t, dataDir, storetest.Options(disk))
	s.Add(lsm.TreeSpec{Name: "rows", Kind: lsmtest.RowKind, Settings: []byte("kept"), Upper: []byte("z")})
	for round, count := range []int{300, 20, 10, 5} {
		if s.Must(s.Flush()); compacted {
			s.Must(s.Named("rows").Compact(nil, nil))
		}
		for i := range count {
			s.Put("", fmt.Sprint(i), storetest.Text(fmt.Sprint(round, i), 3*i%150))
			s.Append("rows", fmt.Sprintf("%d/", i), storetest.Text(fmt.Sprint(round, i), 30))
		}
		s.Remove("", fmt.Sprint(100+round))
		s.RemoveRange("rows", fmt.Sprintf("2%d0", round), fmt.Sprintf("2%d5", round))
	}
	return s, disk.Kill()
}

func TestSalvageWithoutAWholeManifest(t *testing.T) {
	salvageWithoutEachEdit(t, false)
	salvageWithoutEachEdit(t, true)
}

func salvageWithoutEachEdit(t *testing.T, compacted bool) {
	s, crashed := layered(t, compacted)
	file := path.Join(dataDir, manifest.FileName)
	harms := map[string]func(*simdisk.Disk) error{"missing": func(d *simdisk.Disk) error { return d.Remove(file) }}
	s.Must(repair.Dump(t.Context(), file, options(crashed), func(item *repair.Item) error {
		harms[fmt.Sprint("edit at ", item.Offset)] = func(d *simdisk.Disk) error { return d.FlipBits(file, item.Offset+40, 1) }
		return nil
	}))
	for name, harm := range harms {
		disk := crashed.Clone()
		s.Must(harm(disk))
		report, got := salvage(t, disk)
		// A damaged last edit is only a torn one while the files before it remain.
		if diff := s.Want.Diff(got); diff != "" || name == "missing" && !report.Rebuilt || report.Rebuilt && !report.Losses[0].Anywhere {
			t.Errorf("%s: %s; %+v", name, diff, report)
		}
		db := must(lsm.Open(salvageDir, storetest.Options(disk)))
		if spec := must(db.Tree("rows")).Spec(); string(spec.Settings) != "kept" || string(spec.Upper) != "z" {
			t.Errorf("%s: the tree is now %+v", name, spec)
		}
		s.Must(db.Close())
	}
}

func TestSalvageRefusesAnUnknownKindAndAUsedTarget(t *testing.T) {
	s := closedSample(t)
	if _, err := repair.Salvage(t.Context(), dataDir, salvageDir, repair.Options{FS: s.disk}); !errors.Is(err, lsm.ErrInvalid) {
		t.Errorf("without the kinds: %v", err)
	}
	salvage(t, s.disk)
	for _, dir := range []string{salvageDir, dataDir} {
		if _, err := repair.Salvage(t.Context(), dataDir, dir, options(s.disk)); !errors.Is(err, lsm.ErrInvalid) {
			t.Errorf("into %s: %v", dir, err)
		}
		wantStore(t, s.disk, dir, s.Want)
	}
}

func TestPowerCutDuringSalvage(t *testing.T) {
	t.Parallel()
	s := crashedSample(t)
	sweepUnfinished(t, s.disk, salvageDir, s.Want, func(disk *simdisk.Disk) error {
		_, err := repair.Salvage(t.Context(), dataDir, salvageDir, options(disk))
		return err
	})
}
