package query_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"cloud.google.com/go/datastore/admin/apiv1/adminpb"
	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/datastore"
	"github.com/stele/stele/datastore/internal/testvalue"
	"github.com/stele/stele/lsm"
)

const project = "p"

type properties = map[string]*pb.Value

// fixture is a store in memory, used through its public calls alone.
type fixture struct {
	*datastore.Store
	t   testing.TB
	ctx context.Context
	db  *lsm.DB
}

func open(t testing.TB, opts datastore.Options) *fixture {
	t.Helper()
	db, err := lsm.Open("", lsm.Options{InMemory: true, CacheSize: 8 << 20, MemtableSize: 4 << 20, BlockSize: 512, Kinds: datastore.Kinds()})
	must(t, err)
	opts.InlineMaintenance = true
	store, err := datastore.Open(db, opts)
	must(t, err)
	t.Cleanup(func() {
		must(t, store.Close())
		must(t, db.Close())
	})
	return &fixture{Store: store, t: t, ctx: context.Background(), db: db}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, code codes.Code, text string) {
	t.Helper()
	if status.Code(err) != code || !strings.Contains(status.Convert(err).Message(), text) {
		t.Fatalf("got error %v, want %v with %q", err, code, text)
	}
}

func (f *fixture) commit(mutations ...*pb.Mutation) *pb.CommitResponse {
	f.t.Helper()
	response, err := f.Commit(f.ctx, &pb.CommitRequest{ProjectId: project, Mode: pb.CommitRequest_NON_TRANSACTIONAL, Mutations: mutations})
	must(f.t, err)
	return response
}

// fill writes the entities of kind K with ids 1 to count.
func (f *fixture) fill(count int, of func(id int) properties) {
	f.t.Helper()
	var mutations []*pb.Mutation
	for id := 1; id <= count; id++ {
		if mutations = append(mutations, upsert(keyOf("", "K", id), of(id))); len(mutations) == 500 || id == count {
			f.commit(mutations...)
			mutations = nil
		}
	}
}

func (f *fixture) createIndex(spec *adminpb.Index) {
	f.t.Helper()
	created, err := f.CreateIndex(f.ctx, datastore.Database{Project: project}, spec)
	if status.Code(err) == codes.AlreadyExists {
		return
	}
	must(f.t, err)
	_, err = f.WaitIndex(f.ctx, datastore.Database{Project: project}, created.IndexId)
	must(f.t, err)
}

func (f *fixture) begin() *pb.ReadOptions {
	f.t.Helper()
	begun, err := f.BeginTransaction(f.ctx, &pb.BeginTransactionRequest{ProjectId: project})
	must(f.t, err)
	return &pb.ReadOptions{ConsistencyType: &pb.ReadOptions_Transaction{Transaction: begun.Transaction}}
}

// aborts commits a transaction with a write that no query sees.
func (f *fixture) aborts(transaction *pb.ReadOptions) bool {
	f.t.Helper()
	_, err := f.Commit(f.ctx, &pb.CommitRequest{
		ProjectId:           project,
		TransactionSelector: &pb.CommitRequest_Transaction{Transaction: transaction.GetTransaction()},
		Mutations:           []*pb.Mutation{upsert(keyOf("aside", "Outcome", 1), properties{"of": value(transaction.GetTransaction())})},
	})
	if status.Code(err) != codes.Aborted {
		must(f.t, err)
	}
	return err != nil
}

func gqlRequest(text string) *pb.RunQueryRequest {
	return &pb.RunQueryRequest{ProjectId: project, QueryType: &pb.RunQueryRequest_GqlQuery{GqlQuery: &pb.GqlQuery{QueryString: text, AllowLiterals: true}}}
}

func aggregationRequest(text string) *pb.RunAggregationQueryRequest {
	gql := &pb.RunAggregationQueryRequest_GqlQuery{GqlQuery: gqlRequest(text).GetGqlQuery()}
	return &pb.RunAggregationQueryRequest{ProjectId: project, QueryType: gql}
}

// all runs a request to its end as clients do, and also returns the number of batches.
func (f *fixture) all(req *pb.RunQueryRequest) (results []*pb.EntityResult, batches int) {
	f.t.Helper()
	for {
		response, err := f.RunQuery(f.ctx, req)
		must(f.t, err)
		results, batches = append(results, response.Batch.EntityResults...), batches+1
		if response.Batch.MoreResults != pb.QueryResultBatch_NOT_FINISHED {
			return results, batches
		}
		if response.Query != nil {
			req.QueryType = &pb.RunQueryRequest_Query{Query: response.Query}
		}
		q := req.GetQuery()
		if q.StartCursor, q.Offset = response.Batch.EndCursor, q.Offset-response.Batch.SkippedResults; q.Limit != nil {
			q.Limit.Value -= int32(len(response.Batch.EntityResults))
		}
	}
}

func upsert(key *pb.Key, p properties) *pb.Mutation {
	return &pb.Mutation{Operation: &pb.Mutation_Upsert{Upsert: &pb.Entity{Key: key, Properties: p}}}
}

func remove(key *pb.Key) *pb.Mutation {
	return &pb.Mutation{Operation: &pb.Mutation_Delete{Delete: key}}
}

func keyOf(namespace string, path ...any) *pb.Key { return testvalue.Key(project, namespace, path...) }

var value = testvalue.Of

func array(elements ...any) *pb.Value { return value(elements) }

func spellKey(key *pb.Key) string {
	var parts []string
	for _, element := range key.Path {
		if name := element.GetName(); name != "" {
			parts = append(parts, fmt.Sprintf("%s:%q", element.Kind, name))
		} else {
			parts = append(parts, fmt.Sprintf("%s:%d", element.Kind, element.GetId()))
		}
	}
	return strings.Join(parts, "/")
}

func spellKeys(results []*pb.EntityResult) string {
	var keys []string
	for _, result := range results {
		keys = append(keys, spellKey(result.Entity.Key))
	}
	return strings.Join(keys, " ")
}
