package main

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stele/stele"
	"github.com/stele/stele/internal/whole"
	"github.com/stele/stele/tablet"
	"github.com/stele/stele/tablet/transfer"
)

const (
	instance   = "projects/" + project + "/instances/i"
	tables     = instance + "/tables/"
	mainTable  = tables + "main"
	tableFlags = " --project " + project + " --instance i --table"
	columns    = "abcde"
	rowBytes   = 12 + len(columns)*(1+8+valueBytes)
	valueBytes = 40
)

var (
	mutateRow   = unary(pb.Bigtable_MutateRow_FullMethodName, (*stele.DB).Bigtable, (*tablet.Store).MutateRow)
	mutateRows  = streaming(pb.Bigtable_MutateRows_FullMethodName, (*stele.DB).Bigtable, (*tablet.Store).MutateRows)
	mutateIf    = unary(pb.Bigtable_CheckAndMutateRow_FullMethodName, (*stele.DB).Bigtable, (*tablet.Store).CheckAndMutateRow)
	modifyRow   = unary(pb.Bigtable_ReadModifyWriteRow_FullMethodName, (*stele.DB).Bigtable, (*tablet.Store).ReadModifyWriteRow)
	readRows    = streaming(pb.Bigtable_ReadRows_FullMethodName, (*stele.DB).Bigtable, (*tablet.Store).ReadRows)
	sampleKeys  = streaming(pb.Bigtable_SampleRowKeys_FullMethodName, (*stele.DB).Bigtable, (*tablet.Store).SampleRowKeys)
	createTable = unary(adminpb.BigtableTableAdmin_CreateTable_FullMethodName, (*stele.DB).Bigtable, (*tablet.Store).CreateTable)
	dropRange   = unary(adminpb.BigtableTableAdmin_DropRowRange_FullMethodName, (*stele.DB).Bigtable, (*tablet.Store).DropRowRange)
	backUpTable = unary(adminpb.BigtableTableAdmin_CreateBackup_FullMethodName, (*stele.DB).Bigtable, (*tablet.Store).CreateBackup)
)

var one = []int{1}

