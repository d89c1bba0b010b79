// Package scripts runs tests that are text files with their answers in them.
package scripts

import (
	"flag"
	"os"
	"path/filepath"
	"testing"
)

var rewrite = flag.Bool("rewrite", false, "replace the answers in testdata")

// Run checks that play, which returns a script with fresh answers, leaves each of testdata/*.txt as it is.
func Run(t *testing.T, play func(t *testing.T, script string) string) {
	files, _ := filepath.Glob("testdata/*.txt")
	if len(files) == 0 {
		t.Fatal("no scripts")
	}
	for _, file := range files {
		script, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		got := play(t, string(script))
		if *rewrite {
			if err := os.WriteFile(file, []byte(got), 0o644); err != nil {
				t.Fatal(err)
			}
		} else if got != string(script) {
			t.Errorf("%s differs; see how with -rewrite and git diff", file)
		}
	}
}
