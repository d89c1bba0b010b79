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
		exec.Command(filepath.Join(dir, "interfaces"), "-stele", filepath.Join(dir, "stele"), "-dir", dir, "-items", "20", "-rounds", "1", "-time", "0"),
	} {
		var err error
		if out, err = cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", cmd, err, out)
		}
	}
	want := 0
	for _, s := range sections {
		want += 2 + len(s.rows())
	}
	if lines := strings.Count(string(out), "|\n"); lines != want {
		t.Errorf("%d lines of tables, want %d, in:\n%s", lines, want, out)
	}
}
