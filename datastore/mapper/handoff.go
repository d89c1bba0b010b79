package mapper

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/stele/stele/datastore"
	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/internal/refuse"
)

const (
	// DefaultTaskKeys is that of Handoff.Keys.
	DefaultTaskKeys = 50
	// taskKeyBytes leaves room for the rest of a task within Cloud Tasks' 100 KB.
	taskKeyBytes = 64 << 10
)

// Handoff has a job put the keys that it selects into tasks, for workers to do the
// mapping. The tasks commit with the shard's cursor, so each key is in exactly one.
type Handoff struct {
	// Queue is the id of a queue of the job's project.
	Queue string
	// A task is a POST to either URL, or Path of the worker Service.
	URL, Service, Path string
	// Keys is the most in one task.
	Keys int
}

// taskBody is what a worker receives.
type taskBody struct {
	Job       string `json:"job"`
	Project   string `json:"project"`
	Namespace string `json:"namespace"`
	Kind      string `json:"kind"`
	// Batch is unique in the job, and the same for each attempt.
	Batch string            `json:"batch"`
	Keys  []json.RawMessage `json:"keys"`
}

func (h *Handoff) check(db datastore.Database) error {
	switch {
	case h == nil:
	case db.ID != "":
		return refuse.Invalid("only a job in a project's default database can enqueue tasks")
	case h.Queue == "":
		return refuse.Invalid("a job that enqueues needs a queue")
	case (h.URL == "") == (h.Path == "") || h.URL != "" && h.Service != "":
		return refuse.Invalid("a job's tasks go either to a URL, or to a path of a worker service")
	case h.Keys < 0 || h.Keys > batchEntities:
		return refuse.Invalid("a task has 1 to %d keys, not %d", batchEntities, h.Keys)
	}
	return nil
}

func (h *Handoff) describe() string {
	if h == nil {
		return ""
	}
	return fmt.Sprintf(" through %s to %s%s%s", h.Queue, h.URL, h.Service, h.Path)
}

// handOff adds the tasks for a batch's selected keys to it.
func (s *shard) handOff(b *batch) error {
	spec := &s.job.spec
	body := taskBody{Job: spec.Name, Project: spec.Database.Project, Namespace: spec.Namespace, Kind: spec.Kind}
	for rest := b.selected; len(rest) > 0; {
		body.Batch, body.Keys = fmt.Sprintf("%d-%d", s.number, b.next.Enqueued), nil
		for size := 0; len(rest) > 0 && len(body.Keys) < cmp.Or(spec.Handoff.Keys, DefaultTaskKeys); rest = rest[1:] {
			key, err := encodeKey(rest[0])
			if err != nil {
				return err
			}
			if size += len(key) + 1; size > taskKeyBytes && len(body.Keys) > 0 {
				break
			}
			body.Keys = append(body.Keys, key)
		}
		encoded, err := json.Marshal(body)
		if err != nil {
			return err
		}
		b.Tasks = append(b.Tasks, s.job.task(encoded))
		b.next.Enqueued += int64(len(body.Keys))
	}
	return nil
}

// encodeKey returns the REST API's form, at the size that it has in a body.
func encodeKey(key *pb.Key) ([]byte, error) {
	text, err := protojson.Marshal(key)
	if err != nil {
		return nil, err
	}
	return json.Marshal(json.RawMessage(text))
}

func (j *Job) task(body []byte) *pb.Entity {
	h := j.spec.Handoff
	text := func(s string) *pb.Value {
		return &pb.Value{ValueType: &pb.Value_StringValue{StringValue: s}, ExcludeFromIndexes: true}
	}
	headers := &pb.Entity{Properties: entity.Properties{"Content-Type": text("application/json")}}
	properties := entity.Properties{
		"body":    {ValueType: &pb.Value_BlobValue{BlobValue: body}, ExcludeFromIndexes: true},
		"headers": {ValueType: &pb.Value_EntityValue{EntityValue: headers}, ExcludeFromIndexes: true},
	}
	for name, value := range map[string]string{"queue": h.Queue, "url": h.URL, "service": h.Service, "path": h.Path} {
		if value != "" {
			properties[name] = text(value)
		}
	}
	key := &pb.Key{PartitionId: j.home().Partition(""), Path: []*pb.Key_PathElement{{Kind: datastore.TaskKind}}}
	return &pb.Entity{Key: key, Properties: properties}
}

func (j *Job) throttle(ctx context.Context) error {
	if j.spec.Throttle == nil || j.spec.DryRun {
		return nil
	}
	return j.spec.Throttle(ctx)
}
