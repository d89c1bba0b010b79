package lsm_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stele/stele/internal/seeded"
	"github.com/stele/stele/internal/storetest"
	"github.com/stele/stele/internal/vfs"
	"github.com/stele/stele/lsm"
)

// The mount is made in a child with namespaces of its own, so it ends with the child.
func TestARealDiskFillsUpAndRecovers(t *testing.T) {
	dir := os.Getenv(childVariable)
	if dir == "" {
		child := childTest(t, t.TempDir())
		child.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		}
		output, err := child.CombinedOutput()
		if child.Process == nil || strings.Contains(string(output), "--- SKIP") {
			t.Skipf("a tmpfs cannot be mounted here: %v\n%s", err, output)
		} else if err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		return
	}
	for _, noSync := range []bool{false, true} {
		if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=8m"); err != nil {
			t.Skip(err)
		}
		fillRealDisk(t, dir, noSync)
	}
}

func fillRealDisk(t *testing.T, mount string, noSync bool) {
	ballast, dir := filepath.Join(mount, "ballast"), filepath.Join(mount, "data")
	opts := lsm.Options{NoSync: noSync, MemtableSize: 256 << 10, Logger: storetest.Options(nil).Logger}
	s := storetest.Create(t, dir, opts)
	s.Must(os.WriteFile(ballast, make([]byte, 6<<20), 0o600))
	rng := rand.New(rand.NewPCG(1, 0))
	write := func() error {
		key, value := fmt.Sprint(rng.Uint64()), seeded.Bytes(rng, rng.IntN(1500))
		err := s.Set([]byte(key), value)
		if err == nil {
			s.Want[""][key] = string(value)
		} else if !errors.Is(err, lsm.ErrUnavailable) || !errors.Is(err, syscall.ENOSPC) {
			t.Fatal(err)
		}
		return err
	}
	for refusals := 0; refusals < 50; {
		if write() != nil {
			refusals++
		}
	}
	s.Verify()
	if err := s.Close(); err != nil && !vfs.IsFull(err) {
		t.Fatal(err)
	}
	s.Open(opts)
	s.Verify()

	s.Must(os.Remove(ballast))
	eventually(t, "writes resume", func() bool { return write() == nil })
	for range 1000 {
		s.Must(write())
	}
	s.Reopen()
	s.Verify()
	s.Must(s.Close())
	checkFiles(t, vfs.OS{}, dir)
}
