package sql

import (
	"slices"
	"strings"
)

// Parse returns the expression in source, or nil if source holds only spaces and comments.
// Its error is an *Error.
func Parse(source string) (*Expr, error) {
	if len(source) > maxLength {
		return nil, Errorf(source, 0, "the expression has %d bytes; the limit is %d", len(source), maxLength)
	}
	p := parser{source: source}
	p.advance()
	var e *Expr
	if p.token.kind != tokenEnd {
		e = p.expr(levelOr)
	}
	if p.token.kind != tokenEnd {
		p.expected("an operator or the end")
	}
	if p.err != nil {
		return nil, p.err
	}
	return e, nil
}

// level is how tightly an operator binds.
type level uint8

const (
	levelNone level = iota
	levelOr
	levelAnd
	levelNot
	levelIs
	levelCompare
	levelPattern // also BETWEEN and IN
	levelOther
	levelAdd
	levelMultiply
	levelPower
	levelZone
	levelCollate
	levelSign
)

// parser keeps its first error, and from then on sees only the end of the text.
type parser struct {
	source  string
	token   token
	lastEnd int // of the token before
	nesting int
	err     *Error
}

func (p *parser) fail(offset int, format string, args ...any) {
	if p.err == nil {
		p.err = Errorf(p.source, offset, format, args...)
	}
	p.token = token{start: len(p.source), end: len(p.source)}
}

func (p *parser) expected(what string) {
	found := "the end"
	if p.token.kind != tokenEnd {
		found = Excerpt(p.source[p.token.start:p.token.end])
	}
	p.fail(p.token.start, "syntax error: expected %s, found %s", what, found)
}

func (p *parser) peek() token { return lex(p.source, p.token.end) }

func (p *parser) advance() token {
	taken := p.token
	p.lastEnd, p.token = taken.end, p.peek()
	if p.token.kind == tokenBad {
		p.fail(p.token.start, "syntax error: %s", p.token.text)
	}
	return taken
}

// is reports whether t is one of the given keywords or symbols.
func (t token) is(texts ...string) bool {
	return (t.kind == tokenWord || t.kind == tokenSymbol) && slices.Contains(texts, t.text)
}

func (p *parser) accept(texts ...string) bool {
	found := p.token.is(texts...)
	if found {
		p.advance()
	}
	return found
}

func (p *parser) expect(text string) {
	if !p.accept(text) {
		p.expected(text)
	}
}

// node returns an expression that runs from start to the last token taken.
func (p *parser) node(kind Kind, text string, start int32, args ...*Expr) *Expr {
	e := &Expr{Kind: kind, Text: text, Args: args, Start: start, End: max(start, int32(p.lastEnd))}
	for _, arg := range args {
		e.depth = max(e.depth, arg.depth+1)
	}
	if e.depth > maxDepth {
		p.tooDeep()
	}
	return e
}

func (p *parser) tooDeep() {
	p.fail(p.token.start, "the expression nests more than %d levels deep", maxDepth)
}

func (p *parser) here() int32 { return int32(p.token.start) }

// infixLevel returns the level of the current token as an operator after an operand.
func (p *parser) infixLevel() level {
	if p.token.kind != tokenWord && p.token.kind != tokenSymbol {
		return levelNone
	}
	switch p.token.text {
	case "or":
		return levelOr
	case "and":
		return levelAnd
	case "is", "isnull", "notnull":
		return levelIs
	case "=", "==", "!=", "<>", "<", "<=", ">", ">=":
		return levelCompare
	case "between", "in", "like", "ilike", "glob", "similar":
		return levelPattern
	case "not":
		if p.peek().is("null") {
			return levelNot
		}
		return levelPattern
	case "||", "&", "|", "<<", ">>", "<<=", ">>=", "^@", "@>", "<@", "&&", "<->", "<=>", "->", "->>", "!",
		"~", "!~", "~~", "!~~", "~~*", "!~~*", "~~~":
		return levelOther
	case "+", "-":
		return levelAdd
	case "*", "/", "//", "%":
		return levelMultiply
	case "^", "**":
		return levelPower
	case "at":
		return levelZone
	case "collate":
		return levelCollate
	}
	return levelNone
}

// expr parses operands joined by operators of the given level or tighter.
func (p *parser) expr(least level) *Expr {
	if p.nesting++; p.nesting > maxDepth {
		p.tooDeep()
	}
	left := p.prefix()
	for at := p.infixLevel(); at >= least; at = p.infixLevel() {
		left = p.infix(left, at)
	}
	p.nesting--
	return left
}

func (p *parser) prefix() *Expr {
	start := p.here()
	switch {
	case p.accept("not"):
		return p.node(Not, "", start, p.expr(levelNot))
	case p.token.is("-", "+"):
		sign := p.advance().text
		operand := p.expr(levelSign)
		if operand.Kind == Number && sign == "-" && operand.Text[0] != '-' {
			return p.node(Number, "-"+operand.Text, start)
		}
		return p.node(Call, sign, start, operand)
	case p.accept("~"):
		return p.node(Call, "~", start, p.expr(levelOther+1))
	case p.accept("@"):
		return p.node(Call, "abs", start, p.expr(levelOther+1))
	}
	return p.suffixes(p.primary())
}

