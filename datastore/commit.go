package datastore

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/datastore/internal/index"
	"github.com/stele/stele/datastore/internal/locks"
	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/tablet/keyspace"
)

// commit is one Commit call. It locks its keys, reads their entities, works out
// the rows that change and writes them all in one batch of the engine.
type commit struct {
	store           *Store
	d               *database
	transaction     *transaction // nil also for a single-use one, which has read nothing
	isTransactional bool
	mayCreate       bool
	// heedsFences is for a commit that may lose its locks and start again. gate is from the last that it met.
	heedsFences bool
	gate        []locks.Key
	// also, if set, adds rows of the store's own, even if no entity changes.
	also func(*keyspace.Batch)
	// tasks are the entities of TaskKind, as the request has them.
	tasks  []*pb.Entity
	staged Staged

	catalog *catalog
	now     time.Time
	// creations is the id sequence's count before this commit took ids.
	creations    uint64
	indexUpdates int
	// requested is how much of text came with the request. isLarge says that it has the store's largeCommit.
	requested int
	isLarge   bool
	// reachedDisk is set once a failure no longer shows that nothing was stored.
	reachedDisk bool

	commitScratch
}

// commitScratch is memory that commits reuse.
type commitScratch struct {
	encoder       entity.Encoder
	text          []byte // keys and rows
	mutations     []mutation
	sorted        []*mutation
	targets       []target
	ids           []int64
	lockKeys      []locks.Key
	stored        rowReader
	before, after index.Rows
	indexWrites   rowWrites
}

var commits = sync.Pool{New: func() any { return new(commit) }}

func (c *commit) release() {
	if max(cap(c.text), c.indexWrites.size()) > maxPooledBuffer {
		return
	}
	clear(c.mutations)
	clear(c.sorted)
	clear(c.targets)
	c.before.Clear()
	c.after.Clear()
	c.text, c.mutations, c.sorted, c.targets = c.text[:0], c.mutations[:0], c.sorted[:0], c.targets[:0]
	*c = commit{commitScratch: c.commitScratch}
	commits.Put(c)
}

// Commit applies all of a request's mutations or none, and ends its transaction.
func (s *Store) Commit(ctx context.Context, req *pb.CommitRequest) (*pb.CommitResponse, error) {
	name, err := databaseOf(ctx, req)
	if err == nil {
		err = checkMode(req)
	}
	if err != nil {
		return nil, toStatus(err)
	}
	c := commits.Get().(*commit)
	defer c.release()
	c.store, c.encoder.Database, c.isTransactional = s, name, req.TransactionSelector != nil
	c.heedsFences = true
	if id, named := req.TransactionSelector.(*pb.CommitRequest_Transaction); named {
		return answer(c.finishTransaction(ctx, id.Transaction, req.Mutations))
	}
	owner := s.transactions.newOwner()
	defer s.locks.Release(&owner)
	return answer(c.run(ctx, &owner, req.Mutations))
}

func checkMode(req *pb.CommitRequest) error {
	switch {
	case req.Mode == pb.CommitRequest_NON_TRANSACTIONAL:
		if req.TransactionSelector != nil {
			return refuse.Invalid("a non-transactional commit cannot name a transaction")
		}
	case req.Mode != pb.CommitRequest_TRANSACTIONAL && req.Mode != pb.CommitRequest_MODE_UNSPECIFIED:
		return refuse.Invalid("commit mode %d is unknown", req.Mode)
	case req.TransactionSelector == nil:
		return refuse.Invalid("a transactional commit needs a transaction; without one, set mode to NON_TRANSACTIONAL")
	case req.GetSingleUseTransaction().GetReadOnly() != nil:
		return refuse.Invalid("single_use_transaction must be read-write")
	}
	return nil
}

