package tablet_test

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/stele/stele/tablet"
)

// fill writes rows that each have one cell of random bytes.
func (w *world) fill(rows, valueSize int) {
	w.t.Helper()
	random := rand.NewChaCha8([32]byte{})
	req := &pb.MutateRowsRequest{TableName: table}
	for i := range rows {
		value := make([]byte, valueSize)
		_, _ = random.Read(value) // it cannot fail
		req.Entries = append(req.Entries, &pb.MutateRowsRequest_Entry{RowKey: fmt.Appendf(nil, "row%06d", i), Mutations: []*pb.Mutation{setCell("f", "q", 0, value)}})
	}
	responses, err := unary(w.MutateRows)(w.ctx, req)
	w.check(err)
	if last := responses[len(responses)-1].GetEntries(); last[len(last)-1].GetIndex() != int64(rows-1) {
		w.t.Fatalf("the last result is %v", last[len(last)-1])
	}
}

func TestTimestamps(t *testing.T) {
	w := newWorld(t)
	w.createTable("")
	w.advance(2500 * time.Microsecond)
	rounded := setCell("f", "auto", 1999, nil)
	rounded.TimestampOrigin = pb.Mutation_CLIENT_AUTO_GENERATED
	w.mutate("r", rounded, setCell("f", "now", -1, []byte("a")), setCell("f", "now", -1, []byte("b")), setCell("f", "zero", 0, nil))
	w.wantCells(wholeTable, fmt.Sprintf("r/f:auto@1000= r/f:now@%d=b r/f:zero@0=", epoch.UnixMicro()+2000))
	w.wantCells(wholeTable+"filter {timestamp_range_filter {"+between(999, 1001)+"}}", "r/f:auto@1000=")
}

func TestEdgesOfRowSets(t *testing.T) {
	w := newWorld(t)
	w.createTable(`initial_splits {key: "b"} initial_splits {key: "a"} initial_splits {key: "b"}`)
	longest := strings.Repeat("\xff", 4096)
	for _, row := range []string{"a", "b", longest} {
		w.mutate(row, setCell("f", "", 0, nil))
	}
	for bounds, want := range map[string]string{
		`start_key_open: "" end_key_closed: ""`:                                            "a/f:@0= b/f:@0= " + longest + "/f:@0=",
		`start_key_closed: "b" end_key_closed: "b"`:                                        "b/f:@0=",
		`start_key_open: "a" end_key_open: "a\x00"`:                                        "",
		`end_key_open: "\x00"`:                                                             "",
		fmt.Sprintf(`start_key_open: %q`, longest):                                         "",
		fmt.Sprintf(`start_key_open: "b" end_key_open: %q`, strings.Repeat("\xff", 2<<20)): longest + "/f:@0=",
	} {
		w.wantCells(wholeTable+"rows {row_ranges {"+bounds+"}}", want)
	}
	call(w, w.DropRowRange, `name: "$T" row_key_prefix: "\xff"`)
	w.wantCells(wholeTable+"reversed: true", "b/f:@0= a/f:@0=")
}

func TestIdempotencyTokens(t *testing.T) {
	w := newWorld(t)
	w.createTable("")
	entry := func(row, token string) string {
		return fmt.Sprintf(`row_key: %q mutations {%v} idempotency {token: %q start_time {seconds: %d}}`, row, addToCell("sum", "n", 0, 'a'), token, epoch.Unix())
	}
	once := fmt.Sprintf("r/sum:n@0=%s", int64Bytes('a'))
	call(w, unary(w.MutateRows), wholeTable+"entries {%s} entries {%[1]s}", entry("r", "token-one"))
	w.advance(14 * time.Minute)
	w.check(w.CompactTable(table))
	w.cutPower()
	call(w, w.MutateRow, wholeTable+"%s", entry("r", "token-one"))
	w.wantCells(wholeTable, once)

	// A row that has only tokens does not exist, yet still knows a replay.
	call(w, w.MutateRow, wholeTable+`row_key: "r" mutations {delete_from_row {}}`)
	call(w, w.MutateRow, wholeTable+"%s", entry("r", "token-one"))
	w.wantCells(wholeTable, "")
	call(w, w.MutateRow, wholeTable+"%s", entry("r", "token-two"))

	w.advance(16 * time.Minute)
	w.check(w.CompactTable(table))
	fails(w, codes.FailedPrecondition, w.MutateRow, wholeTable+"%s", entry("r", "token-one"))
	w.wantCells(wholeTable, once)
	if seen := w.stats(wholeTable).GetCellsSeenCount(); seen != 1 {
		t.Errorf("the row still stores %d cells", seen)
	}
}

