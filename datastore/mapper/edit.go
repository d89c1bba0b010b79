package mapper

import (
	"cmp"
	"fmt"
	"strings"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/protobuf/proto"

	"github.com/stele/stele/datastore"
	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/datastore/internal/gql"
	"github.com/stele/stele/datastore/internal/index"
	"github.com/stele/stele/internal/refuse"
)

// Verb is what an Edit does.
type Verb string

const (
	Rename  Verb = "rename"
	Drop    Verb = "drop"
	Set     Verb = "set"
	Unindex Verb = "unindex"
	Delete  Verb = "delete"
	// Enqueue only selects entities, for a spec that has a Handoff.
	Enqueue Verb = "enqueue"
)

// Edit is one of the common jobs, in the words of a command line.
type Edit struct {
	Verb Verb
	// Query is the GQL that selects what to Delete. The other verbs take a Kind,
	// perhaps the GQL condition Where, and a top-level Property.
	Query, Kind, Where, Property string
	// To is the new name for Rename, and a GQL literal for Set.
	To string
	// Overwrite lets Rename replace a property that has the new name. Otherwise the job stops there.
	Overwrite bool
	// Unindexed keeps the value of Set out of the indexes.
	Unindexed bool
}

// String describes the edit on one line.
func (e Edit) String() string {
	text := fmt.Sprintf("%s %s.%s", e.Verb, e.Kind, e.Property)
	if e.Verb == Delete || e.Verb == Enqueue {
		text = fmt.Sprintf("%s %s", e.Verb, cmp.Or(e.Query, e.Kind))
	}
	for _, part := range []struct {
		applies bool
		text    string
	}{{e.To != "", " to " + e.To}, {e.Overwrite, ", overwriting"}, {e.Unindexed, ", unindexed"}, {e.Where != "", " where " + e.Where}} {
		if part.applies {
			text += part.text
		}
	}
	return text
}

// Fill sets the Kind, Filter, Func and Definition of a spec that has its Database and Namespace.
func (e Edit) Fill(spec *Spec) (err error) {
	db := entity.Database(spec.Database)
	parse := func(text string) (*pb.Query, error) {
		return gql.Query(&pb.GqlQuery{QueryString: text, AllowLiterals: true}, db.Partition(spec.Namespace))
	}
	spec.Definition = e.String()
	if err := e.selectEntities(spec, parse); err != nil {
		return err
	}
	var value *pb.Value
	switch e.Verb {
	case Enqueue:
		return nil
	case Delete:
		spec.Func = func(*pb.Entity) (datastore.Action, error) { return datastore.Delete, nil }
		return nil
	case Rename:
		if e.To == e.Property {
			return refuse.Invalid("the old and the new name are both %.200q", e.To)
		}
		spec.Func, err = e.onProperty(e.rename), checkProperty(db, e.To, nil)
	case Drop:
		spec.Func = e.onProperty(e.drop)
	case Unindex:
		spec.Func = e.onProperty(func(_ entity.Properties, value *pb.Value) (bool, error) { return exclude(value), nil })
	case Set:
		value, err = e.literal(parse)
		spec.Func = e.onProperty(func(properties entity.Properties, old *pb.Value) (bool, error) {
			properties[e.Property] = value
			return !proto.Equal(old, value), nil
		})
	default:
		err = refuse.Invalid("%.40q is not an edit", e.Verb)
	}
	if err != nil {
		return err
	}
	return checkProperty(db, e.Property, value)
}

func (e Edit) selectEntities(spec *Spec, parse func(string) (*pb.Query, error)) error {
	text := e.Query
	if e.Verb != Delete {
		if text = "SELECT * FROM K"; e.Where != "" {
			text = fmt.Sprintf("SELECT * FROM %s WHERE\n%s", gql.AppendName(nil, e.Kind), e.Where)
		}
	}
	q, err := parse(text)
	if err != nil {
		return err
	}
	if len(q.Projection) == 1 && q.Projection[0].Property.Name == index.KeyProperty {
		q.Projection = nil
	}
	if len(q.Kind) == 0 || !proto.Equal(q, &pb.Query{Kind: q.Kind, Filter: q.Filter}) {
		return refuse.Invalid("a job selects entities by a kind and conditions alone: no projection, DISTINCT, ORDER BY, LIMIT or OFFSET")
	}
	if spec.Kind, spec.Filter = e.Kind, q.Filter; e.Verb == Delete {
		spec.Kind = q.Kind[0].Name
	}
	return nil
}

func (e Edit) literal(parse func(string) (*pb.Query, error)) (*pb.Value, error) {
	q, err := parse("SELECT * WHERE v = " + e.To)
	value := q.GetFilter().GetPropertyFilter().GetValue()
	if err != nil || value == nil || !proto.Equal(q, &pb.Query{Filter: q.Filter}) {
		return nil, refuse.Invalid("%.200q is not a GQL value, such as 'text' with its quotes, 7, 1.5, true, NULL, DATETIME('2030-01-01T00:00:00Z'), KEY(Task, 7) or ARRAY(1, 2)", e.To)
	}
	if e.Unindexed {
		exclude(value)
	}
	return value, nil
}

// checkProperty refuses a property that no entity can have. A nil value stands for any.
func checkProperty(db entity.Database, name string, value *pb.Value) error {
	if value == nil {
		value = &pb.Value{ValueType: &pb.Value_NullValue{}}
	}
	encoder := entity.Encoder{Database: db}
	_, err := encoder.AppendRow(nil, nil, entity.Properties{name: value})
	return err
}

// onProperty calls change with the property's value. Only Set is called without one.
func (e Edit) onProperty(change func(entity.Properties, *pb.Value) (changed bool, err error)) Func {
	outer, _, isDotted := strings.Cut(e.Property, ".")
	return func(found *pb.Entity) (datastore.Action, error) {
		value := found.Properties[e.Property]
		switch {
		case value == nil && isDotted && embeds(found.Properties[outer]):
			return datastore.Keep, fmt.Errorf("%q would lie inside the embedded entity %q, and only top-level properties can be edited", e.Property, outer)
		case value == nil && e.Verb != Set:
			return datastore.Keep, nil
		}
		if changed, err := change(found.Properties, value); !changed {
			return datastore.Keep, err
		}
		return datastore.Update, nil
	}
}

func embeds(value *pb.Value) bool {
	if elements := value.GetArrayValue().GetValues(); len(elements) > 0 {
		value = elements[0]
	}
	return value.GetEntityValue() != nil
}

func (e Edit) rename(properties entity.Properties, value *pb.Value) (bool, error) {
	if properties[e.To] != nil && !e.Overwrite {
		return false, fmt.Errorf("it has both %q and %q: remove one and resume, or overwrite in a new job", e.Property, e.To)
	}
	properties[e.To] = value
	return e.drop(properties, value)
}

func (e Edit) drop(properties entity.Properties, _ *pb.Value) (bool, error) {
	delete(properties, e.Property)
	return true, nil
}

// exclude takes a value out of the indexes. An array has the flag on its elements, unless it is a vector.
func exclude(value *pb.Value) (changed bool) {
	array := value.GetArrayValue()
	if array == nil || value.ExcludeFromIndexes {
		changed, value.ExcludeFromIndexes = !value.ExcludeFromIndexes, true
		return changed
	}
	for _, element := range array.Values {
		changed = exclude(element) || changed
	}
	return changed
}
