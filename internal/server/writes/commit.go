package writes

import (
	"math"
	"sync"
	"unicode/utf8"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/timestamppb"
)

const (
	tagMode           = 5<<3 | varintField
	tagCommitMutation = 6<<3 | bytesField
	tagCommitProject  = 8<<3 | bytesField

	tagInsert = 4<<3 | bytesField
	tagUpdate = 5<<3 | bytesField
	tagUpsert = 6<<3 | bytesField

	tagKey      = 1<<3 | bytesField
	tagProperty = 3<<3 | bytesField

	tagPropertyName  = 1<<3 | bytesField
	tagPropertyValue = 2<<3 | bytesField

	tagElement = 2<<3 | bytesField

	tagKind = 1<<3 | bytesField
	tagID   = 2<<3 | varintField
	tagName = 3<<3 | bytesField

	tagBoolean  = 1<<3 | varintField
	tagInteger  = 2<<3 | varintField
	tagDouble   = 3<<3 | tag(protowire.Fixed64Type)
	tagTime     = 10<<3 | bytesField
	tagString   = 17<<3 | bytesField
	tagBlob     = 18<<3 | bytesField
	tagExcluded = 19<<3 | varintField

	tagSeconds = 1<<3 | varintField
	tagNanos   = 2<<3 | varintField
)

// maxKeptProperties bounds the maps that are used again, since a map never shrinks.
const maxKeptProperties = 64

// commitDecoder is [Decoder] for Datastore's Commit.
type commitDecoder struct {
	walker
	wire []byte
	text string // a copy of wire, of which every string is a part

	writes   slab[write]
	elements slab[element]
	values   slab[value]
	maps     []map[string]*pb.Value
	mapsUsed int
	outgrown bool
}

// write, element and value are messages together with what they commonly point to.
type write struct {
	mutation pb.Mutation
	insert   pb.Mutation_Insert
	update   pb.Mutation_Update
	upsert   pb.Mutation_Upsert
	entity   pb.Entity
	key      pb.Key
	path     [2]*pb.Key_PathElement
}

type element struct {
	element pb.Key_PathElement
	id      pb.Key_PathElement_Id
	name    pb.Key_PathElement_Name
}

type value struct {
	value   pb.Value
	boolean pb.Value_BooleanValue
	integer pb.Value_IntegerValue
	double  pb.Value_DoubleValue
	text    pb.Value_StringValue
	time    pb.Value_TimestampValue
	stamp   timestamppb.Timestamp
}

var commitDecoders = sync.Pool{New: func() any { return new(commitDecoder) }}

func newCommitDecoder() *commitDecoder { return commitDecoders.Get().(*commitDecoder) }

// Release ends the life of the decoded request.
func (d *commitDecoder) Release() {
	if d.outgrown || max(len(d.writes), len(d.elements), len(d.values), len(d.maps)) > maxKept {
		return
	}
	clear(d.writes)
	clear(d.elements)
	clear(d.values)
	for _, properties := range d.maps[:d.mapsUsed] {
		clear(properties)
	}
	*d = commitDecoder{writes: d.writes[:0], elements: d.elements[:0], values: d.values[:0], maps: d.maps}
	commitDecoders.Put(d)
}

// Commit decodes wire into an empty request.
func (d *commitDecoder) Commit(wire []byte, req *pb.CommitRequest) error {
	d.wire, d.text = wire, string(wire)
	for f := (fields{rest: wire}); d.next(&f); {
		switch {
		case f.tag == tagMode:
			req.Mode = pb.CommitRequest_Mode(f.number)
		case f.tag == tagCommitMutation:
			req.Mutations = append(req.Mutations, d.mutation(f.bytes))
		case f.tag == tagCommitProject && d.setText(&req.ProjectId, f.bytes):
		default:
			d.delegate(&f, req)
		}
	}
	return d.err
}

// setText takes a part of the request, unless that is not valid UTF-8.
func (d *commitDecoder) setText(text *string, part []byte) bool {
	*text = d.text[cap(d.wire)-cap(part):][:len(part)]
	return utf8.Valid(part)
}

