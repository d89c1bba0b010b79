package prune_test

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stele/stele/colmeta/internal/prune"
	"github.com/stele/stele/colmeta/stats"
)

func TestIntegers(t *testing.T) {
	tableOf(bigint, ints(-9, -1), ints(0, 0), ints(1, 9), ints(10, 19), allNull).check(t, `
		KKKKK /* nothing */
		..K.. X = 5
		..K.. events."x" == 5
		KK... 1 > x
		..KK. x > 0.5
		...K. x >= 9.000001
		..... x = 1.5
		KKKK. x != 1.5
		..KK. x > 1e-9
		...K. x = 1_0
		KKKK. x < 99999999999999999999999999999999999999999999
		K.KK. x
		.K... NOT x
		..K.. x BETWEEN 1 AND 9
		..... x BETWEEN 5 AND 4
		KK.K. x NOT BETWEEN 1 AND 9
		K..K. x IN (-5, 15, 20)
		K..K. x IN [-5, 15]
		K..K. x = ANY([-5, 15])
		...K. x > ALL([3, 9])
		K.KK. x NOT IN (0, 5)
		K..K. x < 0 OR x > 9
		..K.. x + 1 = 10
		K.... -2 * x > 1
		...K. x / 4 > 2.25
		...K. x // 10 = 1
		..KK. x % 10 = 5
		K.KK. abs(x) >= 9
		.K... abs(x) < 1
		K.... sign(x) = -1
		..K.. x > 0 AND x < 100 AND sqrt(x) < 3.1
		.K..K coalesce(x, 0) = 0
		.K..K nullif(x, 0) IS NULL
		...K. greatest(x, 5) > 9
		K.... CASE WHEN x < 0 THEN 'low' ELSE 'high' END = 'low'
		.K... CASE x WHEN 0 THEN true END
		..K.. (x, 1) IN ((5, 1), (6, 2))
		KKKKK my_macro(x) OR random() < 0
		..K.. x = 5 AND my_macro(x)
		KKKK. x = (SELECT max(y) FROM other)
		..... 1 = 2`)
}

func TestNumbersAcrossTypes(t *testing.T) {
	const big = 1 << 53
	tableOf(bigint, ints(big+1, big+1), ints(math.MaxInt64, math.MaxInt64)).check(t, `
		K. x = 9007199254740992e0
		KK x > 9007199254740992e0
		.. x = 9007199254740992
		.. x = 9007199254740992.0
		K. x IN (9007199254740992, 1e0)
		.K x + 1 < 0`)
	tenth := float64(float32(0.1))
	tableOf(single, floats(tenth, tenth)).check(t, `
		K x = 0.1
		K x > 0.1
		K x <= 0.1
		. x < 0.1
		. x = 0.1e0
		. x > 0.1::FLOAT`)
	tableOf(stats.Type{Kind: stats.Decimal, Precision: 18, Scale: 2}, ints(999999999999999998, 999999999999999998), ints(101, 149)).check(t, `
		.. x = 9999999999999999.99
		K. x = 9999999999999999.98
		.. x = 1.005
		.K x = '1.005'
		.K round(x) = 1
		.K round(x, 1) = 1.5
		.K ceil(x) = 2
		.K x * 100 BETWEEN 149 AND 150`)
	tableOf(stats.Type{Kind: stats.Uint, Bits: 64}, bounds(stats.UintValue(1<<63), stats.UintValue(math.MaxUint64)), ints(0, 7)).check(t, `
		K. x = 18446744073709551615
		.. x < 0
		KK x > -1`)
}

func TestOnlyASCIINamesIgnoreCase(t *testing.T) {
	new(table).with(stats.Fields("é"), bigint, ints(1, 1)).with(stats.Fields("É"), bigint, ints(2, 2)).
		with(stats.Fields("s", "ä"), bigint, ints(3, 3)).with(stats.Fields("s", "Ä"), bigint, ints(4, 4)).
		check(t, `K É = 2 AND é = 1 AND S.Ä = 4 AND s.ä = 3`)
}

func TestColumnAgainstColumn(t *testing.T) {
	for _, y := range []*table{
		tableOf(bigint, ints(1, 5), ints(5, 9), ints(7, 7), allNull).with(stats.Fields("y"), bigint, ints(6, 9), ints(1, 5), ints(7, 7), ints(1, 9)),
		tableOf(bigint, ints(1, 5), ints(5, 9), ints(7, 7), allNull).with(stats.Fields("y"), double, floats(6, 9), floats(1, 5), floats(7, 7), floats(1, 9)),
	} {
		y.check(t, `
			K... x < y
			KKK. x <= y
			.KK. x = y
			KK.. x != y
			.KK. NOT (x < y)
			KK.K x IS DISTINCT FROM y
			KKK. x + y >= 14
			.... x + y > 14`)
	}
}