func (w *world) stats(request string) *pb.ReadIterationStats {
	w.t.Helper()
	responses := call(w, unary(w.ReadRows), "%s request_stats_view: REQUEST_STATS_FULL", request)
	last := len(responses) - 1
	if slices.IndexFunc(responses, func(r *pb.ReadRowsResponse) bool { return r.GetRequestStats() != nil }) != last {
		w.t.Fatal("stats must come once, in the last response")
	}
	return responses[last].GetRequestStats().GetFullReadStatsView().GetReadIterationStats()
}

func TestFiltersSeek(t *testing.T) {
	w := newWorld(t)
	w.createTable("")
	const n = 20_000
	var versions, columns []*pb.Mutation
	for i := range int64(n) {
		versions = append(versions, setCell("f", "q", i*1000, []byte("v")))
		columns = append(columns, setCell("f", fmt.Sprintf("c%05d", i), 0, []byte("v")))
	}
	w.mutate("tall", append(versions, setCell("g", "z", 0, nil))...)
	w.mutate("wide", append(columns, setCell("g", "z", 0, nil))...)
	w.fill(n, 1)
	const (
		tall, wide = `rows {row_keys: "tall"} `, `rows {row_keys: "wide"} `
		latest     = `filters {cells_per_column_limit_filter: 1} `
		oneColumn  = `column_qualifier_regex_filter: "c12345"`
	)
	for request, cells := range map[string]int64{
		tall + `filter {cells_per_column_limit_filter: 1}`:                                                             2,
		tall + `filter {timestamp_range_filter {` + between(5_000_000, 5_002_000) + `}}`:                               2,
		tall + `filter {chain {` + latest + `filters {value_regex_filter: "v"}}}`:                                      1,
		tall + `filter {column_qualifier_regex_filter: ".*z"}`:                                                         1,
		wide + `filter {` + oneColumn + `}`:                                                                            1,
		wide + `filter {column_qualifier_regex_filter: "c00007|c1234.|z"}`:                                             12,
		wide + `filter {chain {` + latest + `filters {` + oneColumn + `}}}`:                                            1,
		wide + `filter {interleave {filters {` + oneColumn + `} filters {` + oneColumn + `}}}`:                         2,
		wide + `filter {condition {predicate_filter {` + oneColumn + `} true_filter {cells_per_row_limit_filter: 1}}}`: 1,
		wide + `filter {column_range_filter {family_name: "f" start_qualifier_open: "c19997"}}`:                        2,
		wide + `filter {family_name_regex_filter: "g|sum"}`:                                                            1,
		`filter {row_key_regex_filter: "row00123."}`:                                                                   10,
		`rows_limit: 3`: 3,
		`rows_limit: 3 reversed: true filter {cells_per_row_limit_filter: 1}`: 3,
		`rows {row_keys: "absent"}`: 0,
	} {
		if stats := w.stats(wholeTable + request); stats.GetCellsReturnedCount() != cells || stats.GetCellsSeenCount() > 40 {
			t.Errorf("%s: got %v, want %d cells returned and few seen", request, stats, cells)
		}
	}
	call(w, w.ModifyColumnFamilies, `name: "$T" modifications {id: "f" drop: true}`)
	if stats := w.stats(wholeTable + wide); stats.GetCellsReturnedCount() != 1 || stats.GetCellsSeenCount() > 40 {
		t.Errorf("past a dropped family: got %v", stats)
	}
}

func TestRowSampleKeepsWholeRows(t *testing.T) {
	w := newWorld(t)
	w.createTable("")
	w.fill(4000, 1)
	const sample = `{row_sample_filter: 0.25}`
	// The condition reads each row twice, and both passes must agree.
	stats := w.stats(wholeTable + `filter {chain {filters ` + sample + ` filters {condition {true_filter {
		interleave {filters {pass_all_filter: true} filters {pass_all_filter: true}}}}}}}`)
	if rows := stats.GetRowsReturnedCount(); rows < 750 || rows > 1250 || stats.GetCellsReturnedCount() != 2*rows {
		t.Errorf("got %v, want about 1000 rows of two cells", stats)
	}
}

