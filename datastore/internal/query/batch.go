package query

import (
	"context"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"

	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/datastore/internal/index"
	"github.com/stele/stele/datastore/internal/plan"
)

const (
	// maxBatchRows spares a client that stops early, and makes round trips a small part of a long read.
	maxBatchRows = 1000
	// maxBatchSize leaves room for the rest of a response of 4 MiB, which is all that clients accept.
	maxBatchSize = 3 << 20
	// resultOverhead is more than the tags and lengths of a result, or of one of its values.
	resultOverhead = 24
	// likelyRows is how many results memory is taken for at a time.
	likelyRows = 32
)

// Run returns the next batch of a query's results, and its metrics if explain is
// given. Errors are those of plan.Plan.Make, the view and the context.
func Run(ctx context.Context, view View, request plan.Request, explain *pb.ExplainOptions) (*pb.QueryResultBatch, *pb.ExplainMetrics, error) {
	r, err := newRun(ctx, view, request)
	defer r.release()
	if err != nil {
		return nil, nil, err
	}
	report := r.explain(explain)
	b := batch{run: r, QueryResultBatch: &pb.QueryResultBatch{EntityResultType: r.plan.Result}, maxRows: maxBatchRows}
	if explain != nil && !explain.Analyze {
		b.MoreResults = pb.QueryResultBatch_NO_MORE_RESULTS
		return b.QueryResultBatch, report.ExplainMetrics, nil
	}
	if explain != nil {
		b.maxRows = r.plan.Limit // clients keep only the last batch's figures
	}
	r.unique = true
	r.start()
	b.fill()
	if err := r.finish(); err != nil {
		return nil, nil, err
	}
	reads := 1
	if r.plan.Result == pb.EntityResult_FULL {
		reads = max(1, len(b.EntityResults)+int(b.SkippedResults))
	}
	report.addStats(r, len(b.EntityResults), reads)
	return b.QueryResultBatch, report.ExplainMetrics, nil
}

// batch gathers results. They share a few large allocations.
type batch struct {
	*pb.QueryResultBatch
	run     *run
	maxRows int
	size    int
	cursors []byte
	// cursorless is set once no more results need cursors.
	cursorless bool
	shells     []shell
}

// shell is a result that is not a stored entity.
type shell struct {
	result pb.EntityResult
	entity pb.Entity
}

func (b *batch) fill() {
	r := b.run
	if b.SkippedResults = int32(r.skipOffset()); b.SkippedResults > 0 {
		b.SkippedCursor = b.encode(r.last)
	}
	r.awaited.reset()
	if b.MoreResults = b.gather(); !b.fetchAwaited() {
		b.MoreResults = pb.QueryResultBatch_NOT_FINISHED
	}
	b.cursorless = true
	b.EndCursor = b.encode(r.last)
}

func (b *batch) gather() pb.QueryResultBatch_MoreResultsType {
	r := b.run
	for r.next() {
		switch count := len(b.EntityResults) + len(r.awaited.rows); count {
		case r.plan.Limit:
			return pb.QueryResultBatch_MORE_RESULTS_AFTER_LIMIT
		case b.maxRows:
			return pb.QueryResultBatch_NOT_FINISHED
		case 0:
			b.EntityResults = make([]*pb.EntityResult, 0, min(r.plan.Limit, likelyRows))
		}
		r.split(r.current.position)
		path, source := r.ascending(r.plan.Key), &r.current.scans[0]
		if r.plan.Result == pb.EntityResult_FULL && source.Source != plan.Metadata && source.Source != plan.Entities {
			if r.await(path); len(r.awaited.rows) == likelyRows && !b.fetchAwaited() {
				return pb.QueryResultBatch_NOT_FINISHED
			}
			continue
		}
		if !b.fetchAwaited() {
			return pb.QueryResultBatch_NOT_FINISHED
		}
		if result, size := b.result(path, source); !b.add(result, size, r.cursor()) {
			return pb.QueryResultBatch_NOT_FINISHED
		}
		r.take()
	}
	if r.reachedEnd {
		return pb.QueryResultBatch_MORE_RESULTS_AFTER_CURSOR
	}
	return pb.QueryResultBatch_NO_MORE_RESULTS
}

// add reports false if the batch is full, or the run has failed.
func (b *batch) add(result *pb.EntityResult, size int, cursor plan.Cursor) bool {
	if b.size += size + plan.CursorSize(cursor) + resultOverhead; b.run.err != nil || b.size > maxBatchSize && len(b.EntityResults) > 0 {
		return false
	}
	if result != Taken {
		result.Cursor = b.encode(cursor)
	}
	b.EntityResults = append(b.EntityResults, result)
	return true
}

// expected guesses how many more results there will be, counting the present one.
func (b *batch) expected() int {
	count := len(b.EntityResults)
	return max(1, min(b.run.plan.Limit-count, max(count, likelyRows)))
}

func (b *batch) encode(c plan.Cursor) []byte {
	if size := plan.CursorSize(c); cap(b.cursors)-len(b.cursors) < size {
		if !b.cursorless {
			size *= 1 + b.expected()
		}
		b.cursors = make([]byte, 0, size)
	}
	start := len(b.cursors)
	b.cursors = b.run.plan.AppendCursor(b.cursors, c)
	return b.cursors[start:len(b.cursors):len(b.cursors)]
}

// result makes the present row's result, unless the run fails, and returns a bound on its size.
func (b *batch) result(path []byte, source *scan) (*pb.EntityResult, int) {
	r := b.run
	if r.plan.Result == pb.EntityResult_FULL && source.Source == plan.Entities {
		return r.fetch(r.encodedKey(path), source.rows.Value())
	}
	key := r.keyOf(path)
	if key == nil {
		return nil, 0
	}
	if len(b.shells) == 0 {
		b.shells = make([]shell, b.expected())
	}
	s := &b.shells[0]
	b.shells, s.result.Entity, s.entity.Key = b.shells[1:], &s.entity, key
	switch r.plan.Result {
	case pb.EntityResult_FULL:
		s.entity.Properties = source.metadata.properties()
	case pb.EntityResult_PROJECTION:
		s.entity.Properties = r.project()
	}
	size := entity.KeyBound(key)
	for name, value := range s.entity.Properties {
		size += len(name) + entity.ValueSize(value) + resultOverhead
		if key := value.GetKeyValue(); key != nil {
			size += entity.KeyBound(key)
		}
	}
	r.fail(r.view.Admit(size))
	return &s.result, size
}

func (r *run) fetch(encodedKey, row []byte) (*pb.EntityResult, int) {
	r.entitiesRead++
	result, size, err := r.view.Result(encodedKey, row)
	if r.fail(err); result == nil {
		r.failDamaged("points at an entity that does not exist")
	}
	return result, size
}

func (r *run) project() entity.Properties {
	properties := make(entity.Properties, len(r.plan.Query.Projection))
	for i, column := range r.plan.Columns {
		if !column.Projected {
			continue
		}
		value := &pb.Value{Meaning: entity.MeaningProjected}
		if r.plan.Database.DecodeValue(value, r.ascending(i), r.current.flags(i)&index.Blob != 0) != nil {
			r.failDamaged("has a malformed row")
		}
		properties[column.Name] = value
	}
	return properties
}
