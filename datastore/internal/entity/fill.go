package entity

import (
	"cmp"
	"encoding/binary"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/stele/stele/internal/refuse"
)

// layout says which field of a struct takes which property.
type layout struct {
	fields []structField // by name, as a row's properties are
	key    []int
}

type structField struct {
	name  string
	index []int
	// In a Filler, one of these points at the field if that has a common type.
	text    *string
	integer *int64
	double  *float64
	boolean *bool
	time    *time.Time
}

var (
	layouts   sync.Map // by reflect.Type
	timeType  = reflect.TypeFor[time.Time]()
	keyType   = reflect.TypeFor[*pb.Key]()
	valueType = reflect.TypeFor[*pb.Value]()
)

// layoutOf reads a struct's datastore tags.
func layoutOf(t reflect.Type) (*layout, error) {
	if known, ok := layouts.Load(t); ok {
		return known.(*layout), nil
	}
	if t.Kind() != reflect.Struct || t == timeType {
		return nil, refuse.Invalid("an entity needs a struct, not %v", t)
	}
	l := &layout{}
	if err := l.add(t, nil); err != nil {
		return nil, err
	}
	slices.SortFunc(l.fields, func(a, b structField) int { return strings.Compare(a.name, b.name) })
	for i := 1; i < len(l.fields); i++ {
		if name := l.fields[i].name; name == l.fields[i-1].name {
			return nil, refuse.Invalid("%v has two fields for property %q", t, name)
		}
	}
	layouts.Store(t, l)
	return l, nil
}

// add takes the fields of t, and of the structs that it embeds without a name.
func (l *layout) add(t reflect.Type, outer []int) error {
	for f := range t.Fields() {
		name, options, _ := strings.Cut(f.Tag.Get("datastore"), ",")
		index := slices.Concat(outer, f.Index)
		switch isPart := f.Anonymous && name == "" && f.Type != timeType; {
		case name == "-":
		case strings.Contains(options, "flatten"), isPart && f.Type.Kind() == reflect.Pointer:
			return refuse.Unsupported("field %s of %v: flattened fields and embedded pointers are not supported", f.Name, t)
		case isPart && f.Type.Kind() == reflect.Struct:
			if err := l.add(f.Type, index); err != nil {
				return err
			}
		case f.IsExported():
			if l.fields = append(l.fields, structField{name: cmp.Or(name, f.Name), index: index}); name == KeyProperty {
				l.key = index
			}
		}
	}
	return nil
}

// Filler sets one struct from row after row. It is quick because it finds the fields only once.
type Filler struct {
	dst    reflect.Value
	fields []structField
	// Key is the field that takes the key, if there is one, and ID is the same if that is an int64.
	Key reflect.Value
	ID  *int64
}

// NewFiller takes a struct that can be set.
func NewFiller(dst reflect.Value) (*Filler, error) {
	l, err := layoutOf(dst.Type())
	if err != nil {
		return nil, err
	}
	filler := &Filler{dst: dst, fields: slices.Clone(l.fields)}
	for i := range filler.fields {
		f := &filler.fields[i]
		switch place := dst.FieldByIndex(f.index).Addr().Interface().(type) {
		case *string:
			f.text = place
		case *int64:
			f.integer = place
		case *float64:
			f.double = place
		case *bool:
			f.boolean = place
		case *time.Time:
			f.time = place
		}
		if f.name == KeyProperty {
			filler.Key, filler.ID = dst.FieldByIndex(f.index), f.integer
		}
	}
	filler.fields = slices.DeleteFunc(filler.fields, func(f structField) bool { return f.name == KeyProperty })
	return filler, nil
}

