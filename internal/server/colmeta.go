package server

import (
	"context"
	"net/http"

	"github.com/stele/stele/colmeta"
	"github.com/stele/stele/internal/server/colmetahttp"
	"github.com/stele/stele/internal/server/describe"
	"github.com/stele/stele/internal/server/rpc"
)

func (s *Server) routeColmeta(catalog *colmeta.Catalog) {
	colmetahttp.Register(colmetaRoutes{s.routes, s.grpc}, catalog, func(ctx context.Context) ([]string, error) { return s.colmetaTables(ctx, catalog) })
}

// colmetaRoutes puts each of the catalog's routes behind the gate.
type colmetaRoutes struct {
	routes *http.ServeMux
	server *rpc.Server
}

func (c colmetaRoutes) Handle(pattern string, handler http.Handler) {
	c.routes.Handle(pattern, c.server.Guard(describe.Colmeta(pattern), nil, handler))
}
