package text

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"

	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/datastore/transfer/internal/arena"
)

const (
	// maxColumns bounds memory where objects are keyed by data. Values beyond it are typed one by one.
	maxColumns = 10_000
	// A record within these cannot pass Datastore's limits on size, depth or indexed values.
	usualSize, usualDepth = 16 << 10, 8
	// maxNotes keeps a report readable, and bounds the search for lines.
	maxNotes = 20
)

// Column says how a column is stored.
type Column struct {
	Name string `json:"name"`
	// Type is one or more of the Types, "entity" and "array"; or "id" or "name" for the key.
	Type      string `json:"type"`
	Unindexed bool   `json:"unindexed,omitempty"`
}

// schema is a file's columns.
type schema struct {
	Survey
	opts Options
	all  []*column
	keys keySet
	// separator is that of a CSV file, which hints at its decimal mark.
	separator rune
	lineOf    func(place int64) int
}

func newSchema(opts Options) (*schema, error) {
	types := []Type{String, Integer, Double, Boolean, Timestamp, Blob}
	for name, wanted := range opts.Types {
		if !slices.Contains(types, wanted) {
			return nil, fmt.Errorf("--type %s=%s: the types are %v", name, wanted, types)
		}
	}
	switch key := opts.Types[opts.Key]; {
	case opts.Kind == "":
		return nil, errors.New("plain rows and objects need one --kind, and at most one --namespace")
	case opts.LastWins && opts.Key == "":
		return nil, errors.New("--last-wins needs a --key")
	case key != "" && key != String && key != Integer:
		return nil, fmt.Errorf("a key is an integer or a string, not a %s", key)
	case !slices.Contains([]string{"", "dmy", "mdy"}, opts.DateOrder):
		return nil, fmt.Errorf("--date-order is dmy or mdy, not %q", opts.DateOrder)
	case !slices.Contains([]string{"", "point", "comma"}, opts.Decimal):
		return nil, fmt.Errorf("--decimal is point or comma, not %q", opts.Decimal)
	}
	return &schema{opts: opts}, nil
}

// newColumn rules out from the start what the options or the format do not allow.
func (s *schema) newColumn(name, path string) *column {
	c := &column{name: name, path: path, wanted: s.opts.Types[path], unindexed: slices.Contains(s.opts.Unindexed, path)}
	c.isKey = path == s.opts.Key && name == path && path != ""
	inferred := c.wanted == "" && s.separator != 0
	numeric := inferred || c.wanted == Integer || c.wanted == Double
	c.point.broken, c.comma.broken = !numeric || s.opts.Decimal == "comma", !numeric || s.opts.Decimal == "point"
	c.notBoolean = c.isKey || !inferred && c.wanted != Boolean
	dated := c.wanted == Timestamp || c.wanted == "" && !c.isKey
	c.dates.notDayFirst, c.dates.notMonthFirst = !dated || s.opts.DateOrder == "mdy", !dated || s.opts.DateOrder == "dmy"
	return c
}

func (s *schema) addColumn(name, path string) *column {
	c := s.newColumn(name, path)
	s.checkName(name)
	s.all = append(s.all, c)
	return c
}

func (s *schema) checkName(name string) {
	s.Unusual = s.Unusual || name == "" || len(name) > entity.MaxNameSize || strings.HasPrefix(name, "__")
}

func (s *schema) note(format string, args ...any) {
	if len(s.Notes) < maxNotes {
		s.Notes = append(s.Notes, fmt.Sprintf(format, args...))
	}
}

// decide gives every column its type, once all values have been seen.
func (s *schema) decide() error {
	if err := s.checkOptions(); err != nil && (s.Records > 0 || s.separator != 0) {
		return err
	}
	for _, c := range s.all {
		if err := s.decideColumn(c); err != nil {
			return err
		}
		s.describe(c)
	}
	earlier, later, err := s.keys.firstRepeat()
	if later != 0 {
		return lineError{s.lineOf(later), fmt.Errorf("the key column %q has the same value as on line %d: choose another --key, or give --last-wins to keep only the last record of each", s.opts.Key, s.lineOf(earlier))}
	}
	return err
}

// addKey takes a value of the key column into account.
func (s *schema) addKey(c *column, text string, place int64) error {
	if text = strings.TrimSpace(text); text == "" {
		return s.missingKey()
	}
	if s.opts.LastWins {
		return nil
	}
	if c.wanted == Integer { // 007 and 7 are one id
		text = strings.TrimLeft(text, "+0")
	}
	return s.keys.add(text, place)
}

func (s *schema) checkOptions() error {
	var paths []string
	for _, c := range s.all {
		paths = append(paths, c.path)
	}
	for _, name := range slices.Concat([]string{s.opts.Key}, s.opts.Unindexed, slices.Sorted(maps.Keys(s.opts.Types))) {
		if name != "" && !slices.Contains(paths, name) {
			return fmt.Errorf("there is no column %q; the columns are %q", name, paths[:min(len(paths), 50)])
		}
	}
	return nil
}