func TestResponsesHoldWholeRowsAndStaySmall(t *testing.T) {
	w := newWorld(t)
	w.createTable(`initial_splits {key: "row002000"}`)
	w.fill(5000, 300)
	w.mutate("row002500", setCell("f", "q", 0, make([]byte, 2<<20)), setCell("g", "", 1000, make([]byte, 1900<<10)))
	// These sizes take the last chunk's length across one and two bytes.
	for size := range 30 {
		w.mutate(fmt.Sprint("s", size+10), setCell("f", "q", 0, make([]byte, 100+size)))
	}
	for _, request := range []string{wholeTable, wholeTable + `reversed: true filter {apply_label_transformer: "x"}`} {
		responses := call(w, unary(w.ReadRows), "%s", request)
		encoded := call(w, unary(w.ReadRowsEncoded), "%s", request)
		rows := 0
		for i, resp := range responses {
			wire, err := proto.Marshal(encoded[i])
			w.check(err)
			decoded := &pb.ReadRowsResponse{}
			if w.check(proto.Unmarshal(wire, decoded)); !proto.Equal(decoded, resp) {
				t.Fatalf("response %d differs when encoded", i)
			}
			ends := slices.DeleteFunc(slices.Clone(resp.GetChunks()), func(c *pb.ReadRowsResponse_CellChunk) bool { return !c.GetCommitRow() })
			if last := resp.GetChunks()[len(resp.GetChunks())-1]; !last.GetCommitRow() || len(wire) > 1<<20 && len(ends) > 1 {
				t.Errorf("response %d has %d bytes and %d rows, and its end at a row is %v", i, len(wire), len(ends), last.GetCommitRow())
			}
			rows += len(ends)
		}
		if rows != 5030 || len(responses) > 12 {
			t.Errorf("got %d rows in %d responses", rows, len(responses))
		}
	}
}

func TestRowOverTheLimitFailsAfterEarlierRows(t *testing.T) {
	w := newWorld(t)
	w.createTable("")
	w.mutate("a", setCell("f", "q", 0, nil))
	w.mutate("b", setCell("f", "q", 0, make([]byte, 2<<20)))
	copies := strings.Repeat("filters {pass_all_filter: true}", 129)
	cells, err := try(w, w.cells, wholeTable+"filter {interleave {%s}}", copies)
	if status.Code(err) != codes.FailedPrecondition || len(cells) != 129 || !strings.Contains(err.Error(), `row "b"`) {
		t.Errorf("got %d cells and %v", len(cells), err)
	}
}

func TestScanHoldsNoIteratorWhileSending(t *testing.T) {
	w := newWorld(t)
	w.createTable("")
	w.fill(2000, 300)
	stop := errors.New("stop")
	err := w.ReadRows(w.ctx, &pb.ReadRowsRequest{TableName: table}, func(*pb.ReadRowsResponse) error {
		w.check(w.close()) // which reports an open iterator
		return stop
	})
	if !errors.Is(err, stop) {
		t.Errorf("got %v", err)
	}
}

func TestScanGoesOnAcrossSplitsAndEndsWithItsTable(t *testing.T) {
	w := newWorld(t, func(w *world) { w.options.SplitSize = 3 << 20 })
	w.createTable("")
	w.fill(4000, 500)
	var keys []string
	for row, err := range w.Rows(w.ctx, &pb.ReadRowsRequest{TableName: table}) {
		w.check(err)
		if keys = append(keys, string(row.GetKey())); len(keys) == 1 {
			w.fill(8000, 500)
		}
	}
	if len(slices.Compact(keys)) != 8000 || !slices.IsSorted(keys) || w.tablets(table) < 2 {
		t.Errorf("read %d rows of %d tablets", len(keys), w.tablets(table))
	}
	err := w.ReadRows(w.ctx, &pb.ReadRowsRequest{TableName: table}, func(*pb.ReadRowsResponse) error {
		call(w, w.DeleteTable, `name: "$T"`)
		return nil
	})
	if status.Code(err) != notFound {
		t.Errorf("scan of a deleted table: %v", err)
	}
}

