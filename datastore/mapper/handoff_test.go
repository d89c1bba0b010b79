package mapper

import (
	"encoding/json"
	"strings"
	"testing"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/stele/stele/datastore"
)

func TestTasksOfLongKeysStayWithinTheLimit(t *testing.T) {
	// JSON spells each of these in six bytes.
	swelling := strings.Repeat("<", 1400)
	spec := Spec{Database: datastore.Database{Project: "p"}, Name: swelling[:maxNameSize], Kind: swelling, Handoff: &Handoff{Queue: "q", Path: "/map"}}
	s, b := &shard{job: &Job{spec: spec}}, &batch{}
	for i := range 100 {
		key := &pb.Key{PartitionId: s.job.partition()}
		for range 1 + i%2 {
			key.Path = append(key.Path, &pb.Key_PathElement{Kind: swelling, IdType: &pb.Key_PathElement_Name{Name: swelling[:1+i*14]}})
		}
		b.selected = append(b.selected, key)
	}
	if err := s.handOff(b); err != nil {
		t.Fatal(err)
	}
	rest := b.selected
	for _, task := range b.Tasks {
		var body taskBody
		if err := json.Unmarshal(task.Properties["body"].GetBlobValue(), &body); err != nil || proto.Size(task) > 100_000 {
			t.Fatalf("a task of %d bytes: %v", proto.Size(task), err)
		}
		for _, encoded := range body.Keys {
			var key pb.Key
			if err := protojson.Unmarshal(encoded, &key); err != nil || !proto.Equal(&key, rest[0]) {
				t.Fatalf("batch %s has a wrong key: %v", body.Batch, err)
			}
			rest = rest[1:]
		}
	}
	if len(rest) > 0 || b.next.Enqueued != 100 {
		t.Errorf("%d keys are left out, and %d counted", len(rest), b.next.Enqueued)
	}
}
