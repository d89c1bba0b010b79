package chunk

import (
	"bytes"
	"encoding/binary"

	"cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

var commitRow = &bigtablepb.ReadRowsResponse_CellChunk_CommitRow{CommitRow: true}

// Decoder turns an Encoder's rows into structs, reusing its memory. The zero
// value is ready to use.
type Decoder struct {
	slab   []decoded
	chunks []*bigtablepb.ReadRowsResponse_CellChunk
	names  map[string]string
}

// decoded is a chunk together with what it points to.
type decoded struct {
	chunk     bigtablepb.ReadRowsResponse_CellChunk
	family    wrapperspb.StringValue
	qualifier wrapperspb.BytesValue
	label     [1]string
}

// Decode returns chunks that point into wire and last until the next call.
func (d *Decoder) Decode(wire []byte) []*bigtablepb.ReadRowsResponse_CellChunk {
	n := 0
	for rest := wire; len(rest) > 0; n++ {
		_, rest = cutField(rest)
	}
	if n > len(d.slab) {
		d.slab = make([]decoded, n+n/8)
		d.chunks = make([]*bigtablepb.ReadRowsResponse_CellChunk, len(d.slab))
	}
	for i := range n {
		var fields []byte
		fields, wire = cutField(wire)
		d.slab[i] = decoded{}
		d.chunks[i] = d.fill(&d.slab[i], fields)
	}
	return d.chunks[:n]
}

func (d *Decoder) fill(into *decoded, fields []byte) *bigtablepb.ReadRowsResponse_CellChunk {
	c := &into.chunk
	for len(fields) > 0 {
		var value []byte
		switch fields[0] {
		case tagRowKey:
			c.RowKey, fields = cutField(fields)
		case tagFamily:
			value, fields = cutField(fields)
			value, _ = cutField(value)
			into.family.Value, c.FamilyName = d.intern(value), &into.family
		case tagQualifier:
			value, fields = cutField(fields)
			into.qualifier.Value, _ = cutField(value)
			c.Qualifier = &into.qualifier
		case tagTimestamp:
			micros, width := binary.Uvarint(fields[1:])
			c.TimestampMicros, fields = int64(micros), fields[1+width:]
		case tagLabel:
			value, fields = cutField(fields)
			into.label[0], c.Labels = d.intern(value), into.label[:]
		case tagValue:
			c.Value, fields = cutField(fields)
		default: // tagCommit, which comes last
			c.RowStatus, fields = commitRow, nil
		}
	}
	return c
}

func (d *Decoder) intern(name []byte) string {
	s, ok := d.names[string(name)]
	if !ok {
		if d.names == nil {
			d.names = map[string]string{}
		}
		s = string(name)
		d.names[s] = s
	}
	return s
}

// cutField returns the contents of the bytes field that wire starts with, if any.
func cutField(wire []byte) (contents, rest []byte) {
	if len(wire) == 0 {
		return nil, nil
	}
	size, width := binary.Uvarint(wire[1:])
	start, end := 1+width, 1+width+int(size)
	return wire[start:end:end], wire[end:]
}

// Assemble builds the first row of chunks in memory of its own, and returns the other chunks.
func Assemble(chunks []*bigtablepb.ReadRowsResponse_CellChunk) (*bigtablepb.Row, []*bigtablepb.ReadRowsResponse_CellChunk) {
	row := &bigtablepb.Row{Key: bytes.Clone(chunks[0].GetRowKey())}
	var family *bigtablepb.Family
	var column *bigtablepb.Column
	for i, c := range chunks {
		if c.GetFamilyName() != nil {
			family = &bigtablepb.Family{Name: c.GetFamilyName().GetValue()}
			row.Families = append(row.Families, family)
		}
		if c.GetQualifier() != nil {
			column = &bigtablepb.Column{Qualifier: bytes.Clone(c.GetQualifier().GetValue())}
			family.Columns = append(family.Columns, column)
		}
		column.Cells = append(column.Cells, &bigtablepb.Cell{
			TimestampMicros: c.GetTimestampMicros(),
			Value:           bytes.Clone(c.GetValue()),
			Labels:          append([]string(nil), c.GetLabels()...),
		})
		if c.GetCommitRow() {
			return row, chunks[i+1:]
		}
	}
	return row, nil
}
