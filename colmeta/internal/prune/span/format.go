package span

import (
	"math"
	"strings"
	"time"

	"github.com/stele/stele/colmeta/stats"
)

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
