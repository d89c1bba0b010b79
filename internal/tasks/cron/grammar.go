package cron

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

const maxInterval = 366 * day

// Parse reads a schedule in App Engine's grammar, whose times are those of zone.
func Parse(text string, zone *time.Location) (Schedule, error) {
	p := parser{
		words:    strings.Fields(strings.ReplaceAll(strings.ToLower(text), ",", " , ")),
		Schedule: Schedule{zone: zone, months: all, monthDays: all, weeks: all, weekdays: all},
	}
	every := p.take("every")
	switch {
	case strings.Contains(text, "*"):
		return Schedule{}, errors.New(`this is not crontab's syntax; write for example "every 5 minutes" or "every monday 09:00"`)
	case every && (isNumber(p.peek()) || units[p.peek()] != 0):
		p.readInterval()
	default:
		p.readDays(every)
	}
	if len(p.words) > 0 {
		p.expected("the end of the schedule")
	}
	return p.Schedule, p.err
}

// parser stops at its first error, after which it finds no more words.
type parser struct {
	Schedule
	words []string
	err   error
}

func (p *parser) fail(format string, args ...any) {
	if p.err == nil {
		p.err, p.words = fmt.Errorf(format, args...), nil
	}
}

func (p *parser) expected(what string) {
	if len(p.words) == 0 {
		p.fail("it ends before %s", what)
	}
	p.fail("expected %s, found %.40q", what, p.peek())
}

func (p *parser) peek() string {
	if len(p.words) == 0 {
		return ""
	}
	return p.words[0]
}

func (p *parser) take(word string) bool {
	found := word != "" && p.peek() == word
	if found {
		p.words = p.words[1:]
	}
	return found
}

var units = map[string]time.Duration{
	"minutes": time.Minute, "minute": time.Minute, "mins": time.Minute, "min": time.Minute, "hours": time.Hour, "hour": time.Hour,
}

func isNumber(word string) bool { return word != "" && strings.Trim(word, "0123456789") == "" }

func (p *parser) readInterval() {
	count := int64(1)
	if word := p.peek(); isNumber(word) && p.take(word) {
		count, _ = strconv.ParseInt(word, 10, 64) // on overflow it is the largest
	}
	unit := units[p.peek()]
	if unit == 0 {
		p.expected("minutes or hours")
		return
	}
	if p.take(p.peek()); count < 1 || count > int64(maxInterval/unit) {
		p.fail("the interval must be from a minute to %d days", maxInterval/day)
		return
	}
	switch p.interval = time.Duration(count) * unit; {
	case p.take("synchronized"):
		if p.to = day - time.Minute; day%p.interval != 0 {
			p.fail("a synchronized interval must divide 24 hours evenly")
		}
		if p.interval == day { // once, also on a day of 25 hours
			p.interval = 0
		}
	case p.take("from"):
		if p.from = p.readTime(); !p.take("to") {
			p.expected(`"to"`)
		}
		if p.to = p.readTime(); p.to < p.from {
			p.to += day
		}
	case len(p.words) > 0:
		p.expected(`"from", "synchronized" or the end, since an interval cannot be limited to some days`)
	default:
		p.afterEnd = true
	}
}

func (p *parser) readTime() time.Duration {
	t, err := time.Parse("15:04", p.peek())
	if err != nil {
		p.expected("a time from 00:00 to 23:59")
	}
	p.take(p.peek())
	return time.Duration(t.Hour())*time.Hour + time.Duration(t.Minute())*time.Minute
}

func (p *parser) readDays(every bool) {
	const weekday = `a day such as "monday", "mon" or "day"`
	switch {
	case every:
		p.weekdays = p.readList(weekdaysOf, "a number of minutes or hours, or "+weekday)
	case isNumber(p.peek()):
		p.monthDays = p.readList(monthDayOf, "a day of the month from 1 to 31")
	default:
		ordinals := p.readList(ordinalOf, `"every", a day of the month, or an ordinal such as "1st"`)
		if next := p.peek(); next == "of" || next == "" || strings.Contains(next, ":") {
			p.monthDays = ordinals
			break
		}
		if p.weeks, p.weekdays = ordinals, p.readList(weekdaysOf, weekday); ordinals>>6 != 0 {
			p.fail(`a month has each weekday at most 5 times; for a day of the month write for example "15 of month 09:00"`)
		}
	}
	if p.take("of") {
		p.months = p.readList(monthsOf, `a month such as "january", "jan" or "month"`)
	}
	if len(p.words) > 0 {
		p.from = p.readTime()
	}
	if !p.hasDate() {
		p.fail("none of those months has such a day")
	}
}

// hasDate looks through a leap year. Every date falls on every weekday in some year.
func (p *parser) hasDate() bool {
	anyWeekday := p.Schedule
	anyWeekday.weekdays = all
	for date := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC); date.Year() == 2000; date = date.Add(day) {
		if anyWeekday.runsOn(date) {
			return true
		}
	}
	return false
}

// readList reads words with commas between them. meaning returns the empty set for a word that does not belong.
func (p *parser) readList(meaning func(word string) set, what string) (members set) {
	for more := true; more; more = p.take(",") {
		member := meaning(p.peek())
		if member == 0 {
			p.expected(what)
		}
		p.take(p.peek())
		members |= member
	}
	return members
}

func monthDayOf(word string) set {
	if n, _ := strconv.Atoi(word); isNumber(word) && n >= 1 && n <= 31 {
		return 1 << n
	}
	return 0
}

var ordinalWords = strings.Fields(`first second third fourth fifth sixth seventh eighth ninth tenth
	eleventh twelfth thirteenth fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth
	twentyfirst twentysecond twentythird twentyfourth twentyfifth twentysixth twentyseventh twentyeighth twentyninth thirtieth thirtyfirst`)

func ordinalOf(word string) set {
	// A number takes the last two letters of its word, as in 22nd.
	at := slices.Index(ordinalWords, word)
	for i, spelled := range ordinalWords {
		if word == strconv.Itoa(i+1)+spelled[len(spelled)-2:] {
			at = i
		}
	}
	if at < 0 {
		return 0
	}
	return 1 << (at + 1)
}

func weekdaysOf(word string) set {
	if word == "day" {
		return all
	}
	return named(word, time.Sunday, time.Saturday)
}

func monthsOf(word string) set {
	if word == "month" {
		return all
	}
	return named(word, time.January, time.December)
}

// named finds a weekday or month by its name or the first three letters of it.
func named[T interface {
	~int
	fmt.Stringer
}](word string, first, last T) set {
	for n := first; n <= last; n++ {
		if name := strings.ToLower(n.String()); word == name || word == name[:3] {
			return 1 << n
		}
	}
	return 0
}
