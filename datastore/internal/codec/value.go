package codec

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/genproto/googleapis/type/latlng"
)

const doubleSize = 8

// AppendValue appends a value that is neither an array nor an entity. Values
// that a query takes for equal get equal bytes: a timestamp and its microseconds,
// a blob and the string of its bytes, the two zeros, and all NaNs.
func (db Database) AppendValue(dst []byte, value *pb.Value) []byte {
	switch v := value.GetValueType().(type) {
	case *pb.Value_StringValue:
		return AppendString(append(dst, tagBytes), v.StringValue)
	case *pb.Value_IntegerValue:
		return AppendInt(dst, v.IntegerValue)
	case *pb.Value_TimestampValue:
		return AppendInt(dst, v.TimestampValue.GetSeconds()*1e6+int64(v.TimestampValue.GetNanos()/1e3))
	case *pb.Value_BooleanValue:
		if v.BooleanValue {
			return append(dst, tagTrue)
		}
		return append(dst, tagFalse)
	case *pb.Value_DoubleValue:
		if math.IsNaN(v.DoubleValue) {
			return append(dst, tagNaN)
		}
		return appendDouble(append(dst, tagDouble), v.DoubleValue)
	case *pb.Value_BlobValue:
		return AppendString(append(dst, tagBytes), v.BlobValue)
	case *pb.Value_GeoPointValue:
		dst = appendDouble(append(dst, tagPoint), v.GeoPointValue.GetLatitude())
		return appendDouble(dst, v.GeoPointValue.GetLongitude())
	case *pb.Value_KeyValue:
		return db.appendKeyValue(dst, v.KeyValue)
	}
	return append(dst, tagNull)
}

// appendKeyValue takes an empty project or database for db's, since clients leave them out.
func (db Database) appendKeyValue(dst []byte, key *pb.Key) []byte {
	project := cmp.Or(key.GetPartitionId().GetProjectId(), db.Project)
	id := cmp.Or(key.GetPartitionId().GetDatabaseId(), db.ID)
	side := cmp.Or(cmp.Compare(project, db.Project), cmp.Compare(id, db.ID))
	dst = append(dst, byte(tagKey+side))
	if side != 0 {
		dst = AppendString(AppendString(dst, project), id)
	}
	return AppendKey(dst, key)
}

func appendDouble(dst []byte, f float64) []byte {
	switch {
	case f == 0:
		return binary.BigEndian.AppendUint64(dst, 1<<63)
	case f < 0:
		return binary.BigEndian.AppendUint64(dst, ^math.Float64bits(f))
	}
	return binary.BigEndian.AppendUint64(dst, math.Float64bits(f)|1<<63)
}

func decodeDouble(b []byte) float64 {
	u := binary.BigEndian.Uint64(b)
	if u < 1<<63 {
		return math.Float64frombits(^u)
	}
	return math.Float64frombits(u &^ (1 << 63))
}

// ValueLen returns the length of the value that b starts with, or 0 if there is none.
func ValueLen(b []byte, d Direction) int {
	if len(b) == 0 {
		return 0
	}
	size := 0
	switch tag := b[0] ^ byte(d); tag {
	case tagBytes:
		return StringLen(b, d)
	case tagNull, tagFalse, tagTrue, tagNaN:
		return 1
	case tagDouble:
		size = 1 + doubleSize
	case tagPoint:
		size = 1 + 2*doubleSize
	case tagKey:
		return keyValueLen(b, d, 1)
	case tagKeyBelow, tagKeyAbove:
		return keyValueLen(b, d, 3)
	default:
		if isInt(tag) {
			size = intLen(tag)
		}
	}
	if size > len(b) {
		return 0
	}
	return size
}

// keyValueLen measures a key value that has so many strings before its path.
func keyValueLen(b []byte, d Direction, strings int) int {
	at := 0
	for range strings {
		if at = join(at, StringLen(b[at:], d)); at == 0 {
			return 0
		}
	}
	return join(at, PathLen(b[at:], d))
}

// Double decodes b if it is a double.
func Double(b []byte) (f float64, ok bool) {
	switch {
	case len(b) == 1 && b[0] == tagNaN:
		return math.NaN(), true
	case len(b) == 1+doubleSize && b[0] == tagDouble:
		return decodeDouble(b[1:]), true
	}
	return 0, false
}

// DecodeValue sets value's type and content from the ascending encoding b.
// A timestamp comes back as an integer, and bytes as a blob or a string, as asked.
func (db Database) DecodeValue(value *pb.Value, b []byte, blob bool) error {
	if len(b) == 0 || ValueLen(b, Ascending) != len(b) {
		return errMalformed
	}
	switch b[0] {
	case tagNull:
		value.ValueType = &pb.Value_NullValue{}
	case tagFalse, tagTrue:
		value.ValueType = &pb.Value_BooleanValue{BooleanValue: b[0] == tagTrue}
	case tagBytes:
		text, _, ok := cutBytes(b[1:])
		switch {
		case !ok:
			return errMalformed
		case blob:
			value.ValueType = &pb.Value_BlobValue{BlobValue: bytes.Clone(text)}
		default:
			value.ValueType = &pb.Value_StringValue{StringValue: string(text)}
		}
	case tagDouble, tagNaN:
		f, _ := Double(b)
		value.ValueType = &pb.Value_DoubleValue{DoubleValue: f}
	case tagPoint:
		point := &latlng.LatLng{Latitude: decodeDouble(b[1:]), Longitude: decodeDouble(b[1+doubleSize:])}
		value.ValueType = &pb.Value_GeoPointValue{GeoPointValue: point}
	case tagKey, tagKeyBelow, tagKeyAbove:
		rest := b[1:]
		if b[0] != tagKey {
			db.Project, rest, _ = CutString(rest)
			db.ID, rest, _ = CutString(rest)
		}
		key, err := db.DecodeKey(rest)
		if err != nil {
			return err
		}
		value.ValueType = &pb.Value_KeyValue{KeyValue: key}
	default:
		v, _, _ := CutInt(b)
		value.ValueType = &pb.Value_IntegerValue{IntegerValue: v}
	}
	return nil
}

// Representation returns the name that __property__ gives to the type of the
// value b, and a bound between the values of that type and the next.
func Representation(b []byte) (name string, limit byte) {
	switch tag := b[0]; {
	case tag <= tagNull:
		return "NULL", tagNull + 1
	case tag <= tagIntMax:
		return "INT64", tagIntMax + 1
	case tag <= tagTrue:
		return "BOOLEAN", tagTrue + 1
	case tag <= tagBytes:
		return "STRING", tagBytes + 1
	case tag <= tagNaN:
		return "DOUBLE", tagNaN + 1
	case tag <= tagPoint:
		return "POINT", tagPoint + 1
	}
	return "REFERENCE", math.MaxUint8
}
