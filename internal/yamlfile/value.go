package yamlfile

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// Value is a place in a file. The zero Value is an absent one: every method
// returns its zero result, and none finds a mistake.
type Value struct {
	file *File
	key  string
	node *yaml.Node
}

func (f *File) value(key string, node *yaml.Node) Value {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	return Value{f, key, node}
}

// Given reports whether the value is there and not null.
func (v Value) Given() bool { return v.node != nil && v.node.Tag != "!!null" }

// Key returns the key that the value, or the list that holds it, stands under.
func (v Value) Key() string { return v.key }

// Node returns the value as the YAML library has it, or nil.
func (v Value) Node() *yaml.Node { return v.node }

// Line returns the value's line, or 0.
func (v Value) Line() int {
	if v.node == nil {
		return 0
	}
	return v.node.Line
}

// Where returns "FILE: line N", for a fault that shows only later.
func (v Value) Where() string {
	if v.node == nil {
		return ""
	}
	return fmt.Sprintf("%s: line %d", v.file.name, v.node.Line)
}

// Mistake records a mistake at the value's line, unless the file has one already.
// Report a missing key at the mapping that lacks it.
func (v Value) Mistake(format string, args ...any) {
	if v.node != nil && v.file.err == nil {
		v.file.err = fmt.Errorf("%s: %s", v.Where(), fmt.Sprintf(format, args...))
	}
}

// Want records that a single value is not what it should be.
func (v Value) Want(format string, args ...any) {
	v.Mistake("%s is %.80q; want %s", v.key, v.Text(), fmt.Sprintf(format, args...))
}

// Pair is an entry of a mapping.
type Pair struct{ Key, Value Value }

// Pairs returns the entries of a mapping with any keys, those merged in by "<<" last.
func (v Value) Pairs() []Pair {
	return v.pairs("name", func(key string) string { return key })
}

// Fields returns the values of a mapping that may have only the given keys, which
// are in lower case and match in any.
func (v Value) Fields(keys ...string) map[string]Value {
	values := map[string]Value{}
	for _, pair := range v.pairs(keys[0], strings.ToLower) {
		if !slices.Contains(keys, pair.Value.key) {
			pair.Key.Mistake("unknown key %.80q; the keys at this indentation are %s", pair.Key.Text(), strings.Join(keys, ", "))
		}
		values[pair.Value.key] = pair.Value
	}
	return values
}

func (v Value) pairs(example string, fold func(string) string) (pairs []Pair) {
	if !v.Given() || v.file.err != nil { // merges could make the rest slow
		return nil
	}
	givenIn := map[string]*yaml.Node{}
	merged := map[*yaml.Node]bool{}
	for mappings := []Value{v}; len(mappings) > 0; mappings = mappings[1:] {
		mapping := mappings[0].node
		if mapping.Kind != yaml.MappingNode {
			mappings[0].Mistake(`expected "%s: ..."`, example)
			return nil
		}
		if merged[mapping] {
			continue
		}
		merged[mapping] = true
		for nodes := range slices.Chunk(mapping.Content, 2) {
			key := v.file.value("a key", nodes[0])
			value := v.file.value(fold(key.Text()), nodes[1])
			switch {
			case key.node.Tag == "!!merge" && value.node.Kind == yaml.SequenceNode:
				mappings = append(mappings, value.Items()...)
			case key.node.Tag == "!!merge":
				mappings = append(mappings, value)
			case givenIn[value.key] == mapping:
				key.Mistake("%s is given twice; each item of a list begins with a dash", value.key)
			case givenIn[value.key] == nil:
				givenIn[value.key], pairs = mapping, append(pairs, Pair{key, value})
			}
		}
	}
	return pairs
}

// IsList reports whether the value is a list.
func (v Value) IsList() bool { return v.Given() && v.node.Kind == yaml.SequenceNode }

// Items returns the items of a list.
func (v Value) Items() (items []Value) {
	if !v.IsList() {
		if v.Given() {
			v.Mistake("%s must be a list, each item beginning with a dash", v.key)
		}
		return nil
	}
	for _, node := range v.node.Content {
		items = append(items, v.file.value(v.key, node))
	}
	return items
}

// Text returns a single value as it is spelled.
func (v Value) Text() string {
	if !v.Given() {
		return ""
	}
	if v.node.Kind != yaml.ScalarNode {
		v.Mistake("%s must be a single value", v.key)
	}
	return v.node.Value
}

// Int returns a whole number from least to most.
func (v Value) Int(least, most int) int {
	n, err := strconv.Atoi(strings.TrimSpace(v.Text()))
	if v.Given() && (err != nil || n < least || n > most) {
		v.Want("a whole number from %d to %d", least, most)
		return 0
	}
	return n
}

// Float returns a number from least to most.
func (v Value) Float(least, most float64) float64 {
	n, err := strconv.ParseFloat(strings.TrimSpace(v.Text()), 64)
	if within := n >= least && n <= most; v.Given() && (err != nil || !within) {
		v.Want("a number from %s to %s", strconv.FormatFloat(least, 'f', -1, 64), strconv.FormatFloat(most, 'f', -1, 64))
		return 0
	}
	return n
}

// Duration returns a time such as 30ms or 1h30m, which is not negative.
func (v Value) Duration() time.Duration {
	d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(v.Text(), " ", "")))
	if v.Given() && (err != nil || d < 0) {
		v.Want("a time with its unit, such as 30ms, 10s or 5m")
		return 0
	}
	return d
}

// Bool returns a truth value.
func (v Value) Bool() bool {
	switch strings.ToLower(v.Text()) {
	case "yes", "true", "on", "1":
		return true
	case "no", "false", "off", "0", "":
	default:
		v.Want("true or false, or yes or no")
	}
	return false
}
