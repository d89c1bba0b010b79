package timeline

import (
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/stele/stele/internal/trace"
)

// The kinds of Advice.
const (
	serialGets  = "serial gets"
	largeOffset = "large offset"
	hotEntity   = "hot entity"
	wideScan    = "wide scan"
)

const (
	minSerialGets = 4
	minOffset     = 500
	// A key is hot once minWaiters calls have waited for it, none more than hotGap after the last.
	minWaiters = 5
	hotGap     = time.Second
	// A scan is wide if it looks at minScanned rows, and wideRatio for each that it returns.
	minScanned, wideRatio = 1000, 100

	streakSlots = 64
	maxFindings = 16
)

// Advice is one wasteful pattern, for one method and target.
type Advice struct {
	Kind, Text string
	// Requests has the id of the latest call that showed it.
	Requests []uint64
}

// advisor looks at each call as it ends, since on a busy server the recent ones span only a moment.
type advisor struct {
	gets, waits [streakSlots]streak
	findings    []finding // oldest first
}

// streak counts the calls of one group or key. Another may take its slot.
type streak struct {
	of, calls uint64
	end       time.Time
}

type finding struct {
	kind    string
	amount  int64
	example Entry
}

func (a *advisor) consider(e *Entry) {
	n := &e.Counts
	if group := e.group(); group != 0 && n[trace.Keys] == 1 {
		// Gets that overlap are parallel already.
		s := &a.gets[group%streakSlots]
		if s.extend(group, e, !e.Start.Before(s.end)) >= minSerialGets {
			a.note(serialGets, int64(s.calls), e)
		}
	}
	if key := e.Contended; key != 0 {
		s := &a.waits[key%streakSlots]
		if s.extend(key, e, e.Start.Sub(s.end) <= hotGap) >= minWaiters {
			a.note(hotEntity, int64(s.calls), e)
		}
	}
	if n[trace.Skipped] >= minOffset {
		a.note(largeOffset, n[trace.Skipped], e)
	} else if n[trace.Scanned] >= max(minScanned, wideRatio*n[trace.Returned]) && listsRows(e.Method) {
		a.note(wideScan, n[trace.Scanned], e)
	}
}

// listsRows leaves out aggregations and plans, whose job is to make little of much.
func listsRows(method string) bool {
	return method == "Datastore.RunQuery" || method == "Bigtable.ReadRows"
}

// group is a hash of the call's transaction or else its trace, or 0.
func (e *Entry) group() uint64 {
	if e.Transaction != 0 {
		return e.Transaction
	}
	return binary.BigEndian.Uint64(e.Parent.Trace[:])*31 + binary.BigEndian.Uint64(e.Parent.Trace[8:])
}

func (s *streak) extend(of uint64, e *Entry, follows bool) uint64 {
	if s.of != of || !follows {
		s.of, s.calls = of, 0
	}
	s.calls++
	s.end = e.Start.Add(e.Duration)
	return s.calls
}

func (a *advisor) note(kind string, amount int64, e *Entry) {
	i := 0
	for i < len(a.findings) && !a.findings[i].isOf(kind, e) {
		i++
	}
	if i %= maxFindings; i < len(a.findings) {
		a.findings = slices.Delete(a.findings, i, i+1)
	}
	a.findings = append(a.findings, finding{kind, amount, *e})
}

func (f *finding) isOf(kind string, e *Entry) bool {
	return f.kind == kind && f.example.Method == e.Method && f.example.Target == e.Target
}

func (a *advisor) examples() (entries []Entry) {
	for i := range a.findings {
		entries = append(entries, a.findings[i].example)
	}
	return entries
}

func (a *advisor) advice(since time.Time) (all []Advice) {
	for _, f := range slices.Backward(a.findings) {
		if f.example.Start.After(since) {
			all = append(all, Advice{f.kind, f.text(), []uint64{f.example.id}})
		}
	}
	return all
}

func (f *finding) text() string {
	e := &f.example
	call := e.Method
	if target := e.Target.String(); target != "" {
		call += " of " + target
	}
	switch f.kind {
	case serialGets:
		return fmt.Sprintf("%s: %d calls of one transaction or trace each read one key, one after another. One call can read them all.", call, f.amount)
	case largeOffset:
		return fmt.Sprintf("%s: a query read %d results only to skip them. Page with a cursor instead of an offset.", call, f.amount)
	case hotEntity:
		return fmt.Sprintf("%s: %d calls in a row waited for the lock of one entity or row. Spread its writes over several keys, or keep transactions on it short.", call, f.amount)
	}
	return fmt.Sprintf("%s: a call looked at %d rows to return %d. A narrower range, another key or a composite index would read fewer.", call, f.amount, e.Counts[trace.Returned])
}
