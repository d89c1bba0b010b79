package tasks

import (
	"cmp"
	"context"
	"strings"
	"time"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/internal/tasks/internal/rows"
	"github.com/stele/stele/internal/tasks/internal/rules"
)

const (
	maxBatchCreate = 100
	maxBatchDelete = 1000
	// operationLife is how long a batch can be asked for, or repeated under its request id.
	operationLife = time.Hour
	operations    = "/operations/"
)

// batch is one batch call. It is a single commit, which also stores the finished operation.
type batch struct {
	*change
	queue  *queue
	name   string
	key    []byte
	start  *timestamppb.Timestamp
	size   int
	failed map[int32]*statuspb.Status
}

func (q *queue) newBatch(parent rules.Name, verb, requestID string, size int) (*batch, error) {
	now := q.now()
	if requestID == "" {
		requestID = q.project.store.newID(now)
	} else if rules.CheckTaskID(requestID) != nil {
		return nil, refuse.Invalid("request_id %.200q must be at most 500 letters, digits and - _", requestID)
	}
	id := q.id + "." + verb + "." + requestID
	b := &batch{
		change: q.project.newChange(), queue: q, name: parent.WithQueue("").String() + operations + id,
		key: rows.OperationKey(parent.Location + "/" + id), start: timestamppb.New(now), size: size, failed: map[int32]*statuspb.Status{},
	}
	b.claimRow(b.key)
	return b, nil
}

func checkBatchSize(size, most int) error {
	if size == 0 || size > most {
		return refuse.Invalid("a batch needs 1 to %d tasks, and this has %d", most, size)
	}
	return nil
}

// try reports whether an item goes on.
func (b *batch) try(i int, err error) bool {
	if err != nil {
		b.failed[int32(i)] = status.Convert(refuse.Coded(err)).Proto()
	}
	return err == nil
}

// run returns the operation of an earlier call with the same request id, or else commits what fill adds.
func (b *batch) run(ctx context.Context, fill func() (metadata, response proto.Message)) (*longrunningpb.Operation, error) {
	if err := b.lock(ctx); err != nil {
		return nil, err
	}
	defer b.unlock()
	if earlier, err := b.project.operation(b.key); earlier != nil || err != nil {
		return earlier, err
	}
	metadata, response := fill()
	packedMetadata, metadataErr := anypb.New(metadata)
	packedResponse, responseErr := anypb.New(response)
	op := &longrunningpb.Operation{Name: b.name, Done: true, Metadata: packedMetadata, Result: &longrunningpb.Operation_Response{Response: packedResponse}}
	if len(b.failed) == b.size {
		failure := status.Newf(codes.Aborted, "no request succeeded; the metadata has each error, of which the first is: %s", b.failed[0].Message)
		op.Result = &longrunningpb.Operation_Error{Error: failure.Proto()}
	}
	value, err := proto.MarshalOptions{}.MarshalAppend(rows.Number(rows.At(b.queue.now().Add(operationLife))), op)
	if err = cmp.Or(metadataErr, responseErr, err, b.queue.checkOpen()); err != nil {
		return nil, err
	}
	b.set(b.key, value)
	if err := b.commit(ctx); err != nil {
		return nil, err
	}
	return op, nil
}

// operation returns nil if there is none.
func (p *project) operation(key []byte) (*longrunningpb.Operation, error) {
	until, value, err := getNumber[rows.Micros](p, key)
	if err != nil || until <= rows.At(p.store.opts.Clock()) {
		return nil, err
	}
	op := new(longrunningpb.Operation)
	return op, proto.Unmarshal(value, op)
}

