package results

import (
	"encoding/base64"
	"maps"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"

	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/datastore/internal/gql"
)

const keyColumn = entity.KeyProperty

// columns are the names that rows have had, in a lasting order.
type columns struct {
	names []string
	known map[string]bool
}

func newColumns(leading []string) *columns {
	c := &columns{known: map[string]bool{}}
	c.add(leading)
	return c
}

func (c *columns) add(names []string) {
	for _, name := range names {
		if !c.known[name] {
			c.names, c.known[name] = append(c.names, name), true
		}
	}
}

// lacking returns the names in a row that are no column yet, in order.
func (c *columns) lacking(e *pb.Entity) (names []string) {
	for name := range e.GetProperties() {
		if !c.known[name] {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// appendCell appends a column of a row, or nothing if the row lacks it.
func appendCell(dst []byte, e *pb.Entity, column string) []byte {
	if column == keyColumn {
		return gql.AppendKey(dst, e.GetKey())
	}
	value := e.Properties[column]
	if text, isText := value.GetValueType().(*pb.Value_StringValue); isText {
		return append(dst, text.StringValue...)
	}
	return appendValue(dst, value)
}

// appendValue quotes strings.
func appendValue(dst []byte, value *pb.Value) []byte {
	switch v := value.GetValueType().(type) {
	case *pb.Value_NullValue:
		return append(dst, "NULL"...)
	case *pb.Value_BooleanValue:
		return strconv.AppendBool(dst, v.BooleanValue)
	case *pb.Value_IntegerValue:
		return strconv.AppendInt(dst, v.IntegerValue, 10)
	case *pb.Value_DoubleValue:
		return appendDouble(dst, v.DoubleValue)
	case *pb.Value_TimestampValue:
		return v.TimestampValue.AsTime().AppendFormat(dst, time.RFC3339Nano)
	case *pb.Value_StringValue:
		return strconv.AppendQuote(dst, v.StringValue)
	case *pb.Value_BlobValue:
		return base64.StdEncoding.AppendEncode(dst, v.BlobValue)
	case *pb.Value_KeyValue:
		return gql.AppendKey(dst, v.KeyValue)
	case *pb.Value_GeoPointValue:
		dst = appendDouble(append(dst, '('), v.GeoPointValue.GetLatitude())
		return append(appendDouble(append(dst, ", "...), v.GeoPointValue.GetLongitude()), ')')
	case *pb.Value_ArrayValue:
		dst = append(dst, '[')
		for i, element := range v.ArrayValue.GetValues() {
			dst = appendValue(separate(dst, i), element)
		}
		return append(dst, ']')
	case *pb.Value_EntityValue:
		dst = append(dst, '{')
		for i, name := range slices.Sorted(maps.Keys(v.EntityValue.GetProperties())) {
			dst = appendValue(append(strconv.AppendQuote(separate(dst, i), name), ": "...), v.EntityValue.Properties[name])
		}
		return append(dst, '}')
	}
	return dst
}

func separate(dst []byte, place int) []byte {
	if place > 0 {
		return append(dst, ", "...)
	}
	return dst
}

// appendDouble keeps a whole double apart from an integer, as queries do.
func appendDouble(dst []byte, f float64) []byte {
	if -1e15 < f && f < 1e15 && f == float64(int64(f)) {
		return strconv.AppendFloat(dst, f, 'f', 1, 64)
	}
	return strconv.AppendFloat(dst, f, 'g', -1, 64)
}

// Printable returns text with Go's escapes in place of all that could move a
// terminal's cursor, command it, or reorder a line.
func Printable(text string) string { return string(appendPrintable(nil, []byte(text))) }

func appendPrintable(dst, text []byte) []byte {
	for len(text) > 0 {
		plain := 0
		for plain < len(text) && ' ' <= text[plain] && text[plain] <= '~' {
			plain++
		}
		dst, text = append(dst, text[:plain]...), text[plain:]
		if _, size := utf8.DecodeRune(text); size > 0 {
			start := len(dst)
			dst, text = strconv.AppendQuoteToGraphic(dst, string(text[:size])), text[size:]
			dst = append(dst[:start], dst[start+1:len(dst)-1]...)
		}
	}
	return dst
}
