package chunk

import "google.golang.org/protobuf/encoding/protowire"

const (
	fieldChunks = protowire.Number(tagChunk >> 3)
	// fieldPiece is far above those of ReadRowsResponse. Only servers of a cluster send it, to each other.
	fieldPiece protowire.Number = 1 << 20
)

// AppendPiece appends a field that carries any part of an Encoder's output.
func AppendPiece(dst, wire []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(dst, fieldPiece, protowire.BytesType), wire)
}

// Response is the parts of a ReadRowsResponse. All but Others point into its wire form.
type Response struct {
	// Chunks holds so many starts of rows, of which the last has this key.
	Chunks  []byte
	Rows    int
	LastKey []byte
	// Piece is what AppendPiece was given.
	Piece []byte
	// Others are the remaining fields.
	Others []byte
}

// Inspect takes apart a response whose chunks an Encoder wrote, without decoding them.
func Inspect(wire []byte) (r Response, ok bool) {
	start := 0 // of the chunks
	for at := 0; at < len(wire); {
		number, kind, size := protowire.ConsumeField(wire[at:])
		if size < 0 {
			return r, false
		}
		field := wire[at : at+size]
		switch {
		case number == fieldChunks:
			if r.Chunks == nil {
				start = at
			} else if start+len(r.Chunks) != at {
				return r, false
			}
			r.Chunks = wire[start : at+size]
			if key := FirstKey(field); key != nil {
				r.Rows, r.LastKey = r.Rows+1, key
			}
		case number == fieldPiece && kind == protowire.BytesType:
			r.Piece, _ = protowire.ConsumeBytes(field[protowire.SizeTag(fieldPiece):])
		default:
			r.Others = append(r.Others, field...)
		}
		at += size
	}
	return r, true
}

// FirstKey returns the row key of the chunk that wire begins with, if it has one. The chunk may be cut short.
func FirstKey(wire []byte) []byte {
	if len(wire) == 0 || wire[0] != tagChunk {
		return nil
	}
	size, width := protowire.ConsumeVarint(wire[1:])
	if width < 0 || size == 0 || len(wire) <= 1+width || wire[1+width] != tagRowKey {
		return nil
	}
	key, _ := protowire.ConsumeBytes(wire[2+width:])
	return key
}
