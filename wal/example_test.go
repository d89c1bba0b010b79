package wal_test

import (
	"fmt"
	"log"

	"github.com/stele/stele/internal/vfs"
	"github.com/stele/stele/wal"
)

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	disk := &vfs.Memory{}
	commits, start, err := wal.Create(wal.Options{FS: disk, Dir: "data", Incarnation: 1})
	must(err)
	for _, payload := range []string{"first", "second"} {
		frame := append(make([]byte, wal.HeaderSize), payload...)
		must(commits.Append([][]byte{frame}, true))
	}
	commits.Close()

	paths, err := wal.Segments(disk, "data", start)
	must(err)
	must(wal.Replay(disk, paths, start.Position, func(r wal.Record) error {
		fmt.Printf("record %d: %s\n", r.Position, r.Payload)
		return nil
	}))
	// Output:
	// record 0: first
	// record 1: second
}
