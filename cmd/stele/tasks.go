package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/stele/stele"
	"github.com/stele/stele/datastore"
	"github.com/stele/stele/internal/server/datatools"
	"github.com/stele/stele/internal/server/taskview"
	"github.com/stele/stele/internal/tasks/cron"
)

func newTasksCommand() *cobra.Command {
	return newGroup("tasks", "Look at task queues, and pause, resume or purge them",
		newTaskListCommand(), newPauseCommand(), newResumeCommand(), newPurgeCommand(), newSchedulesCommand())
}

// newTasksTool works on a project's queues, which lie with its default database.
func newTasksTool(use, short string, args cobra.PositionalArgs) databaseTool {
	t := databaseTool{tool: newTool(use, short), db: &datastore.Database{}}
	t.Args, t.data = args, addTarget(t.Command)
	t.Flags().StringVar(&t.db.Project, "project", "", "the `PROJECT`")
	cobra.CheckErr(t.MarkFlagRequired("project"))
	return t
}

func newTaskListCommand() *cobra.Command {
	t := newTasksTool("list --project P [QUEUE]", "List the queues, or the tasks of one", cobra.MaximumNArgs(1))
	limit := t.Flags().Int("limit", 100, "show at most `N` tasks")
	return t.connected(readOnly, func(conn *grpc.ClientConn, args []string) error {
		if len(args) == 0 {
			return callAndReport(t, conn, datatools.Queues, *t.db, writeQueues)
		}
		queues, err := t.findQueues(conn, args)
		if err != nil {
			return err
		}
		if len(queues) > 1 {
			return fmt.Errorf("several locations have the queue %q; give its full name, such as %s", args[0], queues[0].Name)
		}
		return callAndReport(t, conn, datatools.Tasks, datatools.TaskList{Database: *t.db, Queue: queues[0].Name, Limit: *limit}, writeTasks)
	})
}

func writeQueues(out io.Writer, queues []taskview.Queue) {
	rows := [][]string{{"QUEUE", "STATE", "WAITING", "RUNNING", "OVERDUE BY", "RATE", "AT A TIME"}}
	for _, q := range queues {
		overdue := "-"
		if q.OverdueSeconds > 0 {
			overdue = time.Duration(q.OverdueSeconds * float64(time.Second)).Round(100 * time.Millisecond).String()
		}
		rows = append(rows, []string{q.ID, q.State, humanize.Comma(q.Waiting), humanize.Comma(q.Running), overdue, q.Rate, humanize.Comma(q.MaxConcurrent)})
	}
	writeRows(out, rows)
}

func writeTasks(out io.Writer, tasks []taskview.Task) {
	rows := [][]string{{"TASK", "DUE", "ATTEMPTS", "REQUEST", "LAST FAILURE"}}
	for _, task := range tasks {
		rows = append(rows, []string{task.ID, describeTime(task.Due), strconv.Itoa(task.Attempts), task.Method + " " + task.Target, task.Failure})
	}
	writeRows(out, rows)
}

func describeTime(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.UTC().Format(time.RFC3339)
}

// findQueues returns those with the given ids or full names, or all if there are none.
func (t databaseTool) findQueues(conn *grpc.ClientConn, names []string) ([]taskview.Queue, error) {
	queues, err := datatools.Queues.Call(t.Context(), conn, *t.db, nil)
	if err != nil || len(names) == 0 {
		return queues, err
	}
	for _, name := range names {
		if !slices.ContainsFunc(queues, func(q taskview.Queue) bool { return q.ID == name || q.Name == name }) {
			return nil, fmt.Errorf("project %q has no queue %q", t.db.Project, name)
		}
	}
	return slices.DeleteFunc(queues, func(q taskview.Queue) bool { return !slices.Contains(names, q.ID) && !slices.Contains(names, q.Name) }), nil
}

// queueChange is a command that does the same to each of some queues.
type queueChange struct {
	databaseTool
	done    string
	confirm func([]taskview.Queue) error // may be nil
}

func newQueueChange(verb, done, short string) queueChange {
	return queueChange{databaseTool: newTasksTool(verb+" --project P QUEUE...", short, cobra.ArbitraryArgs), done: done}
}

