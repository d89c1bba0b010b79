package expr

import (
	"strings"

	"github.com/stele/stele/colmeta/internal/prune/span"
	"github.com/stele/stele/colmeta/stats"
)

func intervalOf(i span.Interval, known bool) *Expr {
	e := anything(intervalType)
	if known {
		e.interval = &i
	}
	return e
}

// clock binds a function of the present time, which is fixed for the whole predicate. It returns nil for any other name.
func (b *Binder) clock(name string) *Expr {
	switch name {
	case "now", "current_timestamp", "get_current_timestamp", "transaction_timestamp":
		return point(instantType, b.now)
	case "current_date", "today":
		return b.convert(point(instantType, b.now), dateType)
	case "localtimestamp", "current_localtimestamp":
		return b.convert(point(instantType, b.now), timestampType)
	case "current_time", "localtime":
		return unknown()
	}
	return nil
}

func (b *Binder) timeArithmetic(symbol string, x, y *Expr) *Expr {
	if symbol == "+" && isDated(y.Type) || symbol == "*" && y.interval != nil {
		x, y = y, x
	}
	sign := int64(1)
	switch symbol {
	case "+":
		if y.isTextLiteral() && x.Type.Kind == stats.Timestamp {
			y = b.convert(y, intervalType)
		}
	case "-":
		sign = -1
	default:
		if times, ok := y.integer(); ok && symbol == "*" && x.interval != nil {
			return intervalOf(span.Interval{}.Plus(*x.interval, times))
		}
		return unknown()
	}
	isDate := func(e *Expr) bool { return e.Type.Kind == stats.Date }
	switch {
	case x.interval != nil && y.interval != nil:
		return intervalOf(x.interval.Plus(*y.interval, sign))
	case isDated(x.Type) && y.interval != nil:
		interval, _ := span.Interval{}.Plus(*y.interval, sign)
		if x.Type.UTC {
			return monotonic(instantType, x, b.zone.Add(interval))
		}
		return monotonic(timestampType, x, interval.Add())
	case isDate(x) && isInteger(y.Type):
		return asDate(b.arithmetic(symbol, dayNumber(x), y))
	case isDate(x) && isDate(y) && sign < 0:
		return b.arithmetic(symbol, dayNumber(x), dayNumber(y))
	}
	return unknown()
}

// count returns how many whole units of a length have passed since 1970.
func count(e *Expr, length int64, rounding span.Rounding) *Expr {
	return monotonic(bigintType, e, span.Map(span.Finite).Then(span.Over(span.IntOf(length), rounding)))
}

func dayNumber(date *Expr) *Expr { return count(date, span.Day, span.Down) }

// counted is the inverse of count.
func counted(t stats.Type, e *Expr, length int64) *Expr {
	return monotonic(t, e, span.Times(span.IntOf(length)).Then(span.Finite))
}

func asDate(days *Expr) *Expr { return counted(dateType, days, span.Day) }

func (b *Binder) timeFunction(name string, args []*Expr) *Expr {
	switch len(args) {
	case 0:
		return b.clock(name)
	case 1:
		return b.timeFunctionOf(name, args[0])
	case 2:
		return b.timeFunctionOfTwo(name, args[0], args[1])
	case 3:
		return b.timeFunctionOfThree(name, args)
	}
	return nil
}

func (b *Binder) timeFunctionOf(name string, x *Expr) *Expr {
	switch name {
	case "date":
		return b.cast(x, dateType)
	case "year", "isoyear", "yearweek", "quarter", "month", "week", "weekofyear", "day", "dayofmonth", "dayofyear", "dayofweek",
		"weekday", "isodow", "hour", "minute", "second", "millisecond", "microsecond", "decade", "century", "millennium", "epoch":
		return b.part(name, x)
	case "last_day":
		if isDated(x.Type) {
			return monotonic(dateType, b.wallClock(x), span.LastDay())
		}
	case "epoch_ms", "epoch_us", "epoch_ns", "make_timestamp":
		length := map[string]int64{"epoch_ms": 1000 * span.Microsecond, "epoch_us": span.Microsecond, "epoch_ns": 1, "make_timestamp": span.Microsecond}[name]
		if isDated(x.Type) {
			return count(x, length, span.Outward)
		} else if isInteger(x.Type) {
			return counted(timestampType, x, length)
		}
	case "to_timestamp":
		if isNumber(x.Type) {
			micros := span.FromFloat(64, int(stats.Micros))
			return counted(instantType, fromFloat(bigintType, b.convert(x, doubleType), micros, span.OnlyNull), span.Microsecond)
		}
	}
	if plural, ok := strings.CutPrefix(name, "to_"); ok && strings.HasSuffix(plural, "s") && isNumber(x.Type) {
		if unit, ok := span.UnitNamed(plural); ok && unit.Interval() != (span.Interval{}) {
			x = b.convert(x, doubleType)
			v, single := x.Value.Single()
			times := int32(v.Float())
			interval, fits := span.Interval{}.Plus(unit.Interval(), int64(times))
			return intervalOf(interval, fits && single && x.Op == Constant && float64(times) == v.Float())
		}
	}
	return nil
}

