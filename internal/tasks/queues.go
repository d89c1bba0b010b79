package tasks

import (
	"cmp"
	"context"
	"encoding/base64"
	"strings"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/internal/tasks/internal/rows"
	"github.com/stele/stele/internal/tasks/internal/rules"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/tablet/keyspace"
)

const (
	maxQueuesPage = 9800
	// MaxPageBytes ends a page of a list, which so stays below the 4 MiB that clients take by default.
	MaxPageBytes = 3 << 20
)

func errNoQueue(name rules.Name) error {
	if name.Location == "" {
		return refuse.NotFound("project %q has no queue %q", name.Project, name.Queue)
	}
	return refuse.NotFound("there is no queue %s", name.WithTask(""))
}

// findQueue returns one to read.
func (s *Store) findQueue(ctx context.Context, name rules.Name) (*queue, error) {
	p, err := s.find(ctx, name.Project)
	if err != nil {
		return nil, err
	}
	q, err := p.lookup(name)
	if q == nil && err == nil {
		err = errNoQueue(name)
	}
	return q, err
}

// storedQueue returns one to write.
func (s *Store) storedQueue(ctx context.Context, name rules.Name) (*queue, error) {
	q, err := s.findQueue(ctx, name)
	if err != nil || q.project.table != nil {
		return q, cmp.Or(err, s.checkWritable(ctx))
	}
	if _, err := s.findOrCreate(ctx, name.Project); err != nil {
		return nil, err
	}
	return s.findQueue(ctx, name)
}

// page is the place and size of a page of a list.
type page struct {
	list, after string
	room, bytes int
}

// parsePage takes only a token that the same list gave.
func parsePage(list, token string, size, most int32) (page, error) {
	text, err := base64.RawURLEncoding.DecodeString(token)
	after, isOurs := strings.CutPrefix(string(text), list+"\x00")
	switch {
	case size < 0:
		return page{}, refuse.Invalid("page_size %d is negative", size)
	case token != "" && (err != nil || !isOurs):
		return page{}, refuse.Invalid("page_token is not from a call with the same parent and filter")
	}
	return page{list: list, after: after, room: int(min(cmp.Or(size, most), most))}, nil
}

func (p *page) isFull() bool { return p.room == 0 || p.bytes >= MaxPageBytes }

func (p *page) add(id string, item proto.Message) {
	p.after, p.room, p.bytes = id, p.room-1, p.bytes+proto.Size(item)
}

func (p *page) nextToken() string {
	return base64.RawURLEncoding.EncodeToString([]byte(p.list + "\x00" + p.after))
}

// ListQueues lists a location's queues by id.
func (s *Store) ListQueues(ctx context.Context, req *pb.ListQueuesRequest) (_ *pb.ListQueuesResponse, err error) {
	defer withCode(&err)
	parent, nameErr := rules.ParseName(req.Parent, rules.Location)
	matches, filterErr := rules.Filter(req.Filter)
	page, pageErr := parsePage(req.Parent+"?"+req.Filter, req.PageToken, req.PageSize, maxQueuesPage)
	if err := cmp.Or(nameErr, filterErr, pageErr); err != nil {
		return nil, err
	}
	p, err := s.find(ctx, parent.Project)
	if err != nil {
		return nil, err
	}
	response := &pb.ListQueuesResponse{}
	for _, q := range p.allQueues() {
		if q.id <= page.after || q.id == rules.CronQueue || !q.answersAt(parent.Location) {
			continue
		}
		if described := q.describe(parent.Location); matches(described) {
			if page.isFull() {
				response.NextPageToken = page.nextToken()
				break
			}
			page.add(q.id, described)
			response.Queues = append(response.Queues, described)
		}
	}
	return response, nil
}

// GetQueue returns a queue's settings.
func (s *Store) GetQueue(ctx context.Context, req *pb.GetQueueRequest) (_ *pb.Queue, err error) {
	defer withCode(&err)
	name, err := rules.ParseName(req.Name, rules.Queue)
	if err != nil {
		return nil, err
	}
	q, err := s.findQueue(ctx, name)
	if err != nil {
		return nil, err
	}
	return q.describe(name.Location), nil
}