func (c queueChange) applying(change func(client pb.CloudTasksClient, name string) (*pb.Queue, error)) *cobra.Command {
	all := c.Flags().Bool("all", false, "take every queue of the project")
	return c.connected(readWrite, func(conn *grpc.ClientConn, names []string) error {
		if *all == (len(names) > 0) {
			return errors.New("name some queues, or else give --all")
		}
		queues, err := c.findQueues(conn, names)
		if err == nil && c.confirm != nil {
			err = c.confirm(queues)
		}
		if err != nil {
			return err
		}
		changed := []string{}
		for _, queue := range queues {
			if _, failure := change(pb.NewCloudTasksClient(conn), queue.Name); failure != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", queue.ID, inWords(failure)))
			} else {
				changed = append(changed, queue.ID)
			}
		}
		return errors.Join(err, report(c.tool, map[string][]string{c.done: changed}, func(out io.Writer) {
			for _, id := range changed {
				fmt.Fprintf(out, "The queue %s is %s\n", id, c.done)
			}
		}))
	})
}

func newPauseCommand() *cobra.Command {
	c := newQueueChange("pause", "paused", "Stop delivering the tasks of some queues")
	return c.applying(func(client pb.CloudTasksClient, name string) (*pb.Queue, error) {
		return client.PauseQueue(c.Context(), &pb.PauseQueueRequest{Name: name})
	})
}

func newResumeCommand() *cobra.Command {
	c := newQueueChange("resume", "resumed", "Deliver the tasks of some queues again")
	return c.applying(func(client pb.CloudTasksClient, name string) (*pb.Queue, error) {
		return client.ResumeQueue(c.Context(), &pb.ResumeQueueRequest{Name: name})
	})
}

func newPurgeCommand() *cobra.Command {
	c := newQueueChange("purge", "purged", "Delete all the tasks of some queues")
	yes := c.Flags().Bool("yes", false, "do not ask")
	c.confirm = func(queues []taskview.Queue) error {
		for _, queue := range queues {
			fmt.Fprintf(c.ErrOrStderr(), "Tasks in %s: %s\n", queue.ID, humanize.Comma(queue.Waiting+queue.Running))
		}
		return c.confirmDeletion(*yes)
	}
	return c.applying(func(client pb.CloudTasksClient, name string) (*pb.Queue, error) {
		return client.PurgeQueue(c.Context(), &pb.PurgeQueueRequest{Name: name})
	})
}

func newSchedulesCommand() *cobra.Command {
	t := databaseTool{tool: newTool("schedules --addr HOST:PORT", "List the jobs of a server's cron file"), data: &target{}, db: &datastore.Database{}}
	t.data.addServerFlags(t.Command, "ask the server at `HOST:PORT`")
	cobra.CheckErr(t.MarkFlagRequired("addr"))
	t.Flags().StringVar(&t.db.Project, "project", stele.DefaultCronProject, "the `PROJECT` that the server has as --cron-project")
	return t.connected(readOnly, func(conn *grpc.ClientConn, _ []string) error {
		return callAndReport(t, conn, datatools.Schedules, *t.db, func(out io.Writer, jobs []cron.Status) {
			if len(jobs) == 0 {
				fmt.Fprintf(t.ErrOrStderr(), "The project %q has no jobs; see the server's --cron-file and --cron-project\n", t.db.Project)
			}
			rows := [][]string{{"URL", "SERVICE", "SCHEDULE", "ZONE", "LAST DUE", "LAST RUN", "NEXT"}}
			for _, job := range jobs {
				rows = append(rows, []string{job.URL, job.Target, job.Schedule, job.Timezone, describeTime(job.LastDue), describeRun(job), describeTime(job.Next)})
			}
			writeRows(out, rows)
		})
	})
}

func describeRun(job cron.Status) string {
	switch {
	case job.Running:
		return "unfinished"
	case job.Ended.IsZero():
		return "-"
	case job.HTTPStatus == 0:
		return "no answer"
	}
	return "HTTP " + strconv.Itoa(job.HTTPStatus)
}
