package span

import (
	"strings"
	"time"
)

// Lengths of time, in the unit of Value.
const (
	Microsecond = int64(time.Microsecond)
	Second      = int64(time.Second)
	Hour        = int64(time.Hour)
	Day         = 24 * Hour
)

// At returns the value of an instant, or of a wall clock that reads as t does in UTC.
func At(t time.Time) Value {
	n, _ := IntOf(t.Unix()).Mul(IntOf(Second))
	return Value{N: n.Plus(int64(t.Nanosecond()))}
}

// Time is the inverse of At. It fails before the year 1, and on years so late that they may stand for infinity.
func (v Value) Time() (time.Time, bool) {
	const first, last = -62135596800, 6e12
	seconds, nanos := v.N.quoRem(IntOf(Second))
	n, fits := seconds.Int64()
	return time.Unix(n, int64(nanos.Lo)).UTC(), fits && first < n && n < last
}

func onTimes(f func(time.Time) (Value, bool)) Map {
	return rising(func(v Value) (Value, bool) {
		if t, ok := v.Time(); ok {
			return f(t)
		}
		return v, false
	})
}

// Finite is the Map that fails on a date that may be infinity.
func Finite(r Range) (Range, bool) {
	_, loOK := r.Lo.Time()
	_, hiOK := r.Hi.Time()
	return r, loOK && hiOK
}

// Infinity returns the Map that leaves an end open where it reaches the stored infinity or its
// negation, and the inverse. Each type has its own number for them, yet they are equal.
func Infinity(stored int64) (m, inverse Map) {
	last, first := IntOf(stored), IntOf(-stored)
	m = func(r Range) (Range, bool) {
		if !first.Less(r.Lo.N) {
			r.Lo = Bottom
		}
		if !r.Hi.N.Less(last) {
			r.Hi = Top
		}
		return r, true
	}
	inverse = func(r Range) (Range, bool) {
		if last.Less(r.Lo.N) {
			r.Lo.N = last
		}
		if r.Hi.N.Less(first) {
			r.Hi.N = first
		}
		return r, true
	}
	return m, inverse
}

// Unit is a part of a date or time, or a unit to truncate it to.
type Unit struct {
	// Length is that of a unit up to a week, and Months that of a longer one. A mere part has neither.
	Length int64
	Months int
	// The part rises from least to most within each period, or forever if there is none.
	part        func(time.Time) int
	period      string
	least, most int64
}

// UnitNamed returns the unit with one of DuckDB's names.
func UnitNamed(name string) (Unit, bool) {
	switch strings.ToLower(name) {
	case "millennium", "millennia", "millenniums", "mil", "mils":
		return Unit{Months: 12000, part: func(t time.Time) int { return (t.Year()-1)/1000 + 1 }}, true
	case "century", "centuries", "cent", "c":
		return Unit{Months: 1200, part: func(t time.Time) int { return (t.Year()-1)/100 + 1 }}, true
	case "decade", "decades", "dec", "decs":
		return Unit{Months: 120, part: func(t time.Time) int { return t.Year() / 10 }}, true
	case "year", "years", "yr", "yrs", "y":
		return Unit{Months: 12, part: time.Time.Year}, true
	case "isoyear":
		return Unit{part: isoYear}, true
	case "yearweek":
		return Unit{part: func(t time.Time) int { return isoYear(t)*100 + isoWeek(t) }}, true
	case "quarter", "quarters":
		return Unit{0, 3, func(t time.Time) int { return int(t.Month()+2) / 3 }, "year", 1, 4}, true
	case "month", "months", "mon", "mons":
		return Unit{0, 1, func(t time.Time) int { return int(t.Month()) }, "year", 1, 12}, true
	case "week", "weeks", "w", "weekofyear":
		return Unit{7 * Day, 0, isoWeek, "isoyear", 1, 53}, true
	case "day", "days", "d", "dayofmonth":
		return Unit{Day, 0, time.Time.Day, "month", 1, 31}, true
	case "dayofyear", "doy":
		return Unit{0, 0, time.Time.YearDay, "year", 1, 366}, true
	case "dayofweek", "dow", "weekday":
		return Unit{0, 0, func(t time.Time) int { return int(t.Weekday()) }, "week from Sunday", 0, 6}, true
	case "isodow":
		return Unit{0, 0, func(t time.Time) int { return int(t.Weekday()+6)%7 + 1 }, "week", 1, 7}, true
	case "hour", "hours", "hr", "hrs", "h":
		return Unit{Hour, 0, time.Time.Hour, "day", 0, 23}, true
	case "minute", "minutes", "min", "mins", "m":
		return Unit{60 * Second, 0, time.Time.Minute, "hour", 0, 59}, true
	case "second", "seconds", "sec", "secs", "s":
		return Unit{Second, 0, time.Time.Second, "minute", 0, 59}, true
	case "millisecond", "milliseconds", "ms", "msec", "msecs", "msecond", "mseconds":
		return Unit{1000 * Microsecond, 0, func(t time.Time) int { return t.Second()*1e3 + t.Nanosecond()/1e6 }, "minute", 0, 60e3 - 1}, true
	case "microsecond", "microseconds", "us", "usec", "usecs", "usecond", "useconds":
		return Unit{Microsecond, 0, func(t time.Time) int { return t.Second()*1e6 + t.Nanosecond()/1e3 }, "minute", 0, 60e6 - 1}, true
	}
	return Unit{}, false
}

