package datastore

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/datastore/internal/locks"
	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/internal/trace"
)

const (
	maxTransactionAge  = 270 * time.Second
	maxTransactionIdle = 60 * time.Second
	sweepEvery         = time.Second

	// An id is eight zeros and the transaction's number, enciphered.
	transactionIDSize = aes.BlockSize

	// maxReadSize bounds the record of one transaction's reads. The other two bound
	// a project's transactions, and with an eighth more those of all projects.
	maxOpenTransactions = 1 << 16
	maxReadSize         = 10 << 20
	maxAllReadsSize     = 128 << 20
	// endedGeneration is at least how many transactions that did not commit are remembered.
	endedGeneration = 1 << 14
)

// outcome is how a transaction ended.
type outcome uint8

const (
	committed outcome = iota
	rolledBack
	expired
	// inDoubt is a commit that the disk may or may not have kept.
	inDoubt
	// moved is one that was open when its database changed servers.
	moved
)

// endedError is the answer to any use of a transaction that did not commit.
type endedError struct {
	outcome outcome
	lineage lineage
}

func (e *endedError) Error() string { return e.GRPCStatus().Err().Error() }

func (e *endedError) GRPCStatus() *status.Status {
	switch e.outcome {
	case expired:
		return status.Newf(codes.InvalidArgument, "the transaction has expired: it lasts %v, or %v unused, or until the store is reset", maxTransactionAge, maxTransactionIdle)
	case moved:
		return status.New(codes.Aborted, "the transaction wrote nothing, and was lost when its database moved to another server; try again")
	case inDoubt:
		return status.New(codes.Unavailable, "the transaction's commit may or may not have been stored")
	}
	return status.New(codes.InvalidArgument, "the transaction is no longer valid: it was rolled back, or its commit failed")
}

var errUnknownTransaction = refuse.Invalid("the transaction has expired or is no longer valid: it has been committed, or is not of this database or this run of the server")

// transactions are those of a store. They hold nothing of the engine's, so
// expired ones are only swept up when others begin.
type transactions struct {
	store *Store
	// seal is new in each run, so that an id is neither guessed by another caller nor mistaken for an earlier one.
	seal    cipher.Block
	numbers atomic.Uint64
	resets  atomic.Uint64

	mu                 sync.Mutex
	open               map[uint64]*transaction
	ended, endedBefore map[uint64]endedError
	charged            int
	byProject          map[string]usage
	swept              time.Time
}

// usage is what a project's open transactions hold.
type usage struct{ open, charged int }

// hasRoom leaves some for others beside a project that is at its limit.
func hasRoom(own, all, limit int) bool { return own <= limit && all <= limit+limit/8 }

// account needs ts.mu held.
func (ts *transactions) account(project string, open, charged int) {
	u := ts.byProject[project]
	ts.charged += charged
	if u = (usage{u.open + open, u.charged + charged}); u.open == 0 {
		delete(ts.byProject, project)
	} else {
		ts.byProject[project] = u
	}
}

func (ts *transactions) init(s *Store) {
	ts.byProject = map[string]usage{}
	ts.store, ts.open, ts.ended = s, map[uint64]*transaction{}, map[uint64]endedError{}
	var key [16]byte
	_, _ = rand.Read(key[:]) // neither of these can fail
	ts.seal, _ = aes.NewCipher(key[:])
}

// newOwner returns one that is younger than all so far.
func (ts *transactions) newOwner() locks.Owner { return locks.Owner{Age: ts.numbers.Add(1)} }

// numberOf returns 0, which no transaction has, for a foreign id.
func (ts *transactions) numberOf(id []byte) uint64 {
	if size := len(id); !ts.store.opts.Shared && size != transactionIDSize || ts.store.opts.Shared && size != sharedIDSize {
		return 0
	}
	var plain [transactionIDSize]byte
	if ts.seal.Decrypt(plain[:], id); binary.BigEndian.Uint64(plain[:]) != 0 {
		return 0
	}
	return binary.BigEndian.Uint64(plain[8:])
}

func (ts *transactions) begin(name entity.Database, opts *pb.TransactionOptions) (id []byte, err error) {
	s := ts.store
	if err := name.Check(); err != nil {
		return nil, err
	}
	t := &transaction{store: s, database: owned(name), readOnly: opts.GetReadOnly() != nil, owner: ts.newOwner(), began: s.opts.Clock()}
	t.number, t.age, t.used, t.resets = t.owner.Age, t.owner.Age, t.began, ts.resets.Load()
	if readTime := opts.GetReadOnly().GetReadTime(); readTime == nil {
		t.version = s.present()
	} else if t.version, err = s.pastVersion(readTime); err != nil {
		return nil, err
	}

	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.sweep(t.began); !hasRoom(ts.byProject[name.Project].open+1, len(ts.open)+1, maxOpenTransactions) {
		return nil, status.Errorf(codes.ResourceExhausted, "%d transactions are open, which is the limit", maxOpenTransactions)
	}
	if previous := opts.GetReadWrite().GetPreviousTransaction(); len(previous) > 0 {
		if ended := ts.findEnded(ts.numberOf(previous)); ended != nil {
			t.lineage = ended.lineage
		}
		t.retries++
		t.owner.Age, t.owner.Senior = t.age, true
	}
	ts.open[t.number] = t
	ts.account(t.database.Project, 1, 0)
	id = binary.BigEndian.AppendUint64(make([]byte, 8, transactionIDSize), t.number)
	if ts.seal.Encrypt(id, id); s.opts.Shared {
		id = appendTime(id, t.began)
		t.sharedID = slices.Clone(id)
	}
	return id, nil
}

