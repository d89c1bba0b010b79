package transfer

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"cloud.google.com/go/datastore/admin/apiv1/adminpb"
	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stele/stele/datastore"
	"github.com/stele/stele/datastore/transfer/managed"
	"github.com/stele/stele/internal/refuse"
)

const (
	// OperationMark is in the name of every operation of this package.
	OperationMark = "/operations/transfer-"
	// Beyond maxOperations the oldest finished one is forgotten, and beyond maxUnfinished a new one is refused.
	maxOperations, maxUnfinished = 1000, 50
)

// Operations runs the admin API's imports and exports in the background, on the
// files of one folder. It remembers them until it is closed.
type Operations struct {
	store   Store
	root    *os.Root // nil if there is no folder
	running *semaphore.Weighted
	workers sync.WaitGroup

	mu     sync.Mutex
	all    []*operation // oldest first
	closed bool
}

type operation struct {
	name     string
	database datastore.Database
	cancel   context.CancelFunc
	done     chan struct{}

	// Operations.mu guards the rest. The three messages are parts of metadata.
	metadata        proto.Message
	common          *adminpb.CommonMetadata
	entities, bytes *adminpb.Progress
	response        proto.Message
	err             error
}

// NewOperations confines imports and exports to folder. Without one they are refused.
func NewOperations(store Store, folder string) (o *Operations, err error) {
	o = &Operations{store: store, running: semaphore.NewWeighted(maxRunning)}
	if folder == "" {
		return o, nil
	}
	if folder, err = filepath.Abs(folder); err == nil {
		o.root, err = os.OpenRoot(folder)
	}
	return o, err
}

// Close cancels what is running and waits for it.
func (o *Operations) Close() error {
	o.mu.Lock()
	o.closed = true
	for _, op := range o.all {
		op.cancel()
	}
	o.mu.Unlock()
	if o.workers.Wait(); o.root == nil {
		return nil
	}
	return o.root.Close()
}

// Busy reports whether a database has an unfinished operation.
func (o *Operations) Busy(db datastore.Database) bool { return len(o.unfinishedOf(db)) > 0 }

// Release cancels the operations of a database that is leaving for another server, and waits for them.
func (o *Operations) Release(db datastore.Database) {
	for _, op := range o.unfinishedOf(db) {
		op.cancel()
		<-op.done
	}
}

func (o *Operations) unfinishedOf(db datastore.Database) []*operation {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(o.all), func(op *operation) bool { return op.database != db || op.finished() })
}

// resolve returns the place in the folder that a request's URL names.
func (o *Operations) resolve(db datastore.Database, url string) (string, error) {
	if o.root == nil {
		return "", refuse.Precondition("this server imports and exports no files: start it with --transfer-dir")
	}
	name, inBucket := strings.CutPrefix(url, "gs://")
	if !inBucket {
		name = strings.TrimPrefix(strings.TrimPrefix(url, "file://"), strings.TrimSuffix(o.root.Name(), "/")+"/")
	}
	if name = strings.TrimSuffix(name, "/"); !fs.ValidPath(name) || name == "." {
		return "", refuse.Invalid("%.300q is neither gs://BUCKET/PATH nor a path within the server's --transfer-dir", url)
	}
	return name, db.Check()
}

func filterOf(f *adminpb.EntityFilter) datastore.Filter {
	return datastore.Filter{Kinds: f.GetKinds(), Namespaces: f.GetNamespaceIds()}
}

func newOperation(kind adminpb.OperationType, labels map[string]string) *operation {
	return &operation{
		common:   &adminpb.CommonMetadata{StartTime: timestamppb.Now(), OperationType: kind, Labels: labels, State: adminpb.CommonMetadata_INITIALIZING},
		entities: &adminpb.Progress{}, bytes: &adminpb.Progress{}, done: make(chan struct{}),
	}
}

