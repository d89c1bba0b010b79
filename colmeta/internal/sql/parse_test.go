package sql

import (
	"errors"
	"strings"
	"testing"
)

// show writes an expression in prefix form.
func show(e *Expr) string {
	kinds := map[Kind]string{
		Field: ".", Method: "method ", Cast: "cast ", TryCast: "try ", And: "and", Or: "or", Not: "not", Any: "any", All: "all", Same: "same",
		Is: "is ", In: "in", Between: "between", Case: "case", Switch: "switch", List: "list", Row: "row", Lambda: "lambda", Opaque: "?",
	}
	switch e.Kind {
	case Null:
		return "null"
	case String:
		return "<" + e.Text + ">"
	case Bool, Number, Name:
		return e.Text
	}
	text := "(" + kinds[e.Kind] + e.Text
	for _, arg := range e.Args {
		text += " " + show(arg)
	}
	return text + ")"
}

var examples = [][2]string{
	{`'it''s' = "Col ""1"""`, `(= <it's> Col "1")`},
	{`'C:\new' <> E'a\n\x41\101\'\\'`, "(!= <C:\\new> <a\nAA'\\>)"},
	{`$$it's$$ == $t$a$$b$t$`, `(= <it's> <a$$b>)`},
	{"'a' -- more\n 'b'", `<ab>`},
	{"a /* one /* two */ */ =\u00a0größe -- end", `(= a größe)`},
	{`1_000 + .5 + 1.e3 - -2E-1`, `(- (+ (+ 1000 .5) 1.e3) -2E-1)`},
	{`a OR b AND NOT c = d OR e`, `(or a (and b (not (= c d))) e)`},
	{`NOT a IS NULL AND b NOT NULL AND c ISNULL`, `(and (not (is null a)) (not (is null b)) (is null c))`},
	{`a = b IS NOT TRUE`, `(not (is true (= a b)))`},
	{`a IS DISTINCT FROM b + 1`, `(not (same a (+ b 1)))`},
	{`a || b + c * -d ^ 2 < e`, `(< (|| a (+ b (* c (^ (- d) 2)))) e)`},
	{`a<-1 AND b>=+2 AND c!=-3`, `(and (< a -1) (>= b (+ 2)) (!= c -3))`},
	{`a NOT BETWEEN 1 AND 2 AND b`, `(and (not (between a 1 2)) b)`},
	{`a BETWEEN 1 AND 2 = true`, `(= (between a 1 2) true)`},
	{`a NOT IN (1, 2,) OR a IN [1] OR a IN b.c`, `(or (not (in a 1 2)) (contains (list 1) a) (contains (.c b) a))`},
	{`a NOT ILIKE 'x' || y ESCAPE '!'`, `(not (ilike_escape a (|| <x> y) <!>))`},
	{`a !~~ b AND a ~~* b AND a ~~~ b AND a SIMILAR TO b AND a !~ b`,
		`(and (not (like a b)) (ilike a b) (glob a b) (regexp_full_match a b) (not (regexp_full_match a b)))`},
	{`-1::TEXT`, `(- (cast text 1))`},
	{`a::DOUBLE PRECISION::DECIMAL(9, 2)::INT[]`, `(cast int[] (cast decimal (cast double a) 9 2))`},
	{`TRY_CAST(a AS TIMESTAMP(3) WITH TIME ZONE) = CAST(b AS STRUCT(x INT))`, `(= (try timestamptz a 3) (cast struct b))`},
	{`date = DATE '2024-01-01' AND time < TIME WITHOUT TIME ZONE '1:00'`, `(and (= date (cast date <2024-01-01>)) (< time (cast time <1:00>)))`},
	{`interval > INTERVAL '1 day' + INTERVAL 2 HOURS`, `(> interval (+ (cast interval <1 day>) (to_hours (trunc (cast double 2)))))`},
	{`a AT TIME ZONE 'UTC' > b COLLATE de.NOCASE`, `(> (timezone <UTC> a) (collate b <de.NOCASE>))`},
	{`CASE WHEN a THEN 1 END = CASE b WHEN 1 THEN 2 ELSE 3 END`, `(= (case a 1 null) (switch b 1 2 3))`},
	{`EXTRACT(Year FROM a) + POSITION('x' IN b)`, `(+ (date_part <Year> a) (strpos b <x>))`},
	{`SUBSTRING(a FROM 2 FOR 3) || SUBSTRING(a FOR 3) || TRIM(LEADING 'x' FROM a)`, `(|| (|| (substring a 2 3) (substring a 1 3)) (ltrim a <x>))`},
	{`a.b[1]['k'].Lower()[2:][:3]`, `(array_slice (array_slice (method lower (array_extract (array_extract (.b a) 1) <k>)) 2) 1 3)`},
	{`a > ALL(b) OR a = SOME(ARRAY[1])`, `(or (all> a b) (any= a (list 1)))`},
	{`(a, b) < ROW(1, 2)`, `(< (row a b) (row 1 2))`},
	{`list_filter(a, x -> x > 1 AND y) = list_reduce(a, (x, y) -> x)`, `(= (list_filter a (lambda (and (> x 1) y) x)) (list_reduce a (lambda x x y)))`},
	{`f(a, lambda x, i: x, j -> 'k', n := b)`, `(f a (lambda x x i) (-> j <k>) (? b))`},
	{`[x FOR x IN a IF x > b]`, `(? a (lambda x x) (lambda (> x b) x))`},
	{`{k: a, 'l': 1} = MAP {1: b}`, `(= (? a <l> 1) (? 1 b))`},
	{`a IN (SELECT ')' FROM (t)) OR EXISTS (FROM t) OR (WITH w AS (SELECT 1) FROM w) = $1`, `(or (? a) (?) (= (?) (?$1)))`},
	{`(values > 1)`, `(> values 1)`},
}

