package server

import (
	"context"
	"errors"
	"slices"
	"strings"

	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/stele/stele/colmeta"
	"github.com/stele/stele/datastore"
	"github.com/stele/stele/internal/cluster"
	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/internal/server/colmetahttp"
	"github.com/stele/stele/internal/server/forward"
	"github.com/stele/stele/internal/server/gate"
	"github.com/stele/stele/internal/server/indexadmin"
	"github.com/stele/stele/internal/server/rpc"
)

// This file has the answers that no one server of a cluster knows. Each is the plain call on one machine.

const (
	operationsService = "/google.longrunning.Operations/"
	// mostAsked is how many servers one call asks at a time.
	mostAsked = 16
)

func always() bool { return true }

// askOthers returns an answer from each of the other servers. It waits for one that is gone to lose its lease.
func askOthers[T any](ctx context.Context, router *forward.Router, ask func(context.Context, forward.Peer) (T, error)) (answers []T, err error) {
	if router == nil || gate.FromPeer(ctx) {
		return nil, nil
	}
	err = forward.Retry(ctx, always, func() error {
		others, err := router.Others(ctx)
		if err != nil {
			return err
		}
		answers = make([]T, len(others))
		var asking errgroup.Group
		asking.SetLimit(mostAsked)
		for i, peer := range others {
			asking.Go(func() (err error) {
				answers[i], err = ask(ctx, peer)
				return err
			})
		}
		return asking.Wait()
	})
	return answers, err
}

// written returns the rest of the names of the groups that have the prefix and any tree.
func written(ctx context.Context, node *cluster.Node, prefix string) (names []string, err error) {
	if err := node.Refresh(ctx); err != nil {
		return nil, err
	}
	for _, group := range node.Groups(prefix) {
		if !group.Empty {
			names = append(names, group.Name[len(prefix):])
		}
	}
	return names, nil
}

func (s *Server) databases(ctx context.Context) ([]datastore.Database, error) {
	if s.router == nil {
		return s.datastore.Databases(), nil
	}
	names, err := written(ctx, s.router.Node, datastore.GroupPrefix)
	databases := make([]datastore.Database, len(names))
	for i, name := range names {
		databases[i] = datastore.DatabaseOf(datastore.GroupPrefix + name)
	}
	return databases, err
}

// whileHoldingDatabases runs do with every database on this server.
func (s *Server) whileHoldingDatabases(ctx context.Context, do func() error) error {
	if s.router == nil {
		return do()
	}
	return s.router.Node.Gather(ctx, func(group string) bool { return strings.HasPrefix(group, datastore.GroupPrefix) }, do)
}

// colmetaTables lists the catalog. The map of groups is not enough, as a table has a tree before its first commit ends.
func (s *Server) colmetaTables(ctx context.Context, catalog *colmeta.Catalog) ([]string, error) {
	if s.router == nil || gate.FromPeer(ctx) {
		return catalog.Tables(), nil
	}
	candidates, err := written(ctx, s.router.Node, colmeta.GroupPrefix)
	if err != nil {
		return nil, err
	}
	lists, err := askOthers(ctx, s.router, func(ctx context.Context, to forward.Peer) ([]string, error) {
		list, err := forward.GetJSON[colmetahttp.TableList](ctx, s.router.Peers, to, colmetahttp.URLOf(""))
		return list.Tables, err
	})
	if err != nil {
		return nil, err
	}
	seen := slices.Concat(append(lists, catalog.Tables())...)
	slices.Sort(seen)
	var tables []string
	for _, table := range candidates {
		_, exists := slices.BinarySearch(seen, table)
		if !exists { // it may have been between two servers
			if exists, err = s.hasColmetaTable(ctx, catalog, table); err != nil {
				return nil, err
			}
		}
		if exists {
			tables = append(tables, table)
		}
	}
	return tables, nil
}

