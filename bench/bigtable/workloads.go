package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"cloud.google.com/go/bigtable"
	"golang.org/x/sync/errgroup"

	"github.com/stele/stele/bench/internal/timing"
)

const (
	callers    = 16
	bulkRows   = 100
	scanLimit  = 10
	readTable  = "read"
	writeTable = "write"
	// writeSpace is the number of keys over which writes are scattered.
	writeSpace = 1 << 31
)

// workload is a row of the table, with its target as a multiple of a peer.
type workload struct {
	name, title string
	peer        string
	target      float64
	// reads needs the loaded table. long needs long runs, to be free of their ends.
	reads, long bool
	on          func(s *server, rows int) timing.Call
}

var workloads = []workload{
	{name: "read", title: "Read a row", peer: roleNull, target: 0.8, reads: true, on: readRow},
	{name: "scan", title: "Full scan", peer: roleNull, target: 0.8, reads: true, long: true, on: scanShare},
	{name: "limit", title: "Scan with limit 10", peer: roleNull, target: 0.8, reads: true, on: scanLimited},
	{name: "write", title: "Write a row", peer: roleNull, target: 0.7, on: writeRow},
	{name: "bulk", title: "Bulk write, 100 rows a call", peer: roleBttest, target: 2, long: true, on: writeBulk},
}

func (w workload) pace(c config) config {
	if w.long {
		c.rounds, c.duration = (c.rounds+1)/2, 6*c.duration
	}
	return c
}

func readRow(s *server, rows int) timing.Call {
	table := s.client.Open(readTable)
	return func(ctx context.Context, _ int) (int, error) { return 1, readAndCheck(ctx, table, rand.IntN(rows)) }
}

func readAndCheck(ctx context.Context, table *bigtable.Table, row int) error {
	got, err := table.ReadRow(ctx, keyOf(row))
	if err != nil {
		return err
	}
	return checkRow(got, row)
}

// scanShare gives each caller its sixteenth of the table.
func scanShare(s *server, rows int) timing.Call {
	table := s.client.Open(readTable)
	return func(ctx context.Context, caller int) (int, error) {
		first, end := caller*rows/callers, (caller+1)*rows/callers
		return scan(ctx, table, bigtable.NewRange(keyOf(first), keyOf(end)), first, end)
	}
}

func scanLimited(s *server, rows int) timing.Call {
	table := s.client.Open(readTable)
	return func(ctx context.Context, _ int) (int, error) {
		first := rand.IntN(rows - scanLimit)
		return scan(ctx, table, bigtable.InfiniteRange(keyOf(first)), first, first+scanLimit, bigtable.LimitRows(scanLimit))
	}
}

func scan(ctx context.Context, table *bigtable.Table, rows bigtable.RowRange, first, end int, opts ...bigtable.ReadOption) (int, error) {
	next := first
	var wrong error
	err := table.ReadRows(ctx, rows, func(got bigtable.Row) bool {
		wrong = checkRow(got, next)
		next++
		return wrong == nil
	}, opts...)
	if err = cmp.Or(err, wrong); err == nil && next != end {
		err = fmt.Errorf("the scan of %v gave %d rows, want %d", rows, next-first, end-first)
	}
	return end - first, err
}

func writeRow(s *server, _ int) timing.Call {
	table := s.client.Open(writeTable)
	return func(ctx context.Context, _ int) (int, error) {
		row := scatter(int(s.written.Add(1))-1, writeSpace)
		return 1, table.Apply(ctx, keyOf(row), mutationOf(row))
	}
}

func writeBulk(s *server, _ int) timing.Call {
	table := s.client.Open(writeTable)
	return func(ctx context.Context, _ int) (int, error) {
		end := int(s.written.Add(bulkRows))
		return bulkRows, applyBulk(ctx, table, end-bulkRows, end, writeSpace)
	}
}

func applyBulk(ctx context.Context, table *bigtable.Table, first, end, space int) error {
	keys, mutations := make([]string, end-first), make([]*bigtable.Mutation, end-first)
	for i := range keys {
		row := scatter(first+i, space)
		keys[i], mutations[i] = keyOf(row), mutationOf(row)
	}
	failures, err := table.ApplyBulk(ctx, keys, mutations)
	return cmp.Or(err, errors.Join(failures...))
}

// load fills the table that the reads use, in scattered order, and scans it once
// to check it and to warm the server's cache.
func load(ctx context.Context, s *server, rows int) error {
	table := s.client.Open(readTable)
	var group errgroup.Group
	group.SetLimit(callers)
	for first := 0; first < rows; first += bulkRows {
		group.Go(func() error { return applyBulk(ctx, table, first, min(first+bulkRows, rows), rows) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	s.settle()
	_, err := interleave(ctx, config{rounds: 1}, []entrant{{s, scanShare(s, rows)}})
	return err
}

// checkWrites reads back a sample of what the write workloads wrote.
func checkWrites(ctx context.Context, s *server) error {
	table, written := s.client.Open(writeTable), int(s.written.Load())
	for range min(written, 2000) {
		if err := readAndCheck(ctx, table, scatter(rand.IntN(written), writeSpace)); err != nil {
			return err
		}
	}
	return nil
}
