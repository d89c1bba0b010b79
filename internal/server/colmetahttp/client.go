package colmetahttp

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/stele/stele/colmeta"
	"github.com/stele/stele/colmeta/stats"
)

// removalsPerPart keeps a part of a commit far below its limits.
const removalsPerPart = 10_000

// Client has the methods of a [colmeta.Catalog] that a server holds.
type Client struct {
	addr string
	http *http.Client
	// ctx ends the calls that take no context in the catalog's own API.
	ctx context.Context
}

// NewClient returns a client of the server at HOST:PORT, which works until ctx ends.
func NewClient(ctx context.Context, addr string) *Client {
	transport := &http.Transport{}
	context.AfterFunc(ctx, transport.CloseIdleConnections)
	return &Client{addr: addr, http: &http.Client{Transport: transport}, ctx: ctx}
}

// Through has the client send its requests by transport, which may add TLS and a token.
func (c *Client) Through(transport http.RoundTripper) *Client {
	c.http.Transport = transport
	return c
}

// tablePath also escapes dots, lest a name be taken for a step in the path.
func tablePath(table string) string {
	return tablesPath + "/" + strings.ReplaceAll(url.PathEscape(table), ".", "%2E")
}

// send posts body, or without one gets path, and has read take a good answer.
func (c *Client) send(ctx context.Context, path string, body io.Reader, read func(io.Reader) error) error {
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://"+c.addr+path, body)
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := c.http.Do(request)
	if err != nil {
		return fmt.Errorf("reach the server at %s: %w", c.addr, errors.Unwrap(err))
	}
	defer response.Body.Close() //nolint:errcheck // it was only read
	if response.StatusCode == http.StatusOK {
		return read(response.Body)
	}
	var failure errorBody
	if json.NewDecoder(response.Body).Decode(&failure) != nil || failure.Error == nil {
		return fmt.Errorf("the server at %s answered %s", c.addr, response.Status)
	}
	return failure.Error
}

func call[Result any](ctx context.Context, c *Client, path string, body io.Reader) (result Result, err error) {
	err = c.send(ctx, path, body, func(answer io.Reader) error { return json.NewDecoder(answer).Decode(&result) })
	return result, err
}

func post[Result, Request any](ctx context.Context, c *Client, path string, request Request) (result Result, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return result, err
	}
	return call[Result](ctx, c, path, bytes.NewReader(body))
}

func (c *Client) Tables() ([]string, error) {
	all, err := call[TableList](c.ctx, c, tablesPath, nil)
	return all.Tables, err
}

func (c *Client) Describe(table string, at colmeta.At) (colmeta.Table, error) {
	return call[colmeta.Table](c.ctx, c, tablePath(table)+moment(at).parameters(), nil)
}

func (c *Client) Schema(table string, at colmeta.At) (*stats.Schema, error) {
	schema, err := call[Schema](c.ctx, c, tablePath(table)+"/schema"+moment(at).parameters(), nil)
	if err != nil {
		return nil, err
	}
	return schema.decode()
}

func (c *Client) History(table string) ([]colmeta.Commit, error) {
	h, err := call[history](c.ctx, c, tablePath(table)+"/history", nil)
	return h.Commits, err
}

func (c *Client) Drop(table string) error {
	_, err := post[struct{}](c.ctx, c, tablePath(table)+"/drop", struct{}{})
	return err
}

func (c *Client) Expire(ctx context.Context, table string, keep colmeta.At) (colmeta.Expired, error) {
	return post[colmeta.Expired](ctx, c, tablePath(table)+"/expire", moment(keep))
}

func (c *Client) DryRun(ctx context.Context, q colmeta.Query) (colmeta.Estimate, error) {
	return post[colmeta.Estimate](ctx, c, tablePath(q.Table)+"/dry-run", encodeQuery(q))
}

func (c *Client) Explain(ctx context.Context, q colmeta.Query) (colmeta.Explanation, error) {
	return post[colmeta.Explanation](ctx, c, tablePath(q.Table)+"/explain", encodeQuery(q))
}

// list yields the items of a streamed answer. It posts the query, or without one gets path.
func list[Item any](ctx context.Context, c *Client, path string, q *query, decode func(listed) (Item, error)) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		var none Item
		var body io.Reader
		if q != nil {
			encoded, err := json.Marshal(q)
			if err != nil {
				yield(none, err)
				return
			}
			body = bytes.NewReader(encoded)
		}
		err := c.send(ctx, path, body, func(answer io.Reader) error {
			return readList(answer, func(l listed) bool {
				item, err := decode(l)
				return yield(item, err) && err == nil
			})
		})
		if err != nil {
			yield(none, err)
		}
	}
}

func (c *Client) List(ctx context.Context, table string, at colmeta.At) iter.Seq2[colmeta.FileInfo, error] {
	return list(ctx, c, tablePath(table)+"/files"+moment(at).parameters(), nil, func(l listed) (colmeta.FileInfo, error) {
		return colmeta.FileInfo(l.fileInfo), nil
	})
}

// Plan gives matches without their ModTime and ETag.
func (c *Client) Plan(ctx context.Context, q colmeta.Query) iter.Seq2[colmeta.Match, error] {
	return list(ctx, c, tablePath(q.Table)+"/plan", new(encodeQuery(q)), func(l listed) (colmeta.Match, error) {
		return colmeta.Match{FileInfo: colmeta.FileInfo(l.fileInfo), RowGroups: l.RowGroups, Group: l.Group}, nil
	})
}

func (c *Client) Stats(ctx context.Context, q colmeta.Query) iter.Seq2[colmeta.ColumnStats, error] {
	return list(ctx, c, tablePath(q.Table)+"/stats", new(encodeQuery(q)), listed.columnStats)
}

// Commit streams the change. If its files fail, the request is broken off and the server commits nothing.
func (c *Client) Commit(ctx context.Context, table string, change colmeta.Change) (colmeta.Commit, error) {
	body, pipe := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := writeChange(pipe, change)
		written <- errors.Join(err, pipe.CloseWithError(err))
	}()
	commit, err := call[colmeta.Commit](ctx, c, tablePath(table)+"/commit", body)
	_ = body.Close() // it returns nil
	if writeErr := <-written; writeErr != nil && !errors.Is(writeErr, io.ErrClosedPipe) {
		return commit, writeErr
	}
	return commit, err
}

func writeChange(w io.Writer, change colmeta.Change) error {
	buffer := bufio.NewWriterSize(w, 32<<10)
	parts := json.NewEncoder(buffer)
	first := changePart{Base: change.Base, Note: change.Note, Settings: change.Settings}
	if change.Schema != nil {
		first.Schema = new(EncodeSchema(change.Schema))
	}
	if err := parts.Encode(first); err != nil {
		return err
	}
	for paths := range slices.Chunk(change.Remove, removalsPerPart) {
		if err := parts.Encode(changePart{Remove: paths}); err != nil {
			return err
		}
	}
	if change.Add == nil {
		return buffer.Flush()
	}
	var schema *stats.Schema
	for f, err := range change.Add {
		if err == nil {
			err = parts.Encode(changePart{Add: []file{encodeFile(f, schema)}})
		}
		if err != nil {
			return err
		}
		schema = f.Schema
	}
	return buffer.Flush()
}