func (d *commitDecoder) mutation(wire []byte) *pb.Mutation {
	w := d.writes.add()
	for f := (fields{rest: wire}); d.next(&f); {
		switch first := w.mutation.Operation == nil; {
		case first && f.tag == tagInsert:
			w.mutation.Operation, w.insert.Insert = &w.insert, d.entity(f.bytes, w)
		case first && f.tag == tagUpdate:
			w.mutation.Operation, w.update.Update = &w.update, d.entity(f.bytes, w)
		case first && f.tag == tagUpsert:
			w.mutation.Operation, w.upsert.Upsert = &w.upsert, d.entity(f.bytes, w)
		default:
			d.delegate(&f, &w.mutation)
		}
	}
	return &w.mutation
}

func (d *commitDecoder) entity(wire []byte, w *write) *pb.Entity {
	if d.mapsUsed == len(d.maps) {
		d.maps = append(d.maps, map[string]*pb.Value{})
	}
	entity := &w.entity
	entity.Properties = d.maps[d.mapsUsed]
	d.mapsUsed++
	for f := (fields{rest: wire}); d.next(&f); {
		switch {
		case f.tag == tagKey && entity.Key == nil:
			entity.Key, w.key.Path = &w.key, w.path[:0]
			d.key(f.bytes, entity.Key)
		case f.tag == tagProperty && d.property(f.bytes, entity):
		default:
			d.delegate(&f, entity)
		}
	}
	d.outgrown = d.outgrown || len(entity.Properties) > maxKeptProperties
	return entity
}

func (d *commitDecoder) key(wire []byte, key *pb.Key) {
	for f := (fields{rest: wire}); d.next(&f); {
		if f.tag == tagElement {
			key.Path = append(key.Path, d.element(f.bytes))
		} else {
			d.delegate(&f, key)
		}
	}
}

func (d *commitDecoder) element(wire []byte) *pb.Key_PathElement {
	e := d.elements.add()
	for f := (fields{rest: wire}); d.next(&f); {
		switch {
		case f.tag == tagKind && d.setText(&e.element.Kind, f.bytes):
		case f.tag == tagID:
			e.element.IdType, e.id.Id = &e.id, int64(f.number)
		case f.tag == tagName && d.setText(&e.name.Name, f.bytes):
			e.element.IdType = &e.name
		default:
			d.delegate(&f, &e.element)
		}
	}
	return &e.element
}

// property takes an entry that is a name and then a value, and no other.
func (d *commitDecoder) property(wire []byte, entity *pb.Entity) bool {
	var name string
	f := fields{rest: wire}
	usual := d.next(&f) && f.tag == tagPropertyName && d.setText(&name, f.bytes) && d.next(&f) && f.tag == tagPropertyValue && len(f.rest) == 0
	if usual {
		entity.Properties[name] = d.value(f.bytes)
	}
	return usual || d.err != nil
}

func (d *commitDecoder) value(wire []byte) *pb.Value {
	v := d.values.add()
	for f := (fields{rest: wire}); d.next(&f); {
		switch {
		case f.tag == tagString && d.setText(&v.text.StringValue, f.bytes):
			v.value.ValueType = &v.text
		case f.tag == tagInteger:
			v.value.ValueType, v.integer.IntegerValue = &v.integer, int64(f.number)
		case f.tag == tagBoolean:
			v.value.ValueType, v.boolean.BooleanValue = &v.boolean, f.number != 0
		case f.tag == tagDouble:
			v.value.ValueType, v.double.DoubleValue = &v.double, math.Float64frombits(f.number)
		case f.tag == tagBlob:
			v.value.ValueType = &pb.Value_BlobValue{BlobValue: f.bytes}
		case f.tag == tagTime && v.value.ValueType == nil:
			v.value.ValueType, v.time.TimestampValue = &v.time, &v.stamp
			d.timestamp(f.bytes, &v.stamp)
		case f.tag == tagExcluded:
			v.value.ExcludeFromIndexes = f.number != 0
		default:
			d.delegate(&f, &v.value)
		}
	}
	return &v.value
}

func (d *commitDecoder) timestamp(wire []byte, stamp *timestamppb.Timestamp) {
	for f := (fields{rest: wire}); d.next(&f); {
		switch f.tag {
		case tagSeconds:
			stamp.Seconds = int64(f.number)
		case tagNanos:
			stamp.Nanos = int32(f.number)
		default:
			d.delegate(&f, stamp)
		}
	}
}
