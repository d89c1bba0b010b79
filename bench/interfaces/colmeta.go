package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"

	"github.com/parquet-go/parquet-go"

	"github.com/stele/stele/colmeta"
	"github.com/stele/stele/colmeta/ingest"
	"github.com/stele/stele/colmeta/stats"
	"github.com/stele/stele/internal/server/colmetahttp"
)

const (
	orders = "orders"
	// fileBytes is a path, and the bounds and counts of three columns.
	fileBytes = 40 + 3*32
	// filesShare divides a store's items to give the Parquet files that add reads.
	filesShare = 10
)

type catalog interface {
	ingest.Catalog
	Plan(context.Context, colmeta.Query) iter.Seq2[colmeta.Match, error]
	Stats(context.Context, colmeta.Query) iter.Seq2[colmeta.ColumnStats, error]
	Expire(context.Context, string, colmeta.At) (colmeta.Expired, error)
}

var (
	catalogs    = []via{library, overJSON}
	catalogsAll = []via{library, overJSON, withData, withAddr}
)

var colmetaFeatures = []feature{
	{name: "plan", vias: catalogsAll, sizes: []int{10, 1000}, effect: scans,
		run: func(t *turn) error {
			return expectFiles(t, t.catalog().Plan(t.ctx, t.days()), func(m colmeta.Match) string { return m.Path })
		},
		command: func(t *turn) error {
			return t.stele("colmeta plan orders --where", t.days().Where).repeats(".parquet", t.n)
		}},
	{name: "statistics", vias: catalogsAll, sizes: []int{10, 1000}, effect: scans,
		run: func(t *turn) error {
			query := t.days()
			query.Select = []string{"price"}
			return expectFiles(t, t.catalog().Stats(t.ctx, query), func(s colmeta.ColumnStats) string { return s.Path })
		},
		command: func(t *turn) error {
			return t.stele("colmeta plan orders --stats --select price --where", t.days().Where).repeats(".parquet", t.n)
		}},
	{name: "commit", vias: catalogs, sizes: []int{1, 1000}, effect: writes, run: replaceFiles},
	{name: "expire", vias: catalogsAll, sizes: []int{1, 1000}, effect: writes,
		before: func(t *turn) error {
			_, err := t.catalog().Expire(t.ctx, orders, colmeta.At{})
			return cmp.Or(err, replaceFiles(t))
		},
		run: func(t *turn) error {
			expired, err := t.catalog().Expire(t.ctx, orders, colmeta.At{})
			return cmp.Or(err, expect("files forgotten", int(expired.Files), t.n))
		},
		command: func(t *turn) error {
			return t.stele("colmeta expire orders --older-than 1ns --json").says(`"files": ?%d\b`, t.n)
		}},
	{name: "add a tenth as many Parquet files", vias: catalogsAll, effect: copiesFiles,
		bytes: func(t *turn) int { return sizeOf(t.path("lake")) },
		run: func(t *turn) error {
			result, err := ingest.Add(t.ctx, t.catalog(), t.name(), []string{t.path("lake")}, ingest.Options{})
			return cmp.Or(err, expect("new files", result.New, t.n/filesShare))
		},
		command: func(t *turn) error {
			return t.stele("colmeta add --json", t.name(), t.path("lake")).says(`"new": ?%d\b`, t.n/filesShare)
		}},
}

func (t *turn) catalog() catalog {
	if t.db != nil {
		return t.db.Colmeta()
	}
	return colmetahttp.NewClient(context.WithoutCancel(t.ctx), t.addr).Through(t.web)
}

func (t *turn) days() colmeta.Query {
	return colmeta.Query{Table: orders, Where: fmt.Sprintf("day >= %d AND day < %d AND price >= 0", t.first(), t.first()+t.n)}
}

func pathOf(day int) string { return fmt.Sprintf("s3://lake/orders/part-%09d.parquet", day) }

// expectFiles wants one item for each of the turn's days, in any order.
func expectFiles[Item any](t *turn, items iter.Seq2[Item, error], path func(Item) string) error {
	files, first, end := 0, pathOf(t.first()), pathOf(t.first()+t.n)
	for item, err := range items {
		if err != nil {
			return err
		}
		if files++; path(item) < first || path(item) >= end {
			return fmt.Errorf("%s does not match", path(item))
		}
	}
	return expect("files", files, t.n)
}

var orderSchema = &stats.Schema{Columns: []stats.Column{
	{Path: stats.Fields("day"), Type: stats.Type{Kind: stats.Int, Bits: 64}},
	{Path: stats.Fields("price"), Type: stats.Type{Kind: stats.Float, Bits: 64}},
	{Path: stats.Fields("customer"), Type: stats.Type{Kind: stats.String}},
}}

func (t *turn) files(yield func(*colmeta.File, error) bool) {
	for day := t.first(); day < t.first()+t.n; day++ {
		none := stats.CountOf(0)
		if !yield(&colmeta.File{Path: pathOf(day), Size: 1e8, Schema: orderSchema, Blocks: []stats.Block{{Rows: 1e6, Columns: []stats.Stats{
			{Min: stats.IntValue(int64(day)), Max: stats.IntValue(int64(day)), Nulls: none},
			{Min: stats.FloatValue(float64(day % 97)), Max: stats.FloatValue(float64(100 + day%89)), Nulls: none, NaNs: none},
			{Min: stats.BytesValue("a" + letters(day, 7)), Max: stats.BytesValue("z" + letters(day+1, 7)), Nulls: none},
		}}}}, nil) {
			return
		}
	}
}

func loadFiles(t *turn) error {
	_, err := t.catalog().Commit(t.ctx, orders, colmeta.Change{Add: t.files})
	return err
}

func replaceFiles(t *turn) error {
	change := colmeta.Change{Add: t.files}
	for i := range t.n {
		change.Remove = append(change.Remove, pathOf(t.first()+i))
	}
	done, err := t.catalog().Commit(t.ctx, orders, change)
	return cmp.Or(err, expect("files added", int(done.Added), t.n), expect("files", int(done.Files), t.items))
}

func writeLake(t *turn) error {
	type order struct {
		Day      int64   `parquet:"day"`
		Price    float64 `parquet:"price"`
		Customer string  `parquet:"customer"`
	}
	err := os.Mkdir(t.path("lake"), 0o700)
	for day := 0; day < t.n/filesShare && err == nil; day++ {
		err = parquet.WriteFile(filepath.Join(t.path("lake"), fmt.Sprint(day, ".parquet")),
			[]order{{int64(day), 1, letters(day, 8)}, {int64(day), 99, letters(day+1, 8)}})
	}
	return err
}

// writeInputs makes the files that the commands read.
func writeInputs(t *turn) error {
	return errors.Join(writeLake(t), exportTable(t, t.path("rows.parquet")), exportLines(t, t.path("entities.jsonl")),
		exportFolder(t, t.path("managed")), os.WriteFile(t.path("index.yaml"), []byte(indexFile), 0o600))
}
