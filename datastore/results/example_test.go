package results_test

import (
	"context"
	"log"
	"os"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"

	"github.com/stele/stele/datastore"
	"github.com/stele/stele/datastore/results"
	"github.com/stele/stele/lsm"
)

func Example() {
	db, err := lsm.Open("", lsm.Options{InMemory: true, Kinds: datastore.Kinds()})
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	store, err := datastore.Open(db, datastore.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()
	order := &pb.Entity{
		Key:        &pb.Key{Path: []*pb.Key_PathElement{{Kind: "Order", IdType: &pb.Key_PathElement_Id{Id: 7}}}},
		Properties: map[string]*pb.Value{"item": {ValueType: &pb.Value_StringValue{StringValue: "Watering can"}}},
	}
	ctx, insert := context.Background(), &pb.Mutation{Operation: &pb.Mutation_Insert{Insert: order}}
	_, err = store.Commit(ctx, &pb.CommitRequest{ProjectId: "shop", Mode: pb.CommitRequest_NON_TRANSACTIONAL, Mutations: []*pb.Mutation{insert}})
	if err != nil {
		log.Fatal(err)
	}

	q := results.Query{From: store, Partition: &pb.PartitionId{ProjectId: "shop"}, GQL: "SELECT * FROM `Order`", Format: results.Table}
	if _, err := q.Write(ctx, os.Stdout); err != nil {
		log.Fatal(err)
	}
	// Output:
	// __key__          item
	// KEY(`Order`, 7)  Watering can
}