func (ts *transactions) findEnded(number uint64) *endedError {
	ended, found := ts.ended[number]
	if !found {
		if ended, found = ts.endedBefore[number]; !found {
			return nil
		}
	}
	return &ended
}

// wasFinished reports whether a transaction has ended by a commit or a rollback.
func (ts *transactions) wasFinished(id []byte) bool {
	number := ts.numberOf(id)
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ended := ts.findEnded(number)
	return number != 0 && ts.open[number] == nil && (ended == nil || ended.outcome != expired && ended.outcome != moved)
}

// whyGone needs ts.mu held.
func (ts *transactions) whyGone(number uint64) error {
	if ended := ts.findEnded(number); ended != nil {
		return ended
	}
	return errUnknownTransaction
}

// use waits for the transaction's other calls. The caller must leave it.
func (ts *transactions) use(ctx context.Context, name entity.Database, id []byte) (*transaction, error) {
	number, now := ts.numberOf(id), ts.store.opts.Clock()
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t := ts.open[number]
	if t == nil || t.database != name || ts.expire(t, now) {
		return nil, ts.whyGone(number)
	}
	if t.calls == 0 {
		t.longestPause = max(t.longestPause, now.Sub(t.used))
	}
	if t.calls++; !t.turn.TryLock() {
		ts.mu.Unlock()
		waiting := trace.Begin(ctx, trace.Lock)
		t.turn.Lock()
		waiting.End()
		ts.mu.Lock()
	}
	if t.ended {
		t.calls--
		t.turn.Unlock()
		return nil, ts.whyGone(number)
	}
	return t, nil
}

func (ts *transactions) leave(t *transaction) {
	now := ts.store.opts.Clock()
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t.calls--
	if t.used = now; t.abandoned && !t.ended {
		ts.endLocked(t, moved)
	}
	t.turn.Unlock()
}

// charge accounts for the reads of a transaction that is in use.
func (ts *transactions) charge(t *transaction) error {
	size := t.reads.size()
	if size > maxReadSize {
		return refuse.Invalid("the transaction is too big: the keys that it has read take more than %d bytes", maxReadSize)
	}
	now := ts.store.opts.Clock()
	ts.mu.Lock()
	defer ts.mu.Unlock()
	project, more := t.database.Project, size-t.charged
	if ts.sweep(now); !hasRoom(ts.byProject[project].charged+more, ts.charged+more, maxAllReadsSize) {
		return status.Errorf(codes.ResourceExhausted, "the keys that open transactions have read take more than %d bytes", maxAllReadsSize)
	}
	ts.account(project, 0, more)
	t.charged = size
	return nil
}

// end finishes a transaction that is in use.
func (ts *transactions) end(t *transaction, how outcome) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.endLocked(t, how)
}

func (ts *transactions) endLocked(t *transaction, how outcome) {
	if t.hasLocked {
		t.lowerFences()
		ts.store.locks.Release(&t.owner)
	}
	delete(ts.open, t.number)
	ts.account(t.database.Project, -1, -t.charged)
	t.charged, t.ended = 0, true
	if how == committed {
		return // being unknown, it can be neither used nor rolled back
	}
	if len(ts.ended) == endedGeneration {
		ts.ended, ts.endedBefore = map[uint64]endedError{}, ts.ended
	}
	ts.ended[t.number] = endedError{how, t.lineage}
}

// expire needs ts.mu held.
func (ts *transactions) expire(t *transaction, now time.Time) bool {
	switch {
	case t.calls > 0:
	case t.abandoned:
		ts.endLocked(t, moved)
	case now.Sub(t.began) > maxTransactionAge || now.Sub(t.used) > maxTransactionIdle:
		ts.endLocked(t, expired)
	}
	return t.ended
}

// sweep needs ts.mu held.
func (ts *transactions) sweep(now time.Time) {
	if now.Sub(ts.swept).Abs() < sweepEvery {
		return
	}
	ts.swept = now
	for _, t := range ts.open {
		ts.expire(t, now)
	}
}

// endAll expires every transaction; one that is in use, after its calls, which cannot commit.
func (ts *transactions) endAll() {
	now := ts.store.opts.Clock()
	ts.resets.Add(1)
	ts.mu.Lock()
	defer ts.mu.Unlock()
	for _, t := range ts.open {
		t.began = time.Time{}
		ts.expire(t, now)
	}
}

// abandon ends a database's transactions; one that is in use, after its calls.
func (ts *transactions) abandon(name entity.Database) {
	now := ts.store.opts.Clock()
	ts.mu.Lock()
	defer ts.mu.Unlock()
	for _, t := range ts.open {
		if t.database == name {
			t.abandoned = true
			ts.expire(t, now)
		}
	}
}
