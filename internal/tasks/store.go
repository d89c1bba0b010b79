// Package tasks is Google's Cloud Tasks on the lsm engine: durable queues, and
// the dispatch of their tasks at least once.
//
// A [Store] has one method for each call of the v2 API. They take and return
// Google's protobuf types, never change a request, and fail with errors that
// carry a gRPC status code. docs/tasks.md describes the behaviour.
package tasks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/datastore"
	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/internal/tasks/internal/deliver"
	"github.com/stele/stele/internal/tasks/internal/rows"
	"github.com/stele/stele/internal/tasks/internal/rules"
	"github.com/stele/stele/internal/tasks/target"
	"github.com/stele/stele/internal/tasks/worker"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/tablet/keyspace"
)

const (
	// treeKind is also the namespace of the store's trees.
	treeKind = "tasks"
	// formatVersion begins the settings of a project's trees.
	formatVersion = 1
	defaultMemory = 128 << 20

	// defaultQueue is made by its first task.
	defaultQueue = "default"
	// defaultLocation is in the names of queues that answer at any location.
	defaultLocation = "local"
)

var errStopped = status.Error(codes.Unavailable, "the project's queues have stopped on this server")

// Kinds returns what lsm.Options.Kinds must hold for a DB that a Store uses.
func Kinds() map[string]lsm.Kind {
	return map[string]lsm.Kind{treeKind: func(settings []byte) (lsm.Behavior, error) {
		behavior := rows.Behavior()
		project, err := projectOf(settings)
		behavior.Group = func(string) string { return datastore.GroupOf(datastore.Database{Project: project}) }
		return behavior, err
	}}
}

func projectOf(settings []byte) (string, error) {
	if len(settings) < 2 || settings[0] != formatVersion {
		return "", fmt.Errorf("a project's task queues are not in format %d, which this version of Stele reads", formatVersion)
	}
	return string(settings[1:]), nil
}

// Options configures a Store. The zero value is safe: it keeps tasks, and calls nothing.
type Options struct {
	// Targets are the URLs that HTTP tasks may call.
	Targets target.Guard
	// Workers take App Engine tasks.
	Workers *worker.Pool
	// Queues are those of a queue file, which every project gets. Each is named by its
	// id, and may set its burst size and the state PAUSED. If Queues is not nil, a queue
	// that an earlier file defined and this one does not is disabled.
	Queues []*pb.Queue
	// OmitTokens sends a task that asks for an OIDC or OAuth token without one, and does not refuse it.
	OmitTokens bool
	// Memory bounds what the tasks in flight take, beyond one of each project. Default 128 MiB.
	Memory int64
	// DrainTime is how long Close and Release wait for responses. A task that has none by then is sent again later.
	DrainTime time.Duration
	// Shared says that other servers keep the queues of other projects in the same storage.
	Shared bool
	// SplitSize is the stored size in bytes above which a tablet splits; 4 GiB by default.
	SplitSize int64
	// Clock should be the engine's; time.Now by default.
	Clock func() time.Time
	// Logger hears of tasks that are given up or cannot be sent; slog.Default() by default.
	Logger *slog.Logger
}

// Store is the task queues of one DB. It is safe for concurrent use.
type Store struct {
	db          *lsm.DB
	opts        Options
	dir         *keyspace.Directory
	locks       keyspace.Locks
	sender      *deliver.Sender
	definitions map[string]*pb.Queue // nil without a queue file
	dispatches  atomic.Bool

	inFlight atomic.Int64 // the cost of all attempts
	lastID   atomic.Int64

	holds func(project string) bool // nil for all

	creating sync.Mutex   // orders the creation of projects
	mu       sync.RWMutex // guards what follows
	projects map[string]*project
	closed   bool
	loading  sync.WaitGroup
}

// Open serves the queues in db, which must have been opened with [Kinds] and may
// have only one Store at a time. On a read-only DB it serves reads.
func Open(db *lsm.DB, opts Options) (_ *Store, err error) {
	if opts.Clock == nil {
		opts.Clock = time.Now
	}
	opts.Logger, opts.Memory = cmp.Or(opts.Logger, slog.Default()), cmp.Or(opts.Memory, defaultMemory)
	s := &Store{db: db, opts: opts, sender: deliver.NewSender(opts.Targets, opts.Workers), projects: map[string]*project{}}
	s.dispatches.Store(!db.ReadOnly() && (!opts.Targets.IsEmpty() || len(opts.Workers.Status()) > 0))
	if s.definitions, err = define(opts.Queues); err != nil {
		return nil, err
	}
	var tables map[keyspace.TableID]*keyspace.Table
	s.dir, tables, err = keyspace.Open(db, treeKind, keyspace.Options{SplitSize: opts.SplitSize, Shared: opts.Shared, Logger: opts.Logger})
	if err == nil {
		err = s.adopt(tables)
	}
	if err != nil {
		return nil, fmt.Errorf("tasks: %w", err)
	}
	return s, nil
}

