// Package taskview describes queues and tasks for the console and `stele tasks`.
package taskview

import (
	"context"
	"path"
	"strconv"
	"strings"
	"time"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"

	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/internal/tasks"
)

const maxTasks = 1000

// Queue is a queue at one moment.
type Queue struct {
	ID      string `json:"id"`
	Name    string `json:"name"`
	State   string `json:"state"`
	Waiting int64  `json:"waiting"`
	Running int64  `json:"running"`
	// OverdueSeconds is the longest that a task has been due without being sent.
	OverdueSeconds float64 `json:"overdueSeconds"`
	// LastMinute counts attempts. The other three count from when the server loaded the queue.
	LastMinute int64 `json:"lastMinute"`
	Succeeded  int64 `json:"succeeded"`
	Retried    int64 `json:"retried"`
	GivenUp    int64 `json:"givenUp"`
	// Rate is spelled as in queue.yaml.
	Rate          string `json:"rate"`
	MaxConcurrent int64  `json:"maxConcurrent"`
}

// Queues returns those of a project, in all locations.
func Queues(ctx context.Context, store *tasks.Store, project string) ([]Queue, error) {
	all, err := store.Stats(ctx, project)
	queues := make([]Queue, len(all))
	for i, s := range all {
		limits := s.Queue.RateLimits
		queues[i] = Queue{
			ID: s.ID, Name: s.Queue.Name, State: s.Queue.State.String(), Waiting: s.Waiting, Running: s.Running,
			LastMinute: s.LastMinute, Succeeded: s.Succeeded, Retried: s.Retried, GivenUp: s.GivenUp,
			Rate: spellRate(limits.GetMaxDispatchesPerSecond()), MaxConcurrent: int64(limits.GetMaxConcurrentDispatches()),
		}
		if !s.OldestDue.IsZero() {
			queues[i].OverdueSeconds = max(time.Since(s.OldestDue).Seconds(), 0)
		}
	}
	return queues, err
}

// spellRate takes the shortest unit that has a whole task.
func spellRate(rate float64) string {
	unit := "s"
	for i, factor := range []float64{60, 60, 24} {
		if rate < 0.9999 {
			rate, unit = rate*factor, "mhd"[i:i+1]
		}
	}
	return strings.TrimSuffix(strings.TrimRight(strconv.FormatFloat(rate, 'f', 3, 64), "0"), ".") + "/" + unit
}

// Task is one that has not ended. Its headers and body are left out.
type Task struct {
	ID     string `json:"id"`
	Method string `json:"method"`
	// Target is a URL, or a path with the worker service that the task names.
	Target   string    `json:"target"`
	Due      time.Time `json:"due"`
	Attempts int       `json:"attempts"`
	Failure  string    `json:"failure"`
}

// Tasks returns the first, by id, of the queue with a full name, which must be the project's.
func Tasks(ctx context.Context, store *tasks.Store, project, queue string, limit int) ([]Task, error) {
	if parts := strings.Split(queue, "/"); len(parts) < 2 || parts[1] != project {
		return nil, refuse.Invalid("%.200q is not a queue of project %.200q", queue, project)
	}
	if limit < 1 || limit > maxTasks {
		return nil, refuse.Invalid("a list has 1 to %d tasks, not %d", maxTasks, limit)
	}
	listed, err := store.ListTasks(ctx, &pb.ListTasksRequest{Parent: queue, PageSize: int32(limit)})
	list := make([]Task, len(listed.GetTasks()))
	for i, task := range listed.GetTasks() {
		list[i] = Task{
			ID: path.Base(task.Name), Due: task.ScheduleTime.AsTime(), Attempts: int(task.DispatchCount), Failure: task.LastAttempt.GetResponseStatus().GetMessage(),
			Method: task.GetHttpRequest().GetHttpMethod().String(), Target: task.GetHttpRequest().GetUrl(),
		}
		if r := task.GetAppEngineHttpRequest(); r != nil {
			list[i].Method, list[i].Target = r.HttpMethod.String(), r.RelativeUri
			if service := r.AppEngineRouting.GetService(); service != "" {
				list[i].Target += " (" + service + ")"
			}
		}
	}
	return list, err
}
