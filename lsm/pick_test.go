package lsm

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/internal/seeded"
)

// parseSpan reads "a-f"; either bound may be empty.
func parseSpan(text string) base.Span {
	lower, upper, _ := strings.Cut(text, "-")
	return base.Span{Lower: []byte(lower), Upper: []byte(upper)}
}

// parseRun reads a size in MiB and then traits, such as "10,hides=4,busy".
func parseRun(text string) runStats {
	mebibytes := func(number string) int64 {
		n, err := strconv.ParseFloat(number, 64)
		if err != nil {
			panic(err)
		}
		return int64(n * (1 << 20))
	}
	fields := strings.Split(text, ",")
	r := runStats{size: mebibytes(fields[0]), tableSize: mebibytes(fields[0])}
	amounts := map[string]*int64{"tables": &r.tableSize, "hides": &r.hides, "garbage": &r.garbage, "dead": &r.deadValues}
	for _, field := range fields[1:] {
		switch name, value, _ := strings.Cut(field, "="); name {
		case "busy":
			r.busy = true
		case "stale":
			r.stale = true
		case "moves":
			r.movable, r.span = true, parseSpan(value)
		default:
			*amounts[name] = mebibytes(value)
		}
	}
	return r
}

// Runs are newest first, and those in brackets are to be merged.
func TestPick(t *testing.T) {
	for why, script := range map[string]string{
		"one run is left alone":                "100",
		"a tier waits until it is full":        "1 1 1 100",
		"a full tier is merged":                "[1 1 1 1] 100",
		"but not with the tier below":          "[1 1 1 1] 8 100",
		"a lower tier is merged too":           "0.1 [4 4 4 4] 1000",
		"tiny runs are all alike":              "[0.001 0.01 0.05 0.1] 100",
		"a busy run parts a tier":              "1 1 1,busy 1 1 100",
		"a busy base stops no tier":            "[1 1 1 1] 2,busy",
		"heavy tiers are folded":               "[5 15 40 100]",
		"deletes of much are folded":           "[1,hides=60 100]",
		"deletes of little wait":               "1,hides=5 100",
		"a base of garbage is rewritten":       "[100,garbage=50]",
		"a fold leaves out what is busy":       "1 1,busy [1,hides=60 100]",
		"large values make a fold cheap":       "[10,tables=0.1,hides=20 100,tables=1]",
		"dead large values are collected":      "[1 100,dead=20]",
		"a stale file meets the expiry filter": "[1 100,stale]",
		"runs side by side are joined":         "[10,moves=m-p 100,moves=a-m]",
		"runs that overlap are not":            "10,moves=k-p 100,moves=a-m",
		"very many unlike runs are merged":     "[0.1 0.3 1 3] 9 27 81 243 729 2187 6561 99999",
		"reads pay for a fold":                 "reads: [1 100]",
		"but not of a single run":              "reads: 100",
		"nor of some of the runs":              "reads: 1,busy 1 100",
	} {
		want, readsPay := strings.CutPrefix(script, "reads: ")
		fields := strings.Fields(strings.NewReplacer("[", "", "]", "").Replace(want))
		var runs []runStats
		for _, field := range fields {
			runs = append(runs, parseRun(field))
		}
		if from, to := pick(runs, readsPay); from < to {
			fields[from] = "[" + fields[from]
			fields[to-1] += "]"
		}
		if got := strings.Join(fields, " "); got != want {
			t.Errorf("%s:\n got %s\nwant %s", why, got, want)
		}
	}
}

// A stall with nothing to run would never end.
func TestPickTakesNoBusyRunAndFindsWorkWheneverWritersAreSlowed(t *testing.T) {
	seeded.Run(t, 5, func(t *testing.T, rng *rand.Rand) {
		for range 2000 {
			runs, someBusy := make([]runStats, rng.IntN(stopRuns+3)), rng.IntN(2) == 0
			for i := range runs {
				size := int64(1) << rng.IntN(10+i)
				runs[i] = runStats{size: size, tableSize: size >> rng.IntN(8), hides: size >> rng.IntN(40), busy: someBusy && rng.IntN(4) == 0}
			}
			from, to := pick(runs, false)
			if slices.ContainsFunc(runs[from:to], func(r runStats) bool { return r.busy }) || !someBusy && len(runs) > slowRuns && to-from < 2 {
				t.Fatalf("picked [%d, %d) of %+v", from, to, runs)
			}
		}
	})
}

// Runs are parted by "|", and a slice with "!" may not be moved.
func TestPlanStep(t *testing.T) {
	for _, c := range []struct{ why, runs, span, want string }{
		{"nothing is in the span", "a-c | c-e", "x-", ""},
		{"slices side by side move", "c-e | a-c f-h", "-", "move a-c, move c-e, move f-h"},
		{"slices that overlap are rewritten", "b-d | a-c", "-", "rewrite -"},
		{"a rewrite starts after the moves", "a-b d-f | e-g", "-", "move a-b, rewrite b-"},
		{"and ends at the next", "a-c x-z | b-d", "-", "rewrite -x"},
		{"a long slice holds all that it spans", "b-c e-f | a-k m-n", "-", "rewrite -m"},
		{"equal starts overlap", "a-b | a-c", "-", "rewrite -"},
		{"a slice that must change is rewritten", "a-b c-d! e-f", "-", "move a-b, rewrite b-e"},
		{"so is one that the span cuts", "a-c d-e", "b-", "rewrite b-d"},
		{"at either end", "a-c d-f", "-e", "move a-c, rewrite c-e"},
	} {
		var runs []*run
		for text := range strings.SplitSeq(c.runs, "|") {
			state := &manifest.Run{}
			for field := range strings.FieldsSeq(text) {
				bounds, pinned := strings.CutSuffix(field, "!")
				state.Slices = append(state.Slices, manifest.Slice{Span: parseSpan(bounds), Table: &manifest.Table{}, Share: 1})
				if pinned {
					state.Slices[len(state.Slices)-1].Share = 0.5
				}
			}
			runs = append(runs, newRun(state, func(*manifest.Table) *tableFile { return nil }))
		}
		plan := planStep(runs, parseSpan(c.span), func(s *slice) bool { return !s.isTrimmed() })
		var steps []string
		for _, s := range plan.moves {
			steps = append(steps, fmt.Sprintf("move %s-%s", s.Lower, s.Upper))
		}
		if plan.hasRewrite {
			steps = append(steps, fmt.Sprintf("rewrite %s-%s", plan.rewrite.Lower, plan.rewrite.Upper))
		}
		if got := strings.Join(steps, ", "); got != c.want {
			t.Errorf("%s: got %q, want %q", c.why, got, c.want)
		}
	}
}