func TestText(t *testing.T) {
	tableOf(varchar, texts("apple", "apricot"), words("Banana", "cherry"), texts("é", "\xc4"), texts("kiwi", "kiwi")).check(t, `
		K... x LIKE 'ap%'
		KK.. x ^@ 'ap' OR x = 'cherry'
		.... x = 'berry'
		K.KK x NOT IN ('Banana', 'cherry')
		.KKK x NOT LIKE 'ap%'
		K.K. x LIKE '%q%'
		KKK. x ILIKE 'BAN%'
		K.KK upper(x) = 'KIWI'
		K.K. x ILIKE 'x%'
		.... x ILIKE '1%'
		K... regexp_matches(x, '^ap+r')
		K... x SIMILAR TO 'ap.*'
		K.KK regexp_matches(x, '^q|wi')
		K.K. regexp_matches(x, '(?i)^AP')
		KKKK regexp_matches(x, '^a^b')
		K... x GLOB 'ap*t'
		K... left(x, 2) = 'ap'
		K... x[:2] = 'ap'
		K... SUBSTRING(x FROM 1 FOR 2) = 'ap'
		..K. left(x, 1) = 'ü'
		K.KK length(x) = 4
		KKK. x.lower().contains('nan')
		...K 'a ' || x = 'a kiwi'`)
	tableOf(stats.Type{Kind: stats.Binary}, texts("\x00", "\x01"), texts("\xff", "\xff\xff")).check(t, `.K x = '\xFF\x00'`)
}

func TestPartitionTextIsCast(t *testing.T) {
	months := tableOf(varchar, texts("01", "01"), texts("02", "02"), texts("10", "10"))
	months.columns[0].Partition = true
	months.check(t, `
		K.. x = 1
		.KK x IN (2, 10)`)
	flags := tableOf(varchar, texts("false", "false"), texts("true", "true"))
	flags.columns[0].Partition = true
	flags.check(t, `
		.K x
		K. x = false`)
}

func TestDates(t *testing.T) {
	tableOf(date, days("2023-12-25", "2024-01-05"), days("2024-01-06", "2024-01-31"), days("2024-06-08", "2024-06-15")).check(t, `
		.K. x = '2024-01-06'
		.K. x = '2024/1/6'
		.K. x = '2024-01-06 10:00:00'
		... x = TIMESTAMP '2024-01-06 10:00:00'
		K.. x < DATE '2024-01-06'
		K.. x + 1 <= '2024-01-06'
		.K. x + INTERVAL 1 MONTH = '2024-02-29'
		..K x >= current_date - 7
		..K x > now() - INTERVAL '1 month 2 days'
		... x > today() + 1
		K.. year(x) = 2023
		K.K month(x) = 6
		KK. date_trunc('month', x) = '2024-01-01'
		KK. strftime(x, '%Y-%m') = '2024-01'
		KKK strftime(x, '%d/%m') = '01/01'
		..K x::VARCHAR LIKE '2024-06%'
		..K DATE '2024-06-20' - x < 10
		..K date_diff('day', x, DATE '2024-06-20') < 10
		.K. x = make_date(2024, 1, 10)
		.K. x = strptime('10/01/2024', '%d/%m/%Y')
		KKK date_trunc(if(f(), 'day', 'year'), x) = '2024-01-01'
		KKK x < 'infinity'`)
}

func TestSessionZone(t *testing.T) {
	blocks := tableOf(instant,
		micros("2024-03-08", "2024-03-09 09:59"), micros("2024-03-09 10:00", "2024-03-09 23:59"),
		micros("2024-03-10", "2024-03-10 04:59"), micros("2024-03-10 05:00", "2024-03-10 11:59"), micros("2024-03-10 12:00", "2024-03-12"))
	blocks.check(t, `
		.KKKK x >= '2024-03-10'
		KKKK. x < '2024-03-10'
		.KKKK x::DATE = '2024-03-10'
		..KKK x >= '2024-03-10 00:00:00Z'
		...KK x >= '2024-03-10 00:00:00-05'
		...KK x >= '2024-03-10 00:00:00 America/New_York'
		...KK x AT TIME ZONE 'America/New_York' >= '2024-03-10'
		KKKKK x AT TIME ZONE 'GMT+20' >= '2024-03-10 19:00:00'
		KK... x < now() - INTERVAL 2340 HOUR`)
	var err error
	if blocks.options.Zone, err = time.LoadLocation("America/New_York"); err != nil {
		t.Skip(err)
	}
	blocks.check(t, `
		...KK x >= '2024-03-10'
		KKK.. x < '2024-03-10'
		...KK x::DATE = '2024-03-10'
		...KK date_trunc('day', x) = '2024-03-10'
		K.K.K hour(x) = 20`)
	// The clock runs back from 02:00 to 01:00 inside this block.
	repeated := tableOf(instant, micros("2024-11-03 05:50", "2024-11-03 06:10"))
	repeated.options = blocks.options
	repeated.check(t, `
		K x::TIMESTAMP = '2024-11-03 01:05:00'
		K x::TIMESTAMP = '2024-11-03 01:55:00'
		. x::TIMESTAMP >= '2024-11-03 02:00:00'`)
}