func (c *commit) finishTransaction(ctx context.Context, id []byte, specs []*pb.Mutation) (response *pb.CommitResponse, err error) {
	transactions := &c.store.transactions
	t, err := c.store.use(ctx, c.encoder.Database, id)
	if err != nil {
		return nil, err
	}
	defer transactions.leave(t)
	switch c.transaction = t; {
	case len(specs) == 0:
		// Having written nothing, it takes its place in the order at the version that it read.
		response = &pb.CommitResponse{CommitTime: entity.VersionOf(t.version).Time()}
	case t.readOnly:
		err = refuse.Invalid("cannot modify entities in a read-only transaction")
	default:
		t.hasLocked = true
		response, err = c.run(ctx, &t.owner, specs)
	}
	switch {
	case err == nil:
		transactions.end(t, committed)
	case c.reachedDisk && (errors.Is(err, lsm.ErrUnavailable) || errors.Is(err, lsm.ErrClosed)):
		transactions.end(t, inDoubt)
	case errors.Is(err, errAborted):
		t.noteAbort(c.d, c.lockKeys)
		fallthrough
	default:
		transactions.end(t, rolledBack)
	}
	return response, err
}

// run leaves owner holding locks.
func (c *commit) run(ctx context.Context, owner *locks.Owner, specs []*pb.Mutation) (_ *pb.CommitResponse, err error) {
	s := c.store
	if err = s.checkWritable(ctx); err == nil {
		err = c.prepare(specs)
	}
	if err != nil {
		return nil, err
	}
	find := s.find
	if c.mayCreate {
		find = s.findOrCreate
	}
	if c.d, err = find(ctx, c.encoder.Database); err != nil {
		return nil, err
	}
	c.creations, c.requested = c.d.ids.creations.Load(), len(c.text)
	// Ids that clients wrote themselves tend to come in runs, so each collision skips further.
	for skip := counter(0); ; {
		if err := c.assignIDs(ctx, skip); err != nil {
			return nil, err
		}
		if err := c.lock(ctx, owner); err != nil {
			return nil, err
		}
		switch version, err := c.apply(ctx, owner); {
		case err == nil:
			return c.respond(version)
		case errors.Is(err, errIDTaken):
			skip = 2*skip + 1
		case !errors.Is(err, errFenced):
			return nil, err
		}
	}
}

func (c *commit) assignIDs(ctx context.Context, skip counter) (err error) {
	n := 0
	for _, m := range c.sorted {
		if m.encodedKey == nil {
			n++
		}
	}
	if n == 0 {
		return nil
	}
	if c.ids, err = c.d.ids.take(ctx, c.ids[:0], n, skip); err != nil {
		return err
	}
	ids := c.ids
	for i := range c.mutations {
		if m := &c.mutations[i]; m.encodedKey == nil {
			m.key, ids = completed(c.d.name, m.key, ids[0]), ids[1:]
			c.encodeKey(m)
		}
	}
	c.sort()
	return nil
}

// lock groups the mutations by key, and locks the keys.
func (c *commit) lock(ctx context.Context, owner *locks.Owner) error {
	space := lockSpaceOf(c.d.name)
	c.targets, c.lockKeys = c.targets[:0], c.lockKeys[:0]
	for rest := c.sorted; len(rest) > 0; {
		n := 1
		for n < len(rest) && bytes.Equal(rest[n].encodedKey, rest[0].encodedKey) {
			n++
		}
		c.targets, c.lockKeys = append(c.targets, target{mutations: rest[:n]}), append(c.lockKeys, space.key(rest[0].encodedKey))
		rest = rest[n:]
	}
	if t := c.transaction; t != nil && (t.doomed || c.givesWay(space)) {
		slices.Sort(c.lockKeys)
		return errAborted
	}
	c.lockKeys = append(c.lockKeys, c.gate...)
	_, err := c.store.locks.Lock(ctx, owner, c.lockKeys)
	return err
}

