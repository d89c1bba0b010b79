package console_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"github.com/chromedp/chromedp"

	"github.com/stele/stele"
	"github.com/stele/stele/internal/tasks"
	"github.com/stele/stele/internal/tasks/cron"
)

const (
	shopQueues = "projects/shop/locations/local/queues/"

	queueFile = `queue:
- {name: mail, rate: 30/m, retry_parameters: {min_backoff_seconds: 600}}
- {name: thumbnails, rate: 500/s, max_concurrent_requests: 20}
- {name: reports, rate: 0}
`
	cronFile = `cron:
- {url: /summary, description: "` + image + `", schedule: every 12 hours}
- {url: /fail, description: Monday's mail, schedule: "1st,third monday of sep,oct 17:00", timezone: Australia/NSW}
- {url: /leap, schedule: 29 of feb 12:00, target: backend}
`
)

func writeFile(t *testing.T, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func (s server) enqueue(queue, path string, count int) {
	s.t.Helper()
	for range count {
		_, err := s.Tasks().CreateTask(s.t.Context(), message[pb.CreateTaskRequest](s.t,
			`{"parent": %q, "task": {"appEngineHttpRequest": {"relativeUri": %q}}}`, shopQueues+queue, path))
		must(s.t, err)
	}
}

func TestQueuesSchedulesAndInstances(t *testing.T) {
	handler := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if time.Sleep(2 * time.Millisecond); strings.HasPrefix(r.URL.Path, "/fail") {
			w.WriteHeader(http.StatusTeapot)
		}
	}))
	t.Cleanup(handler.Close)
	crowded := stele.AutomaticScaling()
	crowded.MinPending = crowded.MaxPending
	opts := stele.Options{
		QueueFile: writeFile(t, "queue.yaml", queueFile), CronFile: writeFile(t, "cron.yaml", cronFile),
		Services: []stele.Service{
			{Name: "default", URL: handler.URL, Scaling: crowded},
			{Name: "backend", Command: []string{"/bin/sh", "-c", "exit 3"}, Scaling: stele.ManualScaling(1)},
		},
	}
	s := serve(t, opts)
	s.enqueue("thumbnails", "/resize", 40)
	s.enqueue("mail", "/fail?to="+script, 1)
	s.enqueue("reports", "/"+strings.Repeat("long", 50), 101)
	b := openTab(t, s.origin)
	b.click("Queues")
	b.see("thumbnails", "30/m", "Paused", "1 retried, 0 given up")
	b.until(`[...document.querySelectorAll('.figures dd:not(.note)')].map(dd => dd.textContent).join() === '102,0,41,40'`)
	b.photograph("queues")
	evaluate[bool](b, `!(window.link = document.querySelector('tbody a')).focus()`)
	b.until(`!link.isConnected && document.activeElement.href === link.href`)
	b.click("mail")
	b.see("POST /fail?to="+script, "418", "1 task")
	b.photograph("queue")
	_, err := s.Tasks().PurgeQueue(t.Context(), &pb.PurgeQueueRequest{Name: shopQueues + "mail"})
	must(t, err)
	b.see("0 tasks")

	b.click("Schedules")
	b.see(image, "every 12 hours", "Australia/NSW", "-02-29 12:00:00 UTC", "not run yet")
	jobs, err := cron.Read(opts.CronFile, []string{"default", "backend"})
	must(t, err)
	for _, job := range jobs {
		_, err = s.Tasks().StartRun(t.Context(), tasks.Run{Project: stele.DefaultCronProject, Schedule: job.ID, At: time.Now(), Task: message[pb.Task](t,
			`{"appEngineHttpRequest": {"relativeUri": %q, "appEngineRouting": {"service": %q}}}`, job.URL, job.Target)})
		must(t, err)
	}
	b.see("Succeeded", "Failed with 418", "Unfinished")
	b.photograph("schedules")

	b.click("Instances")
	b.see("automatic scaling", "runs elsewhere", "43 in all", "Check the scaling", "An instance failed", "exit status 3", "Loading time")
	b.photograph("instances")

	b.do(chromedp.EmulateViewport(390, 800))
	for _, page := range [][]string{{"queues"}, {"queues", "project", "shop", "queue", shopQueues + "reports"}, {"schedules"}, {"instances"}} {
		b.visit(page[0], page[1:]...)
		if width := evaluate[int](b, `document.documentElement.scrollWidth`); width > 390 {
			t.Errorf("%s is %d pixels wide", page, width)
		}
	}
}
