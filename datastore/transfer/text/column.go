package text

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"

	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/datastore/transfer/internal/arena"
)

// Type is what a column's text is stored as.
type Type string

// The types that a column can be given.
const (
	String    Type = "string"
	Integer   Type = "integer"
	Double    Type = "double"
	Boolean   Type = "boolean"
	Timestamp Type = "timestamp"
	// Blob reads base64.
	Blob Type = "blob"
)

// example is a value and where it stands: a line of CSV, or an offset of JSON.
type example struct {
	text  string
	place int64
	found bool
}

func (e *example) note(text string, place int64) {
	if !e.found {
		*e = example{strings.Clone(text[:min(len(text), 60)]), place, true}
	}
}

// column gathers what its values could all be, and then converts them.
type column struct {
	name, path       string
	wanted           Type
	unindexed, isKey bool
	children         map[string]*column

	// Text is a CSV cell or a JSON string. Only a cell may turn out to be a number or a boolean.
	texts          int64
	point, comma   numbers
	dates          dates
	notBoolean     bool
	separated      example // the first with a point, a comma or another mark in it
	exponent       example // the first number that has one and no mark
	spoiler        example // the first that left no type but string, after others had one
	literals       numbers // JSON's numbers
	literalSpoiler example
	zero           bool
	long           int64
	shapes         shape
	lastObject     int64

	// The outcome.
	textType, literalType Type
	decimal               byte
	dayFirst              bool
}

// shape is a set of JSON's other kinds of value.
type shape uint8

const (
	hasBoolean shape = 1 << iota
	hasObject
	hasArray
	hasNestedArray
)

func (c *column) isString() bool {
	return c.point.broken && c.comma.broken && c.notBoolean && c.dates.broken()
}

// addText takes a value into account. It fails only if a type is wanted.
func (c *column) addText(raw string, place int64) error {
	if c.texts++; len(raw) > entity.MaxIndexedSize {
		c.long++
	}
	if c.isString() && c.wanted == "" || c.wanted == String {
		return nil
	}
	s := strings.TrimSpace(raw)
	if s == "" && c.wanted != "" {
		return nil
	}
	if !c.notBoolean {
		_, ok := parseBoolean(s, c.wanted == Boolean)
		c.notBoolean = !ok
	}
	// Both marks read plain digits alike, so one reading serves until they part.
	if !c.separated.found && countDigits(strings.TrimPrefix(s, "-")) == len(strings.TrimPrefix(s, "-")) && c.point == c.comma {
		c.point.add(s, '.', c.wanted)
		c.comma = c.point
	} else if byPoint, byComma := c.point.add(s, '.', c.wanted), c.comma.add(s, ',', c.wanted); (byPoint || byComma) && strings.Trim(s, "0123456789+-eE") != "" {
		c.separated.note(s, place)
	} else if byPoint && strings.ContainsAny(s, "eE") {
		c.exponent.note(s, place)
	}
	c.zero = c.zero || s == "0" || s == "-0"
	c.dates.add(s, place, c.wanted == Timestamp)
	switch {
	case c.wanted == Blob:
		_, err := base64.StdEncoding.DecodeString(s)
		return c.refuseIf(err != nil, s)
	case c.isString() && (c.texts > 1 || isAmount(s)):
		c.spoiler.note(s, place)
	}
	return c.refuseIf(c.wanted != "" && c.isString(), s)
}

// isAmount reports whether text is a number but for a currency, a percent sign or digits of another script.
func isAmount(s string) bool {
	isSign := func(r rune) bool {
		return r == '%' || unicode.Is(unicode.Sc, r) || r > unicode.MaxASCII && unicode.IsDigit(r)
	}
	return strings.ContainsFunc(s, isSign) && strings.ContainsFunc(s, unicode.IsDigit) && !strings.ContainsFunc(s, unicode.IsLetter)
}

func (c *column) refuseIf(bad bool, s string) error {
	if bad {
		return fmt.Errorf("column %q: %.60q is not of type %s, or is spelled unlike the values before it", c.path, s, c.wanted)
	}
	return nil
}

// addLiteral takes a JSON number into account.
func (c *column) addLiteral(s string, place int64) error {
	if c.wanted == String {
		return nil
	}
	c.zero = c.zero || s == "0" || s == "-0"
	if !c.literals.add(s, '.', c.wanted) {
		c.literalSpoiler.note(s, place)
	}
	return c.refuseIf(c.wanted != "" && (c.literals.broken || c.wanted != Integer && c.wanted != Double), s)
}

func parseBoolean(s string, wanted bool) (value, ok bool) {
	const inferred = 6 // as spreadsheets write them in English, German and French
	words := [...]string{"false", "true", "falsch", "wahr", "faux", "vrai", "0", "1", "no", "yes", "n", "y", "f", "t"}
	for i, word := range words {
		if (i < inferred || wanted) && strings.EqualFold(s, word) {
			return i%2 == 1, true
		}
	}
	return false, false
}

var errChanged = errors.New("the file changed while it was being read")

// text converts a value by the column's outcome.
func (c *column) text(a *arena.Arena, raw string) (*pb.Value, error) {
	if c.textType == String {
		v := a.String(raw)
		v.ExcludeFromIndexes = len(raw) > entity.MaxIndexedSize
		return v, nil
	}
	s := strings.TrimSpace(raw)
	switch {
	case s == "":
		return a.Null(), nil
	case c.textType == Boolean:
		if b, ok := parseBoolean(s, true); ok {
			return a.Boolean(b), nil
		}
	case c.textType == Timestamp:
		d, isDate := scanDate(s)
		if t, ok := d.at(c.dayFirst); ok && isDate {
			return a.Time(t), nil
		}
	case c.textType == Blob:
		b, err := base64.StdEncoding.DecodeString(s)
		v := a.Blob(b)
		v.ExcludeFromIndexes = len(b) > entity.MaxIndexedSize
		return v, err
	default:
		if n, ok := scanNumber(s, c.decimal); ok {
			return convertNumber(a, n.plain, c.textType)
		}
	}
	return nil, errChanged
}

func convertNumber(a *arena.Arena, plain string, to Type) (*pb.Value, error) {
	switch to {
	case Integer:
		n, err := strconv.ParseInt(plain, 10, 64)
		return a.Integer(n), err
	case Double:
		f, err := strconv.ParseFloat(plain, 64)
		return a.Double(f), err
	}
	v := a.String(strings.Clone(plain))
	v.ExcludeFromIndexes = len(plain) > entity.MaxIndexedSize
	return v, nil
}
