package tasks_test

import (
	"testing"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"google.golang.org/grpc/codes"

	"github.com/stele/stele/internal/tasks"
	"github.com/stele/stele/internal/tasks/worker"
)

func (w *world) serveOnly(projects ...string) {
	pool, err := worker.New([]worker.Config{{Name: "default", URL: w.url, Projects: projects}}, true, w.opts.Logger)
	w.check(err)
	w.t.Cleanup(pool.Close)
	pool.StartExternal()
	w.opts.Workers = pool
}

func TestProjectsCallOnlyWhatIsTheirs(t *testing.T) {
	w := newWorld(t, func(w *world) {
		w.serveOnly("p")
		w.allow("p=" + w.url)
	})
	const create = `parent: "projects/%s/locations/l/queues/default" task {%s}`
	fails(w, codes.FailedPrecondition, "gives it none", w.CreateTask, create, "other", `app_engine_http_request {}`)
	fails(w, codes.PermissionDenied, "--allow-task-target", w.CreateTask, create, "other", `http_request {url: "$URL"}`)
	fails(w, codes.FailedPrecondition, "gives it none", w.datastore.Commit, `project_id: "other" single_use_transaction {} %s`, taskEntity("", "path=/"))
	w.none()

	// A job needs no entry, which gives the other tasks of its project no right.
	_, err := w.StartRun(t.Context(), tasks.Run{Project: "other", Schedule: "s", At: w.now(), Task: parse[pb.Task](w, `app_engine_http_request {}`)})
	w.check(err)
	w.one().has(t, "X-Stele-Project: other", "X-Appengine-Cron: true")

	w.createQueue("")
	call(w, w.PauseQueue, `name: "$Q"`)
	w.add("", "")
	call(w, w.CreateTask, toWorker)
	w.serveOnly("other")
	w.allow("other=" + w.url)
	w.restart()
	call(w, w.ResumeQueue, `name: "$Q"`)
	w.none()

	w.serveOnly("*")
	w.allow("*=" + w.url)
	w.restart()
	w.awaitCount(2)
	for _, d := range w.settle() {
		d.has(t, "X-Stele-Project: p", "X-Appengine-Cron")
	}
}