func (p *parser) infix(left *Expr, at level) *Expr {
	start, operator := left.Start, p.advance().text
	switch at {
	case levelOr, levelAnd:
		args := []*Expr{left, p.expr(at + 1)}
		for p.accept(operator) {
			args = append(args, p.expr(at+1))
		}
		if at == levelOr {
			return p.node(Or, "", start, args...)
		}
		return p.node(And, "", start, args...)
	case levelNot:
		p.expect("null")
		return p.negated(true, p.node(Is, "null", start, left))
	case levelIs:
		return p.is(left, operator)
	case levelCompare:
		return p.comparison(left, operator)
	case levelPattern:
		negate := operator == "not"
		if negate {
			if !p.token.is("between", "in", "like", "ilike", "glob", "similar") {
				p.expected("BETWEEN, IN, LIKE, ILIKE, SIMILAR TO or NULL")
			}
			operator = p.advance().text
		}
		return p.negated(negate, p.pattern(left, operator))
	case levelZone:
		p.expect("time")
		p.expect("zone")
		return p.node(Call, "timezone", start, p.expr(at+1), left)
	case levelCollate:
		return p.node(Call, "collate", start, left, p.collation())
	}
	if operator == "!" {
		return p.node(Call, "factorial", start, left)
	}
	function, negate := operatorFunction(operator)
	return p.negated(negate, p.node(Call, function, start, left, p.expr(at+1)))
}

// collation parses a name such as de.NOCASE into a string.
func (p *parser) collation() *Expr {
	start := p.here()
	parts := []string{p.name().Text}
	for p.accept(".") {
		parts = append(parts, p.name().Text)
	}
	return p.node(String, strings.Join(parts, "."), start)
}

func operatorFunction(operator string) (function string, negate bool) {
	if negate = operator[0] == '!'; negate {
		operator = operator[1:]
	}
	switch operator {
	case "~":
		return "regexp_full_match", negate
	case "~~":
		return "like", negate
	case "~~*":
		return "ilike", negate
	case "~~~":
		return "glob", negate
	}
	return operator, negate
}

func (p *parser) negated(negate bool, e *Expr) *Expr {
	if negate {
		return p.node(Not, "", e.Start, e)
	}
	return e
}

func (p *parser) is(left *Expr, operator string) *Expr {
	if operator != "is" {
		return p.negated(operator == "notnull", p.node(Is, "null", left.Start, left))
	}
	negate := p.accept("not")
	switch {
	case p.accept("null", "unknown"):
		return p.negated(negate, p.node(Is, "null", left.Start, left))
	case p.token.is("true", "false"):
		return p.negated(negate, p.node(Is, p.advance().text, left.Start, left))
	case !p.accept("distinct"):
		p.expected("NULL, TRUE, FALSE or DISTINCT FROM")
	}
	p.expect("from")
	return p.negated(!negate, p.node(Same, "", left.Start, left, p.expr(levelIs+1)))
}

func (p *parser) comparison(left *Expr, operator string) *Expr {
	switch operator {
	case "==":
		operator = "="
	case "<>":
		operator = "!="
	}
	if p.atQuantifier() {
		kind := Any
		if p.advance().text == "all" {
			kind = All
		}
		return p.node(kind, operator, left.Start, left, p.primary())
	}
	e := p.node(Compare, operator, left.Start, left, p.expr(levelCompare+1))
	if p.infixLevel() == levelCompare {
		p.fail(p.token.start, "syntax error: comparisons do not chain; join them with AND or OR")
	}
	return e
}

func (p *parser) atQuantifier() bool { return p.token.is("any", "some", "all") && p.peek().is("(") }

func (p *parser) pattern(left *Expr, operator string) *Expr {
	start := left.Start
	switch operator {
	case "between":
		p.accept("asymmetric")
		low := p.expr(levelIs)
		p.expect("and")
		return p.node(Between, "", start, left, low, p.expr(levelPattern+1))
	case "in":
		return p.in(left)
	case "similar":
		p.expect("to")
		operator = "regexp_full_match"
	}
	if p.atQuantifier() {
		p.advance()
		return p.node(Opaque, "", start, left, p.primary())
	}
	args := []*Expr{left, p.expr(levelPattern + 1)}
	if p.accept("escape") {
		operator, args = operator+"_escape", append(args, p.expr(levelPattern+1))
	}
	return p.node(Call, operator, start, args...)
}

func (p *parser) in(left *Expr) *Expr {
	if !p.accept("(") {
		return p.node(Call, "contains", left.Start, p.suffixes(p.primary()), left)
	}
	if p.atSubquery() {
		p.skipToClose()
		return p.node(Opaque, "", left.Start, left)
	}
	if p.token.is(")") {
		p.expected("a value")
	}
	return p.node(In, "", left.Start, p.list([]*Expr{left}, ")")...)
}

// list appends expressions up to the closing symbol. A comma may follow the last.
func (p *parser) list(items []*Expr, closing string) []*Expr {
	for !p.token.is(closing) {
		if items = append(items, p.expr(levelOr)); !p.accept(",") {
			break
		}
	}
	p.expect(closing)
	return items
}

// suffixes parses the casts, fields, methods and subscripts after e.
func (p *parser) suffixes(e *Expr) *Expr {
	for {
		switch {
		case p.accept("::"):
			e = p.castTo(Cast, e)
		case p.accept("."):
			name := p.name().Text
			if p.accept("(") {
				e = p.method(e, name)
			} else {
				e = p.node(Field, name, e.Start, e)
			}
		case p.accept("["):
			e = p.subscript(e)
		default:
			return e
		}
	}
}

func (p *parser) subscript(e *Expr) *Expr {
	function, args := "array_extract", []*Expr{e}
	for {
		if p.token.is("-") && p.peek().is(":") { // [a:-:step] runs to the end
			p.advance()
		}
		if !p.token.is(":", "::") && (function == "array_extract" || !p.token.is("]")) {
			args = append(args, p.expr(levelOr))
		} else if function == "array_extract" {
			args = append(args, p.node(Number, "1", p.here()))
		}
		if !p.accept(":", "::") {
			break
		}
		function = "array_slice"
	}
	p.expect("]")
	return p.node(Call, function, e.Start, args...)
}
