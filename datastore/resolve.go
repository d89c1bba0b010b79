package datastore

import (
	"cmp"
	"context"
	"errors"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"

	"github.com/stele/stele/datastore/internal/codec"
	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/datastore/internal/index"
	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/internal/trace"
)

// Indexes, masks and transforms can make the rows of a commit far larger than its request.
const (
	maxCommitSize = 256 << 20
	// A server makes room by a request's size. One commit at a time may grow by more than these allow.
	freeGrowth    = 512 << 10
	growthPerByte = 8
)

// errIDTaken says that some automatic keys have lost their ids, and need new ones.
var errIDTaken = errors.New("an automatic id is in use")

// target is an entity and the mutations of it in one commit, in order.
type target struct {
	mutations []*mutation
	// updated and created are those of the stored entity, or 0.
	updated, created entity.Version

	// row is the entity after the mutations, or nil. If nothing changed, only its presence counts.
	row            entity.Row
	isNew, changed bool
}

func (t *target) key() *pb.Key       { return t.mutations[0].key }
func (t *target) encodedKey() []byte { return t.mutations[0].encodedKey }

// resolve works out what the commit writes. Its keys must be locked and its catalog pinned.
func (c *commit) resolve(ctx context.Context) error {
	c.indexWrites.reset()
	c.indexUpdates = 0
	if err := c.checkIDsFree(); err != nil {
		return err
	}
	defer c.stored.reset()
	for i := range c.targets {
		if t := &c.targets[i]; !t.mutations[0].isAutomatic && !t.mutations[0].isTask {
			c.stored.expect(t.encodedKey())
		}
	}
	for i := range c.targets {
		if err := c.resolveTarget(ctx, &c.targets[i]); err != nil {
			return err
		}
		if len(c.text)+c.indexWrites.size() > maxCommitSize {
			return refuse.Invalid("the commit is too big: its entities and index rows take more than %d bytes", maxCommitSize)
		}
	}
	return nil
}