// BatchCreateTasks creates those of the tasks that are valid, with one sync. Its operation is done.
func (s *Store) BatchCreateTasks(ctx context.Context, req *pb.BatchCreateTasksRequest) (_ *longrunningpb.Operation, err error) {
	defer withCode(&err)
	parent, err := parseOwnQueue(req.Parent)
	if err = cmp.Or(err, checkBatchSize(len(req.Requests), maxBatchCreate)); err != nil {
		return nil, err
	}
	q, err := s.queueToAddTo(ctx, parent)
	if err != nil {
		return nil, err
	}
	b, err := q.newBatch(parent, "create", req.RequestId, len(req.Requests))
	if err != nil {
		return nil, err
	}
	drafts := make([]*draft, b.size)
	for i, item := range req.Requests {
		if item.Parent != "" && item.Parent != req.Parent {
			return nil, refuse.Invalid("request %d is for %.200q, not for the batch's queue", i, item.Parent)
		}
		if d, err := q.draftRequest(parent, item); b.try(i, err) {
			drafts[i] = d
			b.claim(q, d.id)
		}
	}
	return b.run(ctx, func() (proto.Message, proto.Message) {
		response := &pb.BatchCreateTasksResponse{}
		for i, d := range drafts {
			if d != nil && b.try(i, b.add(d)) {
				response.Tasks = append(response.Tasks, present(parent.WithTask(d.id), d.task, req.Requests[i].ResponseView))
			}
		}
		state := pb.BatchCreateTasksMetadata_PARTIALLY_SUCCEEDED
		switch len(b.failed) {
		case 0:
			state = pb.BatchCreateTasksMetadata_SUCCEEDED
		case b.size:
			state = pb.BatchCreateTasksMetadata_FAILED
		}
		return &pb.BatchCreateTasksMetadata{StartTime: b.start, EndTime: timestamppb.New(q.now()), State: state, FailedRequests: b.failed}, response
	})
}

// BatchDeleteTasks deletes those of the tasks that exist, with one sync. Its operation is done.
func (s *Store) BatchDeleteTasks(ctx context.Context, req *pb.BatchDeleteTasksRequest) (_ *longrunningpb.Operation, err error) {
	defer withCode(&err)
	parent, err := rules.ParseName(req.Parent, rules.Queue)
	if err = cmp.Or(err, checkBatchSize(len(req.Names), maxBatchDelete)); err != nil {
		return nil, err
	}
	q, err := s.storedQueue(ctx, parent)
	if err != nil {
		return nil, err
	}
	b, err := q.newBatch(parent, "delete", req.RequestId, len(req.Names))
	if err != nil {
		return nil, err
	}
	names := make([]rules.Name, b.size)
	for i, text := range req.Names {
		if name, err := parseTaskIn(parent, text); b.try(i, err) {
			names[i] = name
			b.claim(q, name.Task)
		}
	}
	return b.run(ctx, func() (proto.Message, proto.Message) {
		for i, name := range names {
			if includes(b.removed, q, name.Task) {
				b.try(i, refuse.NotFound("the batch names task %s twice", name))
			} else if name.Task != "" {
				b.try(i, b.delete(q, name))
			}
		}
		state := pb.BatchDeleteTasksMetadata_SUCCEEDED
		if len(b.failed) > 0 {
			state = pb.BatchDeleteTasksMetadata_PARTIALLY_SUCCEEDED
		}
		return &pb.BatchDeleteTasksMetadata{StartTime: b.start, EndTime: timestamppb.New(q.now()), State: state, FailedRequests: b.failed}, &emptypb.Empty{}
	})
}

// IsOperation reports whether a name is of the form that batches have.
func IsOperation(name string) bool {
	location, _, found := strings.Cut(name, operations)
	_, err := rules.ParseName(location, rules.Location)
	return found && err == nil
}

// GetOperation returns the result of a batch of the last hour.
func (s *Store) GetOperation(ctx context.Context, req *longrunningpb.GetOperationRequest) (_ *longrunningpb.Operation, err error) {
	defer withCode(&err)
	location, id, _ := strings.Cut(req.Name, operations)
	name, err := rules.ParseName(location, rules.Location)
	if err != nil {
		return nil, err
	}
	p, err := s.find(ctx, name.Project)
	if err != nil {
		return nil, err
	}
	op, err := p.operation(rows.OperationKey(name.Location + "/" + id))
	if op == nil && err == nil {
		err = refuse.NotFound("there is no operation %.800q", req.Name)
	}
	return op, err
}
