package server_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stele/stele"
	"github.com/stele/stele/datastore"
	"github.com/stele/stele/datastore/mapper"
	"github.com/stele/stele/internal/cluster"
	"github.com/stele/stele/internal/server/datatools"
)

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("waited in vain until", what)
		}
	}
}

// transaction is one on the entity "counter".
type transaction struct {
	f       *fixture
	project string
	id      []byte
}

func (f *fixture) begin(project string) (transaction, error) {
	begun, err := pb.NewDatastoreClient(f.conn).BeginTransaction(f.as(everybody), &pb.BeginTransactionRequest{ProjectId: project})
	return transaction{f, project, begun.GetTransaction()}, err
}

func (tx transaction) read() (int, error) {
	resp, err := pb.NewDatastoreClient(tx.f.conn).Lookup(tx.f.as(everybody), &pb.LookupRequest{
		ProjectId: tx.project, Keys: []*pb.Key{keyNamed("counter")}, ReadOptions: &pb.ReadOptions{ConsistencyType: &pb.ReadOptions_Transaction{Transaction: tx.id}},
	})
	if len(resp.GetFound()) == 0 {
		return 0, err
	}
	return strconv.Atoi(resp.Found[0].Entity.Properties["text"].GetStringValue())
}

func (tx transaction) commit(count int) error {
	req := putRequest(tx.project, "counter", strconv.Itoa(count))
	req.Mode, req.TransactionSelector = pb.CommitRequest_TRANSACTIONAL, &pb.CommitRequest_Transaction{Transaction: tx.id}
	return commit(tx.f.as(everybody), tx.f.conn, req)
}

func (tx transaction) rollback() error {
	_, err := pb.NewDatastoreClient(tx.f.conn).Rollback(tx.f.as(everybody), &pb.RollbackRequest{ProjectId: tx.project, Transaction: tx.id})
	return err
}

// increment returns the count that it found.
func (f *fixture) increment(project string) (int, error) {
	tx, err := f.begin(project)
	if err != nil {
		return 0, err
	}
	count, err := tx.read()
	if err != nil {
		return 0, err
	}
	return count, tx.commit(count + 1)
}

func TestRebalancingAndHandOverFailNoTransaction(t *testing.T) {
	t.Parallel()
	s := newServers(t, 1)
	s.Options.DrainTime = time.Minute // however busy the machine is
	f := s.grow(1).at(s.Servers[1])
	must(t, s.Servers[0].Close())
	const projects = 6
	var callers errgroup.Group
	var stop atomic.Bool
	var counts [projects]atomic.Int64
	for i := range projects {
		callers.Go(func() error {
			for ; !stop.Load(); time.Sleep(5 * time.Millisecond) {
				if found, err := f.increment(fmt.Sprint("p", i)); err != nil || int64(found) != counts[i].Add(1)-1 {
					stop.Store(true)
					return errors.Join(err, fmt.Errorf("project %d had the count %d", i, found))
				}
			}
			return nil
		})
	}
	allGoOn := func() {
		for i := range counts {
			before := counts[i].Load()
			eventually(t, "every project commits", func() bool { return stop.Load() || counts[i].Load() > before+1 })
		}
	}
	allGoOn()
	added := s.grow(1).Servers[2]
	eventually(t, "the new server has its share", func() bool { return stop.Load() || s.State().Servers[1].Groups >= projects/2-1 })
	allGoOn()
	must(t, added.Close())
	allGoOn()
	stop.Store(true)
	must(t, callers.Wait())
}

