package text

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"math"
	"slices"
	"strconv"
	"time"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// AppendLine appends an entity as a line of the JSON of Google's REST API, which
// loses nothing. protojson reads it, but would take several times as long to write it.
func AppendLine(dst []byte, e *pb.Entity) ([]byte, error) {
	w := lineWriter{out: dst}
	w.entity(e)
	return append(w.out, '\n'), w.err
}

// AppendResults appends an array of the results of a lookup or a query, as protojson would.
func AppendResults(dst []byte, results []*pb.EntityResult) ([]byte, error) {
	w := lineWriter{out: append(dst, '[')}
	for _, result := range results {
		w.next()
		if w.raw("{"); result.GetEntity() != nil {
			w.field("entity")
			w.entity(result.Entity)
		}
		if result.GetVersion() != 0 {
			w.integer("version", result.Version)
		}
		w.time("createTime", result.GetCreateTime())
		if w.time("updateTime", result.GetUpdateTime()); len(result.GetCursor()) > 0 {
			w.blob("cursor", result.Cursor)
		}
		w.raw("}")
	}
	return append(w.out, ']'), w.err
}

type lineWriter struct {
	out []byte
	err error
}

func (w *lineWriter) raw(s string) { w.out = append(w.out, s...) }

// next puts a comma between the members of an object or an array.
func (w *lineWriter) next() {
	if last := w.out[len(w.out)-1]; last != '{' && last != '[' {
		w.out = append(w.out, ',')
	}
}

func (w *lineWriter) field(name string) {
	w.next()
	w.out = append(append(append(w.out, '"'), name...), '"', ':')
}

func (w *lineWriter) quote(s string) {
	out, err := jsontext.AppendQuote(w.out, s)
	w.out, w.err = out, cmp.Or(w.err, err)
}

func (w *lineWriter) text(name, s string) {
	if s != "" {
		w.field(name)
		w.quote(s)
	}
}

// integer writes a string, since many readers of JSON keep only 53 bits of a number.
func (w *lineWriter) integer(name string, n int64) {
	w.field(name)
	w.out = append(strconv.AppendInt(append(w.out, '"'), n, 10), '"')
}

func (w *lineWriter) double(name string, f float64) {
	switch w.field(name); {
	case math.IsNaN(f):
		w.raw(`"NaN"`)
	case math.IsInf(f, 1):
		w.raw(`"Infinity"`)
	case math.IsInf(f, -1):
		w.raw(`"-Infinity"`)
	default:
		w.out = jsontext.AppendFloat(w.out, f, 64)
	}
}

// time writes a fraction of three, six or nine digits, if any.
func (w *lineWriter) time(name string, t *timestamppb.Timestamp) {
	if t == nil {
		return
	}
	w.field(name)
	w.out = t.AsTime().AppendFormat(append(w.out, '"'), time.RFC3339Nano)
	w.out = w.out[:len(w.out)-len("Z")]
	if t.Nanos != 0 {
		digits := len(w.out) - 1 - bytes.LastIndexByte(w.out, '.')
		w.raw("00"[:2-(digits+2)%3])
	}
	w.raw(`Z"`)
}

func (w *lineWriter) blob(name string, b []byte) {
	w.field(name)
	w.out = append(base64.StdEncoding.AppendEncode(append(w.out, '"'), b), '"')
}

func (w *lineWriter) coordinate(name string, degrees float64) {
	if math.Float64bits(degrees) != 0 {
		w.double(name, degrees)
	}
}

func (w *lineWriter) entity(e *pb.Entity) {
	if w.raw("{"); e.GetKey() != nil {
		w.key("key", e.Key)
	}
	if len(e.GetProperties()) > 0 {
		names := make([]string, 0, 32)
		for name := range e.Properties {
			names = append(names, name)
		}
		slices.Sort(names)
		w.field("properties")
		w.raw("{")
		for _, name := range names {
			w.next()
			w.quote(name)
			w.raw(":")
			w.value(e.Properties[name])
		}
		w.raw("}")
	}
	w.raw("}")
}

func (w *lineWriter) key(name string, key *pb.Key) {
	w.field(name)
	if w.raw("{"); key.GetPartitionId() != nil {
		w.raw(`"partitionId":{`)
		w.text("projectId", key.PartitionId.ProjectId)
		w.text("databaseId", key.PartitionId.DatabaseId)
		w.text("namespaceId", key.PartitionId.NamespaceId)
		w.raw("}")
	}
	w.field("path")
	w.raw("[")
	for _, element := range key.GetPath() {
		w.next()
		w.raw("{")
		w.text("kind", element.GetKind())
		if w.text("name", element.GetName()); element.GetId() != 0 {
			w.integer("id", element.GetId())
		}
		w.raw("}")
	}
	w.raw("]}")
}

func (w *lineWriter) value(value *pb.Value) {
	w.raw("{")
	switch v := value.GetValueType().(type) {
	case *pb.Value_NullValue:
		w.raw(`"nullValue":null`)
	case *pb.Value_BooleanValue:
		w.field("booleanValue")
		w.out = strconv.AppendBool(w.out, v.BooleanValue)
	case *pb.Value_IntegerValue:
		w.integer("integerValue", v.IntegerValue)
	case *pb.Value_DoubleValue:
		w.double("doubleValue", v.DoubleValue)
	case *pb.Value_TimestampValue:
		w.time("timestampValue", v.TimestampValue)
	case *pb.Value_KeyValue:
		w.key("keyValue", v.KeyValue)
	case *pb.Value_StringValue:
		w.field("stringValue")
		w.quote(v.StringValue)
	case *pb.Value_BlobValue:
		w.blob("blobValue", v.BlobValue)
	case *pb.Value_GeoPointValue:
		w.raw(`"geoPointValue":{`)
		w.coordinate("latitude", v.GeoPointValue.GetLatitude())
		w.coordinate("longitude", v.GeoPointValue.GetLongitude())
		w.raw("}")
	case *pb.Value_EntityValue:
		w.field("entityValue")
		w.entity(v.EntityValue)
	case *pb.Value_ArrayValue:
		w.array(v.ArrayValue.GetValues())
	}
	if value.GetMeaning() != 0 {
		w.field("meaning")
		w.out = strconv.AppendInt(w.out, int64(value.Meaning), 10)
	}
	if value.GetExcludeFromIndexes() {
		w.field("excludeFromIndexes")
		w.raw("true")
	}
	w.raw("}")
}

func (w *lineWriter) array(elements []*pb.Value) {
	if w.raw(`"arrayValue":{`); len(elements) > 0 {
		w.raw(`"values":[`)
		for _, element := range elements {
			w.next()
			w.value(element)
		}
		w.raw("]")
	}
	w.raw("}")
}
