// Package mapper changes or deletes the entities of a kind while others read and write them.
//
// A job cuts the kind into shards of keys, and goes through each in batches. A
// batch commits together with its shard's cursor, so a job can be stopped at any
// moment, resumed, or run twice at once, and still changes each entity once.
// docs/datastore-tools.md describes the guarantees.
package mapper

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/stele/stele/datastore"
	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/internal/refuse"
)

const (
	defaultShards = 8
	maxShards     = 64
	// batchEntities keeps other writers from a batch's entities for a few milliseconds.
	batchEntities = 250
	// batchBytes ends a batch of large entities early.
	batchBytes = 2 << 20
	// batchesPerSecond is how evenly a rate is spread.
	batchesPerSecond = 10
	maxExamples      = 10
)

// Func decides what becomes of an entity. For datastore.Update it edits the
// properties in place; the key must stay. An error stops the job before that batch.
//
// It may be called for one entity more than once, and for several at a time, but
// only one answer for each entity takes effect: one for its present version.
// It must not write to the job's entities itself.
type Func func(e *pb.Entity) (datastore.Action, error)

// Spec describes a job.
type Spec struct {
	Database datastore.Database
	// Name tells the jobs of a database apart. Running one again resumes it.
	Name            string
	Namespace, Kind string
	// Filter, if set, keeps to the entities that a query with it returns. It needs no composite index.
	Filter *pb.Filter
	// Func may be nil with a Handoff, which gets every entity that Filter selects.
	Func    Func
	Handoff *Handoff
	// Definition says what Func does. A job resumes only with the same one, and the same entities selected.
	Definition string

	// Shards is how many parts a new job has at most; 8 by default.
	Shards int
	// Rate bounds the entities that this run reads in a second. Zero is no bound.
	Rate float64
	// DryRun writes nothing, and counts what is left to do.
	DryRun bool
	// Progress, if set, is called after each batch, one call at a time.
	Progress func(Progress)
	// Receive, if set, is handed the keys that a batch selected before it commits, to
	// queue work on them. It gets every key at least once. Its error stops the job.
	Receive func(ctx context.Context, keys []*pb.Key) error
	// Throttle, if set, is called before a batch is read, and may wait, as for a queue to shorten.
	// Its error stops the job.
	Throttle func(ctx context.Context) error
}

// Progress is how far a job has come, in all its runs.
type Progress struct {
	Name       string `json:"name"`
	Definition string `json:"definition"`
	// Estimated is how many entities there were to read when the job began.
	Estimated int64 `json:"estimated"`
	Counts
	Done bool `json:"done"`
	// Examples are the first keys that a dry run would change.
	Examples []string `json:"examples,omitempty"`
}

// Counts are of entities.
type Counts struct {
	Read    int64 `json:"read"`
	Updated int64 `json:"updated"`
	Deleted int64 `json:"deleted"`
	// Enqueued were handed to a queue.
	Enqueued int64 `json:"enqueued,omitempty"`
}

func (c *Counts) add(action datastore.Action, n int64) {
	switch action {
	case datastore.Update:
		c.Updated += n
	case datastore.Delete:
		c.Deleted += n
	case datastore.Keep:
	}
}

// Job is a job that has been started or resumed. It is safe for concurrent use.
type Job struct {
	store   *datastore.Store
	spec    Spec
	limiter *rate.Limiter
	shards  []*shard

	mu       sync.Mutex // guards the rest, and orders the calls of spec.Progress
	states   []state
	examples []string
}

// Run starts or resumes a job, and returns when it is done, has failed or ctx has ended.
func Run(ctx context.Context, store *datastore.Store, spec Spec) (Progress, error) {
	j, err := Start(ctx, store, spec)
	if err != nil {
		return Progress{}, err
	}
	group, ctx := errgroup.WithContext(ctx)
	for shard := range j.Shards() {
		group.Go(func() (err error) {
			for done := false; !done && err == nil; {
				done, err = j.Step(ctx, shard)
			}
			return err
		})
	}
	err = group.Wait()
	return j.Progress(), err
}

// Start records a new job or finds an old one, for a caller that schedules the steps itself.
func Start(ctx context.Context, store *datastore.Store, spec Spec) (*Job, error) {
	spec.Shards = cmp.Or(spec.Shards, defaultShards)
	if err := spec.check(); err != nil {
		return nil, err
	}
	if spec.Func == nil {
		spec.Func = func(*pb.Entity) (datastore.Action, error) { return datastore.Keep, nil }
	}
	spec.Definition += spec.Handoff.describe()
	j := &Job{store: store, spec: spec, limiter: rate.NewLimiter(rate.Inf, batchEntities)}
	if spec.Rate > 0 {
		j.limiter = rate.NewLimiter(rate.Limit(spec.Rate), int(min(math.Ceil(spec.Rate/batchesPerSecond), batchEntities)))
	}
	if _, err := j.newFilter(); err != nil {
		return nil, err
	}
	if err := j.findOrRecord(ctx); err != nil {
		return nil, err
	}
	for number, st := range j.states {
		filter, err := j.newFilter()
		if err != nil {
			return nil, err
		}
		j.shards = append(j.shards, &shard{job: j, number: number, state: st, filter: filter, limit: j.limiter.Burst()})
	}
	j.report()
	return j, nil
}

func (s *Spec) check() error {
	switch {
	case s.Func == nil && s.Handoff == nil:
		return refuse.Invalid("a job needs a function")
	case s.Kind == "" || entity.IsReserved(s.Kind):
		return refuse.Invalid("a job needs a kind of stored entities, and %.200q is none", s.Kind)
	case s.Shards < 1 || s.Shards > maxShards:
		return refuse.Invalid("a job has 1 to %d shards, not %d", maxShards, s.Shards)
	case !(s.Rate >= 0):
		return refuse.Invalid("the rate %v is not a number of entities a second", s.Rate)
	}
	return cmp.Or(checkName(s.Name), s.Handoff.check(s.Database))
}

// Shards returns how many the job has.
func (j *Job) Shards() int { return len(j.shards) }

// Step does one batch of a shard, numbered from 0, and reports whether that shard is done.
// It is safe to repeat, also from another Job of the same name.
func (j *Job) Step(ctx context.Context, number int) (done bool, err error) {
	if number < 0 || number >= len(j.shards) {
		return false, refuse.Invalid("job %q has no shard %d", j.spec.Name, number)
	}
	s := j.shards[number]
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state.Done {
		return true, nil
	}
	if err := s.step(ctx); err != nil {
		if stopped, isOwn := errors.AsType[funcError](err); isOwn {
			err = stopped.error
		}
		return false, err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.states[number] = s.state
	j.report()
	return s.state.Done, nil
}

func (j *Job) report() {
	if j.spec.Progress != nil {
		j.spec.Progress(j.progress())
	}
}

// Progress returns what this Job knows to be committed.
func (j *Job) Progress() Progress {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.progress()
}

func (j *Job) progress() Progress {
	p := progressOf(j.spec.Name, j.states)
	p.Examples = j.examples
	return p
}
