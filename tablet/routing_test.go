package tablet_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	clusters "github.com/stele/stele/internal/cluster"
	"github.com/stele/stele/tablet"
)

func TestClusterAgreesWithModel(t *testing.T) {
	t.Parallel()
	eachSeed(t, 1, func(t *testing.T, seed uint64) {
		s := newServers(newWorld(t, tiny))
		s.keepMoving()
		p := &play{world: s.w, service: s}
		p.stop = func() { s.replace(p.g.IntN(3), false) }
		p.crash = func() { s.replace(p.g.IntN(3), true) }
		p.run(seed)
		if t.Logf("%d moves, and up to %d tablets", s.moves.Load(), p.deepest); s.moves.Load() < 10 {
			t.Error("there were too few moves")
		}
	})
}

const threeTabletTable = `parent: "$I" table_id: "t" table {column_families {key: "f"} column_families {key: "sum" value {%s}}} ` + threeTablets

func (s *servers) spreadTable() (owners [3]int) {
	call(s.w, s.CreateTable, threeTabletTable, aggregateOf("sum"))
	return s.awaitSpread()
}

// awaitSpread waits until each server has one of three tablets, and returns their owners.
func (s *servers) awaitSpread() (owners [3]int) {
	await(s.w.t, "the tablets are spread", func() bool {
		groups := s.any().Groups("bigtable/")
		slices.SortFunc(groups, func(a, b clusters.Group) int { return bytes.Compare(a.Lower, b.Lower) })
		found := 0
		for i := range s.members {
			if at := slices.IndexFunc(groups, func(g clusters.Group) bool { return g.Owner == s.members[i].Load().ID() }); at >= 0 {
				owners[at], found = i, found+1
			}
		}
		return found == len(owners)
	})
	return owners
}

func TestNoCallFailsOrCountsTwiceWhileTabletsSplitAndMove(t *testing.T) {
	t.Parallel()
	const callers, rounds = 6, 40
	s := newServers(newWorld(t, tiny))
	w := s.w
	s.spreadTable()
	s.keepMoving()
	counters := []string{"a", "k", "z"}
	var running sync.WaitGroup
	for caller := range callers {
		running.Go(func() {
			for round := 0; round < rounds && !t.Failed(); round++ {
				row, entries := counters[(caller+round)%3], ""
				for _, counter := range counters {
					entries += fmt.Sprintf(`entries {row_key: "%s%d.%d" mutations {set_cell {family_name: "f" value: "%100d"}}}`, counter, round, caller, round)
					entries += fmt.Sprintf(`entries {row_key: %q mutations {%v}}`, counter, addToCell("sum", "n", 0, 1))
				}
				_, err := try(w, s.ReadModifyWriteRow, wholeTable+`row_key: %q rules {family_name: "f" column_qualifier: "n" increment_amount: 1}`, row)
				results, bulkErr := try(w, unary(s.MutateRows), wholeTable+"%s", entries)
				if err != nil || bulkErr != nil || slices.ContainsFunc(results[0].GetEntries(), func(e *pb.MutateRowsResponse_Entry) bool { return e.GetStatus().GetCode() != 0 }) {
					t.Errorf("got %v, %v and %v", err, bulkErr, results)
				}
			}
		})
	}
	for i := range 5 {
		call(w, s.ModifyColumnFamilies, `name: "$T" modifications {id: "new%d" create {}}`, i)
		call(w, s.MutateRow, wholeTable+`row_key: "k" mutations {delete_from_family {family_name: "new%d"}}`, i)
	}
	running.Wait()
	cells, err := flattenAll(s.Rows(w.ctx, &pb.ReadRowsRequest{TableName: table}))
	w.check(err)
	totals := map[string]int64{}
	for _, c := range cells {
		if c.qualifier == "n" {
			totals[c.family] += int64Of([]byte(c.value))
		}
	}
	if calls := int64(callers * rounds); totals["f"] != calls || totals["sum"] != 3*calls || len(cells) != 3*callers*rounds+6 {
		t.Errorf("%d rounds left the totals %v and %d cells", calls, totals, len(cells))
	}
}

