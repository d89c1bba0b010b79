package tasks_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	"google.golang.org/grpc/codes"

	"github.com/stele/stele/internal/tasks/internal/rules"
)

const (
	defaultLimits = `rate_limits {max_dispatches_per_second: 500 max_burst_size: 100 max_concurrent_dispatches: 1000} `
	defaultRetry  = `retry_config {max_attempts: 100 min_backoff {nanos: 100000000} max_backoff {seconds: 3600} max_doublings: 16} `
)

func TestQueueDefaultsAndMasks(t *testing.T) {
	w := newWorld(t)
	expect(w, w.createQueue(`state: PAUSED rate_limits {max_burst_size: 7} purge_time {seconds: 5}`), `name: "$Q" state: RUNNING`+" %s", defaultLimits+defaultRetry)
	call(w, w.PauseQueue, `name: "$Q"`)
	const change = `queue {name: "$Q" state: RUNNING rate_limits {max_dispatches_per_second: 12 max_concurrent_dispatches: 3} retry_config {max_attempts: -1}}`
	expect(w, call(w, w.UpdateQueue, change+`update_mask {paths: ["rate_limits.max_dispatches_per_second", "state", "http_target.uri_override.port"]}`),
		`name: "$Q" state: PAUSED rate_limits {max_dispatches_per_second: 12 max_burst_size: 3 max_concurrent_dispatches: 1000} %s`, defaultRetry)
	if q := call(w, w.UpdateQueue, change); q.RetryConfig.MaxAttempts != -1 || q.RateLimits.MaxConcurrentDispatches != 3 {
		t.Errorf("an empty mask gave %v", q)
	}
	call(w, w.UpdateQueue, `queue {name: "$Q"} update_mask {paths: ["rate_limits", "retry_config.max_attempts"]}`)
	call(w, w.PurgeQueue, `name: "$Q"`)
	w.restart()
	expect(w, call(w, w.GetQueue, `name: "$Q"`), `name: "$Q" state: PAUSED purge_time %s %s`, w.in(0), defaultLimits+defaultRetry)
	expect(w, call(w, w.UpdateQueue, `queue {name: "$Q-new"}`), `name: "$Q-new" state: RUNNING %s`, defaultLimits+defaultRetry)
}

func TestQueuesAreListedByLocationFilterAndPage(t *testing.T) {
	w := newWorld(t)
	for _, name := range []string{"$L/queues/c", "$L/queues/a", "$L/queues/b", "$L/queues/d", "$L2/queues/a", "projects/o/locations/l/queues/e"} {
		call(w, w.UpdateQueue, `queue {name: %q}`, name)
	}
	call(w, w.PauseQueue, `name: "$L/queues/b"`)
	for filter, want := range map[string]string{"": "ab|cd", "state: PAUSED": "b", "state != paused": "ac|d", `name:"queues/d"`: "d"} {
		var pages []string
		for token := ""; token != "" || pages == nil; {
			page := call(w, w.ListQueues, `parent: "$L" filter: %q page_size: 2 page_token: %q`, filter, token)
			pages, token = append(pages, ""), page.NextPageToken
			for _, q := range page.Queues {
				pages[len(pages)-1] += strings.TrimPrefix(q.Name, location+"/queues/")
			}
			if token != "" {
				fails(w, codes.InvalidArgument, "page_token", w.ListQueues, `parent: "$L" filter: "name: x" page_token: %q`, token)
			}
		}
		if got := strings.Join(pages, "|"); got != want {
			t.Errorf("filter %q gave %s, want %s", filter, got, want)
		}
	}
	fails(w, codes.NotFound, "no queue", w.GetQueue, `name: "$L2/queues/b"`)
	fails(w, codes.InvalidArgument, "several locations", w.datastore.Commit, oneCommit, taskEntity("", "queue=a", "url=$URL"))
}

func TestTasksAreListedInPagesAndViews(t *testing.T) {
	w := newWorld(t)
	w.createQueue("")
	body := strings.Repeat("x", 90<<10)
	for i := range 50 {
		call(w, w.CreateTask, `parent: "$Q" task {name: "$Q/tasks/%02d" http_request {url: "$URL" body: %q} schedule_time %s}`, i, body, w.in(time.Hour))
	}
	for request, want := range map[string][]int{"": {50}, "page_size: 25": {25, 25}, "response_view: FULL": {35, 15}} {
		var sizes []int
		for token, n := "", 0; token != "" || sizes == nil; {
			page := call(w, w.ListTasks, `parent: "$Q" %s page_token: %q`, request, token)
			sizes, token = append(sizes, len(page.Tasks)), page.NextPageToken
			for _, task := range page.Tasks {
				if task.Name != fmt.Sprintf("%s/tasks/%02d", queue, n) || (len(task.GetHttpRequest().Body) > 0) != strings.Contains(request, "FULL") {
					t.Fatalf("%s: task %d is %.200v", request, n, task)
				}
				n++
			}
		}
		if !slices.Equal(sizes, want) {
			t.Errorf("%s gave pages of %v", request, sizes)
		}
	}
	const shown = `name: "$Q/tasks/t" http_request {url: "$URL/work" http_method: POST} view: BASIC dispatch_deadline {seconds: 600} schedule_time %s create_time %s`
	expect(w, w.add("t", `dispatch_count: 9 create_time {seconds: 1} schedule_time {seconds: 1}`), shown, w.in(0), w.in(0))
}