var bigtableFeatures = []feature{
	{name: "read by key", vias: rpcs, sizes: []int{1, 100}, effect: gets, run: readPicked},
	{name: "scan", vias: rpcs, sizes: []int{10, 1000}, effect: scans, run: scanRows(false, columns)},
	{name: "reverse scan", vias: rpcs, sizes: []int{10, 1000}, effect: scans, run: scanRows(true, columns)},
	{name: "filtered scan", vias: rpcs, sizes: []int{10, 1000}, effect: scans, run: scanRows(false, "bd")},
	{name: "sample keys", vias: rpcs, sizes: one, effect: gets, run: func(t *turn) error {
		var last *pb.SampleRowKeysResponse
		err := sampleKeys.each(t, &pb.SampleRowKeysRequest{TableName: mainTable}, func(resp *pb.SampleRowKeysResponse) error {
			last = resp
			return nil
		})
		return cmp.Or(err, expect("the last sample ends the table", len(last.GetRowKey()) == 0 && last.GetOffsetBytes() > 0, true))
	}},
	{name: "write", vias: rpcs, sizes: one, effect: writes, confirm: readStamped, run: func(t *turn) error {
		return mutateRow.do(t, &pb.MutateRowRequest{TableName: mainTable, RowKey: rowKey(t.pick(0)), Mutations: t.cells(t.pick(0))})
	}},
	{name: "bulk write", vias: rpcs, sizes: []int{10, 1000}, effect: writes, confirm: readStamped, run: func(t *turn) error {
		return writeRows(t, mainTable, 0, t.n, t.pick)
	}},
	{name: "conditional write", vias: rpcs, sizes: one, effect: writes, confirm: readStamped, run: func(t *turn) error {
		resp, err := mutateIf.call(t, &pb.CheckAndMutateRowRequest{
			TableName: mainTable, RowKey: rowKey(t.pick(0)), PredicateFilter: onlyColumns("c"), TrueMutations: t.cells(t.pick(0)),
		})
		return cmp.Or(err, expect("matched", resp.GetPredicateMatched(), true))
	}},
	{name: "export", vias: commands, effect: scans,
		run: func(t *turn) error { return exportTable(t, t.output()) },
		command: func(t *turn) error {
			return t.stele("bigtable export"+tableFlags, "main", t.output()).says(` in %d rows`, t.n)
		}},
	{name: "increment", vias: rpcs, sizes: one, effect: writes, run: increment},
	{name: "create a table", vias: rpcs, sizes: one, effect: writes, before: func(*turn) error { return nil },
		run:     func(t *turn) error { return newTable(t, t.name()) },
		confirm: func(t *turn) error { return holdsRows(t, t.name(), 0) }},
	{name: "back up a table", vias: rpcs, sizes: one, effect: writes, before: func(t *turn) error { return writeRows(t, mainTable, 0, 1, t.pick) },
		run: func(t *turn) error {
			done, err := backUpTable.call(t, &adminpb.CreateBackupRequest{
				Parent: instance + "/clusters/cluster", BackupId: t.name(),
				Backup: &adminpb.Backup{SourceTable: mainTable, ExpireTime: timestamppb.New(time.Now().Add(24 * time.Hour))},
			})
			return cmp.Or(err, expect("backed up", done.GetResponse() != nil, true))
		}},
	{name: "drop a row range", vias: rpcs, sizes: []int{10, 1000}, effect: writes,
		before: func(t *turn) error { return writeRows(t, tables+"spare", 0, t.n, t.pick) },
		run: func(t *turn) error {
			return dropRange.do(t, &adminpb.DropRowRangeRequest{Name: tables + "spare", Target: &adminpb.DropRowRangeRequest_RowKeyPrefix{RowKeyPrefix: []byte("row")}})
		},
		confirm: func(t *turn) error { return holdsRows(t, "spare", 0) }},
	{name: "import", vias: commands, effect: writes,
		run: func(t *turn) error {
			return t.inProcess(func(conn *grpc.ClientConn) error {
				_, err := transfer.Import(t.ctx, conn, tables+t.name(), []string{t.path("rows.parquet")}, transfer.ImportOptions{})
				return err
			})
		},
		command: func(t *turn) error {
			return t.stele("bigtable import"+tableFlags, t.name(), t.path("rows.parquet")).err
		},
		confirm: func(t *turn) error { return holdsRows(t, t.name(), t.n) }},
}

// name is a new one for each run.
func (t *turn) name() string { return "run-" + strconv.Itoa(t.serial) }

func rowKey(row int) []byte { return fmt.Appendf(nil, "row%09d", row) }

func cellsOf(row, stamp int) []*pb.Mutation {
	mutations := make([]*pb.Mutation, len(columns))
	for i := range mutations {
		value := binary.BigEndian.AppendUint64(append(rowKey(row), letters(row+i, valueBytes-20)...), uint64(stamp))
		mutations[i] = &pb.Mutation{Mutation: &pb.Mutation_SetCell_{SetCell: &pb.Mutation_SetCell{
			FamilyName: "f", ColumnQualifier: []byte{columns[i]}, TimestampMicros: 1000, Value: value,
		}}}
	}
	return mutations
}

// cells start with their row's key and end with the run's serial.
func (t *turn) cells(row int) []*pb.Mutation { return cellsOf(row, t.serial) }

var alphabetSoup = func() string {
	soup := noise(1 << 20)
	for i := range soup {
		soup[i] = 'a' + soup[i]%26
	}
	return string(soup)
}()

func letters(seed, size int) string { return alphabetSoup[seed*7919%(len(alphabetSoup)-size):][:size] }

func newTable(t *turn, id string) error {
	return createTable.do(t, &adminpb.CreateTableRequest{
		Parent: instance, TableId: id, Table: &adminpb.Table{ColumnFamilies: map[string]*adminpb.ColumnFamily{"f": {}}},
	})
}

func loadRows(t *turn) error {
	return cmp.Or(newTable(t, "main"), newTable(t, "spare"), inBatches(t.n, 1000, func(first, end int) error {
		return writeRows(t, mainTable, first, end, t.pick)
	}))
}

