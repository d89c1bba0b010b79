package console

import (
	"maps"
	"net/http"
	"runtime/metrics"
	"slices"
	"strings"
	"time"

	"github.com/stele/stele/internal/server/gate"
)

type project struct {
	ID        string   `json:"id"`
	Databases []string `json:"databases"`
	Tables    int      `json:"tables"`
	Queues    bool     `json:"queues"`
	Schedules bool     `json:"schedules"`
}

// projects lists those that have data or calls on record, and that the caller may read.
func (c Config) projects(r *http.Request) ([]*project, error) {
	found := map[string]*project{}
	named := func(id string) *project {
		if found[id] == nil {
			found[id] = &project{ID: id, Databases: []string{}}
		}
		return found[id]
	}
	databases, err := c.Databases(r.Context())
	if err != nil {
		return nil, err
	}
	for _, database := range databases {
		p := named(database.Project)
		p.Databases = append(p.Databases, database.ID)
	}
	for _, table := range c.Bigtable.TableNames() {
		named(strings.Split(table, "/")[1]).Tables++
	}
	for _, id := range c.Tasks.Projects() {
		named(id).Queues = id != c.Cron.Project()
	}
	if id := c.Cron.Project(); id != "" {
		named(id).Schedules = true
	}
	for _, id := range c.Server.Timelines().Projects() {
		named(id)
	}
	visible := []*project{}
	for _, id := range slices.Sorted(maps.Keys(found)) {
		if id != gate.WholeServer && gate.Permits(r.Context(), gate.Read, id) {
			visible = append(visible, found[id])
		}
	}
	return visible, nil
}

type serverStatus struct {
	Queue   queueStatus   `json:"queue"`
	Memory  memoryStatus  `json:"memory"`
	Storage storageStatus `json:"storage"`
}

type queueStatus struct {
	Places  int `json:"places"`
	Running int `json:"running"`
	Pending int `json:"pending"`
	Calls   int `json:"calls"`
}

type memoryStatus struct {
	Limit     int64  `json:"limit"`
	Heap      uint64 `json:"heap"`
	Cache     int64  `json:"cache"`
	Memtables int64  `json:"memtables"`
	Missed    int64  `json:"missed"`
}

type storageStatus struct {
	Tables      int64         `json:"tables"`
	Values      int64         `json:"values"`
	Log         int64         `json:"log"`
	Compactions int64         `json:"compactions"`
	Stalled     time.Duration `json:"stalled"`
	Error       string        `json:"error,omitempty"`
}

func (c Config) status(*http.Request) (serverStatus, error) {
	queue, engine := c.Server.Admission(), c.Engine.Metrics()
	heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(heap)
	status := serverStatus{
		queueStatus{queue.Places, queue.Running, queue.Pending, queue.Calls},
		memoryStatus{c.Memory, heap[0].Value.Uint64(), engine.CacheBytes, engine.MemtableBytes, engine.CacheMissBytes},
		storageStatus{Tables: engine.TableBytes, Values: engine.ValueBytes, Log: engine.LogBytes, Compactions: engine.Compactions, Stalled: engine.Stalled},
	}
	if engine.Err != nil {
		status.Storage.Error = engine.Err.Error()
	}
	return status, nil
}
