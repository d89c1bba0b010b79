package tasks_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/internal/seeded"
)

// model is one queue that tries a task four times, after waits of 10, 20 and 30 seconds.
type model struct {
	*world
	tasks  map[string]*modelTask
	taken  map[string]time.Time
	paused bool
	sent   []string
}

type modelTask struct {
	due                time.Time
	attempts, failures int
	named              bool
}

const modelQueue = unlimited + ` retry_config {max_attempts: 4 min_backoff {seconds: 10} max_backoff {seconds: 30} max_doublings: 1}`

// failAsAsked fails a task as many times as its body says.
func failAsAsked(r http.ResponseWriter, d delivery) {
	if d.header("TaskRetryCount") < d.body {
		r.WriteHeader(http.StatusInternalServerError)
	}
}

func (m *model) end(id string) {
	if m.tasks[id].named {
		m.taken[id] = m.now().Add(24 * time.Hour)
	}
	delete(m.tasks, id)
}

func (m *model) attempt(id string) {
	t := m.tasks[id]
	m.sent = append(m.sent, fmt.Sprint(id, " ", t.attempts))
	if t.attempts++; t.attempts > t.failures || t.attempts == 4 {
		m.end(id)
	}
	t.due = m.now().Add(time.Duration(t.attempts) * 10 * time.Second)
}

func (m *model) expectCode(err error, isOK bool, otherwise codes.Code) bool {
	m.t.Helper()
	if isOK && err != nil || !isOK && status.Code(err) != otherwise {
		m.t.Fatalf("got %v; success expected: %v, or else %v", err, isOK, otherwise)
	}
	return isOK
}

func (m *model) step(rng *rand.Rand) {
	id, delay, failures := fmt.Sprint("t", rng.IntN(25)), seeded.Pick(rng, -5, 0, 0, 7, 59, 61, 4000)*int(time.Second), rng.IntN(6)
	created := &modelTask{due: m.now().Add(time.Duration(max(delay, 0))), failures: failures, named: true}
	isFree := m.tasks[id] == nil && !m.taken[id].After(m.now())
	request := fmt.Sprintf(`http_request {url: "$URL" body: "%d"} schedule_time %s`, failures, m.in(time.Duration(delay)))
	entity := taskEntity(id, "queue=q", "url=$URL", "body="+strconv.Itoa(failures), "schedule_time=timestamp_value "+m.in(time.Duration(delay)))
	create := func(err error) {
		if m.expectCode(err, isFree, codes.AlreadyExists) {
			m.tasks[id], m.taken[id] = created, m.now().Add(24*time.Hour)
		}
	}
	switch n := rng.IntN(100); {
	case n < 15:
		_, err := try(m.world, m.CreateTask, `parent: "$Q" task {name: "$Q/tasks/%s" %s}`, id, request)
		create(err)
	case n < 30:
		name := call(m.world, m.CreateTask, `parent: "$Q" task {%s}`, request).Name
		created.named, m.tasks[name[len(queue+"/tasks/"):]] = false, created
	case n < 40:
		_, err := try(m.world, m.datastore.Commit, "%s", m.beginReading("e")+upsert("e", rng.Int())+entity)
		create(err)
	case n < 45:
		contested := fmt.Sprint(rng.Int()) // a new one, since an abort makes later readers lock it
		begun := m.beginReading(contested)
		call(m.world, m.datastore.Commit, oneCommit, upsert(contested, 1))
		fails(m.world, codes.Aborted, "", m.datastore.Commit, "%s", begun+entity)
	case n < 52:
		if _, err := try(m.world, m.DeleteTask, `name: "$Q/tasks/%s"`, id); m.expectCode(err, m.tasks[id] != nil, codes.NotFound) {
			m.end(id)
		}
	case n < 60:
		if _, err := try(m.world, m.RunTask, `name: "$Q/tasks/%s"`, id); m.expectCode(err, m.tasks[id] != nil, codes.NotFound) {
			m.attempt(id)
		}
	case n < 63:
		m.paused = call(m.world, m.PauseQueue, `name: "$Q"`) != nil
	case n < 70:
		m.paused = call(m.world, m.ResumeQueue, `name: "$Q"`) == nil
	case n < 71:
		call(m.world, m.PurgeQueue, `name: "$Q"`)
		clear(m.tasks)
	case n < 72:
		call(m.world, m.DeleteQueue, `name: "$Q"`)
		m.createQueue(modelQueue)
		m.tasks, m.taken, m.paused = map[string]*modelTask{}, map[string]time.Time{}, false
	case n < 74:
		seeded.Pick(rng, m.restart, m.cutPower)()
	case n < 76:
		m.check(m.db.Flush())
	default:
		m.advance(seeded.Pick(rng, -30*time.Second, time.Second, 10*time.Second, 10*time.Second, time.Minute, 13*time.Hour))
	}
}

