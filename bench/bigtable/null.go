package main

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"sync"

	"cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/stele/stele"
	"github.com/stele/stele/internal/server/rpc"
	"github.com/stele/stele/internal/server/writes"
)

// serveNull runs the server that stores nothing. It has Stele's gRPC server,
// codec, response size and collector settings; it drops writes and makes up rows.
func serveNull(listener net.Listener, rows int) error {
	stele.TuneRuntime(stele.DefaultMemory)
	server := rpc.NewServer(rpc.Config{Memory: stele.DefaultMemory, Logger: slog.Default()})
	server.Register(bigtablepb.File_google_bigtable_v2_bigtable_proto.Services().ByName("Bigtable"), rpc.Handlers{
		"MutateRow": writes.MutateRow(func(context.Context, *bigtablepb.MutateRowRequest) (*bigtablepb.MutateRowResponse, error) {
			return &bigtablepb.MutateRowResponse{}, nil
		}),
		"MutateRows": writes.MutateRows(acknowledge),
		"ReadRows":   rpc.Streaming(inventedTable(rows).read),
	})
	return server.Serve(listener)
}

func acknowledge(_ context.Context, req *bigtablepb.MutateRowsRequest, send func(*bigtablepb.MutateRowsResponse) error) error {
	ok, entries := &status.Status{}, make([]bigtablepb.MutateRowsResponse_Entry, len(req.GetEntries()))
	resp := &bigtablepb.MutateRowsResponse{Entries: make([]*bigtablepb.MutateRowsResponse_Entry, len(entries))}
	for i := range entries {
		entries[i].Index, entries[i].Status, resp.Entries[i] = int64(i), ok, &entries[i]
	}
	return send(resp)
}

// inventedTable is a number of rows.
type inventedTable int

const responseSize = 256 << 10

var responses = sync.Pool{New: func() any { return new([]byte) }}

func (rows inventedTable) read(_ context.Context, req *bigtablepb.ReadRowsRequest, send func(*bigtablepb.ReadRowsResponse) error) error {
	first, end, err := rows.span(req)
	if err != nil {
		return err
	}
	wire := responses.Get().(*[]byte)
	defer responses.Put(wire)
	for row := first; row < end; {
		for *wire = (*wire)[:0]; row < end && len(*wire) < responseSize; row++ {
			*wire = appendRow(*wire, row)
		}
		resp := &bigtablepb.ReadRowsResponse{}
		resp.ProtoReflect().SetUnknown(*wire)
		if err := send(resp); err != nil {
			return err
		}
	}
	return nil
}

// span understands what the workloads ask for: one key, or one range.
func (rows inventedTable) span(req *bigtablepb.ReadRowsRequest) (first, end int, err error) {
	if keys := req.GetRows().GetRowKeys(); len(keys) > 0 {
		first, err = rowOf(keys[0])
		return first, first + 1, err
	}
	bounds := req.GetRows().GetRowRanges()[0]
	if first, err = rowOf(bounds.GetStartKeyClosed()); err != nil {
		return 0, 0, err
	}
	if limit := int(req.GetRowsLimit()); limit > 0 {
		return first, min(first+limit, int(rows)), nil
	}
	end, err = rowOf(bounds.GetEndKeyOpen())
	return first, end, err
}

// template is row 0 in wire form, with the places of its key and values. Other
// rows differ only there, so making one costs a copy.
var template, keyAt, valuesAt = func() (wire []byte, keyAt int, valuesAt [columns]int) {
	resp := &bigtablepb.ReadRowsResponse{}
	for column, qualifier := range qualifiers {
		resp.Chunks = append(resp.Chunks, &bigtablepb.ReadRowsResponse_CellChunk{
			Qualifier: wrapperspb.Bytes([]byte(qualifier)), TimestampMicros: timestamp, Value: valueOf(0, column),
		})
	}
	resp.Chunks[0].RowKey, resp.Chunks[0].FamilyName = []byte(keyOf(0)), wrapperspb.String(family)
	resp.Chunks[columns-1].RowStatus = &bigtablepb.ReadRowsResponse_CellChunk_CommitRow{CommitRow: true}
	wire, err := proto.Marshal(resp)
	if err != nil {
		panic(err)
	}
	for column := range valuesAt {
		valuesAt[column] = bytes.Index(wire, valueOf(0, column))
	}
	return wire, bytes.Index(wire, []byte(keyOf(0))), valuesAt
}()

func appendRow(wire []byte, row int) []byte {
	wire = append(wire, template...)
	added := wire[len(wire)-len(template):]
	copy(added[keyAt:], keyOf(row))
	for column, at := range valuesAt {
		copy(added[at:], valueOf(row, column))
	}
	return wire
}
