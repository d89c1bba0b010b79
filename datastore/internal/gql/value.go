package gql

import (
	"encoding/base64"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stele/stele/datastore/internal/entity"
)

func null() *pb.Value { return &pb.Value{ValueType: &pb.Value_NullValue{}} }

func (p *parser) atValue() bool {
	switch p.token.kind {
	case binding, text, integer, double:
		return true
	}
	return p.token.is("TRUE") || p.token.is("FALSE") || p.token.is("NULL") || p.atCall("KEY", "ARRAY", "BLOB", "DATETIME")
}

func (p *parser) value() *pb.Value {
	switch {
	case p.token.is("("):
		p.fail("expected a value; a list is written ARRAY(a, b)")
	case !p.atValue():
		p.expected("a value")
	case p.token.kind == binding:
		value := p.bound().GetValue()
		if value == nil {
			p.fail("binding @%s must be a value here, not a cursor", p.token.text)
		}
		p.advance()
		return value
	case p.accept("ARRAY"): // of bindings, it holds no literal
		values := within(p, func() []*pb.Value { return list(p, ",", p.value) })
		return &pb.Value{ValueType: &pb.Value_ArrayValue{ArrayValue: &pb.ArrayValue{Values: values}}}
	case !p.request.GetAllowLiterals():
		p.fail("Disallowed literal: %s. Bind the value, or set allow_literals", excerpt(p.source[p.token.start:p.token.end]))
	default:
		return p.literal()
	}
	return nil
}

func (p *parser) literal() *pb.Value {
	switch t := p.token; {
	case t.kind == text:
		return &pb.Value{ValueType: &pb.Value_StringValue{StringValue: p.text()}}
	case t.kind == integer:
		return &pb.Value{ValueType: &pb.Value_IntegerValue{IntegerValue: p.integer()}}
	case t.kind == double:
		number, err := strconv.ParseFloat(t.text, 64)
		if err != nil {
			p.fail("%s does not fit a double", excerpt(t.text))
		}
		p.advance()
		return &pb.Value{ValueType: &pb.Value_DoubleValue{DoubleValue: number}}
	case p.accept("NULL"):
		return null()
	case p.accept("KEY"):
		return &pb.Value{ValueType: &pb.Value_KeyValue{KeyValue: within(p, p.key)}}
	case p.accept("BLOB"):
		return &pb.Value{ValueType: &pb.Value_BlobValue{BlobValue: within(p, p.blob)}}
	case p.accept("DATETIME"):
		return &pb.Value{ValueType: &pb.Value_TimestampValue{TimestampValue: within(p, p.timestamp)}}
	}
	return &pb.Value{ValueType: &pb.Value_BooleanValue{BooleanValue: p.advance().is("TRUE")}}
}

func (p *parser) text() string {
	if p.token.kind != text {
		p.expected("a string")
	}
	return p.advance().text
}

func (p *parser) integer() int64 {
	number, err := strconv.ParseInt(p.token.text, 10, 64)
	if err != nil {
		p.fail("%s does not fit a 64-bit integer", excerpt(p.token.text))
	}
	p.advance()
	return number
}

func (p *parser) key() *pb.Key {
	partition := &pb.PartitionId{DatabaseId: p.partition.GetDatabaseId()}
	partition.ProjectId = p.keyPart("PROJECT", p.partition.GetProjectId())
	partition.NamespaceId = p.keyPart("NAMESPACE", p.partition.GetNamespaceId())
	return &pb.Key{PartitionId: partition, Path: list(p, ",", p.pathElement)}
}

func (p *parser) keyPart(function, otherwise string) string {
	if !p.atCall(function) {
		return otherwise
	}
	p.advance()
	part := within(p, p.text)
	p.expect(",")
	return part
}

func (p *parser) pathElement() *pb.Key_PathElement {
	element := &pb.Key_PathElement{}
	if p.token.kind == text { // as App Engine's GQL has it
		element.Kind = p.text()
	} else {
		element.Kind = p.name("a kind")
	}
	p.expect(",")
	start := p.token.start
	switch p.token.kind {
	case integer:
		element.IdType = &pb.Key_PathElement_Id{Id: p.integer()}
	case text:
		element.IdType = &pb.Key_PathElement_Name{Name: p.text()}
	default:
		p.expected("an id or a quoted name")
	}
	if element.GetId() == 0 && element.GetName() == "" {
		p.failAt(start, "a key cannot have the id 0 or an empty name")
	}
	return element
}

func (p *parser) blob() []byte {
	start := p.token.start
	blob, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(p.text(), "="))
	if err != nil {
		p.failAt(start, "BLOB takes base64 made of A-Z, a-z, 0-9, - and _")
	}
	return blob
}

func (p *parser) timestamp() *timestamppb.Timestamp {
	start := p.token.start
	parsed, err := time.Parse(time.RFC3339, strings.ToUpper(p.text()))
	stamp := timestamppb.New(parsed)
	if err != nil || !stamp.IsValid() || parsed.Nanosecond()%1000 != 0 {
		p.failAt(start, "DATETIME takes a real time to the microsecond, such as '2013-09-29T09:30:20.00002-08:00' or '2013-09-29T17:30:20Z'")
	}
	return stamp
}

// bound returns the parameter of the binding at hand, without moving on.
func (p *parser) bound() *pb.GqlQueryParameter {
	name := p.token.text
	parameter := p.request.GetNamedBindings()[name]
	if number, err := strconv.Atoi(name); err == nil && 1 <= number && number <= len(p.used) {
		parameter, p.used[number-1] = p.request.GetPositionalBindings()[number-1], true
	}
	if parameter.GetParameterType() == nil {
		p.fail("nothing is bound to %s", excerpt("@"+name))
	}
	return parameter
}

func isBindingName(name string) bool {
	ascii := utf8.RuneCountInString(name) == len(name)
	return name != "" && ascii && nameSize(name) == len(name) && (name[0] < '0' || name[0] > '9') && !entity.IsReserved(name)
}
