package results_test

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/protobuf/encoding/prototext"

	"github.com/stele/stele/datastore"
	"github.com/stele/stele/datastore/results"
	"github.com/stele/stele/lsm"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// open returns a query of an empty store.
func open() (q results.Query, store *datastore.Store, release func()) {
	db := must(lsm.Open("", lsm.Options{InMemory: true, Kinds: datastore.Kinds()}))
	store = must(datastore.Open(db, datastore.Options{}))
	return results.Query{From: store, Partition: &pb.PartitionId{ProjectId: "p"}}, store, func() {
		must(0, store.Close())
		must(0, db.Close())
	}
}

// put takes an element of a path, and names each followed by a value, in text format.
func put(store *datastore.Store, element string, pairs ...string) {
	text := fmt.Sprintf("project_id: 'p' mode: NON_TRANSACTIONAL mutations {upsert {key {path {%s}}", element)
	for pair := range slices.Chunk(pairs, 2) {
		text += fmt.Sprintf("properties {key: %q value {%s}}", pair[0], pair[1])
	}
	req := new(pb.CommitRequest)
	must(0, prototext.Unmarshal([]byte(text+"}}"), req))
	must(store.Commit(context.Background(), req))
}

func output(q results.Query, format results.Format, gql string) string {
	var out strings.Builder
	q.Format, q.GQL = format, gql
	must(q.Write(context.Background(), &out))
	return out.String()
}

func TestATableCutsLongCellsAndLeavesMissingOnesEmpty(t *testing.T) {
	q, store, release := open()
	defer release()
	put(store, "kind: 'Task' id: 1", "title", "string_value: 'Water the plants in the hall'", "hours", "double_value: 2")
	put(store, "kind: 'Task' name: 'b'", "tags", "array_value {values {string_value: 'a'} values {null_value: 0}}")

	q.Width = 17
	const want = `__key__         hours  title              tags
KEY(Task, 1)    2.0    Water the plants…
KEY(Task, 'b')                            ["a", NULL]
`
	if got := output(q, results.Table, "SELECT * FROM Task"); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestUsersTextStaysText(t *testing.T) {
	q, store, release := open()
	defer release()
	formulas := []string{"=1+1", "+1", "-1+2", "@SUM(A1)", "\t=1", " \r\n=1", "＝1", "\ufeff=1"}
	others := []string{"a;=1", `say "hi", twice`, "\x1b[2J\u009b\u202e\a", "two\nlines\u2028", "", "é😀"}
	for i, text := range slices.Concat(formulas, others) {
		put(store, fmt.Sprintf("kind: 'K' id: %d", i+1), "=\x1b", fmt.Sprintf("string_value: %q", text), "n", "integer_value: -5", "x", "double_value: -inf")
	}
	put(store, `kind: 'L\x1b' name: 'it\'s\x1b'`, "e", `entity_value {properties {key: '\x1b' value {string_value: '\x1b'}}}`)

	rows := must(csv.NewReader(strings.NewReader(output(q, results.CSV, "SELECT * FROM K"))).ReadAll())
	if want := []string{"__key__", "'=\x1b", "n", "x"}; !slices.Equal(rows[0], want) {
		t.Errorf("the header is %q", rows[0])
	}
	for i, text := range slices.Concat(formulas, others) {
		if i < len(formulas) {
			text = "'" + strings.ReplaceAll(text, "\r", "") // the reader drops it
		}
		if want := []string{fmt.Sprintf("KEY(K, %d)", i+1), text, "-5", "'-Inf"}; !slices.Equal(rows[i+1], want) {
			t.Errorf("got %q, want %q", rows[i+1], want)
		}
	}
	table := output(q, results.Table, "SELECT *")
	if strings.ContainsFunc(table, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) || strings.Count(table, "\n") != len(rows)+1 {
		t.Errorf("the table is %q", table)
	}
	for _, part := range []string{`\x1b[2J\u009b\u202e\a`, "é😀", `say "hi"`, "KEY(`L\\x1b`, 'it''s\\x1b')"} {
		if !strings.Contains(table, part) {
			t.Errorf("%s is not in\n%s", part, table)
		}
	}
}

// writingMeanwhile adds an entity before every batch.
type writingMeanwhile struct {
	*datastore.Store
	calls int
}

func (w *writingMeanwhile) RunQuery(ctx context.Context, req *pb.RunQueryRequest) (*pb.RunQueryResponse, error) {
	w.calls++
	put(w.Store, fmt.Sprintf("kind: 'K' name: 'late%d'", w.calls), "late", "boolean_value: true")
	return w.Store.RunQuery(ctx, req)
}

func TestManyBatchesAreOneSnapshot(t *testing.T) {
	q, store, release := open()
	defer release()
	for id := 1; id <= 2500; id++ {
		put(store, fmt.Sprintf("kind: 'K' id: %d", id), "n", fmt.Sprint("integer_value: ", id))
	}
	lines := strings.Split(output(q, results.JSON, "SELECT * FROM K ORDER BY n DESC LIMIT 2100 OFFSET 7"), "\n")
	if len(lines) != 2101 || !strings.Contains(lines[0], `"2493"`) || !strings.Contains(lines[2099], `"394"`) {
		t.Errorf("got %d lines from %s", len(lines), lines[0])
	}
	if got := output(q, results.CSV, "SELECT SUM(n) AS total, COUNT(*) AS count FROM K"); got != "\"total\",\"count\"\n3126250,2500\n" {
		t.Errorf("got %q", got)
	}
	q.From = &writingMeanwhile{Store: store}
	rows := must(csv.NewReader(strings.NewReader(output(q, results.CSV, "SELECT * FROM K"))).ReadAll())
	if got := fmt.Sprint(len(rows), rows[0], rows[1], rows[len(rows)-1]); got != "2502 [__key__ n late] [KEY(K, 1) 1 ] [KEY(K, 'late1')  true]" {
		t.Errorf("got %s", got)
	}
}

func TestNamesThatAreDataKeepATableNarrow(t *testing.T) {
	q, store, release := open()
	defer release()
	for id := 1; id <= 1000; id++ {
		put(store, fmt.Sprintf("kind: 'K' id: %d", id), fmt.Sprint("p", id), "integer_value: 1")
	}
	for line := range strings.Lines(output(q, results.Table, "SELECT * FROM K")) {
		if len(line) > 500 {
			t.Fatalf("a line has %d bytes", len(line))
		}
	}
}

func TestAStoreThatHasLainIdleIsReadWithoutWriting(t *testing.T) {
	dir := t.TempDir()
	for _, isWriter := range []bool{true, false} {
		clock := time.Now
		if isWriter {
			clock = func() time.Time { return time.Now().Add(-48 * time.Hour) }
		}
		db := must(lsm.Open(dir, lsm.Options{Kinds: datastore.Kinds(), Clock: clock, ReadOnly: !isWriter, NoSync: true}))
		store := must(datastore.Open(db, datastore.Options{Clock: clock}))
		for id := 1; isWriter && id <= 1500; id++ {
			put(store, fmt.Sprintf("kind: 'K' id: %d", id))
		}
		q := results.Query{From: store, Partition: &pb.PartitionId{ProjectId: "p"}}
		if lines := strings.Count(output(q, results.JSON, "SELECT * FROM K"), "\n"); lines != 1500 {
			t.Errorf("got %d lines", lines)
		}
		must(0, errors.Join(store.Close(), db.Close()))
	}
}
