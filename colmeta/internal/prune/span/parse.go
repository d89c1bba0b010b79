package span

import (
	"encoding/hex"
	"errors"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/stele/stele/colmeta/stats"
)

const spaces = " \t\n\v\f\r"

// Parse casts text to a type, and reports whether it is valid. Where the text has more
// digits than the type, the result runs between the neighbours on either side.
func Parse(text string, t stats.Type, zone Zone) (Span, bool) {
	trimmed := strings.Trim(text, spaces)
	switch t.Kind {
	case stats.String:
		return Of(Point(Value{S: text})), true
	case stats.Binary:
		return parseBlob(text)
	case stats.UUID:
		bytes, err := hex.DecodeString(strings.ReplaceAll(strings.Trim(trimmed, "{}"), "-", ""))
		return Of(Point(Value{S: string(bytes)})), err == nil && len(bytes) == 16
	case stats.Bool:
		switch strings.ToLower(trimmed) {
		case "true", "t", "yes", "y", "1":
			return True.Span(), true
		case "false", "f", "no", "n", "0":
			return False.Span(), true
		}
		return Unknown, false
	case stats.Int, stats.Uint, stats.Decimal:
		return parseExact(strings.ReplaceAll(trimmed, "_", ""), t.Scale)
	case stats.Float:
		return parseFloat(strings.ReplaceAll(trimmed, "_", ""), t.Bits)
	case stats.Date, stats.Timestamp, stats.Time:
		return parseTemporal(trimmed, t, zone)
	}
	return Unknown, true
}