func TestBadRequestsAreRefused(t *testing.T) {
	w := newWorld(t, withWorkers)
	w.createQueue("")
	const invalid, http, appEngine = codes.InvalidArgument, `http_request {url: "$URL" `, `app_engine_http_request {`
	for _, c := range []struct {
		code       codes.Code
		says, task string
	}{
		{invalid, "needs an http_request", ``},
		{invalid, "http://", `http_request {url: "ftp://localhost"}`},
		{invalid, "2083", `http_request {url: "$URL/` + strings.Repeat("x", 2083) + `"}`},
		{invalid, "102400", http + `body: "` + strings.Repeat("x", 100<<10) + `"}`},
		{invalid, "headers have", http + `headers {key: "a" value: "` + strings.Repeat("x", 80<<10) + `"}}`},
		{invalid, "a body needs", http + `body: "x" http_method: GET}`},
		{invalid, "unknown", http + `http_method: 42}`},
		{invalid, "HTTP does not allow", http + `headers {key: "a" value: "b\r\nX-CloudTasks-QueueName: c"}}`},
		{invalid, "HTTP does not allow", http + `headers {key: "Host " value: "b"}}`},
		{invalid, "30 days", http + `} schedule_time ` + w.in(31*24*time.Hour)},
		{invalid, "valid time", http + `} schedule_time {nanos: -1}`},
		{invalid, "dispatch_deadline", http + `} dispatch_deadline {seconds: 14}`},
		{invalid, "dispatch_deadline", http + `} dispatch_deadline {seconds: 1801}`},
		{invalid, "max_attempts", http + `} retry_config {max_attempts: -2}`},
		{invalid, "task id", http + `} name: "$Q/tasks/a.b"`},
		{invalid, "task id", http + `} name: "$Q/tasks/` + strings.Repeat("x", 501) + `"`},
		{invalid, "is not in", http + `} name: "$Q2/tasks/a"`},
		{invalid, "of the form", http + `} name: "a"`},
		{codes.Unimplemented, "cannot sign", http + `oidc_token {}}`},
		{codes.Unimplemented, "cannot sign", http + `oauth_token {}}`},
		{codes.PermissionDenied, "--allow-task-target", `http_request {url: "https` + w.url[4:] + `"}`},
		{invalid, "relative_uri", appEngine + `relative_uri: "@localhost/"}`},
		{invalid, "relative_uri", appEngine + `relative_uri: "/a b"}`},
		{invalid, "POST or PUT", appEngine + `body: "x" http_method: PATCH}`},
		{codes.Unimplemented, "only a service", appEngine + `app_engine_routing {version: "1"}}`},
		{codes.FailedPrecondition, "absent", appEngine + `app_engine_routing {service: "absent"}}`},
	} {
		fails(w, c.code, c.says, w.CreateTask, `parent: "$Q" task {%s}`, c.task)
	}
	for says, settings := range map[string]string{
		"max_dispatches_per_second": `rate_limits {max_dispatches_per_second: -1}`,
		"max_concurrent_dispatches": `rate_limits {max_concurrent_dispatches: 5001}`,
		"above max_backoff":         `retry_config {min_backoff {seconds: 2} max_backoff {seconds: 1}}`,
		"max_retry_duration":        `retry_config {max_retry_duration {seconds: -1}}`,
		"max_doublings":             `retry_config {max_doublings: -1}`,
		"sampling_ratio":            `stackdriver_logging_config {sampling_ratio: 2}`,
		"host name alone":           `http_target {uri_override {host: "a@b"}}`,
		"uri_override.port":         `http_target {uri_override {port: 70000}}`,
		"HTTP does not allow":       `http_target {header_overrides {}}`,
	} {
		fails(w, invalid, says, w.UpdateQueue, `queue {name: "$Q" %s}`, settings)
	}
	fails(w, codes.Unimplemented, "cannot sign", w.UpdateQueue, `queue {name: "$Q" http_target {oidc_token {}}}`)
	fails(w, invalid, "no field", w.UpdateQueue, `queue {name: "$Q"} update_mask {paths: "rate_limits.speed"}`)
	fails(w, invalid, "queue id", w.UpdateQueue, `queue {name: "$L/queues/%s"}`, rules.CronQueue)
	fails(w, invalid, "queue id", w.CreateTask, `parent: "$L/queues/%s" task {%s}}`, rules.CronQueue, http)
	fails(w, invalid, "of the form", w.CreateQueue, `parent: "$L"`)
	fails(w, invalid, "of the form", w.GetQueue, `name: "$Q/"`)
	fails(w, invalid, "filter", w.ListQueues, `parent: "$L" filter: "state: PAUSED OR state: RUNNING"`)
	fails(w, invalid, "page_size", w.ListTasks, `parent: "$Q" page_size: -1`)
	fails(w, invalid, "needs an http_request", w.CreateTask, `parent: "$Q"`)
	fails(w, codes.AlreadyExists, "exists", w.CreateQueue, `parent: "$L" queue {name: "$Q"}`)
	fails(w, codes.NotFound, "no queue", w.CreateTask, `parent: "projects/new/locations/l/queues/q" task {%s}}`, http)
	if w.none(); len(w.list()) != 0 || len(w.Projects()) != 1 {
		t.Errorf("refusals left %v in %v", w.list(), w.Projects())
	}
}

