package span

import (
	"strings"
	"time"
)

// Interval is a SQL interval.
type Interval struct{ Months, Days, Micros int64 }

// Plus returns i + times*j. It reports false if a field grows beyond some thousand years.
func (i Interval) Plus(j Interval, times int64) (Interval, bool) {
	ok := true
	field := func(a, b, most int64) int64 {
		product, _ := IntOf(b).Mul(IntOf(times))
		ok = ok && product.Plus(a).abs().Less(IntOf(most))
		return a + b*times
	}
	sum := Interval{field(i.Months, j.Months, 1<<17), field(i.Days, j.Days, 1<<22), field(i.Micros, j.Micros, 1<<58)}
	return sum, ok
}

// Add returns the Map that adds the interval to a wall-clock time.
func (i Interval) Add() Map {
	length, _ := IntOf(i.Days*(Day/Microsecond) + i.Micros).Mul(IntOf(Microsecond))
	return func(r Range) (Range, bool) {
		lo, loOK := r.Lo.Time()
		hi, hiOK := r.Hi.Time()
		if !loOK || !hiOK {
			return r, false
		}
		if i.Months != 0 {
			// The last few days of a month can all land on one day, where their times of day interleave.
			severalDays := lo.YearDay() != hi.YearDay() || lo.Year() != hi.Year()
			move := func(t time.Time, timeIfLast int64) Value {
				last := lastDay(t, int(i.Months))
				if t.Day() >= last.Day() && severalDays {
					return At(last).Step(timeIfLast)
				}
				return At(time.Date(last.Year(), last.Month(), min(t.Day(), last.Day()), t.Hour(), t.Minute(), t.Second(), t.Nanosecond(), time.UTC))
			}
			r = Range{move(lo, 0), move(hi, Day-1)}
		}
		r.Lo.N, _ = r.Lo.N.Add(length)
		r.Hi.N, _ = r.Hi.N.Add(length)
		return r, true
	}
}

// ParseInterval reads text such as '1 day 2 hours'. Known is false for a form whose length
// depends on the version of DuckDB, such as a fraction of a month.
func ParseInterval(text string) (sum Interval, known, valid bool) {
	s := scanner{strings.TrimPrefix(strings.Trim(text, spaces), "@")}
	known = true
	for s.skipSpaces(); s.rest != ""; s.skipSpaces() {
		if s.word("ago") {
			sum, _ = Interval{}.Plus(sum, -1)
			return sum, known, valid && s.rest == ""
		}
		sign := int64(1)
		if s.take("-") {
			sign = -1
		}
		before := s
		count, digits := s.number(18)
		if strings.HasPrefix(s.rest, ":") {
			nanos, ok := before.clock(1e6)
			sum.Micros += sign * (nanos / Microsecond)
			return sum, known && ok && before.rest == "", true
		}
		fraction := s.fraction()
		s.skipSpaces()
		name := s.rest[:len(s.rest)-len(strings.TrimLeftFunc(s.rest, func(r rune) bool { return 'a' <= r|0x20 && r|0x20 <= 'z' }))]
		if s.rest = s.rest[len(name):]; name == "" && s.rest == "" {
			name = "second"
		}
		unit, _ := UnitNamed(name)
		if digits == 0 || unit.Length == 0 && unit.Months == 0 {
			return sum, false, false
		}
		var fits bool
		sum, fits = sum.Plus(unit.Interval(), sign*count)
		known, valid = known && fits && fraction == 0, true
	}
	return sum, known, valid
}

// Interval returns one of the unit.
func (u Unit) Interval() Interval {
	return Interval{Months: int64(u.Months), Days: u.Length / Day, Micros: u.Length % Day / Microsecond}
}