func nestedTable() *table {
	return new(table).
		with(stats.Fields("Address", "City"), varchar, texts("Lima", "Oslo"), withNulls(texts("Rome", "Rome"), 1)).
		with(stats.Fields("Address", "zip"), bigint, ints(1, 2), withNulls(ints(3, 4), 1)).
		with(under("items", element, stats.Step{Name: "price"}), bigint, ints(1, 9), ints(10, 99)).
		with(under("tags", element), varchar, words("a", "c"), words("b", "d")).
		with(under("m", stats.Step{Kind: stats.MapKey}), varchar, texts("a", "b"), texts("k", "l")).
		with(under("m", stats.Step{Kind: stats.MapValue}), bigint, ints(1, 5), ints(4, 9)).
		with(stats.Fields("day"), date, days("2024-01-01", "2024-01-01"), days("2024-01-02", "2024-01-02")).
		with(stats.Fields("amount"), double, floats(1, 2), floats(3, 4)).
		with(stats.Fields("at"), instant, ints(0, 1e15), stats.Stats{}).
		with(stats.Fields("name"), varchar, texts("a", "b"), allNull)
}

func TestNestedColumns(t *testing.T) {
	nestedTable().check(t, `
		.K address.city = 'Rome'
		.K events.address['ZIP'] = 3
		.K struct_extract(address, 'zip') = 3
		.K address IS NULL
		KK address IS NOT NULL
		.K items[1].price > 9
		.K len(list_filter(items, i -> i.price > 9)) > 0
		.K length(items.list_filter(lambda i: i.price > 9)) != 0
		KK len(list_filter(items, i -> i.price > 9)) = 0
		KK list_sum([i.price FOR i IN items IF i.price > 1]) > 1000
		.K list_contains(tags, 'b')
		.K 'b' IN tags
		KK '' IN tags
		.K 'b' = ANY(tags)
		.K NOT ('b' != ALL(tags))
		.K 'c' < ANY(tags)
		K. list_has_any(tags, ['c', 'z'])
		.. tags @> ['a', 'b']
		K. upper(tags[1]) = 'C'
		KK upper(tags[1]) < upper(tags[2])
		KK tags = ['z']
		K. m['a'] = 4
		.. m['a'] = 9
		KK m['a'] IS NULL
		.K map_contains(m, 'k')
		.K 9 IN map_values(m)`)
}

func TestMistakesNameTheirPlace(t *testing.T) {
	for where, want := range map[string]string{
		"amount > 1 AND amuont < 2":  "character 16: unknown column amuont; did you mean amount?",
		`name = "Paris"`:             "character 8: unknown column Paris; text goes in single quotes",
		"f(1,\n  nope)":              "line 2, character 3: unknown column nope",
		"address.cty = 'x'":          "character 1: unknown field cty of address; did you mean City?",
		"items.price = 1":            "character 1: items (LIST) has no fields",
		"true AND amount = 'lots'":   "character 10: type mismatch: 'lots' is not a valid DOUBLE",
		"day = '2024-02-30'":         "character 1: type mismatch: '2024-02-30' is not a valid DATE",
		"day > '01/02/2024'":         "is not a valid DATE; write it as YYYY-MM-DD",
		"day = 2024-01-01":           "type mismatch: day (DATE) against 2024-01-01 (INTEGER); put the value in single quotes",
		"name = 5":                   "type mismatch: name (VARCHAR) against 5 (INTEGER)",
		"name > DATE '2024-01-01'":   "type mismatch: name (VARCHAR) against DATE '2024-01-01' (DATE)",
		"amount IN (1, day)":         "type mismatch: amount (DOUBLE) against day (DATE)",
		"tags = 'a'":                 "list_contains",
		"list_contains(tags, 5)":     "type mismatch: an element of tags (VARCHAR) against 5",
		"amount LIKE '1%'":           "type mismatch: like needs text, not amount (DOUBLE)",
		"year(name) = 1":             "type mismatch: year needs a date or time, not name (VARCHAR)",
		"name + 1 = 2":               "type mismatch: + needs a number or a time",
		"amount > 1 OR day":          "character 15: type mismatch: day (DATE) is not a condition",
		"day > now() - INTERVAL 'x'": "character 15: type mismatch: 'x' is not a valid INTERVAL",
		`name LIKE 'a\' ESCAPE '\'`:  "the pattern ends in its escape character",
		"amount >":                   "character 9: syntax error",
	} {
		var mistake *prune.Error
		if err := nestedTable().compile(where); !errors.As(err, &mistake) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", where, err, want)
		}
	}
}

