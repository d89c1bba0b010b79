package tablet

import (
	"context"
	"errors"
	"iter"

	"cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/stele/stele/tablet/internal/chunk"
	"github.com/stele/stele/tablet/internal/rowset"
)

// ReadRows sends the rows that a request selects, whole rows to a response. A
// response and its bytes are valid only until send returns. An error from send
// ends the read and is returned as it is.
func (s *Store) ReadRows(ctx context.Context, req *bigtablepb.ReadRowsRequest, send func(*bigtablepb.ReadRowsResponse) error) error {
	var decoder chunk.Decoder
	return s.scan(ctx, req, nil, func(resp *bigtablepb.ReadRowsResponse, wire []byte) error {
		resp.Chunks = decoder.Decode(wire)
		return send(resp)
	})
}

// ReadRowsEncoded is ReadRows for a caller that only marshals the responses.
// Their chunks are already in wire form, held as unknown fields, so Chunks is
// empty. It is faster, and a row takes only its wire size in memory.
func (s *Store) ReadRowsEncoded(ctx context.Context, req *bigtablepb.ReadRowsRequest, send func(*bigtablepb.ReadRowsResponse) error) error {
	return s.scan(ctx, req, nil, encoded(send))
}

// Spool keeps a read of large rows within a budget of memory.
type Spool interface {
	// Reserve waits until a value of that size may be loaded, in place of the last.
	Reserve(valueSize int) error
	// Release follows each row for which Reserve was called.
	Release()
	// Spool adds bytes in wire form to the start of a response.
	Spool(wire []byte) error
	// SendSpooled sends those bytes and then rest, as one message.
	SendSpooled(rest *bigtablepb.ReadRowsResponse) error
}

// ReadRowsSpooled is ReadRowsEncoded in bounded memory: a row above 512 KiB goes
// through spool instead of send. After a failure, spool may hold a part of a row.
func (s *Store) ReadRowsSpooled(ctx context.Context, req *bigtablepb.ReadRowsRequest, spool Spool, send func(*bigtablepb.ReadRowsResponse) error) error {
	return s.scan(ctx, req, spool, encoded(send))
}

func encoded(send func(*bigtablepb.ReadRowsResponse) error) deliver {
	return func(resp *bigtablepb.ReadRowsResponse, wire []byte) error {
		resp.ProtoReflect().SetUnknown(wire)
		return send(resp)
	}
}

var errStopped = errors.New("the loop has ended")

// Rows is ReadRows as a sequence of assembled rows, which the caller owns. A
// failure is the last element.
func (s *Store) Rows(ctx context.Context, req *bigtablepb.ReadRowsRequest) iter.Seq2[*bigtablepb.Row, error] {
	return func(yield func(*bigtablepb.Row, error) bool) {
		err := s.ReadRows(ctx, req, func(resp *bigtablepb.ReadRowsResponse) error {
			for chunks := resp.GetChunks(); len(chunks) > 0; {
				var row *bigtablepb.Row
				if row, chunks = chunk.Assemble(chunks); !yield(row, nil) {
					return errStopped
				}
			}
			return nil
		})
		if err != nil && !errors.Is(err, errStopped) {
			yield(nil, err)
		}
	}
}

// SampleRowKeys sends the boundaries of the table's tablets, each with about
// how many bytes precede it, and then the end of the range or the empty key.
func (s *Store) SampleRowKeys(ctx context.Context, req *bigtablepb.SampleRowKeysRequest, send func(*bigtablepb.SampleRowKeysResponse) error) error {
	t, err := s.tableToRead(req)
	if err != nil {
		return err
	}
	span, err := rowset.ParseRange(req.GetRowRange())
	if err != nil {
		return err
	}
	end := req.GetRowRange().GetEndKeyOpen()
	if len(end) == 0 {
		end = req.GetRowRange().GetEndKeyClosed()
	}
	var offset int64
	for _, tablet := range s.extents(t) {
		if err := ctx.Err(); err != nil {
			return toStatus(err)
		}
		key := tablet.End
		if len(key) > 0 && string(key) <= string(span.Start) {
			continue
		}
		offset += tablet.Size
		if len(key) == 0 || len(end) > 0 && string(key) >= string(end) {
			break
		}
		if err := send(&bigtablepb.SampleRowKeysResponse{RowKey: key, OffsetBytes: offset}); err != nil {
			return err
		}
	}
	return send(&bigtablepb.SampleRowKeysResponse{RowKey: end, OffsetBytes: offset})
}

// PingAndWarm answers for any instance, since there is nothing to warm.
func (s *Store) PingAndWarm(_ context.Context, req *bigtablepb.PingAndWarmRequest) (*bigtablepb.PingAndWarmResponse, error) {
	if err := instanceName.check(req.GetName()); err != nil {
		return nil, err
	}
	return &bigtablepb.PingAndWarmResponse{}, nil
}
