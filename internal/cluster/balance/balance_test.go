package balance

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stele/stele/internal/scripted"
	"github.com/stele/stele/internal/seeded"
)

type world struct {
	servers []string
	groups  []Group[string]
}

func (w *world) add(family, server string, size int64, fixed bool) {
	born := len(w.groups)
	w.groups = append(w.groups, Group[string]{fmt.Sprint(family, born), family, server, size, int64(born), fixed})
}

// step carries out one plan.
func (w *world) step() []Move[string] {
	moves, targets := Plan(w.servers, w.groups), map[string]string{}
	for _, m := range moves {
		targets[m.Group] = m.To
	}
	for i, g := range w.groups {
		if to, moved := targets[g.Name]; moved {
			w.groups[i].Server = to
		}
	}
	return moves
}

// census counts each server's groups by family.
func (w *world) census() map[string]map[string]int {
	counts := map[string]map[string]int{}
	for _, server := range w.servers {
		counts[server] = map[string]int{}
	}
	for _, g := range w.groups {
		if counts[g.Server] != nil {
			counts[g.Server][g.Family]++
		}
	}
	return counts
}

// A script has "servers NAME...", "add COUNT FAMILY SERVER GIB [fixed]" and "plan".
func TestScripts(t *testing.T) {
	scripted.Run(t, func() func([]string) []string {
		var w world
		return func(words []string) (answer []string) {
			switch words[0] {
			case "servers":
				w.servers = words[1:]
			case "add":
				count, _ := strconv.Atoi(words[1])
				size, _ := strconv.ParseInt(words[4], 10, 64)
				for range count {
					w.add(words[2], words[3], size<<30, len(words) > 5)
				}
			case "plan":
				answer = append(answer, fmt.Sprintf("%d moves", len(w.step())))
				census := w.census()
				for _, server := range w.servers {
					line, size := []string{server + ":"}, int64(0)
					for _, family := range slices.Sorted(maps.Keys(census[server])) {
						line = append(line, fmt.Sprint(census[server][family], " ", family, ","))
					}
					for _, g := range w.groups {
						if g.Server == server {
							size += g.Size
						}
					}
					answer = append(answer, fmt.Sprint(strings.Join(line, " "), " ", size>>30, " GiB"))
				}
			default:
				t.Fatalf("unknown command %q", words[0])
			}
			return answer
		}
	})
}

func TestPlansSettleEvenly(t *testing.T) {
	seeded.Run(t, 300, func(t *testing.T, rng *rand.Rand) {
		var w world
		for i := range 1 + rng.IntN(8) {
			w.servers = append(w.servers, fmt.Sprint("s", i))
		}
		homes := append([]string{"dead"}, w.servers[:1+rng.IntN(len(w.servers))]...)
		families := 1 + rng.IntN(20)
		for range rng.IntN(200) {
			w.add(fmt.Sprint("f", rng.IntN(families), "/"), seeded.Pick(rng, homes...), rng.Int64N(1<<rng.IntN(38)), false)
		}
		rounds := 0
		for ; len(w.step()) > 0; rounds++ {
			if rounds > 3 {
				t.Fatal("the plans do not settle")
			}
		}
		census, totals, housed := w.census(), []int{}, 0
		for _, server := range w.servers {
			total := 0
			for family, count := range census[server] {
				total += count
				for _, other := range w.servers {
					if least := census[other][family]; count > least+1+least/10 {
						t.Errorf("%s has %d of %s, and %s has %d", server, count, family, other, least)
					}
				}
			}
			totals, housed = append(totals, total), housed+total
		}
		if least := slices.Min(totals); housed != len(w.groups) || slices.Max(totals) > least+1+least/10 {
			t.Errorf("%d groups lie as %v", len(w.groups), totals)
		}
	})
}

func TestHundredServersAndHundredThousandGroups(t *testing.T) {
	var w world
	for i := range 100 {
		w.servers = append(w.servers, fmt.Sprint("s", i))
	}
	for i := range 100_000 {
		w.add(fmt.Sprint("table", i/1000, "/"), w.servers[i%100], 1<<30, false)
	}
	w.servers = w.servers[1:]
	if moves := w.step(); len(moves) != 1000 {
		t.Errorf("%d moves for the 1000 groups of a dead server", len(moves))
	}
}