// makeRoom waits for the commit's turn if more bytes would make it a large one.
// Whoever has the turn waits for no lock.
func (c *commit) makeRoom(ctx context.Context, more int) error {
	if c.isLarge || len(c.text)-c.requested+c.indexWrites.size()+more <= freeGrowth+growthPerByte*c.requested {
		return nil
	}
	defer trace.Begin(ctx, trace.Lock).End()
	select {
	case c.store.largeCommit <- struct{}{}:
		c.isLarge = true
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *commit) leaveRoom() {
	if c.isLarge {
		c.isLarge, c.indexWrites = false, rowWrites{}
		<-c.store.largeCommit
	}
}

// checkIDsFree takes their ids from the automatic keys that name another entity.
func (c *commit) checkIDsFree() (taken error) {
	ids := &c.d.ids
	mayExist := ids.preempted.Load() || ids.creations.Load() != c.creations
	for _, t := range c.targets {
		for _, m := range t.mutations {
			isTaken := m.isAutomatic && len(t.mutations) > 1
			if m.isAutomatic && mayExist && !isTaken {
				var err error
				if isTaken, err = c.d.entities.Has(m.encodedKey); err != nil {
					return err
				}
			}
			if isTaken {
				m.encodedKey, taken = nil, errIDTaken
			}
		}
	}
	return taken
}

func (c *commit) resolveTarget(ctx context.Context, t *target) (err error) {
	if t.mutations[0].isTask {
		return nil
	}
	var stored entity.Row
	isAutomatic := t.mutations[0].isAutomatic
	if !isAutomatic {
		if stored, err = c.stored.get(c.d, nil, t.encodedKey()); err != nil {
			return err
		}
	}
	if t.row = stored; stored != nil {
		t.updated, t.created = stored.Updated(), stored.Created()
	}
	state := entityState{stored: stored}
	for _, m := range t.mutations {
		if err := cmp.Or(ctx.Err(), c.mutate(t, m, &state), c.makeRoom(ctx, 0)); err != nil {
			return err
		}
	}
	switch {
	case t.row == nil:
		t.changed = stored != nil
	case t.isNew:
		if t.changed = true; !isAutomatic {
			err = c.d.ids.noteCreation(ctx, t.key())
		}
	default:
		t.changed = !t.row.Equal(stored)
		t.row.Succeed(stored)
	}
	if err != nil || !t.changed {
		return err
	}
	return c.diffIndexes(ctx, t, &state)
}

// entityState is a target's properties before the commit and as its mutations leave them.
type entityState struct {
	stored        entity.Row
	before, after entity.Properties
	isDecoded     bool // before is set
	isMutated     bool // after is set
}

func (s *entityState) decoded() (_ entity.Properties, err error) {
	if !s.isDecoded && s.stored != nil {
		s.before, err = s.stored.Properties()
	}
	s.isDecoded = true
	return s.before, err
}

func (s *entityState) current() (entity.Properties, error) {
	if s.isMutated {
		return s.after, nil
	}
	return s.decoded()
}

func (c *commit) mutate(t *target, m *mutation, state *entityState) (err error) {
	switch m.conflicted, m.transformResults = m.conflictsWith(t.updated), nil; {
	case m.conflicted && m.spec.ConflictResolutionStrategy == pb.Mutation_FAIL:
		return refuse.Precondition("entity %s is not at the version that the mutation expects: it is at %d", entity.Describe(m.key), t.updated)
	case m.conflicted:
		return nil
	case m.op == opDelete && t.row == nil && kindOf(m.key) == TaskKind: // which would seem to have cancelled a task
		return inEntity(errNoTaskEntity(m.op), m.key)
	case m.op == opDelete:
		t.row, state.after, state.isMutated = nil, nil, true
		return nil
	case m.op == opInsert && t.row != nil:
		return refuse.Exists("entity already exists: %s", entity.Describe(m.key))
	case m.op == opUpdate && t.row == nil:
		return refuse.NotFound("no entity to update: %s", entity.Describe(m.key))
	}
	row, properties := m.row, m.properties
	if m.mask != nil || m.transforms != nil {
		var current entity.Properties
		if m.mask != nil {
			if current, err = state.current(); err != nil {
				return err
			}
		}
		if row, properties, err = c.edit(m, current); err != nil {
			return inEntity(err, m.key)
		}
	}
	t.isNew = t.isNew || t.row == nil
	t.row, state.after, state.isMutated = row, properties, true
	return nil
}

// edit applies a mutation's mask and transforms.
func (c *commit) edit(m *mutation, current entity.Properties) (row entity.Row, properties entity.Properties, err error) {
	if properties = m.properties; m.mask != nil {
		properties, err = m.mask.Merge(current, properties)
	}
	if err == nil && m.transforms != nil {
		if c.now.IsZero() {
			c.now = c.store.opts.Clock()
		}
		properties, m.transformResults, err = c.encoder.Transform(properties, m.transforms, c.now)
	}
	if err == nil && len(c.text) > maxCommitSize {
		err = errRequestTooLarge
	}
	if err == nil {
		row, err = c.encodeRow(m.key, properties)
	}
	return row, properties, err
}

func (c *commit) diffIndexes(ctx context.Context, t *target, state *entityState) error {
	home, composites := codec.Database(c.d.name), c.catalog.maintained[kindOf(t.key())]
	if c.after.Clear(); t.row != nil {
		c.after.Load(home, t.key(), state.after, composites)
		if err := c.after.Check(); err != nil {
			return inEntity(err, t.key())
		}
	}
	if c.before.Clear(); state.stored != nil {
		properties, err := state.decoded()
		if err != nil {
			return err
		}
		c.before.Load(home, t.key(), properties, composites)
	}
	if err := c.makeRoom(ctx, c.before.PropertyRowsSize()+c.after.PropertyRowsSize()); err != nil {
		return err
	}
	c.indexUpdates += index.Diff(&c.before, &c.after, c.indexWrites.set, c.indexWrites.remove)
	return nil
}