// part binds date_part.
func (b *Binder) part(name string, x *Expr) *Expr {
	unit, known := span.UnitNamed(name)
	switch {
	case x.Type.Kind == stats.Time && !x.Type.UTC && unit.Length > 0 && unit.Length < span.Day:
		beforeMidnight := func(r span.Range) (span.Range, bool) { return r, r.Hi.Less(span.Number(span.Day)) }
		return mapped(bigintType, x, span.Map(beforeMidnight).Then(unit.Part()))
	case x.Type.Kind == stats.Time:
		return unknown()
	case !isDated(x.Type):
		return b.unfit(name, x, "a date or time")
	case strings.EqualFold(name, "epoch"):
		return monotonic(doubleType, x, span.Epoch)
	case !known:
		return unknown()
	case unit.Cyclic():
		return mapped(bigintType, b.wallClock(x), unit.Part())
	}
	return monotonic(bigintType, b.wallClock(x), unit.Part())
}

func (b *Binder) timeFunctionOfTwo(name string, first, x *Expr) *Expr {
	if name == "strptime" || name == "strftime" && isDated(first.Type) {
		first, x = x, first
	}
	option, fixed := first.text()
	switch name {
	case "date_add":
		return b.timeArithmetic("+", first, x)
	case "date_part", "datepart":
		if fixed {
			return b.part(option, x)
		}
	case "date_trunc", "datetrunc":
		return b.truncate(option, x)
	case "time_bucket":
		if i := first.interval; i != nil && i.Months == 0 && i.Days >= 0 && i.Days < 1e4 && i.Micros >= 0 && i.Micros < 1e15 && *i != (span.Interval{}) {
			return bucket(i.Days*span.Day+i.Micros*span.Microsecond, x)
		}
	case "timezone":
		zone := span.ZoneNamed(option)
		switch {
		case !fixed, x.Type.Kind != stats.Timestamp:
		case zone.Location == nil && strings.ContainsAny(option, "+-"): // an offset such as GMT-20 may lie beyond every real zone's
		case x.Type.UTC:
			return monotonic(timestampType, x, zone.Local)
		case !x.orDate:
			return monotonic(instantType, x, zone.Instant)
		}
	case "strftime":
		if m, rising := span.Strftime(option); m != nil && fixed && isDated(x.Type) {
			return fold(&Expr{Op: Mapped, Type: textType, Args: []*Expr{b.wallClock(x)}, Map: m, Monotonic: rising})
		}
	case "strptime":
		if m := span.Strptime(option); m != nil && fixed && x.Type.Kind == stats.String {
			return pointwise(timestampType, x, m)
		}
	}
	return nil
}

func (b *Binder) truncate(name string, x *Expr) *Expr {
	unit, _ := span.UnitNamed(name)
	m := unit.Truncate()
	switch {
	case !isDated(x.Type):
		return b.unfit("date_trunc", x, "a date or timestamp")
	case m == nil, x.Type.UTC && unit.Months > 12:
		return unknown()
	case x.Type.Kind == stats.Date && unit.Months == 0 && unit.Length < span.Day:
		return unknown() // DuckDB 1.5 rewrites comparisons of this into ones that match other rows
	case x.Type.UTC:
		return monotonic(instantType, x, b.zone.Truncate(unit))
	}
	e := monotonic(timestampType, x, m)
	e.orDate = unit.Months > 0 || unit.Length >= span.Day
	return e
}

func bucket(width int64, x *Expr) *Expr {
	switch t := x.Type; {
	case t.Kind == stats.Date && width%span.Day == 0, t.Kind == stats.Timestamp && !x.orDate:
		t.Unit = min(t.Unit, stats.Micros)
		return monotonic(t, x, span.Bucket(width))
	}
	return nil
}

func (b *Binder) timeFunctionOfThree(name string, args []*Expr) *Expr {
	switch name {
	case "make_date":
		return b.makeDate(args)
	case "date_diff", "datediff":
		part, _ := args[0].text()
		unit, _ := span.UnitNamed(part)
		if from, to := args[1], args[2]; unit.Length == span.Day && isDated(from.Type) && isDated(to.Type) {
			pair := b.unify(args[1:], false)
			if !pair[0].Type.UTC {
				return b.arithmetic("-", dayNumber(pair[1]), dayNumber(pair[0]))
			}
		}
	}
	return nil
}

// makeDate binds make_date, as on partitions by year, month and day. It needs single values.
func (b *Binder) makeDate(args []*Expr) *Expr {
	for _, arg := range args {
		if !isInteger(arg.Type) {
			return nil
		}
	}
	// The year and month travel as one number, since an operation has two arguments.
	const monthsSlot = 16
	small := func(r span.Range, most int64) (int64, bool) {
		n, fits := r.Lo.N.Int64()
		return n, fits && r.IsPoint() && 0 < n && n <= most
	}
	yearMonth := combined(bigintType, args[0], args[1], span.Operator(func(y, m span.Range) (span.Range, bool) {
		year, yearOK := small(y, 9999)
		month, monthOK := small(m, 12)
		return span.Point(span.Number(year*monthsSlot + month)), yearOK && monthOK
	}).Apply)
	return combined(dateType, yearMonth, args[2], span.Operator(func(ym, d span.Range) (span.Range, bool) {
		packed, packedOK := small(ym, 10000*monthsSlot)
		day, dayOK := small(d, 31)
		date, exists := span.MakeDate(packed/monthsSlot, packed%monthsSlot, day)
		return span.Point(date), packedOK && dayOK && exists
	}).Apply)
}