func TestBatchesReportEachTaskAndAreRepeatable(t *testing.T) {
	w := newWorld(t)
	w.createQueue("")
	call(w, w.PauseQueue, `name: "$Q"`)
	const good = `requests {parent: "$Q" task {name: "$Q/tasks/a" http_request {url: "$URL"}}} `
	const request = `parent: "$Q" request_id: "r" ` + good + good + `requests {} requests {task {http_request {url: "$URL"}}}`
	op := call(w, w.BatchCreateTasks, request)
	metadata, response := &pb.BatchCreateTasksMetadata{}, &pb.BatchCreateTasksResponse{}
	w.check(op.Metadata.UnmarshalTo(metadata))
	w.check(op.GetResponse().UnmarshalTo(response))
	if failed := metadata.FailedRequests; !op.Done || len(response.Tasks) != 2 || metadata.State != pb.BatchCreateTasksMetadata_PARTIALLY_SUCCEEDED ||
		len(failed) != 2 || failed[1].GetCode() != int32(codes.AlreadyExists) || failed[2].GetCode() != int32(codes.InvalidArgument) {
		t.Errorf("got %v and %v", metadata, response)
	}
	w.restart()
	for _, again := range []*longrunningpb.Operation{call(w, w.BatchCreateTasks, request), call(w, w.GetOperation, `name: %q`, op.Name)} {
		if again.String() != op.String() || len(w.list()) != 2 {
			t.Errorf("again it is %v, with %d tasks", again, len(w.list()))
		}
	}
	deleted := &pb.BatchDeleteTasksMetadata{}
	w.check(call(w, w.BatchDeleteTasks, `parent: "$Q" names: ["$Q/tasks/a", "$Q/tasks/a", "$Q/tasks/b", "c"]`).Metadata.UnmarshalTo(deleted))
	if len(deleted.FailedRequests) != 3 || deleted.FailedRequests[0] != nil || w.stats().Waiting != 1 {
		t.Errorf("got %v, and %d tasks wait", deleted, w.stats().Waiting)
	}
	if op := call(w, w.BatchDeleteTasks, `parent: "$Q" names: "$Q/tasks/a"`); op.GetError().GetCode() != int32(codes.Aborted) {
		t.Errorf("a batch that did nothing gave %v", op)
	}
	fails(w, codes.InvalidArgument, "1 to 100", w.BatchCreateTasks, `parent: "$Q" %s`, strings.Repeat(good, 101))
	w.advance(2 * time.Hour)
	fails(w, codes.NotFound, "no operation", w.GetOperation, `name: %q`, op.Name)
}