func TestJoinKeys(t *testing.T) {
	facts := tableOf(bigint, ints(0, 9), withBloom(ints(10, 19), bigint, stats.PhysicalInt64, stats.IntValue(11)), ints(20, 29), allNull)
	key := func(v stats.Value) prune.Range { return prune.Range{Min: v, Max: v} }
	for _, c := range []struct {
		want string
		keys prune.Keys
	}{
		{"....", prune.Keys{Type: bigint}},
		{"K.K.", prune.Keys{Type: bigint, Ranges: []prune.Range{key(stats.IntValue(25)), key(stats.IntValue(12)), key(stats.IntValue(3))}}},
		{".KK.", prune.Keys{Type: bigint, Ranges: []prune.Range{{Min: stats.IntValue(10)}}}},
		{".K..", prune.Keys{Type: double, Ranges: []prune.Range{key(stats.FloatValue(11)), key(stats.FloatValue(2.5))}}},
		{"..K.", prune.Keys{Type: stats.Type{Kind: stats.Decimal, Precision: 9, Scale: 2}, Ranges: []prune.Range{key(stats.IntValue(2100))}}},
	} {
		c.keys.Column = "x"
		facts.options.Keys = []prune.Keys{c.keys}
		if got := facts.plan(t, ""); got != c.want {
			t.Errorf("%v: kept %s, want %s", c.keys, got, c.want)
		}
	}
	facts.options.Keys = []prune.Keys{{Column: "x", Type: date}}
	if err := facts.compile(""); err == nil || !strings.Contains(err.Error(), "join on x: character 1: type mismatch") {
		t.Errorf("a join of numbers with dates gave %v", err)
	}
}

func TestReadsOnlyWhatItNeeds(t *testing.T) {
	tb := nestedTable()
	for where, want := range map[string][]string{
		"amount = 9 AND name = 'a'":                          {"vector amount"},
		"my_macro(name) AND amount < 2":                      {"vector amount"},
		"'b' IN tags AND amount > 5":                         {"vector tags[]", "vector amount"},
		"'b' IN tags AND amount > 2":                         {"vector tags[]", "vector amount", "dictionary tags[]"},
		"amount > 0 OR address.zip = 1":                      {"vector Address.zip", "vector amount"},
		"amount = 1 OR amount BETWEEN 2 AND 3 OR name < 'z'": {"vector amount"},
	} {
		if tb.plan(t, where); !slices.Equal(tb.reads, want) {
			t.Errorf("%s: read %q, want %q", where, tb.reads, want)
		}
	}
	tb.plan(t, "my_macro(name) AND address.zip = 1 AND m['a'] = 1")
	var named []string
	for _, c := range tb.program.Named() {
		named = append(named, c.Path.String())
	}
	if want := []string{"name", "Address.zip", "m[key]", "m[value]"}; !slices.Equal(named, want) {
		t.Errorf("named %q, want %q", named, want)
	}
}

type brokenSource struct{ *table }

var errBroken = errors.New("broken")

func (brokenSource) Dictionary(int, int) ([]stats.Value, error) { return nil, errBroken }

func TestSourceErrorsComeBack(t *testing.T) {
	tb := nestedTable()
	tb.plan(t, "'b' IN tags")
	if err := tb.program.NewEvaluator().Narrow(brokenSource{tb}, 2, allLive(2)); !errors.Is(err, errBroken) {
		t.Errorf("got %v", err)
	}
}

