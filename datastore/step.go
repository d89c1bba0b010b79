package datastore

import (
	"bytes"
	"context"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/datastore/internal/codec"
	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/datastore/internal/locks"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/tablet/keyspace"
)

// checkpointRow is followed by a Checkpoint's name.
const checkpointRow = systemRows + "j"

var errCheckpointMoved = status.Error(codes.Aborted, "a checkpoint is not as the step expects it")

// Checkpoint is where a long job has got to. No query, export or statistic sees it.
type Checkpoint struct {
	Name  string
	Value []byte
}

// Swap replaces the value of a checkpoint. An empty value stands for no checkpoint.
type Swap struct {
	Name     string
	From, To []byte
}

// Action is what becomes of an entity.
type Action uint8

const (
	Keep Action = iota
	Update
	Delete
)

// Change is an action that was decided on one version of an entity.
type Change struct {
	Key     *pb.Key
	Version int64
	Action  Action
	// Properties replace those of the entity in an Update.
	Properties map[string]*pb.Value
}

// Step is a part of a long job: changes to distinct entities, and the checkpoints
// that say so. Package mapper is built on it.
type Step struct {
	Swaps   []Swap
	Changes []Change
	// Tasks are entities of TaskKind.
	Tasks []*pb.Entity
	// Revise decides again for an entity that is at another version than its change,
	// or is gone and so nil. It sets Action and Properties, and may set the To of a swap.
	// Writers of the step's entities wait meanwhile, so it must not be one of them.
	Revise func(change *Change, present *pb.Entity) error
}

// CommitStep stores all of a step or none. It locks the entities, so other writers
// cannot starve it. It fails with ABORTED if a checkpoint is not at its From.
func (s *Store) CommitStep(ctx context.Context, db Database, step *Step) error {
	d, err := s.findOrCreate(ctx, entity.Database(db))
	if err == nil {
		err = d.commitStep(ctx, step, func(change *Change, key []byte, row entity.Row) (err error) {
			switch {
			case row == nil:
				return step.Revise(change, nil)
			case int64(row.Updated()) == change.Version:
				return nil
			}
			present := new(pb.Entity)
			if present.Key, present.Properties, err = d.decode(key, row); err != nil {
				return err
			}
			return step.Revise(change, present)
		})
	}
	return toStatus(err)
}

// settler has the last word on a change, given its entity's row under the lock, or nil.
type settler func(change *Change, encodedKey []byte, row entity.Row) error

func (d *database) commitStep(ctx context.Context, step *Step, settle settler) error {
	ctx, done := d.turn(ctx)
	defer done()
	s, space := d.store, lockSpaceOf(d.name)
	lockKeys := make([]locks.Key, 0, len(step.Changes)+len(step.Swaps))
	var key []byte
	for _, change := range step.Changes {
		if err := d.name.CheckKey(change.Key, 0); err != nil {
			return err
		}
		key = codec.AppendKey(key[:0], change.Key)
		lockKeys = append(lockKeys, space.key(key))
	}
	for _, swap := range step.Swaps {
		lockKeys = append(lockKeys, space.key(swap.row()))
	}
	owner := s.transactions.newOwner()
	defer s.locks.Release(&owner)
	if _, err := s.locks.Lock(ctx, &owner, lockKeys); err != nil {
		return err
	}
	for _, swap := range step.Swaps {
		if stored, _, err := d.get(nil, nil, swap.row()); err != nil {
			return err
		} else if !bytes.Equal(stored, swap.From) {
			return errCheckpointMoved
		}
	}
	mutations, err := d.mutationsOf(step, settle)
	if err != nil {
		return err
	}
	c := commits.Get().(*commit)
	defer c.release()
	if c.store, c.encoder.Database = s, d.name; len(step.Swaps) > 0 {
		c.also = func(b *keyspace.Batch) { d.swap(b, step.Swaps) }
	}
	_, err = c.run(ctx, &owner, mutations)
	return err
}

func (s Swap) row() []byte { return []byte(checkpointRow + s.Name) }

func (d *database) swap(b *keyspace.Batch, swaps []Swap) {
	for _, swap := range swaps {
		if len(swap.To) == 0 {
			b.Delete(d.entities, swap.row())
		} else {
			b.Set(d.entities, swap.row(), swap.To)
		}
	}
}

// mutationsOf needs the step's entities locked.
func (d *database) mutationsOf(step *Step, settle settler) ([]*pb.Mutation, error) {
	mutations := make([]*pb.Mutation, 0, len(step.Changes))
	var key, buffer []byte
	for i := range step.Changes {
		change := &step.Changes[i]
		key = codec.AppendKey(key[:0], change.Key)
		row, err := d.getEntity(nil, &buffer, key)
		if err == nil {
			err = settle(change, key, row)
		}
		switch {
		case err != nil:
			return nil, err
		case change.Action == Update:
			mutations = append(mutations, &pb.Mutation{Operation: &pb.Mutation_Update{Update: &pb.Entity{Key: change.Key, Properties: change.Properties}}})
		case change.Action == Delete:
			mutations = append(mutations, &pb.Mutation{Operation: &pb.Mutation_Delete{Delete: change.Key}})
		}
	}
	for _, task := range step.Tasks {
		mutations = append(mutations, &pb.Mutation{Operation: &pb.Mutation_Insert{Insert: task}})
	}
	return mutations, nil
}

// Checkpoints returns, in order and as of one moment, those whose names have the prefix.
func (s *Store) Checkpoints(ctx context.Context, db Database, prefix string) (found []Checkpoint, err error) {
	d, err := s.find(ctx, entity.Database(db))
	if err != nil || !d.exists() {
		return nil, toStatus(err)
	}
	lower := []byte(checkpointRow + prefix)
	err = d.eachSystemRow(ctx, lower, lsm.PrefixEnd(lower), func(key, value []byte) error {
		found = append(found, Checkpoint{string(key[len(checkpointRow):]), bytes.Clone(value)})
		return nil
	})
	return found, toStatus(err)
}
