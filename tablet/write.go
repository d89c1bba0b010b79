package tablet

import (
	"context"
	"errors"
	"slices"
	"sync"

	"cloud.google.com/go/bigtable/apiv2/bigtablepb"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/internal/trace"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/tablet/internal/cell"
	"github.com/stele/stele/tablet/internal/mutation"
	"github.com/stele/stele/tablet/internal/schema"
	"github.com/stele/stele/tablet/keyspace"
)

const (
	minTokenSize = 8
	// maxWriteBytes bounds a request whose row keys are repeated for each mutation.
	maxWriteBytes = 512 << 20
	// resultsPerMessage keeps a response of failures below a client's default 4 MiB.
	resultsPerMessage = 4096
)

// rowWrite is one row of a plain write.
type rowWrite struct {
	mutation.Row
	token []byte // the key that records its idempotency token, if it needs one
	stale bool   // the record of an earlier attempt may have expired
	skip  bool   // it is a replay, or err is set
	err   error
}

// entry is a MutateRow request or an entry of MutateRows.
type entry interface {
	GetRowKey() []byte
	GetMutations() []*bigtablepb.Mutation
	GetIdempotency() *bigtablepb.Idempotency
}

var parsers = sync.Pool{New: func() any { return new(mutation.Parser) }}

func releaseParser(p *mutation.Parser) {
	p.Reset()
	parsers.Put(p)
}

func (s *Store) parseEntry(parser *mutation.Parser, families *schema.Schema, e entry) (w rowWrite, err error) {
	if len(e.GetMutations()) == 0 {
		return w, refuse.Invalid("no mutations given")
	}
	token, firstSent := e.GetIdempotency().GetToken(), e.GetIdempotency().GetStartTime()
	if e.GetIdempotency() != nil && len(token) < minTokenSize {
		return w, refuse.Invalid("idempotency token of %d bytes is below the minimum of %d", len(token), minTokenSize)
	}
	if w.Row, err = parser.Parse(families, e.GetRowKey(), e.GetMutations()); err != nil || !w.Aggregates || token == nil {
		return w, err
	}
	w.token = cell.AppendToken(cell.AppendRow(nil, w.Key), token)
	isSet := firstSent.GetSeconds() != 0 || firstSent.GetNanos() != 0
	w.stale = isSet && s.clock().Sub(firstSent.AsTime()) > cell.TokenLife
	return w, nil
}

// MutateRow applies one row's mutations in order, all or none.
func (s *Store) MutateRow(ctx context.Context, req *bigtablepb.MutateRowRequest) (*bigtablepb.MutateRowResponse, error) {
	t, err := s.tableToWrite(req)
	if err != nil {
		return nil, err
	}
	families := t.schema.Load()
	parser := parsers.Get().(*mutation.Parser)
	defer releaseParser(parser)
	var rows [1]rowWrite
	if rows[0], err = s.parseEntry(parser, families, req); err != nil {
		return nil, err
	}
	if err := s.write(ctx, t, families, rows[:]); err != nil {
		return nil, err
	}
	if rows[0].err != nil {
		return nil, rows[0].err
	}
	return &bigtablepb.MutateRowResponse{}, nil
}

// MutateRows applies its entries in order, in one commit. A malformed entry
// fails the call, and an unknown family fails every entry; nothing is written then.
func (s *Store) MutateRows(ctx context.Context, req *bigtablepb.MutateRowsRequest, send func(*bigtablepb.MutateRowsResponse) error) error {
	t, err := s.tableToWrite(req)
	if err != nil {
		return err
	}
	families := t.schema.Load()
	parser := parsers.Get().(*mutation.Parser)
	defer releaseParser(parser)
	rows, err := s.parseEntries(parser, families, req.GetEntries())
	if err != nil {
		return err
	}
	if rows[0].err == nil {
		if err := s.write(ctx, t, families, rows); err != nil {
			return err
		}
	}
	return sendResults(rows, send)
}

// parseEntries gives every row the error of an unknown family.
func (s *Store) parseEntries(parser *mutation.Parser, families *schema.Schema, entries []*bigtablepb.MutateRowsRequest_Entry) (rows []rowWrite, err error) {
	if len(entries) == 0 {
		return nil, refuse.Invalid("no entries given")
	}
	count := 0
	for _, e := range entries {
		count += max(len(e.GetMutations()), 1)
	}
	if err := mutation.CheckCount(count); err != nil {
		return nil, err
	}
	rows = make([]rowWrite, len(entries))
	for i, e := range entries {
		if rows[i], err = s.parseEntry(parser, families, e); err == nil {
			continue
		}
		if err = refuse.In(err, "entry %d", i); status.Code(err) != codes.NotFound {
			return nil, err
		}
		for i := range rows {
			rows[i].err = err
		}
		break
	}
	return rows, nil
}

