package layers

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"
)

// Every command would pay for it at its start.
func TestNoPackageVariableCompilesAPattern(t *testing.T) {
	files := token.NewFileSet()
	check := func(node ast.Node) bool {
		switch n := node.(type) {
		case *ast.FuncDecl, *ast.FuncLit:
			return false
		case *ast.SelectorExpr:
			if from, ok := n.X.(*ast.Ident); ok && from.Name == "regexp" && n.Sel.Name == "MustCompile" {
				t.Errorf("%s: use lazy.Regexp", files.Position(n.Pos()))
			}
		}
		return true
	}
	err := filepath.WalkDir("../..", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.Name() == ".tools" || entry.Name() == "bench" || entry.Name() == "examples" || entry.Name() == "testdata":
			return fs.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(files, name, nil, parser.SkipObjectResolution)
		if err == nil {
			ast.Inspect(file, check)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}
