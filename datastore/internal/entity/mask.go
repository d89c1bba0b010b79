package entity

import (
	"maps"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"

	"github.com/stele/stele/internal/refuse"
)

// Mask is a set of property paths.
type Mask struct {
	// below maps a name to the paths inside it, or to nil if all of it is meant.
	below map[string]*Mask
}

// ParseMask returns nil for no mask, which means every property.
func ParseMask(mask *pb.PropertyMask) (*Mask, error) {
	if mask == nil {
		return nil, nil
	}
	m := &Mask{below: map[string]*Mask{}}
	for _, text := range mask.Paths {
		if text == KeyProperty {
			continue
		}
		path, err := parsePath(text)
		if err != nil {
			return nil, refuse.In(err, "property_mask")
		}
		m.add(path)
	}
	return m, nil
}

func parsePath(text string) ([]string, error) {
	var path []string
	var name []byte
	for i := 0; i <= len(text); i++ {
		var err error
		switch {
		case len(path) > maxDepth:
			err = refuse.Invalid("the path is more than %d entities deep", maxDepth)
		case i == len(text) || text[i] == '.':
			path, name = append(path, string(name)), name[:0]
			err = checkName("property name", path[len(path)-1], 0)
		case text[i] != '\\':
			name = append(name, text[i])
		case i+1 < len(text):
			i++
			name = append(name, text[i])
		default:
			err = refuse.Invalid("the path ends in a lone backslash")
		}
		if err != nil {
			return nil, refuse.In(err, "property %.300q", text)
		}
	}
	return path, nil
}

func (m *Mask) add(path []string) {
	name := path[0]
	switch inner, known := m.below[name]; {
	case len(path) == 1:
		m.below[name] = nil
	case !known:
		m.below[name] = &Mask{below: map[string]*Mask{}}
		m.below[name].add(path[1:])
	case inner != nil:
		inner.add(path[1:])
	}
}

// keep deletes what the mask does not cover from properties, which the caller owns throughout.
func (m *Mask) keep(properties Properties) {
	for name, value := range properties {
		inner, covered := m.below[name]
		if inner != nil {
			embedded := value.GetEntityValue().GetProperties()
			inner.keep(embedded)
			covered = len(embedded) > 0
		}
		if !covered {
			delete(properties, name)
		}
	}
}

// Merge returns stored with the masked paths as written has them. It changes neither.
func (m *Mask) Merge(stored, written Properties) (Properties, error) {
	merged, f := m.merge(stored, written)
	if f != nil {
		return nil, refuse.Invalid("property_mask: %v", f)
	}
	return merged, nil
}

func (m *Mask) merge(stored, written Properties) (Properties, *fault) {
	merged := editable(stored)
	for name, inner := range m.below {
		before, after := stored[name], written[name]
		switch {
		case inner == nil && after == nil:
			delete(merged, name)
		case inner == nil:
			merged[name] = after
		case isArray(before) || isArray(after):
			return nil, insideArray(name)
		default:
			embedded, f := inner.merge(before.GetEntityValue().GetProperties(), after.GetEntityValue().GetProperties())
			switch {
			case f != nil:
				return nil, f.within(name)
			case before.GetEntityValue() != nil:
				merged[name] = withProperties(before, embedded)
			case len(embedded) > 0:
				merged[name] = withProperties(after, embedded)
			}
		}
	}
	return merged, nil
}

func insideArray(name string) *fault {
	return &fault{path: name, problem: "a path cannot reach inside an array"}
}

func editable(properties Properties) Properties {
	clone := make(Properties, len(properties))
	maps.Copy(clone, properties)
	return clone
}

// withProperties returns an entity value that has the key and flags of like, if that is one too.
func withProperties(like *pb.Value, properties Properties) *pb.Value {
	embedded := &pb.Entity{Key: like.GetEntityValue().GetKey(), Properties: properties}
	value := &pb.Value{ValueType: &pb.Value_EntityValue{EntityValue: embedded}}
	if like.GetEntityValue() != nil {
		value.Meaning, value.ExcludeFromIndexes = like.Meaning, like.ExcludeFromIndexes
	}
	return value
}
