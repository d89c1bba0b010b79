package estimate_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/datastore/admin/apiv1/adminpb"
	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/protobuf/encoding/prototext"

	"github.com/stele/stele/datastore"
	"github.com/stele/stele/datastore/estimate"
	"github.com/stele/stele/datastore/transfer"
	"github.com/stele/stele/datastore/transfer/text"
	"github.com/stele/stele/lsm"
)

var home = datastore.Database{Project: "p"}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func parse(text string) *pb.Entity {
	e := &pb.Entity{}
	must(0, prototext.Unmarshal([]byte(text), e))
	return e
}

func indexOn(kind string, names ...string) *adminpb.Index {
	index := &adminpb.Index{Kind: kind}
	for _, name := range names {
		p := &adminpb.Index_IndexedProperty{Name: strings.TrimPrefix(name, "-")}
		if index.Properties = append(index.Properties, p); p.Name != name {
			p.Direction = adminpb.Index_DESCENDING
		}
	}
	return index
}

func reportOf(entity string, indexes ...*adminpb.Index) estimate.Kind {
	x := must(estimate.New(home, indexes))
	must(0, x.Add(parse(entity)))
	return must(x.Report(0)).Kinds[0]
}

const task = `key {path {kind: "Task" id: 5730082031140864}}
	properties {key: "type" value {string_value: "Personal"}}
	properties {key: "done" value {boolean_value: false}}
	properties {key: "priority" value {integer_value: 1}}
	properties {key: "description" value {string_value: "Learn Google Cloud Datastore" exclude_from_indexes: true}}`

