// Package duckdb writes the files of a plan as a relation for DuckDB.
package duckdb

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/stele/stele/colmeta"
	"github.com/stele/stele/colmeta/internal/hive"
	"github.com/stele/stele/colmeta/internal/schema"
	"github.com/stele/stele/colmeta/internal/sql"
	"github.com/stele/stele/colmeta/stats"
)

// Relation returns a query in parentheses that reads the files, which come from a
// Grouped query. It has all the columns of table, in their order and types, whichever
// files are given and also if none is. So a query on it gives the same result however
// many were pruned.
func Relation(table *stats.Schema, files []colmeta.Match) (string, error) {
	columns, err := topLevel(table)
	if err != nil {
		return "", err
	}
	if len(files) == 0 {
		return "(" + selectEach(columns, func(c column) (value, sqlType string) { return "NULL", c.sqlType }) + "\nWHERE false)", nil
	}
	// DuckDB widens the files of one read among themselves, and a value that is cast twice
	// can differ from one cast once. So each group has a read of its own.
	groups := map[int][]string{}
	for _, file := range files {
		pattern, err := onlyMatching(file.Path)
		if err != nil {
			return "", err
		} else if file.Group == 0 {
			return "", errors.New("the files are not from a Grouped query")
		}
		groups[file.Group] = append(groups[file.Group], sql.QuoteString(pattern))
	}
	before, after := reading(columns)
	var reads []string
	for _, group := range slices.Sorted(maps.Keys(groups)) {
		reads = append(reads, before+strings.Join(groups[group], ",\n  ")+after)
	}
	return "(" + strings.Join(reads, "\nUNION ALL\n") + ")", nil
}

func selectEach(columns []column, cast func(c column) (value, sqlType string)) string {
	items := make([]string, len(columns))
	for i, c := range columns {
		value, sqlType := cast(c)
		items[i] = fmt.Sprintf("CAST(%s AS %s) AS %s", value, sqlType, identifier(c.name))
	}
	return "SELECT\n  " + strings.Join(items, ",\n  ")
}

// reading gives the query that reads a list of files, as the text on either side of it.
func reading(columns []column) (before, after string) {
	// DuckDB's own reading of partition folders guesses types from the files that are
	// left, and refuses files that lack a folder. So the values are cut from the path.
	pathColumn := "stele_file"
	for slices.ContainsFunc(columns, func(c column) bool { return schema.Fold(c.name) == pathColumn }) {
		pathColumn += "_"
	}
	partitioned := slices.ContainsFunc(columns, func(c column) bool { return c.partition })
	results := selectEach(columns, func(c column) (value, sqlType string) {
		switch value = identifier(c.name); {
		case c.partition:
			value = partitionValue(c.name, pathColumn)
		case partitioned && schema.Fold(c.name) == "filename": // DuckDB would test a filter on this name alone against the paths
			value = fmt.Sprintf("CASE WHEN %s IS NOT NULL THEN %s END", identifier(pathColumn), value)
		case c.uneven:
			value = fmt.Sprintf("CASE WHEN %s IS NOT NULL THEN %[1]s END", value)
		}
		return value, c.sqlType
	})
	// The union with no rows supplies the columns and struct fields that the files lack.
	nulls := selectEach(columns, func(c column) (value, sqlType string) {
		if c.partition {
			return "NULL", "VARCHAR"
		}
		return "NULL", c.sqlType
	})
	after = "\n], union_by_name = true, hive_partitioning = false"
	if partitioned {
		after += ", filename = " + sql.QuoteString(pathColumn)
	}
	return results + "\nFROM (" + nulls + "\nWHERE false UNION ALL BY NAME SELECT * FROM read_parquet([\n  ", after + "))"
}

