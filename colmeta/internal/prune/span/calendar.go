package span

import (
	"math"
	"strings"
	"time"

	"github.com/stele/stele/colmeta/stats"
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

// layoutOf returns the layout of package time for a strftime code.
func layoutOf(code byte) string {
	if i := strings.IndexByte("YmdHMSyBbAaj", code); i >= 0 {
		return [...]string{"2006", "01", "02", "15", "04", "05", "06", "January", "Jan", "Monday", "Mon", "002"}[i]
	}
	return ""
}

// Strftime returns the Map of strftime with a format, or nil if it uses a rare code.
// The text is monotonic if its fields run from the year down with none left out.
func Strftime(format string) (m Map, monotonic bool) {
	var codes []byte
	pieces := strings.Split(format, "%")
	for _, piece := range pieces[1:] {
		if piece == "" || layoutOf(piece[0]) == "" {
			return nil, false
		}
		codes = append(codes, piece[0])
	}
	render := fourDigitYears(func(t time.Time) string {
		text := []byte(pieces[0])
		for _, piece := range pieces[1:] {
			text = append(t.AppendFormat(text, layoutOf(piece[0])), piece[1:]...)
		}
		return string(text)
	})
	if strings.HasPrefix("YmdHMS", string(codes)) {
		return render, true
	}
	step := Day
	if strings.ContainsAny(string(codes), "HMS") {
		step = Second
	}
	return Snap(IntOf(step), Down).Then(func(r Range) (Range, bool) {
		text, ok := render(r)
		return text, ok && r.IsPoint()
	}), false
}

// Render returns the Map from a date or a timestamp to its text.
func Render(withTime bool) Map {
	layout := time.DateOnly
	if withTime {
		layout = "2006-01-02 15:04:05.999999"
	}
	return fourDigitYears(func(t time.Time) string { return t.Format(layout) })
}

func fourDigitYears(render func(time.Time) string) Map {
	return onTimes(func(t time.Time) (Value, bool) {
		return Value{S: render(t)}, 1000 <= t.Year() && t.Year() <= 9999
	})
}

// Strptime returns the Map of strptime, or nil unless the format has only numeric fields and plain separators.
func Strptime(format string) Map {
	pieces := strings.Split(format, "%")
	layout := pieces[0]
	for _, piece := range pieces[1:] {
		if piece == "" || !strings.Contains("YmdHMS", piece[:1]) || strings.Trim(piece[1:], "-/.: T") != "" {
			return nil
		}
		layout += layoutOf(piece[0]) + piece[1:]
	}
	if pieces[0] != "" || !strings.Contains(format, "%Y") {
		return nil
	}
	return Pointwise(func(v Value) (Value, bool) {
		t, err := time.Parse(layout, v.S)
		return At(t), err == nil && t.Format(layout) == v.S
	})
}

// MakeDate returns a date, if there is such a day.
func MakeDate(year, month, day int64) (Value, bool) {
	t := time.Date(int(year), time.Month(month), int(day), 0, 0, 0, 0, time.UTC)
	return At(t), int64(t.Year()) == year && int64(t.Month()) == month && int64(t.Day()) == day
}

// FormatTime writes a stored date, time or timestamp of type t for people to read.
func FormatTime(v Value, t stats.Type) string {
	layout, unit := "2006-01-02 15:04:05.999999999", Pow10(int(stats.Nanos-t.Unit))
	switch t.Kind {
	case stats.Date:
		layout, unit = time.DateOnly, IntOf(Day)
	case stats.Time:
		layout = layout[len(time.DateOnly)+1:]
	}
	if t.UTC {
		layout += "-07"
	}
	r, _ := Times(unit)(Point(v))
	when, ok := r.Lo.Time()
	switch {
	case ok && v.N.abs() != IntOf(math.MaxInt64) && (t.Kind != stats.Time || between(0, Day-1).Encloses(r)):
		return when.Format(layout)
	case v.N.negative():
		return "-infinity"
	}
	return "infinity"
}
