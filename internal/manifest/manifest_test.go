package manifest

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/stele/stele/internal/oplog"
	"github.com/stele/stele/internal/vfs/simdisk"
	"github.com/stele/stele/wal"
)

// Opening reads the whole file, so a bound on its size bounds the time too.
func TestChurnKeepsTheFileSmallAndItsRewritesRare(t *testing.T) {
	for _, trees := range []int{1, 3000} {
		disk, rng := simdisk.New(1), rand.New(rand.NewPCG(1, 0))
		rewrites := 0
		disk.SetHook(func(op simdisk.Op) error {
			if op.Call == "Rename" {
				rewrites++
			}
			return nil
		})
		want := &State{}
		local := NewLocal(disk, "/", want)
		defer local.Close()
		var edited, largest int64
		for i := range 20_000 {
			id := i
			if i >= trees {
				id = rng.IntN(trees)
			}
			edit := &Edit{
				Progress: Progress{NextTree: oplog.TreeID(trees), Log: &wal.Start{Position: wal.Position(i)}},
				Put:      []*Tree{{ID: oplog.TreeID(id), Name: fmt.Sprint(id), Settings: fmt.Appendf(nil, "%0150d", i)}},
			}
			if err := local.Commit(edit); err != nil {
				t.Fatal(err)
			}
			want.Apply(edit)
			edited, largest = edited+encodedSize(edit)+wal.HeaderSize, max(largest, local.Size())
		}
		live := encodedSize(want.Snapshot())
		limit := max(3*live, minRollover)
		// The extra rewrites are those while the trees are being added.
		if largest > limit+2000 || int64(rewrites) > edited/(limit-live)+4 || disk.Used() > largest+2*headroom {
			t.Errorf("%d bytes of edits to a state of %d: %d rewrites, and up to %d bytes", edited, live, rewrites, largest)
		}
		if got, err := Load(disk.PowerCut(), "/"); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("the state of %d trees differs: %v", trees, err)
		}
	}
}

func encodedSize(e *Edit) int64 {
	data, _ := json.Marshal(e) // Commit would have failed too
	return int64(len(data))
}
