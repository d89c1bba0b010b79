package console

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/internal/server/forward"
	"github.com/stele/stele/tablet"
)

type tableSummary struct {
	Instance string `json:"instance"`
	Table    string `json:"table"`
	Tablets  int    `json:"tablets"`
	Bytes    int64  `json:"bytes"`
}

type tableDetail struct {
	Schema  json.RawMessage `json:"schema"`
	Tablets []tablet.Shape  `json:"tablets"`
}

func instancesOf(r *http.Request) string { return "projects/" + projectOf(r) + "/instances/" }

func tableOf(r *http.Request) string {
	return instancesOf(r) + r.URL.Query().Get("instance") + "/tables/" + r.URL.Query().Get("table")
}

func (c Config) tables(r *http.Request) ([]tableSummary, error) {
	summaries, prefix := []tableSummary{}, instancesOf(r)
	for _, name := range c.Bigtable.TableNames() {
		rest, ours := strings.CutPrefix(name, prefix)
		if !ours {
			continue
		}
		shapes, err := c.Bigtable.Shapes(name)
		if err != nil {
			continue // it has just been deleted
		}
		summary := tableSummary{Tablets: len(shapes)}
		summary.Instance, summary.Table, _ = strings.Cut(rest, "/tables/")
		for _, shape := range shapes {
			summary.Bytes += shape.MemtableBytes
			for _, run := range shape.Runs {
				summary.Bytes += run.Bytes
			}
		}
		summaries = append(summaries, summary)
	}
	return summaries, nil
}

func (c Config) table(r *http.Request) (detail tableDetail, err error) {
	table, err := c.Bigtable.GetTable(r.Context(), &adminpb.GetTableRequest{Name: tableOf(r), View: adminpb.Table_FULL})
	if err != nil {
		return detail, err
	}
	if detail.Schema, err = protojson.Marshal(table); err != nil {
		return detail, err
	}
	detail.Tablets, err = c.Bigtable.Shapes(table.GetName())
	return detail, err
}

// rows gives many rows briefly, or with "whole" more of one. Either is at most about 2 MiB.
func (c Config) rows(r *http.Request) (tablet.Preview, error) {
	query := r.URL.Query()
	req := tablet.PreviewRequest{Table: tableOf(r), Rows: 25, Cells: 20, Bytes: 200}
	if query.Has("whole") {
		req.Rows, req.Cells, req.Bytes = 1, 100, 8<<10
	}
	var errs [4]error
	req.Start, errs[0] = base64.StdEncoding.DecodeString(query.Get("start"))
	req.End, errs[1] = base64.StdEncoding.DecodeString(query.Get("end"))
	req.Skip, errs[2] = number(query.Get("skip"), 0)
	if req.Versions = math.MaxInt32; query.Get("versions") != "all" {
		req.Versions, errs[3] = number(query.Get("versions"), 1)
	}
	if err := errors.Join(errs[:]...); err != nil {
		return tablet.Preview{}, refuse.Invalid("start and end must be base64, and skip and versions numbers: %.200v", err)
	}
	if c.Tablets == nil {
		return c.Bigtable.Preview(r.Context(), req)
	}
	return c.Tablets.Preview(r.Context(), req, func(peers *forward.Peers, to forward.Peer, start []byte) (tablet.Preview, error) {
		query.Set("start", base64.StdEncoding.EncodeToString(start))
		return forward.GetJSON[tablet.Preview](r.Context(), peers, to, &url.URL{Path: r.URL.Path, RawQuery: query.Encode()})
	})
}

func number(text string, otherwise int32) (int32, error) {
	if text == "" {
		return otherwise, nil
	}
	n, err := strconv.ParseInt(text, 10, 32)
	return int32(n), err
}
