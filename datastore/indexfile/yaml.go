package indexfile

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"cloud.google.com/go/datastore/admin/apiv1/adminpb"
	"go.yaml.in/yaml/v3"

	"github.com/stele/stele/internal/yamlfile"
)

type yamlDocument struct {
	text    []byte
	indexes []*adminpb.Index
	list    *yaml.Node // the value of "indexes", if there is one
	// nextLine is that of whatever follows the list, or 0.
	nextLine int
	layout   yamlLayout
}

// yamlLayout is how far the dashes and the keys of the two lists are indented.
type yamlLayout struct{ indexDash, indexKey, propertyDash, propertyKey int }

var usualLayout = yamlLayout{0, 2, 2, 4}

func parseYAML(path string, text []byte) (document, error) {
	file, err := yamlfile.Parse(path, text)
	if err != nil {
		return nil, err
	}
	doc := &yamlDocument{text: text, layout: usualLayout}
	for _, root := range file.Documents() {
		list := root.Fields("indexes", "application")["indexes"]
		doc.list, doc.nextLine = list.Node(), 0
		nodes := root.Node().Content
		if at := slices.Index(nodes, doc.list); at >= 0 && at+1 < len(nodes) {
			doc.nextLine = nodes[at+1].Line
		}
		for _, entry := range list.Items() {
			// A mistake of form comes first, since the other may follow from it.
			if err := doc.readIndex(entry); err != nil {
				return nil, cmp.Or(file.Err(), inFile(path, err))
			}
		}
	}
	return doc, file.Err()
}

func (doc *yamlDocument) readIndex(entry yamlfile.Value) error {
	given := entry.Fields("kind", "ancestor", "properties")
	index, err := newIndex(entry.Line(), scalar(given["kind"]), scalar(given["ancestor"]))
	if err != nil {
		return err
	}
	properties := given["properties"].Items()
	for _, property := range properties {
		given := property.Fields("name", "direction")
		if err := addProperty(index, property.Line(), scalar(given["name"]), scalar(given["direction"])); err != nil {
			return err
		}
	}
	doc.indexes = append(doc.indexes, index)
	dash := doc.list.Column - 1
	doc.layout = yamlLayout{dash, dash + 2, dash + 2, dash + 4}
	if len(properties) > 0 {
		found := yamlLayout{dash, entry.Node().Column - 1, given["properties"].Node().Column - 1, properties[0].Node().Column - 1}
		if found.indexDash+2 <= found.indexKey && found.indexKey <= found.propertyDash && found.propertyDash+2 <= found.propertyKey {
			doc.layout = found
		}
	}
	return nil
}

func scalar(value yamlfile.Value) setting { return setting{value.Text(), value.Line()} }

func (doc *yamlDocument) definitions() []*adminpb.Index { return doc.indexes }

func (doc *yamlDocument) extended(index *adminpb.Index) []byte {
	lines := slices.Collect(bytes.Lines(doc.text))
	var added string
	switch {
	case doc.list == nil:
		added = "indexes:\n"
	case len(doc.list.Content) == 0 && doc.list.Value+doc.list.Tag != "!!null" && doc.list.Line <= len(lines):
		// An empty list that is spelled out, as [] or null, has to go.
		spelled, line := doc.list.Value, &lines[doc.list.Line-1]
		if spelled == "" {
			spelled = "[]"
		}
		*line = bytes.Replace(*line, []byte(" "+spelled), nil, 1)
	}
	if !slices.ContainsFunc(lines, func(line []byte) bool { return string(bytes.TrimSpace(line)) == "# "+marker }) {
		added += "\n# " + marker + "\n"
	}
	end := len(lines)
	if doc.nextLine > 0 {
		end = min(doc.nextLine-1, end)
	} else if last := slices.IndexFunc(lines, func(line []byte) bool { return bytes.HasPrefix(line, []byte("...")) }); last >= 0 {
		end = last
	}
	return insert(slices.Concat(lines[:end]...), added+"\n"+doc.layout.format(index), slices.Concat(lines[end:]...))
}

// YAML returns an index as an item of the list in index.yaml.
func YAML(index *adminpb.Index) string { return usualLayout.format(index) }

func (l yamlLayout) format(index *adminpb.Index) string {
	var text strings.Builder
	item := func(dash, key int, content string) {
		fmt.Fprintf(&text, "%*s%-*s%s\n", dash, "", key-dash, "-", content)
	}
	line := func(key int, content string) { fmt.Fprintf(&text, "%*s%s\n", key, "", content) }
	item(l.indexDash, l.indexKey, "kind: "+quote(index.GetKind()))
	if hasAncestors(index) {
		line(l.indexKey, "ancestor: yes")
	}
	line(l.indexKey, "properties:")
	for _, property := range index.GetProperties() {
		item(l.propertyDash, l.propertyKey, "name: "+quote(property.GetName()))
		if descends(property) {
			line(l.propertyKey, "direction: desc")
		}
	}
	return text.String()
}

// quote keeps a name on one line, and a string for every YAML reader.
func quote(name string) string {
	if plain, err := yaml.Marshal(name); err == nil && string(plain) == name+"\n" {
		return name
	}
	return strconv.Quote(name) // Go's escapes are all YAML's too
}
