package tasks

import (
	"context"
	"time"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"

	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/internal/tasks/internal/rows"
	"github.com/stele/stele/internal/tasks/internal/rules"
)

const maxScheduleName = 8 << 10

// Run is a time at which a schedule falls due.
type Run struct {
	// Schedule is any name that stays the same from one start to the next.
	Project, Schedule string
	At                time.Time
	// Task is tried once, unless it has a retry config. If it is nil, only the time is recorded.
	Task *pb.Task
	// Exclusive leaves the task out while that of the last run has not ended.
	Exclusive bool
}

// LastRun is the record of a schedule. It is zero if there is none.
type LastRun struct {
	// At is the last time that fell due.
	At time.Time
	// Ended and Status are those of the last task that ended. Status is HTTP's, or 0 for no response.
	Ended  time.Time
	Status int
	// Running says that a task has not ended.
	Running bool
}

func (p *project) run(schedule string) (rows.Run, error) {
	value, err := p.get(rows.ScheduleKey(schedule))
	if value == nil {
		return rows.Run{}, err
	}
	return rows.ParseRun(value)
}

func (p *project) isRunning(run rows.Run) (bool, error) {
	q, err := p.lookup(rules.Name{Queue: rules.CronQueue})
	if q == nil || run.Task == "" {
		return false, err
	}
	return p.table.Has(q.number.TaskKey(run.Task))
}

// LastRun returns the record of a schedule.
func (s *Store) LastRun(ctx context.Context, project, schedule string) (last LastRun, err error) {
	defer withCode(&err)
	p, err := s.find(ctx, project)
	if err != nil {
		return last, err
	}
	run, err := p.run(schedule)
	if err != nil || run.At == 0 {
		return last, err
	}
	if last.At, last.Status = run.At.Time(), run.Status; run.Ended != 0 {
		last.Ended = run.Ended.Time()
	}
	last.Running, err = p.isRunning(run)
	return last, err
}

// StartRun records a time and enqueues its task in one commit, so that no time
// fires twice. It does neither unless the time is later than the recorded one.
func (s *Store) StartRun(ctx context.Context, run Run) (started bool, err error) {
	defer withCode(&err)
	if run.Schedule == "" || len(run.Schedule) > maxScheduleName {
		return false, refuse.Invalid("a schedule's name needs 1 to %d bytes", maxScheduleName)
	}
	q, err := s.queueToAddTo(ctx, rules.Name{Project: run.Project, Queue: rules.CronQueue})
	if err != nil {
		return false, err
	}
	var d *draft
	c, key, id := q.project.newChange(), rows.ScheduleKey(run.Schedule), ""
	if run.Task != nil {
		if d, err = q.draft("", run.Task, run.Schedule); err != nil {
			return false, err
		}
		id = d.id
	}
	c.claim(q, id)
	c.claimRow(key)
	if err := c.lock(ctx); err != nil {
		return false, err
	}
	defer c.unlock()
	record, err := q.project.run(run.Schedule)
	if err != nil || rows.At(run.At) <= record.At {
		return false, err
	}
	isRunning, err := q.project.isRunning(record)
	if started = d != nil && (!run.Exclusive || !isRunning); started && err == nil {
		record.Task, err = id, c.add(d)
	}
	if record.At = rows.At(run.At); err == nil {
		c.set(key, record.Encode())
		err = c.commit(ctx)
	}
	return started && err == nil, err
}

// endRun records that a task of a claimed schedule has ended.
func (c *change) endRun(schedule, task string, at time.Time, httpStatus int) error {
	record, err := c.project.run(schedule)
	if record.Ended, record.Status = rows.At(at), httpStatus; record.Task == task {
		record.Task = ""
	}
	c.set(rows.ScheduleKey(schedule), record.Encode())
	return err
}