// SetKey gives a field a key, or the id or name that ends it.
func SetKey(field reflect.Value, key *pb.Key) error {
	var last *pb.Key_PathElement
	if n := len(key.Path); n > 0 {
		last = key.Path[n-1]
	}
	switch {
	case field.Type() == keyType:
		field.Set(reflect.ValueOf(key))
	case field.Kind() == reflect.Int64 && last.GetName() == "":
		field.SetInt(last.GetId())
	case field.Kind() == reflect.String && last.GetId() == 0:
		field.SetString(last.GetName())
	default:
		return refuse.Invalid("the key does not fit a field of type %v", field.Type())
	}
	return nil
}

// Fill sets the fields of the filler's struct, which must be zero, from a row with
// which they then share no memory. It passes over properties that have no field.
func (d *Decoder) Fill(filler *Filler, r Row) error {
	d.rowText = 0
	f := d.fill(filler.dst, filler.fields, r[headerSize:], 0)
	if d.rows++; d.failed {
		return errDamaged
	} else if f != nil {
		return refuse.Invalid("%v", f)
	}
	return nil
}

func (d *Decoder) fill(dst reflect.Value, fields []structField, b []byte, depth int) *fault {
	for len(b) > 0 && len(fields) > 0 {
		var name, value []byte
		name, value, b = d.cutProperty(b)
		if string(name) != fields[0].name {
			for len(fields) > 0 && string(name) > fields[0].name {
				fields = fields[1:]
			}
			if len(fields) == 0 || string(name) != fields[0].name {
				continue
			}
		}
		f := &fields[0]
		if fields = fields[1:]; d.setCommon(f, value, len(b)) {
			continue
		}
		if problem := d.set(dst.FieldByIndex(f.index), string(value), depth, true); problem != nil {
			return problem.within(f.name)
		}
	}
	return nil
}

func (d *Decoder) cutProperty(b []byte) (name, value, rest []byte) {
	// Most have lengths of one byte.
	if len(b) > 4 && b[1] < 0x80 && int(b[1])+2 <= len(b) && int(b[3])+4 <= int(b[1]) && tag(b[0]) == entityProperty {
		return b[4 : 4+int(b[3])], b[6+int(b[3]) : 2+int(b[1])], b[2+int(b[1]):]
	}
	entry, rest := d.cut(entityProperty, b)
	name, entry = d.cut(propertyName, entry)
	value, _ = d.cut(propertyValue, entry)
	return name, value, rest
}

// cut is expect for bytes.
func (d *Decoder) cut(want tag, b []byte) (body, rest []byte) {
	if t, at := binary.Uvarint(b); at > 0 && tag(t) == want {
		if body, n := protowire.ConsumeBytes(b[at:]); n > 0 {
			return body, b[at+n:]
		}
	}
	d.failed = true
	return nil, nil
}

// setCommon is set without reflection, for a field that has the value's own type.
// So many bytes of the row are still to come.
func (d *Decoder) setCommon(f *structField, value []byte, toCome int) bool {
	if len(value) < 2 {
		return false
	}
	switch t := tag(value[0]); {
	case f.text != nil && t == valueString&0x7f|0x80 && tag(value[1]) == valueString>>7:
		text := value[2:]
		if len(text) > 0 && text[0] < 0x80 && int(text[0]) < len(text) {
			text = text[1 : 1+text[0]]
		} else {
			text, _ = d.cut(valueString, value)
		}
		*f.text = d.copyText(text, toCome)
	case f.integer != nil && t == valueInteger:
		n, size := binary.Uvarint(value[1:])
		*f.integer, d.failed = int64(n), d.failed || size <= 0
	case f.double != nil && t == valueDouble && len(value) > 8:
		*f.double = math.Float64frombits(binary.LittleEndian.Uint64(value[1:]))
	case f.boolean != nil && t == valueBoolean:
		*f.boolean = value[1] != 0
	case f.time != nil && t == valueTime && len(value) <= 32 && int(value[1])+2 <= len(value):
		seconds, nanos := d.instant(string(value[2 : 2+value[1]]))
		*f.time = time.Unix(seconds, int64(nanos)).UTC()
	default:
		return false
	}
	return true
}

