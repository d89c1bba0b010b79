// Package testvalue lets tests spell Datastore's values and keys as Go values.
package testvalue

import (
	"fmt"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
)

// Of panics on a type that it does not know.
func Of(content any) *pb.Value {
	switch v := content.(type) {
	case *pb.Value:
		return v
	case nil:
		return &pb.Value{ValueType: &pb.Value_NullValue{}}
	case int:
		return Of(int64(v))
	case int64:
		return &pb.Value{ValueType: &pb.Value_IntegerValue{IntegerValue: v}}
	case float64:
		return &pb.Value{ValueType: &pb.Value_DoubleValue{DoubleValue: v}}
	case bool:
		return &pb.Value{ValueType: &pb.Value_BooleanValue{BooleanValue: v}}
	case string:
		return &pb.Value{ValueType: &pb.Value_StringValue{StringValue: v}}
	case []byte:
		return &pb.Value{ValueType: &pb.Value_BlobValue{BlobValue: v}}
	case *pb.Key:
		return &pb.Value{ValueType: &pb.Value_KeyValue{KeyValue: v}}
	case map[string]*pb.Value:
		return &pb.Value{ValueType: &pb.Value_EntityValue{EntityValue: &pb.Entity{Properties: v}}}
	case []*pb.Value:
		return &pb.Value{ValueType: &pb.Value_ArrayValue{ArrayValue: &pb.ArrayValue{Values: v}}}
	case []any:
		var values []*pb.Value
		for _, element := range v {
			values = append(values, Of(element))
		}
		return Of(values)
	}
	panic(fmt.Sprintf("no value for %T", content))
}

// Key takes kinds, each followed by an id or a name, which the last may lack.
func Key(project, namespace string, path ...any) *pb.Key {
	k := &pb.Key{PartitionId: &pb.PartitionId{ProjectId: project, NamespaceId: namespace}}
	for i := 0; i < len(path); i += 2 {
		element := &pb.Key_PathElement{Kind: path[i].(string)}
		if k.Path = append(k.Path, element); i+1 == len(path) {
			break
		}
		if name, isName := path[i+1].(string); isName {
			element.IdType = &pb.Key_PathElement_Name{Name: name}
		} else {
			element.IdType = &pb.Key_PathElement_Id{Id: Of(path[i+1]).GetIntegerValue()}
		}
	}
	return k
}
