package tablet_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"log"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/stele/stele/lsm"
	"github.com/stele/stele/tablet"
)

func Example() {
	ctx := context.Background()
	db, err := lsm.Open("", lsm.Options{InMemory: true, Kinds: tablet.Kinds()})
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	store, err := tablet.Open(db, tablet.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()

	pages, err := store.CreateTable(ctx, &adminpb.CreateTableRequest{
		Parent:  "projects/p/instances/i",
		TableId: "pages",
		Table:   &adminpb.Table{ColumnFamilies: map[string]*adminpb.ColumnFamily{"page": {}}},
	})
	if err != nil {
		log.Fatal(err)
	}

	for _, title := range []string{"Welcome", "Home"} {
		set := &bigtablepb.Mutation_SetCell{FamilyName: "page", ColumnQualifier: []byte("title"), TimestampMicros: -1, Value: []byte(title)}
		_, err = store.MutateRow(ctx, &bigtablepb.MutateRowRequest{
			TableName: pages.Name,
			RowKey:    []byte("com.example/"),
			Mutations: []*bigtablepb.Mutation{{Mutation: &bigtablepb.Mutation_SetCell_{SetCell: set}}},
		})
		if err != nil {
			log.Fatal(err)
		}
	}

	newest := &bigtablepb.RowFilter{Filter: &bigtablepb.RowFilter_CellsPerColumnLimitFilter{CellsPerColumnLimitFilter: 1}}
	for row, err := range store.Rows(ctx, &bigtablepb.ReadRowsRequest{TableName: pages.Name, Filter: newest}) {
		if err != nil {
			log.Fatal(err)
		}
		column := row.Families[0].Columns[0]
		fmt.Printf("%s %s=%s\n", row.Key, column.Qualifier, column.Cells[0].Value)
	}

	counted, err := store.ReadModifyWriteRow(ctx, &bigtablepb.ReadModifyWriteRowRequest{
		TableName: pages.Name,
		RowKey:    []byte("com.example/"),
		Rules: []*bigtablepb.ReadModifyWriteRule{{
			FamilyName:      "page",
			ColumnQualifier: []byte("visits"),
			Rule:            &bigtablepb.ReadModifyWriteRule_IncrementAmount{IncrementAmount: 3},
		}},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("visits:", binary.BigEndian.Uint64(counted.Row.Families[0].Columns[0].Cells[0].Value))
	// Output:
	// com.example/ title=Home
	// visits: 3
}
