package lsm_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stele/stele/internal/storetest"
	"github.com/stele/stele/internal/vfs"
	"github.com/stele/stele/lsm"
)

func truncateAll(t *testing.T, dir, pattern string) {
	paths, err := filepath.Glob(filepath.Join(dir, pattern))
	if err != nil || len(paths) == 0 {
		t.Fatalf("no %s: %v", pattern, err)
	}
	for _, path := range paths {
		if err := os.Truncate(path, 0); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAFileShortenedWhileMappedGivesAnError(t *testing.T) {
	for _, pattern := range []string{"*.table", "*.values"} {
		dir := t.TempDir()
		opts := storetest.Options(vfs.OS{})
		opts.NoSync, opts.CacheSize = true, 1
		s := storetest.Create(t, dir, opts)
		for i := range 1000 {
			s.Put("", fmt.Sprint(i), storetest.Text(fmt.Sprint(i), 50+i%2*storetest.LargeValueSize))
		}
		s.Settle()
		s.Verify()
		truncateAll(t, dir, pattern)
		err := storetest.CheckReads(s.DB, nil, s.Want)
		if err == nil || errors.Is(err, storetest.ErrWrongAnswer) || !strings.Contains(err.Error(), "fault on mapped file") {
			t.Errorf("reads of a shortened %s: %.500v", pattern, err)
		}
		if s.Compact(nil, nil) == nil {
			t.Errorf("a shortened %s was compacted", pattern)
		}
	}
}

func TestWritesGoOnAboveADamagedRun(t *testing.T) {
	dir := t.TempDir()
	db, err := lsm.Open(dir, lsm.Options{NoSync: true, InlineMaintenance: true, Logger: storetest.Options(nil).Logger})
	must(err)
	overwrite := func(round int) {
		for i := range 100 {
			if err := db.Set(fmt.Append(nil, i), fmt.Append(nil, round)); err != nil {
				t.Fatalf("round %d: %v", round, err)
			}
		}
		must(db.Flush())
	}
	overwrite(0)
	truncateAll(t, dir, "*.table")
	for round := 1; round <= 100; round++ {
		overwrite(round)
	}
	if value, err := db.Get([]byte("7")); err != nil || string(value) != "100" {
		t.Errorf("got %q, %v", value, err)
	}
	if m := db.Metrics(); m.Failures == 0 || m.MaxRuns > 12 {
		t.Errorf("%d failed compactions left %d runs", m.Failures, m.MaxRuns)
	}
	must(db.Close())
}

func TestAStoreOutlastsAChangeOfDirectory(t *testing.T) {
	home := t.TempDir()
	t.Chdir(home)
	db, err := lsm.Open("store", lsm.Options{})
	must(err)
	t.Chdir(t.TempDir())
	if err := errors.Join(db.Set([]byte("key"), nil), db.Close()); err != nil {
		t.Fatal(err)
	}
	if tables, _ := filepath.Glob(filepath.Join(home, "store", "*.table")); len(tables) != 1 {
		t.Errorf("the store has tables %v", tables)
	}
}

func TestALogShortenedWhileMappedStopsWrites(t *testing.T) {
	dir := t.TempDir()
	s := storetest.Create(t, dir, lsm.Options{NoSync: true, Logger: storetest.Options(nil).Logger})
	s.Put("", "before", "value")
	truncateAll(t, dir, "*.log")
	wantError(t, "a write", s.Set([]byte("after"), nil), lsm.ErrUnavailable)
	s.Verify()
}

func TestRefusedDirectIOFallsBackAndIsReported(t *testing.T) {
	for _, refused := range []bool{false, true} {
		s := newSimStore(t, func(o *lsm.Options) { o.BufferedWrites, o.DirectReads = false, true })
		if refused {
			s.disk.RefuseDirect()
		}
		s.Reopen()
		s.FillSample()
		s.LogSample()
		s.restart(s.disk.PowerCut())
		if s.Verify(); s.Metrics().DirectWrites == refused {
			t.Errorf("with direct I/O refused %t, DirectWrites is the same", refused)
		}
	}
}

func TestOneWriterHoldsTheDirectory(t *testing.T) {
	wantLocked := func(dir string) {
		for _, readOnly := range []bool{false, true} {
			wantError(t, "a second open", errorOf(lsm.Open(dir, lsm.Options{ReadOnly: readOnly})), lsm.ErrLocked)
		}
	}
	if dir := os.Getenv(childVariable); dir != "" {
		wantLocked(dir)
		return
	}
	dir := t.TempDir()
	s := storetest.Create(t, dir, lsm.Options{})
	// With fcntl locks, these failures would release the first open's lock.
	wantLocked(dir)
	if output, err := childTest(t, dir).CombinedOutput(); err != nil || !strings.Contains(string(output), "--- PASS") {
		t.Errorf("in a child: %v\n%s", err, output)
	}
	s.Put("", "still", "writable")
	s.Must(s.Close())

	s.Open(lsm.Options{ReadOnly: true})
	_, err := storetest.ReadDirectory(vfs.OS{}, dir)
	wantError(t, "a second reader", err, nil)
	wantError(t, "a writer among readers", errorOf(lsm.Open(dir, lsm.Options{})), lsm.ErrLocked)
	s.Verify()
}