func TestParse(t *testing.T) {
	for _, example := range examples {
		e, err := Parse(example[0])
		if err != nil {
			t.Errorf("%s: %v", example[0], err)
		} else if got := show(e); got != example[1] {
			t.Errorf("%s:\n got %s\nwant %s", example[0], got, example[1])
		}
	}
}

func TestErrors(t *testing.T) {
	for _, c := range [][2]string{
		{"a = ", "character 5: syntax error: expected a column or a value, found the end"},
		{"é = 'x", "character 5: syntax error: this string has no closing '"},
		{"a = 1\nAND AND b", "line 2, character 5: syntax error: expected a column or a value, found AND"},
		{"a = 1 b", "character 7: syntax error: expected an operator or the end, found b"},
		{"(a = 1", "character 7: syntax error: expected ), found the end"},
		{"1 < a < 3", "character 7: syntax error: comparisons do not chain"},
		{"a IN ()", "character 7: syntax error: expected a value"},
		{"a IS 1", "character 6: syntax error: expected NULL, TRUE, FALSE or DISTINCT FROM"},
		{"`a` = 1", "not with backticks"},
		{`a = ""`, "a quoted name cannot be empty"},
		{"a /* b", "this comment has no closing */"},
		{"a = 1; DROP TABLE t", `character 6: syntax error: unexpected character ";"`},
		{"WHERE a = 1", "found WHERE"},
		{strings.Repeat("(", 1e6), "nests more than 1000 levels"},
		{strings.Repeat("NOT ", 1e6) + "a", "nests more than 1000 levels"},
		{strings.Repeat("ARRAY[", 1e6), "nests more than 1000 levels"},
		{strings.Repeat("INTERVAL (", 1e6), "nests more than 1000 levels"},
		{"a" + strings.Repeat("+1", 1e6), "nests more than 1000 levels"},
		{"a" + strings.Repeat(".b", 1e6), "nests more than 1000 levels"},
		{strings.Repeat(" ", maxLength+1), "the limit is"},
	} {
		if _, err := Parse(c[0]); err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%.40s: got %v, want %s", c[0], err, c[1])
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, example := range examples {
		f.Add(example[0])
	}
	f.Fuzz(func(t *testing.T, source string) {
		for quoted, kind := range map[string]Kind{QuoteString(source): String, `"` + strings.ReplaceAll(source, `"`, `""`) + `"`: Name} {
			if e, err := Parse(quoted); source != "" && (err != nil || e.Kind != kind || e.Text != source) {
				t.Fatalf("%s does not read back: %v", quoted, err)
			}
		}
		e, err := Parse(source)
		if mistake := new(Error); err != nil && (!errors.As(err, &mistake) || mistake.Offset > len(source)) {
			t.Fatalf("%q: %#v", source, err)
		}
		if e == nil {
			return
		}
		var check func(*Expr)
		check = func(e *Expr) {
			if e.Start < 0 || e.Start > e.End || int(e.End) > len(source) {
				t.Fatalf("%q: %s lies from %d to %d", source, show(e), e.Start, e.End)
			}
			for _, arg := range e.Args {
				check(arg)
			}
		}
		check(e)
		if again, err := Parse("(" + source + "\n)"); err == nil && again.Kind != Opaque && show(again) != show(e) {
			t.Fatalf("%q is %s, but in parentheses %s", source, show(e), show(again))
		}
	})
}
