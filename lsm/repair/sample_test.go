package repair_test

import (
	"maps"
	"path"
	"slices"
	"testing"

	"github.com/stele/stele/internal/lsmtest"
	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/internal/storetest"
	"github.com/stele/stele/internal/vfs/simdisk"
	"github.com/stele/stele/lsm/repair"
)

const dataDir = "/data"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func options(disk *simdisk.Disk) repair.Options {
	return repair.Options{FS: disk, Kinds: lsmtest.Kinds()}
}

type sample struct {
	*storetest.Store
	disk *simdisk.Disk
	past storetest.Past
}

func openSample(t *testing.T) sample {
	disk := simdisk.New(1)
	s := storetest.Create(t, dataDir, storetest.Options(disk))
	return sample{Store: s, disk: disk, past: s.FillSample()}
}

func closedSample(t *testing.T) sample {
	s := openSample(t)
	s.Must(s.Close())
	return s
}

// crashedSample has commits in its log.
func crashedSample(t *testing.T) sample {
	s := openSample(t)
	s.LogSample()
	s.disk = s.disk.Kill()
	return s
}

func (s sample) state() *manifest.State { return must(manifest.Load(s.disk, dataDir)) }

// files returns the bytes of each file in dir, by path.
func files(disk *simdisk.Disk, dir string) map[string]string {
	all := map[string]string{}
	for _, name := range must(disk.List(dir)) {
		all[path.Join(dir, name)] = string(must(disk.ReadFile(path.Join(dir, name))))
	}
	return all
}

func pathsEnding(disk *simdisk.Disk, dir, extension string) []string {
	paths := slices.Sorted(maps.Keys(files(disk, dir)))
	return slices.DeleteFunc(paths, func(p string) bool { return path.Ext(p) != extension })
}

// liveLog is the newest segment; an older one is only kept for reuse.
func (s sample) liveLog() string { return slices.Max(pathsEnding(s.disk, dataDir, ".log")) }

// wantStore requires dir to pass its check and to hold want.
func wantStore(t *testing.T, disk *simdisk.Disk, dir string, want storetest.Contents) {
	t.Helper()
	if diff := want.Diff(checkedContents(t, disk, dir)); diff != "" {
		t.Fatalf("%s: %s", dir, diff)
	}
}

func checkedContents(t *testing.T, disk *simdisk.Disk, dir string) storetest.Contents {
	t.Helper()
	if report, err := repair.Check(t.Context(), dir, options(disk)); err != nil || len(report.Damage) > 0 {
		t.Fatalf("check of %s: %+v, %v", dir, report, err)
	}
	got, err := storetest.ReadDirectory(disk, dir)
	if err != nil {
		t.Fatal(err)
	}
	return got
}