func TestReadGoesOnWhenItsServerDies(t *testing.T) {
	t.Parallel()
	const rows = 48
	value := func(i int) []byte { return bytes.Repeat([]byte{byte(i)}, 200<<10+i%2*(1<<20)) } // every other row is spooled
	for _, reversed := range []bool{false, true} {
		s := newServers(newWorld(t))
		owners := s.spreadTable()
		keys := []string{"a"}
		for i := range rows {
			keys = append(keys, fmt.Sprintf("k%02d", i))
		}
		keys = append(keys, "y", "z")
		for i, key := range keys {
			_, err := s.MutateRow(s.w.ctx, &pb.MutateRowRequest{TableName: table, RowKey: []byte(key), Mutations: []*pb.Mutation{setCell("f", "", 0, value(i))}})
			s.w.check(err)
		}
		req := &pb.ReadRowsRequest{TableName: table, Reversed: reversed, RowsLimit: int64(len(keys) - 1), RequestStatsView: pb.ReadRowsRequest_REQUEST_STATS_FULL}
		var last *pb.ReadRowsResponse
		got := 0
		s.w.check(receive(func(resp *pb.ReadRowsResponse) error {
			for _, row := range assemble(resp) {
				i := got
				if reversed {
					i = len(keys) - 1 - got
				}
				if cells := flatten(row); len(cells) != 1 || cells[0].row != keys[i] || cells[0].value != string(value(i)) {
					t.Fatalf("row %d is %q, or has the wrong value", got, row.GetKey())
				}
				if got++; got == 4 {
					s.replace(owners[1], true)
				}
			}
			last = resp
			return nil
		})(pb.NewBigtableClient(s.members[owners[0]].Load().conn).ReadRows(s.w.ctx, req)))
		if stats := last.GetRequestStats().GetFullReadStatsView().GetReadIterationStats(); got != len(keys)-1 || stats.GetRowsReturnedCount() != int64(got) {
			t.Errorf("got %d rows and the stats %v", got, stats)
		}
	}
}

func TestWriteWhoseAnswerIsLostIsNotRepeated(t *testing.T) {
	t.Parallel()
	s := newServers(newWorld(t))
	w := s.w
	call(w, s.CreateTable, threeTabletTable, aggregateOf("sum"))
	add := fmt.Sprintf(`row_key: "k" mutations {%v}`, addToCell("sum", "n", 0, 1))
	for i, write := range []func(pb.BigtableClient) (got, want codes.Code){
		func(c pb.BigtableClient) (_, _ codes.Code) {
			_, err := c.MutateRow(w.ctx, parse[pb.MutateRowRequest](t, wholeTable+add))
			return status.Code(err), codes.Unknown
		},
		func(c pb.BigtableClient) (got, _ codes.Code) {
			w.check(receive(func(resp *pb.MutateRowsResponse) error {
				if got = codes.Code(resp.GetEntries()[1].GetStatus().GetCode()); resp.GetEntries()[0].GetStatus().GetCode() != 0 {
					t.Errorf("the entry of the server that lives has the result %v", resp.GetEntries()[0])
				}
				return nil
			})(c.MutateRows(w.ctx, parse[pb.MutateRowsRequest](t, wholeTable+`entries {row_key: "a" mutations {delete_from_row {}}} entries {`+add+`}`))))
			return got, codes.Unknown
		},
		func(c pb.BigtableClient) (_, _ codes.Code) {
			_, err := c.ReadModifyWriteRow(w.ctx, parse[pb.ReadModifyWriteRowRequest](t, wholeTable+`row_key: "k" rules {family_name: "f" increment_amount: 1}`))
			return status.Code(err), codes.Unavailable
		},
	} {
		owners := s.awaitSpread()
		dying, answered := s.members[owners[1]].Load(), make(chan struct{})
		dying.afterAppend.Store(new(func() {
			go dying.abort()
			<-answered
		}))
		got, want := write(pb.NewBigtableClient(s.members[owners[2]].Load().conn))
		close(answered)
		s.replace(owners[1], true)
		var total int64
		cells, err := flattenAll(s.Rows(w.ctx, &pb.ReadRowsRequest{TableName: table}))
		for _, c := range cells {
			total += int64Of([]byte(c.value))
		}
		if got != want || total != int64(i+1) || err != nil {
			t.Fatalf("write %d gave %v and left the total %d, %v", i, got, total, err)
		}
	}
}

// alike checks that a call has the same outcome on one machine and through each server.
func alike[M any, R proto.Message, P interface {
	*M
	proto.Message
}](s *servers, alone, together rpc[P, []R], request string) {
	s.w.t.Helper()
	want, wantErr := try(s.w, alone, "%s", request)
	for range 8 {
		got, err := try(s.w, together, "%s", request)
		if !slices.EqualFunc(got, want, func(a, b R) bool { return proto.Equal(a, b) }) || !proto.Equal(status.Convert(err).Proto(), status.Convert(wantErr).Proto()) {
			s.w.t.Fatalf("%.300s:\n got %v, %v\nwant %v, %v", request, got, err, want, wantErr)
		}
	}
}

