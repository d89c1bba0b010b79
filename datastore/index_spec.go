package datastore

import (
	"slices"

	"cloud.google.com/go/datastore/admin/apiv1/adminpb"

	"github.com/stele/stele/datastore/internal/index"
	"github.com/stele/stele/internal/refuse"
)

// Composites returns the indexes that a new database has under Options.Indexes, for Stele's own tools.
func Composites(specs []*adminpb.Index) (composites []index.Composite, err error) {
	for _, spec := range specs {
		if len(spec.GetProperties()) == 0 {
			continue // index files may list a kind alone, which the built-in indexes serve
		}
		definition, err := definitionOf(spec)
		if err != nil {
			return nil, err
		}
		if !isBuiltIn(definition) && !slices.ContainsFunc(composites, func(c index.Composite) bool { return c.Equal(definition) }) {
			composites = append(composites, index.Composite{ID: index.ID(len(composites) + 1), Definition: definition})
		}
	}
	if len(composites) > maxIndexes {
		return nil, errTooManyIndexes
	}
	return composites, nil
}

func specOf(definition index.Definition) *adminpb.Index {
	spec := &adminpb.Index{Kind: definition.Kind, Ancestor: adminpb.Index_NONE}
	if definition.Ancestor {
		spec.Ancestor = adminpb.Index_ALL_ANCESTORS
	}
	for _, p := range definition.Properties {
		column := &adminpb.Index_IndexedProperty{Name: p.Name, Direction: adminpb.Index_ASCENDING}
		if p.Descending {
			column.Direction = adminpb.Index_DESCENDING
		}
		spec.Properties = append(spec.Properties, column)
	}
	return spec
}

// definitionOf takes an unspecified ancestor mode for none, and direction for ascending.
func definitionOf(spec *adminpb.Index) (index.Definition, error) {
	definition := index.Definition{Kind: spec.GetKind(), Ancestor: spec.GetAncestor() == adminpb.Index_ALL_ANCESTORS}
	if _, known := adminpb.Index_AncestorMode_name[int32(spec.GetAncestor())]; !known {
		return definition, refuse.Invalid("an index of kind %.100q has the unknown ancestor mode %d", spec.Kind, spec.Ancestor)
	}
	for _, p := range spec.GetProperties() {
		if _, known := adminpb.Index_Direction_name[int32(p.GetDirection())]; !known {
			return definition, refuse.Invalid("property %.100q of an index has the unknown direction %d", p.Name, p.Direction)
		}
		definition.Properties = append(definition.Properties, index.Property{Name: p.GetName(), Descending: p.GetDirection() == adminpb.Index_DESCENDING})
	}
	if err := definition.Validate(); err != nil {
		return definition, refuse.Invalid("%v", err)
	}
	return definition, nil
}

// isBuiltIn reports whether the built-in indexes serve all that this one would.
func isBuiltIn(definition index.Definition) bool {
	first := definition.Properties[0]
	return len(definition.Properties) == 1 && !definition.Ancestor && (!first.IsKey() || !first.Descending)
}