func parseBlob(text string) (Span, bool) {
	pieces := strings.Split(text, `\`)
	blob := []byte(pieces[0])
	for _, piece := range pieces[1:] {
		if len(piece) < 3 || piece[0] != 'x' {
			return Unknown, false
		}
		var err error
		if blob, err = hex.AppendDecode(blob, []byte(piece[1:3])); err != nil {
			return Unknown, false
		}
		blob = append(blob, piece[3:]...)
	}
	return Of(Point(Value{S: string(blob)})), true
}

func parseFloat(text string, bits int) (Span, bool) {
	if strings.EqualFold(strings.TrimLeft(text, "+-"), "nan") {
		return OnlyNaN, true
	}
	double, err := strconv.ParseFloat(text, 64)
	own, _ := strconv.ParseFloat(text, max(bits, 32))
	valid := (err == nil || errors.Is(err, strconv.ErrRange)) && !strings.ContainsAny(text, "xX")
	return Of(floats(min(double, own), max(double, own))), valid
}

func parseExact(text string, scale int) (Span, bool) {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil && scale == 0 {
		return Of(Point(Number(n))), true
	}
	if lower := strings.ToLower(text); strings.HasPrefix(lower, "0x") || strings.HasPrefix(lower, "0b") {
		n, err := strconv.ParseUint(lower, 0, 64)
		return Times(Pow10(scale)).Apply(Of(Point(Value{N: Int{Lo: n}}))), err == nil
	}
	if _, valid := parseFloat(text, 64); !valid || strings.ContainsAny(text, "nN") {
		return Unknown, false
	}
	if exponent := strings.IndexAny(text, "eE"); len(text) > 100 || exponent >= 0 && len(text)-exponent > 4 {
		return Unknown, true
	}
	exact, ok := new(big.Rat).SetString(text)
	if !ok {
		return Unknown, false
	}
	exact.Mul(exact, new(big.Rat).SetInt(Pow10(scale).big()))
	floor, ok := intOfBig(new(big.Int).Div(exact.Num(), exact.Denom()))
	r := Point(Value{N: floor})
	if !exact.IsInt() {
		r.Hi = r.Hi.Step(1)
	}
	if !ok {
		return Unknown, true
	}
	return Of(r), true
}

// scanner reads the fields of a date or time.
type scanner struct{ rest string }

func (s *scanner) take(oneOf string) bool {
	found := s.rest != "" && strings.IndexByte(oneOf, s.rest[0]) >= 0
	if found {
		s.rest = s.rest[1:]
	}
	return found
}

func (s *scanner) word(word string) bool {
	found := len(s.rest) >= len(word) && strings.EqualFold(s.rest[:len(word)], word)
	if found {
		s.rest = s.rest[len(word):]
	}
	return found
}

func (s *scanner) skipSpaces() { s.rest = strings.TrimLeft(s.rest, spaces) }

func (s *scanner) number(mostDigits int) (n int64, digits int) {
	for ; digits < min(mostDigits, len(s.rest)) && s.rest[digits]-'0' <= 9; digits++ {
		n = n*10 + int64(s.rest[digits]-'0')
	}
	s.rest = s.rest[digits:]
	return n, digits
}

// fraction reads the digits after a point as nanoseconds.
func (s *scanner) fraction() int64 {
	if !s.take(".") {
		return 0
	}
	n, digits := s.number(9)
	s.rest = strings.TrimLeft(s.rest, "0123456789")
	return n * int64(math.Pow10(9-digits))
}

func (s *scanner) date() (Value, bool) {
	negative := s.take("-")
	year, digits := s.number(7)
	separator := s.rest[:min(1, len(s.rest))]
	if digits == 0 || !s.take(`-/\ `) {
		return Value{}, false
	}
	month, _ := s.number(2)
	separated := s.take(separator)
	day, _ := s.number(2)
	if negative {
		year = -year
	} else if s.word(" (BC)") {
		year = 1 - year
	}
	date, ok := MakeDate(year, month, day)
	return date, ok && separated
}

// clock reads H:M:S.f, whose later fields may be left out.
func (s *scanner) clock(mostHours int64) (nanos int64, ok bool) {
	hours, digits := s.number(6)
	ok = digits > 0 && s.take(":")
	minutes, _ := s.number(2)
	var seconds int64
	if s.take(":") {
		seconds, _ = s.number(2)
		nanos = s.fraction()
	}
	nanos += hours*Hour + (minutes*60+seconds)*Second
	return nanos, ok && minutes < 60 && seconds < 60 && nanos <= mostHours*Hour
}

// zone reads the rest as Z, an offset or a name. It returns nil if there is none.
func (s *scanner) zone() (zone *Zone, ok bool) {
	s.skipSpaces()
	sign := int64(1)
	switch {
	case s.rest == "":
		return nil, true
	case s.rest == "Z":
		return &Zone{time.UTC}, true
	case s.take("-"):
		sign = -1
	case !s.take("+"):
		named := ZoneNamed(s.rest)
		return &named, s.rest[0]|0x20-'a' < 26 && !strings.ContainsAny(s.rest, spaces) && !strings.EqualFold(s.rest[1:], "M") // AM or PM
	}
	hours, digits := s.number(2)
	s.take(":")
	minutes, _ := s.number(2)
	s.take(":")
	seconds, _ := s.number(2)
	return &Zone{time.FixedZone("", int(sign*(hours*3600+minutes*60+seconds)))}, digits > 0 && s.rest == ""
}

func parseTemporal(text string, t stats.Type, session Zone) (Span, bool) {
	// Infinity is stored as the last value of the column's unit, which for nanoseconds is in 2262.
	const far = math.MaxInt64 - 2*Day
	switch lower := strings.ToLower(text); {
	case t.Kind == stats.Time:
	case lower == "infinity" || lower == "inf":
		return Of(Range{Number(far), Top}), true
	case lower == "-infinity" || lower == "-inf":
		return Of(Range{Bottom, Number(-far)}), true
	case lower == "epoch":
		text = "1970-01-01"
	}
	s := scanner{text}
	date, ok := s.date()
	if !ok && t.Kind == stats.Time {
		s, date, ok = scanner{"T" + text}, Value{}, true
	}
	var nanos int64
	var zone *Zone
	if ok && s.rest != "" {
		ok = s.take("T" + spaces)
		s.skipSpaces()
		var clockOK, zoneOK bool
		nanos, clockOK = s.clock(24)
		zone, zoneOK = s.zone()
		ok = ok && clockOK && zoneOK
	}
	wall := Point(date.Step(nanos))
	switch {
	case !ok:
		return Unknown, false
	case t.Kind == stats.Date:
		return Of(Point(date)), true
	case t.Kind == stats.Time && date != Value{} && (zone != nil || nanos == Day):
		return Unknown, true
	case t.Kind == stats.Time:
		wall = timeIn(nanos, t.UTC, zone, session)
	case t.UTC && zone == nil:
		wall, _ = session.Instant(wall)
	case t.UTC:
		wall, _ = zone.Instant(wall)
	case zone != nil: // DuckDB 1.5 drops the offset; earlier versions and other engines go to UTC
		wall, _ = Either(Identity, zone.Instant)(wall)
	}
	return Snap(IntOf(Microsecond), Outward).Apply(Of(wall)), true
}

// timeIn returns a time of day. One with a zone orders by its time in UTC, and never equals one of another zone.
func timeIn(nanos int64, withZone bool, zone *Zone, session Zone) Range {
	if zone == nil {
		zone = &session
	}
	if !withZone {
		return between(nanos, nanos)
	}
	if !zone.knows(time.Time{}) {
		return between(nanos-16*Hour, nanos+16*Hour)
	}
	if offset := int64(zone.offset(time.Time{})); offset != 0 {
		return between(nanos-offset-1, nanos-offset+1)
	}
	return between(nanos, nanos)
}
