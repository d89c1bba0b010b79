package repair_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/stele/stele/lsm"
	"github.com/stele/stele/lsm/repair"
)

func Example() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "stele")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	backup, restored := filepath.Join(dir, "backup"), filepath.Join(dir, "restored")

	db, err := lsm.Open(filepath.Join(dir, "data"), lsm.Options{})
	check(err)
	check(db.Set([]byte("lime"), []byte("green")))
	frozen, err := db.Freeze()
	check(err)
	check(db.Set([]byte("lime"), []byte("yellow"))) // writers go on, and the backup does not see them
	_, err = repair.Backup(ctx, frozen, backup, repair.Options{})
	check(err)
	frozen.Close()
	check(db.Close())

	found, err := repair.Check(ctx, backup, repair.Options{})
	check(err)
	fmt.Printf("entries: %d, damaged places: %d\n", found.Entries, len(found.Damage))

	_, err = repair.Restore(ctx, backup, restored, repair.Options{})
	check(err)
	db, err = lsm.Open(restored, lsm.Options{})
	check(err)
	color, err := db.Get([]byte("lime"))
	check(err)
	fmt.Printf("lime is %s\n", color)
	check(db.Close())
	// Output:
	// entries: 1, damaged places: 0
	// lime is green
}