// givesWay reports whether a transaction's large commit would wait for an entity
// that it has read. The holder is about to change that entity, and may need the
// memory that a server has given to this request.
func (c *commit) givesWay(space lockSpace) bool {
	const large = 4 << 10
	if len(c.text) <= large {
		return false
	}
	t := c.transaction
	contested := c.store.locks.KeepTaken(&t.owner, t.reads.lockKeys(space, 0))
	slices.Sort(contested)
	return slices.ContainsFunc(c.lockKeys, func(key locks.Key) bool {
		_, found := slices.BinarySearch(contested, key)
		return found
	})
}

// apply returns the version of the commit, or of the present if nothing changed.
func (c *commit) apply(ctx context.Context, owner *locks.Owner) (entity.Version, error) {
	d, t := c.d, c.transaction
	c.catalog = d.pin()
	defer c.catalog.unpin()
	defer c.leaveRoom()
	if err := c.resolve(ctx); err != nil {
		return 0, c.unlessOutdated(ctx, err)
	}
	if t != nil && t.isOutdated(c.catalog) {
		return 0, errAborted
	}
	if c.heedsFences && c.meetsFence(owner) {
		return 0, errFenced
	}
	if c.also == nil && c.tasks == nil && !slices.ContainsFunc(c.targets, func(t target) bool { return t.changed }) {
		version := entity.VersionOf(c.store.present())
		if t == nil {
			return version, nil
		}
		return version, t.checkReads(ctx, t.reads.len())
	}
	version, err := c.write(ctx)
	return entity.VersionOf(version), abortedIfConflict(err)
}

// unlessOutdated returns a refusal, but a transaction that met something other than what it read should run again.
func (c *commit) unlessOutdated(ctx context.Context, refusal error) error {
	if t := c.transaction; t != nil && !errors.Is(refusal, errIDTaken) && errors.Is(t.checkReads(ctx, t.reads.len()), errAborted) {
		return errAborted
	}
	return refusal
}

func (c *commit) fill(b *keyspace.Batch) {
	d := c.d
	b.WholeMicrosecond()
	if t := c.transaction; t != nil {
		t.reads.require(b, d, t.reads.len(), t.version)
		if t.sharedID != nil {
			d.writeReceipt(b, t.sharedID, c.store.opts.Clock())
		}
	}
	for i := range c.targets {
		switch t := &c.targets[i]; {
		case !t.changed:
		case t.row == nil:
			b.Delete(d.entities, t.encodedKey())
		case t.isNew:
			b.SetStamped(d.entities, t.encodedKey(), t.row, entity.UpdatedAt, entity.CreatedAt)
		default:
			b.SetStamped(d.entities, t.encodedKey(), t.row, entity.UpdatedAt)
		}
	}
	c.indexWrites.addTo(b, d.indexRows)
	if c.also != nil {
		c.also(b)
	}
	if c.staged != nil {
		c.staged.AddTo(b)
	}
}

func (c *commit) respond(version entity.Version) (_ *pb.CommitResponse, err error) {
	response := &pb.CommitResponse{IndexUpdates: int32(c.indexUpdates), MutationResults: make([]*pb.MutationResult, len(c.mutations))}
	commitTime := version.Time()
	if c.isTransactional {
		response.CommitTime = commitTime
	}
	timeOf := func(v entity.Version) *timestamppb.Timestamp {
		if v == version {
			return commitTime
		}
		return v.Time()
	}
	var keys keyDecoder
	results := make([]pb.MutationResult, len(c.mutations))
	for i := range c.targets {
		t := &c.targets[i]
		updated, created := t.updated, t.created
		if t.changed || updated == 0 {
			updated = version
		}
		if t.isNew {
			created = version
		}
		for _, m := range t.mutations {
			result := &results[m.position]
			result.Version, result.ConflictDetected, result.TransformResults = int64(updated), m.conflicted, m.transformResults
			if t.row != nil && (m.op != opDelete || m.conflicted) {
				result.CreateTime, result.UpdateTime = timeOf(created), timeOf(updated)
			}
			if m.isAutomatic {
				if result.Key, err = keys.decode(c.d, m.encodedKey); err != nil {
					return nil, err
				}
			}
			response.MutationResults[m.position] = result
		}
	}
	return response, nil
}
