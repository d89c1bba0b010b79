package chunk

import (
	"bytes"
	"testing"

	"cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"
)

func FuzzInspect(f *testing.F) {
	f.Add([]byte("a"), []byte("b\x00"), []byte{tagChunk, 0, tagRowKey})
	f.Add([]byte{}, []byte("b"), AppendPiece(nil, []byte{tagChunk, 0xFF}))
	f.Fuzz(func(t *testing.T, first, second, noise []byte) {
		Inspect(noise)
		FirstKey(noise)
		wire, err := proto.Marshal(&bigtablepb.ReadRowsResponse{
			Chunks: []*bigtablepb.ReadRowsResponse_CellChunk{{RowKey: first, Value: noise}, {}, {RowKey: second}, {Value: noise}},
		})
		if err != nil {
			t.Fatal(err)
		}
		rows, last := min(len(first), 1)+min(len(second), 1), second
		if len(second) == 0 {
			last = first
		}
		got, ok := Inspect(AppendPiece(bytes.Clone(wire), noise))
		if !ok || got.Rows != rows || !bytes.Equal(got.LastKey, last) || !bytes.Equal(got.Chunks, wire) || !bytes.Equal(got.Piece, noise) || got.Others != nil {
			t.Errorf("%q gave %+v", wire, got)
		}
	})
}
