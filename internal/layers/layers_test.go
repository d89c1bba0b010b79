package layers

import (
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"
)

const module = "github.com/stele/stele"

// layers runs from the top down. A package may import its own layer and those below it.
// A package outside the list is a helper: it counts as part of whatever imports it.
var layers = [][]string{
	{"cmd/stele"},
	{"."},
	{"internal/server"},
	{"internal/tasks", "internal/cluster"},
	{"datastore"},
	{"tablet"},
	{"colmeta"},
	{"lsm"},
	{"sstable", "wal"},
	{"internal/vfs", "internal/trace"},
}

// engine is what a user embeds, and engineModules is all that embedding it may cost them.
var (
	engine        = []string{"lsm", "sstable", "wal"}
	engineModules = []string{
		"github.com/cespare/xxhash/v2",
		"github.com/google/btree",
		"github.com/klauspost/compress",
		"golang.org/x/sys",
	}
)

func TestRepositoryKeepsItsLayers(t *testing.T) {
	imports := readImports(t, os.DirFS("../.."))
	if _, ok := imports["internal/vfs"]; !ok {
		t.Fatal("the repository's packages were not found")
	}
	for _, fault := range imports.faults() {
		t.Error(fault)
	}
}

func TestFaultsAreFound(t *testing.T) {
	files := fstest.MapFS{}
	for name, imported := range map[string]string{
		"lsm/fine.go":           module + "/wal",
		"lsm/fine_test.go":      module + "/tablet",
		"lsm/cache/fine.go":     "golang.org/x/sys/unix",
		"tablet/fine.go":        "google.golang.org/grpc",
		"colmeta/up.go":         module,
		"wal/helped.go":         module + "/internal/helper",
		"internal/helper/up.go": module + "/internal/trace",
		"internal/trace/dep.go": "example.com/heavy",
		"internal/vfs/side.go":  module + "/internal/other",
		"internal/other/up.go":  module + "/sstable/block",
	} {
		files[name] = &fstest.MapFile{Data: []byte("package p; import " + strconv.Quote(imported))}
	}
	want := []string{
		"colmeta imports ., which is above it",
		"internal/vfs imports sstable/block through internal/other, which is above it",
		"the engine depends on example.com/heavy through internal/trace",
	}
	if got := readImports(t, files).faults(); !slices.Equal(got, want) {
		t.Errorf("got faults\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

// graph maps a package's folder to the paths that it imports on any platform, tests aside.
type graph map[string][]string

func readImports(t *testing.T, root fs.FS) graph {
	t.Helper()
	imports := graph{}
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (name == "bench" || entry.Name() == "testdata" || entry.Name()[0] == '.'):
			return fs.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		source, err := fs.ReadFile(root, name)
		if err != nil {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			imports[path.Dir(name)] = append(imports[path.Dir(name)], strings.Trim(spec.Path.Value, `"`))
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return imports
}

func (g graph) faults() []string {
	faults := map[string]bool{}
	for folder := range g {
		top, depth := layerOf(folder)
		if top == "" {
			continue
		}
		g.walk(folder, isHelper, func(from, imported string) {
			target, ours := folderOf(imported)
			targetTop, targetDepth := layerOf(target)
			if !ours || targetTop == "" || targetDepth >= depth {
				return
			}
			if from != folder {
				target += " through " + from
			}
			faults[folder+" imports "+target+", which is above it"] = true
		})
		if !slices.Contains(engine, top) {
			continue
		}
		g.walk(folder, func(string) bool { return true }, func(from, imported string) {
			if !allowedInEngine(imported) {
				faults["the engine depends on "+imported+" through "+from] = true
			}
		})
	}
	return slices.Sorted(maps.Keys(faults))
}

// walk visits the imports of start, and of every package of ours that follow accepts on the way.
func (g graph) walk(start string, follow func(folder string) bool, visit func(from, imported string)) {
	queue := []string{start}
	for i := 0; i < len(queue); i++ {
		for _, imported := range g[queue[i]] {
			visit(queue[i], imported)
			if folder, ours := folderOf(imported); ours && follow(folder) && !slices.Contains(queue, folder) {
				queue = append(queue, folder)
			}
		}
	}
}

// layerOf returns the listed folder that holds folder and its place from the top, or "" for a helper.
func layerOf(folder string) (top string, depth int) {
	for depth, layer := range layers {
		for _, top := range layer {
			if within(folder, top) {
				return top, depth
			}
		}
	}
	return "", 0
}

func isHelper(folder string) bool {
	top, _ := layerOf(folder)
	return top == ""
}

func folderOf(imported string) (folder string, ours bool) {
	return path.Clean("./" + strings.TrimPrefix(imported, module)), within(imported, module)
}

func allowedInEngine(imported string) bool {
	first, _, _ := strings.Cut(imported, "/")
	standard := !strings.Contains(first, ".") && imported != "C"
	return standard || within(imported, module) ||
		slices.ContainsFunc(engineModules, func(m string) bool { return within(imported, m) })
}

func within(name, parent string) bool {
	return name == parent || strings.HasPrefix(name, parent+"/")
}