func once[P, R any](method rpc[P, R]) rpc[P, []R] {
	return func(ctx context.Context, req P) ([]R, error) {
		resp, err := method(ctx, req)
		if err != nil {
			return nil, err
		}
		return []R{resp}, nil
	}
}

func allRows(from service) rpc[*pb.ReadRowsRequest, []*pb.Row] {
	return func(ctx context.Context, req *pb.ReadRowsRequest) (rows []*pb.Row, _ error) {
		for row, err := range from.Rows(ctx, req) {
			if err != nil {
				return rows, err
			}
			rows = append(rows, row)
		}
		return rows, nil
	}
}

func TestClusterRefusesAsOneMachineDoes(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s := newServers(w)
	call(w, w.CreateTable, threeTabletTable, aggregateOf("sum"))
	s.spreadTable()
	const good, unknown = `mutations {set_cell {family_name: "f"}}`, `mutations {set_cell {family_name: "nope"}}`
	for _, name := range []string{``, `table_name: "$T2"`, `table_name: "bad"`, `authorized_view_name: "v"`, wholeTable + `authorized_view_name: "v"`} {
		alike(s, once(w.MutateRow), once(s.MutateRow), name+` row_key: "k" `+good)
		alike(s, unary(w.MutateRows), unary(s.MutateRows), name+` entries {row_key: "a" `+good+`} entries {row_key: "z" `+good+`}`)
		alike(s, once(w.CheckAndMutateRow), once(s.CheckAndMutateRow), name)
		alike(s, once(w.ReadModifyWriteRow), once(s.ReadModifyWriteRow), name)
		alike(s, allRows(w), allRows(s), name)
		alike(s, unary(w.SampleRowKeys), unary(s.SampleRowKeys), name)
	}
	for _, entry := range []string{`row_key: "z" ` + unknown, `row_key: "a" ` + unknown, `row_key: "z"`, good} {
		alike(s, once(w.MutateRow), once(s.MutateRow), wholeTable+entry)
		alike(s, unary(w.MutateRows), unary(s.MutateRows), wholeTable+`entries {row_key: "b" `+good+`} entries {`+entry+`}`)
	}
	alike(s, unary(w.MutateRows), unary(s.MutateRows), wholeTable)
	for _, rest := range []string{
		`rows_limit: -1`, `rows {row_keys: ""}`, `rows {row_ranges {start_key_closed: "z" end_key_open: "a"}}`, `request_stats_view: 9`,
		`filter {row_key_regex_filter: "("}`, `filter {column_range_filter {family_name: "nope"}}`, `rows {row_ranges {end_key_open: "\x00"}}`,
		``, // none of the refused writes has left a row
	} {
		alike(s, allRows(w), allRows(s), wholeTable+rest)
	}
	alike(s, unary(w.SampleRowKeys), unary(s.SampleRowKeys), wholeTable)
	alike(s, once(w.CreateTable), once(s.CreateTable), `parent: "$I" table_id: "t"`)
	alike(s, once(w.DeleteTable), once(s.DeleteTable), `name: "$T2"`)

	// The results of many entries come in several responses.
	many := strings.Repeat(`entries {row_key: "a" `+good+`} entries {row_key: "z" `+good+`}`, 5000)
	alike(s, unary(w.MutateRows), unary(s.MutateRows), wholeTable+many)
}

func TestScannedKeysAndStatsCrossServers(t *testing.T) {
	t.Parallel()
	s := newServers(newWorld(t))
	w := s.w
	owners := s.spreadTable()
	const cells = 70_000 // a scan pauses after fewer
	for _, key := range []string{"a", "k", "z"} {
		req := &pb.MutateRowRequest{TableName: table, RowKey: []byte(key)}
		for i := range cells {
			req.Mutations = append(req.Mutations, setCell("f", fmt.Sprint(i), 0, nil))
		}
		_, err := s.MutateRow(w.ctx, req)
		w.check(err)
	}
	features, err := proto.Marshal(&pb.FeatureFlags{LastScannedRowResponses: true})
	w.check(err)
	ctx := metadata.AppendToOutgoingContext(w.ctx, tablet.FeaturesHeader, base64.URLEncoding.EncodeToString(features))
	var scanned string
	var stats *pb.ReadIterationStats
	w.check(receive(func(resp *pb.ReadRowsResponse) error {
		scanned, stats = scanned+string(resp.GetLastScannedRowKey()), resp.GetRequestStats().GetFullReadStatsView().GetReadIterationStats()
		return nil
	})(pb.NewBigtableClient(s.members[owners[1]].Load().conn).ReadRows(ctx,
		parse[pb.ReadRowsRequest](t, wholeTable+`filter {value_regex_filter: "x"} request_stats_view: REQUEST_STATS_FULL`))))
	if scanned != "akz" || !proto.Equal(stats, &pb.ReadIterationStats{RowsSeenCount: 3, CellsSeenCount: 3 * cells}) {
		t.Errorf("the scanned keys are %q, and the stats %v", scanned, stats)
	}
}

