package datatools

import (
	"context"
	"time"

	"google.golang.org/grpc"

	"github.com/stele/stele/datastore"
	"github.com/stele/stele/datastore/mapper"
	"github.com/stele/stele/internal/tasks"
	"github.com/stele/stele/internal/tasks/cron"
)

const (
	maxJobs       = 4
	maxOtherCalls = 64
	progressEvery = 100 * time.Millisecond
)

// Policy names a time-to-live policy. Removing one needs no Property.
type Policy struct {
	Database       datastore.Database
	Kind, Property string
}

// Job names a job of the mapper. Forgetting one needs only Database and Name.
type Job struct {
	Database        datastore.Database
	Name, Namespace string
	Edit            mapper.Edit
	Shards          int
	Rate            float64
	DryRun          bool
	// A job with a Handoff waits while its queue holds Backlog tasks, unless that is 0.
	Handoff *mapper.Handoff
	Backlog int64
}

// The calls. A job of Map runs for as long as its call does.
var (
	Statistics  = plain("Statistics", (*datastore.Store).Statistics)
	TTLPolicies = plain("TTLPolicies", (*datastore.Store).TTLPolicies)
	Expire      = plain("Expire", (*datastore.Store).Expire)
	SetTTL      = plain("SetTTL", func(store *datastore.Store, ctx context.Context, p Policy) (Policy, error) {
		return p, store.SetTTL(ctx, p.Database, p.Kind, p.Property)
	})
	CountExpired = plain("CountExpired", func(store *datastore.Store, ctx context.Context, p Policy) (int64, error) {
		return store.CountExpired(ctx, p.Database, p.Kind, p.Property)
	})
	RemoveTTL = plain("RemoveTTL", func(store *datastore.Store, ctx context.Context, p Policy) (Policy, error) {
		return p, store.RemoveTTL(ctx, p.Database, p.Kind)
	})
	Map  = Method[Job, mapper.Progress]{"Map", maxJobs, runJob}
	Jobs = plain("Jobs", func(store *datastore.Store, ctx context.Context, db datastore.Database) ([]mapper.Progress, error) {
		return mapper.List(ctx, store, db)
	})
	ForgetJob = plain("ForgetJob", func(store *datastore.Store, ctx context.Context, job Job) (string, error) {
		return job.Name, mapper.Forget(ctx, store, job.Database, job.Name)
	})
)

// Stores are what the calls reach.
type Stores struct {
	Datastore *datastore.Store
	Tasks     *tasks.Store
	Cron      *cron.Scheduler
}

// Register serves the calls.
func Register(server grpc.ServiceRegistrar, s Stores) {
	server.RegisterService(&grpc.ServiceDesc{ServiceName: serviceName, Streams: []grpc.StreamDesc{
		Statistics.describe(s),
		TTLPolicies.describe(s), Expire.describe(s), SetTTL.describe(s), CountExpired.describe(s), RemoveTTL.describe(s),
		Map.describe(s), Jobs.describe(s), ForgetJob.describe(s),
		Queues.describe(s), Tasks.describe(s), Schedules.describe(s),
	}}, nil)
}

// single is a call with one reply.
func single[Request, Reply any](name string, serve func(context.Context, Stores, Request) (Reply, error)) Method[Request, Reply] {
	return Method[Request, Reply]{name, maxOtherCalls, func(ctx context.Context, s Stores, request Request, _ func(Reply)) (Reply, error) {
		return serve(ctx, s, request)
	}}
}

// plain is single for a method of the Datastore.
func plain[Request, Reply any](name string, serve func(*datastore.Store, context.Context, Request) (Reply, error)) Method[Request, Reply] {
	return single(name, func(ctx context.Context, s Stores, request Request) (Reply, error) {
		return serve(s.Datastore, ctx, request)
	})
}

func runJob(ctx context.Context, s Stores, job Job, progress func(mapper.Progress)) (mapper.Progress, error) {
	spec := mapper.Spec{Database: job.Database, Name: job.Name, Namespace: job.Namespace, Shards: job.Shards, Rate: job.Rate, DryRun: job.DryRun}
	if err := job.Edit.Fill(&spec); err != nil {
		return mapper.Progress{}, err
	}
	if spec.Handoff = job.Handoff; job.Handoff != nil && job.Backlog > 0 {
		spec.Throttle = func(ctx context.Context) error { return awaitRoom(ctx, s.Tasks, job) }
	}
	var shown time.Time
	spec.Progress = func(p mapper.Progress) {
		if time.Since(shown) >= progressEvery {
			shown = time.Now()
			progress(p)
		}
	}
	result, err := mapper.Run(ctx, s.Datastore, spec)
	if err != nil && !shown.IsZero() {
		progress(result)
	}
	return result, err
}
