package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stele/stele"
	"github.com/stele/stele/datastore"
)

const (
	kind        = "Item"
	projectFlag = " --project " + project
)

var entityBytes = proto.Size(entityOf(kind, 1000, 0))

func entityCall[Req interface {
	proto.Message
	GetProjectId() string
}, Resp proto.Message](name, verb string, serve func(*datastore.Store, context.Context, Req) (Resp, error),
) method[Req, Resp] {
	return unary(name, (*stele.DB).Datastore, serve).at(func(req Req) (string, proto.Message) {
		return "/v1/projects/" + req.GetProjectId() + ":" + verb, req
	})
}

var (
	lookup      = entityCall(pb.Datastore_Lookup_FullMethodName, "lookup", (*datastore.Store).Lookup)
	commit      = entityCall(pb.Datastore_Commit_FullMethodName, "commit", (*datastore.Store).Commit)
	runQuery    = entityCall(pb.Datastore_RunQuery_FullMethodName, "runQuery", (*datastore.Store).RunQuery)
	aggregate   = entityCall(pb.Datastore_RunAggregationQuery_FullMethodName, "runAggregationQuery", (*datastore.Store).RunAggregationQuery)
	allocateIDs = entityCall(pb.Datastore_AllocateIds_FullMethodName, "allocateIds", (*datastore.Store).AllocateIds)
)

var datastoreFeatures = []feature{
	{name: "get", vias: rests, sizes: []int{1, 100}, effect: gets, run: func(t *turn) error {
		_, err := getPicked(t, nil)
		return err
	}},
	{name: "query", vias: rests, sizes: []int{10, 300}, effect: scans, run: func(t *turn) error {
		return queryStretch(t, &pb.RunQueryRequest{ProjectId: project, QueryType: &pb.RunQueryRequest_Query{Query: &pb.Query{
			Kind: []*pb.KindExpression{{Name: kind}},
			Filter: &pb.Filter{FilterType: &pb.Filter_CompositeFilter{CompositeFilter: &pb.CompositeFilter{Op: pb.CompositeFilter_AND, Filters: []*pb.Filter{
				rankIs(pb.PropertyFilter_GREATER_THAN_OR_EQUAL, t.first()), rankIs(pb.PropertyFilter_LESS_THAN, t.first()+t.n),
			}}}},
		}}})
	}},
	{name: "GQL", vias: all, sizes: []int{10, 300}, effect: scans,
		run: func(t *turn) error {
			return queryStretch(t, &pb.RunQueryRequest{ProjectId: project, QueryType: &pb.RunQueryRequest_GqlQuery{GqlQuery: gql(t.selecting("*"))}})
		},
		command: func(t *turn) error {
			return t.stele("datastore query --json"+projectFlag, t.selecting("*")).repeats(`"rank"`, t.n)
		}},
	{name: "count and sum", vias: all, sizes: []int{10, 1000}, effect: scans,
		run: func(t *turn) error {
			totals, err := totalsOf(t, project, t.selecting("COUNT(*) AS n, SUM(rank) AS total"))
			return cmp.Or(err, expect("count", integer(totals["n"]), t.n), expect("sum", integer(totals["total"]), t.sumOfRanks()))
		},
		command: func(t *turn) error {
			return t.stele("datastore query --format csv"+projectFlag, t.selecting("COUNT(*) AS n, SUM(rank) AS total")).says(`\n%d,%d\b`, t.n, t.sumOfRanks())
		}},
	{name: "put", vias: rests, sizes: []int{1, 500}, effect: writes, confirm: getStamped, run: func(t *turn) error {
		return put(t, t.upserts(kind, 0, t.n))
	}},
	{name: "transaction", vias: rests, sizes: []int{1, 100}, effect: writes, confirm: getStamped, run: func(t *turn) error {
		read, err := getPicked(t, &pb.ReadOptions{ConsistencyType: &pb.ReadOptions_NewTransaction{NewTransaction: &pb.TransactionOptions{}}})
		if err != nil {
			return err
		}
		req := t.upserts(kind, 0, t.n)
		req.Mode, req.TransactionSelector = pb.CommitRequest_TRANSACTIONAL, &pb.CommitRequest_Transaction{Transaction: read.GetTransaction()}
		return put(t, req)
	}},
	{name: "allocate ids", vias: rests, sizes: []int{1, 500}, effect: gets, run: func(t *turn) error {
		req, ids := &pb.AllocateIdsRequest{ProjectId: project}, map[int64]bool{0: true}
		for range t.n {
			req.Keys = append(req.Keys, &pb.Key{Path: []*pb.Key_PathElement{{Kind: kind}}})
		}
		resp, err := allocateIDs.call(t, req)
		for _, key := range resp.GetKeys() {
			ids[key.GetPath()[0].GetId()] = true
		}
		return cmp.Or(err, expect("different ids", len(ids)-1, t.n))
	}},
}

