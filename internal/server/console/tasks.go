package console

import (
	"net/http"

	"github.com/stele/stele/internal/server/taskview"
	"github.com/stele/stele/internal/tasks/cron"
	"github.com/stele/stele/internal/tasks/worker"
)

const shownTasks = 100

func (c Config) queues(r *http.Request) ([]taskview.Queue, error) {
	return taskview.Queues(r.Context(), c.Tasks, projectOf(r))
}

func (c Config) tasks(r *http.Request) ([]taskview.Task, error) {
	return taskview.Tasks(r.Context(), c.Tasks, projectOf(r), r.URL.Query().Get("queue"), shownTasks)
}

func (c Config) schedules(r *http.Request) ([]cron.Status, error) {
	return c.Cron.Status(r.Context(), projectOf(r))
}

func (c Config) workers(*http.Request) ([]worker.Status, error) { return c.Workers.Status(), nil }
