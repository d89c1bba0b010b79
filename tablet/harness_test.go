package tablet_test

import (
	"cmp"
	"context"
	"encoding/binary"
	"flag"
	"fmt"
	"iter"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/stele/stele/internal/vfs/simdisk"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/tablet"
)

var (
	seedFlag  = flag.Uint64("seed", 0, "run the seeded tests with this seed alone")
	seedsFlag = flag.Uint64("seeds", 0, "run the seeded tests with this many seeds")
)

// eachSeed runs test with the seeds 1 to n, and prints how to replay a failure.
func eachSeed(t *testing.T, n uint64, test func(t *testing.T, seed uint64)) {
	first, last, name := cmp.Or(*seedFlag, 1), cmp.Or(*seedFlag, *seedsFlag, n), t.Name()
	for seed := first; seed <= last; seed++ {
		if !t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { test(t, seed) }) {
			t.Fatalf("replay with: go test ./tablet -run '^%s$' -seed=%d", name, seed)
		}
	}
}

const (
	instance = "projects/p/instances/i"
	cluster  = instance + "/clusters/cluster"
	table    = instance + "/tables/t"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// world is a store on a simulated disk, with a clock that only the test moves.
type world struct {
	*tablet.Store
	t       testing.TB
	ctx     context.Context
	disk    *simdisk.Disk
	db      *lsm.DB
	engine  lsm.Options
	options tablet.Options
	elapsed atomic.Int64
}

// tiny makes a few rows enough for flushes, compactions and splits.
func tiny(w *world) {
	w.engine.MemtableSize, w.engine.BlockSize, w.engine.LargeValueSize = 4<<10, 256, 128
	w.options.SplitSize = 2 << 10
}

func background(w *world) { w.engine.InlineMaintenance, w.options.InlineMaintenance = false, false }

func newWorld(t testing.TB, options ...func(*world)) *world {
	w := &world{t: t, ctx: context.WithoutCancel(t.Context()), disk: simdisk.New(1)}
	quiet := slog.New(slog.DiscardHandler)
	w.engine = lsm.Options{Kinds: tablet.Kinds(), Clock: w.now, InlineMaintenance: true, CacheSize: 8 << 20, MemtableSize: 1 << 20, Logger: quiet}
	w.options = tablet.Options{Clock: w.now, InlineMaintenance: true, Logger: quiet}
	for _, option := range options {
		option(w)
	}
	w.check(w.open())
	t.Cleanup(func() { w.check(w.close()) })
	return w
}

func (w *world) now() time.Time          { return epoch.Add(time.Duration(w.elapsed.Load())) }
func (w *world) advance(d time.Duration) { w.elapsed.Add(int64(d)) }

func (w *world) open() (err error) {
	w.engine.FS = w.disk
	if w.db, err = lsm.Open("/data", w.engine); err == nil {
		w.Store, err = tablet.Open(w.db, w.options)
	}
	return err
}

func (w *world) close() (err error) {
	if w.Store != nil {
		err = w.Close()
	}
	if w.db != nil {
		err = cmp.Or(err, w.db.Close())
	}
	w.Store, w.db = nil, nil
	return err
}

func (w *world) restart() {
	w.t.Helper()
	w.check(w.close())
	w.check(w.open())
}

func (w *world) cutPower() {
	w.t.Helper()
	w.disk = w.disk.PowerCut()
	_ = w.close() // it has lost its disk
	w.check(w.open())
}

func (w *world) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

// parse reads a message in protobuf's text format, in which $T, $I and $C stand for the usual names.
func parse[M any, P interface {
	*M
	proto.Message
}](t testing.TB, text string) P {
	t.Helper()
	message := P(new(M))
	text = strings.NewReplacer("$T", table, "$I", instance, "$C", cluster).Replace(text)
	if err := prototext.Unmarshal([]byte(text), message); err != nil {
		t.Fatalf("%v in %.200s", err, text)
	}
	return message
}

type rpc[P, R any] = func(context.Context, P) (R, error)

// try makes a call whose request is in text format.
func try[M, R any, P interface {
	*M
	proto.Message
}](w *world, method rpc[P, R], format string, args ...any) (R, error) {
	w.t.Helper()
	return method(w.ctx, parse[M, P](w.t, fmt.Sprintf(format, args...)))
}

// call is try for a call that must succeed.
func call[M, R any, P interface {
	*M
	proto.Message
}](w *world, method rpc[P, R], format string, args ...any) R {
	w.t.Helper()
	resp, err := try(w, method, format, args...)
	w.check(err)
	return resp
}

// fails is try for a call that must end with code.
func fails[M, R any, P interface {
	*M
	proto.Message
}](w *world, code codes.Code, method rpc[P, R], format string, args ...any) {
	w.t.Helper()
	if _, err := try(w, method, format, args...); status.Code(err) != code {
		w.t.Errorf("%.300s: got %v, want %v", fmt.Sprintf(format, args...), err, code)
	}
}

// unary gathers the responses of a streaming method.
func unary[P any, R proto.Message](method func(context.Context, P, func(R) error) error) rpc[P, []R] {
	return func(ctx context.Context, req P) (all []R, err error) {
		err = method(ctx, req, func(resp R) error {
			all = append(all, proto.CloneOf(resp))
			return nil
		})
		return all, err
	}
}

func aggregateOf(kind string) string {
	return "value_type {aggregate_type {input_type {int64_type {}} " + kind + " {}}}"
}

// createTable makes the usual table: plain families f and g, and the aggregate sum.
func (w *world) createTable(more string) *adminpb.Table {
	w.t.Helper()
	return call(w, w.CreateTable, `parent: "$I" table_id: "t" table {
		column_families {key: "f"} column_families {key: "g"} column_families {key: "sum" value {%s}}} %s`, aggregateOf("sum"), more)
}

func setCell(family, qualifier string, micros int64, value []byte) *pb.Mutation {
	return &pb.Mutation{Mutation: &pb.Mutation_SetCell_{SetCell: &pb.Mutation_SetCell{
		FamilyName: family, ColumnQualifier: []byte(qualifier), TimestampMicros: micros, Value: value,
	}}}
}

func addToCell(family, qualifier string, micros, n int64) *pb.Mutation {
	return &pb.Mutation{Mutation: &pb.Mutation_AddToCell_{AddToCell: &pb.Mutation_AddToCell{
		FamilyName:      family,
		ColumnQualifier: &pb.Value{Kind: &pb.Value_RawValue{RawValue: []byte(qualifier)}},
		Timestamp:       &pb.Value{Kind: &pb.Value_RawTimestampMicros{RawTimestampMicros: micros}},
		Input:           &pb.Value{Kind: &pb.Value_IntValue{IntValue: n}},
	}}}
}

func int64Bytes(n int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(n)) }
func int64Of(b []byte) int64    { return int64(binary.BigEndian.Uint64(b)) }

