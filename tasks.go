package stele

import (
	"github.com/stele/stele/internal/tasks"
	"github.com/stele/stele/internal/tasks/target"
	"github.com/stele/stele/internal/tasks/worker"
)

// tasksShare divides memory to give the part of the heap that tasks in flight may take.
const tasksShare = 12

// Tasks is the task queues. It has one method for each call of Cloud Tasks v2, with the types of cloudtaskspb.
type Tasks = tasks.Store

// Tasks returns the task queues, for calls that skip gRPC. Only the DB closes them.
func (db *DB) Tasks() *Tasks { return db.tasks }

func (o Options) forTasks(workers *worker.Pool) (tasks.Options, error) {
	targets, err := target.NewGuard(o.TaskTargets, o.Access.Tokens != "")
	return tasks.Options{
		Targets: targets, Workers: workers, OmitTokens: o.Emulator,
		Memory: o.Memory / tasksShare, DrainTime: o.DrainTime, SplitSize: o.SplitSize, Logger: o.Logger,
	}, err
}