func TestExplanations(t *testing.T) {
	tb := nestedTable()
	for where, want := range map[string]string{
		"":                             "FALSE",
		"address.zip = 3":              "max(Address.zip) < 3 OR min(Address.zip) > 3 OR lacks(Address.zip, 3)",
		"amount > 1.5":                 "max(amount) <= 1.5 AND nans(amount) = 0",
		"name LIKE 'ab%'":              "max(name) < 'ab' OR min(name) >= 'ac'",
		"year(day) = 2024 AND f(name)": "max(day) < '2024-01-01' OR min(day) > '2024-12-31'",
		"name IS NULL OR day IS NULL":  "nulls(name) = 0 AND nulls(day) = 0",
		"name IN ('a', 'b')":           "lacks(name, 'a', 'b')",
		"name NOT ILIKE 'a%'":          "never_false(name NOT ILIKE 'a%')",
		"address.zip < items[1].price": "min(Address.zip) >= max(items[].price)",
	} {
		if tb.plan(t, where); tb.program.Falsifiable() != want {
			t.Errorf("%s: got %s, want %s", where, tb.program.Falsifiable(), want)
		}
	}
	tb.plan(t, "amount < 3 AND day = '2024-01-02'")
	e := tb.program.NewEvaluator()
	e.Why = make([]int32, 2)
	if err := e.Narrow(tb, 2, allLive(2)); err != nil {
		t.Fatal(err)
	}
	if terms := tb.program.Terms(); terms[e.Why[0]].SQL != "day = '2024-01-02'" || terms[e.Why[1]].SQL != "amount < 3" || !slices.Equal(e.Pruned, []int64{1, 1}) {
		t.Errorf("terms %v pruned %v because of %v", terms, e.Pruned, e.Why)
	}
}

func TestQualifiedNames(t *testing.T) {
	tableOf(bigint, ints(1, 1), ints(9, 9)).with(under("l", element), bigint, ints(5, 5), ints(5, 5)).check(t, `
		K. len(list_filter(l, x -> x > events.x)) > 0
		.K len(list_filter(l, x -> events.x = 9)) > 0`)
	// DuckDB takes the column if the query names its table, and otherwise the field.
	tableOf(bigint, ints(1, 1)).with(stats.Fields("y"), bigint, ints(3, 3)).
		with(stats.Fields("events", "x"), bigint, ints(2, 2)).with(stats.Fields("events", "z"), bigint, ints(4, 4)).
		with(under("l", element, stats.Step{Name: "y"}), bigint, ints(5, 5)).check(t, `
		K events.x = 1
		K events.x = 2
		. events.y = 4
		. events.z = 3
		K len(list_filter(l, events -> events.y = 3)) > 0
		K len(list_filter(l, events -> events.y = 5)) > 0`)
	tableOf(bigint, ints(1, 1)).
		with(under("events", stats.Step{Kind: stats.MapKey}), varchar, texts("x", "x")).
		with(under("events", stats.Step{Kind: stats.MapValue}), bigint, ints(2, 2)).check(t, `
		K events.x = 1
		K events.x = 2`)
}

func TestInfinityIsTheSameInEveryType(t *testing.T) {
	only := func(n int64) stats.Stats {
		s := ints(n, n)
		s.Dictionary = []stats.Value{stats.IntValue(n)}
		return s
	}
	nanos := stats.Type{Kind: stats.Timestamp, Unit: stats.Nanos}
	tableOf(date, only(math.MaxInt32), only(-math.MaxInt32), only(0)).
		with(stats.Fields("us"), timestamp, only(math.MaxInt64), only(-math.MaxInt64), only(1e12)).
		with(stats.Fields("ns"), nanos, only(math.MaxInt64), only(-math.MaxInt64), only(1e18)).check(t, `
		KK. x = us
		KK. x = us::DATE
		KK. x = ns
		KK. us = ns
		K.. ns::DATE >= '9999-12-31'
		.K. ns::DATE < '1000-01-01'
		KK. year(ns) IS NULL
		K.. x > '9999-12-31'`)
}

func TestCastsOfTypesWithoutOrder(t *testing.T) {
	tableOf(stats.Type{Name: "INTERVAL"}, stats.Stats{Nulls: stats.CountOf(0)}).check(t, `
		. x IS NULL
		K TRY_CAST(x AS INT[]) IS NULL`)
}

// Each of these takes many minutes if a step goes over all the text before it.
func TestLongPredicatesTakeLinearTime(t *testing.T) {
	tb := tableOf(varchar, texts("a", "b"))
	for _, where := range []string{
		"x = 'c' COLLATE " + strings.Repeat("nocase.", 1e6) + "de",
		"/*" + strings.Repeat("é", 4e6) + "*/" + strings.Repeat("TRY_CAST('c' AS INT) IS NULL OR ", 1e5) + "true",
	} {
		if kept := tb.plan(t, where); kept != "K" {
			t.Errorf("%.40s: kept %s", where, kept)
		}
	}
}
