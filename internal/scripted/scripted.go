// Package scripted runs the text scripts in a package's testdata. A line is a
// command, and the indented lines below it are its answer.
package scripted

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var rewrite = flag.Bool("rewrite", false, "replace the answers in testdata")

// Run calls start for each script, and compares what the function that it returns answers to each command.
func Run(t *testing.T, start func() (answer func(words []string) []string)) {
	t.Helper()
	files, _ := filepath.Glob("testdata/*.txt")
	if len(files) == 0 {
		t.Fatal("no scripts")
	}
	for _, file := range files {
		script, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		if got := play(string(script), start()); *rewrite {
			if err := os.WriteFile(file, []byte(got), 0o644); err != nil {
				t.Fatal(err)
			}
		} else if got != string(script) {
			t.Errorf("%s differs; see how with -rewrite and git diff", file)
		}
	}
}

func play(script string, answer func([]string) []string) string {
	var out strings.Builder
	for line := range strings.Lines(script) {
		if strings.HasPrefix(line, "  ") {
			continue
		}
		out.WriteString(line)
		if words := strings.Fields(line); len(words) > 0 && words[0] != "#" {
			for _, text := range answer(words) {
				out.WriteString("  " + text + "\n")
			}
		}
	}
	return out.String()
}
