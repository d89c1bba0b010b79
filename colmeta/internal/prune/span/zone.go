package span

import (
	"strings"
	"time"
)

// Zone is a time zone. Its zero value is an unknown one, for which results enclose those of every zone.
type Zone struct{ Location *time.Location }

// ZoneNamed returns a zone of the tz database, or the unknown zone.
func ZoneNamed(name string) Zone {
	switch {
	case strings.EqualFold(name, "UTC") || strings.EqualFold(name, "GMT"):
		return Zone{time.UTC}
	case !strings.Contains(name, "/"): // libraries disagree on abbreviations
		return Zone{}
	}
	location, _ := time.LoadLocation(name)
	return Zone{location}
}

// knows reports whether the zone's offsets around t are certain. Builds of the tz database differ before 1970.
func (z Zone) knows(t time.Time) bool {
	if z.Location == nil {
		return false
	}
	start, end := t.In(z.Location).ZoneBounds()
	return t.Year() >= 1970 || start.IsZero() && end.IsZero()
}

func (z Zone) offset(t time.Time) time.Duration {
	_, seconds := t.In(z.Location).Zone()
	return time.Duration(seconds) * time.Second
}

// anyOffsets returns the least and most that any zone is ahead of UTC at v or later.
func anyOffsets(v Value) (least, most int64) {
	const year1900 = -25567 * Day
	if v.Less(Number(year1900)) { // Alaska and the Philippines once kept the date of their rulers
		return -16 * Hour, 16 * Hour
	}
	return -12 * Hour, 14 * Hour
}

// nearby is more than any offset, and any step of a clock.
const nearby = 26 * time.Hour

// Local is the Map from an instant to the zone's wall clock.
func (z Zone) Local(r Range) (Range, bool) {
	least, most := anyOffsets(r.Lo)
	_, mostAtEnd := anyOffsets(r.Hi.Step(-Day))
	local := Range{r.Lo.Step(least), r.Hi.Step(min(most, mostAtEnd))}
	// The clock may be put back just after the start, or just before the end.
	if t, ok := r.Lo.Time(); ok && z.knows(t) {
		local.Lo = At(t.Add(z.offset(t)))
		if _, next := t.In(z.Location).ZoneBounds(); !next.IsZero() && !r.Hi.Less(At(next)) {
			local = local.hull(Range{At(next.Add(z.offset(next))), local.Hi})
		}
	}
	if t, ok := r.Hi.Time(); ok && z.knows(t) && z.knows(t.Add(-nearby)) {
		local.Hi = At(t.Add(z.offset(t)))
		if last, _ := t.In(z.Location).ZoneBounds(); !last.IsZero() && r.Lo.Less(At(last)) {
			local = local.hull(Range{local.Lo, At(last.Add(z.offset(last.Add(-1)) - 1))})
		}
	}
	return local, true
}

// Instant is the Map from the zone's wall clock to an instant. A time that the clock
// skips or repeats may be read with the offset from either side of the change.
func (z Zone) Instant(r Range) (Range, bool) {
	_, most := z.wallOffsets(r.Lo)
	least, _ := z.wallOffsets(r.Hi)
	return Range{r.Lo.Step(-most), r.Hi.Step(-least)}, true
}

// wallOffsets returns the offsets with which a wall-clock time may be read, or one so near that its instant passes this one's.
func (z Zone) wallOffsets(wall Value) (least, most int64) {
	t, ok := wall.Time()
	if !ok || !z.knows(t.Add(-nearby)) {
		return anyOffsets(wall.Step(-Day))
	}
	before, after := z.offset(t.Add(-nearby)), z.offset(t.Add(nearby))
	low, high := min(before, after), max(before, after)
	step := high - low
	if earlier := z.offset(t.Add(-high - step)); earlier == z.offset(t.Add(-low+step)) {
		return int64(earlier), int64(earlier)
	}
	return int64(low), int64(high)
}

// Truncate returns the Map of date_trunc on instants, for a unit that has one.
func (z Zone) Truncate(u Unit) Map {
	byWallClock := Map(z.Local).Then(u.Truncate()).Then(z.Instant)
	if u.Months > 0 || u.Length >= Day {
		return byWallClock
	}
	// Below a day the offset stays as it is, so the result is within one unit whatever the zone.
	return func(r Range) (Range, bool) {
		result, ok := byWallClock(r)
		if earliest := r.Lo.Step(-u.Length); result.Lo.Less(earliest) {
			result.Lo = earliest
		}
		if r.Hi.Less(result.Hi) {
			result.Hi = r.Hi
		}
		return result, ok
	}
}

// Add returns the Map that adds an interval to an instant. Days and months follow the wall clock.
func (z Zone) Add(i Interval) Map {
	exact := Interval{Micros: i.Micros}.Add()
	if i.Months == 0 && i.Days == 0 {
		return exact
	}
	step := func(i Interval) Map { return Map(z.Local).Then(i.Add()).Then(z.Instant) }
	calendar := step(Interval{Months: i.Months, Days: i.Days})
	if i.Months != 0 && i.Days != 0 { // the date between the two steps may have no such time of day
		calendar = Either(calendar, step(Interval{Months: i.Months}).Then(step(Interval{Days: i.Days})))
	}
	if z.Location == nil && i.Months == 0 {
		calendar = addDaysAnywhere(i, calendar)
	}
	if i.Micros == 0 {
		return calendar
	}
	return Either(calendar.Then(exact), exact.Then(calendar)) // DuckDB goes from the smallest field up when it subtracts
}

// addDaysAnywhere is tighter than loose in recent times: no zone has crossed the date line since 2011.
func addDaysAnywhere(i Interval, loose Map) Map {
	const year2012, drift = 15341 * Day, 4 * Hour
	add := Interval{Days: i.Days}.Add()
	return func(r Range) (Range, bool) {
		result, ok := loose(r)
		naive, _ := add(r)
		recent := func(v, moved Value) bool { return Number(year2012).Less(v) && Number(year2012).Less(moved) }
		if recent(r.Lo, naive.Lo) {
			result.Lo = naive.Lo.Step(-drift)
		}
		if recent(r.Hi.Step(-Day), naive.Hi.Step(-Day)) {
			result.Hi = naive.Hi.Step(drift)
		}
		return result, ok
	}
}
