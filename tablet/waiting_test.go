package tablet_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/internal/vfs/simdisk"
)

// holdRow starts a conditional write to the row "r" that stays in its sync until release.
func (w *world) holdRow(clients *sync.WaitGroup) (release func()) {
	released := make(chan struct{})
	w.disk.SetHook(func(op simdisk.Op) error {
		if op.Class == simdisk.Sync {
			<-released
		}
		return nil
	})
	clients.Go(func() {
		set := setCell("g", "held", 0, nil)
		if _, err := try(w, w.CheckAndMutateRow, wholeTable+`row_key: "r" true_mutations {%v} false_mutations {%[1]v}`, set); err != nil {
			w.t.Error(err)
		}
	})
	synctest.Wait()
	return func() { close(released) }
}

func (w *world) appendTo(ctx context.Context, text string) (size int, err error) {
	resp, err := w.ReadModifyWriteRow(ctx, &pb.ReadModifyWriteRowRequest{TableName: table, RowKey: []byte("r"), Rules: []*pb.ReadModifyWriteRule{
		{FamilyName: "f", ColumnQualifier: []byte("q"), Rule: &pb.ReadModifyWriteRule_AppendValue{AppendValue: []byte(text)}},
	}})
	if err != nil {
		return 0, err
	}
	return len(flatten(resp.GetRow())[0].value), nil
}

func TestWaitForARowEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.createTable("")
		var clients sync.WaitGroup
		release := w.holdRow(&clients)

		start := func(timeout time.Duration, want codes.Code, call func(context.Context) error) {
			clients.Go(func() {
				ctx, cancel := context.WithTimeout(w.ctx, timeout)
				defer cancel()
				began := time.Now()
				if err := call(ctx); status.Code(err) != want || time.Since(began) > timeout {
					t.Errorf("got %v after %v, want %v within %v", err, time.Since(began), want, timeout)
				}
			})
			synctest.Wait()
		}
		appending := func(text string) func(context.Context) error {
			return func(ctx context.Context) error {
				_, err := w.appendTo(ctx, text)
				return err
			}
		}
		start(2*time.Second, codes.DeadlineExceeded, appending("first in the queue"))
		start(time.Second, codes.DeadlineExceeded, appending("second"))
		start(time.Hour, codes.OK, appending("patient"))
		set := []*pb.Mutation{setCell("f", "other", 0, nil)}
		start(time.Second, codes.DeadlineExceeded, func(ctx context.Context) error {
			_, err := w.MutateRow(ctx, &pb.MutateRowRequest{TableName: table, RowKey: []byte("r"), Mutations: set})
			return err
		})
		start(time.Second, codes.DeadlineExceeded, func(ctx context.Context) error {
			_, err := w.CheckAndMutateRow(ctx, &pb.CheckAndMutateRowRequest{TableName: table, RowKey: []byte("r"), TrueMutations: set})
			return err
		})
		start(time.Second, codes.DeadlineExceeded, func(ctx context.Context) error {
			_, err := w.DropRowRange(ctx, parse[adminpb.DropRowRangeRequest](t, `name: "$T" row_key_prefix: "r"`))
			return err
		})
		time.Sleep(time.Minute)
		release()
		clients.Wait()
		w.wantCells(wholeTable, "r/f:q@1893456000000000=patient r/g:held@0=")
	})
}

func TestQueuedAppendsToALargeCellAreNotAllHeldAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const callers, size = 4, 2 << 20
		w := newWorld(t)
		w.createTable("")
		w.mutate("r", setCell("f", "q", 0, make([]byte, size)))
		var clients sync.WaitGroup
		release := w.holdRow(&clients)
		// Time passes only in syncs, so calls that share one end together.
		w.disk.SetHook(func(op simdisk.Op) error {
			if op.Class == simdisk.Sync {
				time.Sleep(time.Second)
			}
			return nil
		})
		added, ended := make([]int, callers), make([]int64, callers)
		for i := range callers {
			clients.Go(func() {
				n, err := w.appendTo(w.ctx, "x")
				if err != nil {
					t.Error(err)
				}
				added[i], ended[i] = n-size, time.Now().Unix()
			})
		}
		synctest.Wait()
		release()
		clients.Wait()
		slices.Sort(added)
		slices.Sort(ended)
		if !slices.Equal(added, []int{1, 2, 3, 4}) || len(slices.Compact(ended)) != callers {
			t.Errorf("the calls saw %v bytes added, and ended at %v", added, ended)
		}
	})
}