func (w *world) mutate(row string, mutations ...*pb.Mutation) {
	w.t.Helper()
	_, err := w.MutateRow(w.ctx, &pb.MutateRowRequest{TableName: table, RowKey: []byte(row), Mutations: mutations})
	w.check(err)
}

// flatCell is a cell as tests compare it.
type flatCell struct {
	row, family, qualifier string
	micros                 int64
	value, label           string
}

func (c flatCell) String() string {
	return strings.TrimSpace(fmt.Sprintf("%s/%s:%s@%d=%s %s", c.row, c.family, c.qualifier, c.micros, c.value, c.label))
}

func flatten(row *pb.Row) (cells []flatCell) {
	for _, family := range row.GetFamilies() {
		for _, column := range family.GetColumns() {
			for _, c := range column.GetCells() {
				cells = append(cells, flatCell{
					string(row.GetKey()), family.GetName(), string(column.GetQualifier()),
					c.GetTimestampMicros(), string(c.GetValue()), strings.Join(c.GetLabels(), ","),
				})
			}
		}
	}
	return cells
}

func (w *world) cells(ctx context.Context, req *pb.ReadRowsRequest) ([]flatCell, error) {
	return flattenAll(w.Rows(ctx, req))
}

func flattenAll(rows iter.Seq2[*pb.Row, error]) (cells []flatCell, err error) {
	for row, err := range rows {
		if err != nil {
			return cells, err
		}
		cells = append(cells, flatten(row)...)
	}
	return cells, nil
}

// wantCells checks a read, whose request is in text format, against cells as they print.
func (w *world) wantCells(request, want string) {
	w.t.Helper()
	if got := fmt.Sprint(call(w, w.cells, "%s", request)); got != "["+want+"]" {
		w.t.Errorf("%s:\n got %q\nwant %q", request, got, "["+want+"]")
	}
}

const wholeTable = `table_name: "$T" `

func (w *world) tablets(name string) int {
	w.t.Helper()
	return len(call(w, unary(w.SampleRowKeys), `table_name: %q`, name))
}
