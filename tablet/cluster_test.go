package tablet_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"testing"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/tablet"
)

// lonely is a cluster of one server, which owns every tree of its engine.
type lonely struct {
	w       *world
	records map[string][]byte
	fenced  error
	// diesAt counts down the steps that other servers could see. At zero the power is cut.
	diesAt int
}

var errDead = errors.New("the server has died")

func joinLonely(w *world) *lonely {
	c := &lonely{w: w, records: map[string][]byte{}, diesAt: -1}
	w.options.Cluster = c
	w.restart()
	c.adoptAll()
	return c
}

func (c *lonely) adoptAll() {
	groups := []string{tablet.CatalogGroup}
	for _, t := range c.Tablets("bigtable/") {
		groups = append(groups, t.Name)
	}
	c.w.check(c.w.Adopt(groups))
}

func (c *lonely) step() error {
	if c.diesAt--; c.diesAt == 0 {
		c.w.disk, c.fenced = c.w.disk.PowerCut(), errDead
	}
	return c.fenced
}

func (c *lonely) Check() error                  { return c.fenced }
func (c *lonely) Refresh(context.Context) error { return c.fenced }

func (c *lonely) Tablets(prefix string) (tablets []tablet.Extent) {
	for _, tree := range c.w.db.Trees() {
		if spec := tree.Spec(); strings.HasPrefix(spec.Name, prefix) {
			tablets = append(tablets, tablet.Extent{Name: spec.Name, Start: spec.Lower, End: spec.Upper, Size: tree.Size()})
		}
	}
	return tablets
}

func (c *lonely) Gather(_ context.Context, _ func(string) bool, do func() error) error {
	if err := c.step(); err != nil {
		return err
	}
	return errors.Join(do(), c.step())
}

func (c *lonely) Record(key string) ([]byte, bool) {
	value, found := c.records[key]
	return value, found
}

func (c *lonely) Records(prefix string) map[string][]byte {
	records := maps.Clone(c.records)
	maps.DeleteFunc(records, func(key string, _ []byte) bool { return !strings.HasPrefix(key, prefix) })
	return records
}

func (c *lonely) PutRecordAs(_, key string, value []byte) error {
	return c.between(func() { c.records[key] = value })
}

func (c *lonely) DeleteRecordAs(_, key string) error {
	return c.between(func() { delete(c.records, key) })
}

func (c *lonely) between(change func()) error {
	if err := c.step(); err != nil {
		return err
	}
	change()
	return c.step()
}

const threeTablets = `initial_splits {key: "h"} initial_splits {key: "p"}`

func TestCatalogIsMendedAfterADeathAtAnyStep(t *testing.T) {
	script := []func(w *world) error{
		func(w *world) error {
			_, err := try(w, w.CreateTable, `parent: "$I" table_id: "t" table {column_families {key: "f"}} `+threeTablets)
			return err
		},
		func(w *world) error {
			_, err := try(w, w.ModifyColumnFamilies, `name: "$T" modifications {id: "g" create {}} modifications {id: "f" drop: true}`)
			return err
		},
		func(w *world) error {
			_, err := try(w, w.CreateBackup, `parent: "$C" backup_id: "b" backup {source_table: "$T" expire_time {seconds: %d}}`, epoch.Add(day).Unix())
			return err
		},
		func(w *world) error {
			_, err := try(w, w.RestoreTable, `parent: "$I" table_id: "u" backup: "$C/backups/b"`)
			return err
		},
		func(w *world) error { _, err := try(w, w.DeleteTable, `name: "$T"`); return err },
		func(w *world) error { _, err := try(w, w.DeleteBackup, `name: "$C/backups/b"`); return err },
	}
	states := []string{"", "t[f]", "t[g]", "t[g]b", "t[g]u[g]b", "u[g]b", "u[g]"}
	for diesAt, finished := 1, false; !finished; diesAt++ {
		w := newWorld(t)
		c := joinLonely(w)
		c.diesAt = diesAt
		done := 0
		for done < len(script) && script[done](w) == nil {
			done++
		}
		finished = c.fenced == nil
		c.diesAt, c.fenced = -1, nil
		w.cutPower()
		c.adoptAll()
		if got := c.state(); !slices.Contains(states[done:min(done+2, len(states))], got) {
			t.Fatalf("a death at step %d, after %d calls, left %q", diesAt, done, got)
		}
		if finished && done < len(script) {
			t.Fatalf("call %d failed by itself", done)
		}
	}
}

// state names the tables with their families, and the backups. It checks that the notices and the tablets agree.
func (c *lonely) state() (state string) {
	w := c.w
	tables := call(w, w.ListTables, `parent: "$I" view: SCHEMA_VIEW`).GetTables()
	backups := call(w, w.ListBackups, `parent: "$C"`).GetBackups()
	if tablets := c.Tablets("bigtable/"); len(w.TableNames()) != len(tables) || len(tablets) != 3*(len(tables)+len(backups)) {
		w.t.Errorf("%d tables and %d backups have the notices %q and %d tablets", len(tables), len(backups), w.TableNames(), len(tablets))
	}
	for _, table := range tables {
		state += fmt.Sprint(strings.TrimPrefix(table.GetName(), instance+"/tables/"), slices.Collect(maps.Keys(table.GetColumnFamilies())))
		extents, err := w.Extents(table.GetName())
		w.check(err)
		for _, e := range extents {
			tree, err := w.db.Tree(e.Name)
			if w.check(err); string(tree.Spec().Settings) != string(c.records["bigtable/"+table.GetName()][9:]) {
				w.t.Errorf("%s has another schema than its notice", e.Name)
			}
		}
	}
	return state + strings.Repeat("b", len(backups))
}

