package span

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/stele/stele/lsm"
)

// Prefixed returns the range of the strings that start with prefix.
func Prefixed(prefix string) Range {
	r := Range{Value{S: prefix}, Top}
	if end := lsm.PrefixEnd([]byte(prefix)); end != nil {
		r.Hi = Value{S: string(end)}.Step(-1)
	}
	return r
}

// leading returns the first n characters of s, or fewer if it ends or stops being UTF-8, as a bound that was cut short may.
func leading(s string, n int64) (head string, whole bool) {
	end := 0
	for ; n > 0 && end < len(s); n-- {
		r, size := utf8.DecodeRuneInString(s[end:])
		if r == utf8.RuneError && size == 1 {
			return s[:end], false
		}
		end += size
	}
	return s[:end], true
}

// Left returns the Map to the first n characters.
func Left(n int64) Map {
	return func(r Range) (Range, bool) {
		r.Lo.S, _ = leading(r.Lo.S, n)
		r.Lo.N = Int{}
		if head, whole := leading(r.Hi.S, n); whole && !r.Hi.Open() {
			r.Hi = Value{S: head}
		}
		return r, true
	}
}

// OnText makes a Map of a function on single strings.
func OnText(f func(string) (Value, bool)) Map {
	return Pointwise(func(v Value) (Value, bool) {
		if !utf8.ValidString(v.S) {
			return v, false
		}
		return f(v.S)
	})
}

// ChangeCase returns s in lower or upper case. It reports false for letters whose
// case differs between libraries, or between versions of Unicode.
func ChangeCase(s string, upper bool) (string, bool) {
	for _, r := range s {
		settled := r < 0x180 && r != 'ß' && r != 'İ' || 0x386 <= r && r <= 0x3ce || 0x400 <= r && r <= 0x4bf
		if !settled && !unicode.In(r, unicode.Lo, unicode.N, unicode.P, unicode.S, unicode.Z) {
			return s, false
		}
	}
	if upper {
		return strings.ToUpper(s), true
	}
	return strings.ToLower(s), true
}

// Concatenate is the Operator of || on text. It is monotonic in the second argument.
func Concatenate(a, b Range) (Range, bool) {
	const longest = 1 << 16
	if !a.IsPoint() || len(a.Lo.S)+len(b.Lo.S)+len(b.Hi.S) > longest {
		return a, false
	}
	r := Range{Value{S: a.Lo.S + b.Lo.S}, Top}
	if !b.Hi.Open() {
		r.Hi = Value{S: a.Lo.S + b.Hi.S}
	}
	return r, true
}
