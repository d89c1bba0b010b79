package main

import (
	"errors"

	"github.com/stele/stele/datastore/mapper"
	"github.com/stele/stele/internal/server/datatools"
)

// addHandoff gives a job the flags of map enqueue, and returns their check.
func addHandoff(t databaseTool, job *datatools.Job) (check func() error) {
	job.Handoff = &mapper.Handoff{}
	flags := t.Flags()
	flags.StringVar(&job.Handoff.Queue, "queue", "default", "add the tasks to this `QUEUE`")
	flags.StringVar(&job.Handoff.Path, "path", "", "send them to this `PATH` of a worker service")
	flags.StringVar(&job.Handoff.Service, "service", "", "the worker `SERVICE`, if not the default one")
	flags.StringVar(&job.Handoff.URL, "url", "", "send them to this `URL` instead, which the server must allow")
	flags.IntVar(&job.Handoff.Keys, "keys", mapper.DefaultTaskKeys, "put at most `N` keys in a task")
	flags.Int64Var(&job.Backlog, "backlog", 1000, "wait while the queue holds `N` tasks; 0 is no limit")
	t.MarkFlagsOneRequired("path", "url")
	return func() error {
		switch {
		case t.data.addr == "":
			return errors.New("map enqueue needs --addr: only a server has the workers and knows the allowed targets")
		case job.Handoff.Keys < 1 || job.Backlog < 0:
			return errors.New("--keys must be above zero, and --backlog cannot be below it")
		}
		return nil
	}
}
