// Package programs finds and runs the outside programs that tests check against.
package programs

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// start is where the tests began, before any of them changed folder.
var start, _ = os.Getwd()

// Look gives the path of a program that is on PATH or in the repository's .tools/<condaPackage>/bin.
func Look(condaPackage, name string) (string, error) {
	path, err := exec.LookPath(name)
	for dir := start; err != nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		path, err = exec.LookPath(filepath.Join(dir, ".tools", condaPackage, "bin", name))
	}
	if err != nil {
		return "", fmt.Errorf("%s is neither on PATH nor in .tools/%s/bin; `make test-programs` installs it", name, condaPackage)
	}
	return path, nil
}

// Find is Look for a test, which it skips if the program is missing.
func Find(t testing.TB, condaPackage, name string) string {
	t.Helper()
	path, err := Look(condaPackage, name)
	if err != nil {
		t.Skip(err)
	}
	return path
}

// DuckDB runs SQL in UTC and gives the rows of its results, a line each, with | between the columns.
func DuckDB(t testing.TB, sql string) string {
	t.Helper()
	cmd := exec.Command(Find(t, "duckdb", "duckdb"), "-init", os.DevNull, "-batch", "-bail", "-list", "-noheader")
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = strings.NewReader("SET autoinstall_known_extensions = false; SET TimeZone = 'UTC';\n"+sql+";\n"), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("DuckDB: %v\n%s\nin %.2000s", err, &stderr, sql)
	}
	return strings.TrimSuffix(string(out), "\n")
}
