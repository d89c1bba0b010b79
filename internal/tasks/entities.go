package tasks

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"time"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/stele/stele/datastore"
	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/internal/tasks/internal/rules"
)

// Stage implements datastore.Outbox.
func (s *Store) Stage(ctx context.Context, project string, entities []*datastorepb.Entity) (_ datastore.Staged, err error) {
	defer withCode(&err)
	inTask := func(err error, i int) error {
		return refuse.In(refuse.Coded(err), "%s entity %d of %d", datastore.TaskKind, i+1, len(entities))
	}
	drafts := make([]*draft, len(entities))
	for i, e := range entities {
		if drafts[i], err = s.draftEntity(ctx, project, e); err != nil {
			return nil, inTask(err, i)
		}
	}
	c := drafts[0].queue.project.newChange()
	for _, d := range drafts {
		c.claim(d.queue, d.id)
	}
	if err := c.lock(ctx); err != nil {
		return nil, err
	}
	for i, d := range drafts {
		if err := c.add(d); err != nil {
			c.unlock()
			return nil, inTask(err, i)
		}
	}
	return c, nil
}

func (s *Store) draftEntity(ctx context.Context, project string, e *datastorepb.Entity) (*draft, error) {
	var spec entitySpec
	for name, value := range e.Properties {
		if err := spec.set(name, value); err != nil {
			return nil, err
		}
	}
	name, nameErr := queueIn(project, spec.queue)
	id, idErr := taskID(e.Key)
	task, err := spec.task()
	if err = cmp.Or(nameErr, idErr, err); err != nil {
		return nil, err
	}
	q, err := s.queueToAddTo(ctx, name)
	if err != nil {
		return nil, err
	}
	return q.draft(id, task, "")
}

// taskID returns "" for an incomplete key.
func taskID(key *datastorepb.Key) (string, error) {
	if len(key.GetPath()) != 1 {
		return "", refuse.Invalid("a task's key cannot have a parent")
	}
	switch id := key.Path[0].IdType.(type) {
	case *datastorepb.Key_PathElement_Name:
		return id.Name, rules.CheckTaskID(id.Name)
	case *datastorepb.Key_PathElement_Id:
		return strconv.FormatInt(id.Id, 10), nil
	}
	return "", nil
}

// entitySpec is the properties of a task's entity. A null or a zero value is as if left out, since structs write those.
type entitySpec struct {
	queue, url, service, path, method string
	headers                           map[string]string
	body                              []byte
	pb.Task
}

func (e *entitySpec) set(name string, v *datastorepb.Value) error {
	var fits bool
	var want string
	switch text := e.text(name); {
	case text != nil:
		*text, fits, want = v.GetStringValue(), is[*datastorepb.Value_StringValue](v), "a string"
	case name == "body":
		if e.body, fits, want = v.GetBlobValue(), is[*datastorepb.Value_BlobValue](v), "a blob or a string"; is[*datastorepb.Value_StringValue](v) {
			e.body, fits = []byte(v.GetStringValue()), true
		}
	case name == "headers":
		fits, want = e.setHeaders(v), `an entity of strings, or an array of strings like "Name: value"`
	case name == "schedule_time":
		e.ScheduleTime, fits, want = v.GetTimestampValue(), is[*datastorepb.Value_TimestampValue](v), "a timestamp"
	case name == "dispatch_deadline":
		seconds := v.GetIntegerValue()
		e.DispatchDeadline = durationpb.New(time.Duration(seconds) * time.Second)
		fits, want = is[*datastorepb.Value_IntegerValue](v) && seconds == int64(int32(seconds)), "a whole number of seconds"
	default:
		return refuse.Invalid("a task has no property %.200q, only queue, url, service, path, method, headers, body, schedule_time and dispatch_deadline", name)
	}
	if !fits && !is[*datastorepb.Value_NullValue](v) {
		return refuse.Invalid("property %s must be %s", name, want)
	}
	return nil
}

func is[T any](v *datastorepb.Value) bool {
	_, ok := v.GetValueType().(T)
	return ok
}

func (e *entitySpec) text(name string) *string {
	switch name {
	case "queue":
		return &e.queue
	case "url":
		return &e.url
	case "service":
		return &e.service
	case "path":
		return &e.path
	case "method":
		return &e.method
	}
	return nil
}

func (e *entitySpec) setHeaders(v *datastorepb.Value) bool {
	e.headers = map[string]string{}
	for name, value := range v.GetEntityValue().GetProperties() {
		if e.headers[name] = value.GetStringValue(); !is[*datastorepb.Value_StringValue](value) {
			return false
		}
	}
	for _, line := range v.GetArrayValue().GetValues() {
		name, value, found := strings.Cut(line.GetStringValue(), ":")
		if !found {
			return false
		}
		if value = strings.TrimSpace(value); e.headers[name] != "" {
			value = e.headers[name] + ", " + value
		}
		e.headers[name] = value
	}
	return v.GetEntityValue() != nil || v.GetArrayValue() != nil
}

// queueIn reads an id or a full name.
func queueIn(project, queue string) (rules.Name, error) {
	if !strings.Contains(queue, "/") {
		id := cmp.Or(queue, defaultQueue)
		return rules.Name{Project: project, Queue: id}, rules.CheckQueueID(id)
	}
	name, err := parseOwnQueue(queue)
	if err == nil && name.Project != project {
		err = refuse.Invalid("queue %s is not in the commit's project %q", name, project)
	}
	return name, err
}

func (e *entitySpec) task() (*pb.Task, error) {
	number, isKnown := pb.HttpMethod_value[strings.ToUpper(cmp.Or(e.method, "POST"))]
	switch method := pb.HttpMethod(number); {
	case !isKnown:
		return nil, refuse.Invalid("method %.200q is unknown", e.method)
	case e.url != "" && e.service+e.path != "":
		return nil, refuse.Invalid("a task has a url, or a service and a path, but not both")
	case e.url != "":
		e.MessageType = &pb.Task_HttpRequest{HttpRequest: &pb.HttpRequest{Url: e.url, HttpMethod: method, Headers: e.headers, Body: e.body}}
	case e.path == "":
		return nil, refuse.Invalid("a task needs a url, or the path of a worker's handler")
	default:
		e.MessageType = &pb.Task_AppEngineHttpRequest{AppEngineHttpRequest: &pb.AppEngineHttpRequest{
			AppEngineRouting: &pb.AppEngineRouting{Service: e.service}, RelativeUri: e.path, HttpMethod: method, Headers: e.headers, Body: e.body,
		}}
	}
	return &e.Task, nil
}
