package stele_test

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/stele/stele"
	"github.com/stele/stele/colmeta"
	"github.com/stele/stele/colmeta/stats"
	"github.com/stele/stele/datastore"
	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/lsm/repair"
)

var regenerate = flag.Bool("regenerate", false, "rewrite the golden directory; only for a format that has not been released")

var (
	goldenDir     = filepath.Join("testdata", fmt.Sprint("format", base.FormatVersion))
	goldenOptions = stele.Options{Memory: stele.MinMemory, TaskTargets: []string{"http://127.0.0.1:1/"}}
	goldenProject = datastore.Database{Project: "p"}
)

// goldenCall is a line of testdata/calls.txt: a method, and its request in JSON.
type goldenCall struct {
	method  protoreflect.MethodDescriptor
	request string
}

// goldenCalls returns the calls under a heading of the file.
func goldenCalls(t *testing.T, heading string) (calls []goldenCall) {
	text, err := os.ReadFile("testdata/calls.txt")
	must(t, err)
	_, section, _ := strings.Cut(string(text), "# "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n\n")
	for line := range strings.Lines(section) {
		name, request, _ := strings.Cut(strings.TrimSpace(line), " ")
		method, err := protoregistry.GlobalFiles.FindDescriptorByName("google." + protoreflect.FullName(name))
		must(t, err)
		calls = append(calls, goldenCall{method.(protoreflect.MethodDescriptor), request})
	}
	return calls
}

// answer joins the call's responses, less the times at which they were read.
func (c goldenCall) answer(t *testing.T, conn *grpc.ClientConn) *dynamicpb.Message {
	request, joined := dynamicpb.NewMessage(c.method.Input()), dynamicpb.NewMessage(c.method.Output())
	stream, err := conn.NewStream(t.Context(), &grpc.StreamDesc{ServerStreams: true}, pathOf(c.method))
	must(t, errors.Join(err, protojson.Unmarshal([]byte(c.request), request)))
	must(t, errors.Join(stream.SendMsg(request), stream.CloseSend()))
	for {
		response := dynamicpb.NewMessage(c.method.Output())
		if err := stream.RecvMsg(response); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			t.Fatalf("%s %s: %v", c.method.Name(), c.request, err)
		}
		proto.Merge(joined, response)
	}
	if batch := joined.Descriptor().Fields().ByName("batch"); batch != nil {
		for _, name := range []protoreflect.Name{"read_time", "snapshot_version"} {
			if field := batch.Message().Fields().ByName(name); field != nil {
				joined.Mutable(batch).Message().Clear(field)
			}
		}
	}
	return joined
}

func addGoldenFiles(t *testing.T, db *stele.DB, first, end int64, remove ...string) {
	schema := &stats.Schema{Columns: []stats.Column{
		{Path: stats.Fields("id"), Type: stats.Type{Kind: stats.Int, Bits: 64}},
		{Path: stats.Fields("city"), Type: stats.Type{Kind: stats.String}},
	}}
	var files []*colmeta.File
	for i := first; i < end; i++ {
		files = append(files, &colmeta.File{Path: fmt.Sprintf("s3://lake/%d.parquet", i), Schema: schema, Blocks: []stats.Block{{Rows: 10, Columns: []stats.Stats{
			{Min: stats.IntValue(10 * i), Max: stats.IntValue(10*i + 9), Nulls: stats.CountOf(0)},
			{Dictionary: []stats.Value{stats.BytesValue(fmt.Sprint("city", i%3))}},
		}}}})
	}
	_, err := db.Colmeta().Commit(t.Context(), "trips", colmeta.Change{Add: colmeta.Files(files...), Remove: remove})
	must(t, err)
}

