package tasks

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"

	"github.com/stele/stele/internal/tasks/internal/rows"
	"github.com/stele/stele/internal/tasks/internal/rules"
	"github.com/stele/stele/lsm"
)

// mendBatch is how many rows Mend writes in one commit.
const mendBatch = 10_000

// CheckReport is what Check or Mend looked at and found.
type CheckReport struct {
	Queues, Tasks int64
	// Problems has a line for each queue that has any.
	Problems []string
}

// Check verifies that every task has a queue, can be read and has its place in the order of dispatch, and that
// each queue's count is right. It takes constant memory, and holds up the writes of the queue that it reads.
func (s *Store) Check(ctx context.Context) (CheckReport, error) { return s.inspect(ctx, false) }

// Mend makes the other rows of a DB that has no Store agree with the tasks that can be read, and
// reports what Check would have. Tasks whose queue is lost get a paused one.
func Mend(ctx context.Context, db *lsm.DB) (CheckReport, error) {
	s, err := Open(db, Options{})
	if err != nil {
		return CheckReport{}, err
	}
	defer s.Close()
	return s.inspect(ctx, true)
}

type inspection struct {
	CheckReport
	mends   bool
	repairs *change // those that have yet to be committed
}

func (s *Store) inspect(ctx context.Context, mends bool) (CheckReport, error) {
	in := inspection{mends: mends}
	for _, id := range s.Projects() {
		p, err := s.find(ctx, id)
		if err == nil {
			err = in.project(ctx, p)
		}
		if err != nil {
			return in.CheckReport, err
		}
	}
	return in.CheckReport, nil
}

func (in *inspection) project(ctx context.Context, p *project) error {
	in.repairs = p.newChange()
	if err := p.administer(func() error { return in.findLostQueues(ctx, p) }); err != nil {
		return err
	}
	for _, q := range p.allQueues() {
		if err := q.alone(ctx, func() error { return in.queue(ctx, q) }); err != nil {
			return err
		}
	}
	return in.repairs.commit(ctx)
}

// repair sets a row, or deletes it if value is nil.
func (in *inspection) repair(ctx context.Context, key, value []byte) error {
	if !in.mends {
		return nil
	}
	c := in.repairs
	if c.set(key, value); len(c.writes) < mendBatch {
		return nil
	}
	in.repairs = c.project.newChange()
	return c.commit(ctx)
}

// findLostQueues looks at the first task of each queue number.
func (in *inspection) findLostQueues(ctx context.Context, p *project) error {
	stored, err := p.readQueues(ctx)
	for from := rows.TaskPrefix(); err == nil; {
		var number rows.QueueNumber
		var found bool
		err = p.scan(ctx, from, lsm.PrefixEnd(rows.TaskPrefix()), func(key, _ []byte) (_ bool, err error) {
			number, _, err = rows.CutNumber[rows.QueueNumber](key[1:])
			found = err == nil
			return false, err
		})
		if !found {
			break
		}
		if from = lsm.PrefixEnd(number.TaskKey("")); stored[number] != nil {
			continue
		}
		record := &rows.Queue{ID: fmt.Sprintf("salvaged-%016x", number), Config: defaultConfig()}
		record.Config.State = pb.Queue_PAUSED
		in.Problems = append(in.Problems, fmt.Sprintf("project %q has tasks whose queue is lost, and is paused as %s once mended", p.id, record.ID))
		if in.mends {
			err = p.save(ctx, queueRecords{number: record}, nil)
			p.install(number, record, 0)
		}
	}
	return err
}

func (in *inspection) queue(ctx context.Context, q *queue) error {
	var tasks, unreadable, unplaced, vacant int64
	p, prefix := q.project, q.number.TaskKey("")
	tasksErr := p.scan(ctx, prefix, lsm.PrefixEnd(prefix), func(key, value []byte) (bool, error) {
		id := string(key[len(prefix):])
		task, err := rows.ParseTask(value)
		if err != nil {
			unreadable++
			return true, in.repair(ctx, q.number.TaskKey(id), nil)
		}
		tasks++
		place := q.number.DueKey(rows.Duty{Due: task.Due, ID: id})
		if found, err := p.table.Has(place); found || err != nil {
			return true, err
		}
		unplaced++
		return true, in.repair(ctx, place, []byte{})
	})
	placesErr := p.scan(ctx, q.number.DuePrefix(), lsm.PrefixEnd(q.number.DuePrefix()), func(key, _ []byte) (bool, error) {
		duty, err := rows.ParseDueKey(key)
		if err != nil {
			return false, err
		}
		value, err := p.get(q.number.TaskKey(duty.ID))
		if task, _ := rows.ParseTask(value); err != nil || task != nil && task.Due == duty.Due {
			return true, err
		}
		vacant++
		return true, in.repair(ctx, q.number.DueKey(duty), nil)
	})
	count, _, err := getNumber[int64](p, q.number.CountKey())
	if err = errors.Join(tasksErr, placesErr, err); err != nil {
		return err
	}
	if in.Queues, in.Tasks = in.Queues+1, in.Tasks+tasks; unreadable+unplaced+vacant == 0 && count == tasks {
		return nil
	}
	name := rules.Name{Project: p.id, Location: cmp.Or(q.location, defaultLocation), Queue: q.id}
	in.Problems = append(in.Problems, fmt.Sprintf("%s has %d tasks and counts %d; %d more cannot be read, %d lack their due time, and %d due times lack their task",
		name, tasks, count, unreadable, unplaced, vacant))
	return in.repair(ctx, q.number.CountKey(), rows.Number(tasks))
}