// Export starts an export. A bucket without a path gets a new folder, named by the time.
func (o *Operations) Export(_ context.Context, db datastore.Database, req *adminpb.ExportEntitiesRequest) (*longrunningpb.Operation, error) {
	req = proto.CloneOf(req)
	folder, err := o.resolve(db, req.GetOutputUrlPrefix())
	if err != nil {
		return nil, err
	}
	url := strings.TrimSuffix(req.OutputUrlPrefix, "/")
	if url == "gs://"+folder && !strings.Contains(folder, "/") {
		name := time.Now().UTC().Format("/2006-01-02T15:04:05_") + rand.Text()[:5]
		url, folder = url+name, folder+name
	}
	op := newOperation(adminpb.OperationType_EXPORT_ENTITIES, req.Labels)
	op.metadata = &adminpb.ExportEntitiesMetadata{
		Common: op.common, ProgressEntities: op.entities, ProgressBytes: op.bytes, EntityFilter: req.EntityFilter, OutputUrlPrefix: url,
	}
	return o.start(db, op, func(ctx context.Context) (proto.Message, error) {
		if err := o.root.MkdirAll(path.Dir(folder), 0o700); err != nil {
			return nil, err
		}
		_, err := Export{From: o.store, Database: db, Filter: filterOf(req.EntityFilter), Progress: o.progressOf(op)}.ToFolder(ctx, o.root, folder)
		return &adminpb.ExportEntitiesResponse{OutputUrl: url + "/" + path.Base(managed.OverallFile(folder))}, err
	})
}

// Import starts an import, which goes on from where an earlier one of the same files stopped.
func (o *Operations) Import(_ context.Context, db datastore.Database, req *adminpb.ImportEntitiesRequest) (*longrunningpb.Operation, error) {
	req = proto.CloneOf(req)
	name, err := o.resolve(db, req.GetInputUrl())
	if err != nil {
		return nil, err
	}
	export, err := managed.Open(o.root.FS(), name)
	if err != nil {
		return nil, withCode(err).Err()
	}
	op := newOperation(adminpb.OperationType_IMPORT_ENTITIES, req.Labels)
	op.metadata = &adminpb.ImportEntitiesMetadata{
		Common: op.common, ProgressEntities: op.entities, ProgressBytes: op.bytes, EntityFilter: req.EntityFilter, InputUrl: req.InputUrl,
	}
	return o.start(db, op, func(ctx context.Context) (proto.Message, error) {
		source := &Source{opts: Options{Filter: filterOf(req.EntityFilter)}}
		if err := source.surveyExport(ctx, o.root.FS(), export); err != nil {
			return nil, err
		}
		o.mu.Lock()
		op.entities.WorkEstimated, source.opts.Progress = source.Entities, o.progressOf(op)
		o.mu.Unlock()
		_, err := Import(ctx, o.store, db, source, false)
		return &emptypb.Empty{}, err
	})
}

func (o *Operations) progressOf(op *operation) Progress {
	return func(_ string, entities, bytes, totalBytes int64) {
		o.mu.Lock()
		defer o.mu.Unlock()
		op.entities.WorkCompleted, op.bytes.WorkCompleted, op.bytes.WorkEstimated = entities, bytes, max(totalBytes, 0)
		if op.common.State == adminpb.CommonMetadata_INITIALIZING {
			op.common.State = adminpb.CommonMetadata_PROCESSING
		}
	}
}

// withCode keeps a store's code, and gives one to a fault of the files.
func withCode(err error) *status.Status {
	s, hasCode := status.FromError(err)
	switch {
	case hasCode:
		return s
	case errors.Is(err, context.Canceled):
		return status.FromContextError(err)
	case errors.Is(err, fs.ErrNotExist):
		return status.New(codes.NotFound, err.Error())
	case errors.Is(err, fs.ErrExist):
		return status.New(codes.AlreadyExists, err.Error())
	}
	return status.New(codes.FailedPrecondition, err.Error())
}

func (op *operation) finished() bool { return op.common.EndTime != nil }

