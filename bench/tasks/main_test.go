package main

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestEveryEntrantDeliversEachTaskOnce(t *testing.T) {
	dir := t.TempDir()
	stele, bench := filepath.Join(dir, "stele"), filepath.Join(dir, "tasks")
	run := func(command ...string) string {
		out, err := exec.Command(command[0], command[1:]...).CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", command, err, out)
		}
		return string(out)
	}
	run("go", "-C", "../..", "build", "-o", stele, "./cmd/stele")
	run("go", "build", "-o", bench, ".")
	out := run(bench, "-stele", stele, "-tasks", "200", "-waiting", "450", "-finished", "450", "-rounds", "1")
	if verdicts := strings.Count(out, ": met") + strings.Count(out, ": missed"); verdicts != 3 {
		t.Errorf("%d verdicts in:\n%s", verdicts, out)
	}
}