// copyText takes memory for the rest of the row at once, and for a few more rows if there have been some.
func (d *Decoder) copyText(text []byte, toCome int) string {
	const maxAhead = 2 << 10
	if d.rowText += len(text); d.text.Cap()-d.text.Len() < len(text) {
		d.text.Reset()
		d.text.Grow(len(text) + min(toCome+(d.rowText+toCome/2)*d.ahead(), maxAhead))
	}
	start := d.text.Len()
	d.text.Write(text)
	return d.text.String()[start:]
}

func (d *Decoder) set(dst reflect.Value, s string, depth int, mayBeArray bool) *fault {
	t, n, body, _ := d.field(s)
	switch kind := dst.Kind(); {
	case t == valueString && kind == reflect.String:
		dst.SetString(body)
	case t == valueInteger && dst.CanInt() && !dst.OverflowInt(int64(n)):
		dst.SetInt(int64(n))
	case t == valueDouble && dst.CanFloat() && !dst.OverflowFloat(math.Float64frombits(n)):
		dst.SetFloat(math.Float64frombits(n))
	case t == valueBoolean && kind == reflect.Bool:
		dst.SetBool(n != 0)
	case t == valueTime && dst.Type() == timeType:
		seconds, nanos := d.instant(body)
		dst.Set(reflect.ValueOf(time.Unix(seconds, int64(nanos)).UTC()))
	case dst.Type() == valueType:
		dst.Set(reflect.ValueOf(d.value(new(pb.Value), s, depth, mayBeArray)))
	case t == valueNull:
	case t == valueBlob && isBytes(dst.Type()):
		dst.SetBytes([]byte(body))
	case t == valueKey && dst.Type() == keyType:
		dst.Set(reflect.ValueOf(d.key(body)))
	case t == valueEntity && kind == reflect.Struct && dst.Type() != timeType:
		return d.setEmbedded(dst, body, depth+1)
	case kind == reflect.Slice && mayBeArray && !isBytes(dst.Type()):
		return d.setSlice(dst, s, depth)
	case kind == reflect.Pointer && dst.Type() != keyType && dst.Type().Elem().Kind() != reflect.Pointer:
		dst.Set(reflect.New(dst.Type().Elem()))
		return d.set(dst.Elem(), s, depth, mayBeArray)
	default:
		return faultf("%s does not fit a field of type %v", describeContent(t), dst.Type())
	}
	return nil
}

func isBytes(t reflect.Type) bool {
	return t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8
}

func describeContent(t tag) string {
	return map[tag]string{
		valueBoolean: "a boolean", valueInteger: "the integer", valueDouble: "the double", valueKey: "a key", valueEntity: "an entity",
		valuePoint: "a geo point", valueArray: "an array", valueTime: "a timestamp", valueString: "a string", valueBlob: "a blob",
	}[t]
}

// setSlice takes an array, or a lone value for one that has it.
func (d *Decoder) setSlice(dst reflect.Value, value string, depth int) *fault {
	t, _, elements, _ := d.field(value)
	n := 1
	if t == valueArray {
		n = d.count(arrayElement, elements)
	}
	dst.Grow(n)
	dst.SetLen(n)
	for i := range n {
		if t == valueArray {
			value, elements = d.expect(arrayElement, elements)
		}
		if f := d.set(dst.Index(i), value, depth, false); f != nil {
			return f
		}
	}
	return nil
}

func (d *Decoder) setEmbedded(dst reflect.Value, s string, depth int) *fault {
	l, err := layoutOf(dst.Type())
	if d.failed = d.failed || depth > maxDepth; d.failed || err != nil {
		return faultOf(err)
	}
	if s != "" && tag(s[0]) == entityKey {
		var key string
		key, s = d.expect(entityKey, s)
		if l.key != nil {
			if err := SetKey(dst.FieldByIndex(l.key), d.key(key)); err != nil {
				return faultOf(err)
			}
		}
	}
	return d.fill(dst, l.fields, []byte(s), depth)
}
