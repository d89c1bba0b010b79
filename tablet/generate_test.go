package tablet_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
)

// generator makes valid requests in text format, from few enough names that they often meet.
type generator struct {
	*rand.Rand
	unit  int64 // of timestamps
	epoch int64
}

var (
	plainFamilies     = []string{"f", "g", "kept"}
	aggregateFamilies = []string{"sum", "min", "max"}
	allFamilies       = slices.Concat(plainFamilies, aggregateFamilies)
	// The bytes that the key layout treats specially.
	alphabet = []string{"\x00", "\x01", "a", "b", "\xff"}
	patterns = []string{
		`a`, `a|b|`, `a.*`, `\C*`, `\C`, `.+`, `\x00\C*`, `[ab]\C?`, `\C*\xff`, `(a|b)(a|\x01)?`, `[^a]*`, `\xff\C*`, `(?i)A\C*`, `^b$`, `ab|b.*`,
	}
)

func pick[T any](g generator, from ...T) T { return from[g.IntN(len(from))] }

func (g generator) repeat(least, most int, each func() string) string {
	var all strings.Builder
	for range least + g.IntN(most-least+1) {
		all.WriteString(each())
	}
	return all.String()
}

func (g generator) word(least, most int) string {
	return g.repeat(least, most, func() string { return pick(g, alphabet...) })
}

func (g generator) row() string       { return g.word(1, 2) }
func (g generator) qualifier() string { return g.word(0, pick(g, 1, 1, 2)) }

func (g generator) value() string {
	if g.IntN(12) == 0 {
		return g.word(100, 300)
	}
	return pick(g, g.word(0, 2), g.word(1, 1), string(int64Bytes(g.Int64())))
}

func (g generator) micros() int64 {
	if g.IntN(10) == 0 {
		return pick(g, 0, math.MaxInt64/g.unit*g.unit)
	}
	return g.epoch + (g.Int64N(16)-8)*g.unit
}

func (g generator) timeRange() string {
	start, end := g.micros(), g.micros()
	if start > end {
		start, end = end, start
	}
	if start == end || g.IntN(4) == 0 {
		end = 0
	}
	return fmt.Sprintf("start_timestamp_micros: %d end_timestamp_micros: %d", start, end)
}

// bounds returns the fields of a range of keys, qualifiers or values.
func (g generator) bounds(noun string, word func() string) string {
	a, b := word(), word()
	start, end := min(a, b), max(a, b)
	side := func(name, bound string) string {
		if g.IntN(4) == 0 {
			return ""
		}
		if start == end && noun == "key" {
			return fmt.Sprintf("%s_key_closed: %q ", name, bound)
		}
		return fmt.Sprintf("%s_%s_%s: %q ", name, noun, pick(g, "open", "closed"), bound)
	}
	return side("start", start) + side("end", end)
}

func (g generator) mutation() string {
	aggregate := func(kind, input string) string {
		return fmt.Sprintf("%s {family_name: %q column_qualifier {raw_value: %q} timestamp {raw_timestamp_micros: %d} input {%s}}",
			kind, pick(g, aggregateFamilies...), pick(g, "", "a"), pick(g, 0, g.epoch), input)
	}
	switch n := g.IntN(100); {
	case n < 70:
		family, qualifier := pick(g, plainFamilies...), g.qualifier()
		return g.repeat(1, pick(g, 1, 1, 12), func() string {
			return fmt.Sprintf("{set_cell {family_name: %q column_qualifier: %q timestamp_micros: %d value: %q}},",
				family, qualifier, pick(g, -1, g.micros(), g.micros(), g.micros()), g.value())
		})
	case n < 82:
		return "{" + aggregate("add_to_cell", fmt.Sprint("int_value: ", pick(g, g.Int64N(20)-10, int64(g.Uint64())))) + "},"
	case n < 86:
		return "{" + aggregate("merge_to_cell", pick(g, "", fmt.Sprintf("raw_value: %q", int64Bytes(g.Int64N(20)-10)))) + "},"
	case n < 96:
		return fmt.Sprintf("{delete_from_column {family_name: %q column_qualifier: %q time_range {%s}}},",
			pick(g, allFamilies...), g.qualifier(), pick(g, "", g.timeRange()))
	case n < 99:
		return fmt.Sprintf("{delete_from_family {family_name: %q}},", pick(g, allFamilies...))
	}
	return "{delete_from_row {}},"
}

