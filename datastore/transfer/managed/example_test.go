package managed_test

import (
	"fmt"
	"log"
	"os"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"

	"github.com/stele/stele/datastore/transfer/managed"
)

func Example() {
	dir, err := os.MkdirTemp("", "exports")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	root, err := os.OpenRoot(dir)
	if err != nil {
		log.Fatal(err)
	}
	defer root.Close()

	err = managed.Write(root, "backup", []string{"Task"}, nil, func(add func(*pb.Entity) error) error {
		return add(&pb.Entity{
			Key:        &pb.Key{Path: []*pb.Key_PathElement{{Kind: "Task", IdType: &pb.Key_PathElement_Id{Id: 7}}}},
			Properties: map[string]*pb.Value{"title": {ValueType: &pb.Value_StringValue{StringValue: "Water the plants"}}},
		})
	})
	if err != nil {
		log.Fatal(err)
	}

	export, err := managed.Open(root.FS(), "backup")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(export.Outputs())
	err = export.Each(func(e *pb.Entity, _ int64) error {
		fmt.Println(e.Key.Path[0].GetId(), e.Properties["title"].GetStringValue())
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// [backup/all_namespaces/kind_Task/output-0]
	// 7 Water the plants
}
