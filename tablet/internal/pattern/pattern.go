// Package pattern matches Bigtable's regular expressions: RE2 syntax, one byte
// a character, against a whole field.
package pattern

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"regexp/syntax"
	"strings"
	"unicode/utf8"
)

// pollEvery is how many bytes of a long field are matched between looks at the context.
const pollEvery = 16 << 10

// Pattern is a compiled expression, safe for concurrent use.
type Pattern struct {
	stems  []Stem
	whole  bool           // the stems are all the matches there are
	regexp *regexp.Regexp // nil if whole
}

// MaxSteps bounds the patterns of one Compiler together, with repeats written out.
const MaxSteps = 100_000

// Compiler compiles the patterns of one request. The zero value is ready to use.
type Compiler struct{ steps int }

// Compile parses expr, which need not be UTF-8.
func (c *Compiler) Compile(expr []byte) (*Pattern, error) {
	text, err := widen(expr)
	if err != nil {
		return nil, err
	}
	// Parsing before anchoring keeps "a)(b" from passing as balanced.
	tree, err := syntax.Parse(text, syntax.Perl)
	if err != nil {
		return nil, err
	}
	if c.steps += steps(tree); c.steps > MaxSteps {
		return nil, fmt.Errorf("patterns expand to more than %d steps", MaxSteps)
	}
	p := &Pattern{}
	p.stems, p.whole = stemsOf(tree)
	if !p.whole {
		p.regexp, err = regexp.Compile(`\A(?:` + tree.String() + `)\z`)
	}
	return p, err
}

func steps(re *syntax.Regexp) int {
	n := 1
	if re.Op == syntax.OpLiteral {
		n = len(re.Rune)
	}
	for _, sub := range re.Sub {
		n += steps(sub)
	}
	if re.Op == syntax.OpRepeat {
		n *= max(re.Min, re.Max, 1)
	}
	return n
}

// widen rewrites a pattern for Go's parser: each byte becomes the rune of the
// same number, and \C, which that parser lacks, becomes "any character".
func widen(expr []byte) (string, error) {
	var out strings.Builder
	copyBytes := func(n int) {
		for _, b := range expr[:n] {
			out.WriteRune(rune(b))
		}
		expr = expr[n:]
	}
	inClass := false
	for len(expr) > 0 {
		switch c := expr[0]; {
		case c == '\\' && len(expr) > 1:
			switch next := expr[1]; {
			case next == 'C' && inClass:
				return "", errors.New(`\C is not allowed in a character class`)
			case next == 'C':
				out.WriteString(`(?s:.)`)
				expr = expr[2:]
			case next == 'Q':
				quoted, _, _ := bytes.Cut(expr[2:], []byte(`\E`))
				copyBytes(2 + len(quoted))
			case next >= utf8.RuneSelf:
				expr = expr[1:]
				copyBytes(1)
			default:
				copyBytes(2)
			}
		case c == '[' && !inClass:
			inClass = true
			copyBytes(1)
			for _, opening := range []byte("^]") { // a bracket that comes first is a member
				if len(expr) > 0 && expr[0] == opening {
					copyBytes(1)
				}
			}
		case inClass && bytes.HasPrefix(expr, []byte("[:")):
			n := 1
			if name, _, closed := bytes.Cut(expr[2:], []byte(":]")); closed {
				n = len(name) + 4
			}
			copyBytes(n)
		default:
			inClass = inClass && c != ']'
			copyBytes(1)
		}
	}
	return out.String(), nil
}

// Match reports whether the pattern matches all of field. It fails only if ctx ends.
func (p *Pattern) Match(ctx context.Context, field []byte) (bool, error) {
	switch {
	case !p.admits(field):
		return false, nil
	case p.whole:
		return true, nil
	case len(field) <= pollEvery && isASCII(field):
		return p.regexp.Match(field), nil
	}
	return p.regexp.MatchReader(&byteRunes{ctx: ctx, rest: field}), ctx.Err()
}

// Literal returns the only field that matches, if there is just one.
func (p *Pattern) Literal() (field []byte, ok bool) {
	if len(p.stems) != 1 || !p.stems[0].Exact || !p.whole {
		return nil, false
	}
	return p.stems[0].Bytes, true
}

func isASCII(field []byte) bool {
	for _, b := range field {
		if b >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

// byteRunes reads each byte as one character.
type byteRunes struct {
	ctx  context.Context
	rest []byte
}

func (r *byteRunes) ReadRune() (rune, int, error) {
	if len(r.rest) == 0 || len(r.rest)%pollEvery == 0 && r.ctx.Err() != nil {
		return 0, 0, io.EOF
	}
	b := r.rest[0]
	r.rest = r.rest[1:]
	return rune(b), 1, nil
}
