package main

import (
	"crypto/rand"
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/stele/stele/datastore/mapper"
	"github.com/stele/stele/datastore/results"
	"github.com/stele/stele/internal/server/datatools"
)

func newMapCommand() *cobra.Command {
	return newGroup("map", "Change or delete the entities of a live kind, each exactly once",
		newEditCommand(mapper.Rename, "KIND PROPERTY NEW_NAME", "Rename a property"),
		newEditCommand(mapper.Drop, "KIND PROPERTY", "Remove a property"),
		newEditCommand(mapper.Set, "KIND PROPERTY VALUE", "Set a property to a GQL value, such as 7 or \"'text'\""),
		newEditCommand(mapper.Unindex, "KIND PROPERTY", "Take a property out of the indexes"),
		newEditCommand(mapper.Delete, "GQL", "Delete the entities that a query selects"),
		newEditCommand(mapper.Enqueue, "KIND", "Put the keys into tasks, for your own workers to do the mapping"),
		newJobListCommand(), newJobForgetCommand())
}

func newEditCommand(verb mapper.Verb, arguments, short string) *cobra.Command {
	t := newDatabaseTool(string(verb)+" --project P "+arguments, short, len(strings.Fields(arguments)))
	job, flags := datatools.Job{Edit: mapper.Edit{Verb: verb}}, t.Flags()
	flags.StringVar(&job.Name, "job", "", "start or resume the job of this `NAME`; by default a new one")
	flags.StringVar(&job.Namespace, "namespace", "", "work in this `NAMESPACE` in place of the default one")
	flags.BoolVar(&job.DryRun, "dry-run", false, "change nothing, and say what would change")
	flags.Float64Var(&job.Rate, "rate", 0, "read at most `N` entities a second; 0 is no limit")
	flags.IntVar(&job.Shards, "shards", 8, "work on `N` parts of the kind at once")
	if verb != mapper.Delete {
		flags.StringVar(&job.Edit.Where, "where", "", "only the entities that meet this GQL `CONDITION`")
	}
	if verb == mapper.Rename {
		flags.BoolVar(&job.Edit.Overwrite, "overwrite", false, "replace a property that has the new name, where the job would stop")
	}
	if verb == mapper.Set {
		flags.BoolVar(&job.Edit.Unindexed, "unindexed", false, "keep the value out of the indexes")
	}
	checkFlags := func() error { return nil }
	if verb == mapper.Enqueue {
		checkFlags = addHandoff(t, &job)
	}
	t.RunE = func(_ *cobra.Command, args []string) error {
		if err := checkFlags(); err != nil {
			return err
		}
		switch verb {
		case mapper.Delete:
			job.Edit.Query = args[0]
		case mapper.Enqueue:
			job.Edit.Kind = args[0]
		default:
			job.Edit.Kind, job.Edit.Property, job.Edit.To = args[0], args[1], strings.Join(args[2:], "")
		}
		// An empty variable in a script must not select every entity.
		if flags.Changed("where") && job.Edit.Where == "" {
			return fmt.Errorf("--where is empty; leave it out to change every entity of kind %q", job.Edit.Kind)
		}
		if job.Database = *t.db; !flags.Changed("job") {
			job.Name = string(verb) + "-" + strings.ToLower(rand.Text()[:8])
		}
		return t.withConn(access(job.DryRun), args, func(conn *grpc.ClientConn, _ []string) error { return t.runJob(conn, job) })
	}
	return t.Command
}

func (t databaseTool) runJob(conn *grpc.ClientConn, job datatools.Job) error {
	var first *mapper.Progress
	result, err := datatools.Map.Call(t.Context(), conn, job, func(p mapper.Progress) {
		if first == nil {
			if first = &p; !job.DryRun {
				fmt.Fprintln(t.ErrOrStderr(), describeStart(p))
			}
		}
		t.showCount(string(job.Edit.Verb), p.Read, p.Estimated)
	})
	t.endCount()
	switch {
	case err != nil && first != nil && !job.DryRun:
		return fmt.Errorf("%w\nThe job is paused after at least %s; repeat the command with --job %q to resume", inWords(err), describeCounts(result.Counts), job.Name)
	case err != nil:
		return err
	}
	return report(t.tool, result, func(out io.Writer) {
		if !job.DryRun {
			fmt.Fprintf(out, "Job %q is done: %s\n", job.Name, describeCounts(result.Counts))
			return
		}
		left := mapper.Counts{Read: result.Read - first.Read, Updated: result.Updated - first.Updated, Deleted: result.Deleted - first.Deleted}
		left.Enqueued = result.Enqueued - first.Enqueued
		fmt.Fprintf(out, "Dry run, which changed nothing: %s\n", describeCounts(left))
		for _, key := range result.Examples {
			fmt.Fprintln(out, "  "+results.Printable(key))
		}
	})
}

func describeStart(p mapper.Progress) string {
	switch {
	case p.Done:
		return fmt.Sprintf("Job %q had finished already, and is not run again", p.Name)
	case p.Read > 0:
		return fmt.Sprintf("Resuming job %q after %s", p.Name, describeCounts(p.Counts))
	}
	return fmt.Sprintf("Starting job %q; if it is stopped, --job with that name resumes it", p.Name)
}

func describeCounts(c mapper.Counts) string {
	if c.Enqueued > 0 {
		return fmt.Sprintf("%s read, %s enqueued", humanize.Comma(c.Read), humanize.Comma(c.Enqueued))
	}
	return fmt.Sprintf("%s read, %s updated, %s deleted", humanize.Comma(c.Read), humanize.Comma(c.Updated), humanize.Comma(c.Deleted))
}

func newJobListCommand() *cobra.Command {
	t := newDatabaseTool("list --project P", "List the jobs", 0)
	return t.connected(readOnly, func(conn *grpc.ClientConn, _ []string) error {
		return callAndReport(t, conn, datatools.Jobs, *t.db, func(out io.Writer, jobs []mapper.Progress) {
			rows := [][]string{{"JOB", "STATE", "ENTITIES", "CHANGE"}}
			for _, job := range jobs {
				state := "done"
				if !job.Done {
					state = fmt.Sprintf("unfinished, %d%%", min(99, 100*job.Read/max(job.Estimated, 1)))
				}
				rows = append(rows, []string{job.Name, state, describeCounts(job.Counts), job.Definition})
			}
			writeRows(out, rows)
		})
	})
}

func newJobForgetCommand() *cobra.Command {
	t := newDatabaseTool("forget --project P JOB", "Remove the record of a job, which stops it and frees its name", 1)
	return t.connected(readWrite, func(conn *grpc.ClientConn, args []string) error {
		if _, err := datatools.ForgetJob.Call(t.Context(), conn, datatools.Job{Database: *t.db, Name: args[0]}, nil); err != nil {
			return err
		}
		return report(t.tool, map[string]string{"forgotten": args[0]}, func(out io.Writer) { fmt.Fprintf(out, "Forgot job %q\n", args[0]) })
	})
}
