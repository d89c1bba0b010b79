// Package rules holds what the Cloud Tasks API says of names, queues, tasks and
// retries: limits, defaults and formulas, as pure functions.
package rules

import (
	"strings"

	"github.com/stele/stele/internal/refuse"
)

// CronQueue takes the tasks of schedules. No other id has an underscore.
const CronQueue = "__cron"

// Name is that of a location, a queue or a task.
type Name struct{ Project, Location, Queue, Task string }

// Level is how many parts a Name has.
type Level int

const (
	Location Level = iota + 2
	Queue
	Task
)

type part struct {
	collection, what, also string
	most                   int
}

var parts = [...]part{
	{"projects", "project", "-:._~", 100},
	{"locations", "location", "-", 100},
	{"queues", "queue", "-", 100},
	{"tasks", "task", "-_", 500},
}

func (p part) check(id string) error {
	isStray := func(c rune) bool {
		return (c|0x20 < 'a' || c|0x20 > 'z') && (c < '0' || c > '9') && !strings.ContainsRune(p.also, c)
	}
	if id == "" || len(id) > p.most || strings.ContainsFunc(id, isStray) {
		return refuse.Invalid("%s id %.200q must be 1 to %d letters, digits and %s", p.what, id, p.most, strings.Join(strings.Split(p.also, ""), " "))
	}
	return nil
}

// CheckProject refuses an id that no project can have.
func CheckProject(id string) error { return parts[0].check(id) }

// CheckQueueID refuses an id that users cannot give to a queue.
func CheckQueueID(id string) error { return parts[2].check(id) }

// CheckTaskID refuses an id that no task can have.
func CheckTaskID(id string) error { return parts[3].check(id) }

// ParseName reads a resource name.
func ParseName(text string, level Level) (Name, error) {
	var ids [len(parts)]string
	rest, more := text, true
	for i, p := range parts[:level] {
		var collection string
		if collection, rest, _ = strings.Cut(rest, "/"); collection != p.collection {
			return Name{}, misnamed(text, level)
		}
		ids[i], rest, more = strings.Cut(rest, "/")
		if p.what == "queue" && ids[i] == CronQueue {
			continue
		}
		if err := p.check(ids[i]); err != nil {
			return Name{}, err
		}
	}
	if more {
		return Name{}, misnamed(text, level)
	}
	return Name{ids[0], ids[1], ids[2], ids[3]}, nil
}

func misnamed(text string, level Level) error {
	var form []string
	for _, p := range parts[:level] {
		form = append(form, p.collection, strings.ToUpper(p.what))
	}
	return refuse.Invalid("name %.200q is not of the form %s", text, strings.Join(form, "/"))
}

// WithQueue returns the name of a queue at n's location.
func (n Name) WithQueue(id string) Name { return Name{n.Project, n.Location, id, ""} }

// WithTask returns the name of a task in n's queue.
func (n Name) WithTask(id string) Name { return Name{n.Project, n.Location, n.Queue, id} }

func (n Name) String() string {
	switch {
	case n.Queue == "":
		return "projects/" + n.Project + "/locations/" + n.Location
	case n.Task == "":
		return "projects/" + n.Project + "/locations/" + n.Location + "/queues/" + n.Queue
	}
	return "projects/" + n.Project + "/locations/" + n.Location + "/queues/" + n.Queue + "/tasks/" + n.Task
}
