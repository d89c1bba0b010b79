package text

import (
	"strings"
	"time"
)

// date is a date as it was spelled, perhaps with a time of day.
type date struct {
	year, month, day int
	// swappable says that month and day are numbers before the year, so either may be first.
	swappable, dotted, shortYear bool
	clock                        time.Duration // since midnight UTC
}

// at returns the instant, or false if there is no such day.
func (d date) at(dayFirst bool) (time.Time, bool) {
	if d.swappable && dayFirst {
		d.month, d.day = d.day, d.month
	}
	midnight := time.Date(d.year, time.Month(d.month), d.day, 0, 0, 0, 0, time.UTC)
	t := midnight.Add(d.clock)
	const first, last = -62135596800, 253402300799 // the years 1 to 9999
	return t, 1 <= d.month && d.month <= 12 && d.day >= 1 && (d.day <= 28 || midnight.Day() == d.day) && first <= t.Unix() && t.Unix() <= last
}

// scanner is the text that is still to be read.
type scanner string

// digits returns the number that comes next, and its width: zero if there is none.
func (s *scanner) digits() (n, width int) {
	width = min(countDigits(string(*s)), 9)
	for i := range width {
		n = n*10 + int((*s)[i]-'0')
	}
	*s = (*s)[width:]
	return n, width
}

// oneOf passes the next byte if it is in set, and returns it or zero.
func (s *scanner) oneOf(set string) byte {
	for i := 0; *s != "" && i < len(set); i++ {
		if (*s)[0] == set[i] {
			*s = (*s)[1:]
			return set[i]
		}
	}
	return 0
}

// word passes one of the words, or its first three letters, and returns its place from 1.
func (s *scanner) word(words ...string) int {
	size := 0
	for size < len(*s) && (*s)[size]|0x20-'a' < 26 {
		size++
	}
	for i := 0; size > 0 && i < len(words); i++ {
		if word := words[i]; size <= len(word) && size >= min(len(word), 3) && strings.EqualFold(string((*s)[:size]), word[:size]) {
			*s = (*s)[size:]
			return i + 1
		}
	}
	return 0
}

var (
	months   = []string{"january", "february", "march", "april", "may", "june", "july", "august", "september", "october", "november", "december"}
	weekdays = []string{"monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"}
)

// datePart is a number, or with no width a month's name.
type datePart struct{ value, width int }

func (s *scanner) part() (p datePart) {
	if p.value, p.width = s.digits(); p.width == 0 {
		p.value = s.word(months...)
	} else {
		s.word("st", "nd", "rd", "th")
	}
	return p
}

func (s *scanner) separator() byte {
	mark := s.oneOf("-/.,")
	if space := s.oneOf(" "); mark == 0 {
		return space
	}
	return mark
}

func scanDate(text string) (d date, ok bool) {
	s := scanner(text)
	if s.word(weekdays...) > 0 {
		s.separator()
	}
	a, mark, b, secondMark, c := s.part(), s.separator(), s.part(), s.separator(), s.part()
	numeric := a.width > 0 && b.width > 0
	if mark == 0 || secondMark == 0 || numeric && (mark != secondMark || mark == ' ' || mark == ',') || b.width > 2 || c.width == 0 {
		return d, false
	}
	switch {
	case a.width == 4 && c.width <= 2:
		return s.timeOfDay(date{year: a.value, month: b.value, day: c.value})
	case a.width > 2 || a.width+b.width == 0 || c.width != 2 && c.width != 4:
		return d, false
	case numeric && c.width == 2 && mark != '/' && a.width+b.width < 4: // a version, such as 1.2.10
		return d, false
	case b.width == 0:
		a, b = b, a
	}
	d = date{year: c.value, month: a.value, day: b.value, swappable: numeric, dotted: numeric && mark == '.', shortYear: c.width == 2}
	if d.shortYear {
		d.year = 1969 + (d.year+31)%100
	}
	return s.timeOfDay(d)
}

func (s *scanner) timeOfDay(d date) (date, bool) {
	if *s == "" {
		return d, true
	}
	s.oneOf(",")
	gap := s.oneOf("Tt ")
	hour, hourWidth := s.digits()
	colon := s.oneOf(":")
	minute, minuteWidth := s.digits()
	second, secondWidth, nanos, nanosWidth := 0, 2, 0, 9
	if s.oneOf(":") != 0 {
		if second, secondWidth = s.digits(); s.oneOf(".,") != 0 {
			nanos, nanosWidth = s.digits()
		}
	}
	if gap == 0 || colon == 0 || hourWidth == 0 || minuteWidth != 2 || secondWidth != 2 || nanosWidth == 0 || hour > 23 || minute > 59 || second > 59 {
		return d, false
	}
	for range 9 - nanosWidth {
		nanos *= 10
	}
	*s = scanner(strings.TrimLeft(string(*s), " \u202f"))
	if half := s.word("am", "pm"); half > 0 && hour <= 12 {
		hour = hour%12 + 12*(half-1)
	} else if half > 0 {
		return d, false
	}
	offset, ok := s.zone()
	d.clock = time.Duration(hour*3600+minute*60+second-offset)*time.Second + time.Duration(nanos)
	return d, ok
}

// zone reads to the end, and returns the seconds east of UTC.
func (s *scanner) zone() (offset int, ok bool) {
	s.oneOf(" ")
	s.word("z", "utc", "gmt")
	sign := s.oneOf("+-")
	if sign == 0 {
		return 0, *s == ""
	}
	hours, width := s.digits()
	minutes, minutesWidth := 0, 2
	if width == 4 {
		hours, minutes, width = hours/100, hours%100, 2
	} else if s.oneOf(":") != 0 {
		minutes, minutesWidth = s.digits()
	}
	if offset = hours*3600 + minutes*60; sign == '-' {
		offset = -offset
	}
	return offset, *s == "" && width == 2 && minutesWidth == 2 && hours < 24 && minutes < 60
}

// dates is what a column's values have in common when read as dates.
type dates struct {
	notDayFirst, notMonthFirst bool
	dotted                     bool
	// ambiguous and shortYear are the first such values.
	ambiguous, shortYear example
}

func (c *dates) broken() bool { return c.notDayFirst && c.notMonthFirst }

// add takes a value into account. Unless timestamps are wanted, one that is finer
// than the microseconds that Datastore keeps rules them out.
func (c *dates) add(s string, place int64, wanted bool) {
	if c.broken() {
		return
	}
	d, ok := scanDate(s)
	ok = ok && (wanted || d.clock%time.Microsecond == 0)
	_, monthFirst := d.at(false)
	dayFirst := monthFirst
	if d.swappable {
		_, dayFirst = d.at(true)
	}
	c.notDayFirst, c.notMonthFirst = c.notDayFirst || !ok || !dayFirst, c.notMonthFirst || !ok || !monthFirst
	if c.dotted = c.dotted || d.dotted; d.swappable && d.month != d.day {
		c.ambiguous.note(s, place)
	}
	if d.shortYear {
		c.shortYear.note(s, place)
	}
}
