package queuefile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/stele/stele/internal/tasks/internal/rules"
)

var services = Services{"backend", "default"}

func readText(t *testing.T, text string) ([]*pb.Queue, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "queue.yaml")
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return Read(path, services)
}

func expect(t *testing.T, got proto.Message, text string) {
	t.Helper()
	want := got.ProtoReflect().New().Interface()
	if err := prototext.Unmarshal([]byte(text), want); err != nil || !proto.Equal(got, want) {
		t.Errorf("got %v, want %s (%v)", got, text, err)
	}
}

// inEffect returns a queue with the defaults that the store gives it.
func inEffect(t *testing.T, definition *pb.Queue) *pb.Queue {
	t.Helper()
	q, err := rules.Define(definition)
	if err != nil {
		t.Fatal(err)
	}
	q.Name = definition.Name
	return q
}

const backoff = " min_backoff {nanos: 100000000} max_backoff {seconds: 3600} max_doublings: 16"

func TestSample(t *testing.T) {
	queues, err := Read("testdata/queue.yaml", services)
	if err != nil || len(queues) != 3 {
		t.Fatal(queues, err)
	}
	const defaults = " max_burst_size: 5 max_concurrent_dispatches: 1000} retry_config {max_attempts: -1" + backoff + "}"
	expect(t, inEffect(t, queues[0]), `name: "default" state: RUNNING rate_limits {max_dispatches_per_second: 5`+defaults)
	expect(t, inEffect(t, queues[1]), `name: "mail" state: RUNNING app_engine_routing_override {service: "backend"}
		rate_limits {max_dispatches_per_second: 0.5 max_burst_size: 10 max_concurrent_dispatches: 2}
		retry_config {max_attempts: 8 max_retry_duration {seconds: 129600} min_backoff {nanos: 250000000} max_backoff {seconds: 200} max_doublings: 0}`)
	expect(t, inEffect(t, queues[2]), `name: "reports" state: PAUSED rate_limits {max_dispatches_per_second: 500`+defaults)
}

const plain = "queue:\n- name: q\n  rate: 1/s\n"

func TestRates(t *testing.T) {
	for text, want := range map[string]float64{"500/s": 500, "2.5/S": 2.5, "90 / m": 1.5, "900/h": 0.25, "43200/d": 0.5, "0/s": 0} {
		queues, err := readText(t, strings.Replace(plain, "1/s", text, 1))
		if err != nil || queues[0].RateLimits.MaxDispatchesPerSecond != want || (queues[0].State == pb.Queue_PAUSED) != (want == 0) {
			t.Errorf("%s gives %v, %v", text, queues, err)
		}
	}
}

func TestRetriesThatAreLeftOut(t *testing.T) {
	for text, want := range map[string]string{
		"task_retry_limit: 0":       "max_attempts: 1" + backoff,
		"task_age_limit: 2m":        "max_attempts: 1 max_retry_duration {seconds: 120}" + backoff,
		"min_backoff_seconds: 7200": "max_attempts: -1 min_backoff {seconds: 7200} max_backoff {seconds: 7200} max_doublings: 16",
		"max_backoff_seconds: 0.01": "max_attempts: -1 min_backoff {nanos: 10000000} max_backoff {nanos: 10000000} max_doublings: 16",
	} {
		queues, err := readText(t, plain+"  retry_parameters:\n    "+text)
		if err != nil {
			t.Fatal(err)
		}
		expect(t, inEffect(t, queues[0]).RetryConfig, want)
	}
}

func TestMistakesNameTheirLine(t *testing.T) {
	const retries = plain + "  retry_parameters:\n    "
	for text, want := range map[string]string{
		"":                                     `line 1: expected "queue:"`,
		plain + "  target:":                    `line 4: the target is the worker service ""`,
		"cron:":                                `line 1: unknown key "cron"`,
		plain + "total_storage_limit: 1G":      "line 4: total_storage_limit is not supported",
		plain + "- name: p\n  mode: pull":      "line 5: mode: pull is not supported",
		plain + "  mode: shove":                `line 4: mode is "shove"`,
		plain + "  acl: [{user_email: a}]":     "line 4: acl is not supported",
		plain + "- rate: 1/s":                  "line 4: the queue has no name",
		plain + "-":                            "line 4: the queue has no name",
		plain + "- name: a_b":                  `line 4: name is "a_b"`,
		plain + "- name: p":                    `line 4: the queue "p" has no rate`,
		plain + "- name: p\n  rate: 5":         `line 5: rate is "5"`,
		plain + "- name: p\n  rate: 1,5/s":     `line 5: rate is "1,5/s"`,
		plain + "- name: p\n  rate: -1/s":      `line 5: rate is "-1/s"`,
		plain + "- name: q\n  rate: 5/m":       `line 4: the queue "q" is already defined on line 2`,
		plain + "  bucket_size: 0":             `line 4: bucket_size is "0"`,
		plain + "  max_concurrent_requests: x": `line 4: max_concurrent_requests is "x"`,
		plain + "  target: v2.backend":         `line 4: the target is the worker service "v2.backend", but the config file has only backend, default`,
		plain + "  task_retry_limit: 1":        `line 4: unknown key "task_retry_limit"`,
		retries + "job_retry_limit: 1":         `line 5: unknown key "job_retry_limit"`,
		retries + "task_retry_limit: -1":       `line 5: task_retry_limit is "-1"`,
		retries + "task_age_limit: 30":         `line 5: task_age_limit is "30"`,
		retries + "task_age_limit: 9999999d":   `line 5: task_age_limit is "9999999d"`,
		retries + "min_backoff_seconds: 1s":    `line 5: min_backoff_seconds is "1s"`,

		retries + "max_backoff_seconds: 1\n    min_backoff_seconds: 2": "line 6: min_backoff_seconds is above",
	} {
		if _, err := readText(t, text); err == nil || !strings.Contains(err.Error(), "queue.yaml: "+want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}
