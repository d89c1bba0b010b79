package entity

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/internal/refuse"
)

const (
	// MaxIndexedSize is the longest string or blob that is indexed.
	MaxIndexedSize = 1500
	// MeaningProjected marks a value that comes from a projection.
	MeaningProjected = 18
)

const (
	maxEntitySize    = 1<<20 - 4
	maxUnindexedSize = 1<<20 - 89
	maxDepth         = 20
	// maxEncodedSize keeps an entity within one response. Only hundreds of
	// thousands of tiny values pass it before they pass maxEntitySize.
	maxEncodedSize = 3 << 20
	// maxIndexedNames bounds the dotted names of the indexed values, each counted
	// as often as it has values, since every index row repeats its name.
	maxIndexedNames = 32 << 20

	meaningVector = 31
)

// Properties are those of an entity.
type Properties = map[string]*pb.Value

// Encoder checks entities and turns them into rows. It serves one goroutine.
type Encoder struct {
	Database Database

	out   []byte
	limit int        // on len(out)
	stack []property // those of each entity that is being encoded, outermost first
	// nameSize is the length of the dotted name being encoded, and indexedNames the sum so far.
	nameSize, indexedNames int
	// comparing gives the values that array transforms count as equal the same bytes.
	comparing bool
}

type property struct {
	name  string
	value *pb.Value
}

// fault is what is wrong with a property.
type fault struct {
	path    string
	problem string
}

func (f *fault) Error() string { return fmt.Sprintf("property %.300q: %s", f.path, f.problem) }

func faultf(format string, args ...any) *fault { return &fault{problem: fmt.Sprintf(format, args...)} }

func faultOf(refusal error) *fault {
	if refusal == nil {
		return nil
	}
	return &fault{problem: status.Convert(refusal).Message()}
}

func (f *fault) within(name string) *fault {
	if f.path != "" {
		name += "." + f.path
	}
	f.path = name
	return f
}

// AppendRow appends an entity's [Row], with zero versions, or refuses the entity.
// Equal properties give equal bytes. The key must have been checked.
func (e *Encoder) AppendRow(dst []byte, key *pb.Key, properties Properties) ([]byte, error) {
	e.out, e.limit = append(dst, make([]byte, headerSize)...), len(dst)+maxEncodedSize
	e.indexedNames = 0
	f := e.properties(properties, 0)
	out := e.out
	if e.out = nil; f != nil {
		return dst, refuse.Invalid("%v", f)
	}
	// No value is 32 times larger by Google's formula than it is encoded.
	if len(out)-len(dst) > (maxEntitySize-maxKeySize)/32 {
		if size := Size(key, properties); size > maxEntitySize {
			return dst, refuse.Invalid("the entity has %d bytes, and the limit is %d; its largest property is %.300q",
				size, maxEntitySize, largest(properties))
		}
	}
	return out, nil
}

// CheckValue refuses a value that a filter on the named property cannot hold.
func (d Database) CheckValue(name string, value *pb.Value) error {
	e := Encoder{Database: d, limit: maxEncodedSize}
	if f := e.content(value, 0); f != nil {
		return refuse.Invalid("%v", f.within(name))
	}
	return nil
}

func largest(properties Properties) (name string) {
	most := -1
	for candidate, value := range properties {
		if size := ValueSize(value); size > most {
			name, most = candidate, size
		}
	}
	return name
}

func (e *Encoder) properties(properties Properties, depth int) (f *fault) {
	base := len(e.stack)
	for name, value := range properties {
		e.stack = append(e.stack, property{name, value})
	}
	sorted := e.stack[base:]
	slices.SortFunc(sorted, func(a, b property) int { return strings.Compare(a.name, b.name) })
	for _, p := range sorted {
		var start int
		e.out, start = begin(e.out, entityProperty)
		if f = faultOf(checkName("property name", p.name, 0)); f == nil {
			e.out = appendString(e.out, propertyName, p.name)
			e.nameSize += len(p.name) + 1
			f = e.value(propertyValue, p.value, depth)
			e.nameSize -= len(p.name) + 1
		}
		if f != nil {
			f = f.within(p.name)
			break
		}
		e.out = end(e.out, start)
	}
	clear(e.stack[base:])
	e.stack = e.stack[:base]
	return f
}

func (e *Encoder) value(t tag, value *pb.Value, depth int) *fault {
	var start int
	e.out, start = begin(e.out, t)
	outside := e.indexedNames
	if f := e.content(value, depth); f != nil {
		return f
	}
	if e.indexedNames += e.nameSize; value.ExcludeFromIndexes {
		e.indexedNames = outside
	}
	switch {
	case value.Meaning == MeaningProjected:
		return faultf("a value with meaning %d comes from a projection and cannot be written", MeaningProjected)
	case len(e.out) > e.limit:
		return faultf("the entity is too large: the limit is %d bytes, and %d encoded", maxEntitySize, maxEncodedSize)
	case e.comparing:
	case t == propertyValue && depth == 0 && e.indexedNames > maxIndexedNames:
		return faultf("too many indexed values: their names alone take more than %d bytes", maxIndexedNames)
	default:
		if value.Meaning != 0 {
			e.out = appendVarint(e.out, valueMeaning, int64(value.Meaning))
		}
		if value.ExcludeFromIndexes {
			e.out = appendVarint(e.out, valueExcluded, 1)
		}
	}
	e.out = end(e.out, start)
	return nil
}

