package tablet_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"github.com/anishathalye/porcupine"

	"github.com/stele/stele/internal/vfs/simdisk"
)

type registerOp uint8

const (
	opRead registerOp = iota
	opSet
	opSetInBulk
	opIncrement
	opSwap
	opDelete
	opDropRange
	registerOps
)

// registerCall treats one cell as an integer that is 0 when absent.
type registerCall struct {
	op       registerOp
	row      string
	old, arg int64
}

var registers = porcupine.Model{
	Partition: func(history []porcupine.Operation) (parts [][]porcupine.Operation) {
		byRow := map[string][]porcupine.Operation{}
		for _, op := range history {
			row := op.Input.(registerCall).row
			byRow[row] = append(byRow[row], op)
		}
		for _, part := range byRow {
			parts = append(parts, part)
		}
		return parts
	},
	Init: func() any { return int64(0) },
	Step: func(state, input, output any) (bool, any) {
		n, c, result := state.(int64), input.(registerCall), output.(int64)
		switch c.op {
		case opRead:
			return result == n, n
		case opIncrement:
			return result == n+c.arg, n + c.arg
		case opSwap:
			if n == c.old && n != 0 {
				return result == 1, c.arg
			}
			return result == 0, n
		case opDelete, opDropRange:
			return true, int64(0)
		}
		return true, c.arg
	},
}

// The clock stands still, so every write goes to the same cell.
func (w *world) runRegister(c registerCall) (result int64, err error) {
	key, set := []byte(c.row), []*pb.Mutation{setCell("f", "n", -1, int64Bytes(c.arg))}
	switch c.op {
	case opRead:
		var cells []flatCell
		if cells, err = w.cells(w.ctx, &pb.ReadRowsRequest{TableName: table, Rows: &pb.RowSet{RowKeys: [][]byte{key}}}); len(cells) > 0 {
			result = int64Of([]byte(cells[0].value))
		}
	case opSet:
		_, err = w.MutateRow(w.ctx, &pb.MutateRowRequest{TableName: table, RowKey: key, Mutations: set})
	case opSetInBulk:
		// The other rows make tablets split around the registers.
		entries := []*pb.MutateRowsRequest_Entry{{RowKey: key, Mutations: set}}
		for i := range int64(4) {
			entries = append(entries, &pb.MutateRowsRequest_Entry{RowKey: fmt.Appendf(nil, "%d~%d", i, c.arg), Mutations: set})
		}
		_, err = unary(w.MutateRows)(w.ctx, &pb.MutateRowsRequest{TableName: table, Entries: entries})
	case opIncrement:
		var resp *pb.ReadModifyWriteRowResponse
		resp, err = try(w, w.ReadModifyWriteRow, wholeTable+`row_key: %q rules {family_name: "f" column_qualifier: "n" increment_amount: %d}`, key, c.arg)
		if err == nil {
			result = int64Of([]byte(flatten(resp.GetRow())[0].value))
		}
	case opSwap:
		var resp *pb.CheckAndMutateRowResponse
		resp, err = try(w, w.CheckAndMutateRow, wholeTable+`row_key: %q true_mutations {%v}
			predicate_filter {value_range_filter {start_value_closed: %[3]q end_value_closed: %[3]q}}`, key, set[0], int64Bytes(c.old))
		if resp.GetPredicateMatched() {
			result = 1
		}
	case opDelete:
		_, err = try(w, w.MutateRow, wholeTable+`row_key: %q mutations {delete_from_row {}}`, key)
	case opDropRange:
		_, err = try(w, w.DropRowRange, `name: "$T" row_key_prefix: %q`, key)
	}
	return result, err
}

func TestConcurrentCallsAreLinearizable(t *testing.T) {
	eachSeed(t, 4, func(t *testing.T, seed uint64) {
		w := newWorld(t, tiny, background)
		w.createTable("")
		w.disk.SetHook(func(op simdisk.Op) error {
			if op.Class == simdisk.Sync {
				time.Sleep(20 * time.Microsecond) // lets calls overlap on any machine
			}
			return nil
		})
		var clock atomic.Int64
		var clients sync.WaitGroup
		histories := make([][]porcupine.Operation, 6)
		for client := range histories {
			clients.Go(func() {
				random, seen := rand.New(rand.NewPCG(seed, uint64(client))), map[string]int64{}
				for range 200 {
					c := registerCall{op: registerOp(random.IntN(int(registerOps))), row: fmt.Sprint(random.IntN(2)+1, "r"), arg: 1 + random.Int64N(1<<40)}
					if c.old = seen[c.row]; random.IntN(3) == 0 {
						c.op = opIncrement
					}
					start := clock.Add(1)
					result, err := w.runRegister(c)
					if err != nil {
						t.Error(err)
						return
					}
					histories[client] = append(histories[client], porcupine.Operation{ClientId: client, Input: c, Call: start, Output: result, Return: clock.Add(1)})
					if seen[c.row] = c.arg; c.op == opRead || c.op == opIncrement {
						seen[c.row] = result
					}
				}
			})
		}
		clients.Wait()
		if !porcupine.CheckOperations(registers, slices.Concat(histories...)) {
			t.Error("the history is not linearizable")
		}
		if w.tablets(table) < 2 {
			t.Error("no tablet split")
		}
	})
}

func TestHotCounterSharesSyncs(t *testing.T) {
	w := newWorld(t, background)
	w.createTable("")
	const callers, each = 16, 10
	var syncs atomic.Int64
	w.disk.SetHook(func(op simdisk.Op) error {
		if op.Class == simdisk.Sync {
			syncs.Add(1)
			time.Sleep(2 * time.Millisecond)
		}
		return nil
	})
	var clients sync.WaitGroup
	for range callers {
		clients.Go(func() {
			for range each {
				if _, err := w.runRegister(registerCall{op: opIncrement, row: "r", arg: 1}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	clients.Wait()
	if n, err := w.runRegister(registerCall{op: opRead, row: "r"}); n != callers*each || err != nil {
		t.Errorf("the counter is %d, %v", n, err)
	}
	if syncs.Load() > callers*each/2 {
		t.Errorf("%d increments took %d syncs", callers*each, syncs.Load())
	}
}

func TestConcurrentReplaysCountOnce(t *testing.T) {
	w := newWorld(t, tiny, background)
	w.createTable("")
	const tokens = 50
	var clients sync.WaitGroup
	for range 6 {
		clients.Go(func() {
			for i := range tokens {
				_, err := try(w, w.MutateRow, wholeTable+`row_key: "r" mutations {%v} idempotency {token: "token-%04d"}`, addToCell("sum", "n", 0, 1), i)
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	clients.Wait()
	w.wantCells(wholeTable, fmt.Sprintf("r/sum:n@0=%s", int64Bytes(tokens)))
}
