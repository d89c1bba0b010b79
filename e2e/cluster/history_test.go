package cluster

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/stele/stele/internal/seeded"
)

var (
	errLost  = errors.New("an acknowledged write is lost")
	errTwice = errors.New("a write was applied twice")
	errOrder = errors.New("the history is not linearizable")
)

var (
	began      = time.Now()
	lastSerial atomic.Int64
)

// serial gives a positive number that no other write has.
func serial() int64 { return lastSerial.Add(1) }

func now() time.Duration { return time.Since(began) }

// never is the end of a write whose outcome is unknown: it may take effect at any later time.
const never time.Duration = math.MaxInt64

type verb string

const (
	get  verb = "get"
	set  verb = "set"
	swap verb = "swap"
	add  verb = "add"
)

// call is one call on one register or ledger.
type call struct {
	verb verb
	// value is the serial that a write carries, and old is what a swap expects.
	value, old int64
	// result is what a get saw, a ledger's length after an add, or 1 if a swap matched.
	result     int64
	start, end time.Duration
	via        string
}

func (c call) String() string {
	end := "unknown"
	if c.end != never {
		end = c.end.String()
	}
	return fmt.Sprintf("%v to %s via %s: %s %d (old %d) gave %d", c.start, end, c.via, c.verb, c.value, c.old, c.result)
}

type history struct {
	mu    sync.Mutex
	calls []call
}

// record notes a call that has just ended after being sent so many times. Each
// sending but the last, and the last if it failed, may or may not take effect.
func (h *history) record(c call, sendings int, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if c.end = now(); err == nil {
		h.calls = append(h.calls, c)
		sendings--
	}
	for c.end, c.result = never, 0; c.verb != get && sendings > 0; sendings-- {
		h.calls = append(h.calls, c)
	}
}

// register is the model of a value that starts as 0, and that no two calls set alike.
// It knows the whole history, so that many overlapping writes do not make the search exponential.
type register struct {
	// witnesses counts, for each value, the gets and the matching swaps that saw it.
	witnesses map[int64]int
	// writes counts the sendings of each value.
	writes map[int64]int
	// unknown has the writes of unknown outcome. Nothing shows that one took effect but
	// a call that sees it, so it is applied only then.
	unknown []call
}

type registerState struct {
	value     int64
	witnessed int
	// applied has a byte for each unknown write.
	applied string
}

// checkRegister checks gets, sets and swaps.
func checkRegister(calls []call) error {
	r := register{witnesses: map[int64]int{}, writes: map[int64]int{}}
	for _, c := range calls {
		if value, ok := c.saw(); ok {
			r.witnesses[value]++
		}
		r.writes[c.value]++
	}
	var known []call
	for _, c := range calls {
		if c.end != never {
			known = append(known, c)
		} else if c.verb == swap && r.witnesses[c.value] > 0 {
			c.result = 1
			r.witnesses[c.old]++
			known = append(known, c)
		} else {
			r.unknown = append(r.unknown, c)
		}
	}
	return linearize(known, registerState{applied: strings.Repeat("-", len(r.unknown))}, r.step)
}

// saw tells what the register held when the call took effect.
func (c call) saw() (value int64, ok bool) {
	if c.verb == get {
		return c.result, true
	}
	return c.old, c.verb == swap && c.result == 1
}

// step gives the states that may follow.
func (r register) step(s registerState, c call) (next []registerState) {
	if fits(s.value, c) {
		return r.apply(s, c)
	}
	tried := map[int64]bool{}
	for i, write := range r.unknown {
		// Values that nobody saw are all alike.
		kind := write.value * int64(min(r.witnesses[write.value], 1))
		if s.applied[i] == '+' || write.start > c.end || tried[kind] || !fits(write.value, c) || write.verb == swap && write.old != s.value {
			continue
		}
		tried[kind] = true
		for _, after := range r.change(s, write.value) {
			after.applied = s.applied[:i] + "+" + s.applied[i+1:]
			next = append(next, r.apply(after, c)...)
		}
	}
	return next
}

func fits(value int64, c call) bool {
	if saw, ok := c.saw(); ok {
		return saw == value
	}
	return c.verb == set || c.old != value
}

func (r register) apply(s registerState, c call) []registerState {
	_, saw := c.saw()
	if saw {
		s.witnessed++
	}
	if c.verb == set || c.verb == swap && saw {
		return r.change(s, c.value)
	}
	return []registerState{s}
}

// change refuses to end a value that cannot come back before all its witnesses have had their turn.
func (r register) change(s registerState, value int64) []registerState {
	if r.writes[s.value] == 1 && s.value != 0 && s.witnessed < r.witnesses[s.value] {
		return nil
	}
	return []registerState{{value: value, applied: s.applied}}
}

// checkLedger checks adds to a list and gets of its length. The final entries tell
// whether, and where, each add of unknown outcome took effect.
func checkLedger(calls []call, entries []int64) error {
	lengthAfter := map[int64]int64{}
	for i, entry := range entries {
		if lengthAfter[entry] != 0 {
			return fmt.Errorf("%w: %d", errTwice, entry)
		}
		lengthAfter[entry] = int64(i + 1)
	}
	var known []call
	for _, c := range calls {
		switch length := lengthAfter[c.value]; {
		case c.verb == add && length == 0 && c.end != never:
			return fmt.Errorf("%w: %v", errLost, c)
		case c.verb == add && length == 0:
			continue
		case c.verb == add && c.end == never:
			c.result = length
		}
		known = append(known, c)
	}
	return linearize(known, 0, func(length int64, c call) []int64 {
		if c.verb == get && c.result == length || c.verb == add && c.result == length+1 && c.result == lengthAfter[c.value] {
			return []int64{c.result}
		}
		return nil
	})
}

