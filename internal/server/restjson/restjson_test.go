package restjson

import (
	"testing"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

func TestResponsesAreThoseOfProtojson(t *testing.T) {
	result := &pb.EntityResult{Version: 7, Entity: &pb.Entity{Properties: map[string]*pb.Value{"a": {ValueType: &pb.Value_NullValue{}}}}}
	results := []*pb.EntityResult{result, result}
	for _, resp := range []proto.Message{
		&pb.LookupResponse{},
		&pb.LookupResponse{Found: results},
		&pb.LookupResponse{Missing: results},
		&pb.LookupResponse{Found: results, Missing: results, Transaction: []byte("t")},
		&pb.RunQueryResponse{},
		&pb.RunQueryResponse{Batch: &pb.QueryResultBatch{}},
		&pb.RunQueryResponse{Batch: &pb.QueryResultBatch{EntityResults: results}},
		&pb.RunQueryResponse{Batch: &pb.QueryResultBatch{EntityResults: results, MoreResults: pb.QueryResultBatch_NOT_FINISHED}, Query: &pb.Query{Offset: 1}},
		&pb.CommitResponse{IndexUpdates: 1},
	} {
		for _, options := range []protojson.MarshalOptions{{}, {UseEnumNumbers: true}} {
			var got, want jsontext.Value
			got, err := Append(nil, resp, options)
			want, _ = options.Marshal(resp) // second, so that a response left changed would show
			if err != nil || got.Canonicalize() != nil || want.Canonicalize() != nil || string(got) != string(want) {
				t.Errorf("got %s (%v), want %s", got, err, want)
			}
		}
	}
}