func TestQueueFileHoldsInEveryProject(t *testing.T) {
	w := newWorld(t)
	define := func(entries ...string) {
		w.opts.Queues = []*pb.Queue{}
		for _, entry := range entries {
			w.opts.Queues = append(w.opts.Queues, parse[pb.Queue](w, "%s", entry))
		}
		w.restart()
	}
	has := func(want string) {
		t.Helper()
		q := call(w, w.GetQueue, `name: "$Q"`)
		if got := fmt.Sprint(q.State, q.RateLimits.MaxBurstSize, q.RetryConfig.MaxDoublings); got != want {
			t.Errorf("the queue is %s, want %s", got, want)
		}
	}
	define(`name: "q" rate_limits {max_burst_size: 5} retry_config {max_doublings: -1}`)
	if has("RUNNING 5 0"); len(w.Projects()) != 0 || len(call(w, w.ListQueues, `parent: "projects/o/locations/x"`).Queues) != 1 {
		t.Errorf("reads made the projects %q, or found no queue", w.Projects())
	}
	call(w, w.PauseQueue, `name: "$Q"`)
	w.add("t", "")
	fails(w, codes.FailedPrecondition, "queue file", w.DeleteQueue, `name: "$Q"`)
	define(`name: "q" rate_limits {max_burst_size: 6}`)
	has("PAUSED 6 16")
	define()
	has("DISABLED 6 16")
	define(`name: "q" state: PAUSED`)
	w.none()
	define(`name: "q"`)
	has("RUNNING 100 16")
	w.one()
	w.advance(8 * 24 * time.Hour)
	fails(w, codes.AlreadyExists, "stays taken", w.CreateTask, `parent: "$Q" task {name: "$Q/tasks/t" http_request {url: "$URL"}}`)
	w.opts.Queues = nil
	w.restart()
	has("RUNNING 100 16")
}

func TestResetKeepsQueuesAndFreesNames(t *testing.T) {
	w := newWorld(t)
	w.createQueue("")
	for range 2 {
		w.add("t", "schedule_time "+w.in(time.Hour))
		if w.check(w.Reset(t.Context())); len(w.list()) != 0 {
			t.Error("a task is left")
		}
	}
}

func TestCommitEnqueuesOnlyIfItSucceeds(t *testing.T) {
	w := newWorld(t, withWorkers)
	w.opts.Workers.StartExternal()
	good := taskEntity("", "url=$URL")
	for _, c := range []struct {
		code           codes.Code
		says, mutation string
	}{
		{codes.InvalidArgument, `entity 2 of 2: a task has no property "uri"`, taskEntity("", "uri=/")},
		{codes.InvalidArgument, "must be a string", taskEntity("", "url=integer_value: 1")},
		{codes.InvalidArgument, "headers must be", taskEntity("", "url=$URL", `headers=array_value {values {string_value: "a"}}`)},
		{codes.InvalidArgument, "needs a url", taskEntity("")},
		{codes.InvalidArgument, "not both", taskEntity("", "url=$URL", "path=/")},
		{codes.InvalidArgument, "task id", taskEntity("a b", "url=$URL")},
		{codes.InvalidArgument, "commit's project", taskEntity("", "url=$URL", "queue=projects/o/locations/l/queues/default")},
		{codes.InvalidArgument, "queue id", taskEntity("", "url=$URL", "queue="+rules.CronQueue)},
		{codes.InvalidArgument, "no update", strings.Replace(taskEntity("t", "url=$URL"), "insert", "update", 1)},
		{codes.InvalidArgument, "parent", strings.Replace(good, "path {", `path {kind: "K" id: 1} path {`, 1)},
		{codes.InvalidArgument, "at most 1000", strings.Repeat(good, 1000)},
		{codes.AlreadyExists, "has a task", strings.ReplaceAll(strings.Repeat(taskEntity("t", "url=$URL"), 2), "insert", "upsert")},
		{codes.NotFound, "no queue", taskEntity("", "url=$URL", "queue=absent")},
		{codes.PermissionDenied, "may not call", taskEntity("", "url=https"+w.url[4:])},
		{codes.NotFound, "no entity to update", strings.Replace(upsert("absent", 1), "upsert", "update", 1)},
	} {
		fails(w, c.code, c.says, w.datastore.Commit, oneCommit, upsert("e", 1)+good+c.mutation)
	}
	fails(w, codes.FailedPrecondition, "default database", w.datastore.Commit, `database_id: "named" `+oneCommit, good)
	if w.none(); w.hasEntity("e") {
		t.Fatal("a commit that failed stored its entity")
	}

	task := taskEntity("", "service=other", "path=/a?b", "method=put", `body=blob_value: "\xff"`, "url=", "dispatch_deadline=integer_value: 0",
		"schedule_time=null_value: NULL_VALUE", `headers=entity_value {properties {key: "a" value {string_value: "b"}}}`)
	results := call(w, w.datastore.Commit, oneCommit, task+upsert("e", 1)).MutationResults
	if d := w.one(); d.Method+d.RequestURI+d.Header.Get("A")+d.body+d.header("QueueName") != "PUT/a?bb\xffdefault" || results[0].Key.Path[0].GetId() == 0 {
		t.Errorf("got %+v after %v", d.Request, results)
	}
	if found := call(w, w.datastore.RunQuery, `project_id: "p" query {}`).Batch.EntityResults; len(found) != 1 {
		t.Errorf("the store has %v", found)
	}
}
