// Package hive reads the key=value folders of a path as DuckDB does.
package hive

import (
	"encoding/hex"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stele/stele/colmeta/internal/schema"
	"github.com/stele/stele/colmeta/stats"
)

// DefaultPartition is the value that writers put for NULL. The word NULL in any case means the same.
const DefaultPartition = "__HIVE_DEFAULT_PARTITION__"

// notInPartition are the characters that a folder may not hold, but for its one equals sign.
const notInPartition = `=?/`

// Partition is one folder. Its key stays as written, and its value is still escaped.
type Partition struct{ Key, Escaped string }

// Parse gives the partitions of a file in the order of their keys. Of two with one key, the outer counts.
func Parse(file string) []Partition {
	var partitions []Partition
	for folder := range strings.SplitSeq(file[:strings.LastIndexByte(file, '/')+1], "/") {
		key, value, ok := strings.Cut(folder, "=")
		if ok && key != "" && !strings.ContainsAny(key, notInPartition) && !strings.ContainsAny(value, notInPartition) &&
			!slices.ContainsFunc(partitions, func(p Partition) bool { return schema.Fold(p.Key) == schema.Fold(key) }) {
			partitions = append(partitions, Partition{key, value})
		}
	}
	slices.SortFunc(partitions, func(a, b Partition) int { return strings.Compare(a.Key, b.Key) })
	return partitions
}

// Pattern is a regular expression whose first group finds in a path what Parse gives as Escaped for key.
func Pattern(key string) string {
	var name strings.Builder
	for _, r := range regexp.QuoteMeta(schema.Fold(key)) {
		if r >= 'a' && r <= 'z' { // (?i) would also fold the letters that names keep apart
			name.WriteString("[" + string(r) + strings.ToUpper(string(r)) + "]")
		} else {
			name.WriteRune(r)
		}
	}
	return "(?:^|/)" + name.String() + "=([^" + notInPartition + "]*)/"
}

// Null reports whether the partition holds the rows whose value is NULL.
func (p Partition) Null() bool {
	return p.Escaped == DefaultPartition || strings.EqualFold(p.Escaped, "NULL")
}

// Text gives the value with %XX undone. A plus and a stray percent sign stand for themselves.
func (p Partition) Text() string {
	text := make([]byte, 0, len(p.Escaped))
	for rest := []byte(p.Escaped); len(rest) > 0; {
		if rest[0] == '%' && len(rest) >= 3 {
			if longer, err := hex.AppendDecode(text, rest[1:3]); err == nil {
				text, rest = longer, rest[3:]
				continue
			}
		}
		text, rest = append(text, rest[0]), rest[1:]
	}
	return string(text)
}

// typed gives the value in the type that it has on its own. As in DuckDB that is
// text for anything escaped, and for a number such as 007 that a cast would change.
func (p Partition) typed() (stats.Type, stats.Value) {
	if p.Null() {
		return stats.Type{Kind: stats.Null}, stats.Value{}
	}
	if n, err := strconv.ParseInt(p.Escaped, 10, 64); err == nil && strconv.FormatInt(n, 10) == p.Escaped {
		return TypeOf(stats.Int), stats.IntValue(n)
	}
	if t, err := time.Parse("2006-1-2", p.Escaped); err == nil {
		return TypeOf(stats.Date), stats.IntValue(t.Unix() / (24 * 60 * 60))
	}
	for _, layout := range []string{time.DateTime, "2006-01-02T15:04:05", "2006-01-02T15:04:05Z"} {
		if t, err := time.Parse(layout, p.Escaped); err == nil && t.Nanosecond()%1000 == 0 && !strings.Contains(p.Escaped, ",") {
			return TypeOf(stats.Timestamp), stats.IntValue(t.UnixMicro())
		}
	}
	return TypeOf(stats.String), stats.BytesValue(p.Text())
}

// TypeOf gives the type of a partition column of a kind. One that is always NULL is text.
func TypeOf(kind stats.Kind) stats.Type {
	switch kind {
	case stats.Int:
		return stats.Type{Kind: kind, Bits: 64}
	case stats.Date:
		return stats.Type{Kind: kind}
	case stats.Timestamp:
		return stats.Type{Kind: kind, Unit: stats.Micros}
	}
	return stats.Type{Kind: stats.String}
}

// Kinds has the kind of each partition column of a table, by its folded key.
type Kinds map[string]stats.Kind

// Learn makes the kinds wide enough for a file's partitions.
func (k Kinds) Learn(file string) {
	for _, p := range Parse(file) {
		key := schema.Fold(p.Key)
		own, _ := p.typed()
		if known, ok := k[key]; !ok || known == stats.Null {
			k[key] = own.Kind
		} else if own.Kind != known && own.Kind != stats.Null {
			k[key] = stats.String
		}
	}
}

// Value gives a partition's column type and value, which is unknown for NULL.
func (k Kinds) Value(p Partition) (stats.Type, stats.Value) {
	column := TypeOf(k[schema.Fold(p.Key)])
	if own, value := p.typed(); own == column || own.Kind == stats.Null {
		return column, value
	}
	return column, stats.BytesValue(p.Text())
}