func TestFailoverOfADatabase(t *testing.T) {
	t.Parallel()
	s := newServers(t, 0)
	s.Lease = 5 * time.Second
	s.grow(1).at(s.Servers[0]).put("p", "counter", "0")
	s.Lease = time.Minute
	f := s.grow(1).at(s.Servers[1])
	allocated := map[int64]bool{}
	allocate := func() {
		incomplete := &pb.Key{Path: []*pb.Key_PathElement{{Kind: "K"}}}
		resp, err := pb.NewDatastoreClient(f.conn).AllocateIds(f.as(everybody), &pb.AllocateIdsRequest{ProjectId: "p", Keys: []*pb.Key{incomplete, incomplete}})
		must(t, err)
		for _, key := range resp.Keys {
			id := key.Path[0].GetId()
			if allocated[id] {
				t.Errorf("the id %d was given out twice", id)
			}
			allocated[id] = true
		}
	}
	allocate()
	var open [3]transaction
	for i := range open {
		var err error
		open[i], err = f.begin("p")
		must(t, err)
	}
	stored, unsent, unanswered := open[0], open[1], open[2]
	must(t, stored.commit(1))

	s.Servers[0].Hang()
	var waiting errgroup.Group
	waiting.Go(func() error {
		wantCode(t, "a commit to the server that hangs", unanswered.commit(2), codes.Unavailable)
		return nil
	})
	// Go's and Java's clients send a commit again if it is UNAVAILABLE.
	const add = `{"upsert": {"key": {"path": [{"kind": "K", "id": 1}]}}, "propertyMask": {}, "propertyTransforms": [{"property": "n", "increment": {"integerValue": 1}}]}`
	for request, want := range map[string]codes.Code{
		`"mode": "NON_TRANSACTIONAL", "mutations": [{"upsert": {"key": {"path": [{"kind": "K", "id": 1}]}}}]`: codes.Unavailable,
		`"mode": "NON_TRANSACTIONAL", "mutations": [{"upsert": {"key": {"path": [{"kind": "K"}]}}}]`:          codes.Unknown,
		`"mode": "NON_TRANSACTIONAL", "mutations": [` + add + `]`:                                             codes.Unknown,
		`"singleUseTransaction": {}, "mutations": [{"insert": {"key": {"path": [{"kind": "K"}]}}}]`:           codes.Unknown,
	} {
		waiting.Go(func() error {
			_, err := f.call(everybody, entities+"Commit", `{"projectId": "p", `+request+`}`)
			wantCode(t, request, err, want)
			return nil
		})
	}
	waiting.Go(func() error {
		_, answer := f.fetch(everybody, "GET /console/api/storage?project=p", "")
		wantIn(t, answer, `"K"`)
		return nil
	})
	wantIn(t, f.do(entities+"RunQuery", `{"projectId": "p", "query": {}}`), `"1"`)
	must(t, waiting.Wait())

	// A client that never heard the answer sends its commit again, and reruns the transaction if the rollback succeeds.
	wantCode(t, "repeating a commit that was stored", stored.commit(1), codes.InvalidArgument)
	wantCode(t, "rolling that back", stored.rollback(), codes.InvalidArgument)
	wantCode(t, "repeating a commit that was not stored", unanswered.commit(2), codes.Aborted)
	must(t, unanswered.rollback())
	_, err := unsent.read()
	wantCode(t, "reading in a lost transaction", err, codes.Aborted)
	allocate()
	if count, err := f.increment("p"); count != 1 || err != nil {
		t.Errorf("the count is %d: %v", count, err)
	}
}