func writeRows(t *turn, table string, first, end int, pick func(int) int) error {
	req, written := &pb.MutateRowsRequest{TableName: table}, 0
	for i := first; i < end; i++ {
		req.Entries = append(req.Entries, &pb.MutateRowsRequest_Entry{RowKey: rowKey(pick(i)), Mutations: t.cells(pick(i))})
	}
	err := mutateRows.each(t, req, func(resp *pb.MutateRowsResponse) error {
		for _, entry := range resp.GetEntries() {
			if entry.GetStatus().GetCode() == 0 {
				written++
			}
		}
		return nil
	})
	return cmp.Or(err, expect("rows written", written, end-first))
}

// readCells checks that rows come in order, each with its own cells, which end with suffix.
func readCells(t *turn, req *pb.ReadRowsRequest, want int, suffix []byte) error {
	var row []byte
	cells := 0
	err := readRows.each(t, req, func(resp *pb.ReadRowsResponse) error {
		for _, chunk := range resp.GetChunks() {
			if key := chunk.GetRowKey(); key != nil {
				if row != nil && bytes.Compare(key, row) < 0 != req.GetReversed() {
					return fmt.Errorf("row %s follows %s", key, row)
				}
				row = append(row[:0], key...)
			}
			if cells++; !bytes.HasPrefix(chunk.GetValue(), row) || !bytes.HasSuffix(chunk.GetValue(), suffix) {
				return fmt.Errorf("row %s has the value %q", row, chunk.GetValue())
			}
		}
		return nil
	})
	return cmp.Or(err, expect("cells", cells, want))
}

func (t *turn) pickedRows() *pb.ReadRowsRequest {
	rows := &pb.RowSet{RowKeys: make([][]byte, t.n)}
	for i := range t.n {
		rows.RowKeys[i] = rowKey(t.pick(i))
	}
	return &pb.ReadRowsRequest{TableName: mainTable, Rows: rows}
}

func readPicked(t *turn) error { return readCells(t, t.pickedRows(), t.n*len(columns), nil) }

func readStamped(t *turn) error {
	return readCells(t, t.pickedRows(), t.n*len(columns), binary.BigEndian.AppendUint64(nil, uint64(t.serial)))
}

func holdsRows(t *turn, table string, rows int) error {
	return readCells(t, &pb.ReadRowsRequest{TableName: tables + table}, rows*len(columns), nil)
}

func onlyColumns(names string) *pb.RowFilter {
	return &pb.RowFilter{Filter: &pb.RowFilter_ColumnQualifierRegexFilter{ColumnQualifierRegexFilter: []byte("[" + names + "]")}}
}

func scanRows(reversed bool, names string) step {
	return func(t *turn) error {
		req := &pb.ReadRowsRequest{TableName: mainTable, Reversed: reversed, Rows: &pb.RowSet{RowRanges: []*pb.RowRange{{
			StartKey: &pb.RowRange_StartKeyClosed{StartKeyClosed: rowKey(t.first())},
			EndKey:   &pb.RowRange_EndKeyOpen{EndKeyOpen: rowKey(t.first() + t.n)},
		}}}}
		if names != columns {
			req.Filter = onlyColumns(names)
		}
		return readCells(t, req, t.n*len(names), nil)
	}
}

// increment adds to a new counter in a row that is there.
func increment(t *turn) error {
	resp, err := modifyRow.call(t, &pb.ReadModifyWriteRowRequest{TableName: mainTable, RowKey: rowKey(t.pick(0)), Rules: []*pb.ReadModifyWriteRule{{
		FamilyName: "f", ColumnQualifier: []byte(t.name()), Rule: &pb.ReadModifyWriteRule_IncrementAmount{IncrementAmount: 7},
	}}})
	for _, family := range resp.GetRow().GetFamilies() {
		return expect("the counter", binary.BigEndian.Uint64(family.GetColumns()[0].GetCells()[0].GetValue()), 7)
	}
	return cmp.Or(err, errors.New("no counter came back"))
}

func exportTable(t *turn, path string) error {
	return t.inProcess(func(conn *grpc.ClientConn) error {
		return whole.WriteFile(path, func(out io.Writer) error {
			result, err := transfer.Export(t.ctx, conn, mainTable, out, func(int64, int64) {})
			return cmp.Or(err, expect("rows", int(result.Rows), t.n))
		})
	})
}