func (g generator) mutations(least int) string {
	return "[" + strings.TrimSuffix(g.repeat(least, 5, g.mutation), ",") + "]"
}

func (g generator) rule() string {
	action := pick(g, fmt.Sprintf("append_value: %q", g.word(0, 2)), fmt.Sprint("increment_amount: ", int64(g.Uint64())))
	return fmt.Sprintf("rules {family_name: %q column_qualifier: %q %s}", pick(g, plainFamilies...), g.qualifier(), action)
}

func (g generator) gcRule(depth int) string {
	if depth > 0 && g.IntN(2) == 0 {
		return pick(g, "union", "intersection") + " {" + g.repeat(0, 3, func() string { return "rules {" + g.gcRule(depth-1) + "}" }) + "}"
	}
	return pick(g, "", fmt.Sprint("max_num_versions: ", 1+g.IntN(3)), fmt.Sprintf("max_age {nanos: %d}", (1+g.IntN(40))*1e6))
}

func (g generator) rowSet() string {
	return g.repeat(0, pick(g, 0, 3), func() string { return fmt.Sprintf("row_keys: %q ", g.row()) }) +
		g.repeat(0, pick(g, 0, 3), func() string { return "row_ranges {" + g.bounds("key", g.row) + "}" })
}

// filter returns a filter with a label or a sink only if those are allowed.
func (g generator) filter(depth int, label, sink bool) string {
	if depth == 0 || g.IntN(5) == 0 {
		return g.leaf(label, sink)
	}
	switch g.IntN(5) {
	case 0:
		return "interleave {" + g.repeat(2, 3, func() string { return "filters {" + g.filter(depth-1, label, sink) + "}" }) + "}"
	case 1:
		part := func(name string) string { return name + " {" + g.filter(depth-1, label, false) + "}" }
		return "condition {" + part("predicate_filter") + pick(g, "", part("true_filter"), part("true_filter")) + pick(g, "", part("false_filter")) + "}"
	}
	labelled := g.IntN(2)
	return "chain {" + g.repeat(2, 3, func() string {
		labelled--
		return "filters {" + g.filter(depth-1, label && labelled == -1, sink) + "}"
	}) + "}"
}

func (g generator) leaf(label, sink bool) string {
	switch n := g.IntN(20); {
	case n == 0 && label:
		return fmt.Sprintf("apply_label_transformer: %q", pick(g, "x", "y-1"))
	case n == 1 && sink:
		return "sink: true"
	case n <= 2:
		return pick(g, "pass_all_filter", "block_all_filter", "strip_value_transformer", "strip_value_transformer") + ": true"
	case n == 3:
		return fmt.Sprintf("row_key_regex_filter: %q", pick(g, patterns...))
	case n == 4:
		return fmt.Sprintf("family_name_regex_filter: %q", pick(g, "f", "g", "f|kept", "m.*", "[^f]+", "x.*"))
	case n <= 6:
		return fmt.Sprintf("column_qualifier_regex_filter: %q", pick(g, patterns...))
	case n <= 8:
		return fmt.Sprintf("column_range_filter {family_name: %q %s}", pick(g, plainFamilies...), g.bounds("qualifier", g.qualifier))
	case n <= 11:
		return "timestamp_range_filter {" + g.timeRange() + "}"
	case n == 12:
		return fmt.Sprintf("value_regex_filter: %q", pick(g, patterns...))
	case n == 13:
		return pick(g, "value_range_filter {"+g.bounds("value", g.qualifier)+"}", fmt.Sprintf("value_bitmask_filter {mask: %q}", g.word(1, 1)))
	case n <= 15:
		return fmt.Sprint("cells_per_row_offset_filter: ", g.IntN(12))
	case n <= 17:
		return fmt.Sprint("cells_per_row_limit_filter: ", 1+g.IntN(40))
	}
	return fmt.Sprint("cells_per_column_limit_filter: ", 1+g.IntN(7))
}
