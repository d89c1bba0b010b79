// Package sql parses one SQL expression as DuckDB reads it.
//
// Special syntax becomes the call that it stands for: a LIKE b is like(a, b), and
// EXTRACT(year FROM d) is date_part('year', d). Subqueries are skipped, not parsed.
package sql

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// Limits on what Parse accepts. A run of ANDs or of ORs counts as one level.
const (
	maxLength = 16 << 20
	maxDepth  = 1000
)

// Kind says what an Expr is, and what its Text and Args hold.
type Kind uint8

// The kinds of expression.
const (
	Null    Kind = iota
	Bool         // Text is "true" or "false"
	Number       // Text is the literal without underscores, with its sign
	String       // Text is the value
	Name         // Text is an identifier as written, unquoted
	Field        // Args[0].Text
	Call         // Text is a function in lower case, or an operator
	Method       // Args[0].Text(Args[1:]), where Args[0] may also name a schema
	Cast         // Args[0] as type Text; Args[1:] are the type's numbers
	TryCast      // as Cast
	And          // two or more Args
	Or           // two or more Args
	Not          // Args[0]
	Compare      // Text is =, !=, <, <=, > or >=
	Any          // Args[0] Text ANY(Args[1])
	All          // Args[0] Text ALL(Args[1])
	Same         // Args[0] IS NOT DISTINCT FROM Args[1]
	Is           // Args[0] IS Text: "null", "true" or "false"
	In           // Args[0] IN (Args[1:])
	Between      // Args[0] BETWEEN Args[1] AND Args[2]
	Case         // pairs of condition and result, then the ELSE result
	Switch       // CASE Args[0] WHEN ..., then as Case
	List         // [Args]
	Row          // (Args)
	Lambda       // Args[0] is the body, and the rest are Names that it binds
	Opaque       // a subquery or parameter; Args are expressions inside it that name columns
)

// Expr is a node of a parsed expression.
type Expr struct {
	Kind       Kind
	depth      int16
	Start, End int32 // byte offsets in the source
	Text       string
	Args       []*Expr
}

// Error is a mistake at a place in an expression.
type Error struct {
	Offset       int // in bytes, from 0
	Line, Column int // in characters, from 1
	Message      string
}

func (e *Error) Error() string {
	if e.Line > 1 {
		return fmt.Sprintf("line %d, character %d: %s", e.Line, e.Column, e.Message)
	}
	return fmt.Sprintf("character %d: %s", e.Column, e.Message)
}

// Errorf returns an Error at a byte offset of source.
func Errorf(source string, offset int, format string, args ...any) *Error {
	before := source[:offset]
	return &Error{
		Offset:  offset,
		Line:    1 + strings.Count(before, "\n"),
		Column:  1 + utf8.RuneCountInString(before[strings.LastIndexByte(before, '\n')+1:]),
		Message: fmt.Sprintf(format, args...),
	}
}

// Excerpt shortens a piece of source to one line that fits in a message.
func Excerpt(text string) string {
	const most = 120
	if len(text) > most {
		text = strings.ToValidUTF8(text[:most], "") + "..."
	}
	return strings.ReplaceAll(strings.ReplaceAll(text, "\r", ""), "\n", " ")
}

// QuoteName returns name as an identifier, in quotes if it needs them.
func QuoteName(name string) string {
	plain := name != "" && isLetter(name[0]) && !isReserved(strings.ToLower(name)) && wordEnd(name, 0) == len(name)
	if plain {
		return name
	}
	return `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
}

// QuoteString returns text as a string literal.
func QuoteString(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }
