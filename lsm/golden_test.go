package lsm_test

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/internal/storetest"
	"github.com/stele/stele/internal/vfs"
	"github.com/stele/stele/lsm"
)

var regenerate = flag.Bool("lsm.regenerate", false, "rewrite the golden directory; only for a format that has not been released")

var goldenDir = filepath.Join("testdata", fmt.Sprint("format", base.FormatVersion))

// golden is what the golden store must read as.
type golden struct {
	Present storetest.Contents
	Past    storetest.Past
}

func writeGolden(t *testing.T) {
	s := newSimStore(t, func(o *lsm.Options) { o.Compression = lsm.CompressionZstd }) // and so S2 too
	past := s.FillSample()
	s.Reopen()
	s.Add(lsm.TreeSpec{Name: "only in an edit"})
	s.LogSample()
	want, err := json.MarshalIndent(golden{Present: s.Want, Past: past}, "", " ")
	s.Must(errors.Join(err, os.RemoveAll(goldenDir), os.MkdirAll(goldenDir, 0o755), os.WriteFile(goldenDir+".json", want, 0o644)))
	for path, data := range s.files("*") {
		s.Must(os.WriteFile(filepath.Join(goldenDir, filepath.Base(path)), []byte(data), 0o644))
	}
}

func TestTheGoldenDirectoryOpens(t *testing.T) {
	if *regenerate {
		writeGolden(t)
	}
	var want golden
	dir := t.TempDir()
	data, err := os.ReadFile(goldenDir + ".json")
	if err := errors.Join(err, json.Unmarshal(data, &want), os.CopyFS(dir, os.DirFS(goldenDir))); err != nil {
		t.Fatal(err)
	}
	checkFiles(t, vfs.OS{}, dir)
	wantEveryFeature(t, dir)

	s := storetest.Create(t, dir, storetest.Options(vfs.OS{}))
	s.Want = want.Present
	for range 2 {
		past, err := s.SnapshotAt(want.Past.Version)
		s.Must(err)
		s.Verify()
		s.Must(errors.Join(storetest.CheckReads(s.DB, past, want.Past.Contents), s.Named("left").Compact(nil, nil), s.Compact(nil, nil)))
	}
}

func wantEveryFeature(t *testing.T, dir string) {
	state, err := manifest.Load(vfs.OS{}, dir)
	if err != nil {
		t.Fatal(err)
	}
	var sections, values, split, runs bool
	for _, tree := range state.Trees {
		runs = runs || len(tree.Runs) > 1
		for s := range tree.Slices {
			sections = sections || s.Table.Keys > 0 && s.Table.History > 0 && s.Table.Ranges > 0
			values, split = values || len(s.Table.Values) > 0, split || s.Share < 1
		}
	}
	if !sections || !values || !split || !runs || state.Log == nil {
		t.Errorf("the directory has all sections %t, large values %t, a split %t, several runs %t, log %v", sections, values, split, runs, state.Log)
	}
}