func linearize[State comparable](calls []call, initial State, step func(State, call) []State) error {
	model := porcupine.NondeterministicModel{
		Init: func() []any { return []any{initial} },
		Step: func(state, input, _ any) (next []any) {
			for _, s := range step(state.(State), input.(call)) {
				next = append(next, s)
			}
			return next
		},
	}
	var operations []porcupine.Operation
	for _, c := range calls {
		operations = append(operations, porcupine.Operation{Input: c, Call: int64(c.start), Return: int64(c.end)})
	}
	result, info := porcupine.CheckOperationsVerbose(model.ToModel(), operations, time.Minute)
	switch result {
	case porcupine.Ok:
		return nil
	case porcupine.Unknown:
		return fmt.Errorf("%d calls are too many to check", len(calls))
	}
	var longest []int
	for _, order := range info.PartialLinearizations()[0] {
		if len(order) > len(longest) {
			longest = order
		}
	}
	var report strings.Builder
	for _, i := range longest[max(0, len(longest)-5):] {
		fmt.Fprintf(&report, "\n  fits:  %v", calls[i])
	}
	shown := 0
	for i, c := range calls {
		if shown < 5 && !slices.Contains(longest, i) {
			fmt.Fprintf(&report, "\n  stuck: %v", c)
			shown++
		}
	}
	return fmt.Errorf("%w:%s", errOrder, &report)
}

func TestTheCheckersTellRightFromWrong(t *testing.T) {
	// inTurn gives the calls times that do not overlap.
	inTurn := func(calls ...call) []call {
		for i := range calls {
			calls[i].start = time.Duration(2 * i)
			calls[i].end = max(calls[i].end, calls[i].start+1)
		}
		return calls
	}
	set1, set2, maybe2 := call{verb: set, value: 1}, call{verb: set, value: 2}, call{verb: set, value: 2, end: never}
	get1, get2, missed := call{verb: get, result: 1}, call{verb: get, result: 2}, call{verb: swap, old: 1, value: 9}
	add7, add8, maybe8 := call{verb: add, value: 7, result: 1}, call{verb: add, value: 8, result: 2}, call{verb: add, value: 8, end: never}
	for name, c := range map[string]struct{ got, want error }{
		"stale get":                {checkRegister(inTurn(set1, set2, get1)), errOrder},
		"late set":                 {checkRegister(inTurn(maybe2, set1, get1, get2)), nil},
		"set that comes and goes":  {checkRegister(inTurn(set1, maybe2, get2, get1)), errOrder},
		"stale swap":               {checkRegister(inTurn(set1, missed)), errOrder},
		"swap after an unseen set": {checkRegister(inTurn(set1, maybe2, missed)), nil},
		"swap before it":           {checkRegister(inTurn(set1, missed, maybe2)), errOrder},
		"unseen set undone":        {checkRegister(inTurn(set1, maybe2, missed, get1)), errOrder},
		"set that is sent twice":   {checkRegister(inTurn(maybe2, set2, set1, get1, get2)), nil},
		"lost add":                 {checkLedger(inTurn(add7, add8), []int64{7}), errLost},
		"double add":               {checkLedger(inTurn(add7, maybe8), []int64{7, 8, 8}), errTwice},
		"add that failed":          {checkLedger(inTurn(add7, maybe8, get1), []int64{7}), nil},
		"add that took effect":     {checkLedger(inTurn(add7, maybe8, get1, get2), []int64{7, 8}), nil},
		"add seen, then gone":      {checkLedger(inTurn(add7, maybe8, get2), []int64{7}), errOrder},
		"stale length":             {checkLedger(inTurn(add7, add8, get1), []int64{7, 8}), errOrder},
	} {
		if !errors.Is(c.got, c.want) {
			t.Errorf("%s: got %v, want %v", name, c.got, c.want)
		}
	}
}

// A real register is called by many at once, and some outcomes are withheld.
func TestTheRegisterCheckerPassesWhatARegisterDoes(t *testing.T) {
	seeded.Run(t, 50, func(t *testing.T, random *rand.Rand) {
		var calls []call
		var value, seen int64
		for moment := range int64(300) {
			c := call{verb: seeded.Pick(random, get, set, swap), value: moment + 1, old: seen}
			c.start, c.end = time.Duration(moment-random.Int64N(10)), time.Duration(moment+random.Int64N(10))
			unknown := c.verb != get && random.IntN(8) == 0
			switch {
			case unknown && random.IntN(2) == 0:
			case c.verb == get:
				c.value, c.result, seen = 0, value, value
			case c.verb == set:
				value = c.value
			case value == c.old:
				value, c.result = c.value, 1
			}
			if unknown {
				c.end, c.result = never, 0
			}
			calls = append(calls, c)
		}
		must(t, checkRegister(calls))
	})
}
