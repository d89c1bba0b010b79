package lsm_test

import (
	"errors"
	"os"
	"syscall"
	"testing"

	"github.com/stele/stele/internal/storetest"
	"github.com/stele/stele/lsm"
)

// The limit is lowered in a child, so that no other test meets it.
func TestWritesResumeAfterTheProcessRunsOutOfHandles(t *testing.T) {
	dir := os.Getenv(childVariable)
	if dir == "" {
		if output, err := childTest(t, t.TempDir()).CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		return
	}
	s := storetest.Create(t, dir, lsm.Options{})
	var limit syscall.Rlimit
	s.Must(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	s.Must(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
	starved := errors.Join(s.Set([]byte("key"), nil), errorOf(s.CreateTree(lsm.TreeSpec{Name: "tree"})))
	refused := s.Flush()
	s.Must(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
	wantError(t, "calls that need no new file", starved, nil)
	wantError(t, "Flush", refused, syscall.EMFILE)
	s.Must(errors.Join(s.Set([]byte("key"), nil), s.Flush()))
}