// libraryAnswers has what no gRPC call gives.
func libraryAnswers(t *testing.T, db *stele.DB) (answers []string) {
	for _, at := range []colmeta.At{{Version: 1}, {}} {
		for match, err := range db.Colmeta().Plan(t.Context(), colmeta.Query{Table: "trips", At: at, Where: "(id < 70 OR id >= 49990) AND city <> 'city0'"}) {
			must(t, err)
			answers = append(answers, fmt.Sprint(at.Version, " ", match.Path))
		}
	}
	policies, err := db.Datastore().TTLPolicies(t.Context(), goldenProject)
	must(t, err)
	for _, policy := range policies {
		answers = append(answers, policy.Kind+" expires by "+policy.Property)
	}
	return answers
}

type goldenAnswers struct {
	Calls   []json.RawMessage
	Library []string
}

// writeGolden leaves the directory as a killed server would, with a part of each layer only in the log.
func writeGolden(t *testing.T) {
	dir := t.TempDir()
	db, conn := open(t, dir, goldenOptions)
	for _, call := range goldenCalls(t, "In tables") {
		call.answer(t, conn)
	}
	indexes, err := db.Datastore().ListIndexes(t.Context(), goldenProject)
	must(t, err)
	_, err = db.Datastore().WaitIndex(t.Context(), goldenProject, indexes[0].GetIndexId())
	must(t, errors.Join(err, db.Datastore().SetTTL(t.Context(), goldenProject, "Session", "expires")))
	addGoldenFiles(t, db, 0, 5000)
	must(t, errors.Join(db.Engine().Flush(), db.Engine().WaitIdle(t.Context())))
	for _, call := range goldenCalls(t, "In the log") {
		call.answer(t, conn)
	}
	addGoldenFiles(t, db, 5000, 5003, "s3://lake/4.parquet")

	want := goldenAnswers{Library: libraryAnswers(t, db)}
	for _, call := range goldenCalls(t, "Reads") {
		answer, err := protojson.Marshal(call.answer(t, conn))
		must(t, err)
		want.Calls = append(want.Calls, answer)
	}
	text, err := json.MarshalIndent(want, "", " ")
	must(t, errors.Join(err, os.WriteFile(goldenDir+".json", text, 0o644), os.RemoveAll(goldenDir), os.CopyFS(goldenDir, os.DirFS(dir))))
}

func TestTheGoldenDirectoryHoldsEveryLayer(t *testing.T) {
	if *regenerate {
		writeGolden(t)
	}
	var want goldenAnswers
	dir := t.TempDir()
	text, err := os.ReadFile(goldenDir + ".json")
	must(t, errors.Join(err, json.Unmarshal(text, &want), os.CopyFS(dir, os.DirFS(goldenDir))))
	if files, err := repair.Check(t.Context(), dir, repair.Options{Kinds: stele.Kinds()}); err != nil || len(files.Damage) > 0 || files.Commits == 0 {
		t.Fatalf("want whole files and a log: %+v, %v", files, err)
	}

	for _, stage := range []string{"as stored", "compacted"} {
		db, conn := open(t, dir, goldenOptions)
		for i, call := range goldenCalls(t, "Reads") {
			stored := dynamicpb.NewMessage(call.method.Output())
			must(t, protojson.Unmarshal(want.Calls[i], stored))
			if got := call.answer(t, conn); proto.Size(stored) == 0 || !proto.Equal(got, stored) {
				t.Errorf("%s, %s %s:\ngot  %v\nwant %v", stage, call.method.Name(), call.request, got, stored)
			}
		}
		if got := libraryAnswers(t, db); fmt.Sprint(got) != fmt.Sprint(want.Library) {
			t.Errorf("%s: got %q, want %q", stage, got, want.Library)
		}
		entities, entitiesErr := db.Datastore().Check(t.Context())
		tasks, tasksErr := db.Tasks().Check(t.Context())
		if err := errors.Join(entitiesErr, tasksErr); err != nil || entities.ProblemCount > 0 || len(tasks.Problems) > 0 {
			t.Errorf("%s: %+v, %+v, %v", stage, entities, tasks, err)
		}
		for _, tree := range db.Engine().Trees() {
			must(t, tree.Compact(nil, nil))
		}
		must(t, db.Close())
	}
}