func (m *model) compare() {
	m.t.Helper()
	for id, t := range m.tasks {
		if !m.paused && !t.due.After(m.now()) {
			m.attempt(id)
		}
	}
	var got, want []string
	for _, d := range m.settle() {
		got = append(got, d.header("TaskName")+" "+d.header("TaskRetryCount"))
	}
	slices.Sort(got)
	if slices.Sort(m.sent); !slices.Equal(got, m.sent) {
		m.t.Fatalf("sent %q, want %q", got, m.sent)
	}
	m.sent, got = nil, nil
	for _, t := range m.list() {
		got = append(got, fmt.Sprint(t.Name, t.ScheduleTime.Seconds, t.DispatchCount, t.ResponseCount))
	}
	var oldest time.Time
	for _, id := range slices.Sorted(maps.Keys(m.tasks)) {
		t := m.tasks[id]
		want = append(want, fmt.Sprint(queue+"/tasks/"+id, t.due.Unix(), t.attempts, t.attempts))
		if !t.due.After(m.now()) && (oldest.IsZero() || t.due.Before(oldest)) {
			oldest = t.due
		}
	}
	if stats := m.stats(); !slices.Equal(got, want) || stats.Waiting != int64(len(want)) || !stats.OldestDue.Equal(oldest) {
		m.t.Fatalf("%d waiting, since %v: %q\nwant since %v: %q", stats.Waiting, stats.OldestDue, got, oldest, want)
	}
}

func TestStoreFollowsItsModel(t *testing.T) {
	seeded.Run(t, 8, func(t *testing.T, rng *rand.Rand) {
		m := &model{world: newWorld(t), tasks: map[string]*modelTask{}, taken: map[string]time.Time{}}
		m.answerWith(failAsAsked)
		m.createQueue(modelQueue)
		for range 300 {
			m.step(rng)
			m.compare()
		}
		m.checkRows()
	})
}

// With no crash, each attempt is made exactly once, however writers, retries, pauses and splits interleave.
func TestConcurrentTasksAreNeitherLostNorRepeated(t *testing.T) {
	const writers, each = 8, 250
	w := newWorld(t, func(w *world) { w.opts.Clock, w.opts.SplitSize = nil, 32<<10 })
	w.answerWith(failAsAsked)
	w.createQueue(unlimited + ` retry_config {min_backoff {nanos: 1000} max_backoff {nanos: 2000000}}`)
	var group sync.WaitGroup
	for writer := range writers {
		group.Go(func() {
			for i := range each {
				var err error
				switch id := fmt.Sprint(writer, "-", i); {
				case i%50 == writer:
					_, _ = try(w, w.PauseQueue, `name: "$Q"`)
					_, _ = try(w, w.ResumeQueue, `name: "$Q"`)
					fallthrough
				case writer%2 == 0:
					_, err = try(w, w.CreateTask, `parent: "$Q" task {name: "$Q/tasks/%s" http_request {url: "$URL" body: "%d"}}`, id, i%3)
				default:
					_, err = try(w, w.datastore.Commit, oneCommit, upsert("e", i)+taskEntity(id, "queue=q", "url=$URL", fmt.Sprint("body=", i%3)))
				}
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	group.Wait()
	w.await("every task had succeeded", func() bool { return w.stats().Succeeded == writers*each })
	seen, want := map[string]bool{}, 0
	for i := range each {
		want += writers * (1 + i%3)
	}
	received := w.settle()
	for _, d := range received {
		seen[d.header("TaskName")+" "+d.header("TaskRetryCount")] = true
	}
	if len(received) != want || len(seen) != want || len(w.list()) != 0 || w.stats().Waiting != 0 {
		t.Errorf("%d requests, %d distinct, want %d; %+v", len(received), len(seen), want, w.stats())
	}
}

// Deletes, purges and forced runs race with dispatch. Whatever they leave must still be sent, and the count must hold.
func TestRacingCallsStrandNoTask(t *testing.T) {
	seeded.Run(t, 3, func(t *testing.T, rng *rand.Rand) {
		w := newWorld(t, func(w *world) { w.opts.Clock = nil })
		w.answerWith(failAsAsked)
		w.createQueue(unlimited + ` retry_config {min_backoff {nanos: 1000} max_backoff {nanos: 2000000}}`)
		var group sync.WaitGroup
		for range 6 {
			rng := rand.New(rand.NewPCG(rng.Uint64(), 0))
			group.Go(func() {
				for range 100 {
					task, err := try(w, w.CreateTask, `parent: "$Q" task {http_request {url: "$URL" body: "%d"}}`, rng.IntN(5))
					for n := rng.IntN(100); err == nil && n < 60; n = rng.IntN(100) {
						switch {
						case n < 1:
							_, err = try(w, w.PurgeQueue, `name: "$Q"`)
						case n < 10:
							_, err = try(w, w.DeleteTask, `name: %q`, task.Name)
						default:
							_, err = try(w, w.RunTask, `name: %q`, task.Name)
						}
					}
					if err != nil && status.Code(err) != codes.NotFound {
						t.Error(err)
					}
				}
			})
		}
		group.Wait()
		w.await("the queue was empty", func() bool { return len(w.list()) == 0 })
		w.settle()
		before := w.stats().Waiting
		if w.restart(); before != 0 || w.stats().Waiting != 0 {
			t.Errorf("an empty queue counts %d tasks, and after a restart %d", before, w.stats().Waiting)
		}
	})
}
