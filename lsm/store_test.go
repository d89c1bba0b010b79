package lsm_test

import (
	"errors"
	"os"
	"os/exec"
	"path"
	"testing"
	"time"

	"github.com/stele/stele/internal/lsmtest"
	"github.com/stele/stele/internal/storetest"
	"github.com/stele/stele/internal/vfs"
	"github.com/stele/stele/internal/vfs/simdisk"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/lsm/repair"
)

const simDir = "/data"

// simStore is a store on a simulated disk of its own.
type simStore struct {
	*storetest.Store
	t    *testing.T
	disk *simdisk.Disk
	opts lsm.Options
}

// newSimStore starts from storetest.Options, which configure may change.
func newSimStore(t *testing.T, configure func(*lsm.Options)) simStore {
	t.Helper()
	disk := simdisk.New(1)
	opts := storetest.Options(disk)
	if configure != nil {
		configure(&opts)
	}
	return simStore{Store: storetest.Create(t, simDir, opts), t: t, disk: disk, opts: opts}
}

func inBackground(o *lsm.Options) { o.InlineMaintenance = false }

// restart opens the store on what a crash has left of its disk.
func (s *simStore) restart(disk *simdisk.Disk) {
	s.t.Helper()
	_ = s.Close() // its disk has stopped
	s.disk, s.opts.FS = disk, disk
	s.Open(s.opts)
}

// check verifies the invariants of the files as they are now.
func (s simStore) check() {
	s.t.Helper()
	checkFiles(s.t, s.disk.Clone(), simDir)
}

func checkFiles(t *testing.T, disk vfs.FS, dir string) {
	t.Helper()
	report, err := repair.Check(t.Context(), dir, repair.Options{FS: disk, Kinds: lsmtest.Kinds()})
	if err != nil || len(report.Damage) > 0 {
		t.Fatalf("check: %+v, %v", report, err)
	}
}

// files returns the contents of the files whose names end so, by path.
func (s simStore) files(extension string) map[string]string {
	names, err := s.disk.List(simDir)
	s.Must(err)
	files := map[string]string{}
	for _, name := range names {
		if file := path.Join(simDir, name); extension == "*" || path.Ext(name) == extension {
			data, err := s.disk.ReadFile(file)
			s.Must(err)
			files[file] = string(data)
		}
	}
	return files
}

func (s simStore) bytesIn(extension string) (size int) {
	for _, data := range s.files(extension) {
		size += len(data)
	}
	return size
}

func wantError(t *testing.T, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s: got %v, want %v", what, err, want)
	}
}

func eventually(t *testing.T, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !happened(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func errorOf[T any](_ T, err error) error { return err }

// childVariable holds the directory that a child process is to use.
const childVariable = "STELE_TEST_CHILD_DIRECTORY"

// childTest returns the command that runs the current test in a process of its own.
func childTest(t *testing.T, dir string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.v")
	cmd.Env = append(os.Environ(), childVariable+"="+dir)
	return cmd
}
