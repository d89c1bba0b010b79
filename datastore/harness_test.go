package datastore_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/datastore/admin/apiv1/adminpb"
	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/stele/stele/datastore"
	"github.com/stele/stele/datastore/internal/testvalue"
	"github.com/stele/stele/internal/vfs/simdisk"
	"github.com/stele/stele/lsm"
)

const project = "p"

var home = datastore.Database{Project: project}

// world is a store on a simulated disk, with a clock that the test can put forward.
type world struct {
	*datastore.Store
	t       testing.TB
	ctx     context.Context
	disk    *simdisk.Disk
	db      *lsm.DB
	engine  lsm.Options
	options datastore.Options
	ahead   atomic.Int64
}

func newWorld(t testing.TB, settings ...func(*world)) *world {
	w := &world{t: t, ctx: t.Context(), disk: simdisk.New(1)}
	quiet := slog.New(slog.DiscardHandler)
	w.engine = lsm.Options{Kinds: datastore.Kinds(), Clock: w.now, Logger: quiet, CacheSize: 8 << 20, MemtableSize: 4 << 20}
	w.options = datastore.Options{Clock: w.now, Logger: quiet}
	for _, set := range settings {
		set(w)
	}
	w.open()
	t.Cleanup(func() {
		if err := w.close(); err != nil && !w.disk.Stopped() {
			t.Error(err)
		}
	})
	return w
}

// tiny makes flushes, compactions and splits frequent.
func tiny(w *world) { w.engine.MemtableSize, w.options.SplitSize = 64<<10, 48<<10 }

func withIndexes(specs ...*adminpb.Index) func(*world) {
	return func(w *world) { w.options.Indexes = specs }
}

func (w *world) now() time.Time       { return time.Now().Add(time.Duration(w.ahead.Load())) }
func (w *world) pass(d time.Duration) { w.ahead.Add(int64(d)) }

func (w *world) open() {
	w.t.Helper()
	var err error
	w.engine.FS = w.disk
	w.db, err = lsm.Open("/data", w.engine)
	w.ok(err)
	w.Store, err = datastore.Open(w.db, w.options)
	w.ok(err)
}

func (w *world) close() error {
	_ = w.Close()
	return w.db.Close()
}

func (w *world) reopen() {
	w.t.Helper()
	w.ok(w.close())
	w.open()
}

func (w *world) cutPower() {
	w.t.Helper()
	w.disk = w.disk.PowerCut()
	_ = w.close()
	w.open()
}

func (w *world) ok(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) refused(err error, code codes.Code, text string) {
	w.t.Helper()
	if status.Code(err) != code || !strings.Contains(status.Convert(err).Message(), text) {
		w.t.Errorf("got %.500v, want %v with %q", err, code, text)
	}
}

// checked fails the test unless entities and index rows agree.
func (w *world) checked() datastore.CheckReport {
	w.t.Helper()
	report, err := w.Check(w.ctx)
	if err != nil || report.ProblemCount > 0 {
		w.t.Fatalf("Check: %v\n%s", err, strings.Join(report.Problems, "\n"))
	}
	return report
}

// parse reads a message in text format.
func parse[M any, P interface {
	*M
	proto.Message
}](format string, args ...any) P {
	message := P(new(M))
	if err := prototext.Unmarshal(fmt.Appendf(nil, format, args...), message); err != nil {
		panic(err)
	}
	return message
}

func key(path ...any) *pb.Key { return testvalue.Key(project, "", path...) }

var valueOf = testvalue.Of

type properties = map[string]*pb.Value

// props takes names, each followed by a value.
func props(pairs ...any) properties {
	p := properties{}
	for i := 0; i < len(pairs); i += 2 {
		p[pairs[i].(string)] = valueOf(pairs[i+1])
	}
	return p
}

func excluded(content any) *pb.Value {
	value := valueOf(content)
	value.ExcludeFromIndexes = true
	return value
}

// numbers returns 0 to n-1, for an array.
func numbers(n int) []any {
	elements := make([]any, n)
	for i := range elements {
		elements[i] = i
	}
	return elements
}

func upsert(k *pb.Key, pairs ...any) *pb.Mutation {
	return &pb.Mutation{Operation: &pb.Mutation_Upsert{Upsert: &pb.Entity{Key: k, Properties: props(pairs...)}}}
}

func insert(k *pb.Key, pairs ...any) *pb.Mutation {
	return &pb.Mutation{Operation: &pb.Mutation_Insert{Insert: upsert(k, pairs...).GetUpsert()}}
}

func update(k *pb.Key, pairs ...any) *pb.Mutation {
	return &pb.Mutation{Operation: &pb.Mutation_Update{Update: upsert(k, pairs...).GetUpsert()}}
}

func remove(k *pb.Key) *pb.Mutation { return &pb.Mutation{Operation: &pb.Mutation_Delete{Delete: k}} }

// with adds fields in text format to a mutation.
func with(m *pb.Mutation, format string, args ...any) *pb.Mutation {
	proto.Merge(m, parse[pb.Mutation](format, args...))
	return m
}

