package tasks_test

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/stele/stele/datastore"
	"github.com/stele/stele/internal/tasks"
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

// Salvage may lose any row, or bring back an older value of it.
func TestMendLeavesNoTaskStranded(t *testing.T) {
	for _, c := range []struct {
		row   byte
		value string // or else the rows are lost
		sent  int
	}{{'c', "", 2}, {'c', "\xff\xff\xff\xff\xff\xff\xff\xf0", 2}, {'d', "", 2}, {'q', "", 2}, {'t', "", 0}, {'t', "junk", 0}} {
		w := newWorld(t)
		w.createQueue("")
		w.add("a", "schedule_time "+w.in(time.Hour))
		w.add("b", "schedule_time "+w.in(time.Hour))
		w.checkRows()
		batch := w.db.NewBatch()
		for _, tree := range w.db.Trees() {
			it := tree.NewIter(lsm.IterOptions{Lower: []byte{c.row}, Upper: []byte{c.row + 1}})
			for more := it.First(); more; more = it.Next() {
				if batch.DeleteIn(tree, it.Key()); c.value != "" {
					batch.SetIn(tree, it.Key(), []byte(c.value))
				}
			}
			w.check(it.Close())
		}
		w.check(batch.Commit())
		if report, err := w.Check(t.Context()); err != nil || len(report.Problems) != 1 {
			t.Errorf("with the %c rows as %q: %v, %v", c.row, c.value, report, err)
		}
		w.Close()
		_, err := tasks.Mend(t.Context(), w.db)
		w.check(err)
		w.restart()
		w.checkRows()
		found := call(w, w.ListQueues, `parent: "$L"`).Queues[0]
		if w.advance(time.Hour); c.row == 'q' {
			w.none()
			call(w, w.ResumeQueue, `name: %q`, found.Name)
		}
		call(w, w.CreateTask, `parent: %q task {http_request {url: "$URL"}}`, found.Name)
		if sent := len(w.settle()); sent != c.sent+1 {
			t.Errorf("with the %c rows as %q, %d tasks were sent", c.row, c.value, sent)
		}
	}
}

func TestEntityOfTheTaskKindFromBeforeQueuesCanBeReadAndDeleted(t *testing.T) {
	w := newWorld(t)
	const key, other = `{path {kind: "_SteleTask" name: "old"}}`, "_SteleTasj"
	call(w, w.datastore.Commit, oneCommit, `mutations {upsert {key {path {kind: "`+other+`" name: "old"}}}}`)
	batch := w.db.NewBatch()
	for _, tree := range w.db.Trees() {
		it := tree.NewIter(lsm.IterOptions{})
		for more := it.First(); more; more = it.Next() {
			batch.SetIn(tree, bytes.ReplaceAll(it.Key(), []byte(other), []byte(datastore.TaskKind)), it.Value())
		}
		w.check(it.Close())
	}
	w.check(batch.Commit())
	w.restart()
	found := func() int { return len(call(w, w.datastore.Lookup, `project_id: "p" keys %s`, key).Found) }
	remove := `mutations {delete ` + key + `}`
	enqueue := strings.Replace(taskEntity("old", "url=$URL"), "insert", "upsert", 1)
	fails(w, codes.InvalidArgument, "both", w.datastore.Commit, oneCommit, enqueue+remove)
	fails(w, codes.InvalidArgument, "both", w.datastore.Commit, oneCommit, remove+enqueue)
	if found() != 1 {
		t.Fatal("the entity cannot be read")
	}
	if call(w, w.datastore.Commit, oneCommit, remove); found() != 0 {
		t.Error("the entity was not deleted")
	}
	fails(w, codes.InvalidArgument, "no delete", w.datastore.Commit, oneCommit, remove)
}
