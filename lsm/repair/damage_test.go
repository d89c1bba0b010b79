package repair_test

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/internal/storetest"
	"github.com/stele/stele/internal/vfs/simdisk"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/lsm/repair"
)

var stride = flag.Int("stride", 67, "damage every n-th byte of each file")

// injury is one way to damage one file.
type injury struct {
	name, path string
	apply      func(*simdisk.Disk) error
	// inPadding says that it touches only the zeros after a log's or manifest's last record.
	inPadding, isFlip bool
}

func injuries(disk *simdisk.Disk, dir string) (all []injury) {
	contents := files(disk, dir)
	for _, file := range slices.Sorted(maps.Keys(contents)) {
		// The first part of a name may come from the clock, and a replay needs the same name.
		data, name := contents[file], path.Base(file)
		name = name[strings.Index(name, "-")+1:]
		used := len(data)
		if name == manifest.FileName || path.Ext(name) == string(base.LogFile) {
			used = len(strings.TrimRight(data, "\x00"))
		}
		all = append(all, injury{name: "delete " + name, path: file, apply: func(d *simdisk.Disk) error { return d.Remove(file) }})
		// From the end, so that the last byte is always hit.
		for at := min(len(data), used+64) - 1; at >= 0; at -= *stride {
			all = append(all, injury{
				name: fmt.Sprintf("flip %s at %d", name, at), path: file, inPadding: at >= used, isFlip: true,
				apply: func(d *simdisk.Disk) error { return d.FlipBits(file, int64(at), 1<<(at%8)) },
			})
		}
		for at := min(len(data), used+64) - 1; at >= 0; at -= *stride * 7 {
			all = append(all, injury{
				name: fmt.Sprintf("cut %s at %d", name, at), path: file, inPadding: at >= used,
				apply: func(d *simdisk.Disk) error { return d.Overwrite(file, []byte(data[:at])) },
			})
		}
	}
	return all
}

// eachInjury runs test on a damaged copy of the disk for each injury to dir.
func eachInjury(t *testing.T, disk *simdisk.Disk, dir string, test func(*testing.T, *simdisk.Disk, injury)) {
	all := injuries(disk, dir)
	for _, hurt := range all {
		damaged := disk.Clone()
		if err := hurt.apply(damaged); err != nil {
			t.Fatal(err)
		}
		if !t.Run(hurt.name, func(t *testing.T) { test(t, damaged, hurt) }) {
			t.Fatalf("replay: go test ./lsm/repair -run '^%s$/^%s$' -stride %d", t.Name(), strings.ReplaceAll(hurt.name, " ", "_"), *stride)
		}
	}
	t.Logf("%d injuries", len(all))
}

// read reads all of the sample, past included. It fails the test unless every
// answer is right or reports damage.
func (s sample) read(t *testing.T, disk *simdisk.Disk, dir string) error {
	opts := storetest.Options(disk)
	opts.ReadOnly = true
	db, err := lsm.Open(dir, opts)
	if err == nil {
		defer db.Close()
		past := must(db.SnapshotAt(s.past.Version))
		err = errors.Join(storetest.CheckReads(db, nil, s.Want), storetest.CheckReads(db, past, s.past.Contents))
	}
	if err != nil && (errors.Is(err, storetest.ErrWrongAnswer) || !errors.Is(err, lsm.ErrCorrupt)) {
		t.Fatal(err)
	}
	return err
}

// mayHoldDeadValues returns the large-value files that no one table uses in full.
func mayHoldDeadValues(state *manifest.State) map[string]bool {
	const footerSize = 32
	partial := map[string]bool{}
	for _, tree := range state.Trees {
		for s := range tree.Slices {
			for _, use := range s.Table.Values {
				name := use.ID.Name(base.ValueFile)
				so, seen := partial[name]
				partial[name] = (so || !seen) && use.Bytes+footerSize < use.FileSize
			}
		}
	}
	return partial
}

func TestDamageGivesTheRightAnswerOrAnErrorAndFailsTheCheck(t *testing.T) {
	t.Parallel()
	s := closedSample(t)
	partial := mayHoldDeadValues(s.state())
	eachInjury(t, s.disk, dataDir, func(t *testing.T, disk *simdisk.Disk, hurt injury) {
		readErr := s.read(t, disk, dataDir)
		mayBeDead := hurt.inPadding || hurt.isFlip && partial[path.Base(hurt.path)]
		report := must(repair.Check(t.Context(), dataDir, options(disk)))
		if len(report.Damage) == 0 && (readErr != nil || !mayBeDead) {
			t.Fatalf("the check passes; reads gave %v", readErr)
		}
		for _, damage := range report.Damage {
			if damage.File != hurt.path {
				t.Errorf("the check blames another file: %v", damage.Err())
			}
		}
	})
}

// A backup's log has no torn end, so this holds for it as for a closed store.
func TestDamageToTheLogOfABackupIsFound(t *testing.T) {
	t.Parallel()
	s := crashedSample(t)
	must(repair.BackupDirectory(t.Context(), dataDir, backupDir, options(s.disk)))
	found := 0
	eachInjury(t, s.disk, backupDir, func(t *testing.T, disk *simdisk.Disk, hurt injury) {
		if path.Ext(hurt.path) != string(base.LogFile) || s.read(t, disk, backupDir) == nil {
			return
		}
		if found++; len(must(repair.Check(t.Context(), backupDir, options(disk))).Damage) == 0 {
			t.Error("reads fail and the check passes")
		}
	})
	if found == 0 {
		t.Error("no damage reached the log")
	}
}

func TestCompactionNeverHidesDamage(t *testing.T) {
	t.Parallel()
	s := closedSample(t)
	eachInjury(t, s.disk, dataDir, func(t *testing.T, disk *simdisk.Disk, _ injury) {
		db, err := lsm.Open(dataDir, storetest.Options(disk))
		if err == nil {
			for _, tree := range append(db.Trees(), db.DefaultTree()) {
				err = errors.Join(err, tree.Compact(nil, nil))
			}
			err = errors.Join(err, storetest.CheckReads(db, nil, s.Want), db.Close())
		}
		if err != nil && (errors.Is(err, storetest.ErrWrongAnswer) || !errors.Is(err, lsm.ErrCorrupt)) {
			t.Fatal(err)
		}
	})
}
