package plan

import (
	pb "cloud.google.com/go/datastore/apiv1/datastorepb"

	"github.com/stele/stele/datastore/internal/codec"
	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/datastore/internal/index"
	"github.com/stele/stele/internal/refuse"
)

// maxPropertySize is more than the longest dotted name.
const maxPropertySize = 32 << 10

func checkProperty(name, where string) error {
	switch {
	case name == "":
		return refuse.Invalid("%s names no property", where)
	case len(name) > maxPropertySize:
		return refuse.Invalid("%s names a property of %d bytes, which no entity can have", where, len(name))
	}
	return nil
}

func (p *Plan) readTerm(property string, op operator, value *pb.Value) (err error) {
	t := term{property: property, op: op}
	if property == index.KeyProperty {
		t.value, err = p.encodePath(value.GetKeyValue())
	} else {
		t.value, err = p.encodeValue(property, value)
	}
	if err != nil {
		return refuse.In(err, "invalid filter")
	}
	p.nodes = append(p.nodes, node{term: t, end: len(p.nodes) + 1, branches: 1})
	return nil
}

func (p *Plan) encodeValue(property string, value *pb.Value) ([]byte, error) {
	switch value.GetValueType().(type) {
	case *pb.Value_ArrayValue:
		return nil, refuse.Invalid("property %.200q: an array is allowed only as the list of IN or NOT_IN", property)
	case *pb.Value_EntityValue:
		return nil, refuse.Invalid("property %.200q: an entity cannot be compared; filter on its properties by their dotted names", property)
	case *pb.Value_StringValue, *pb.Value_BlobValue:
		if size := len(value.GetStringValue()) + len(value.GetBlobValue()); size > entity.MaxIndexedSize {
			return nil, refuse.Invalid("property %.200q: the value is longer than %d bytes: it has %d", property, entity.MaxIndexedSize, size)
		}
	case *pb.Value_IntegerValue, *pb.Value_DoubleValue, *pb.Value_BooleanValue, *pb.Value_NullValue:
	default:
		if err := entity.Database(p.Database).CheckValue(property, value); err != nil {
			return nil, err
		}
	}
	return p.keep(p.Database.AppendValue(p.arena, value)), nil
}

func (p *Plan) encodePath(key *pb.Key) ([]byte, error) {
	if key == nil {
		return nil, refuse.Invalid("__key__ can be compared only with a key")
	}
	if err := entity.Database(p.Database).CheckKey(key, entity.MayBeReserved); err != nil {
		return nil, err
	}
	if namespace := key.PartitionId.GetNamespaceId(); namespace != p.Namespace {
		return nil, refuse.Invalid("the key's namespace %q is not the query's namespace %q", namespace, p.Namespace)
	}
	return p.keep(codec.AppendPath(p.arena, key.Path)), nil
}
