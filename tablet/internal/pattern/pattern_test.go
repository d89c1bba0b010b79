package pattern

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"rsc.io/binaryregexp"
)

func mustCompile(t *testing.T, expr string) *Pattern {
	t.Helper()
	p, err := new(Compiler).Compile([]byte(expr))
	if err != nil {
		t.Fatalf("%q: %v", expr, err)
	}
	return p
}

func TestMatch(t *testing.T) {
	for _, c := range []struct {
		expr, field string
		want        bool
	}{
		{`a`, "a", true}, {`a`, "ab", false}, {`a`, "a\n", false},
		{`|a`, "", true}, {`|a`, "a", true}, {`|a`, "b", false},
		{`.`, "\n", false}, {`\C`, "\n", true}, {`\C*`, "\xff\x00\n", true}, {`a.*`, "a\n", false},
		{"\x80", "\x80", true}, {"\\\x80", "\x80", true}, {"[\\\x80]", "\x80", true}, {`\x80`, "\xc2\x80", false},
		{`§`, "§", true}, {`\xC2\xA7`, "§", true}, {`..`, "§", true}, {`.`, "§", false},
		{`\\C`, `\C`, true}, {`\\C`, `\x`, false}, {`\Q\C\E\C`, `\Cx`, true}, {`\Qa)`, "a)", true},
		{`[]a]\C`, "]x", true}, {`[^]]\C`, "ax", true}, {`[[:alpha:]]\C`, "a\n", true}, {`[\]]\C`, "]x", true},
		{"a\\\x00", "a\x00", true}, {`\x{100}`, "\x00", false}, {`(?i)k`, "K", true}, {`(?m)a$`, "a\n", false},
	} {
		if got, err := mustCompile(t, c.expr).Match(t.Context(), []byte(c.field)); got != c.want || err != nil {
			t.Errorf("%q on %q: got %v, %v", c.expr, c.field, got, err)
		}
	}
}

func TestStems(t *testing.T) {
	for expr, want := range map[string]string{
		`abc`:          "abc",
		`b|a|ab|`:      " a ab b",
		`user#(1|2).*`: "user#1* user#2*",
		`^a[xy]?`:      "a ax ay",
		`a\C*|ab|b`:    "a* b",
		`.*a`:          "*",
	} {
		var got []string
		for _, stem := range mustCompile(t, expr).Stems() {
			got = append(got, string(stem.Bytes)+map[bool]string{false: "*"}[stem.Exact])
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%q: got %q, want %q", expr, got, want)
		}
	}
}

func TestLongMatchHearsCancel(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := mustCompile(t, `a*b`).Match(ctx, bytes.Repeat([]byte("a"), 1<<20)); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

// The stems are a second matcher, so they are compared with an independent one.
func TestRandomPatternsAgreeWithPlainMatcher(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	var expression func(depth int) string
	expression = func(depth int) string {
		atoms := []string{"a", "b", `\xff`, "", ".", "(?s:.)", "(?s:.)*", "[ab]", "[^a]", "^", "$", `\n`, "(?i:A)", `\b`}
		if depth == 0 {
			return atoms[random.IntN(len(atoms))]
		}
		forms := []string{"%s%s", "%s%s", "(%s|%s)", "(?:%s)?%s", "%s(?:%s)*", "(?:%s){2}%s"}
		return fmt.Sprintf(forms[random.IntN(len(forms))], expression(random.IntN(depth)), expression(depth-1))
	}
	fields := []string{""}
	for i := 0; len(fields[i]) < 3; i++ {
		for _, b := range []string{"a", "b", "\n", "\xff"} {
			fields = append(fields, fields[i]+b)
		}
	}
	for range 3000 {
		expr := expression(random.IntN(5))
		p, plain := mustCompile(t, expr), binaryregexp.MustCompile(`\A(?:`+expr+`)\z`)
		for _, field := range fields {
			if got, _ := p.Match(t.Context(), []byte(field)); got != plain.MatchString(field) {
				t.Fatalf("%q on %q: got %v; replay with: go test ./tablet/internal/pattern", expr, field, got)
			}
		}
	}
}
