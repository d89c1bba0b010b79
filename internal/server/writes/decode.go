package writes

import (
	"sync"
	"unicode/utf8"

	"cloud.google.com/go/bigtable/apiv2/bigtablepb"
)

const (
	tagTableName = 1<<3 | bytesField // in both requests
	tagRowKey    = 2<<3 | bytesField
	tagMutation  = 3<<3 | bytesField

	tagEntry         = 2<<3 | bytesField
	tagEntryKey      = 1<<3 | bytesField
	tagEntryMutation = 2<<3 | bytesField

	tagSetCell = 1<<3 | bytesField
	tagOrigin  = 7<<3 | varintField

	tagFamily    = 1<<3 | bytesField
	tagQualifier = 2<<3 | bytesField
	tagTimestamp = 3<<3 | varintField
	tagValue     = 4<<3 | bytesField
)

// maxKept is the most mutations whose memory outlives a request.
const maxKept = 4096

// Decoder decodes one request. The result shares the Decoder's memory and the
// request's bytes. Fields off the common path go to the protobuf library one by
// one, which means the same as decoding them together.
type Decoder struct {
	walker
	cells         slab[cell]
	entries       slab[bigtablepb.MutateRowsRequest_Entry]
	mutations     []*bigtablepb.Mutation
	table, family string // the last ones met
}

// cell is a mutation together with what a SetCell points to.
type cell struct {
	mutation bigtablepb.Mutation
	kind     bigtablepb.Mutation_SetCell_
	set      bigtablepb.Mutation_SetCell
}

var decoders = sync.Pool{New: func() any { return new(Decoder) }}

// NewDecoder returns a Decoder, which should be released.
func NewDecoder() *Decoder { return decoders.Get().(*Decoder) }

// Release ends the life of the decoded request.
func (d *Decoder) Release() {
	if len(d.mutations) > maxKept || len(d.entries) > maxKept || len(d.table)+len(d.family) > maxKept {
		return
	}
	clear(d.cells)
	clear(d.entries)
	clear(d.mutations)
	d.cells, d.entries, d.mutations, d.err = d.cells[:0], d.entries[:0], d.mutations[:0], nil
	decoders.Put(d)
}

// MutateRow decodes wire into an empty request.
func (d *Decoder) MutateRow(wire []byte, req *bigtablepb.MutateRowRequest) error {
	for f := (fields{rest: wire}); d.next(&f); {
		switch {
		case f.tag == tagTableName && intern(&d.table, f.bytes):
			req.TableName = d.table
		case f.tag == tagRowKey:
			req.RowKey = f.bytes
		case f.tag == tagMutation:
			d.addMutation(f.bytes)
		default:
			d.delegate(&f, req)
		}
	}
	req.Mutations = d.mutationsFrom(0)
	return d.err
}

// MutateRows decodes wire into an empty request.
func (d *Decoder) MutateRows(wire []byte, req *bigtablepb.MutateRowsRequest) error {
	for f := (fields{rest: wire}); d.next(&f); {
		switch {
		case f.tag == tagTableName && intern(&d.table, f.bytes):
			req.TableName = d.table
		case f.tag == tagEntry:
			req.Entries = append(req.Entries, d.entry(f.bytes))
		default:
			d.delegate(&f, req)
		}
	}
	return d.err
}

func (d *Decoder) entry(wire []byte) *bigtablepb.MutateRowsRequest_Entry {
	entry, first := d.entries.add(), len(d.mutations)
	for f := (fields{rest: wire}); d.next(&f); {
		switch f.tag {
		case tagEntryKey:
			entry.RowKey = f.bytes
		case tagEntryMutation:
			d.addMutation(f.bytes)
		default:
			d.delegate(&f, entry)
		}
	}
	entry.Mutations = d.mutationsFrom(first)
	return entry
}

func (d *Decoder) mutationsFrom(first int) []*bigtablepb.Mutation {
	return d.mutations[first:len(d.mutations):len(d.mutations)]
}

func (d *Decoder) addMutation(wire []byte) {
	c := d.cells.add()
	d.mutations = append(d.mutations, &c.mutation)
	for f := (fields{rest: wire}); d.next(&f); {
		switch {
		case f.tag == tagSetCell && c.mutation.Mutation == nil:
			c.mutation.Mutation, c.kind.SetCell = &c.kind, &c.set
			d.setCell(f.bytes, &c.set)
		case f.tag == tagOrigin:
			c.mutation.TimestampOrigin = bigtablepb.Mutation_TimestampOrigin(f.number)
		default:
			d.delegate(&f, &c.mutation)
		}
	}
}

func (d *Decoder) setCell(wire []byte, set *bigtablepb.Mutation_SetCell) {
	for f := (fields{rest: wire}); d.next(&f); {
		switch {
		case f.tag == tagFamily && intern(&d.family, f.bytes):
			set.FamilyName = d.family
		case f.tag == tagQualifier:
			set.ColumnQualifier = f.bytes
		case f.tag == tagTimestamp:
			set.TimestampMicros = int64(f.number)
		case f.tag == tagValue:
			set.Value = f.bytes
		default:
			d.delegate(&f, set)
		}
	}
}

// intern makes last equal to text, unless that is not valid UTF-8.
func intern(last *string, text []byte) bool {
	if *last != string(text) {
		if !utf8.Valid(text) {
			return false
		}
		*last = string(text)
	}
	return true
}
