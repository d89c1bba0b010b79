package server

import (
	"net/http/pprof"
	"time"

	"github.com/stele/stele/internal/cluster"
	"github.com/stele/stele/internal/server/gate"
	"github.com/stele/stele/internal/server/metrics"
)

// routeObservers adds metrics and profiles. They answer however busy the server is.
func (s *Server) routeObservers(config Config) {
	sources := metrics.Sources{
		Calls: s.grpc.Gate.Metrics, Queue: s.grpc.Gate.Queue, Engine: config.Engine, Workers: config.Workers, Tasks: config.Tasks,
		OpenTransactions: func() int { return config.Datastore.OpenTransactions(time.Hour) },
	}
	if config.Node != nil {
		sources.Cluster = config.Node.Collect
		config.Node.ObserveLoad(func() cluster.Load {
			q := s.grpc.Gate.Queue.Stats()
			return cluster.Load{Running: 100 * q.Running / q.Places, Pending: 100 * q.Pending / q.Places}
		})
	}
	s.handle("GET /metrics", gate.Read, metrics.Handler(sources).ServeHTTP)
	s.handle("GET /debug/pprof/", gate.Admin, pprof.Index)
	s.handle("GET /debug/pprof/profile", gate.Admin, pprof.Profile)
	s.handle("GET /debug/pprof/trace", gate.Admin, pprof.Trace)
}
