package datatools

import (
	"context"
	"time"

	"github.com/stele/stele/datastore"
	"github.com/stele/stele/internal/server/taskview"
	"github.com/stele/stele/internal/tasks"
	"github.com/stele/stele/internal/tasks/cron"
)

// backlogEvery is how often a job that waits looks at its queue.
const backlogEvery = 50 * time.Millisecond

// TaskList names the first tasks of a queue, by its full name.
type TaskList struct {
	Database datastore.Database
	Queue    string
	Limit    int
}

// The calls about tasks take a project's default database, with which its queues lie.
var (
	Queues = single("Queues", func(ctx context.Context, s Stores, db datastore.Database) ([]taskview.Queue, error) {
		return taskview.Queues(ctx, s.Tasks, db.Project)
	})
	Tasks = single("Tasks", func(ctx context.Context, s Stores, list TaskList) ([]taskview.Task, error) {
		return taskview.Tasks(ctx, s.Tasks, list.Database.Project, list.Queue, list.Limit)
	})
	Schedules = single("Schedules", func(ctx context.Context, s Stores, db datastore.Database) ([]cron.Status, error) {
		return s.Cron.Status(ctx, db.Project)
	})
)

// awaitRoom returns when a job's queue holds fewer tasks than its backlog may.
func awaitRoom(ctx context.Context, store *tasks.Store, job Job) error {
	for {
		if held, err := store.Backlog(ctx, job.Database.Project, job.Handoff.Queue); held < job.Backlog {
			return err
		}
		select {
		case <-time.After(backlogEvery):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
