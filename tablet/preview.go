package tablet

import (
	"bytes"
	"cmp"
	"context"
	"errors"

	"cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/stele/stele/lsm"
	"github.com/stele/stele/tablet/internal/cell"
	"github.com/stele/stele/tablet/internal/filter"
	"github.com/stele/stele/tablet/internal/rowset"
	"github.com/stele/stele/tablet/keyspace"
)

// PreviewRequest asks for the beginnings of some rows.
type PreviewRequest struct {
	Table string
	// Start and End give the rows in [Start, End). An empty bound is no bound.
	Start, End []byte
	// Rows, Versions, Cells and Bytes are the most rows, cells of a column, cells of a
	// row, and bytes of a qualifier or value. Skip is how many cells of each row to pass first.
	Rows, Versions, Cells, Bytes, Skip int32
}

// Preview is a page of rows.
type Preview struct {
	Rows []PreviewRow `json:"rows"`
	// Next is the key of the row that follows, if there is one, or where another server's tablet begins.
	Next []byte `json:"next"`
}

// PreviewRow is some of a row's cells. More says that others follow.
type PreviewRow struct {
	Key   []byte        `json:"key"`
	Cells []PreviewCell `json:"cells"`
	More  bool          `json:"more"`
}

// PreviewCell is a cell with the start of its qualifier and value, and their whole sizes.
type PreviewCell struct {
	Family        string `json:"family"`
	Qualifier     []byte `json:"qualifier"`
	QualifierSize int    `json:"qualifierSize"`
	Micros        int64  `json:"micros,string"`
	// Value is nil from 256 KiB on, since a value can only be loaded whole.
	Value     []byte `json:"value"`
	ValueSize int    `json:"valueSize"`
}

// Preview reads rows for people to look at. Its memory follows the request's limits, however large the rows are.
func (s *Store) Preview(ctx context.Context, req PreviewRequest) (Preview, error) {
	t, err := s.table(req.Table)
	if err != nil {
		return Preview{}, err
	}
	span, err := rowset.ParseRange(&bigtablepb.RowRange{
		StartKey: &bigtablepb.RowRange_StartKeyClosed{StartKeyClosed: req.Start},
		EndKey:   &bigtablepb.RowRange_EndKeyOpen{EndKeyOpen: req.End},
	})
	if err != nil {
		return Preview{}, err
	}
	f, err := filter.Compile(req.filter(), t.schema.Load())
	if err != nil {
		return Preview{}, err
	}
	p := &previewer{req: req}
	p.reader.Reset(ctx, f)
	first, upper := span.Keys()
	for lower := first; p.page.Next == nil; {
		from := lower
		if p.it, lower, err = t.data.Head(from, upper); errors.Is(err, keyspace.ErrElsewhere) && !bytes.Equal(from, first) {
			p.page.Next = cell.AppendRowKey(nil, from)
			break
		} else if err != nil {
			return Preview{}, toStatus(err)
		}
		if err := cmp.Or(p.walk(), p.it.Close()); err != nil {
			return Preview{}, toStatus(err)
		}
		if lower == nil {
			break
		}
	}
	return p.page, nil
}

// filter strips the values, so that the previewer decides which to load.
func (req PreviewRequest) filter() *bigtablepb.RowFilter {
	return &bigtablepb.RowFilter{Filter: &bigtablepb.RowFilter_Chain_{Chain: &bigtablepb.RowFilter_Chain{Filters: []*bigtablepb.RowFilter{
		{Filter: &bigtablepb.RowFilter_CellsPerColumnLimitFilter{CellsPerColumnLimitFilter: req.Versions}},
		{Filter: &bigtablepb.RowFilter_CellsPerRowOffsetFilter{CellsPerRowOffsetFilter: req.Skip}},
		{Filter: &bigtablepb.RowFilter_StripValueTransformer{StripValueTransformer: true}},
	}}}}
}

type previewer struct {
	req    PreviewRequest
	reader filter.Reader
	it     *lsm.Iter
	page   Preview
}

func (p *previewer) walk() error {
	for ok := p.it.First(); ok && p.page.Next == nil; ok = p.reader.NextRow() {
		if _, err := p.reader.Read(p.it, p); err != nil {
			return err
		}
	}
	return nil
}

// Add is called with the iterator on the cell.
func (p *previewer) Add(r *filter.Reader, c *filter.Cell) bool {
	if c.NewRow {
		if len(p.page.Rows) >= int(p.req.Rows) {
			p.page.Next = bytes.Clone(r.RowKey())
			return false
		}
		p.page.Rows = append(p.page.Rows, PreviewRow{Key: bytes.Clone(r.RowKey())})
	}
	row := &p.page.Rows[len(p.page.Rows)-1]
	if row.More = len(row.Cells) >= int(p.req.Cells); row.More {
		return false
	}
	shown := PreviewCell{Family: c.Family, Qualifier: p.start(c.Qualifier), QualifierSize: len(c.Qualifier), Micros: c.Micros, ValueSize: p.it.ValueSize()}
	if shown.ValueSize < cell.LargeValue {
		shown.Value = p.start(p.it.Value())
	}
	row.Cells = append(row.Cells, shown)
	return true
}

func (p *previewer) start(whole []byte) []byte {
	return append([]byte{}, whole[:min(len(whole), int(max(p.req.Bytes, 0)))]...)
}
