// Package indexfile reads and extends the files that define composite indexes:
// index.yaml and datastore-indexes.xml.
package indexfile

import (
	"bytes"
	"cmp"
	"fmt"
	"path/filepath"
	"strings"

	"cloud.google.com/go/datastore/admin/apiv1/adminpb"

	"github.com/stele/stele/internal/yamlfile"
)

const maxProperties = 100

// document is a parsed file.
type document interface {
	definitions() []*adminpb.Index
	// extended returns the file's text with one more definition.
	extended(index *adminpb.Index) []byte
}

// Read returns the indexes that a file of either format defines, each once. An
// error names the file and the line.
func Read(path string) ([]*adminpb.Index, error) {
	text, err := yamlfile.ReadBytes(path)
	if err != nil {
		return nil, err
	}
	doc, err := parse(path, text)
	if err != nil {
		return nil, err
	}
	var indexes []*adminpb.Index
	seen := map[string]bool{}
	for _, index := range doc.definitions() {
		if id := identity(index); !seen[id] {
			seen[id], indexes = true, append(indexes, index)
		}
	}
	return indexes, nil
}

// parse tells the format by the text, or by the name if there is none.
func parse(path string, text []byte) (doc document, err error) {
	text, err = yamlfile.UTF8(text)
	switch content := bytes.TrimSpace(text); {
	case err != nil:
	case len(content) == 0 && strings.EqualFold(filepath.Ext(path), ".xml"):
		doc, err = parseXML([]byte(emptyXML))
	case bytes.HasPrefix(content, []byte("<")):
		doc, err = parseXML(text)
	default:
		return parseYAML(path, text)
	}
	if err != nil {
		return nil, inFile(path, err)
	}
	return doc, nil
}

func inFile(path string, err error) error { return fmt.Errorf("%s: %w", path, err) }

// identity is equal for definitions of the same index.
func identity(index *adminpb.Index) string {
	id := fmt.Appendf(nil, "%q%t", index.GetKind(), hasAncestors(index))
	for _, property := range index.GetProperties() {
		id = fmt.Appendf(id, "%q%t", property.GetName(), descends(property))
	}
	return string(id)
}

func hasAncestors(index *adminpb.Index) bool {
	return index.GetAncestor() == adminpb.Index_ALL_ANCESTORS
}

func descends(property *adminpb.Index_IndexedProperty) bool {
	return property.GetDirection() == adminpb.Index_DESCENDING
}

// setting is a value as the file spells it. The zero value is an absent one.
type setting struct {
	text string
	line int
}

func mistake(line int, format string, args ...any) error {
	return fmt.Errorf("line %d: %s", line, fmt.Sprintf(format, args...))
}

func newIndex(line int, kind, ancestor setting) (*adminpb.Index, error) {
	if kind.text == "" {
		return nil, mistake(line, "the index has no kind")
	}
	switch strings.ToLower(ancestor.text) {
	case "yes", "true", "on", "1":
		return &adminpb.Index{Kind: kind.text, Ancestor: adminpb.Index_ALL_ANCESTORS}, nil
	case "no", "false", "off", "0", "":
		return &adminpb.Index{Kind: kind.text, Ancestor: adminpb.Index_NONE}, nil
	}
	return nil, mistake(ancestor.line, "ancestor is %q; want true or false, or yes or no", ancestor.text)
}

func addProperty(index *adminpb.Index, line int, name, direction setting) error {
	property := &adminpb.Index_IndexedProperty{Name: name.text}
	switch strings.ToLower(cmp.Or(direction.text, "asc")) {
	case "asc", "ascending":
		property.Direction = adminpb.Index_ASCENDING
	case "desc", "descending":
		property.Direction = adminpb.Index_DESCENDING
	default:
		return mistake(direction.line, "direction is %q; want asc or desc", direction.text)
	}
	if name.text == "" {
		return mistake(line, "the property has no name")
	}
	if len(index.Properties) == maxProperties {
		return mistake(line, "an index cannot have more than %d properties", maxProperties)
	}
	index.Properties = append(index.Properties, property)
	return nil
}
