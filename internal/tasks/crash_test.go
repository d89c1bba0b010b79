package tasks_test

import (
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/stele/stele/internal/vfs/simdisk"
	"github.com/stele/stele/lsm"
)

// At every step of the disk, a task that was acknowledged has succeeded or is sent after the
// restart, and a transaction's task is there exactly if its entity is.
func TestPowerCutAtEveryStep(t *testing.T) {
	const calls = 24
	type image struct {
		disk                    *simdisk.Disk
		acknowledged, succeeded map[string]bool
	}
	var (
		mu                      sync.Mutex
		images                  []image
		acknowledged, succeeded []string
	)
	setOf := func(ids []string) map[string]bool {
		set := map[string]bool{}
		for _, id := range ids {
			set[id] = true
		}
		return set
	}
	note := func(list *[]string, id string) {
		mu.Lock()
		defer mu.Unlock()
		*list = append(*list, id)
	}
	w := newWorld(t)
	w.answerWith(func(r http.ResponseWriter, d delivery) {
		if failAsAsked(r, d); d.header("TaskRetryCount") >= d.body {
			note(&succeeded, d.header("TaskName"))
		}
	})
	w.disk.SetHook(func(op simdisk.Op) error {
		if op.Class != simdisk.Read {
			mu.Lock()
			defer mu.Unlock()
			images = append(images, image{w.disk.CrashImage(uint64(len(images))), setOf(acknowledged), setOf(succeeded)})
		}
		return nil
	})
	w.createQueue(modelQueue)
	for i := range calls {
		if id := fmt.Sprint("t", i); i%2 == 0 {
			call(w, w.CreateTask, `parent: "$Q" task {name: "$Q/tasks/%s" http_request {url: "$URL" body: "%d"}}`, id, i%3)
		} else {
			call(w, w.datastore.Commit, oneCommit, upsert(id, i)+taskEntity(id, "queue=q", "url=$URL", fmt.Sprint("body=", i%3)))
		}
		if note(&acknowledged, fmt.Sprint("t", i)); i%8 == 7 {
			w.check(w.db.Flush())
			w.advance(10 * time.Second)
		}
	}
	w.settle()
	w.disk.SetHook(nil)
	w.check(w.close())

	w.answerAll(http.StatusOK)
	w.micros.Add(time.Hour.Microseconds())
	for step, image := range images {
		w.disk = image.disk
		w.open()
		sent := image.succeeded
		for _, d := range w.settle() {
			sent[d.header("TaskName")] = true
		}
		for i := range calls {
			if id := fmt.Sprint("t", i); image.acknowledged[id] && !sent[id] || i%2 == 1 && sent[id] != w.hasEntity(id) {
				t.Fatalf("cut at step %d: task %s acknowledged %v, sent %v, entity %v", step, id, image.acknowledged[id], sent[id], w.hasEntity(id))
			}
		}
		if stats := w.stats(); stats.Waiting != 0 || stats.Queue != nil && len(w.list()) != 0 {
			t.Fatalf("cut at step %d leaves %+v", step, stats)
		}
		w.checkRows()
		w.check(w.close())
	}
	if len(images) < 2*calls {
		t.Errorf("only %d power cuts", len(images))
	}
}

func TestTaskIsNotRepeatedWhileItsOutcomeCannotBeStored(t *testing.T) {
	w := newWorld(t)
	release := w.hold(http.StatusOK)
	w.createQueue("")
	w.add("t", "")
	w.awaitCount(1)
	w.disk.Inject(simdisk.Fault{Class: simdisk.Sync, N: 1})
	fails(w, codes.Unavailable, "", w.CreateTask, `parent: "$Q" task {http_request {url: "$URL"} schedule_time %s}`, w.in(time.Hour))
	release()
	time.Sleep(50 * time.Millisecond)
	if stats := w.stats(); w.count() != 1 || stats.Running != 1 {
		t.Errorf("%d requests, and %+v", w.count(), stats)
	}
	w.cutPower()
	if received := w.settle(); len(received) != 2 || received[1].header("TaskName") != "t" {
		t.Errorf("%d requests in all", len(received))
	}
}

func TestReleasedProjectGoesOnWhereItIsAdopted(t *testing.T) {
	w := newWorld(t)
	w.hold(http.StatusOK)
	w.createQueue(`retry_config {max_attempts: 1}`)
	w.add("t", "")
	w.awaitCount(1)
	call(w, w.UpdateQueue, `queue {name: "projects/other/locations/l/queues/q"}`)
	w.Release("p")
	if projects := w.Projects(); len(projects) != 1 || projects[0] != "other" {
		t.Errorf("the store has %q", projects)
	}
	w.answerAll(http.StatusOK)
	for _, tree := range w.db.Trees() {
		if string(tree.Spec().Settings) == "\x01p" {
			w.check(w.Adopt([]*lsm.Tree{tree}))
		}
	}
	w.awaitCount(2) // with no call to load it
	if received := w.settle(); received[1].header("TaskRetryCount") != "0" || len(w.list()) != 0 {
		t.Errorf("the attempt that was cut off was counted: %v", received[1].Header)
	}
}

func (w *world) checkRows() {
	w.t.Helper()
	if report, err := w.Check(w.t.Context()); err != nil || len(report.Problems) > 0 {
		w.t.Fatal(report, err)
	}
}

func TestCheckFindsAnyLostRow(t *testing.T) {
	for _, row := range "cdt" {
		w := newWorld(t)
		w.createQueue("")
		w.add("", "schedule_time "+w.in(time.Hour))
		w.checkRows()
		for _, tree := range w.db.Trees() {
			batch := w.db.NewBatch()
			batch.DeleteRangeIn(tree, []byte{byte(row)}, []byte{byte(row) + 1})
			w.check(batch.Commit())
		}
		if report, err := w.Check(t.Context()); err != nil || len(report.Problems) != 1 {
			t.Errorf("without the %c row: %v, %v", row, report, err)
		}
	}
}
