package main

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestEveryRowRunsAndChecksItsAnswers(t *testing.T) {
	dir := t.TempDir()
	var out []byte
	for _, cmd := range []*exec.Cmd{
		exec.Command("go", "-C", "../..", "build", "-o", dir, "./cmd/stele"),
		exec.Command("go", "build", "-o", dir, "."),
		exec.Command(filepath.Join(dir, "bigtable"), "-stele", filepath.Join(dir, "stele"), "-dir", dir,
			"-rows", "500", "-wide", "100", "-rounds", "1", "-time", "5ms"),
	} {
		var err error
		if out, err = cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", cmd, err, out)
		}
	}
	if rows := strings.Count(string(out), ": met") + strings.Count(string(out), "missed"); rows != len(workloads)+len(wideReads) {
		t.Errorf("%d rows in:\n%s", rows, out)
	}
}
