package fuzz

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stele/stele/internal/lsmtest"
	"github.com/stele/stele/internal/vfs/simdisk"
)

// FuzzOperations reads its input as calls on the engine, crashes and disk faults,
// and checks every answer against the model.
func FuzzOperations(f *testing.F) {
	for seed := range byte(8) {
		input := make([]byte, 2000)
		_, _ = rand.NewChaCha8([32]byte{seed}).Read(input) // never fails
		f.Add(input)
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		script := lsmtest.Script(slices.Clone(input[:min(len(input), 1<<14)]))
		p := lsmtest.NewPlayer(t, &script, lsmtest.Config{Disk: simdisk.New(1)})
		for len(script) > 0 {
			p.Play(1)
		}
		p.Finish()
	})
}