func isoYear(t time.Time) int {
	year, _ := t.ISOWeek()
	return year
}

func isoWeek(t time.Time) int {
	_, week := t.ISOWeek()
	return week
}

// Truncate returns the Map to the start of the unit, or nil for a mere part.
func (u Unit) Truncate() Map {
	switch {
	case u.Months > 0:
		return onTimes(func(t time.Time) (Value, bool) {
			months := (t.Year()*12 + int(t.Month()) - 1) / u.Months * u.Months
			return At(time.Date(0, time.Month(months+1), 1, 0, 0, 0, 0, time.UTC)), true
		})
	case u.Length > 0:
		return Bucket(u.Length)
	}
	return nil
}

// Bucket truncates to a multiple of width after Monday 2000-01-03, as time_bucket does.
func Bucket(width int64) Map {
	const origin = 10959 * Day
	return Map(Finite).Then(shift(-origin, -origin)).Then(Snap(IntOf(width), Down)).Then(shift(origin, origin))
}

func shift(lo, hi int64) Map {
	return func(r Range) (Range, bool) { return Range{r.Lo.Step(lo), r.Hi.Step(hi)}, true }
}

// Cyclic reports whether the part starts again in each period.
func (u Unit) Cyclic() bool { return u.period != "" }

// Part returns the Map of date_part.
func (u Unit) Part() Map {
	part := onTimes(func(t time.Time) (Value, bool) { return Number(int64(u.part(t))), true })
	if !u.Cyclic() {
		return part
	}
	name, fromSunday := strings.CutSuffix(u.period, " from Sunday")
	enclosing, _ := UnitNamed(name)
	period := enclosing.Truncate()
	if period == nil {
		period = enclosing.Part()
	} else if fromSunday {
		period = shift(Day, Day).Then(period)
	}
	return func(r Range) (Range, bool) {
		if periods, ok := period(r); !ok || !periods.IsPoint() {
			return between(u.least, u.most), ok
		}
		return part(r)
	}
}

// TimeOfDay is the Map from a timestamp to its time.
func TimeOfDay(r Range) (Range, bool) {
	if _, ok := Finite(r); !ok {
		return r, false
	}
	day := r.Lo.N.Div(IntOf(Day), Down)
	if day != r.Hi.N.Div(IntOf(Day), Down) {
		return between(0, Day-1), true
	}
	midnight, _ := day.Mul(IntOf(Day))
	r.Lo.N, _ = r.Lo.N.Sub(midnight)
	r.Hi.N, _ = r.Hi.N.Sub(midnight)
	return r, true
}

// Epoch is the Map to seconds since 1970, as a double. How a fraction of a second is rounded depends on the type.
func Epoch(r Range) (Range, bool) {
	lo, loOK := r.Lo.Time()
	hi, hiOK := r.Hi.Time()
	seconds := func(t time.Time, outward int64) Value {
		if t.Nanosecond() == 0 {
			return Float(float64(t.Unix()))
		}
		return Float(float64(t.Unix()) + (float64(t.Nanosecond())+float64(outward)/2)/1e9).Step(4 * outward)
	}
	return Range{seconds(lo, -1), seconds(hi, 1)}, loOK && hiOK
}

// LastDay returns the Map to the last day of the month.
func LastDay() Map {
	return onTimes(func(t time.Time) (Value, bool) { return At(lastDay(t, 0)), true })
}

func lastDay(t time.Time, monthsLater int) time.Time {
	return time.Date(t.Year(), t.Month()+time.Month(monthsLater)+1, 0, 0, 0, 0, 0, time.UTC)
}

// MakeDate returns a date, if there is such a day.
func MakeDate(year, month, day int64) (Value, bool) {
	t := time.Date(int(year), time.Month(month), int(day), 0, 0, 0, 0, time.UTC)
	return At(t), int64(t.Year()) == year && int64(t.Month()) == month && int64(t.Day()) == day
}
