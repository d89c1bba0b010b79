package tasks

import (
	"cmp"
	"context"
	"fmt"

	"github.com/stele/stele/internal/tasks/internal/rows"
	"github.com/stele/stele/internal/tasks/internal/rules"
	"github.com/stele/stele/lsm"
)

// CheckReport is what Check looked at and found.
type CheckReport struct {
	Queues, Tasks int64
	// Problems has a line for each queue that has any.
	Problems []string
}

// Check verifies that every task can be read and has its place in the order of dispatch, and that
// each queue's count is right. It takes constant memory, and holds up the writes of the queue that it reads.
func (s *Store) Check(ctx context.Context) (report CheckReport, err error) {
	for _, id := range s.Projects() {
		p, err := s.find(ctx, id)
		if err != nil {
			return report, err
		}
		for _, q := range p.allQueues() {
			if err := q.alone(ctx, func() error { return q.check(ctx, &report) }); err != nil {
				return report, err
			}
		}
	}
	return report, nil
}

func (q *queue) check(ctx context.Context, report *CheckReport) error {
	var tasks, ordered, places int64
	p, prefix := q.project, q.number.TaskKey("")
	tasksErr := p.scan(ctx, prefix, lsm.PrefixEnd(prefix), func(key, value []byte) (bool, error) {
		tasks++
		task, err := rows.ParseTask(value)
		if err != nil {
			return true, nil // and it counts as out of order
		}
		found, err := p.table.Has(q.number.DueKey(rows.Duty{Due: task.Due, ID: string(key[len(prefix):])}))
		if found {
			ordered++
		}
		return true, err
	})
	placesErr := p.scan(ctx, q.number.DuePrefix(), lsm.PrefixEnd(q.number.DuePrefix()), func(_, _ []byte) (bool, error) {
		places++
		return true, nil
	})
	count, _, err := getNumber[int64](p, q.number.CountKey())
	if err = cmp.Or(tasksErr, placesErr, err); err != nil {
		return err
	}
	report.Queues, report.Tasks = report.Queues+1, report.Tasks+tasks
	if ordered != tasks || places != tasks || count != tasks {
		name := rules.Name{Project: p.id, Location: cmp.Or(q.location, DefaultLocation), Queue: q.id}
		report.Problems = append(report.Problems, fmt.Sprintf("%s has %d tasks and counts %d; %d tasks cannot be read or lack their due time, and %d due times lack their task",
			name, tasks, count, tasks-ordered, places-ordered))
	}
	return nil
}
