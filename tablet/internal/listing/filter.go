// Package listing parses the filter and the order of a ListBackups request.
package listing

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"

	"github.com/stele/stele/internal/lazy"
	"github.com/stele/stele/internal/refuse"
)

// maxLength bounds a filter or an order, and with that the parser's depth.
const maxLength = 4096

// value is a field's text or its number.
type value struct {
	text   string
	number int64
}

func (v value) compare(w value) int {
	return cmp.Or(cmp.Compare(v.number, w.number), strings.Compare(v.text, w.text))
}

type field struct {
	get   func(*adminpb.Backup) value
	parse func(string) (value, error) // nil for text
}

var fields = map[string]field{
	"name":         {get: func(b *adminpb.Backup) value { return lower(b.GetName()) }},
	"source_table": {get: func(b *adminpb.Backup) value { return lower(b.GetSourceTable()) }},
	"state":        {get: func(b *adminpb.Backup) value { return lower(b.GetState().String()) }},
	"start_time":   {func(b *adminpb.Backup) value { return instant(b.GetStartTime().AsTime()) }, parseTime},
	"end_time":     {func(b *adminpb.Backup) value { return instant(b.GetEndTime().AsTime()) }, parseTime},
	"expire_time":  {func(b *adminpb.Backup) value { return instant(b.GetExpireTime().AsTime()) }, parseTime},
	"size_bytes":   {func(b *adminpb.Backup) value { return value{number: b.GetSizeBytes()} }, parseNumber},
}

func lower(s string) value      { return value{text: strings.ToLower(s)} }
func instant(t time.Time) value { return value{number: t.UnixMicro()} }

func parseTime(s string) (value, error) {
	t, err := time.Parse(time.RFC3339, strings.ToUpper(s))
	return instant(t), err
}

func parseNumber(s string) (value, error) {
	n, err := strconv.ParseInt(s, 10, 64)
	return value{number: n}, err
}

func lookup(name string) (field, error) {
	f, ok := fields[strings.ToLower(name)]
	if !ok {
		return f, refuse.Invalid("unknown field %.40q", name)
	}
	return f, nil
}

// Filter reports whether a backup is listed.
type Filter func(*adminpb.Backup) bool

var (
	comparison = lazy.Regexp(`^(\w+)\s*(<=|>=|!=|[<>=:])\s*(?:"([^"]*)"|([^\s()"]+))`)
	keyword    = lazy.Regexp(`^(?i:AND|OR|NOT)\b`)
)

// ParseFilter reads comparisons joined by AND, OR, NOT and parentheses. As in
// Google's other list filters, OR binds tighter than AND, which may be left out.
func ParseFilter(text string) (Filter, error) {
	if len(text) > maxLength {
		return nil, refuse.Invalid("filter of %d bytes is over the limit of %d", len(text), maxLength)
	}
	p := parser{rest: strings.TrimSpace(text)}
	if p.rest == "" {
		return func(*adminpb.Backup) bool { return true }, nil
	}
	filter, err := p.conjunction()
	if err == nil && p.rest != "" {
		err = p.expected("the end")
	}
	if err != nil {
		return nil, refuse.In(err, "filter")
	}
	return filter, nil
}

type parser struct{ rest string }

func (p *parser) skip(n int) { p.rest = strings.TrimSpace(p.rest[n:]) }

func (p *parser) accept(token string) bool {
	found := strings.HasPrefix(p.rest, token)
	if len(token) > 1 {
		found = strings.EqualFold(keyword().FindString(p.rest), token)
	}
	if found {
		p.skip(len(token))
	}
	return found
}

func (p *parser) expected(what string) error {
	return refuse.Invalid("expected %s at %.40q", what, p.rest)
}

func (p *parser) conjunction() (Filter, error) {
	left, err := p.disjunction()
	if err != nil || p.rest == "" || p.rest[0] == ')' {
		return left, err
	}
	p.accept("AND")
	right, err := p.conjunction()
	return func(b *adminpb.Backup) bool { return left(b) && right(b) }, err
}

func (p *parser) disjunction() (Filter, error) {
	left, err := p.term()
	if err != nil || !p.accept("OR") {
		return left, err
	}
	right, err := p.disjunction()
	return func(b *adminpb.Backup) bool { return left(b) || right(b) }, err
}

func (p *parser) term() (Filter, error) {
	switch {
	case p.accept("NOT"):
		inner, err := p.term()
		return func(b *adminpb.Backup) bool { return !inner(b) }, err
	case p.accept("("):
		inner, err := p.conjunction()
		if err == nil && !p.accept(")") {
			err = p.expected("')'")
		}
		return inner, err
	}
	match := comparison().FindStringSubmatch(p.rest)
	if match == nil {
		return nil, p.expected("a field, an operator and a value")
	}
	p.skip(len(match[0]))
	return compare(match[1], match[2], match[3]+match[4])
}

func compare(name, operator, operand string) (Filter, error) {
	f, err := lookup(name)
	if err != nil {
		return nil, err
	}
	want := lower(operand)
	if f.parse != nil {
		if want, err = f.parse(operand); err != nil {
			return nil, refuse.Invalid("%.40q is not a value of %s", operand, name)
		}
	} else if operator == ":" {
		return func(b *adminpb.Backup) bool { return strings.Contains(f.get(b).text, want.text) }, nil
	}
	return func(b *adminpb.Backup) bool {
		switch order := f.get(b).compare(want); {
		case order < 0:
			return operator[0] == '<' || operator == "!="
		case order > 0:
			return operator[0] == '>' || operator == "!="
		}
		return operator != "<" && operator != ">" && operator != "!="
	}, nil
}
