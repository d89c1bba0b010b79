package server

import (
	"net/http/pprof"
	"time"

	"github.com/stele/stele/internal/server/gate"
	"github.com/stele/stele/internal/server/metrics"
)

// routeObservers adds metrics and profiles. They answer however busy the server is.
func (s *Server) routeObservers(config Config) {
	s.handle("GET /metrics", gate.Read, metrics.Handler(metrics.Sources{
		Calls: s.grpc.Gate.Metrics, Queue: s.grpc.Gate.Queue, Engine: config.Engine, Workers: config.Workers,
		OpenTransactions: func() int { return config.Datastore.OpenTransactions(time.Hour) },
	}).ServeHTTP)
	s.handle("GET /debug/pprof/", gate.Admin, pprof.Index)
	s.handle("GET /debug/pprof/profile", gate.Admin, pprof.Profile)
	s.handle("GET /debug/pprof/trace", gate.Admin, pprof.Trace)
}