func (s *Server) hasColmetaTable(ctx context.Context, catalog *colmeta.Catalog, table string) (bool, error) {
	err := s.router.Route(ctx, tableTarget(table), always,
		func(*cluster.Pin) error {
			_, err := catalog.Describe(table, colmeta.At{})
			if errors.Is(err, colmeta.ErrNotFound) {
				return refuse.As(codes.NotFound, err)
			}
			return err
		},
		func(to forward.Peer) error {
			_, err := forward.GetJSON[struct{}](ctx, s.router.Peers, to, colmetahttp.URLOf(table))
			return err
		})
	if status.Code(err) == codes.NotFound {
		return false, nil
	}
	return err == nil, err
}

// anywhere is for a call on an import or an export, of which only the server that ran it knows.
func anywhere[M any, Req proto.Message, Resp rpc.Message[M]](
	router *forward.Router, method string, serve func(context.Context, Req) (Resp, error),
) func(context.Context, Req) (Resp, error) {
	return func(ctx context.Context, req Req) (Resp, error) {
		resp, unknown := serve(ctx, req)
		if status.Code(unknown) != codes.NotFound {
			return resp, unknown
		}
		answers, err := askOthers(ctx, router, func(ctx context.Context, to forward.Peer) (Resp, error) {
			resp, err := forward.Call[M, Resp](ctx, router.Peers, to, operationsService+method, req)
			if status.Code(err) == codes.NotFound {
				return nil, nil
			}
			return resp, err
		})
		if found := slices.IndexFunc(answers, func(resp Resp) bool { return resp != nil }); found >= 0 {
			return answers[found], nil
		} else if err != nil {
			return nil, err
		}
		return nil, unknown
	}
}

type (
	listRequest  = longrunningpb.ListOperationsRequest
	listResponse = longrunningpb.ListOperationsResponse
	listing      = func(context.Context, *listRequest) (*listResponse, error)
)

// A server asks another for one part of a list of operations, by beginning the filter with one of these.
const transfersPart, indexesPart, bigtablePart = "transfers:", "indexes:", "bigtable:"

func askingFor(part string, req *listRequest) *listRequest {
	req = proto.CloneOf(req)
	req.Filter = part + req.Filter
	return req
}

// listOrPart answers a peer with this server's part, and a client with all.
func (o operations) listOrPart(ctx context.Context, req *listRequest) (*listResponse, error) {
	if !gate.FromPeer(ctx) {
		return o.listAll(ctx, req)
	}
	cut := strings.IndexByte(req.Filter, ':') + 1
	part := req.Filter[:cut]
	switch req.Filter = req.Filter[cut:]; part {
	case indexesPart:
		return o.listIndexes(ctx, req)
	case bigtablePart:
		return o.listBigtable(ctx, req)
	}
	transfers, err := o.listTransfers(ctx, req)
	return &listResponse{Operations: transfers}, err
}

func (o operations) listIndexes(ctx context.Context, req *listRequest) (*listResponse, error) {
	return o.listAt(ctx, databaseTarget(indexadmin.DatabaseOf(req.Name)), indexesPart, req, o.indexes.ListOperations)
}

func (o operations) listBigtable(ctx context.Context, req *listRequest) (*listResponse, error) {
	return o.listAt(ctx, bigtableCatalog, bigtablePart, req, o.bigtable.ListOperations)
}

func (o operations) listAt(ctx context.Context, target forward.Target, part string, req *listRequest, list listing) (*listResponse, error) {
	if o.router == nil {
		return list(ctx, req)
	}
	return forward.Ask(ctx, o.router, reads.on(target), operationsService+"ListOperations", askingFor(part, req),
		func(ctx context.Context, _ *listRequest) (*listResponse, error) { return list(ctx, req) })
}

func (o operations) listTransfers(ctx context.Context, req *listRequest) ([]*longrunningpb.Operation, error) {
	all, err := o.transfers.List(req.Name)
	if err != nil {
		return nil, err
	}
	lists, err := askOthers(ctx, o.router, func(ctx context.Context, to forward.Peer) (*listResponse, error) {
		return forward.Call[listResponse](ctx, o.router.Peers, to, operationsService+"ListOperations", askingFor(transfersPart, req))
	})
	for _, list := range lists {
		all = append(all, list.GetOperations()...)
	}
	slices.SortFunc(all, func(a, b *longrunningpb.Operation) int { return strings.Compare(a.Name, b.Name) })
	return all, err
}