// partitionValue is the text of the file's folder for key, or without such a folder the file's own column.
func partitionValue(key, pathColumn string) string {
	arguments := identifier(pathColumn) + ", " + sql.QuoteString(hive.Pattern(key))
	escaped := "regexp_extract(" + arguments + ", 1)"
	return fmt.Sprintf("CASE WHEN NOT regexp_matches(%s) THEN %s WHEN NOT regexp_full_match(%s, %s) THEN url_decode(%s) END",
		arguments, identifier(key), escaped, sql.QuoteString(hive.DefaultPartition+"|(?i:NULL)"), escaped)
}

func identifier(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// onlyMatching gives the glob that matches one file, as DuckDB takes every path for a glob.
func onlyMatching(file string) (string, error) {
	if !strings.ContainsAny(file, "*?[") {
		return file, nil
	}
	if strings.Contains(file, `\`) {
		return "", fmt.Errorf("DuckDB cannot be given %s: it has both a backslash and one of * ? [", file)
	}
	return strings.NewReplacer("*", "[*]", "?", "[?]", "[", "[[]").Replace(file), nil
}

type column struct {
	name, sqlType string
	partition     bool
	// uneven marks a column that DuckDB must not push filters into, which a CASE
	// prevents. Version 1.5 rounds their constants to each file's type, so that
	// x > 1.5 misses the integer 2, and fails on a field of a struct that a file lacks.
	uneven bool
}

func topLevel(table *stats.Schema) ([]column, error) {
	if len(table.Columns) == 0 {
		return nil, errors.New("the table has no columns")
	}
	for _, leaf := range table.Columns {
		if leaf.Default.Known() {
			return nil, fmt.Errorf("column %s has a default, which DuckDB would read as NULL", leaf.Path)
		}
		if leaf.Renamed {
			return nil, fmt.Errorf("column %s has been renamed or replaced, and DuckDB would find it by name, not by id", leaf.Path)
		}
		if name := leaf.Type.Name; name != "" && !slices.Contains(typeNames, name) {
			return nil, fmt.Errorf("column %s has the type %q, which DuckDB does not read from Parquet", leaf.Path, name)
		}
	}
	var columns []column
	for _, leaves := range branches(table.Columns, 0) {
		uneven := slices.ContainsFunc(leaves, func(c stats.Column) bool { return c.Widened || c.Missing && len(c.Path) > 1 })
		columns = append(columns, column{leaves[0].Path[0].Name, typeAt(leaves, 1), leaves[0].Partition, uneven})
	}
	return columns, nil
}

// typeNames are those that a type may bring along. The catalog stores any, and they go into SQL unquoted.
var typeNames = []string{"BIGINT", "BLOB", "BOOLEAN", "DOUBLE", "FLOAT", "GEOMETRY", "INTEGER", "INTERVAL", "JSON", "TIMESTAMP", "VARCHAR", "VARIANT"}

// branches groups leaves by the step that their paths take at a depth.
func branches(leaves []stats.Column, depth int) [][]stats.Column {
	var groups [][]stats.Column
	places := map[stats.Step]int{}
	for _, leaf := range leaves {
		if depth >= len(leaf.Path) {
			continue
		}
		step := schema.FoldStep(leaf.Path[depth])
		if _, ok := places[step]; !ok {
			places[step], groups = len(groups), append(groups, nil)
		}
		groups[places[step]] = append(groups[places[step]], leaf)
	}
	return groups
}

// typeAt is the type of the value that the leaves reach after depth steps, in which they agree.
func typeAt(leaves []stats.Column, depth int) string {
	groups := branches(leaves, depth)
	if len(groups) == 0 {
		return leaves[0].Type.String()
	}
	var fields []string
	key, value := "INTEGER", "INTEGER"
	for _, group := range groups {
		switch step, inner := group[0].Path[depth], typeAt(group, depth+1); step.Kind {
		case stats.Element:
			return inner + "[]"
		case stats.MapKey:
			key = inner
		case stats.MapValue:
			value = inner
		default:
			fields = append(fields, identifier(step.Name)+" "+inner)
		}
	}
	if fields == nil {
		return "MAP(" + key + ", " + value + ")"
	}
	return "STRUCT(" + strings.Join(fields, ", ") + ")"
}
