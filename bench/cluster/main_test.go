package main

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stele/stele/internal/daemon"
	"github.com/stele/stele/internal/programs"
)

func TestEveryRowRunsAndChecksItsAnswers(t *testing.T) {
	programs.Find(t, "etcd", "etcd")
	programs.Find(t, "seaweedfs", "weed")
	stele := filepath.Join(t.TempDir(), "stele")
	if out, err := exec.Command("go", "-C", "../..", "build", "-o", stele, "./cmd/stele").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	if err := daemon.KeepClientsLocal(); err != nil {
		t.Fatal(err)
	}
	c := config{stele: stele, rows: regexp.MustCompile(""), callers: 4, rounds: 1, round: 5 * time.Millisecond, delay: time.Millisecond}
	if err := run(t.Context(), c); err != nil {
		t.Fatal(err)
	}
}
