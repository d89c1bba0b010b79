package tabletroute

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/stele/stele/internal/server/forward"
	"github.com/stele/stele/internal/server/rpc"
	"github.com/stele/stele/tablet"
)

// readingVerbs begin the names of the admin calls that change nothing.
var readingVerbs = []string{"Get", "List", "Check", "Generate"}

// Admin is [rpc.Unary] on the owner of the catalog. The router may be nil.
func Admin[M any, Req rpc.Message[M], Resp proto.Message](r *Router, serve func(context.Context, Req) (Resp, error)) rpc.Handler {
	if r == nil {
		return rpc.Unary(serve)
	}
	return func(call *rpc.Call) error {
		ctx, req := call.Context(), Req(new(M))
		if err := call.Receive(req); err != nil {
			return err
		}
		readsOnly := slices.ContainsFunc(readingVerbs, func(verb string) bool { return strings.HasPrefix(string(call.Method().Name()), verb) })
		here, there := whole(r, call, req, func(_ *rpc.Call, req Req) (Resp, error) { return serve(ctx, req) })
		return r.retry(ctx, readsOnly, func() error { return r.at(ctx, tablet.CatalogGroup, here, there) })
	}
}

// whole returns the two ways to answer a call that has one response.
func whole[Req, Resp proto.Message](r *Router, call *rpc.Call, req Req, serve func(*rpc.Call, Req) (Resp, error)) (here func() error, there func(forward.Peer) error) {
	here = func() error {
		resp, err := serve(call, req)
		if err != nil {
			return err
		}
		return call.Send(resp)
	}
	return here, func(peer forward.Peer) error { return r.forward.Peers.Relay(call, peer, req) }
}