// Adopt starts the projects whose trees the engine has attached. It passes over other trees.
func (s *Store) Adopt(trees []*lsm.Tree) error {
	tables, err := s.dir.Adopt(trees)
	if err != nil {
		return err
	}
	return s.adopt(tables)
}

// adopt reads no row before it returns.
func (s *Store) adopt(tables map[keyspace.TableID]*keyspace.Table) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return errStopped
	}
	var adopted []*project
	for _, table := range tables {
		id, err := projectOf(table.Settings())
		if err != nil {
			return err
		}
		if s.projects[id] != nil {
			return fmt.Errorf("%w: project %q has two task tables", lsm.ErrCorrupt, id)
		}
		s.projects[id] = s.newProject(id, table)
		adopted = append(adopted, s.projects[id])
	}
	if s.dispatches.Load() {
		s.loading.Go(func() {
			for _, p := range adopted {
				p.loadSoon()
			}
		})
	}
	return nil
}

// Release stops a project whose trees the engine is about to detach, and waits
// until it writes no more. The caller keeps the project's calls away meanwhile.
func (s *Store) Release(project string) {
	s.mu.Lock()
	p := s.projects[project]
	delete(s.projects, project)
	s.mu.Unlock()
	if p != nil {
		p.halt()
		s.drain(p)
		p.endWrites()
		s.dir.Release(p.table)
	}
}

// StopDispatch sends no more tasks, and waits for those in flight. Calls go on. It
// comes before the workers close, so that their end fails no attempt.
func (s *Store) StopDispatch() {
	s.dispatches.Store(false)
	s.mu.RLock()
	projects := slices.Collect(maps.Values(s.projects))
	s.mu.RUnlock()
	s.drain(projects...)
}

// Close ends dispatch and calls. The caller then closes the DB.
func (s *Store) Close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.StopDispatch()
	for _, id := range s.Projects() {
		s.Release(id)
	}
	s.loading.Wait()
	s.sender.Close()
	s.dir.Close()
}

func (s *Store) drain(projects ...*project) {
	for _, p := range projects {
		for _, q := range p.allQueues() {
			q.halt()
		}
	}
	abort := func() {
		for _, p := range projects {
			p.abort()
		}
	}
	defer abort()
	defer time.AfterFunc(s.opts.DrainTime, abort).Stop()
	for _, p := range projects {
		p.work.Wait()
	}
}

// Projects lists, in order, those that have stored anything here.
func (s *Store) Projects() []string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Sorted(maps.Keys(s.projects))
}

func (s *Store) known(id string) (*project, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.closed {
		return nil, errStopped
	}
	return s.projects[id], nil
}

// find returns a loaded project, without creating it.
func (s *Store) find(ctx context.Context, id string) (*project, error) {
	p, err := s.known(id)
	if err != nil {
		return nil, err
	}
	if p == nil {
		if err := rules.CheckProject(id); err != nil {
			return nil, err
		}
		p = s.newProject(id, nil)
	}
	return p, p.load(ctx)
}

// findOrCreate is find for a write.
func (s *Store) findOrCreate(ctx context.Context, id string) (*project, error) {
	if err := s.checkWritable(ctx); err != nil {
		return nil, err
	}
	p, err := s.known(id)
	if p == nil && err == nil {
		p, err = s.create(strings.Clone(id))
	}
	if err != nil {
		return nil, err
	}
	return p, p.load(ctx)
}

func (s *Store) create(id string) (*project, error) {
	s.creating.Lock()
	defer s.creating.Unlock()
	if p, err := s.known(id); p != nil || err != nil {
		return p, err
	}
	if err := rules.CheckProject(id); err != nil {
		return nil, err
	}
	if s.holds != nil && !s.holds(id) {
		return nil, errStopped
	}
	table, err := s.dir.Create(keyspace.RandomID(), treeKind, append([]byte{formatVersion}, id...), nil)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errStopped
	}
	s.projects[id] = s.newProject(id, table)
	return s.projects[id], nil
}

func (s *Store) checkWritable(ctx context.Context) error {
	if s.db.ReadOnly() {
		return refuse.Precondition("the store is open read-only")
	}
	return ctx.Err()
}

// withCode is deferred by each call, so that its error has a status code.
func withCode(err *error) {
	if errors.Is(*err, keyspace.ErrElsewhere) {
		*err = errStopped
	}
	*err = refuse.Coded(*err)
}

var _ datastore.Outbox = (*Store)(nil)
