// Package tabletroute takes Bigtable's calls to the servers of a cluster that hold
// their tablets, and its admin calls to the one that holds the catalog.
//
// It keeps no pin while a call runs, since a tablet.Store refuses what has left it,
// and checks the lease after each snapshot. So no slow client delays a move.
package tabletroute

import (
	"context"
	"errors"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/internal/cluster"
	"github.com/stele/stele/internal/server/forward"
	"github.com/stele/stele/tablet"
)

// Router is safe for concurrent use.
type Router struct {
	forward *forward.Router
	store   *tablet.Store

	mu sync.Mutex
	// tables has the tablets of the tables in use, as of a value of Node.Layout.
	tables map[string][]tablet.Extent
	layout uint64
}

// New returns nil on one machine, where there is no router.
func New(router *forward.Router, store *tablet.Store) *Router {
	if router == nil {
		return nil
	}
	return &Router{forward: router, store: store, tables: map[string][]tablet.Extent{}}
}

// tablets returns a table's tablets in order. Their sizes may be old.
func (r *Router) tablets(ctx context.Context, table string) ([]tablet.Extent, error) {
	return confirmed(ctx, r, func() ([]tablet.Extent, error) {
		layout := r.forward.Node.Layout()
		if tablets := r.cached(table, layout); tablets != nil {
			return tablets, nil
		}
		tablets, err := r.store.Extents(table)
		r.mu.Lock()
		defer r.mu.Unlock()
		if err == nil && r.layout == layout {
			r.tables[table] = tablets
		}
		return tablets, err
	})
}

func (r *Router) cached(table string, layout uint64) []tablet.Extent {
	r.mu.Lock()
	defer r.mu.Unlock()
	if layout > r.layout {
		r.layout = layout
		clear(r.tables)
	}
	return r.tables[table]
}

// confirmed believes a refusal only from a view that is up to date: the table or family may be new.
func confirmed[T any](ctx context.Context, r *Router, check func() (T, error)) (T, error) {
	result, err := check()
	if err != nil {
		if err = r.forward.Node.Refresh(ctx); err == nil {
			result, err = check()
		}
	}
	return result, err
}

// retry runs try until it has found the owners. It may go on after ErrLost if the call only reads.
func (r *Router) retry(ctx context.Context, readsOnly bool, try func() error) error {
	again := false
	return forward.Retry(ctx, func() bool { return readsOnly }, func() error {
		if again {
			if err := r.forward.Node.Refresh(ctx); err != nil {
				return err
			}
		}
		again = true
		return misrouted(try())
	})
}

// misrouted gives one name to all the ways in which a call can come to the wrong place.
func misrouted(err error) error {
	if errors.Is(err, tablet.ErrElsewhere) || errors.Is(err, cluster.ErrMissing) {
		return forward.ErrWrongOwner
	}
	return err
}

// owner returns the server that holds a group, or nil for this one.
func (r *Router) owner(ctx context.Context, group string) (*forward.Peer, error) {
	place, err := r.forward.Locate(ctx, forward.Target{Group: group, Claims: group == tablet.CatalogGroup})
	if err != nil {
		return nil, err
	} else if place.Pin != nil {
		place.Pin.Release()
		return nil, nil
	}
	return new(r.forward.Peer(place)), nil
}

func (r *Router) at(ctx context.Context, group string, here func() error, there func(forward.Peer) error) error {
	peer, err := r.owner(ctx, group)
	switch {
	case err != nil:
		return err
	case peer == nil:
		return here()
	}
	return there(*peer)
}

// atRow runs here if this server holds the tablet of a row, and otherwise there.
func (r *Router) atRow(ctx context.Context, table string, row []byte, readsOnly bool, here func() error, there func(forward.Peer) error) error {
	return r.retry(ctx, readsOnly, func() error {
		tablets, err := r.tablets(ctx, table)
		if isRefusal(err) {
			return here() // the store words it, and may find another fault first
		} else if err != nil {
			return err
		}
		return r.at(ctx, tablets[tablet.Find(tablets, row)].Name, here, there)
	})
}

// isRefusal reports whether the error of Router.tablets is about the table's name.
func isRefusal(err error) bool {
	code := status.Code(err)
	return code == codes.NotFound || code == codes.InvalidArgument
}
