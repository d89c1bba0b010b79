package tasks_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/stele/stele/datastore"
	"github.com/stele/stele/internal/tasks"
	"github.com/stele/stele/internal/tasks/target"
	"github.com/stele/stele/internal/tasks/worker"
	"github.com/stele/stele/internal/vfs/simdisk"
	"github.com/stele/stele/lsm"
)

const (
	location = "projects/p/locations/l"
	queue    = location + "/queues/q"
	// unlimited is a queue's settings for tests that are not about its rate.
	unlimited = `rate_limits {max_dispatches_per_second: 1000000}`
)

// world is a store with a Datastore on a simulated disk, a clock that only tests move, and a handler.
type world struct {
	*tasks.Store
	t         *testing.T
	disk      *simdisk.Disk
	db        *lsm.DB
	datastore *datastore.Store
	opts      tasks.Options
	micros    atomic.Int64
	url       string

	mu       sync.Mutex
	received []delivery
	answer   func(http.ResponseWriter, delivery)
}

type delivery struct {
	*http.Request
	body string
}

func (d delivery) header(name string) string {
	return d.Header.Get("X-CloudTasks-"+name) + d.Header.Get("X-AppEngine-"+name)
}

func newWorld(t *testing.T, options ...func(*world)) *world {
	t.Helper()
	w := &world{t: t, disk: simdisk.New(1)}
	w.micros.Store(time.Now().Truncate(time.Second).UnixMicro())
	handler := httptest.NewServer(http.HandlerFunc(w.serve))
	t.Cleanup(handler.Close)
	w.url = handler.URL
	w.opts = tasks.Options{Clock: w.now, Logger: slog.New(slog.DiscardHandler)}
	w.allow(w.url)
	for _, option := range options {
		option(w)
	}
	w.open()
	t.Cleanup(func() { _ = w.close() }) // the disk may have been made to fail
	return w
}

// withWorkers makes the handler the services "default" and "other", which take requests once the pool starts.
func withWorkers(w *world) {
	pool, err := worker.New([]worker.Config{{Name: "default", URL: w.url}, {Name: "other", URL: w.url}}, false, w.opts.Logger)
	w.check(err)
	w.t.Cleanup(pool.Close)
	w.opts.Workers = pool
}

func (w *world) allow(prefixes ...string) {
	guard, err := target.NewGuard(prefixes, false)
	w.check(err)
	w.opts.Targets = guard
}

func (w *world) serve(response http.ResponseWriter, r *http.Request) {
	if strings.HasPrefix(r.URL.Path, "/_ah/") {
		return
	}
	body, _ := io.ReadAll(r.Body)
	d := delivery{r, string(body)}
	w.mu.Lock()
	w.received = append(w.received, d)
	answer := w.answer
	w.mu.Unlock()
	if answer != nil {
		answer(response, d)
	}
}

func (w *world) answerWith(answer func(http.ResponseWriter, delivery)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.answer = answer
}

func (w *world) answerAll(code int) {
	w.answerWith(func(r http.ResponseWriter, _ delivery) { r.WriteHeader(code) })
}

// hold keeps requests waiting until the function that it returns is called.
func (w *world) hold(code int) (release func()) {
	released := make(chan struct{})
	w.answerWith(func(r http.ResponseWriter, d delivery) {
		select {
		case <-released:
		case <-d.Context().Done():
		}
		r.WriteHeader(code)
	})
	return func() { close(released) }
}

func (w *world) open() {
	w.t.Helper()
	kinds := tasks.Kinds()
	maps.Copy(kinds, datastore.Kinds())
	var err error
	w.db, err = lsm.Open("/db", lsm.Options{FS: w.disk, Kinds: kinds, CacheSize: 4 << 20, MemtableSize: 1 << 20, Logger: w.opts.Logger})
	w.check(err)
	w.Store, err = tasks.Open(w.db, w.opts)
	w.check(err)
	w.datastore, err = datastore.Open(w.db, datastore.Options{Outbox: w.Store, Logger: w.opts.Logger})
	w.check(err)
}

func (w *world) close() error {
	w.Close()
	return errors.Join(w.datastore.Close(), w.db.Close())
}

func (w *world) restart() {
	w.t.Helper()
	w.check(w.close())
	w.open()
}

func (w *world) cutPower() {
	w.t.Helper()
	image := w.disk.PowerCut()
	_ = w.close() // its disk is gone
	w.disk = image
	w.open()
}

func (w *world) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) now() time.Time { return time.UnixMicro(w.micros.Load()) }

func (w *world) in(d time.Duration) string {
	return fmt.Sprintf("{seconds: %d}", w.now().Add(d).Unix())
}

func (w *world) advance(d time.Duration) {
	w.micros.Add(d.Microseconds())
	w.RingTimers()
}

func (w *world) await(what string, holds func() bool) {
	w.t.Helper()
	for start := time.Now(); !holds(); time.Sleep(time.Millisecond) {
		if time.Since(start) > time.Minute {
			w.t.Fatalf("waited in vain until %s", what)
		}
	}
}

func (w *world) count() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.received)
}

func (w *world) awaitCount(n int) {
	w.t.Helper()
	w.await(fmt.Sprint(n, " requests had come"), func() bool { return w.count() >= n })
}