// largeFiles counts the store's files of at least this size, logs aside.
func (s *servers) largeFiles(size int64) (count int) {
	_ = filepath.WalkDir(s.folder, func(name string, entry fs.DirEntry, err error) error { // the sweep may delete what is listed
		if err == nil && !strings.Contains(name[len(s.folder):], "log") {
			if info, err := entry.Info(); err == nil && !entry.IsDir() && info.Size() >= size {
				count++
			}
		}
		return nil
	})
	return count
}

func TestBackupsShareFilesAndDeletedTablesFreeThem(t *testing.T) {
	t.Parallel()
	s := newServers(newWorld(t))
	w := s.w
	s.spreadTable()
	noise := make([]byte, 100<<10)
	for _, key := range []string{"a", "k", "z"} {
		_, _ = rand.Read(noise) // it never fails
		call(w, s.MutateRow, wholeTable+`row_key: %q mutations {set_cell {family_name: "f" value: "%x"}}`, key, noise)
	}
	holding := func() int { return s.largeFiles(int64(len(noise))) }
	call(w, s.CreateBackup, `parent: "$C" backup_id: "b" backup {source_table: "$T" expire_time {%s}}`, w.in(day))
	before := holding()
	call(w, s.RestoreTable, `parent: "$I" table_id: "u" backup: "$C/backups/b"`)
	call(w, s.DeleteTable, `name: "$T"`)
	call(w, s.DeleteBackup, `name: "$C/backups/b"`)
	if rows := call(w, allRows(s), `table_name: "$I/tables/u"`); len(rows) != 3 || before == 0 || before > 3 || holding() != before {
		t.Errorf("the restored table has %d rows, and %d files have become %d", len(rows), before, holding())
	}
	call(w, s.DeleteTable, `name: "$I/tables/u"`)
	await(t, "the tablets and their files are gone", func() bool { return len(s.any().Groups("bigtable/"))+holding() == 0 })
}

func TestConsoleShowsATableThroughAnyServer(t *testing.T) {
	t.Parallel()
	s := newServers(newWorld(t))
	s.spreadTable()
	for i := range 15 {
		for _, first := range "az" { // the middle tablet is empty
			call(s.w, s.MutateRow, wholeTable+`row_key: "%c%02d" mutations {set_cell {family_name: "f"}}`, first, i)
		}
	}
	for i := range s.members {
		addr := s.members[i].Load().Addr()
		page, tables := getPage[tablet.Preview](s.w, addr, "rows"), getPage[[]struct{ Tablets int }](s.w, addr, "tables")
		if len(page.Rows) != 25 || string(page.Next) != "z10" || len(tables) != 1 || tables[0].Tablets != 3 {
			t.Errorf("server %d shows %d rows before %q, and the tables %v", i, len(page.Rows), page.Next, tables)
		}
		groups := getPage[struct{ Groups []struct{ Label string } }](s.w, addr, "cluster").Groups
		if got := fmt.Sprint(groups); strings.Count(got, table) != 3 {
			t.Errorf("server %d shows the groups %s", i, got)
		}
		if shapes := getPage[struct{ Tablets []tablet.Shape }](s.w, addr, "table").Tablets; len(shapes) != 3 || string(shapes[1].End) != "p" {
			t.Errorf("server %d shows the tablets %v", i, shapes)
		}
	}
}

func getPage[T any](w *world, addr, name string) (page T) {
	w.t.Helper()
	resp, err := http.Get("http://" + addr + "/console/api/" + name + "?project=p&instance=i&table=t") //nolint:noctx // it is a test
	w.check(err)
	defer resp.Body.Close()
	if err := json.NewDecoder(resp.Body).Decode(&page); err != nil || resp.StatusCode != http.StatusOK {
		w.t.Fatalf("%s: %s, %v", name, resp.Status, err)
	}
	return page
}