// indexSpec takes property names, with "-" before a descending one.
func indexSpec(kind string, ancestor bool, names ...string) *adminpb.Index {
	spec := &adminpb.Index{Kind: kind, Ancestor: adminpb.Index_NONE}
	if ancestor {
		spec.Ancestor = adminpb.Index_ALL_ANCESTORS
	}
	for _, name := range names {
		p := &adminpb.Index_IndexedProperty{Name: strings.TrimPrefix(name, "-"), Direction: adminpb.Index_ASCENDING}
		if spec.Properties = append(spec.Properties, p); p.Name != name {
			p.Direction = adminpb.Index_DESCENDING
		}
	}
	return spec
}

// commit is non-transactional if id is nil.
func (w *world) commit(id []byte, mutations ...*pb.Mutation) (*pb.CommitResponse, error) {
	req := &pb.CommitRequest{ProjectId: project, Mode: pb.CommitRequest_NON_TRANSACTIONAL, Mutations: mutations}
	if id != nil {
		req.Mode, req.TransactionSelector = pb.CommitRequest_TRANSACTIONAL, &pb.CommitRequest_Transaction{Transaction: id}
	}
	return w.Commit(w.ctx, req)
}

func (w *world) write(mutations ...*pb.Mutation) *pb.CommitResponse {
	w.t.Helper()
	response, err := w.commit(nil, mutations...)
	w.ok(err)
	return response
}

func within(id []byte) *pb.ReadOptions {
	if id == nil {
		return nil
	}
	return &pb.ReadOptions{ConsistencyType: &pb.ReadOptions_Transaction{Transaction: id}}
}

// lookup returns nil for a missing entity.
func (w *world) lookup(opts *pb.ReadOptions, k *pb.Key) (*pb.EntityResult, error) {
	response, err := w.Lookup(w.ctx, &pb.LookupRequest{ProjectId: project, ReadOptions: opts, Keys: []*pb.Key{k}})
	if len(response.GetFound()) == 0 {
		return nil, err
	}
	return response.Found[0], nil
}

// count returns the property n, or 0.
func (w *world) count(id []byte, k *pb.Key) (int64, error) {
	result, err := w.lookup(within(id), k)
	return result.GetEntity().GetProperties()["n"].GetIntegerValue(), err
}

func (w *world) expectCount(id []byte, k *pb.Key, want int64) {
	w.t.Helper()
	if got, err := w.count(id, k); got != want || err != nil {
		w.t.Errorf("n is %d (%v), want %d", got, err, want)
	}
}

// begin starts a read-write transaction, as a retry if previous is not nil.
func (w *world) begin(previous []byte) []byte {
	w.t.Helper()
	id, err := w.tryBegin(previous)
	w.ok(err)
	return id
}

func (w *world) tryBegin(previous []byte) ([]byte, error) {
	mode := &pb.TransactionOptions_ReadWrite_{ReadWrite: &pb.TransactionOptions_ReadWrite{PreviousTransaction: previous}}
	response, err := w.BeginTransaction(w.ctx, &pb.BeginTransactionRequest{ProjectId: project, TransactionOptions: &pb.TransactionOptions{Mode: mode}})
	return response.GetTransaction(), err
}

func (w *world) rollback(id []byte) error {
	_, err := w.Rollback(w.ctx, &pb.RollbackRequest{ProjectId: project, Transaction: id})
	return err
}

// transact retries as Google's Go client does: after an abort and a successful
// rollback, naming the last attempt.
func (w *world) transact(attempts int, body func(id []byte) ([]*pb.Mutation, error)) (err error) {
	var id []byte
	for range attempts {
		if id, err = w.tryBegin(id); err != nil {
			return err
		}
		var mutations []*pb.Mutation
		if mutations, err = body(id); err == nil {
			_, err = w.commit(id, mutations...)
		}
		if err == nil || w.rollback(id) != nil || status.Code(err) != codes.Aborted {
			break
		}
	}
	return err
}

// keysOf runs a GQL query to its end.
func (w *world) keysOf(opts *pb.ReadOptions, gql string) ([]*pb.Key, error) {
	req := &pb.RunQueryRequest{ProjectId: project, ReadOptions: opts}
	req.QueryType = &pb.RunQueryRequest_GqlQuery{GqlQuery: &pb.GqlQuery{QueryString: gql, AllowLiterals: true}}
	var keys []*pb.Key
	for query := (*pb.Query)(nil); ; {
		response, err := w.RunQuery(w.ctx, req)
		for _, result := range response.GetBatch().GetEntityResults() {
			keys = append(keys, result.Entity.Key)
		}
		if err != nil || response.Batch.MoreResults != pb.QueryResultBatch_NOT_FINISHED {
			return keys, err
		}
		if query == nil {
			query = response.Query
		}
		query.StartCursor, req.QueryType = response.Batch.EndCursor, &pb.RunQueryRequest_Query{Query: query}
	}
}

func (w *world) expectRows(opts *pb.ReadOptions, gql string, want int) {
	w.t.Helper()
	if keys, err := w.keysOf(opts, gql); len(keys) != want || err != nil {
		w.t.Errorf("%s: %d results (%v), want %d", gql, len(keys), err, want)
	}
}
