// Package yamlfile reads the YAML files that people write, and reports a mistake
// with its file and line.
//
// Reading a value never fails: the file remembers its first mistake, so a caller
// reads everything and then asks Err.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"sort"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/stele/stele/internal/lazy"
)

const maxSize = 4 << 20

// File is a parsed file.
type File struct {
	name      string
	documents []Value
	err       error
}

// Read parses the file at path.
func Read(path string) (*File, error) {
	text, err := ReadBytes(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, text)
}

// ReadBytes returns a file as it is stored, unless it is too large to be one of settings.
func ReadBytes(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	if len(text) > maxSize {
		err = fmt.Errorf("%s: the file cannot be larger than %d MiB", path, maxSize>>20)
	}
	return text, errors.Join(err, file.Close())
}

// UTF8 decodes a text by its byte order mark, if it has one.
func UTF8(text []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	return text, err
}

// Parse parses the text of the file called name.
func Parse(name string, text []byte) (*File, error) {
	text, err := UTF8(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	roots, err := decode(text)
	if err != nil {
		return nil, fmt.Errorf("%s: line %d: %s (the text is not YAML; look for a tab, a no-break space or a Markdown fence)",
			name, lineOf(err, text), position().ReplaceAllString(err.Error(), ""))
	}
	file := &File{name: name}
	for _, root := range roots {
		if document := file.value("the file", root); document.Given() {
			file.documents = append(file.documents, document)
		}
	}
	return file, nil
}

func decode(text []byte) (roots []*yaml.Node, err error) {
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, err
		}
		roots = append(roots, document.Content[0])
	}
}

var position = lazy.Regexp(`^yaml: (line \d+: )?`)

// lineOf finds the first line at which a text fails with err. The library names
// no line for some errors, and for others the start of the enclosing block.
func lineOf(err error, text []byte) int {
	var ends []int
	end := 0
	for line := range bytes.Lines(text) {
		end += len(line)
		ends = append(ends, end)
	}
	problem := position().ReplaceAllString(err.Error(), "")
	return 1 + sort.Search(len(ends)-1, func(i int) bool {
		_, err := decode(text[:ends[i]])
		return err != nil && position().ReplaceAllString(err.Error(), "") == problem
	})
}

// Documents returns the file's documents, leaving out the empty ones.
func (f *File) Documents() []Value { return f.documents }

// Root returns the file's one document, which is absent if the file is empty.
func (f *File) Root() Value {
	if len(f.documents) == 0 {
		return Value{}
	}
	if len(f.documents) > 1 {
		f.documents[1].Mistake("a second document begins here; remove the --- above it and join the two")
	}
	return f.documents[0]
}

// Top returns the fields of a file that must have the first key, so that one
// which a failed export left empty does not pass for an empty list.
func (f *File) Top(keys ...string) map[string]Value {
	top := f.Root().Fields(keys...)
	if top[keys[0]].node == nil && f.err == nil {
		f.err = fmt.Errorf(`%s: line 1: expected "%s:", which may have nothing under it`, f.name, keys[0])
	}
	return top
}

// Err returns the first mistake, as "FILE: line N: ...".
func (f *File) Err() error { return f.err }
