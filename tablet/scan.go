package tablet

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/internal/trace"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/tablet/internal/cell"
	"github.com/stele/stele/tablet/internal/chunk"
	"github.com/stele/stele/tablet/internal/filter"
	"github.com/stele/stele/tablet/internal/rowset"
	"github.com/stele/stele/tablet/internal/schema"
	"github.com/stele/stele/tablet/keyspace"
)

const (
	// A response is sent once it has messageSize bytes. If its last row takes it
	// past maxSharedSize, that row goes alone, as clients accept 4 MiB by default.
	messageSize   = 256 << 10
	maxSharedSize = 1 << 20
	// pauseCells is how many cells a scan looks at before it lets go of its
	// iterator and sends what it has.
	pauseCells = 1 << 16
)

// deliver sends a response together with its chunks in wire form.
type deliver func(resp *bigtablepb.ReadRowsResponse, wire []byte) error

// scanner is one ReadRows call. It holds an iterator only between sends.
type scanner struct {
	ctx      context.Context
	reversed bool
	limit    int64 // of rows, unless it is 0
	data     *keyspace.Table
	deliver  deliver
	spool    Spool // may be nil
	tally    tally

	reader  filter.Reader
	encoder chunk.Encoder
	prefix  []byte
	resp    bigtablepb.ReadRowsResponse
}

type tally struct {
	rowsSeen, rows, cells int64
	pauseAt               int64 // a value of reader.Seen
	cacheMisses           int
	skippedLast           bool // the row last read yielded nothing
}

var scanners = sync.Pool{New: func() any { return new(scanner) }}

// plan is a ReadRows request that has been checked.
type plan struct {
	req      *bigtablepb.ReadRowsRequest
	data     *keyspace.Table
	families *schema.Schema
	filter   *filter.Filter
	spans    rowset.Set
	started  time.Time // set if the request asks for stats
}

func (s *Store) plan(req *bigtablepb.ReadRowsRequest) (p plan, err error) {
	t, err := s.tableToRead(req)
	if err != nil {
		return p, err
	}
	p.req, p.data, p.families = req, t.data, t.schema.Load()
	view := req.GetRequestStatsView()
	if _, known := bigtablepb.ReadRowsRequest_RequestStatsView_name[int32(view)]; !known {
		return p, refuse.Invalid("unknown request_stats_view %d", view)
	}
	if view == bigtablepb.ReadRowsRequest_REQUEST_STATS_FULL {
		p.started = time.Now()
	}
	if req.GetRowsLimit() < 0 {
		return p, refuse.Invalid("rows_limit %d is negative", req.GetRowsLimit())
	}
	if p.spans, err = rowset.Parse(req.GetRows()); err != nil {
		return p, err
	}
	if p.filter, err = filter.Compile(req.GetFilter(), p.families); err != nil {
		return p, err
	}
	p.spans = p.filter.Narrow(p.spans)
	return p, nil
}

func (s *Store) scan(ctx context.Context, req *bigtablepb.ReadRowsRequest, spool Spool, deliver deliver) error {
	p, err := s.plan(req)
	if err != nil {
		return err
	}
	sc := newScanner(ctx, &p, req.GetRowsLimit(), spool, deliver)
	defer sc.release()
	defer sc.report(trace.Begin(ctx, trace.Read))
	if err := sc.readSpans(p.spans); err != nil {
		return err
	}
	sc.resp.RequestStats = p.stats(sc.counts())
	return sc.flush()
}

func newScanner(ctx context.Context, p *plan, limit int64, spool Spool, deliver deliver) *scanner {
	sc := scanners.Get().(*scanner)
	sc.ctx, sc.data, sc.deliver, sc.tally = ctx, p.data, deliver, tally{pauseAt: pauseCells}
	sc.reversed, sc.limit = p.req.GetReversed(), limit
	sc.spool, sc.encoder.Spool, sc.reader.Memory = spool, spool, spool
	sc.reader.Reset(ctx, p.filter)
	return sc
}

// readSpans may reorder the spans. A flush follows it.
func (sc *scanner) readSpans(spans rowset.Set) error {
	if sc.reversed {
		slices.Reverse(spans)
	}
	for _, span := range spans {
		if err := sc.readSpan(span); err != nil || sc.done() {
			return err
		}
	}
	return nil
}

func (sc *scanner) report(reading trace.Mark) {
	reading.End()
	timeline := trace.From(sc.ctx)
	timeline.Add(trace.Scanned, int(sc.tally.rowsSeen))
	timeline.Add(trace.Returned, int(sc.tally.rows))
	timeline.Add(trace.CacheMisses, sc.tally.cacheMisses)
}

func (sc *scanner) release() {
	sc.ctx, sc.data, sc.deliver = nil, nil, nil
	sc.spool, sc.encoder.Spool, sc.reader.Memory = nil, nil, nil
	sc.reader.Reset(context.Background(), nil)
	sc.encoder.Reset()
	sc.resp.Reset()
	scanners.Put(sc)
}

func (sc *scanner) done() bool { return sc.tally.rows > 0 && sc.tally.rows == sc.limit }

func (sc *scanner) shouldPause() bool {
	return sc.encoder.Len() >= messageSize || sc.encoder.Spooled() || sc.reader.Reserved || sc.reader.Seen >= sc.tally.pauseAt
}

