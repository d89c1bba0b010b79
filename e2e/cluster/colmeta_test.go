package cluster

import (
	"context"
	"fmt"
	"strconv"

	"github.com/stele/stele/colmeta"
	"github.com/stele/stele/colmeta/stats"
	"github.com/stele/stele/internal/server/colmetahttp"
)

// catalogLedger is a table of the Parquet catalog. Each commit adds a file.
type catalogLedger string

func (l catalogLedger) String() string { return "catalog table " + string(l) }

func (l catalogLedger) add(ctx context.Context, c *client, entry int64) (int64, error) {
	schema := &stats.Schema{Columns: []stats.Column{{Path: stats.Fields("day"), Type: stats.Type{Kind: stats.Date}}}}
	file := &colmeta.File{Path: fmt.Sprintf("/%d.parquet", entry), Schema: schema, Blocks: []stats.Block{{Rows: 1, Columns: make([]stats.Stats, 1)}}}
	commit, err := colmetahttp.NewClient(ctx, c.addr).Commit(ctx, string(l), colmeta.Change{Note: fmt.Sprint(entry), Add: colmeta.Files(file)})
	return commit.Files, err
}

func (l catalogLedger) length(ctx context.Context, c *client) (int64, error) {
	table, err := colmetahttp.NewClient(ctx, c.addr).Describe(string(l), colmeta.At{})
	return table.Files, err
}

func (l catalogLedger) entries(ctx context.Context, c *client) (entries []int64, err error) {
	commits, err := colmetahttp.NewClient(ctx, c.addr).History(string(l))
	for _, commit := range commits {
		entry, _ := strconv.ParseInt(commit.Note, 10, 64)
		entries = append(entries, entry)
	}
	return entries, err
}
