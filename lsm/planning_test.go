package lsm

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/seeded"
)

func TestABatchWaitsForItsWorstTree(t *testing.T) {
	db, err := Open("", Options{InMemory: true})
	if err != nil {
		t.Fatal(err)
	}
	trees, err := db.CreateTrees(TreeSpec{Name: "slowed"}, TreeSpec{Name: "stopped"})
	if err != nil {
		t.Fatal(err)
	}
	trees[0].runCount.Store(slowRuns + 1)
	trees[1].runCount.Store(stopRuns)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := db.admit(ctx, &pending{trees: trees}); !errors.Is(err, context.Canceled) {
		t.Errorf("the batch did not wait: %v", err)
	}
	if err := db.Close(); err != nil {
		t.Error(err)
	}
}

func TestTheOldestSnapshotIsTracked(t *testing.T) {
	seeded.Run(t, 20, func(t *testing.T, rng *rand.Rand) {
		var db DB
		var open []*Snapshot
		for range 200 {
			db.visible.Add(rng.Uint64N(2))
			if i := rng.IntN(len(open) + 1); i == len(open) || rng.IntN(3) == 0 {
				open = append(open, db.NewSnapshot())
			} else {
				_ = open[i].Close() // it cannot fail
				open = slices.Delete(open, i, i+1)
			}
			want := base.MaxVersion
			if len(open) > 0 {
				want = open[0].version
			}
			if rng.IntN(2) == 0 && db.snapshots.oldest() != want {
				t.Fatalf("got %d, want %d", db.snapshots.oldest(), want)
			}
		}
	})
}