// settle waits until nothing more can happen at the present time, and returns the requests since the last call.
func (w *world) settle() []delivery {
	w.t.Helper()
	w.stats()
	w.await("dispatch ended", func() bool {
		dispatchers, attempts, _ := w.Busy()
		return dispatchers+attempts == 0
	})
	w.mu.Lock()
	defer w.mu.Unlock()
	received := w.received
	w.received = nil
	return received
}

func (w *world) one() delivery {
	w.t.Helper()
	received := w.settle()
	if len(received) != 1 {
		w.t.Fatalf("%d requests came, not one", len(received))
	}
	return received[0]
}

func (w *world) none() {
	w.t.Helper()
	if received := w.settle(); len(received) != 0 {
		w.t.Fatalf("%d requests came, first %v", len(received), received[0].Header)
	}
}

// stats are those of the queue q.
func (w *world) stats() tasks.QueueStats {
	w.t.Helper()
	all, err := w.Stats(w.t.Context(), "p")
	w.check(err)
	for _, stats := range all {
		if stats.ID == "q" {
			return stats
		}
	}
	return tasks.QueueStats{}
}

type message[M any] interface {
	*M
	proto.Message
}

// parse reads protobuf's text format, in which $L, $Q and $URL stand for the location, the queue and the handler.
func parse[M any, P message[M]](w *world, format string, args ...any) P {
	w.t.Helper()
	m, text := P(new(M)), strings.NewReplacer("$L", location, "$Q", queue, "$URL", w.url).Replace(fmt.Sprintf(format, args...))
	if err := prototext.Unmarshal([]byte(text), m); err != nil {
		w.t.Errorf("%v in %.300s", err, text)
	}
	return m
}

func try[M any, P message[M], R any](w *world, method func(context.Context, P) (R, error), format string, args ...any) (R, error) {
	w.t.Helper()
	req := parse[M, P](w, format, args...)
	before := proto.Clone(req)
	response, err := method(w.t.Context(), req)
	if !proto.Equal(req, before) {
		w.t.Errorf("the call changed its request to %v", req)
	}
	return response, err
}

func call[M any, P message[M], R any](w *world, method func(context.Context, P) (R, error), format string, args ...any) R {
	w.t.Helper()
	response, err := try(w, method, format, args...)
	w.check(err)
	return response
}

func fails[M any, P message[M], R any](w *world, code codes.Code, says string, method func(context.Context, P) (R, error), format string, args ...any) {
	w.t.Helper()
	if _, err := try(w, method, format, args...); status.Code(err) != code || !strings.Contains(err.Error(), says) {
		w.t.Errorf("%.200s: got %v, want %v with %q", fmt.Sprintf(format, args...), err, code, says)
	}
}

func expect[M any, P message[M]](w *world, got P, format string, args ...any) {
	w.t.Helper()
	if want := parse[M, P](w, format, args...); !proto.Equal(got, want) {
		w.t.Errorf("got  %v\nwant %v", got, want)
	}
}

func (w *world) createQueue(settings string) *pb.Queue {
	w.t.Helper()
	return call(w, w.CreateQueue, `parent: "$L" queue {name: "$Q" %s}`, settings)
}

// add creates an HTTP task in the queue q.
func (w *world) add(id, more string) *pb.Task {
	w.t.Helper()
	if id != "" {
		more += fmt.Sprintf(` name: "$Q/tasks/%s"`, id)
	}
	return call(w, w.CreateTask, `parent: "$Q" task {http_request {url: "$URL/work"} %s}`, more)
}

func (w *world) list() []*pb.Task {
	w.t.Helper()
	return call(w, w.ListTasks, `parent: "$Q"`).Tasks
}

// taskEntity is a mutation that enqueues a task. Its key is incomplete if id is "".
func taskEntity(id string, properties ...string) string {
	if id != "" {
		id = fmt.Sprintf("name: %q", id)
	}
	text := fmt.Sprintf(`mutations {insert {key {path {kind: %q %s}}`, datastore.TaskKind, id)
	for _, property := range properties {
		name, value, _ := strings.Cut(property, "=")
		if !strings.Contains(value, "_value") {
			value = fmt.Sprintf("string_value: %q", value)
		}
		text += fmt.Sprintf(` properties {key: %q value {%s}}`, name, value)
	}
	return text + "}} "
}

func upsert(name string, n int) string {
	return fmt.Sprintf(`mutations {upsert {key {path {kind: "K" name: %q}} properties {key: "n" value {integer_value: %d}}}} `, name, n)
}

const oneCommit = `project_id: "p" single_use_transaction {} %s`

// beginReading starts a transaction that has read an entity, and returns the start of its commit.
func (w *world) beginReading(name string) string {
	w.t.Helper()
	read := call(w, w.datastore.Lookup, `project_id: "p" read_options {new_transaction {}} keys {path {kind: "K" name: %q}}`, name)
	text := `project_id: "p" transaction: "`
	for _, b := range read.Transaction {
		text += fmt.Sprintf(`\x%02x`, b)
	}
	return text + `" `
}

func (w *world) hasEntity(name string) bool {
	w.t.Helper()
	return len(call(w, w.datastore.Lookup, `project_id: "p" keys {path {kind: "K" name: %q}}`, name).Found) == 1
}