func parseOwnQueue(text string) (rules.Name, error) {
	name, err := rules.ParseName(text, rules.Queue)
	if err != nil {
		return name, err
	}
	return name, rules.CheckQueueID(name.Queue)
}

// CreateQueue makes a running queue.
func (s *Store) CreateQueue(ctx context.Context, req *pb.CreateQueueRequest) (_ *pb.Queue, err error) {
	defer withCode(&err)
	parent, parentErr := rules.ParseName(req.Parent, rules.Location)
	name, err := parseOwnQueue(req.Queue.GetName())
	if err = cmp.Or(parentErr, err); err != nil {
		return nil, err
	}
	if name.WithQueue("") != parent {
		return nil, refuse.Invalid("queue %s is not in %s", name, parent)
	}
	config, err := rules.NewQueue(req.Queue, s.opts.OmitTokens)
	if err != nil {
		return nil, err
	}
	q, err := s.putQueue(ctx, name, func(old *pb.Queue) (*pb.Queue, error) {
		if old != nil {
			return nil, refuse.Exists("queue %s exists", name)
		}
		return config, nil
	})
	if err != nil {
		return nil, err
	}
	return q.describe(name.Location), nil
}

// UpdateQueue changes a queue's settings, and makes the queue if there is none.
func (s *Store) UpdateQueue(ctx context.Context, req *pb.UpdateQueueRequest) (_ *pb.Queue, err error) {
	defer withCode(&err)
	name, err := parseOwnQueue(req.Queue.GetName())
	if err != nil {
		return nil, err
	}
	q, err := s.putQueue(ctx, name, func(old *pb.Queue) (*pb.Queue, error) {
		config, err := rules.Masked(cmp.Or(old, &pb.Queue{}), req.Queue, req.UpdateMask)
		if err == nil {
			config, err = rules.NewQueue(config, s.opts.OmitTokens)
		}
		if err == nil && old != nil {
			config.State, config.PurgeTime = old.State, old.PurgeTime
		}
		return config, err
	})
	if err != nil {
		return nil, err
	}
	return q.describe(name.Location), nil
}

// putQueue stores what edit makes of a queue's settings, which are nil if there is no such queue.
func (s *Store) putQueue(ctx context.Context, name rules.Name, edit func(old *pb.Queue) (*pb.Queue, error)) (q *queue, err error) {
	p, err := s.findOrCreate(ctx, name.Project)
	if err != nil {
		return nil, err
	}
	err = p.administer(func() error {
		if q, err = p.lookup(name); err != nil {
			return err
		}
		record := rows.Queue{ID: strings.Clone(name.Queue), Location: strings.Clone(name.Location)}
		if q != nil {
			record = *q.record.Load()
		}
		old := record.Config
		if record.Config, err = edit(old); err != nil || record.Config == old {
			return err
		}
		if q != nil {
			return q.replace(ctx, record, nil)
		}
		records := queueRecords{}
		number := records.add(&record)
		if err = p.save(ctx, records, nil); err == nil {
			q = p.install(number, &record, 0)
		}
		return err
	})
	return q, err
}

// replace needs project.admin held.
func (q *queue) replace(ctx context.Context, record rows.Queue, also func(*keyspace.Batch)) error {
	err := q.project.save(ctx, queueRecords{q.number: &record}, also)
	if err == nil {
		q.configure(&record)
	}
	return err
}

// administerQueue runs do on a queue that exists, with a copy of its record, and returns the queue as it is then.
func (s *Store) administerQueue(ctx context.Context, text string, do func(*queue, rows.Queue) error) (_ *pb.Queue, err error) {
	defer withCode(&err)
	name, err := rules.ParseName(text, rules.Queue)
	if err != nil {
		return nil, err
	}
	q, err := s.storedQueue(ctx, name)
	if err != nil {
		return nil, err
	}
	if err := q.administer(do); err != nil {
		return nil, err
	}
	return q.describe(name.Location), nil
}

