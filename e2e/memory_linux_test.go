package e2e

import (
	"bytes"
	"flag"
	"fmt"
	"hash/crc32"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
)

var (
	memoryMiB = flag.Int("memory", 128, "the server's --memory, in MiB")
	loadTimes = flag.Int("load", 1, "the size of the table, as a multiple of -memory")
)

// checkPeak compares the highest resident size since the last check with
// --memory. It counts every page of the process, file-backed ones too.
func (s server) checkPeak(phase string) {
	s.t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.Pid))
	must(s.t, err)
	kib, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	must(s.t, err)
	s.t.Logf("%4d MiB at the peak of %s", kib>>10, phase)
	if kib>>10 > *memoryMiB {
		s.t.Errorf("that is above --memory %dMiB", *memoryMiB)
	}
	must(s.t, os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", s.Pid), []byte("5"), 0))
}

// scan expects want bytes of values from valueOf, and pauses every so many rows.
func scan(t *testing.T, table *bigtable.Table, rows bigtable.RowSet, want, pauseEvery int, opts ...bigtable.ReadOption) error {
	count, size := 0, 0
	err := table.ReadRows(t.Context(), rows, func(row bigtable.Row) bool {
		for _, cell := range row[family] {
			column, _ := strconv.Atoi(strings.TrimPrefix(cell.Column, family+":"))
			if bytes.Equal(cell.Value, valueOf(row.Key(), column, len(cell.Value))) {
				size += len(cell.Value)
			}
		}
		if count++; count%pauseEvery == 0 {
			time.Sleep(100 * time.Millisecond)
		}
		return true
	}, opts...)
	if err == nil && size != want {
		return fmt.Errorf("read %d good bytes, want %d", size, want)
	}
	return err
}

var filler = sync.OnceValue(func() []byte { return content("filler", 101<<20) })

func valueOf(key string, column, size int) []byte {
	return filler()[(crc32.ChecksumIEEE([]byte(key))+uint32(column)*5000)%(16<<20):][:size]
}

func TestMemoryIsBounded(t *testing.T) {
	const callers, batch, rowSize = 16, 500, 4000
	s := serve(t, "--data", t.TempDir(), "--memory", fmt.Sprintf("%dMiB", *memoryMiB))

	table := s.create("long")
	batches := *loadTimes**memoryMiB<<20/(callers*batch*rowSize) + 1
	rows := callers * batches * batch
	// Two cells lie in table files and one in a value file.
	together(t, callers, func(caller int) error {
		for b := range batches {
			keys, mutations := make([]string, batch), make([]*bigtable.Mutation, batch)
			for i := range keys {
				keys[i] = fmt.Sprintf("%016x", uint64((caller*batches+b)*batch+i)*0x9e3779b97f4a7c15)
				mutations[i] = bigtable.NewMutation()
				for column, size := range []int{1000, 1000, 2000} {
					mutations[i].Set(family, strconv.Itoa(column), 0, valueOf(keys[i], column, size))
				}
			}
			if err := apply(t.Context(), table, keys, mutations); err != nil {
				return err
			}
		}
		return nil
	})
	s.checkPeak(fmt.Sprintf("loading %d MiB", rows*rowSize>>20))

	must(t, scan(t, table, bigtable.InfiniteRange(""), rows*rowSize, 10_000))
	s.checkPeak("scanning it slowly")

	together(t, 64, func(caller int) error {
		return scan(t, table, bigtable.InfiniteRange(fmt.Sprintf("%02x", 3*caller)), 1000*rowSize, 500, bigtable.LimitRows(1000))
	})
	s.checkPeak("64 slow scans at once")

	const cellSize = 1 << 20
	const cells = 250 // so many that they lie in some dozen files
	table = s.create("wide")
	together(t, cells, func(column int) error {
		return table.Apply(t.Context(), "row", setCell(strconv.Itoa(column), valueOf("row", column, cellSize)))
	})
	s.checkPeak(fmt.Sprintf("%d writes of 1 MiB at once", cells))
	together(t, 2, func(int) error { return scan(t, table, bigtable.SingleRow("row"), cells*cellSize, 1) })
	s.checkPeak(fmt.Sprintf("two reads of a %d MiB row", cells))

	largest := min(*memoryMiB<<20/16-1000, 100<<20)
	table = s.create("large")
	together(t, 8, func(caller int) error {
		key := strconv.Itoa(caller)
		return table.Apply(t.Context(), key, setCell("0", valueOf(key, 0, largest)))
	})
	s.checkPeak("8 writes of the largest cell at once")
	together(t, 8, func(caller int) error { return scan(t, table, bigtable.SingleRow(strconv.Itoa(caller)), largest, 1) })
	s.checkPeak("8 reads of those cells at once")
}