func TestSkippingScanReportsProgressAndHearsCancel(t *testing.T) {
	w := newWorld(t)
	w.createTable("")
	w.fill(70_000, 1)
	const request = wholeTable + `filter {value_regex_filter: "none"}`
	if responses := call(w, unary(w.ReadRows), request); len(responses) != 0 {
		t.Errorf("a client that did not ask got %v", responses)
	}
	flags, err := proto.Marshal(&pb.FeatureFlags{LastScannedRowResponses: true})
	w.check(err)
	ctx, cancel := context.WithCancel(tablet.WithFeatures(w.ctx, base64.URLEncoding.EncodeToString(flags)))
	defer cancel()
	err = w.ReadRows(ctx, parse[pb.ReadRowsRequest](t, request), func(resp *pb.ReadRowsResponse) error {
		wantMessage(t, resp, `last_scanned_row_key: "row065535"`)
		cancel()
		return nil
	})
	if status.Code(err) != codes.Canceled || !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestLastScannedKeyFollowsTheRowsInItsOwnResponse(t *testing.T) {
	w := newWorld(t)
	w.createTable("")
	w.fill(70_000, 1)
	w.mutate("a", setCell("f", "q", 0, []byte("found")))
	flags, err := proto.Marshal(&pb.FeatureFlags{LastScannedRowResponses: true})
	w.check(err)
	w.ctx = tablet.WithFeatures(w.ctx, base64.URLEncoding.EncodeToString(flags))
	responses := call(w, unary(w.ReadRows), wholeTable+`filter {value_regex_filter: "found"}`)
	if len(responses) != 2 {
		t.Fatalf("got %v", responses)
	}
	wantMessage(t, responses[0], `chunks {row_key: "a" family_name {value: "f"} qualifier {value: "q"} value: "found" commit_row: true}`)
	wantMessage(t, responses[1], `last_scanned_row_key: "row065534"`)
}

func TestSampleRowKeys(t *testing.T) {
	w := newWorld(t)
	w.createTable(`initial_splits {key: "row000100"} initial_splits {key: "row000200"} initial_splits {key: "z\x00"}`)
	w.fill(300, 1000)
	w.check(w.CompactTable(table))
	for bounds, want := range map[string]string{
		``:                              `"row000100" 1 "row000200" 2 "z\x00" 3 "" 3 `,
		`start_key_closed: "row000100"`: `"row000200" 1 "z\x00" 2 "" 2 `,
		`start_key_open: "row000150" end_key_open: "s"`: `"row000200" 1 "s" 2 `,
		`end_key_closed: "row000200"`:                   `"row000100" 1 "row000200" 2 `,
	} {
		var got strings.Builder
		for _, sample := range call(w, unary(w.SampleRowKeys), wholeTable+"row_range {%s}", bounds) {
			fmt.Fprintf(&got, "%q %d ", sample.GetRowKey(), (sample.GetOffsetBytes()+50_000)/105_000)
		}
		if got.String() != want {
			t.Errorf("%s: got %s, want %s", bounds, got.String(), want)
		}
	}
}

func TestTabletsSplitNearTheirSizeAndNeverWithinARow(t *testing.T) {
	w := newWorld(t, func(w *world) { w.options.SplitSize = 256 << 10 })
	w.createTable("")
	random := rand.NewChaCha8([32]byte{})
	for i := range 600 {
		value := make([]byte, 900)
		_, _ = random.Read(value) // it cannot fail
		w.mutate("one", setCell("f", fmt.Sprint(i), 0, value))
	}
	if n := w.tablets(table); n != 1 {
		t.Fatalf("one row is in %d tablets", n)
	}
	w.fill(4000, 500)
	if n := w.tablets(table); n < 8 || n > 24 {
		t.Errorf("2.5 MB are in %d tablets of at most 256 KiB", n)
	}
}

func TestStoredKeysMatchTheFormat(t *testing.T) {
	w := newWorld(t)
	w.createTable("")
	w.mutate("r\x00", setCell("g", "q", 1000, []byte("v")), addToCell("sum", "", 0, 5))
	tree, err := w.db.Tree("bigtable/1/1")
	w.check(err)
	for key, want := range map[string]string{
		"r\x00\xff\x00\x01" + "\x08" + "q\x00\x01" + "\x7f\xff\xff\xff\xff\xff\xfc\x17": "v",
		"r\x00\xff\x00\x01" + "\x0d" + "\x00\x01" + "\x7f\xff\xff\xff\xff\xff\xff\xff":  "\x00\x00\x00\x00\x00\x00\x00\x05",
	} {
		if got, err := tree.Get([]byte(key)); string(got) != want || err != nil {
			t.Errorf("%q: got %q, %v", key, got, err)
		}
	}
	const start = "\x01\x00\x00\x00\x00\x03" + "\x00\x00\x00\x04\x01f\x00" + "\x00\x00\x00\x08\x01g\x00" + "\x00\x00\x00\x0d\x03sum"
	if got := tree.Spec().Settings; !strings.HasPrefix(string(got), start) {
		t.Errorf("the settings are %q", got)
	}
}