func (o *Operations) start(db datastore.Database, op *operation, work func(context.Context) (proto.Message, error)) (*longrunningpb.Operation, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch unfinished := slices.DeleteFunc(slices.Clone(o.all), (*operation).finished); {
	case o.closed:
		return nil, status.Error(codes.Unavailable, "the server is stopping")
	case len(unfinished) >= maxUnfinished:
		return nil, status.Errorf(codes.ResourceExhausted, "%d imports and exports are unfinished, which is the limit", maxUnfinished)
	case len(o.all) >= maxOperations:
		oldest := slices.IndexFunc(o.all, (*operation).finished)
		o.all = slices.Delete(o.all, oldest, oldest+1)
	}
	ctx, cancel := context.WithCancel(context.Background())
	op.name = db.ResourceName() + OperationMark + time.Now().UTC().Format("20060102T150405.000000-") + rand.Text()[:8]
	op.database, op.cancel, o.all = db, cancel, append(o.all, op)
	o.workers.Go(func() {
		var response proto.Message
		err := o.running.Acquire(ctx, 1)
		if err == nil {
			response, err = work(ctx)
			o.running.Release(1)
		}
		o.finish(op, response, err)
	})
	return op.message()
}

func (o *Operations) finish(op *operation, response proto.Message, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	op.response, op.err, op.common.EndTime = response, err, timestamppb.Now()
	switch withCode(err).Code() {
	case codes.OK:
		op.common.State = adminpb.CommonMetadata_SUCCESSFUL
		op.entities.WorkEstimated, op.bytes.WorkEstimated = op.entities.WorkCompleted, op.bytes.WorkCompleted
	case codes.Canceled:
		op.common.State = adminpb.CommonMetadata_CANCELLED
	default:
		op.common.State = adminpb.CommonMetadata_FAILED
	}
	op.cancel()
	close(op.done)
}

func (op *operation) message() (*longrunningpb.Operation, error) {
	metadata, err := anypb.New(op.metadata)
	message := &longrunningpb.Operation{Name: op.name, Metadata: metadata, Done: op.finished()}
	if op.err != nil {
		message.Result = &longrunningpb.Operation_Error{Error: withCode(op.err).Proto()}
	} else if message.Done {
		response, responseErr := anypb.New(op.response)
		message.Result, err = &longrunningpb.Operation_Response{Response: response}, cmp.Or(err, responseErr)
	}
	return message, err
}

// with runs use on the named operation, under the lock.
func (o *Operations) with(name string, use func(*operation) error) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	at := slices.IndexFunc(o.all, func(op *operation) bool { return op.name == name })
	if at < 0 {
		return refuse.NotFound("operation %.300q does not exist, or ran before the server last started", name)
	}
	return use(o.all[at])
}

// Get returns an operation as it stands.
func (o *Operations) Get(name string) (message *longrunningpb.Operation, err error) {
	err = o.with(name, func(op *operation) (err error) {
		message, err = op.message()
		return err
	})
	return message, err
}

// Wait is Get once the operation or ctx has ended.
func (o *Operations) Wait(ctx context.Context, name string) (*longrunningpb.Operation, error) {
	var done chan struct{}
	if err := o.with(name, func(op *operation) error { done = op.done; return nil }); err != nil {
		return nil, err
	}
	select {
	case <-done:
	case <-ctx.Done():
	}
	return o.Get(name)
}

// Cancel asks an operation to stop. What an import has written stays.
func (o *Operations) Cancel(name string) error {
	return o.with(name, func(op *operation) error {
		if op.cancel(); !op.finished() {
			op.common.State = adminpb.CommonMetadata_CANCELLING
		}
		return nil
	})
}

// Delete forgets a finished operation.
func (o *Operations) Delete(name string) error {
	return o.with(name, func(op *operation) error {
		if !op.finished() {
			return refuse.Precondition("operation %s is not done: cancel it first", name)
		}
		o.all = slices.DeleteFunc(o.all, func(other *operation) bool { return other == op })
		return nil
	})
}

// List returns the operations of projects/P or projects/P/databases/D, by name, which is oldest first.
func (o *Operations) List(owner string) (messages []*longrunningpb.Operation, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, op := range o.all {
		if strings.HasPrefix(op.name, owner+OperationMark) {
			message, err := op.message()
			if err != nil {
				return nil, err
			}
			messages = append(messages, message)
		}
	}
	slices.SortFunc(messages, func(a, b *longrunningpb.Operation) int { return strings.Compare(a.Name, b.Name) })
	return messages, nil
}
