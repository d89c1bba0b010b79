package datastore_test

import (
	"bytes"
	"strings"
	"testing"
	"time"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/datastore"
	"github.com/stele/stele/lsm"
)

// owner is one of two shared stores that take turns with a database.
type owner struct {
	*datastore.Store
	w *world
}

func twoOwners(t *testing.T) (first, second owner) {
	w := newWorld(t, func(w *world) { w.options.Shared = true })
	other, err := datastore.Open(w.db, w.options)
	w.ok(err)
	t.Cleanup(func() { w.ok(other.Close()) })
	w.ok(w.Adopt(home))
	return owner{w.Store, w}, owner{other, w}
}

func (o owner) open() []byte {
	begun, err := o.BeginTransaction(o.w.ctx, &pb.BeginTransactionRequest{ProjectId: project})
	o.w.ok(err)
	return begun.Transaction
}

func (o owner) finish(id []byte) error {
	insert := &pb.Mutation_Insert{Insert: &pb.Entity{Key: &pb.Key{Path: []*pb.Key_PathElement{{Kind: "K"}}}}}
	_, err := o.Commit(o.w.ctx, &pb.CommitRequest{
		ProjectId: project, TransactionSelector: &pb.CommitRequest_Transaction{Transaction: id}, Mutations: []*pb.Mutation{{Operation: insert}},
	})
	return err
}

func (o owner) wantOutcome(what string, id []byte, commit, rollback codes.Code) {
	o.w.t.Helper()
	commitErr := o.finish(id)
	_, err := o.Rollback(o.w.ctx, &pb.RollbackRequest{ProjectId: project, Transaction: id})
	if status.Code(commitErr) != commit || status.Code(err) != rollback {
		o.w.t.Errorf("%s: the commit gave %v and the rollback %v; want %v and %v", what, commitErr, err, commit, rollback)
	}
}

func (o owner) handTo(next owner) {
	o.Release(home)
	o.w.ok(next.Adopt(home))
}

func TestOutcomesAreKnownAfterMoves(t *testing.T) {
	first, second := twoOwners(t)
	committed, open := first.open(), first.open()
	first.w.ok(first.finish(committed))
	for _, move := range [][2]owner{{first, second}, {second, first}, {first, second}} {
		move[0].handTo(move[1])
		move[1].wantOutcome("committed", committed, codes.InvalidArgument, codes.InvalidArgument)
		move[1].wantOutcome("open", open, codes.Aborted, codes.OK)
	}
	first.w.pass(11 * time.Minute)
	second.wantOutcome("too old to tell", open, codes.InvalidArgument, codes.InvalidArgument)
}

func TestOldReceiptsAreDeleted(t *testing.T) {
	o, _ := twoOwners(t)
	for range 10 {
		o.w.ok(o.finish(o.open()))
		o.w.pass(11 * time.Minute)
	}
	receipts := 0
	for _, tree := range o.w.db.GroupTrees(datastore.GroupOf(home)) {
		it := tree.NewIter(lsm.IterOptions{})
		for ok := it.First(); ok; ok = it.Next() {
			if bytes.HasPrefix(it.Key(), []byte("\xffc")) {
				receipts++
			}
		}
		o.w.ok(it.Close())
	}
	if receipts != 3 {
		t.Errorf("%d receipts are stored, want the 3 of the last half hour", receipts)
	}
}

func TestReleasedDatabaseIsNotMadeAgain(t *testing.T) {
	o, _ := twoOwners(t)
	o.w.ok(o.finish(o.open()))
	o.Release(home)
	if err := o.finish(o.open()); status.Code(err) != codes.Unavailable || len(o.w.db.GroupTrees(datastore.GroupOf(home))) != 2 {
		t.Errorf("a late commit gave %v, or made trees", err)
	}
}

func TestSharedTransactionGoesOnAcrossResponses(t *testing.T) {
	o, _ := twoOwners(t)
	large := &pb.Value{ValueType: &pb.Value_StringValue{StringValue: strings.Repeat("x", 900<<10)}, ExcludeFromIndexes: true}
	var keys []*pb.Key
	for id := range int64(6) {
		keys = append(keys, &pb.Key{Path: []*pb.Key_PathElement{{Kind: "K", IdType: &pb.Key_PathElement_Id{Id: id + 1}}}})
		upsert := &pb.Mutation_Upsert{Upsert: &pb.Entity{Key: keys[id], Properties: map[string]*pb.Value{"v": large}}}
		_, err := o.Commit(o.w.ctx, &pb.CommitRequest{ProjectId: project, Mode: pb.CommitRequest_NON_TRANSACTIONAL, Mutations: []*pb.Mutation{{Operation: upsert}}})
		o.w.ok(err)
	}
	begins := &pb.ReadOptions{ConsistencyType: &pb.ReadOptions_NewTransaction{NewTransaction: &pb.TransactionOptions{}}}
	found, query := 0, &pb.Query{}
	for more := true; more; {
		resp, err := o.RunQuery(o.w.ctx, &pb.RunQueryRequest{ProjectId: project, ReadOptions: begins, QueryType: &pb.RunQueryRequest_Query{Query: query}})
		o.w.ok(err)
		found, query.StartCursor, more = found+len(resp.Batch.EntityResults), resp.Batch.EndCursor, resp.Batch.MoreResults == pb.QueryResultBatch_NOT_FINISHED
	}
	for len(keys) > 0 {
		resp, err := o.Lookup(o.w.ctx, &pb.LookupRequest{ProjectId: project, ReadOptions: begins, Keys: keys})
		o.w.ok(err)
		found, keys = found+len(resp.Found), resp.Deferred
	}
	if open := o.OpenTransactions(time.Hour); found != 12 || open != 2 {
		t.Errorf("found %d entities in %d transactions, want 12 in 2", found, open)
	}
}
