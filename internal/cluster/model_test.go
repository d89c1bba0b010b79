package cluster

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stele/stele/internal/seeded"
)

// Each group has one writer that counts upwards, and knows what a read may
// return. Meanwhile servers come, leave and crash, groups move, and garbage goes.
func TestCountersSurviveEverything(t *testing.T) {
	t.Parallel()
	seeded.Run(t, 2, func(t *testing.T, rng *rand.Rand) {
		r := newRig(t)
		r.config.Grace = time.Second
		servers := []*server{r.start(), r.start(), r.start()}
		var entry atomic.Pointer[server]
		entry.Store(servers[0])
		const groups = 5
		var writers sync.WaitGroup
		var finished atomic.Bool
		var acknowledged [groups]atomic.Int64
		for g := range groups {
			writers.Go(func() {
				group := fmt.Sprint("g", g)
				for next := int64(1); !finished.Load() && !t.Failed(); next++ {
					if r.call(entry.Load(), group, func(s *server) error { return s.set(group, "n", fmt.Sprint(next)) }) == nil {
						acknowledged[g].Store(next)
					}
					text, err := r.get(entry.Load(), group, "n")
					if got, _ := strconv.ParseInt(text, 10, 64); err == nil && (got < acknowledged[g].Load() || got > next) {
						t.Errorf("%s reads %d after %d was acknowledged", group, got, acknowledged[g].Load())
					}
					time.Sleep(5 * time.Millisecond)
				}
			})
		}
		defer writers.Wait()
		defer finished.Store(true)
		for range 20 {
			for g := range groups {
				before := acknowledged[g].Load()
				r.eventually("every group takes writes", func() bool { return acknowledged[g].Load() > before || t.Failed() })
			}
			i := rng.IntN(len(servers))
			s := servers[i]
			switch action := rng.IntN(6); action {
			case 0:
				r.must(s.Move(r.ctx, fmt.Sprint("g", rng.IntN(groups)), seeded.Pick(rng, servers...).id))
			case 1:
				r.must(s.Gather(r.ctx, func(group string) bool { return strings.HasPrefix(group, "g") }, func() error {
					if here := len(s.engine.Trees()); here != groups {
						return fmt.Errorf("%d trees were gathered", here)
					}
					return nil
				}))
			case 2:
				r.must(s.engine.Flush())
			default:
				servers = append(slices.Delete(servers, i, i+1), r.start())
				entry.Store(servers[0])
				if action == 3 {
					s.HandOver()
					r.must(s.stop())
				}
				s.crash()
			}
		}
	})
}
