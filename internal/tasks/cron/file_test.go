package cron

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stele/stele/internal/tasks/queuefile"
)

var services = queuefile.Services{"backend", "default"}

func readText(t *testing.T, text string, services queuefile.Services) ([]Job, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "cron.yaml")
	must(t, os.WriteFile(path, []byte(text), 0o644))
	return Read(path, services)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestSample(t *testing.T) {
	jobs, err := Read("testdata/cron.yaml", services)
	must(t, err)
	summary, mail := jobs[0], jobs[1]
	if summary.Description != "daily summary" || summary.URL != "/tasks/summary?full=1" || summary.Target != "default" || summary.retries.MaxAttempts != 1 {
		t.Errorf("got %+v", summary)
	}
	if mail.Target != "backend" || mail.retries.MaxAttempts != 6 || mail.retries.MinBackoff.AsDuration() != 2500*time.Millisecond || mail.retries.MaxDoublings != 5 {
		t.Errorf("got %+v", mail)
	}
	if next := mail.times.Next(time.Date(2024, 1, 2, 0, 0, 0, 0, time.UTC)); !next.Equal(time.Date(2024, 1, 7, 22, 0, 0, 0, time.UTC)) {
		t.Errorf("Monday morning in Sydney is %s", next.UTC())
	}
	// Stored records are found by this name.
	if want := "6562d337f1977d2d"; mail.ID != want {
		t.Errorf("the id is %s, want %s", mail.ID, want)
	}
}

func TestMistakesNameTheirLine(t *testing.T) {
	const plain = "cron:\n- url: /a\n  schedule: every 5 minutes\n"
	for text, want := range map[string]string{
		"# none":                                   `line 1: expected "cron:"`,
		plain + "  target:":                        `line 4: the target is the worker service ""`,
		"queue:":                                   `line 1: unknown key "queue"`,
		plain + "- url: /b":                        "line 4: the job has no schedule",
		plain + "- schedule: every day 00:00":      "line 4: the job has no url",
		plain + "- url: /b\n  schedule: daily":     `line 5: schedule is "daily": expected "every"`,
		plain + "- {url: b, schedule: x}":          `line 4: url is "b"`,
		plain + "- {url: 'http://a', schedule: x}": `line 4: url is "http://a"`,
		plain + "- {url: /a b, schedule: x}":       `line 4: url is "/a b"`,
		plain + "  timezone: Mars/Olympus":         `line 4: timezone is "Mars/Olympus"`,
		plain + "  timezone: Local":                `line 4: timezone is "Local"`,
		plain + "  target: other":                  `line 4: the target is the worker service "other"`,

		plain + "- url: /a\n  schedule: Every 5 mins":        "line 4: the job on line 2 has the same",
		plain + "  retry_parameters:\n    job_age_limit: 0s": `line 5: job_age_limit is "0s"`,
	} {
		if _, err := readText(t, text, services); err == nil || !strings.Contains(err.Error(), "cron.yaml: "+want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
	if _, err := readText(t, plain, nil); err == nil || !strings.Contains(err.Error(), `line 2: the target is the worker service "default", but the config file has none`) {
		t.Errorf("without services: %v", err)
	}
}