func TestGooglesWorkedExamples(t *testing.T) {
	const overhead = 32
	for key, want := range map[string]int64{
		`path {kind: "Task" id: 5730082031140864}`:                                                       29,
		`path {kind: "Task" name: "my_task_id"}`:                                                         32,
		`path {kind: "TaskList" id: 5654313976201216} path {kind: "Task" id: 5629499534213120}`:          46,
		`partition_id {namespace_id: "my_name_space"} path {kind: "TaskList" id: 1} path {kind: "Task"}`: 60,
	} {
		if got := reportOf("key {"+key+"}").Tables.Entities.BilledBytes - overhead; got != want {
			t.Errorf("%s: %d bytes, want %d", key, got, want)
		}
	}
	k := reportOf(task, indexOn("Task", "done", "priority"), indexOn("Task", "done"), indexOn("Other", "a", "b"))
	var parts []int64
	for _, p := range k.Properties {
		parts = append(parts, p.EntityBytes)
	}
	done := k.Properties[1]
	got := fmt.Sprint(k.Tables.Entities.BilledBytes, parts, done.BuiltIn.Rows, done.BuiltIn.BilledBytes, k.Tables.ByComposite.BilledBytes,
		done.Unindexing.BilledBytes, k.Properties[0].Unindexing, len(k.Indexes), k.Tables.Total.Rows)
	if want := "139 [41 6 17 14] 2 144 70 214 {0 0 0} 1 9"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestExplodingIndexesAreNamed(t *testing.T) {
	array := func(name string, n int) (text string) {
		for i := range n {
			text += fmt.Sprintf("values {integer_value: %d}", i)
		}
		return fmt.Sprintf("properties {key: %q value {array_value {%s}}}", name, text)
	}
	k := reportOf(`key {path {kind: "K"}}`+array("a", 3)+array("b", 4)+array("one", 1)+array("x", 200)+array("y", 200),
		indexOn("K", "a", "one"), indexOn("K", "x", "y"), indexOn("K", "a", "b"))
	var got string
	for _, index := range k.Indexes {
		got += fmt.Sprintln(index.Definition, index.Size.Rows, index.MostRows, index.Exploding, index.Refused)
	}
	if want := "K(a, one) 3 3 false 0\nK(x, y) 0 40000 true 1\nK(a, b) 12 12 true 0\n"; got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func words(rng *rand.Rand, n int) string {
	var text []byte
	for range n {
		word := rand.New(rand.NewPCG(uint64(math.Exp(rng.Float64()*9)), 0))
		for range 2 + word.IntN(8) {
			text = append(text, "etaoinshrdlucmfwyp"[word.IntN(1+word.IntN(18))])
		}
		text = append(text, ' ')
	}
	return string(text)
}

func moment(seconds int) string { return time.Unix(1.7e9+int64(seconds), 0).UTC().Format(time.RFC3339) }

var shapes = []struct {
	name    string
	count   int
	opts    text.Options
	indexes []*adminpb.Index
	record  func(rng *rand.Rand, i int) string
}{
	{"orders by serial number", 100_000, text.Options{Key: "id"}, []*adminpb.Index{indexOn("K", "customer", "-at")}, func(rng *rand.Rand, i int) string {
		return fmt.Sprintf(`{"id":%d,"customer":"customer%d@example.com","status":"state%d","total":%.2f,"at":%q,"paid":%v}`,
			i+1, rng.IntN(10_000), rng.IntN(5), rng.Float64()*500, moment(i*7), rng.IntN(9) > 0)
	}},
	{"events without keys", 50_000, text.Options{}, []*adminpb.Index{indexOn("K", "tags", "geo.city")}, func(rng *rand.Rand, _ int) string {
		return fmt.Sprintf(`{"session":"%016x","tags":["%s"],"geo":{"city":"city%d","x":%v},"at":%q}`,
			rng.Uint64(), strings.Join(strings.Fields(words(rng, 4)), `","`), rng.IntN(300), rng.Float64(), moment(rng.IntN(1e8)))
	}},
	{"documents by name", 20_000, text.Options{Key: "url", Unindexed: []string{"body"}}, nil, func(rng *rand.Rand, _ int) string {
		return fmt.Sprintf(`{"url":"https://example.com/%d/%x","title":%q,"body":%q}`, rng.IntN(50), rng.Uint64(), words(rng, 5), words(rng, 20+rng.IntN(400)))
	}},
}

func TestTheDiskIsWithin15PercentOfACompactedImport(t *testing.T) {
	for _, shape := range shapes {
		t.Run(shape.name, func(t *testing.T) {
			t.Parallel()
			open := func(count int) *transfer.Source {
				var lines []byte
				for i, rng := 0, rand.New(rand.NewPCG(1, 2)); i < count; i++ {
					lines = fmt.Appendln(lines, shape.record(rng, i))
				}
				path := filepath.Join(t.TempDir(), "data.jsonl")
				must(0, os.WriteFile(path, lines, 0o600))
				source := must(transfer.Open(t.Context(), path, transfer.Options{Filter: datastore.Filter{Kinds: []string{"K"}}, Text: shape.opts}))
				t.Cleanup(func() { _ = source.Close() })
				return source
			}
			all := open(shape.count)
			db := must(lsm.Open(t.TempDir(), lsm.Options{Kinds: datastore.Kinds(), NoSync: true}))
			defer db.Close()
			store := must(datastore.Open(db, datastore.Options{Indexes: shape.indexes}))
			defer store.Close()
			must(transfer.Import(t.Context(), store, home, all, false))
			for _, tree := range db.Trees() {
				must(0, tree.Compact(nil, nil))
				t.Log(tree.Spec().Kind, tree.Size())
			}
			actual, rows := db.Metrics().TableBytes+db.Metrics().ValueBytes, must(store.Check(t.Context())).IndexRows
			for _, source := range []*transfer.Source{all, open(shape.count / 50)} {
				x := must(estimate.New(home, shape.indexes))
				must(0, source.Each(t.Context(), home, x.Add))
				tables := must(x.Report(int64(shape.count))).Tables
				ratio := float64(tables.Total.DiskBytes) / float64(actual)
				t.Logf("from %d entities: %.3f of %d bytes; entities %d", source.Entities, ratio, actual, tables.Entities.DiskBytes)
				stored := tables.ByKind.Rows + tables.ByPropertyAscending.Rows + tables.ByComposite.Rows
				if math.Abs(ratio-1) > 0.15 || math.Abs(float64(stored)/float64(rows)-1) > 0.01 {
					t.Errorf("%+v, for %d bytes and %d index rows", tables, actual, rows)
				}
			}
		})
	}
}
