package tasks

import (
	"context"
	"slices"
	"time"

	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/internal/tasks/internal/rows"
	"github.com/stele/stele/tablet/keyspace"
)

// How long the id of a named task stays taken once the task is gone.
const (
	nameHold        = 24 * time.Hour
	definedNameHold = 9 * 24 * time.Hour
)

// change is one atomic write of a project's tasks. It claims them, locks, gathers rows, commits and unlocks.
type change struct {
	project *project
	claims  []keyspace.Claim
	writes  []write
	// added and removed are published after the commit.
	added, removed []placed
}

// write deletes its key if value is nil.
type write struct{ key, value []byte }

type placed struct {
	queue *queue
	duty  rows.Duty
}

func (p *project) newChange() *change { return &change{project: p} }

func (c *change) claim(q *queue, id string) {
	c.claims = append(c.claims, keyspace.Shared(c.project.table, q.number.QueueKey()), keyspace.Exclusive(c.project.table, q.number.TaskKey(id)))
}

func (c *change) claimRow(key []byte) {
	c.claims = append(c.claims, keyspace.Exclusive(c.project.table, key))
}

func (c *change) lock(ctx context.Context) (err error) {
	c.claims, err = c.project.store.locks.Lock(ctx, c.claims)
	return err
}

func (c *change) unlock() { c.project.store.locks.Unlock(c.claims) }

func (c *change) set(key, value []byte) { c.writes = append(c.writes, write{key, value}) }

// add creates a claimed task, unless its id is taken.
func (c *change) add(d *draft) error {
	q, key := d.queue, d.queue.number.TaskKey(d.id)
	if err := q.checkOpen(); err != nil {
		return err
	}
	exists, err := c.project.table.Has(key)
	if err != nil {
		return err
	}
	if exists || d.task.IsNamed && includes(c.added, q, d.id) {
		return refuse.Exists("queue %q has a task %q", q.id, d.id)
	}
	if d.task.IsNamed {
		until, _, err := getNumber[rows.Micros](c.project, q.number.NameKey(d.id))
		if err != nil {
			return err
		}
		if until > rows.At(q.now()) {
			return refuse.Exists("queue %q had a task %q, whose name stays taken until %s", q.id, d.id, until.Time().UTC().Format(time.RFC3339))
		}
		c.holdName(q, d.id) // in case of a purge, which visits no task
	}
	duty := rows.Duty{Due: d.task.Due, ID: d.id}
	c.set(key, d.value)
	c.set(q.number.DueKey(duty), []byte{})
	c.added = append(c.added, placed{q, duty})
	return nil
}

func includes(tasks []placed, q *queue, id string) bool {
	return slices.ContainsFunc(tasks, func(t placed) bool { return t.duty.ID == id && t.queue == q })
}

func (c *change) holdName(q *queue, id string) {
	hold := nameHold
	if q.record.Load().Definition != nil {
		hold = definedNameHold
	}
	c.set(q.number.NameKey(id), rows.Number(rows.At(q.now().Add(hold))))
}

// remove deletes a claimed task, as it is stored.
func (c *change) remove(q *queue, id string, task *rows.Task) {
	duty := rows.Duty{Due: task.Due, ID: id}
	c.set(q.number.TaskKey(id), nil)
	c.set(q.number.DueKey(duty), nil)
	if c.removed = append(c.removed, placed{q, duty}); task.IsNamed {
		c.holdName(q, id)
	}
}

// postpone rewrites a claimed task that was due at another time. The caller notes the new one.
func (c *change) postpone(q *queue, id string, was rows.Micros, task *rows.Task) error {
	value, err := task.Encode()
	c.set(q.number.TaskKey(id), value)
	c.set(q.number.DueKey(rows.Duty{Due: was, ID: id}), nil)
	c.set(q.number.DueKey(rows.Duty{Due: task.Due, ID: id}), []byte{})
	return err
}

// AddTo may be called again for another batch.
func (c *change) AddTo(b *keyspace.Batch) {
	table := c.project.table
	for _, w := range c.writes {
		if w.value == nil {
			b.Delete(table, w.key)
		} else {
			b.Set(table, w.key, w.value)
		}
	}
	count := func(tasks []placed, each int64) {
		for len(tasks) > 0 {
			q, n := tasks[0].queue, 1
			for n < len(tasks) && tasks[n].queue == q {
				n++
			}
			b.Merge(table, q.number.CountKey(), rows.Number(each*int64(n)))
			tasks = tasks[n:]
		}
	}
	count(c.added, 1)
	count(c.removed, -1)
}

func (c *change) commit(ctx context.Context) error {
	err := c.project.store.dir.Write(ctx, c.AddTo)
	if err == nil {
		c.publish()
	}
	return err
}

// Finish ends a change that another layer has tried to commit.
func (c *change) Finish(committed bool) {
	if committed {
		c.publish()
	}
	c.unlock()
}

func (c *change) publish() {
	for _, t := range c.added {
		q := t.queue
		q.mu.Lock()
		q.count++
		q.tally.Created++
		q.noteLocked(t.duty)
		q.mu.Unlock()
	}
	for _, t := range c.removed {
		q := t.queue
		q.mu.Lock()
		q.count--
		q.voidLocked(t.duty.ID)
		q.mu.Unlock()
	}
}
