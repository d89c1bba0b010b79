package keyspace_test

import (
	"context"
	"fmt"
	"log"

	"github.com/stele/stele/lsm"
	"github.com/stele/stele/tablet/keyspace"
)

func Example() {
	ctx := context.Background()
	db, err := lsm.Open("", lsm.Options{InMemory: true})
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	dir, _, err := keyspace.Open(db, "shop", keyspace.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer dir.Close()

	// The table begins as two tablets, cut at "m". One batch writes to both.
	stock, err := dir.Create(1, "", nil, [][]byte{[]byte("m")})
	if err != nil {
		log.Fatal(err)
	}
	err = dir.Write(ctx, func(b *keyspace.Batch) {
		b.Set(stock, []byte("plum"), []byte("7"))
		b.Set(stock, []byte("apple"), []byte("3"))
	})
	if err != nil {
		log.Fatal(err)
	}

	it := stock.NewIter(ctx, nil, nil, nil)
	for ok := it.First(); ok; ok = it.Next() {
		fmt.Printf("%s: %s\n", it.Key(), it.Value())
	}
	if err := it.Close(); err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(stock.Tablets()), "tablets")
	// Output:
	// apple: 3
	// plum: 7
	// 2 tablets
}
