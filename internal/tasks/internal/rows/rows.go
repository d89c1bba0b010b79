// Package rows encodes the keys and values of a project's task table. docs/format-tasks.md describes them.
package rows

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"time"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"google.golang.org/protobuf/proto"

	"github.com/stele/stele/lsm"
)

// The first byte of a key says what the row is.
const (
	countRow     = 'c'
	dueRow       = 'd'
	nameRow      = 'n'
	operationRow = 'o'
	queueRow     = 'q'
	scheduleRow  = 's'
	taskRow      = 't'
)

// QueueNumber names a queue within its project. None is used twice.
type QueueNumber uint64

// Micros is a time, in microseconds since 1970.
type Micros int64

// At truncates t.
func At(t time.Time) Micros { return Micros(t.UnixMicro()) }

// Time is the inverse of At.
func (m Micros) Time() time.Time { return time.UnixMicro(int64(m)) }

func (n QueueNumber) prefix(row byte, room int) []byte {
	return binary.BigEndian.AppendUint64(append(make([]byte, 0, 9+room), row), uint64(n))
}

// QueueKey holds a Queue.
func (n QueueNumber) QueueKey() []byte { return n.prefix(queueRow, 0) }

// CountKey holds the number of the queue's tasks, as a Number that merges by addition.
func (n QueueNumber) CountKey() []byte { return n.prefix(countRow, 0) }

// TaskKey holds a Task. With the id "" it is the prefix of them all.
func (n QueueNumber) TaskKey(id string) []byte { return append(n.prefix(taskRow, len(id)), id...) }

// NameKey holds the time, as a Number, until which an id stays taken.
func (n QueueNumber) NameKey(id string) []byte { return append(n.prefix(nameRow, len(id)), id...) }

// Duty is a place in a queue's order of dispatch.
type Duty struct {
	Due Micros
	ID  string
}

// Before reports whether d comes first.
func (d Duty) Before(other Duty) bool {
	return d.Due < other.Due || d.Due == other.Due && d.ID < other.ID
}

// Next returns the first place after d.
func (d Duty) Next() Duty { return Duty{d.Due, d.ID + "\x00"} }

// DuePrefix begins each DueKey.
func (n QueueNumber) DuePrefix() []byte { return n.prefix(dueRow, 0) }

// DueKey holds nothing. Each task has one.
func (n QueueNumber) DueKey(d Duty) []byte {
	return append(binary.BigEndian.AppendUint64(n.prefix(dueRow, 8+len(d.ID)), uint64(d.Due)), d.ID...)
}

// ParseDueKey is the inverse of DueKey.
func ParseDueKey(key []byte) (Duty, error) {
	if len(key) <= 17 {
		return Duty{}, damaged("a due time")
	}
	return Duty{Micros(binary.BigEndian.Uint64(key[9:])), string(key[17:])}, nil
}

// QueuePrefix begins each QueueKey.
func QueuePrefix() []byte { return []byte{queueRow} }

// TaskPrefix begins each TaskKey, whose queue follows as a Number.
func TaskPrefix() []byte { return []byte{taskRow} }

// OperationKey holds the time, as a Number, until which it is kept, and then a finished operation.
func OperationKey(id string) []byte { return append([]byte{operationRow}, id...) }

// ScheduleKey holds a Run.
func ScheduleKey(schedule string) []byte { return append([]byte{scheduleRow}, schedule...) }

// Number encodes n in eight bytes.
func Number[N ~int64](n N) []byte { return binary.BigEndian.AppendUint64(nil, uint64(n)) }

// CutNumber reads the Number that begins a value.
func CutNumber[N ~int64 | ~uint64](value []byte) (n N, rest []byte, err error) {
	if len(value) < 8 {
		return 0, nil, damaged("a number")
	}
	return N(binary.BigEndian.Uint64(value)), value[8:], nil
}

// Behavior is that of the table's trees.
func Behavior() lsm.Behavior {
	return lsm.Behavior{
		Merge: func(dst, _, older, newer []byte) ([]byte, error) {
			a, _, err := CutNumber[int64](older)
			if err != nil {
				return nil, err
			}
			b, _, err := CutNumber[int64](newer)
			return binary.BigEndian.AppendUint64(dst, uint64(a+b)), err
		},
		Expiry: func(now time.Time) lsm.ExpiryFilter {
			return func(key []byte, value func() []byte) bool {
				if len(key) == 0 || key[0] != nameRow && key[0] != operationRow {
					return false
				}
				until, _, err := CutNumber[Micros](value())
				return err == nil && until <= At(now)
			}
		},
	}
}

