package mapper

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/datastore"
	"github.com/stele/stele/datastore/internal/codec"
	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/datastore/internal/inmemory"
	"github.com/stele/stele/internal/refuse"
)

// shard is a range of keys that is gone through in order.
type shard struct {
	job    *Job
	number int

	mu     sync.Mutex // held for a step
	state  state
	filter *inmemory.Filter
	// limit is how many entities the next batch reads.
	limit           int
	key, keyAfterIt []byte
}

// funcError is a failure of the job's function, which no status code in it makes one of the store.
type funcError struct{ error }

// batch is what one step would commit.
type batch struct {
	datastore.Step
	next     state
	read     int
	selected []*pb.Key
}

func (s *shard) step(ctx context.Context) error {
	j := s.job
	b, err := s.prepare(ctx)
	if err == nil && j.spec.DryRun {
		err = s.rehearse(b)
	} else if err == nil {
		err = s.commit(ctx, b)
	}
	switch _, isOwn := errors.AsType[funcError](err); {
	case isOwn:
		// The function may have been shown what another run has just done.
		if stale := s.state.stored; !j.spec.DryRun && s.catchUp(ctx) == nil && !bytes.Equal(stale, s.state.stored) {
			return nil
		}
		return err
	case b == nil:
		return err
	case status.Code(err) == codes.Aborted:
		return s.catchUp(ctx)
	case status.Code(err) == codes.InvalidArgument && b.read > 1:
		// Either the batch is too large for a commit, or halving closes in on the entity to blame.
		s.limit = b.read / 2
		return nil
	case err != nil:
		return err
	}
	s.state, s.limit = b.next, min(2*b.read, j.limiter.Burst())
	return nil
}

// prepare reads a batch and decides on it, with no lock held.
func (s *shard) prepare(ctx context.Context) (*batch, error) {
	j := s.job
	if err := j.throttle(ctx); err != nil {
		return nil, err
	}
	// Unlike Wait, this keeps going until a deadline has really passed.
	if delay := j.limiter.ReserveN(time.Now(), s.limit).Delay(); delay > 0 {
		select {
		case <-time.After(delay):
		case <-ctx.Done():
		}
	}
	found, err := j.read(ctx, s.state, s.limit)
	if err != nil {
		return nil, err
	}
	b := &batch{next: s.state}
	for size := 0; b.read < len(found.EntityResults) && size < batchBytes; b.read++ {
		result := found.EntityResults[b.read]
		change := datastore.Change{Key: result.Entity.Key, Version: result.Version}
		isSelected, err := s.decide(&change, result.Entity)
		if err != nil {
			return nil, err
		}
		if isSelected && (j.spec.Receive != nil || j.spec.Handoff != nil) {
			b.selected = append(b.selected, change.Key)
		}
		if change.Action != datastore.Keep {
			b.Changes, size = append(b.Changes, change), size+entity.Size(change.Key, change.Properties)
			b.next.add(change.Action, 1)
		}
	}
	if b.read > 0 {
		b.next.After = codec.AppendKey(nil, found.EntityResults[b.read-1].Entity.Key)
	}
	b.next.Read += int64(b.read)
	b.next.Done = b.read == len(found.EntityResults) && found.MoreResults == pb.QueryResultBatch_NO_MORE_RESULTS
	if j.spec.Handoff != nil {
		err = s.handOff(b)
	}
	return b, err
}

// decide sets what becomes of an entity, which is nil if it is gone.
func (s *shard) decide(change *datastore.Change, e *pb.Entity) (isSelected bool, err error) {
	if change.Action, change.Properties = datastore.Keep, nil; e == nil || !s.filter.Matches(e) {
		return false, nil
	}
	if e.Properties == nil {
		e.Properties = entity.Properties{}
	}
	s.key = codec.AppendKey(s.key[:0], e.Key)
	action, err := s.job.spec.Func(e)
	switch s.keyAfterIt = codec.AppendKey(s.keyAfterIt[:0], e.Key); {
	case err != nil:
	case action > datastore.Delete:
		err = fmt.Errorf("the function chose the unknown action %d", action)
	case !bytes.Equal(s.key, s.keyAfterIt):
		err = errors.New("the function changed its key")
	}
	if err != nil {
		key, _ := s.job.home().DecodeKey(s.key)
		return true, funcError{fmt.Errorf("entity %s: %w", entity.Describe(key), err)}
	}
	change.Action, change.Properties = action, e.Properties
	return true, nil
}

func (s *shard) commit(ctx context.Context, b *batch) error {
	j := s.job
	if len(b.selected) > 0 && j.spec.Receive != nil {
		if err := j.spec.Receive(ctx, b.selected); err != nil {
			return funcError{err}
		}
	}
	b.next = b.next.encoded()
	b.Swaps = []datastore.Swap{{Name: checkpointName(j.spec.Name, s.number), From: s.state.stored, To: b.next.stored}}
	var failure error
	b.Revise = func(change *datastore.Change, present *pb.Entity) error {
		b.next.add(change.Action, -1)
		_, failure = s.decide(change, present)
		b.next.add(change.Action, 1)
		b.next = b.next.encoded()
		b.Swaps[0].To = b.next.stored
		return failure
	}
	err := j.store.CommitStep(ctx, j.spec.Database, &b.Step)
	if failure != nil {
		return failure
	}
	return err
}

// rehearse finds the entities that a commit could not store, and notes examples.
func (s *shard) rehearse(b *batch) (err error) {
	j := s.job
	encoder := entity.Encoder{Database: entity.Database(j.spec.Database)}
	var row []byte
	for _, change := range b.Changes {
		if change.Action == datastore.Update {
			if row, err = encoder.AppendRow(row[:0], change.Key, change.Properties); err != nil {
				return funcError{refuse.In(err, "entity %s", entity.Describe(change.Key))}
			}
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	keys := b.selected
	if j.spec.Handoff == nil {
		keys = nil
		for _, change := range b.Changes {
			keys = append(keys, change.Key)
		}
	}
	for _, key := range keys[:min(len(keys), maxExamples-len(j.examples))] {
		j.examples = append(j.examples, entity.Describe(key))
	}
	return nil
}

// catchUp takes the cursor from another run of the job, which committed first.
func (s *shard) catchUp(ctx context.Context) error {
	j := s.job
	states, err := load(ctx, j.store, j.spec.Database, j.spec.Name)
	if err != nil {
		return err
	}
	if len(states) <= s.number || states[s.number].ID != s.state.ID {
		return refuse.NotFound("job %q was forgotten while it ran", j.spec.Name)
	}
	s.state = states[s.number]
	return nil
}