func TestBackgroundWorkFollowsItsDatabase(t *testing.T) {
	t.Parallel()
	s := newServers(t, 0)
	s.Options.DrainTime = 50 * time.Millisecond
	s.grow(1).at(s.Servers[0]).put("p", "first", "")
	f := s.grow(1).at(s.Servers[1])
	const total = 20_000
	for start := 0; start < total; start += 500 {
		req := putRequest("p", "", "")
		req.Mutations = nil
		for i := range 500 {
			one := &pb.Value{ValueType: &pb.Value_IntegerValue{IntegerValue: 1}}
			entity := &pb.Entity{Key: keyNamed(strconv.Itoa(start + i)), Properties: map[string]*pb.Value{"a": one, "b": one}}
			if start == 0 && i < 100 {
				entity.Key.Path[0].Kind = "Slow"
			}
			req.Mutations = append(req.Mutations, &pb.Mutation{Operation: &pb.Mutation_Upsert{Upsert: entity}})
		}
		must(t, commit(f.as(everybody), f.conn, req))
	}
	export := f.do(indexes+"ExportEntities", `{"projectId": "p", "outputUrlPrefix": "gs://p/kept", "entityFilter": {"kinds": ["Slow"]}}`)
	export, _, _ = strings.Cut(export[strings.Index(export, "projects/p/"):], `"`)
	wantIn(t, f.do(operations+"WaitOperation", `{"name": %q}`, export), "SUCCESSFUL")
	f.do(tools+"SetTTL", `{"Database": {"Project": "p"}, "Kind": "Session", "Property": "until"}`)

	started, cancel := context.WithCancel(t.Context())
	var job errgroup.Group
	job.Go(func() error {
		defer cancel()
		spec := datatools.Job{Database: datastore.Database{Project: "p"}, Name: "slow", Rate: 50, Edit: mapper.Edit{Verb: "drop", Kind: "Slow", Property: "b"}}
		result, err := datatools.Map.Call(f.as(everybody), f.conn, spec, func(p mapper.Progress) {
			if p.Updated > 0 {
				cancel()
			}
		})
		if err == nil && (!result.Done || result.Updated != 100) {
			err = fmt.Errorf("the job ended as %+v", result)
		}
		return err
	})
	<-started.Done()
	f.do(entities+"Commit", `{"projectId": "p", "mode": "NON_TRANSACTIONAL", "mutations": [{"upsert": {"key": {"path": [{"kind": "Session", "id": 1}]},
		"properties": {"until": {"timestampValue": %q}}}}]}`, time.Now().Add(2*time.Second).Format(time.RFC3339Nano))
	f.do(indexes+"CreateIndex", `{"projectId": "p", "index": %s}`, indexOn("K"))
	idle, err := f.begin("p")
	must(t, err)
	must(t, s.Servers[0].Close())

	must(t, job.Wait())
	wantCode(t, "a transaction that outlasted the drain", idle.commit(1), codes.Aborted)
	eventually(t, "the index is ready", func() bool { return strings.Contains(f.do(indexes+"ListIndexes", `{"projectId": "p"}`), "READY") })
	eventually(t, "the session has expired", func() bool {
		return !strings.Contains(f.do(entities+"RunQuery", `{"projectId": "p", "gqlQuery": {"queryString": "SELECT * FROM Session"}}`), "entityResults")
	})
	statistics, err := datatools.Statistics.Call(f.as(everybody), f.conn, datastore.Database{Project: "p"}, nil)
	if err != nil || len(statistics.Kinds) != 2 {
		t.Errorf("the statistics are %+v: %v", statistics, err)
	}
	if _, err := f.call(everybody, operations+"GetOperation", fmt.Sprintf(`{"name": %q}`, export)); status.Code(err) != codes.NotFound {
		t.Errorf("an export of a server that has left: %v", err)
	}
}

// taskHandler counts the requests for each path.
type taskHandler struct {
	*httptest.Server
	mu   sync.Mutex
	seen map[string]int
}

func newTaskHandler(t *testing.T) *taskHandler {
	h := &taskHandler{seen: map[string]int{}}
	h.Server = httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.seen[r.URL.Path]++
	}))
	t.Cleanup(h.Close)
	return h
}

func (h *taskHandler) count(path string) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.seen[path]
}

// schedule gives the servers that are yet to start a cron file for the project p.
func (s *servers) schedule(path, when string) {
	s.Options.Services = []stele.Service{{Name: "default", URL: s.handler.URL, Projects: []string{}}}
	s.Options.CronFile, s.Options.CronProject = filepath.Join(s.t.TempDir(), "cron.yaml"), "p"
	must(s.t, os.WriteFile(s.Options.CronFile, fmt.Appendf(nil, "cron:\n- url: %s\n  schedule: %s\n", path, when), 0o600))
}