// Queue is a stored queue.
type Queue struct {
	ID string
	// Location is empty for a queue that answers at all of them.
	Location string
	// Config has no name, and is never changed in place.
	Config *pb.Queue
	// Definition is what the queue file last said of the queue, if anything.
	Definition *pb.Queue
}

type storedQueue struct {
	ID         string `json:"id"`
	Location   string `json:"location,omitempty"`
	Config     []byte `json:"config"`
	Definition []byte `json:"definition,omitempty"`
}

// Encode returns the row's value.
func (q *Queue) Encode() (_ []byte, err error) {
	stored := storedQueue{ID: q.ID, Location: q.Location}
	if stored.Config, err = proto.Marshal(q.Config); err != nil {
		return nil, err
	}
	if stored.Definition, err = proto.Marshal(q.Definition); err != nil {
		return nil, err
	}
	return json.Marshal(stored)
}

// ParseQueue reads a row under QueuePrefix.
func ParseQueue(key, value []byte) (QueueNumber, *Queue, error) {
	var stored storedQueue
	q := &Queue{Config: new(pb.Queue)}
	if len(key) != 9 || json.Unmarshal(value, &stored) != nil || proto.Unmarshal(stored.Config, q.Config) != nil {
		return 0, nil, damaged("a queue")
	}
	if q.ID, q.Location = stored.ID, stored.Location; len(stored.Definition) > 0 {
		if q.Definition = new(pb.Queue); proto.Unmarshal(stored.Definition, q.Definition) != nil {
			return 0, nil, damaged("a queue's definition")
		}
	}
	return QueueNumber(binary.BigEndian.Uint64(key[1:])), q, nil
}

// Task is a stored task.
type Task struct {
	// Message has no name, schedule_time or view.
	Message *pb.Task
	Due     Micros
	// IsNamed says that its creator chose the id.
	IsNamed bool
	// Executions counts the responses other than 5xx. LastStatus is that of the last attempt, or 0 if it had none.
	Executions uint32
	LastStatus uint16
	// Schedule is the one that made the task, if any.
	Schedule string
}

const taskHeader = 8 + 1 + 4 + 2 + 2

// Encode returns the row's value.
func (t *Task) Encode() ([]byte, error) {
	value := make([]byte, taskHeader, taskHeader+len(t.Schedule)+proto.Size(t.Message))
	binary.BigEndian.PutUint64(value, uint64(t.Due))
	if t.IsNamed {
		value[8] = 1
	}
	binary.BigEndian.PutUint32(value[9:], t.Executions)
	binary.BigEndian.PutUint16(value[13:], t.LastStatus)
	binary.BigEndian.PutUint16(value[15:], uint16(len(t.Schedule)))
	return proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(append(value, t.Schedule...), t.Message)
}

// ParseTask keeps no part of value.
func ParseTask(value []byte) (*Task, error) {
	if len(value) < taskHeader {
		return nil, damaged("a task")
	}
	t := &Task{
		Message: new(pb.Task), Due: Micros(binary.BigEndian.Uint64(value)), IsNamed: value[8] != 0,
		Executions: binary.BigEndian.Uint32(value[9:]), LastStatus: binary.BigEndian.Uint16(value[13:]),
	}
	end := taskHeader + int(binary.BigEndian.Uint16(value[15:]))
	if end > len(value) || proto.Unmarshal(value[end:], t.Message) != nil {
		return nil, damaged("a task")
	}
	t.Schedule = string(value[taskHeader:end])
	return t, nil
}

// Run is the record of a schedule.
type Run struct {
	// At is the last time that fell due, whether or not it made a task.
	At Micros `json:"at"`
	// Task is the id of the last task until that has ended.
	Task string `json:"task,omitempty"`
	// Ended and Status are those of the last task that ended.
	Ended  Micros `json:"ended,omitempty"`
	Status int    `json:"status,omitempty"`
}

// Encode returns the row's value.
func (r Run) Encode() []byte {
	value, _ := json.Marshal(r) // numbers and a string cannot fail
	return value
}

// ParseRun is the inverse of Encode.
func ParseRun(value []byte) (r Run, err error) {
	if json.Unmarshal(value, &r) != nil {
		return Run{}, damaged("a schedule's last run")
	}
	return r, nil
}

func damaged(what string) error { return fmt.Errorf("%w: %s cannot be read", lsm.ErrCorrupt, what) }
