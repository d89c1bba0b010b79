// Package seeded runs a random test once for each of a series of seeds.
package seeded

import (
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"strings"
	"testing"
)

// Run runs test for seeds 1 to count. It stops at the first failure and prints
// the command that replays it.
func Run(t *testing.T, count int, test func(t *testing.T, rng *rand.Rand)) {
	t.Helper()
	for seed := 1; seed <= count && !t.Failed(); seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			returned := false
			defer func() {
				// Unlike the test's log, this is also printed after a panic.
				if info, ok := debug.ReadBuildInfo(); ok && (t.Failed() || !returned) {
					fmt.Printf("replay: go test %s -run '^%s$'\n", strings.TrimSuffix(info.Path, ".test"), t.Name())
				}
			}()
			test(t, rand.New(rand.NewPCG(uint64(seed), 0)))
			returned = true
		})
	}
}

// Key returns up to maxSize bytes from a small alphabet, so that keys often repeat
// and share prefixes. The alphabet has both extremes.
func Key(rng *rand.Rand, maxSize int) []byte {
	const alphabet = "\x00ab\xff"
	key := make([]byte, rng.IntN(maxSize+1))
	for i := range key {
		key[i] = alphabet[rng.IntN(len(alphabet))]
	}
	return key
}

// Bytes returns size bytes that do not compress.
func Bytes(rng *rand.Rand, size int) []byte {
	b := make([]byte, size)
	for i := range b {
		b[i] = byte(rng.Uint32())
	}
	return b
}

// Pick returns one of from.
func Pick[T any](rng *rand.Rand, from ...T) T { return from[rng.IntN(len(from))] }
