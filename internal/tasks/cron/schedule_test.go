package cron

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

const minutes = "2006-01-02 15:04 MST"

func mustZone(t testing.TB, name string) *time.Location {
	t.Helper()
	zone, err := time.LoadLocation(name)
	if err != nil {
		t.Fatal(err)
	}
	return zone
}

func mustParse(t testing.TB, text string, zone *time.Location) Schedule {
	t.Helper()
	s, err := Parse(text, zone)
	if err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return s
}

var examples = []struct{ schedule, zone, after, want string }{
	{"every 5 minutes", "UTC", "2024-01-01 02:01", "01-01 02:06, 01-01 02:11"},
	{"every 30 mins", "UTC", "2024-01-01 23:45", "01-02 00:15"},
	{"every hour", "UTC", "2024-01-01 00:07", "01-01 01:07"},
	{"every 5 minutes from 10:00 to 14:00", "UTC", "2024-01-01 13:52", "01-01 13:55, 01-01 14:00, 01-02 10:00, 01-02 10:05"},
	{"every 2 hours from 22:30 to 3:00", "UTC", "2024-01-01 00:00", "01-01 00:30, 01-01 02:30, 01-01 22:30"},
	{"every 7 hours from 00:00 to 23:59", "UTC", "2024-01-01 13:00", "01-01 14:00, 01-01 21:00, 01-02 00:00"},
	{"every 48 hours from 08:00 to 08:00", "UTC", "2024-01-01 08:00", "01-02 08:00, 01-03 08:00"},
	{"every 8 hours synchronized", "UTC", "2024-01-01 09:00", "01-01 16:00, 01-02 00:00, 01-02 08:00"},
	{"every day 00:00", "UTC", "2024-02-28 00:00", "02-29 00:00, 03-01 00:00"},
	{"Every  Monday, FRI 9:00", "Australia/NSW", "2024-01-01 09:00", "01-05 09:00, 01-08 09:00"},
	{"1st,third monday of sep,oct 17:00", "UTC", "2024-01-01 00:00", "09-02 17:00, 09-16 17:00, 10-07 17:00, 10-21 17:00, 09-01 17:00"},
	{"1st,second mon,wed,fri of may 10:00", "UTC", "2024-01-01 00:00", "05-01 10:00, 05-03 10:00, 05-06 10:00, 05-08 10:00, 05-10 10:00, 05-13 10:00, 05-02 10:00"},
	{"1st,3rd tuesday", "UTC", "2024-01-01 00:00", "01-02 00:00, 01-16 00:00, 02-06 00:00"},
	{"1,8,15,22 of month 09:00", "UTC", "2024-01-15 09:00", "01-22 09:00, 02-01 09:00"},
	{"1 of jan,april,july,oct 00:00", "UTC", "2024-01-01 00:00", "04-01 00:00, 07-01 00:00"},
	{"22nd,thirtyfirst of month 12:00", "UTC", "2024-01-23 00:00", "01-31 12:00, 02-22 12:00, 03-22 12:00"},
	{"2nd day of march 01:00", "UTC", "2024-03-13 02:00", "03-14 01:00, 03-08 01:00"},
	{"5th sun of feb 12:00", "UTC", "2024-01-01 00:00", "2032-02-29 12:00, 2060-02-29 12:00, 2088-02-29 12:00, 2128-02-29 12:00"},
	// The clock jumps from 02:00 to 03:00, and in autumn back from 02:00 to 01:00.
	{"every day 02:30", "America/New_York", "2024-03-09 12:00", "03-10 03:00 EDT, 03-11 02:30 EDT"},
	{"every day 01:30", "America/New_York", "2024-11-02 12:00", "11-03 01:30 EDT, 11-04 01:30 EST"},
	{"every day 02:30", "Europe/Berlin", "2024-10-26 12:00", "10-27 02:30 CEST, 10-28 02:30 CET"},
	{"every 1 hours synchronized", "America/New_York", "2024-11-03 00:00", "01:00 EDT, 01:00 EST, 02:00 EST"},
	{"every 12 hours synchronized", "America/New_York", "2024-03-10 00:00", "03-10 13:00 EDT, 03-11 00:00 EDT, 03-11 12:00 EDT"},
	{"every 24 hours synchronized", "America/New_York", "2024-11-02 12:00", "11-03 00:00 EDT, 11-04 00:00 EST"},
	// Samoa left out a day.
	{"every day 09:00", "Pacific/Apia", "2011-12-29 10:00", "12-31 00:00, 12-31 09:00"},
}

func TestExamples(t *testing.T) {
	for _, example := range examples {
		zone := mustZone(t, example.zone)
		schedule := mustParse(t, example.schedule, zone)
		at, err := time.ParseInLocation("2006-01-02 15:04", example.after, zone)
		if err != nil {
			t.Fatal(err)
		}
		for want := range strings.SplitSeq(example.want, ", ") {
			if at = schedule.Next(at); !strings.Contains(at.In(zone).Format(minutes), want) {
				t.Errorf("%q in %s gives %s, want %s", example.schedule, zone, at.In(zone).Format(minutes), want)
				break
			}
		}
	}
}

