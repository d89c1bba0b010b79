package datastore

import (
	"context"
	"encoding/binary"
	"errors"
	"time"

	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/tablet/keyspace"
)

// In a cluster a transaction's commit also writes a receipt, from which the database's
// next owner can tell its outcome. Clients repeat a Commit that was UNAVAILABLE, and
// run the whole transaction again after ABORTED, so that answer must not be a guess.
const (
	// receiptRow goes on with the time in a transaction's id, and then the rest of it.
	receiptRow = systemRows + "c"
	// There, an id ends with the Unix time at which the transaction began.
	sharedIDSize = transactionIDSize + 8
	// Receipts are kept for longer than they are relied on, as servers' clocks may differ.
	receiptsTrusted, receiptsKept = 10 * time.Minute, 30 * time.Minute
	receiptsSweptEvery            = time.Minute
)

var errCommittedElsewhere = refuse.Invalid("the transaction is no longer valid: it has been committed")

func appendTime(dst []byte, t time.Time) []byte {
	return binary.BigEndian.AppendUint64(dst, uint64(max(t.Unix(), 0)))
}

func receiptOf(id []byte) []byte {
	return append(append([]byte(receiptRow), id[transactionIDSize:]...), id[:transactionIDSize]...)
}

func (d *database) writeReceipt(b *keyspace.Batch, id []byte, now time.Time) {
	b.Set(d.entities, receiptOf(id), nil)
	if last := d.receiptsSwept.Load(); now.Sub(time.Unix(last, 0)) >= receiptsSweptEvery && d.receiptsSwept.CompareAndSwap(last, now.Unix()) {
		b.DeleteRange(d.entities, []byte(receiptRow), appendTime([]byte(receiptRow), now.Add(-receiptsKept)))
	}
}

// use is [transactions.use], but knows what became of a transaction of an earlier owner.
func (s *Store) use(ctx context.Context, name entity.Database, id []byte) (*transaction, error) {
	t, err := s.transactions.use(ctx, name, id)
	if !errors.Is(err, errUnknownTransaction) || !s.opts.Shared || len(id) != sharedIDSize || s.transactions.numberOf(id) != 0 {
		return t, err
	}
	began := time.Unix(int64(binary.BigEndian.Uint64(id[transactionIDSize:])), 0)
	if s.opts.Clock().Sub(began).Abs() > receiptsTrusted {
		return nil, err
	}
	d, err := s.find(ctx, name)
	if err != nil {
		return nil, err
	}
	switch _, found, err := d.get(nil, nil, receiptOf(id)); {
	case err != nil:
		return nil, err
	case found:
		return nil, errCommittedElsewhere
	}
	return nil, &endedError{outcome: moved}
}
