package cron

import "time"

const day = 24 * time.Hour

// Schedule says when a job runs. It has one of three forms:
//
//	every 5 minutes                        an interval after each run's end
//	every 5 minutes from 10:00 to 14:00    an interval within a window of each day
//	1st,third monday of sep,oct 17:00      one time on some days
type Schedule struct {
	zone     *time.Location
	interval time.Duration // zero in the third form
	afterEnd bool
	// from and to are what the clock shows at a day's first run, and at the latest for its last.
	from, to time.Duration
	// A day has runs if it is in all four. Week 1 is a month's first seven days.
	months, monthDays, weeks, weekdays set
}

// set holds small numbers.
type set uint32

const all = ^set(0)

func (s set) has(n int) bool { return s>>n&1 != 0 }

// Next returns the first due time after t. For an interval that counts from a run's end, t is that end.
func (s Schedule) Next(t time.Time) time.Time {
	if s.afterEnd {
		return t.Add(s.interval)
	}
	// Yesterday's window may reach past midnight. Parse has seen to it that some day has a run.
	for date := wallClock(t.In(s.zone)).Truncate(day).Add(-day); ; date = date.Add(day) {
		if !s.runsOn(date) {
			continue
		}
		first := s.moment(date.Add(s.from))
		if first.After(t) {
			return first
		}
		if s.interval == 0 {
			continue
		}
		next := first.Add(t.Sub(first).Truncate(s.interval) + s.interval)
		if !next.After(s.moment(date.Add(s.to))) && next.Before(s.moment(date.Add(day+s.from))) {
			return next
		}
	}
}

func (s Schedule) runsOn(date time.Time) bool {
	_, month, n := date.Date()
	return s.months.has(int(month)) && s.monthDays.has(n) && s.weeks.has((n+6)/7) && s.weekdays.has(int(date.Weekday()))
}

// wallClock returns the time at which a clock in UTC shows what t does.
func wallClock(t time.Time) time.Time {
	_, offset := t.Zone()
	return t.UTC().Add(time.Duration(offset) * time.Second)
}

// moment returns when the zone's clock first shows wall, or jumps past it.
// time.Date promises neither.
func (s Schedule) moment(wall time.Time) time.Time {
	for t := wall.Add(-day).In(s.zone); ; {
		shown := wallClock(t)
		if !shown.Before(wall) {
			return t
		}
		// Without a change of the clock it would be reached.
		reached := t.Add(wall.Sub(shown))
		_, change := t.ZoneBounds()
		if !change.After(t) || reached.Before(change) {
			return reached
		}
		t = change
	}
}
