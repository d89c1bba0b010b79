package estimate_test

import (
	"fmt"
	"log"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"

	"github.com/stele/stele/datastore"
	"github.com/stele/stele/datastore/estimate"
)

func Example() {
	estimator, err := estimate.New(datastore.Database{Project: "p"}, nil)
	if err != nil {
		log.Fatal(err)
	}
	err = estimator.Add(&pb.Entity{
		Key: &pb.Key{Path: []*pb.Key_PathElement{{Kind: "Task"}}},
		Properties: map[string]*pb.Value{
			"type":        {ValueType: &pb.Value_StringValue{StringValue: "Personal"}},
			"done":        {ValueType: &pb.Value_BooleanValue{}},
			"priority":    {ValueType: &pb.Value_IntegerValue{IntegerValue: 1}},
			"description": {ValueType: &pb.Value_StringValue{StringValue: "Learn Google Cloud Datastore"}, ExcludeFromIndexes: true},
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	// What a million such entities would take, without their indexes.
	report, err := estimator.Report(1_000_000)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(report.Tables.Entities.BilledBytes)
	// Output: 139000000
}
