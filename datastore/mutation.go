package datastore

import (
	"bytes"
	"cmp"
	"slices"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"

	"github.com/stele/stele/datastore/internal/codec"
	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/internal/refuse"
)

type operation uint8

const (
	opInsert operation = iota
	opUpdate
	opUpsert
	opDelete
)

func (op operation) String() string { return [...]string{"insert", "update", "upsert", "delete"}[op] }

// mutation is a checked Mutation.
type mutation struct {
	spec     *pb.Mutation
	position int // in the request
	op       operation
	key      *pb.Key
	// encodedKey is nil while an automatic key awaits its id.
	encodedKey  []byte
	isAutomatic bool
	isTask      bool

	properties entity.Properties
	row        entity.Row
	mask       *entity.Mask
	transforms []entity.Transform

	conflicted       bool
	transformResults []*pb.Value
}

// prepare checks and encodes the mutations, and sorts them by key.
func (c *commit) prepare(specs []*pb.Mutation) error {
	c.mutations = slices.Grow(c.mutations, len(specs))[:len(specs)]
	for i, spec := range specs {
		m := &c.mutations[i]
		m.spec, m.position = spec, i
		if err := c.prepareOne(m); err != nil {
			return err
		}
		if len(c.text) > maxRequestSize {
			return errRequestTooLarge
		}
		c.sorted = append(c.sorted, m)
	}
	c.sort()
	for i := 1; i < len(c.sorted); i++ {
		switch before, m := c.sorted[i-1], c.sorted[i]; {
		case m.isAutomatic || !bytes.Equal(before.encodedKey, m.encodedKey):
		case !c.isTransactional:
			return refuse.Invalid("a non-transactional commit may not contain multiple mutations affecting the same entity: %s", entity.Describe(m.key))
		case m.isTask != before.isTask:
			return refuse.Invalid("entity %s cannot be both enqueued and deleted in one commit", entity.Describe(m.key))
		case m.op == opInsert && before.op != opDelete, m.op == opUpdate && before.op == opDelete:
			return refuse.Invalid("entity %s: %v cannot follow %v in one commit", entity.Describe(m.key), m.op, before.op)
		}
	}
	return nil
}

func (c *commit) sort() {
	slices.SortFunc(c.sorted, func(a, b *mutation) int {
		if order := bytes.Compare(a.encodedKey, b.encodedKey); order != 0 {
			return order
		}
		return cmp.Compare(a.position, b.position)
	})
}

func (c *commit) prepareOne(m *mutation) error {
	var written *pb.Entity
	rules := entity.MayBeIncomplete
	switch op := m.spec.GetOperation().(type) {
	case *pb.Mutation_Insert:
		m.op, written = opInsert, op.Insert
	case *pb.Mutation_Upsert:
		m.op, written = opUpsert, op.Upsert
	case *pb.Mutation_Update:
		m.op, written, rules = opUpdate, op.Update, 0
	case *pb.Mutation_Delete:
		m.op, m.key, rules = opDelete, op.Delete, 0
	default:
		return refuse.Invalid("mutation %d has no operation", m.position+1)
	}
	if written != nil {
		m.key, m.properties = written.Key, written.Properties
	}
	if err := c.encoder.Database.CheckKey(m.key, rules); err != nil {
		return err
	}
	if m.isAutomatic = entity.IsIncomplete(m.key); !m.isAutomatic {
		c.encodeKey(m)
	} else if m.spec.ConflictDetectionStrategy != nil {
		return inEntity(refuse.Invalid("an incomplete key cannot have a base_version or an update_time"), m.key)
	}
	var err error
	if kindOf(m.key) == TaskKind {
		err = c.prepareTask(m, written)
	} else {
		err = c.prepareContent(m)
	}
	if err != nil {
		return inEntity(err, m.key)
	}
	return nil
}

func inEntity(err error, key *pb.Key) error { return refuse.In(err, "entity %s", entity.Describe(key)) }

func (c *commit) encodeKey(m *mutation) {
	start := len(c.text)
	c.text = codec.AppendKey(c.text, m.key)
	m.encodedKey = c.text[start:]
}

func (c *commit) encodeRow(key *pb.Key, properties entity.Properties) (row entity.Row, err error) {
	start := len(c.text)
	c.text, err = c.encoder.AppendRow(c.text, key, properties)
	return c.text[start:], err
}

func (c *commit) prepareContent(m *mutation) (err error) {
	spec := m.spec
	if err := cmp.Or(checkKnown(spec), checkConflictStrategy(spec)); err != nil {
		return err
	}
	if m.op == opDelete {
		if len(spec.PropertyTransforms) > 0 {
			return refuse.Invalid("a delete cannot have property_transforms")
		}
		return nil
	}
	c.mayCreate = c.mayCreate || m.op != opUpdate
	if m.mask, err = entity.ParseMask(spec.PropertyMask); err != nil {
		return err
	}
	if len(spec.PropertyTransforms) > 0 {
		if m.transforms, err = c.encoder.ParseTransforms(spec.PropertyTransforms); err != nil {
			return err
		}
	}
	m.row, err = c.encodeRow(m.key, m.properties)
	return err
}

func checkConflictStrategy(spec *pb.Mutation) error {
	if updateTime := spec.GetUpdateTime(); updateTime != nil && !updateTime.IsValid() {
		return refuse.Invalid("update_time is not a valid time")
	}
	switch resolution := spec.ConflictResolutionStrategy; {
	case spec.GetBaseVersion() < 0:
		return refuse.Invalid("base_version %d is negative", spec.GetBaseVersion())
	case resolution == pb.Mutation_STRATEGY_UNSPECIFIED:
	case resolution != pb.Mutation_SERVER_VALUE && resolution != pb.Mutation_FAIL:
		return refuse.Invalid("conflict_resolution_strategy %d is unknown", resolution)
	case spec.ConflictDetectionStrategy == nil:
		return refuse.Invalid("conflict_resolution_strategy needs a base_version or an update_time")
	}
	return nil
}

// conflictsWith reports whether the mutation expects another version than the stored one, which is 0 for none.
func (m *mutation) conflictsWith(stored entity.Version) bool {
	switch expected := m.spec.ConflictDetectionStrategy.(type) {
	case *pb.Mutation_BaseVersion:
		return expected.BaseVersion != int64(stored)
	case *pb.Mutation_UpdateTime:
		return stored == 0 || expected.UpdateTime.AsTime().UnixMicro() != int64(stored)
	}
	return false
}
