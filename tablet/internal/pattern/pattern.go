// Package pattern matches Bigtable's regular expressions: RE2 syntax, one byte
// a character, against a whole field.
package pattern

import (
	"context"
	"io"
	"regexp"
	"unicode/utf8"
)

// pollEvery is how many bytes of a long field are matched between looks at the context.
const pollEvery = 16 << 10

// Pattern is a compiled expression, safe for concurrent use.
type Pattern struct {
	steps  int
	stems  []Stem
	whole  bool           // the stems are all the matches there are
	regexp *regexp.Regexp // nil if whole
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