// CheckMutateRows finds what MutateRows would refuse, for a caller that deals the
// entries out to several servers. ofEach is the failure of every entry.
func (s *Store) CheckMutateRows(req *bigtablepb.MutateRowsRequest) (ofCall, ofEach error) {
	t, err := s.tableToWrite(req)
	if err != nil {
		return err, nil
	}
	parser := parsers.Get().(*mutation.Parser)
	defer releaseParser(parser)
	rows, err := s.parseEntries(parser, t.schema.Load(), req.GetEntries())
	if err != nil {
		return err, nil
	} else if rows[0].err != nil {
		return nil, rows[0].err
	}
	return checkSize(rows), nil
}

// SendResults answers a MutateRows call whose entries had these outcomes.
func SendResults(outcomes []error, send func(*bigtablepb.MutateRowsResponse) error) error {
	rows := make([]rowWrite, len(outcomes))
	for i, err := range outcomes {
		rows[i].err = err
	}
	return sendResults(rows, send)
}

func sendResults(rows []rowWrite, send func(*bigtablepb.MutateRowsResponse) error) error {
	ok := &statuspb.Status{}
	slab := make([]bigtablepb.MutateRowsResponse_Entry, min(len(rows), resultsPerMessage))
	results := make([]*bigtablepb.MutateRowsResponse_Entry, len(slab))
	index := int64(0)
	for part := range slices.Chunk(rows, resultsPerMessage) {
		for i := range part {
			results[i] = &slab[i]
			results[i].Index, results[i].Status = index, ok
			if err := part[i].err; err != nil {
				results[i].Status = status.Convert(err).Proto()
			}
			index++
		}
		if err := send(&bigtablepb.MutateRowsResponse{Entries: results[:len(part)]}); err != nil {
			return err
		}
	}
	return nil
}

// write commits rows under shared locks, so that plain writes wait only for
// the calls that read a row before they write it, and never for each other.
func (s *Store) write(ctx context.Context, t *table, families *schema.Schema, rows []rowWrite) error {
	claims := make([]keyspace.Claim, 0, len(rows))
	for i := range rows {
		claims = append(claims, keyspace.Shared(t.data, rows[i].Key))
		if token := rows[i].token; token != nil {
			claims = append(claims, keyspace.Exclusive(t.data, token))
		}
	}
	hasTokens := len(claims) > len(rows)
	if hasTokens && s.peers != nil { // a tablet must not leave and return between the check and the write
		if err := t.dropping.Lock(ctx, keyspace.Together); err != nil {
			return toStatus(err)
		}
		defer t.dropping.Unlock(keyspace.Together)
	}
	held, err := s.locks.Lock(ctx, claims)
	if err != nil {
		return toStatus(err)
	}
	defer s.locks.Unlock(held)
	if hasTokens {
		if err := skipReplays(t.data, rows); err != nil {
			return toStatus(err)
		}
	}
	return s.commit(ctx, t, families, rows)
}

func skipReplays(data *keyspace.Table, rows []rowWrite) error {
	applied := map[string]bool{}
	for i := range rows {
		row := &rows[i]
		if row.token == nil {
			continue
		}
		stored, err := data.Has(row.token)
		switch {
		case err != nil:
			return err
		case stored || applied[string(row.token)]:
			row.skip = true
		case row.stale:
			row.skip = true
			row.err = refuse.Precondition("the first attempt was sent over %v ago, so it may have been applied and forgotten", cell.TokenLife)
		default:
			applied[string(row.token)] = true
		}
	}
	return nil
}

func checkSize(rows []rowWrite) error {
	size := 0
	for i := range rows {
		size += rows[i].Bytes
	}
	if size > maxWriteBytes {
		return refuse.Invalid("request of %d bytes, counting the row key once for each mutation, is over the limit of %d", size, maxWriteBytes)
	}
	return nil
}

// commit writes rows whose locks are held.
func (s *Store) commit(ctx context.Context, t *table, families *schema.Schema, rows []rowWrite) error {
	if err := checkSize(rows); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return toStatus(err)
	}
	trace.From(ctx).Add(trace.Written, len(rows))
	writer := mutation.Writer{Table: t.data, Now: s.now(families)}
	err := s.dir.Write(ctx, func(b *keyspace.Batch) {
		for i := range rows {
			row := &rows[i]
			if row.skip {
				continue
			}
			writer.Write(b, &row.Row)
			if row.token != nil {
				b.Set(t.data, row.token, cell.AppendInt64(nil, s.clock().UnixMicro()))
			}
		}
	})
	if errors.Is(err, lsm.ErrUnavailable) && slices.ContainsFunc(rows, func(row rowWrite) bool { return row.Aggregates && row.token == nil }) {
		// The commit may be on disk, and clients retry UNAVAILABLE.
		return refuse.As(codes.Unknown, err)
	}
	return toStatus(err)
}