func (s *schema) decideColumn(c *column) error {
	c.textType, c.literalType, c.decimal = cmp.Or(c.wanted, String), cmp.Or(c.wanted, c.literals.kind()), '.'
	switch {
	case c.isKey:
		return s.decideKey(c)
	case c.texts == 0 || c.wanted == String || c.wanted == Blob || c.isString():
	case !c.notBoolean:
		c.textType = Boolean
	case !c.dates.broken():
		c.textType = Timestamp
		return s.decideDates(c)
	default:
		return s.decideNumbers(c)
	}
	return nil
}

// decideKey makes ids only of a column whose every value is plainly one.
func (s *schema) decideKey(c *column) error {
	cells := cmp.Or(c.wanted, Integer)
	if c.texts > 0 && c.point.broken {
		cells = c.comma.kind()
	} else if c.texts > 0 {
		cells = c.point.kind()
	}
	switch c.textType = String; {
	case cells == Integer && c.literalType == Integer && !c.zero && !c.separated.found:
		c.textType = Integer
	case c.wanted == Integer:
		return fmt.Errorf("column %q cannot give ids, which are plain integers other than 0", c.path)
	case cells != String && c.literalType != String && (cells == Double || c.literalType == Double):
		return fmt.Errorf("the key column %q has numbers with a fraction or an exponent: write ids as integers, or give --type %[1]s=string", c.path)
	case c.zero && cells == Integer && c.literalType == Integer:
		s.note("the key column %q gives names, because 0 cannot be an id", c.path)
	}
	return nil
}

func (s *schema) unclear(c *column, at example, doubt, fix string) error {
	return lineError{s.lineOf(at.place), fmt.Errorf("column %q: %q %s: give %s, or --type %s=string", c.path, at.text, doubt, fix, c.path)}
}

func (s *schema) decideDates(c *column) error {
	either := !c.dates.notDayFirst && !c.dates.notMonthFirst
	switch {
	case c.dates.shortYear.found && c.wanted == "":
		return s.unclear(c, c.dates.shortYear, "has a year of two digits", "--type "+c.path+"=timestamp to read it as one of 1969 to 2068")
	case either && c.dates.ambiguous.found && !c.dates.dotted:
		return s.unclear(c, c.dates.ambiguous, "may have the day or the month first", "--date-order dmy or mdy")
	}
	c.dayFirst = !c.dates.notDayFirst
	return nil
}

func (s *schema) decideNumbers(c *column) error {
	read, clear := &c.point, true
	if c.point.broken {
		read, c.decimal = &c.comma, ','
	}
	switch {
	case !c.separated.found || s.opts.Decimal != "":
	case !c.point.broken && !c.comma.broken: // 1.234, 1,234 or 1 234
		clear = !c.point.grouped && s.separator != ';'
	case c.point.broken && c.wanted == "": // 1,5 may be a list, and 1.234.567 an address
		clear = c.comma.mixed && (c.comma.grouped || s.separator != ',')
	}
	if !clear {
		return s.unclear(c, c.separated, "can be read in more than one way", "--decimal point or comma")
	}
	if c.textType = cmp.Or(c.wanted, read.kind()); c.wanted == "" && read.mixed && !read.measured {
		c.textType, c.spoiler = String, c.exponent // 12E3 may well be a code
	}
	return nil
}

func (s *schema) describe(c *column) {
	if at := cmp.Or(c.literalSpoiler, c.spoiler); at.found && len(s.Notes) < maxNotes {
		s.note("column %q is stored as text because of %q on line %d", c.path, at.text, s.lineOf(at.place))
	}
	if c.isKey {
		s.Columns = append(s.Columns, Column{Name: c.path, Type: map[Type]string{Integer: "id", String: "name"}[c.textType]})
		return
	}
	var types []string
	for name, present := range map[string]bool{"array": c.shapes&hasArray != 0, "entity": c.shapes&hasObject != 0, "boolean": c.shapes&hasBoolean != 0} {
		if present {
			types = append(types, name)
		}
	}
	if c.literals.seen {
		types = append(types, string(c.literalType))
	}
	if c.texts > 0 || len(types) == 0 {
		types = append(types, string(c.textType))
	}
	slices.Sort(types)
	s.Columns = append(s.Columns, Column{Name: c.path, Type: strings.Join(slices.Compact(types), " "), Unindexed: c.unindexed})
	if c.long > 0 && !c.unindexed && c.textType == String {
		s.note("column %q has %d values over %d bytes, which are not indexed", c.path, c.long, entity.MaxIndexedSize)
	}
	if c.shapes&hasNestedArray != 0 {
		s.note("column %q has arrays in arrays: each inner one is stored as an entity with the property %q", c.path, innerArrayName)
	}
}

// newKey returns an entity's key, which is incomplete without a key column.
func (s *schema) newKey(a *arena.Arena, c *column, text string) (key *pb.Key, err error) {
	var id int64
	if c != nil && c.textType == Integer {
		id, err = strconv.ParseInt(strings.TrimSpace(text), 10, 64)
		text = ""
	}
	key = a.Key()
	key.PartitionId.NamespaceId = s.opts.Namespace
	a.Extend(key, s.opts.Kind, id, text)
	return key, err
}

func (s *schema) missingKey() error {
	return fmt.Errorf("the key column %q is missing or empty, or is not a string or a number at the top level", s.opts.Key)
}
