// Package index lays out the rows of Datastore's index tables and generates them
// from entities. docs/format-datastore.md gives the layout.
package index

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/stele/stele/datastore/internal/codec"
	"github.com/stele/stele/datastore/internal/entity"
)

const (
	// KeyProperty stands for an entity's key.
	KeyProperty = entity.KeyProperty
	// ScatterProperty is a hash that about one entity in 128 has, for sampling keys.
	ScatterProperty = "__scatter__"
)

const maxProperties = 100

// Property is a column of an index.
type Property struct {
	Name       string
	Descending bool
}

// Direction returns how the column's values are encoded.
func (p Property) Direction() codec.Direction {
	if p.Descending {
		return codec.Descending
	}
	return codec.Ascending
}

// IsKey reports whether the column holds the entity's path.
func (p Property) IsKey() bool { return p.Name == KeyProperty }

// Len returns the length of the column's value at the start of b, or 0 if there is none.
func (p Property) Len(b []byte) int {
	if p.IsKey() {
		return codec.PathLen(b, p.Direction())
	}
	return codec.ValueLen(b, p.Direction())
}

// Definition describes a composite index.
type Definition struct {
	Kind       string
	Ancestor   bool
	Properties []Property
	// Expiry marks the index of a time-to-live policy, on one property. It has a row
	// for each entity with a timestamp there, indexed or not, and serves no query.
	Expiry bool `json:",omitempty"`
}

// ID tells the composite indexes of a database apart.
type ID uint64

// Composite is an index that has rows.
type Composite struct {
	ID ID
	Definition
}

// Validate says why no such index can exist.
func (d Definition) Validate() error {
	if err := checkName("kind", d.Kind); err != nil {
		return err
	}
	switch count := len(d.Properties); {
	case count == 0:
		return fmt.Errorf("an index of kind %q has no properties", d.Kind)
	case count > maxProperties:
		return fmt.Errorf("an index of kind %q has %d properties; the limit is %d", d.Kind, count, maxProperties)
	}
	for _, p := range d.Properties {
		if err := checkName("property name", p.Name); err != nil {
			return fmt.Errorf("kind %q: %w", d.Kind, err)
		}
	}
	return nil
}

func checkName(what, name string) error {
	switch {
	case name == "":
		return errors.New("an index has an empty " + what)
	case len(name) > entity.MaxNameSize:
		return fmt.Errorf("an index has a %s of %d bytes; the limit is %d", what, len(name), entity.MaxNameSize)
	case !utf8.ValidString(name):
		return fmt.Errorf("an index has the %s %q, which is not UTF-8", what, name)
	}
	return nil
}

// Equal reports whether two definitions are the same.
func (d Definition) Equal(other Definition) bool {
	return d.Kind == other.Kind && d.Ancestor == other.Ancestor && d.Expiry == other.Expiry && slices.Equal(d.Properties, other.Properties)
}

// String returns the definition on one line, such as "Task(ancestor, done, priority desc)".
func (d Definition) String() string {
	var parts []string
	if d.Ancestor {
		parts = append(parts, "ancestor")
	}
	if d.Expiry {
		parts = append(parts, "time to live")
	}
	for _, p := range d.Properties {
		if p.Descending {
			p.Name += " desc"
		}
		parts = append(parts, p.Name)
	}
	return d.Kind + "(" + strings.Join(parts, ", ") + ")"
}

// Width returns the number of columns in a row: the properties, and then the
// key unless it is one of them.
func (d Definition) Width() int {
	if slices.ContainsFunc(d.Properties, Property.IsKey) {
		return len(d.Properties)
	}
	return len(d.Properties) + 1
}

// Column returns one of the Width columns.
func (d Definition) Column(i int) Property {
	if i == len(d.Properties) {
		return Property{Name: KeyProperty}
	}
	return d.Properties[i]
}
