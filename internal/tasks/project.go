package tasks

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/internal/tasks/internal/rows"
	"github.com/stele/stele/internal/tasks/internal/rules"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/tablet/keyspace"
)

// pauseAfterError is how long background work waits before it tries the disk again.
const pauseAfterError = time.Second

// project is one table, and its queues. One that has never been written has no
// table and only the queue file's queues, and lasts for one call.
type project struct {
	store *Store
	id    string
	table *keyspace.Table

	running  context.Context // ends the requests in flight
	abort    context.CancelFunc
	work     sync.WaitGroup // dispatchers and attempts, which start only while their queue is not halted
	inFlight atomic.Int64   // the cost of its attempts

	// admin orders loading, halting and the changes of queues. Tasks never take it.
	admin  sync.Mutex
	loaded atomic.Bool
	halted bool

	mu     sync.RWMutex
	queues map[string][]*queue // by id, one for each location
	sorted []*queue            // all of them, or nil after a change
}

func (s *Store) newProject(id string, table *keyspace.Table) *project {
	p := &project{store: s, id: id, table: table, queues: map[string][]*queue{}}
	p.running, p.abort = context.WithCancel(context.Background())
	return p
}

// loadSoon starts the dispatch of a project that no call has touched, and keeps trying if the disk fails.
func (p *project) loadSoon() {
	if err := p.load(p.running); err != nil && !errors.Is(err, errStopped) && p.running.Err() == nil {
		p.store.opts.Logger.Warn("task queues could not be loaded", "project", p.id, "error", err)
		time.AfterFunc(10*pauseAfterError, p.loadSoon)
	}
}

func (p *project) load(ctx context.Context) error {
	if p.loaded.Load() {
		return nil
	}
	return p.administer(func() error {
		if p.loaded.Load() {
			return nil
		}
		stored, err := p.readQueues(ctx)
		if err != nil {
			return err
		}
		if changed := applyDefinitions(stored, p.store.definitions); p.table != nil && !p.store.db.ReadOnly() {
			if err := p.save(ctx, changed, nil); err != nil {
				return err
			}
		}
		counts := map[rows.QueueNumber]int64{}
		for number := range stored {
			if counts[number], _, err = getNumber[int64](p, number.CountKey()); err != nil {
				return err
			}
		}
		for number, record := range stored {
			p.install(number, record, counts[number])
		}
		p.loaded.Store(true)
		return nil
	})
}

func (p *project) administer(do func() error) error {
	p.admin.Lock()
	defer p.admin.Unlock()
	if p.halted {
		return errStopped
	}
	return do()
}

type queueRecords map[rows.QueueNumber]*rows.Queue

func (r queueRecords) add(record *rows.Queue) rows.QueueNumber {
	number := rows.QueueNumber(rand.Uint64())
	r[number] = record
	return number
}

func (p *project) readQueues(ctx context.Context) (queueRecords, error) {
	stored := queueRecords{}
	return stored, p.scan(ctx, rows.QueuePrefix(), lsm.PrefixEnd(rows.QueuePrefix()), func(key, value []byte) (bool, error) {
		number, record, err := rows.ParseQueue(key, value)
		stored[number] = record
		return true, err
	})
}

// save stores records, together with what also adds.
func (p *project) save(ctx context.Context, records queueRecords, also func(*keyspace.Batch)) (err error) {
	values := map[rows.QueueNumber][]byte{}
	for number, record := range records {
		if values[number], err = record.Encode(); err != nil {
			return err
		}
	}
	return p.store.dir.Write(ctx, func(b *keyspace.Batch) {
		for number, value := range values {
			b.Set(p.table, number.QueueKey(), value)
		}
		if also != nil {
			also(b)
		}
	})
}

// install needs p.admin held.
func (p *project) install(number rows.QueueNumber, record *rows.Queue, count int64) *queue {
	q := newQueue(p, number, record, count)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queues[record.ID], p.sorted = append(p.queues[record.ID], q), nil
	return q
}

// uninstall needs p.admin held.
func (p *project) uninstall(q *queue) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sorted = nil
	if p.queues[q.id] = slices.DeleteFunc(p.queues[q.id], func(other *queue) bool { return other == q }); len(p.queues[q.id]) == 0 {
		delete(p.queues, q.id)
	}
}

// lookup returns nil if there is no such queue. A name without a location must fit only one.
func (p *project) lookup(name rules.Name) (found *queue, err error) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	for _, q := range p.queues[name.Queue] {
		switch {
		case !q.answersAt(name.Location):
		case found != nil:
			return nil, refuse.Invalid("several locations have a queue %q: give its full name", name.Queue)
		default:
			found = q
		}
	}
	return found, nil
}

// allQueues returns them in order, in a slice that nobody may change.
func (p *project) allQueues() []*queue {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sorted != nil {
		return p.sorted
	}
	for _, queues := range p.queues {
		p.sorted = append(p.sorted, queues...)
	}
	slices.SortFunc(p.sorted, func(a, b *queue) int {
		return cmp.Or(strings.Compare(a.id, b.id), strings.Compare(a.location, b.location))
	})
	return p.sorted
}

// halt lets no queue be loaded, made or changed.
func (p *project) halt() {
	p.admin.Lock()
	defer p.admin.Unlock()
	p.halted = true
}

// endWrites waits for the calls that are writing tasks, and refuses later ones.
func (p *project) endWrites() {
	for _, q := range p.allQueues() {
		_ = q.alone(context.Background(), func() error { q.end(errStopped); return nil }) // only a context could fail it
	}
}

// get returns nil for a missing row.
func (p *project) get(key []byte) ([]byte, error) {
	if p.table == nil {
		return nil, nil
	}
	value, err := p.table.AppendGet(nil, nil, key)
	if errors.Is(err, lsm.ErrNotFound) {
		return nil, nil
	}
	return value, err
}

// getNumber returns 0 for a missing row.
func getNumber[N ~int64](p *project, key []byte) (n N, rest []byte, err error) {
	value, err := p.get(key)
	if value == nil {
		return 0, nil, err
	}
	return rows.CutNumber[N](value)
}

// scan visits the rows in [lower, upper) for as long as visit wants more.
func (p *project) scan(ctx context.Context, lower, upper []byte, visit func(key, value []byte) (more bool, err error)) (err error) {
	if p.table == nil || string(lower) >= string(upper) {
		return nil
	}
	it := p.table.NewIter(ctx, nil, lower, upper)
	for more := it.First(); more; more = more && err == nil && it.Next() {
		more, err = visit(it.Key(), it.Value())
	}
	return cmp.Or(it.Close(), err)
}
