// Package schema works out a table's schema from those of its files.
//
// Each distinct column that a file brings (a path, an id and a type) is stored
// under a number of its own, as written. A leaf of the table lists the stored
// columns that feed it, so a change of type or name rewrites no statistics.
package schema

import (
	"errors"
	"fmt"

	"github.com/stele/stele/colmeta/stats"
)

// Limits of a file's schema.
const (
	maxDepth = 128
	maxName  = 4096
)

// Source is a stored column.
type Source struct {
	Number uint32
	Type   stats.Type
}

// Leaf is a column of the table.
type Leaf struct {
	stats.Column
	Sources []Source
	// Opaque says that files nest the column differently, so nothing is known of it.
	Opaque bool
	// Fingerprint is equal for leaves that read alike.
	Fingerprint uint64
}

// Top is a top-level column. One without leaves is not in the table.
type Top struct {
	Order  int // its place in the schema
	Leaves []Leaf
}

// Fold returns the form in which names are matched. Like SQL, it ignores the case
// of ASCII letters only.
func Fold(name string) string {
	folded := []byte(name)
	for i, c := range folded {
		if 'A' <= c && c <= 'Z' {
			folded[i] = c + 'a' - 'A'
		}
	}
	return string(folded)
}

// FoldStep is Fold for a step of a path.
func FoldStep(step stats.Step) stats.Step {
	if step.Kind != stats.Field {
		return stats.Step{Kind: step.Kind}
	}
	return stats.Step{Name: Fold(step.Name)}
}

// Validate reports what is wrong with the columns of a file or a declaration.
func Validate(columns []stats.Column) error {
	var root node
	for i := range columns {
		c := &columns[i]
		if err := validateColumn(c); err != nil {
			return fmt.Errorf("column %d (%.100q): %w", i+1, c.Path.String(), err)
		}
		leaf := root.insert(c.Path)
		if leaf.columns = append(leaf.columns, c); len(leaf.columns) > 1 {
			return fmt.Errorf("column %q occurs twice, ignoring case", c.Path)
		}
	}
	for i := range columns {
		if _, clash := root.find(columns[i].Path); clash != nil {
			return fmt.Errorf("column %q is nested in two ways", columns[i].Path)
		}
	}
	return nil
}

func validateColumn(c *stats.Column) error {
	if len(c.Path) == 0 || len(c.Path) > maxDepth || c.Path[0].Kind != stats.Field {
		return fmt.Errorf("a path has 1 to %d steps and starts with a field", maxDepth)
	}
	for _, step := range c.Path {
		if step.Kind > stats.MapValue || len(step.Name) > maxName {
			return fmt.Errorf("a step has a known kind and a name of at most %d bytes", maxName)
		}
	}
	if !c.Default.Fits(c.Type) {
		return errors.New("the default is not of its type")
	}
	return c.Type.Validate()
}

// Absent returns the entry of a block whose file lacks the leaf.
func (l *Leaf) Absent() stats.Entry {
	if !l.Default.Known() {
		return stats.Entry{MayNull: true, NoValue: true}
	}
	if !l.Type.Ordered() {
		return stats.Entry{MayNull: len(l.Path) > 1}
	}
	return stats.Entry{Min: l.Default, Max: l.Default, MayNull: len(l.Path) > 1}
}

// Convert returns an entry of a source in the leaf's type.
func (l *Leaf) Convert(e stats.Entry, from stats.Type) stats.Entry {
	if from == l.Type {
		return e
	}
	if e = e.Convert(from, l.Type); stats.Widen(from, l.Type) != l.Type { // a narrowing cast may wrap or fail
		return stats.Entry{MayNull: e.MayNull || !e.NoValue, MayNaN: l.Type.Kind == stats.Float, NoValue: e.NoValue}
	}
	return e
}
