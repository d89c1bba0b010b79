package rpc

import (
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const (
	// maxDepth bounds the nesting of messages. The APIs' own limits are far lower.
	maxDepth = 200
	// maxElements bounds a request's messages and list items, each of which is two
	// bytes on the wire and about elementCost in memory. The largest valid
	// MutateRows request has 800,000.
	maxElements = 1 << 20
	elementCost = 128
	// copies counts the decoded request and the engine's batch.
	copies = 2
)

// decodedCost estimates the memory that a request takes while it runs, without
// decoding it. Malformed bytes are left for the decoder to report.
func decodedCost(wire []byte, message protoreflect.MessageDescriptor) (int64, error) {
	elements := shapeOf(message).count(wire, maxDepth)
	if elements > maxElements {
		return 0, status.Errorf(codes.InvalidArgument, "the request has more than %d messages and list items", maxElements)
	}
	return copies*int64(len(wire)) + elementCost*int64(elements), nil
}

// shape says which fields of a message take memory beyond their bytes.
type shape struct {
	fields []fieldShape // by number
}

type fieldShape struct {
	message *shape
	list    bool
	packed  bool // it may hold many numbers
}

var shapes sync.Map // protoreflect.MessageDescriptor to *shape

func shapeOf(message protoreflect.MessageDescriptor) *shape {
	known, ok := shapes.Load(message)
	if !ok {
		known, _ = shapes.LoadOrStore(message, buildShape(message, map[protoreflect.FullName]*shape{}))
	}
	return known.(*shape)
}

func buildShape(message protoreflect.MessageDescriptor, built map[protoreflect.FullName]*shape) *shape {
	if s, ok := built[message.FullName()]; ok {
		return s
	}
	s := &shape{}
	built[message.FullName()] = s
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		if field.Message() == nil && !field.IsList() {
			continue
		}
		for len(s.fields) <= int(field.Number()) {
			s.fields = append(s.fields, fieldShape{})
		}
		f := fieldShape{list: field.IsList(), packed: field.IsPacked()}
		if field.Message() != nil {
			f.message = buildShape(field.Message(), built)
		}
		s.fields[field.Number()] = f
	}
	return s
}

// count returns at least the number of messages and list items that decoding
// wire makes, or some number above maxElements.
func (s *shape) count(wire []byte, depth int) (elements int) {
	for len(s.fields) > 0 && len(wire) > 0 && elements <= maxElements && depth > 0 {
		number, kind, n := protowire.ConsumeTag(wire)
		if n < 0 {
			break
		}
		wire = wire[n:]
		var body []byte
		if kind == protowire.BytesType {
			body, n = protowire.ConsumeBytes(wire)
		} else {
			n = protowire.ConsumeFieldValue(number, kind, wire)
		}
		if n < 0 {
			break
		}
		wire = wire[n:]
		if int(number) >= len(s.fields) {
			continue
		}
		switch field := s.fields[number]; {
		case field.message != nil:
			elements += 1 + field.message.count(body, depth-1)
		case field.packed:
			elements += max(len(body), 1)
		case field.list:
			elements++
		}
	}
	return elements
}
