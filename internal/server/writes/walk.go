package writes

import (
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/stele/stele/internal/server/rpc"
)

// tag is a field's number and wire type.
type tag uint64

const (
	bytesField  = tag(protowire.BytesType)
	varintField = tag(protowire.VarintType)
)

// walker keeps the first error of a request, and finds no field after it.
type walker struct{ err error }

// fields walks a message. Its first three members describe the current field.
type fields struct {
	tag    tag
	bytes  []byte
	number uint64

	from, rest []byte // from the current field, and after it
}

func (w *walker) next(f *fields) bool {
	if len(f.rest) == 0 || w.err != nil {
		return false
	}
	f.from, f.tag = f.rest, tag(f.rest[0])
	kind, n := protowire.Type(f.tag&7), 1
	number := protowire.Number(f.tag >> 3)
	if f.tag >= 0x80 {
		if number, kind, n = protowire.ConsumeTag(f.rest); n < 0 {
			return w.fail(n)
		}
		f.tag = tag(protowire.EncodeTag(number, kind))
	}
	body := f.rest[n:]
	switch kind {
	case protowire.BytesType:
		f.bytes, n = protowire.ConsumeBytes(body)
	case protowire.VarintType:
		f.number, n = protowire.ConsumeVarint(body)
	case protowire.Fixed64Type:
		f.number, n = protowire.ConsumeFixed64(body)
	default:
		n = protowire.ConsumeFieldValue(number, kind, body)
	}
	if n < 0 {
		return w.fail(n)
	}
	f.rest = body[n:]
	return true
}

func (w *walker) fail(code int) bool {
	w.err = protowire.ParseError(code)
	return false
}

func (w *walker) delegate(f *fields, into proto.Message) {
	w.err = rpc.Merge(f.from[:len(f.from)-len(f.rest)], into)
}

// slab hands out zero values that never move.
type slab[T any] []T

func (s *slab[T]) add() *T {
	if len(*s) == cap(*s) {
		*s = make([]T, 0, min(max(2*cap(*s), 16), 2*maxKept))
	}
	*s = (*s)[:len(*s)+1]
	return &(*s)[len(*s)-1]
}