func number(n int) *pb.Value {
	return &pb.Value{ValueType: &pb.Value_IntegerValue{IntegerValue: int64(n)}}
}
func integer(v *pb.Value) int      { return int(v.GetIntegerValue()) }
func gql(text string) *pb.GqlQuery { return &pb.GqlQuery{QueryString: text, AllowLiterals: true} }

func keyOf(kind string, rank int) *pb.Key {
	return &pb.Key{Path: []*pb.Key_PathElement{{Kind: kind, IdType: &pb.Key_PathElement_Id{Id: int64(rank + 1)}}}}
}

func entityOf(kind string, rank, stamp int) *pb.Entity {
	return &pb.Entity{Key: keyOf(kind, rank), Properties: map[string]*pb.Value{
		"rank": number(rank), "shelf": number(rank % 100), "stamp": number(stamp),
		"owner":   {ValueType: &pb.Value_StringValue{StringValue: letters(rank, 12)}},
		"done":    {ValueType: &pb.Value_BooleanValue{BooleanValue: rank%3 == 0}},
		"price":   {ValueType: &pb.Value_DoubleValue{DoubleValue: float64(rank*7919%10000) / 100}},
		"created": {ValueType: &pb.Value_TimestampValue{TimestampValue: timestamppb.New(time.Unix(int64(1e9+rank), 0))}},
		"note":    {ValueType: &pb.Value_StringValue{StringValue: letters(rank+1, 100)}, ExcludeFromIndexes: true},
	}}
}

func (t *turn) upserts(kind string, first, end int) *pb.CommitRequest {
	req := &pb.CommitRequest{ProjectId: project, Mode: pb.CommitRequest_NON_TRANSACTIONAL}
	for i := first; i < end; i++ {
		req.Mutations = append(req.Mutations, &pb.Mutation{Operation: &pb.Mutation_Upsert{Upsert: entityOf(kind, t.pick(i), t.serial)}})
	}
	return req
}

func put(t *turn, req *pb.CommitRequest) error {
	resp, err := commit.call(t, req)
	return cmp.Or(err, expect("results", len(resp.GetMutationResults()), len(req.GetMutations())))
}

func loadKind(t *turn, kind string) error {
	return inBatches(t.n, 500, func(first, end int) error { return put(t, t.upserts(kind, first, end)) })
}

func loadEntities(t *turn) error { return loadKind(t, kind) }

func getPicked(t *turn, options *pb.ReadOptions) (*pb.LookupResponse, error) {
	req, missing := &pb.LookupRequest{ProjectId: project, ReadOptions: options}, 0
	for i := range t.n {
		req.Keys, missing = append(req.Keys, keyOf(kind, t.pick(i))), missing+t.pick(i)
	}
	resp, err := lookup.call(t, req)
	for _, found := range resp.GetFound() {
		missing -= integer(found.GetEntity().GetProperties()["rank"])
	}
	return resp, cmp.Or(err, expect("found", len(resp.GetFound()), t.n), expect("the sum of missing ranks", missing, 0))
}

func getStamped(t *turn) error {
	resp, err := getPicked(t, nil)
	for _, found := range resp.GetFound() {
		err = cmp.Or(err, expect("stamp", integer(found.GetEntity().GetProperties()["stamp"]), t.serial))
	}
	return err
}

func rankIs(op pb.PropertyFilter_Operator, rank int) *pb.Filter {
	return &pb.Filter{FilterType: &pb.Filter_PropertyFilter{PropertyFilter: &pb.PropertyFilter{
		Property: &pb.PropertyReference{Name: "rank"}, Op: op, Value: number(rank),
	}}}
}

func (t *turn) selecting(what string) string {
	return fmt.Sprintf("SELECT %s FROM %s WHERE rank >= %d AND rank < %d", what, kind, t.first(), t.first()+t.n)
}

func (t *turn) sumOfRanks() int { return t.n * (2*t.first() + t.n - 1) / 2 }

func queryStretch(t *turn, req *pb.RunQueryRequest) error {
	resp, err := runQuery.call(t, req)
	results := resp.GetBatch().GetEntityResults()
	for i, result := range results {
		err = cmp.Or(err, expect("rank", integer(result.GetEntity().GetProperties()["rank"]), t.first()+i))
	}
	return cmp.Or(err, expect("results", len(results), t.n))
}

func totalsOf(t *turn, project, query string) (map[string]*pb.Value, error) {
	resp, err := aggregate.call(t, &pb.RunAggregationQueryRequest{ProjectId: project, QueryType: &pb.RunAggregationQueryRequest_GqlQuery{GqlQuery: gql(query)}})
	results := resp.GetBatch().GetAggregationResults()
	if err = cmp.Or(err, expect("results", len(results), 1)); err != nil {
		return nil, err
	}
	return results[0].GetAggregateProperties(), nil
}

func holdsEntities(t *turn, project, from string, want int) error {
	totals, err := totalsOf(t, project, "SELECT COUNT(*) AS n FROM "+from)
	return cmp.Or(err, expect("entities", integer(totals["n"]), want))
}
