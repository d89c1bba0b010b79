package pattern

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"
	"sync"
	"unicode/utf8"
)

// maxSteps bounds the patterns of one Compiler together, with repeats written out.
const maxSteps = 100_000

// Compiling costs several reads of a row, and applications repeat a few
// patterns. So small ones are kept, and all forgotten when there are too many.
const (
	maxRecent     = 256
	maxRecentSize = 512 // of the text, the steps and the stems, each
)

var recent = struct {
	sync.RWMutex
	patterns map[string]*Pattern
}{patterns: map[string]*Pattern{}}

// Compiler compiles the patterns of one request. The zero value is ready to use.
type Compiler struct{ steps int }

// Compile parses expr, which need not be UTF-8.
func (c *Compiler) Compile(expr []byte) (*Pattern, error) {
	recent.RLock()
	p := recent.patterns[string(expr)]
	recent.RUnlock()
	if p != nil {
		return p, c.spend(p.steps)
	}
	p, err := c.compile(expr)
	if err == nil && max(len(expr), p.steps, size(p.stems)) <= maxRecentSize {
		recent.Lock()
		defer recent.Unlock()
		if len(recent.patterns) == maxRecent {
			clear(recent.patterns)
		}
		recent.patterns[string(expr)] = p
	}
	return p, err
}

func (c *Compiler) spend(steps int) error {
	if c.steps += steps; c.steps > maxSteps {
		return fmt.Errorf("patterns expand to more than %d steps", maxSteps)
	}
	return nil
}

func (c *Compiler) compile(expr []byte) (*Pattern, error) {
	text, err := widen(expr)
	if err != nil {
		return nil, err
	}
	// Parsing before anchoring keeps "a)(b" from passing as balanced.
	tree, err := syntax.Parse(text, syntax.Perl)
	if err != nil {
		return nil, err
	}
	p := &Pattern{steps: steps(tree)}
	if err := c.spend(p.steps); err != nil {
		return nil, err
	}
	if p.stems, p.whole = stemsOf(tree); !p.whole {
		p.regexp, err = regexp.Compile(`\A(?:` + tree.String() + `)\z`)
	}
	return p, err
}

func steps(re *syntax.Regexp) int {
	n := 1 + len(re.Rune)/16 // a Unicode class has hundreds of ranges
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
