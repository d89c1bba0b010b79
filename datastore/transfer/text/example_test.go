package text_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"strings"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"

	"github.com/stele/stele/datastore/transfer/text"
)

func Example() {
	data := strings.NewReader("id;price\n1;2,5\n2;10\n")
	opts := text.Options{Kind: "Item", Key: "id"}
	file, err := text.Open(context.Background(), "items.csv", io.NewSectionReader(data, 0, data.Size()), opts, func(int64) {})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(file.Survey.Columns)
	err = file.Each(func(e *pb.Entity, _ int64) error {
		line, err := text.AppendLine(nil, e)
		fmt.Print(string(line))
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// [{id id false} {price double false}]
	// {"key":{"partitionId":{},"path":[{"kind":"Item","id":"1"}]},"properties":{"price":{"doubleValue":2.5}}}
	// {"key":{"partitionId":{},"path":[{"kind":"Item","id":"2"}]},"properties":{"price":{"doubleValue":10}}}
}
