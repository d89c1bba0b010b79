package stele_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	cloudtasks "cloud.google.com/go/cloudtasks/apiv2"
	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"cloud.google.com/go/datastore"
	"cloud.google.com/go/iam/apiv1/iampb"
	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	"google.golang.org/api/iterator"
	"google.golang.org/api/option"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"github.com/stele/stele"
)

// taskHandler returns its URL, and a function that waits for the next request.
func taskHandler(t *testing.T) (url string, next func() string) {
	received := make(chan string, 100)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		received <- fmt.Sprintf("%s %s %s", r.Header.Get("X-CloudTasks-QueueName"), r.Header.Get("Content-Type"), body)
	}))
	t.Cleanup(server.Close)
	return server.URL, func() string {
		select {
		case request := <-received:
			return request
		case <-time.After(time.Minute):
			return "nothing"
		}
	}
}

// A task in a Datastore transaction is sent if and only if the transaction commits.
func Example_queues() {
	received := make(chan string)
	handler := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		received <- fmt.Sprintf("%s %s: %s", r.Header.Get("X-Stele-Project"), r.URL.Path, body)
	}))
	defer handler.Close()

	ctx := context.Background()
	db, err := stele.Open("", stele.Options{InMemory: true, TaskTargets: []string{handler.URL + "/tasks/"}})
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	conn, err := db.Dial()
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()

	queues, err := cloudtasks.NewClient(ctx, option.WithGRPCConn(conn))
	if err != nil {
		log.Fatal(err)
	}
	_, err = queues.CreateTask(ctx, &pb.CreateTaskRequest{
		Parent: "projects/shop/locations/local/queues/default", // which its first task makes
		Task:   &pb.Task{MessageType: &pb.Task_HttpRequest{HttpRequest: &pb.HttpRequest{Url: handler.URL + "/tasks/welcome", Body: []byte("Ada")}}},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(<-received)

	type Order struct{ Item string }
	type Task struct {
		URL  string `datastore:"url"`
		Body string `datastore:"body,noindex"`
	}
	entities, err := datastore.NewClient(ctx, "shop", option.WithGRPCConn(conn))
	if err != nil {
		log.Fatal(err)
	}
	_, err = entities.RunInTransaction(ctx, func(tx *datastore.Transaction) error {
		_, err := tx.Mutate(
			datastore.NewInsert(datastore.NameKey("Order", "7", nil), &Order{"tea"}),
			datastore.NewInsert(datastore.IncompleteKey("_SteleTask", nil), &Task{handler.URL + "/tasks/receipt", "order 7"}))
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(<-received)
	// Output:
	// shop /tasks/welcome: Ada
	// shop /tasks/receipt: order 7
}

func TestWithTokensNothingIsOpenToEveryProjectUnasked(t *testing.T) {
	tokens := filepath.Join(t.TempDir(), "tokens")
	must(t, os.WriteFile(tokens, nil, 0o600))
	for says, opts := range map[string]stele.Options{
		`begin it with "PROJECT="`: {TaskTargets: []string{"http://127.0.0.1:1"}},
		"projects must say":        {Services: []stele.Service{{Name: "a", URL: "http://127.0.0.1:1"}}},
	} {
		opts.InMemory, opts.Access.Tokens = true, tokens
		if _, err := stele.Open("", opts); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %s", err, says)
		}
	}
}

func TestGooglesCloudTasksClient(t *testing.T) {
	url, next := taskHandler(t)
	db, conn := open(t, t.TempDir(), stele.Options{TaskTargets: []string{url}})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	go func() { _ = db.Serve(listener) }() // it ends with Close
	ctx, address := t.Context(), "http://"+listener.Addr().String()
	byGRPC, err := cloudtasks.NewClient(ctx, option.WithGRPCConn(conn))
	must(t, err)
	byREST, err := cloudtasks.NewRESTClient(ctx, option.WithEndpoint(address), option.WithoutAuthentication())
	must(t, err)
	defer byREST.Close()

	const location, queue = "projects/example.com:p/locations/l", "projects/example.com:p/locations/l/queues/q"
	task := func(id string) *pb.CreateTaskRequest {
		request := &pb.HttpRequest{Url: url, Body: []byte(id), Headers: map[string]string{"Content-Type": "text/plain"}}
		return &pb.CreateTaskRequest{Parent: queue, Task: &pb.Task{Name: queue + "/tasks/" + id, MessageType: &pb.Task_HttpRequest{HttpRequest: request}}}
	}
	for transport, client := range map[string]*cloudtasks.Client{"gRPC": byGRPC, "REST": byREST} {
		expect := func(got, want any) {
			t.Helper()
			if fmt.Sprint(got) != fmt.Sprint(want) {
				t.Fatalf("by %s: got %v, want %v", transport, got, want)
			}
		}
		_, err := client.CreateQueue(ctx, &pb.CreateQueueRequest{Parent: location, Queue: &pb.Queue{Name: queue}})
		must(t, err)
		_, err = client.UpdateQueue(ctx, &pb.UpdateQueueRequest{
			Queue:      &pb.Queue{Name: queue, RateLimits: &pb.RateLimits{MaxDispatchesPerSecond: 1, MaxConcurrentDispatches: 1}},
			UpdateMask: &fieldmaskpb.FieldMask{Paths: []string{"rate_limits.max_concurrent_dispatches", "retry_config"}},
		})
		must(t, err)
		_, err = client.PauseQueue(ctx, &pb.PauseQueueRequest{Name: queue})
		must(t, err)
		listed, err := client.ListQueues(ctx, &pb.ListQueuesRequest{Parent: location, Filter: "state: PAUSED"}).Next()
		must(t, err)
		expect([]any{listed.RateLimits.MaxDispatchesPerSecond, listed.RateLimits.MaxConcurrentDispatches}, "[500 1]")

		_, err = client.CreateTask(ctx, task("a"))
		must(t, err)
		_, err = client.CreateTask(ctx, task("a"))
		expect(strings.Contains(fmt.Sprint(err), "has a task"), true)
		creating, err := client.BatchCreateTasks(ctx, &pb.BatchCreateTasksRequest{Parent: queue, Requests: []*pb.CreateTaskRequest{task("b"), task("c"), task("d"), task("e")}})
		must(t, err)
		created, err := client.BatchCreateTasksOperation(creating.Name()).Wait(ctx)
		must(t, err)
		expect(len(created.Tasks), 4)
		deleting, err := client.BatchDeleteTasks(ctx, &pb.BatchDeleteTasksRequest{Parent: queue, Names: []string{queue + "/tasks/b"}})
		must(t, errors.Join(err, deleting.Wait(ctx), client.DeleteTask(ctx, &pb.DeleteTaskRequest{Name: queue + "/tasks/c"})))
		_, err = client.GetOperation(ctx, &longrunningpb.GetOperationRequest{Name: deleting.Name()})
		must(t, err)
		var bodies []byte
		for all := client.ListTasks(ctx, &pb.ListTasksRequest{Parent: queue, PageSize: 2, ResponseView: pb.Task_FULL}); ; {
			task, err := all.Next()
			if errors.Is(err, iterator.Done) {
				break
			}
			must(t, err)
			bodies = append(bodies, task.GetHttpRequest().Body...)
		}
		expect(string(bodies), "ade")
		found, err := client.GetTask(ctx, &pb.GetTaskRequest{Name: queue + "/tasks/e"})
		must(t, err)
		expect(found.View, pb.Task_BASIC)

		_, err = client.RunTask(ctx, &pb.RunTaskRequest{Name: found.Name})
		must(t, err)
		expect(next(), "q text/plain e")
		_, err = client.ResumeQueue(ctx, &pb.ResumeQueueRequest{Name: queue})
		must(t, err)
		expect(next()+", "+next(), "q text/plain a, q text/plain d")
		purged, err := client.PurgeQueue(ctx, &pb.PurgeQueueRequest{Name: queue})
		must(t, err)
		expect(purged.PurgeTime.IsValid(), true)

		_, err = client.GetIamPolicy(ctx, &iampb.GetIamPolicyRequest{Resource: queue})
		expect(strings.Contains(fmt.Sprint(err), "no IAM"), true)
		_, err = client.GetCmekConfig(ctx, &pb.GetCmekConfigRequest{Name: location + "/cmekConfig"})
		expect(strings.Contains(fmt.Sprint(err), "no customer-managed"), true)

		response, err := http.Get(address + "/metrics")
		must(t, err)
		metrics, err := io.ReadAll(response.Body)
		must(t, errors.Join(err, response.Body.Close()))
		expect(strings.Contains(string(metrics), `stele_queue_created_total{location="l",project="example.com:p",queue="q"} 5`), true)
		must(t, client.DeleteQueue(ctx, &pb.DeleteQueueRequest{Name: queue}))
	}
}

func TestAbortedTransactionEnqueuesNothing(t *testing.T) {
	type task struct {
		URL     string    `datastore:"url"`
		Headers []string  `datastore:"headers"`
		Body    []byte    `datastore:"body,noindex"`
		At      time.Time `datastore:"schedule_time"`
	}
	type account struct{ Balance int }
	url, next := taskHandler(t)
	db, conn := open(t, t.TempDir(), stele.Options{TaskTargets: []string{url}})
	ctx, key := t.Context(), datastore.NameKey("Account", "a", nil)
	client, err := datastore.NewClient(ctx, "p", option.WithGRPCConn(conn))
	must(t, err)
	begin := func(body string) *datastore.Transaction {
		tx, err := client.NewTransaction(ctx)
		must(t, err)
		_ = tx.Get(key, &account{}) // it may be missing
		_, err = tx.PutMulti([]*datastore.Key{key, datastore.IncompleteKey("_SteleTask", nil)},
			[]any{&account{len(body)}, &task{URL: url, Headers: []string{"Content-Type: text/plain"}, Body: []byte(body)}})
		must(t, err)
		return tx
	}
	must(t, begin("rolled back").Rollback())
	loser, winner := begin("aborted"), begin("committed")
	_, err = winner.Commit()
	must(t, err)
	if _, err := loser.Commit(); !errors.Is(err, datastore.ErrConcurrentTransaction) {
		t.Fatal(err)
	}
	stats, err := db.Tasks().Stats(ctx, "p")
	must(t, err)
	if got := next(); got != "default text/plain committed" || stats[0].Created != 1 {
		t.Errorf("got %q, and %+v", got, stats)
	}
}

func TestTasksCallNothingByDefault(t *testing.T) {
	url, _ := taskHandler(t)
	db, _ := open(t, t.TempDir(), stele.Options{Emulator: true})
	_, err := db.Tasks().CreateTask(t.Context(), &pb.CreateTaskRequest{
		Parent: "projects/p/locations/l/queues/default", Task: &pb.Task{MessageType: &pb.Task_HttpRequest{HttpRequest: &pb.HttpRequest{Url: url}}},
	})
	if status.Code(err) != codes.PermissionDenied {
		t.Error(err)
	}
}