var badSchedules = map[string]string{
	"":                                   `it ends before "every"`,
	"*/5 * * * *":                        "not crontab's syntax",
	"every":                              "it ends before a number",
	"every 0 minutes":                    "from a minute to 366 days",
	"every 99999999999999999999 hours":   "from a minute to 366 days",
	"every 30 seconds":                   `expected minutes or hours, found "seconds"`,
	"every 1.5 hours":                    `found "1.5"`,
	"every 6 hours mon,wed,fri":          "cannot be limited to some days",
	"every 7 hours synchronized":         "divide 24 hours",
	"every 5 minutes from 10:00":         `it ends before "to"`,
	"every 5 minutes from 10:00 to 24:0": "expected a time",
	"every day 24:00":                    `expected a time from 00:00 to 23:59, found "24:00"`,
	"every day 9:00 pm":                  `expected the end of the schedule, found "pm"`,
	"every mon, 09:00":                   `found "09:00"`,
	"every mon wed 09:00":                `found "wed"`,
	"6th monday 09:00":                   "at most 5 times",
	"2st monday 09:00":                   `found "2st"`,
	"32 of month 09:00":                  "from 1 to 31",
	"30,31 of feb 09:00":                 "none of those months",
	"1 of sept 09:00":                    `found "sept"`,
	"1 monday 09:00":                     `found "monday"`,
}

func TestMistakesInSchedules(t *testing.T) {
	for text, want := range badSchedules {
		if _, err := Parse(text, time.UTC); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

var oddZones = []string{"UTC", "America/New_York", "Europe/Berlin", "Australia/Lord_Howe", "America/Santiago", "Africa/Casablanca", "Asia/Kathmandu"}

// The model watches the zone's clock minute by minute, from two days before one of its changes.
func TestNextAgreesWithWatchingTheClock(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		zone := mustZone(t, oddZones[random.IntN(len(oddZones))])
		start := time.Date(2020+random.IntN(30), time.Month(1+random.IntN(12)), 1, 0, 0, 0, 0, zone)
		if _, change := start.ZoneBounds(); !change.IsZero() && change.Sub(start) < 400*day {
			start = change.Add(-3 * day).Truncate(time.Minute)
		}
		from, to, interval := 30*random.IntN(8), 30*random.IntN(48), 1+random.IntN(300)
		text := fmt.Sprintf("every %d mins from %d:%02d to %d:%02d", interval, from/60, from%60, to/60, to%60)
		if seed%3 == 0 {
			text, to = fmt.Sprintf("every day %d:%02d", from/60, from%60), from
		}
		var want []time.Time
		var opened time.Time
		highest := wallClock(start).Unix() / 60
		for at := start; at.Sub(start) < 6*day; at = at.Add(time.Minute) {
			closes := false
			for ; highest < wallClock(at).Unix()/60; highest++ {
				if int((highest+1)%1440) == from {
					opened, closes = at, false
				}
				closes = closes || int((highest+1)%1440) == to
			}
			if !opened.IsZero() && int(at.Sub(opened).Minutes())%interval == 0 {
				want = append(want, at)
			}
			if closes {
				opened = time.Time{}
			}
		}
		schedule := mustParse(t, text, zone)
		for at := want[0]; at.Before(want[len(want)-1]); at = at.Add(time.Duration(random.Int64N(int64(time.Hour)))) {
			if got, next := schedule.Next(at), want[slices.IndexFunc(want, at.Before)]; !got.Equal(next) {
				t.Fatalf("seed %d: %q in %s after %s gives %s, want %s", seed, text, zone, at, got, next)
			}
		}
	}
}

func FuzzSchedule(f *testing.F) {
	for i, example := range examples {
		f.Add(example.schedule, uint8(i), uint32(1710054000))
	}
	for text := range badSchedules {
		f.Add(text, uint8(0), uint32(0))
	}
	var zones []*time.Location
	for _, name := range oddZones {
		zones = append(zones, mustZone(f, name))
	}
	f.Fuzz(func(t *testing.T, text string, zone uint8, seconds uint32) {
		schedule, err := Parse(text, zones[int(zone)%len(zones)])
		if err != nil {
			return
		}
		at := time.Unix(int64(seconds), 0)
		next := schedule.Next(at)
		if !next.After(at) || next.Sub(at) > 41*366*day {
			t.Fatalf("after %s comes %s", at, next)
		}
		if again := schedule.Next(next.Add(-time.Nanosecond)); !schedule.afterEnd && !again.Equal(next) {
			t.Fatalf("%s is due as seen from %s, but just before it %s is", next, at, again)
		}
	})
}