func (e *Encoder) content(value *pb.Value, depth int) *fault {
	switch v := value.GetValueType().(type) {
	case *pb.Value_StringValue:
		if !utf8.ValidString(v.StringValue) {
			return faultf("the string is not valid UTF-8")
		}
		if f := e.checkLength(value, len(v.StringValue)); f != nil {
			return f
		}
		e.out = appendString(e.out, valueString, v.StringValue)
	case *pb.Value_IntegerValue:
		e.out = appendVarint(e.out, valueInteger, v.IntegerValue)
	case *pb.Value_DoubleValue:
		e.double(v.DoubleValue)
	case *pb.Value_BooleanValue:
		if e.out = append(e.out, byte(valueBoolean), 0); v.BooleanValue {
			e.out[len(e.out)-1] = 1
		}
	case *pb.Value_NullValue:
		e.out = append(e.out, byte(valueNull), 0)
	case *pb.Value_TimestampValue:
		t := v.TimestampValue
		if !t.IsValid() {
			return faultf("the timestamp of %d s and %d ns is not within the years 1 to 9999", t.GetSeconds(), t.GetNanos())
		}
		e.out = appendTime(e.out, valueTime, t.Seconds, t.Nanos-t.Nanos%1000)
	case *pb.Value_BlobValue:
		if f := e.checkLength(value, len(v.BlobValue)); f != nil {
			return f
		}
		e.out = append(appendVarint(e.out, valueBlob, int64(len(v.BlobValue))), v.BlobValue...)
	case *pb.Value_GeoPointValue:
		latitude, longitude := v.GeoPointValue.GetLatitude(), v.GeoPointValue.GetLongitude()
		if onEarth := math.Abs(latitude) <= 90 && math.Abs(longitude) <= 180; !onEarth {
			return faultf("the geo point (%v, %v) is outside latitudes -90 to 90 and longitudes -180 to 180", latitude, longitude)
		}
		out, start := begin(e.out, valuePoint)
		e.out = end(appendDouble(appendDouble(out, pointLatitude, latitude), pointLongitude, longitude), start)
	case *pb.Value_KeyValue:
		return e.key(valueKey, v.KeyValue, MayBeReserved)
	case *pb.Value_EntityValue:
		return e.embedded(v.EntityValue, depth+1)
	case *pb.Value_ArrayValue:
		if value.ExcludeFromIndexes && value.Meaning != meaningVector {
			return faultf("exclude_from_indexes cannot be set on an array: set it on the elements")
		}
		return e.array(v.ArrayValue.GetValues(), depth)
	default:
		return faultf("the value has no type")
	}
	return nil
}

func (e *Encoder) checkLength(value *pb.Value, size int) *fault {
	switch {
	case size <= MaxIndexedSize:
	case size > maxUnindexedSize:
		return faultf("the value is longer than %d bytes: it has %d", maxUnindexedSize, size)
	case !value.ExcludeFromIndexes && !e.comparing:
		return faultf("the value is longer than %d bytes: it has %d, so it needs exclude_from_indexes", MaxIndexedSize, size)
	}
	return nil
}

func (e *Encoder) double(f float64) {
	switch {
	case e.comparing && f == math.Trunc(f) && f >= math.MinInt64 && f < math.MaxInt64:
		e.out = appendVarint(e.out, valueInteger, int64(f))
	case e.comparing && math.IsNaN(f):
		e.out = appendDouble(e.out, valueDouble, math.NaN())
	default:
		e.out = appendDouble(e.out, valueDouble, f)
	}
}

// key admits other projects and databases: a value only refers to its key.
func (e *Encoder) key(t tag, key *pb.Key, rules KeyRules) *fault {
	p := key.GetPartitionId()
	err := checkNamespace(p.GetNamespaceId())
	if err == nil && (p.GetProjectId() != "" || p.GetDatabaseId() != "") {
		other := Database{p.ProjectId, p.DatabaseId}
		if other.Project == "" {
			other.Project = e.Database.Project
		}
		err = other.Check()
	}
	if err == nil && (t != entityKey || len(key.Path) > 0) {
		err = checkPath(key, rules)
	}
	if err == nil {
		e.out = appendKey(e.out, t, key, e.Database)
	}
	return faultOf(err)
}

func (e *Encoder) embedded(entity *pb.Entity, depth int) (f *fault) {
	if depth > maxDepth {
		return faultf("entities are nested more than %d deep", maxDepth)
	}
	var start int
	if e.out, start = begin(e.out, valueEntity); entity.GetKey() != nil {
		f = e.key(entityKey, entity.Key, MayBeReserved|MayBeIncomplete)
	}
	if f == nil {
		f = e.properties(entity.GetProperties(), depth)
	}
	e.out = end(e.out, start)
	return f
}

func (e *Encoder) array(elements []*pb.Value, depth int) *fault {
	var start int
	e.out, start = begin(e.out, valueArray)
	for _, element := range elements {
		if isArray(element) {
			return faultf("an array cannot directly contain an array")
		}
		if f := e.value(arrayElement, element, depth); f != nil {
			return f
		}
	}
	e.out = end(e.out, start)
	return nil
}

func isArray(value *pb.Value) bool {
	_, is := value.GetValueType().(*pb.Value_ArrayValue)
	return is
}

// identity returns bytes that equal those of every equivalent array element.
func (e *Encoder) identity(element *pb.Value) (string, error) {
	e.limit, e.comparing = maxEncodedSize, true
	f := e.array([]*pb.Value{element}, 0)
	identity := string(e.out)
	if e.out, e.comparing = e.out[:0], false; f != nil {
		return "", errors.New(f.problem)
	}
	return identity, nil
}
