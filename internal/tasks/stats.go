package tasks

import (
	"cmp"
	"context"
	"time"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"

	"github.com/stele/stele/internal/tasks/internal/rows"
)

// QueueStats is a queue at one moment.
type QueueStats struct {
	Queue        *pb.Queue
	Location, ID string
	// Running tasks have been sent, and Waiting ones are all the others.
	Waiting, Running int64
	// OldestDue is the time of the task that has been due for longest without being sent, or zero.
	// Tasks whose targets are not allowed are left out.
	OldestDue time.Time
	// LastMinute counts the attempts of the last minute.
	LastMinute int64
	Totals
}

// Totals count from when the queue was loaded by this server.
type Totals struct {
	Created int64
	// Each attempt is Dispatched, and ends as one of the other three unless its task is deleted first.
	Dispatched, Succeeded, Retried, GivenUp int64
	// Refused counts the times that a due task was passed over because its target is not allowed.
	Refused int64
}

type tally struct {
	Totals
	// recent has the attempts of each second of the minute that ends at second.
	recent *[60]int32
	second int64
}

func (t *tally) advance(now time.Time) {
	for s := max(t.second, now.Unix()-60) + 1; s <= now.Unix(); s++ {
		t.recent[s%60] = 0
	}
	t.second = now.Unix()
}

func (t *tally) dispatched(now time.Time) {
	if t.recent == nil {
		t.recent = new([60]int32)
	}
	t.advance(now)
	t.recent[t.second%60]++
	t.Dispatched++
}

func (t *tally) lastMinute(now time.Time) (sum int64) {
	if t.recent != nil {
		t.advance(now)
		for _, n := range t.recent {
			sum += int64(n)
		}
	}
	return sum
}

// Stats describes a project's queues, in order, at a cost that does not depend on how many tasks wait.
func (s *Store) Stats(ctx context.Context, project string) (all []QueueStats, err error) {
	defer withCode(&err)
	p, err := s.find(ctx, project)
	if err != nil {
		return nil, err
	}
	for _, q := range p.allQueues() {
		stats, err := q.stats(ctx)
		if err != nil {
			return nil, err
		}
		all = append(all, stats)
	}
	return all, nil
}

// Backlog counts the tasks of a project's queue, named as in a task's entity. One that does not exist has none.
func (s *Store) Backlog(ctx context.Context, project, queue string) (_ int64, err error) {
	defer withCode(&err)
	name, err := queueIn(project, queue)
	if err != nil {
		return 0, err
	}
	p, err := s.find(ctx, project)
	if err != nil {
		return 0, err
	}
	q, err := p.lookup(name)
	if q == nil {
		return 0, err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.count, nil
}

func (q *queue) stats(ctx context.Context) (QueueStats, error) {
	location, now, oldest := cmp.Or(q.location, defaultLocation), q.now(), nowhere
	stats := QueueStats{Queue: q.describe(location), Location: location, ID: q.id}
	q.mu.Lock()
	for _, attempts := range q.attempts {
		if a := attempts[len(attempts)-1]; a.number > 0 {
			stats.Running++
		} else {
			oldest = earlier(oldest, a.duty)
		}
	}
	stats.Waiting, stats.Totals, stats.LastMinute = max(q.count-stats.Running, 0), q.tally.Totals, q.tally.lastMinute(now)
	from := earlier(q.cursor, q.rewind)
	q.mu.Unlock()
	if stats.Waiting == 0 {
		return stats, nil
	}
	err := q.project.scan(ctx, q.number.DueKey(from), q.number.DueKey(rows.Duty{Due: rows.At(now) + 1}), func(key, _ []byte) (bool, error) {
		duty, err := rows.ParseDueKey(key)
		q.mu.Lock()
		defer q.mu.Unlock()
		isTaken := len(q.attempts[duty.ID]) > 0
		if !isTaken {
			oldest = earlier(oldest, duty)
		}
		return isTaken, err
	})
	if oldest != nowhere {
		stats.OldestDue = oldest.Due.Time()
	}
	return stats, err
}