func TestOneMachinesTablesAreAnnouncedAndReturn(t *testing.T) {
	w := newWorld(t)
	w.createTable(threeTablets)
	w.mutate("k", setCell("f", "q", 0, []byte("v")))
	joinLonely(w)
	if _, err := w.Extents(table); !errors.Is(err, tablet.ErrElsewhere) {
		t.Errorf("before its notice, the table gave %v", err)
	}
	call(w, w.CreateTable, `parent: "$I" table_id: "u" table {}`)
	if _, err := w.Extents(table + "2"); status.Code(err) != codes.NotFound {
		t.Errorf("a missing table gave %v", err)
	}
	w.wantCells(wholeTable, "k/f:q@0=v")

	w.options.Cluster = nil
	w.restart()
	call(w, w.CreateTable, `parent: "$I" table_id: "v" table {}`)
	if w.wantCells(wholeTable, "k/f:q@0=v"); len(w.TableNames()) != 3 {
		t.Errorf("back on one machine, the tables are %q", w.TableNames())
	}
}

func TestWhatIsElsewhereOrFencedIsRefusedUnchanged(t *testing.T) {
	w := newWorld(t)
	c := joinLonely(w)
	w.createTable(threeTablets)
	for _, row := range []string{"a", "k", "z"} {
		w.mutate(row, setCell("f", "q", 0, []byte("v")))
	}
	tablets, err := w.Extents(table)
	w.check(err)
	const deletion = `{delete_from_row {}}`
	reads := func() {
		t.Helper()
		fails(w, codes.Unavailable, w.cells, wholeTable+`rows {row_keys: "k"}`)
		fails(w, codes.Unavailable, w.CheckAndMutateRow, wholeTable+`row_key: "k" false_mutations `+deletion)
		fails(w, codes.Unavailable, w.ReadModifyWriteRow, wholeTable+`row_key: "k" rules {family_name: "f" column_qualifier: "q" increment_amount: 1}`)
		fails(w, codes.Unavailable, w.GetTable, `name: "$T"`)
	}
	c.fenced = errDead
	reads()
	c.fenced = nil

	leaving := []string{tablets[1].Name, tablet.CatalogGroup}
	w.Release(leaving)
	reads()
	fails(w, codes.Unavailable, unary(w.MutateRows), wholeTable+`entries {row_key: "a" mutations %s} entries {row_key: "k" mutations %[1]s}`, deletion)
	if got, err := w.cells(w.ctx, &pb.ReadRowsRequest{TableName: table}); fmt.Sprint(got) != "[a/f:q@0=v]" || !errors.Is(err, tablet.ErrElsewhere) {
		t.Errorf("a scan into the gap gave %v, %v", got, err)
	}
	if page, err := w.Preview(w.ctx, tablet.PreviewRequest{Table: table, Rows: 9, Versions: 1, Cells: 1}); len(page.Rows) != 1 || string(page.Next) != "h" {
		t.Errorf("a preview into the gap gave %v, %v", page, err)
	}
	w.check(w.Adopt(leaving))
	w.wantCells(wholeTable, "a/f:q@0=v k/f:q@0=v z/f:q@0=v")
	call(w, w.GetTable, `name: "$T"`)
}

func TestFilterCountsAfreshInEachTabletOfARelay(t *testing.T) {
	w := newWorld(t)
	joinLonely(w)
	w.createTable(threeTablets)
	for _, row := range []string{"a", "k", "z"} {
		w.mutate(row, setCell("f", "q", 0, nil), setCell("f", "r", 0, nil))
	}
	tablets, err := w.Extents(table)
	w.check(err)
	relay, err := w.NewRelay(parse[pb.ReadRowsRequest](t, wholeTable+`filter {cells_per_row_limit_filter: 1} request_stats_view: REQUEST_STATS_FULL`))
	w.check(err)
	for _, next := range tablets {
		runtime.GC() // twice empties the pool, so that each tablet gets a new reader
		runtime.GC()
		w.check(relay.ReadHere(w.ctx, next, nil, func(*pb.ReadRowsResponse) error { return nil }))
	}
	if stats := relay.Stats().GetFullReadStatsView().GetReadIterationStats(); !relay.Done() || stats.GetCellsReturnedCount() != 3 {
		t.Errorf("the read has the stats %v", stats)
	}
}

// A server's view may lag, so a read that it plans on a deleted table may have begun after the new one was made.
func TestRelayFollowsATableThatWasMadeAgain(t *testing.T) {
	w := newWorld(t)
	joinLonely(w)
	w.createTable(threeTablets)
	relay, err := w.NewRelay(parse[pb.ReadRowsRequest](t, wholeTable+`request_stats_view: REQUEST_STATS_FULL`))
	w.check(err)
	call(w, w.DeleteTable, `name: "$T"`)
	w.createTable("")
	w.mutate("k", setCell("f", "q", 0, nil))
	tablets, err := w.Extents(table)
	w.check(err)
	w.check(relay.ReadHere(w.ctx, tablets[0], nil, func(*pb.ReadRowsResponse) error { return nil }))
	if stats := relay.Stats().GetFullReadStatsView().GetReadIterationStats(); !relay.Done() || stats.GetRowsReturnedCount() != 1 {
		t.Errorf("the read has the stats %v", stats)
	}
}