var minutes = flag.Bool("minutes", false, "run the tests that wait for a schedule, whose least step is a minute")

func TestJobRunsOnceAMinuteWhileItsProjectMoves(t *testing.T) {
	if !*minutes {
		t.Skip("it needs -minutes")
	}
	t.Parallel()
	s := newServers(t, 0)
	s.schedule("/tick", "every 1 minutes synchronized")
	began := time.Now()
	s.grow(1)
	eventually(t, "the first server runs the job", func() bool { return s.handler.count("/tick") > 0 })
	must(t, s.grow(1).Servers[0].Close())
	before := s.handler.count("/tick")
	eventually(t, "the second server runs it", func() bool { return s.handler.count("/tick") > before })
	if runs, due := s.handler.count("/tick"), time.Now().Unix()/60-began.Unix()/60; int64(runs) > due {
		t.Errorf("it ran %d times, and was due %d times", runs, due)
	}
}

func TestSchedulesRunWhereTheirProjectIs(t *testing.T) {
	t.Parallel()
	s := newServers(t, 1)
	s.schedule("/nightly", "every 24 hours")
	f := s.grow(1).at(s.Servers[1])
	eventually(t, "the project has a server", func() bool { return s.Owner(databaseP) != nil })
	must(t, s.Servers[0].Close()) // which has no schedules
	eventually(t, "the scheduler has stored when the job began", func() bool {
		return slices.ContainsFunc(s.State().Groups, func(g cluster.Group) bool { return g.Name == databaseP && !g.Empty })
	})
	wantIn(t, f.get("/console/api/schedules?project=p"), "/nightly")
}

func TestQueuesFollowTheirProject(t *testing.T) {
	t.Parallel()
	s := newServers(t, 1)
	s.at(s.Servers[0]).put("p", "first", "")
	f := s.grow(1).at(s.Servers[1])
	const queue = "projects/p/locations/l/queues/u"
	enqueue := func(database, path string) error {
		_, err := f.call(everybody, entities+"Commit", fmt.Sprintf(`{"projectId": "p", "databaseId": %q, "mode": "NON_TRANSACTIONAL", "mutations": [
			{"upsert": {"key": {"path": [{"kind": "K", "id": 1}]}}},
			{"insert": {"key": {"path": [{"kind": %q}]}, "properties": {"queue": {"stringValue": "u"}, "url": {"stringValue": %q}}}}]}`,
			database, datastore.TaskKind, s.handler.URL+path))
		return err
	}
	f.do(queues+"CreateQueue", `{"parent": "projects/p/locations/l", "queue": {"name": %q}}`, queue)
	must(t, enqueue("", "/before"))
	eventually(t, "the first server sends a task", func() bool { return s.handler.count("/before") > 0 })
	f.do(queues+"PauseQueue", `{"name": %q}`, queue)
	must(t, enqueue("", "/after"))
	must(t, s.Servers[0].Close())

	wantIn(t, f.do(queues+"ListTasks", `{"parent": %q}`, queue), "/after")
	f.do(queues+"ResumeQueue", `{"name": %q}`, queue)
	eventually(t, "the second server sends the other", func() bool { return s.handler.count("/after") > 0 })
	if before, after := s.handler.count("/before"), s.handler.count("/after"); before != 1 || after != 1 {
		t.Errorf("the tasks were sent %d and %d times", before, after)
	}

	wantCode(t, "a task from a named database", enqueue("named", "/never"), codes.FailedPrecondition)
	if found := f.do(entities+"RunQuery", `{"projectId": "p", "databaseId": "named", "query": {}}`); strings.Contains(found, "entityResults") {
		t.Errorf("half of the commit was stored: %s", found)
	}
}