func (q *queue) administer(do func(*queue, rows.Queue) error) error {
	return q.project.administer(func() error {
		if err := q.checkOpen(); err != nil {
			return err
		}
		record := *q.record.Load()
		record.Config = proto.CloneOf(record.Config)
		return do(q, record)
	})
}

// PauseQueue stops dispatch. Requests that have been sent go on, and tasks can still be added.
func (s *Store) PauseQueue(ctx context.Context, req *pb.PauseQueueRequest) (*pb.Queue, error) {
	return s.setState(ctx, req.Name, pb.Queue_PAUSED)
}

// ResumeQueue starts a paused or disabled queue.
func (s *Store) ResumeQueue(ctx context.Context, req *pb.ResumeQueueRequest) (*pb.Queue, error) {
	return s.setState(ctx, req.Name, pb.Queue_RUNNING)
}

func (s *Store) setState(ctx context.Context, name string, state pb.Queue_State) (*pb.Queue, error) {
	return s.administerQueue(ctx, name, func(q *queue, record rows.Queue) error {
		record.Config.State = state
		return q.replace(ctx, record, nil)
	})
}

// PurgeQueue deletes every task, in a time that does not depend on their number.
func (s *Store) PurgeQueue(ctx context.Context, req *pb.PurgeQueueRequest) (*pb.Queue, error) {
	return s.administerQueue(ctx, req.Name, func(q *queue, record rows.Queue) error {
		return q.purge(ctx, record, q.deleteTasks)
	})
}

func (q *queue) purge(ctx context.Context, record rows.Queue, deleteRows func(*keyspace.Batch)) error {
	return q.alone(ctx, func() error {
		record.Config.PurgeTime = timestampOf(rows.At(q.now()))
		err := q.replace(ctx, record, deleteRows)
		if err == nil {
			q.emptied()
		}
		return err
	})
}

func (q *queue) deleteTasks(b *keyspace.Batch) {
	q.deletePrefix(b, q.number.TaskKey(""))
	q.deletePrefix(b, q.number.DuePrefix())
	b.Delete(q.project.table, q.number.CountKey())
}

func (q *queue) deleteTasksAndNames(b *keyspace.Batch) {
	q.deleteTasks(b)
	q.deletePrefix(b, q.number.NameKey(""))
}

func (q *queue) deletePrefix(b *keyspace.Batch, prefix []byte) {
	b.DeleteRange(q.project.table, prefix, lsm.PrefixEnd(prefix))
}

// DeleteQueue deletes a queue with its tasks, and frees their names and its own at once.
func (s *Store) DeleteQueue(ctx context.Context, req *pb.DeleteQueueRequest) (*emptypb.Empty, error) {
	_, err := s.administerQueue(ctx, req.Name, func(q *queue, _ rows.Queue) error {
		if s.definitions[q.id] != nil {
			return refuse.Precondition("queue %q is in the queue file, which would bring it back: remove it there first, or purge it", q.id)
		}
		return q.alone(ctx, func() error {
			err := s.dir.Write(ctx, func(b *keyspace.Batch) {
				q.deleteTasksAndNames(b)
				b.Delete(q.project.table, q.number.QueueKey())
			})
			if err == nil {
				q.project.uninstall(q)
				q.end(refuse.NotFound("queue %q has been deleted", q.id))
				q.halt()
				q.emptied()
			}
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, nil
}

// Reset deletes every task and frees every task's name. The queues stay.
func (s *Store) Reset(ctx context.Context) (err error) {
	defer withCode(&err)
	for _, id := range s.Projects() {
		p, err := s.findOrCreate(ctx, id)
		if err != nil {
			return err
		}
		for _, q := range p.allQueues() {
			err := q.administer(func(q *queue, record rows.Queue) error { return q.purge(ctx, record, q.deleteTasksAndNames) })
			if err != nil && q.checkOpen() == nil {
				return err
			}
		}
	}
	return nil
}