func (sc *scanner) readSpan(span rowset.Span) error {
	if span.Single() {
		sc.prefix = cell.AppendRow(sc.prefix[:0], span.Start)
		it, err := sc.data.Row(sc.prefix)
		if err != nil {
			return sc.fail(err)
		}
		if it.First() {
			err = sc.readRow(it)
		}
		return sc.settle(it, err)
	}
	open, walk := sc.data.Head, sc.walkForward
	lower, upper := span.Keys()
	edge := &lower // the bound that moves
	if sc.reversed {
		open, walk, edge = sc.data.Tail, sc.walkBackward, &upper
	}
	for !sc.done() && (upper == nil || bytes.Compare(lower, upper) < 0) {
		it, rest, err := open(lower, upper)
		if err != nil {
			return sc.fail(err)
		}
		resume, err := walk(it)
		if resume != nil {
			rest = resume
		}
		if err := sc.settle(it, err); err != nil || rest == nil {
			return err
		}
		*edge = rest
	}
	return nil
}

// walkForward reads rows until the iterator ends, or else returns the bound to resume from.
func (sc *scanner) walkForward(it *lsm.Iter) (resume []byte, err error) {
	for ok := it.First(); ok; ok = sc.reader.NextRow() {
		if err := sc.readRow(it); err != nil || sc.done() {
			return nil, err
		}
		if sc.shouldPause() {
			return cell.AppendRowEnd(nil, sc.reader.Prefix()), nil
		}
	}
	return nil, nil
}

// walkBackward is walkForward from the last row to the first. Each row is still read forward.
func (sc *scanner) walkBackward(it *lsm.Iter) (resume []byte, err error) {
	for ok := it.Last(); ok; ok = it.SeekLT(sc.reader.Prefix()) {
		key := it.Key()
		if sc.prefix = append(sc.prefix[:0], key[:cell.PrefixLen(key)]...); !it.SeekGE(sc.prefix) {
			break
		}
		if err := sc.readRow(it); err != nil || sc.done() {
			return nil, err
		}
		if sc.shouldPause() {
			return bytes.Clone(sc.prefix), nil
		}
	}
	return nil, nil
}

func (sc *scanner) readRow(it *lsm.Iter) error {
	found, err := sc.reader.Read(it, &sc.encoder)
	sc.tally.rowsSeen++
	sc.tally.skippedLast = !found
	if err = cmp.Or(err, sc.encoder.Err()); err != nil {
		sc.encoder.DropRow()
		return err
	}
	if !found {
		return nil
	}
	cells, ok := sc.encoder.EndRow()
	if !ok {
		return refuse.Precondition("row %.200q is over the limit of %d bytes in a read; use a filter that returns less of it",
			sc.reader.RowKey(), cell.MaxRowSize)
	}
	sc.tally.rows++
	sc.tally.cells += cells
	return nil
}

// fail sends the rows before a failure, so that the client can go on from there.
func (sc *scanner) fail(err error) error { return cmp.Or(sc.flush(), toStatus(err)) }

// settle closes an iterator, and then sends if that is due.
func (sc *scanner) settle(it *lsm.Iter, err error) error {
	sc.tally.cacheMisses += it.CacheMisses()
	err = cmp.Or(err, it.Close(), sc.ctx.Err())
	if sc.reader.Reserved {
		// The iterator held the value. A filter may have rejected it, so no send need follow.
		sc.spool.Release()
		sc.reader.Reserved = false
	}
	if err != nil {
		if sc.ctx.Err() != nil {
			return toStatus(sc.ctx.Err())
		}
		return sc.fail(err)
	}
	if !sc.shouldPause() || sc.done() {
		return nil
	}
	sc.tally.pauseAt = sc.reader.Seen + pauseCells
	if sc.tally.skippedLast && features(sc.ctx).GetLastScannedRowResponses() {
		// The key goes alone, after the rows: Java's and Python's clients take it
		// before the chunks of its response, and then refuse those as out of order.
		if err := sc.flush(); err != nil {
			return err
		}
		sc.resp.LastScannedRowKey = sc.reader.RowKey()
	}
	return sc.flush()
}

// flush sends the rows gathered, with whatever sc.resp holds.
func (sc *scanner) flush() error {
	wire, lastRow := sc.encoder.Rows()
	if len(wire) == 0 && sc.resp.GetRequestStats() == nil && sc.resp.GetLastScannedRowKey() == nil {
		return nil
	}
	if (len(wire) > maxSharedSize || sc.encoder.Spooled()) && lastRow > 0 {
		if err := sc.deliver(&bigtablepb.ReadRowsResponse{}, wire[:lastRow]); err != nil {
			return err
		}
		wire = wire[lastRow:]
	}
	deliver := sc.deliver
	if sc.encoder.Spooled() {
		deliver = encoded(sc.spool.SendSpooled)
	}
	err := deliver(&sc.resp, wire)
	sc.resp.Reset()
	sc.encoder.Reset()
	return err
}

// counts is how much a read has seen and returned.
type counts struct{ rowsSeen, rows, cellsSeen, cells int64 }

func (sc *scanner) counts() counts {
	return counts{sc.tally.rowsSeen, sc.tally.rows, sc.reader.Seen, sc.tally.cells}
}

// stats returns nil unless the request asks for them.
func (p *plan) stats(c counts) *bigtablepb.RequestStats {
	if p.started.IsZero() {
		return nil
	}
	view := &bigtablepb.FullReadStatsView{
		ReadIterationStats: &bigtablepb.ReadIterationStats{
			RowsSeenCount:      max(c.rowsSeen, c.rows), // a server that fails reports none
			RowsReturnedCount:  c.rows,
			CellsSeenCount:     max(c.cellsSeen, c.cells), // an interleave can return a cell twice
			CellsReturnedCount: c.cells,
		},
		RequestLatencyStats: &bigtablepb.RequestLatencyStats{FrontendServerLatency: durationpb.New(time.Since(p.started))},
	}
	return &bigtablepb.RequestStats{StatsView: &bigtablepb.RequestStats_FullReadStatsView{FullReadStatsView: view}}
}
