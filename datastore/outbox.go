package datastore

import (
	"context"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"

	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/tablet/keyspace"
)

// TaskKind is the kind whose entities are not stored, but become tasks if their commit succeeds.
const TaskKind = "_SteleTask"

const maxTasksInCommit = 1000

// Outbox is the task queues, as a commit sees them.
type Outbox interface {
	// Stage checks one or more entities of TaskKind, and keeps no part of them. An
	// incomplete key leaves the task's name to the queue. The commit holds its own locks meanwhile.
	Stage(ctx context.Context, project string, tasks []*pb.Entity) (Staged, error)
}

// Staged is tasks that await their commit.
type Staged interface {
	// AddTo writes the tasks. It may be called again with an empty batch.
	AddTo(*keyspace.Batch)
	// Finish is called once, last.
	Finish(committed bool)
}

func errNoTaskEntity(op operation) error {
	return refuse.Invalid("the kind %s is reserved for tasks, which are not stored and so have no %v: use the Cloud Tasks API", TaskKind, op)
}

// prepareTask takes the place of prepareContent.
func (c *commit) prepareTask(m *mutation, written *pb.Entity) error {
	switch spec := m.spec; {
	case m.op == opDelete: // of an entity that was stored before the kind was reserved
		return c.prepareContent(m)
	case c.store.opts.Outbox == nil:
		return refuse.Precondition("this store has no task queues")
	case c.encoder.Database.ID != "":
		return refuse.Precondition("only a commit to a project's default database can enqueue tasks")
	case m.op == opUpdate:
		return errNoTaskEntity(m.op)
	case spec.ConflictDetectionStrategy != nil || spec.PropertyMask != nil || len(spec.PropertyTransforms) > 0:
		return refuse.Invalid("a task cannot have a base version, a property mask or transforms")
	case len(c.tasks) == maxTasksInCommit:
		return refuse.Invalid("a commit can enqueue at most %d tasks", maxTasksInCommit)
	}
	m.isTask, c.mayCreate, c.tasks = true, true, append(c.tasks, written)
	return checkKnown(m.spec)
}

// write commits the rows, with the tasks if there are any.
func (c *commit) write(ctx context.Context) (version lsm.Version, err error) {
	if len(c.tasks) > 0 {
		if c.staged, err = c.store.opts.Outbox.Stage(ctx, c.d.name.Project, c.tasks); err != nil {
			return 0, c.unlessOutdated(ctx, err)
		}
		defer func() { c.staged.Finish(err == nil) }()
	}
	c.reachedDisk = true
	return c.store.dir.Commit(ctx, c.fill)
}
