package transfer_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/stele/stele/datastore"
	"github.com/stele/stele/datastore/transfer"
	"github.com/stele/stele/datastore/transfer/text"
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

	ctx, home := context.Background(), datastore.Database{Project: "p"}
	source, err := transfer.Open(ctx, "testdata/planets.csv", transfer.Options{
		Filter: datastore.Filter{Kinds: []string{"Planet"}},
		Text:   text.Options{Key: "name"},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer source.Close()
	result, err := transfer.Import(ctx, store, home, source, false)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Imported, source.Columns)

	var lines strings.Builder
	fmt.Println(transfer.Export{From: store, Database: home}.ToLines(ctx, &lines))
	// Output:
	// 3 [{name name false} {moons integer false} {mass double false} {visited timestamp false}]
	// 3 <nil>
}
