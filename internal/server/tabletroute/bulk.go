package tabletroute

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/internal/server/forward"
	"github.com/stele/stele/internal/trace"
	"github.com/stele/stele/tablet"
)

// bulk is one MutateRows call.
type bulk struct {
	*Router
	req *bigtablepb.MutateRowsRequest
	// pending are the indexes of the entries that no server has run, in order.
	pending  []int
	outcomes []error
	checked  bool
}

// share is the entries for one server, which commits them all or none. The
// entries of a row are always in one share, and so keep their order.
type share struct {
	peer    *forward.Peer // nil for this server
	indexes []int         // of those that have no outcome yet
	err     error
}

// MutateRows sends each server its entries, all at the same time.
func (r *Router) MutateRows(ctx context.Context, req *bigtablepb.MutateRowsRequest, send func(*bigtablepb.MutateRowsResponse) error) error {
	count := len(req.GetEntries())
	b := &bulk{Router: r, req: req, pending: make([]int, count), outcomes: make([]error, count)}
	for i := range b.pending {
		b.pending[i] = i
	}
	err := r.retry(ctx, false, func() error { return b.round(ctx) })
	if err != nil && len(b.pending) == count {
		return forward.BarRetry(err, slices.ContainsFunc(req.GetEntries(), addsTwice))
	}
	b.fail(b.pending, err)
	return tablet.SendResults(b.outcomes, send)
}

func (b *bulk) fail(indexes []int, err error) {
	for _, i := range indexes {
		b.outcomes[i] = forward.BarRetry(err, addsTwice(b.req.GetEntries()[i]))
	}
}

// round runs the pending entries, and leaves pending those that came to the wrong server.
func (b *bulk) round(ctx context.Context) error {
	shares, err := b.deal(ctx)
	if err != nil {
		return err
	}
	// A single server checks the request itself.
	if len(shares) == 0 || len(shares) > 1 && !b.checked {
		if err := b.check(ctx); err != nil || len(b.pending) == 0 {
			return err
		} else if len(shares) == 0 {
			return forward.ErrWrongOwner // the table has just been made
		}
	}
	b.runAll(ctx, shares)
	if len(shares[0].indexes) == len(b.outcomes) {
		return shares[0].err
	}
	b.pending, err = nil, nil
	for _, s := range shares {
		if errors.Is(s.err, forward.ErrWrongOwner) {
			b.pending, err = append(b.pending, s.indexes...), s.err
		} else {
			b.fail(s.indexes, s.err)
		}
	}
	slices.Sort(b.pending)
	return err
}

// check keeps a request with a bad entry from writing anything, as on one machine.
func (b *bulk) check(ctx context.Context) error {
	var ofEach error
	_, err := confirmed(ctx, b.Router, func() (_ struct{}, ofCall error) {
		ofCall, ofEach = b.store.CheckMutateRows(b.req)
		return struct{}{}, cmp.Or(ofCall, ofEach)
	})
	if b.checked = err == nil; ofEach != nil && errors.Is(err, ofEach) {
		b.fail(b.pending, ofEach)
		b.pending = nil
		return nil
	}
	return err
}

// deal returns no shares if there is no such table.
func (b *bulk) deal(ctx context.Context) (shares []*share, err error) {
	tablets, err := b.tablets(ctx, b.req.GetTableName())
	if isRefusal(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	byTablet, byServer := map[int]*share{}, map[string]*share{}
	for _, i := range b.pending {
		at := tablet.Find(tablets, b.req.GetEntries()[i].GetRowKey())
		s := byTablet[at]
		if s == nil {
			peer, err := b.owner(ctx, tablets[at].Name)
			if err != nil {
				return nil, err
			}
			server := cmp.Or(peer, &forward.Peer{}).Addr
			if s = byServer[server]; s == nil {
				s = &share{peer: peer}
				shares, byServer[server] = append(shares, s), s
			}
			byTablet[at] = s
		}
		s.indexes = append(s.indexes, i)
	}
	return shares, nil
}

func (b *bulk) runAll(ctx context.Context, shares []*share) {
	if len(shares) == 1 {
		b.run(ctx, shares[0])
		return
	}
	var others sync.WaitGroup
	placeless := trace.With(ctx, nil) // the call's place belongs to this goroutine
	for _, s := range shares {
		if s.peer != nil {
			others.Go(func() { b.run(placeless, s) })
		}
	}
	defer func() { // even a panic must not free the request under the others
		defer trace.Begin(ctx, trace.Forward).End()
		others.Wait()
	}()
	if i := slices.IndexFunc(shares, func(s *share) bool { return s.peer == nil }); i >= 0 {
		b.run(ctx, shares[i])
	}
}

func (b *bulk) run(ctx context.Context, s *share) {
	req := &bigtablepb.MutateRowsRequest{
		TableName: b.req.GetTableName(), AuthorizedViewName: b.req.GetAuthorizedViewName(), AppProfileId: b.req.GetAppProfileId(),
		Entries: make([]*bigtablepb.MutateRowsRequest_Entry, len(s.indexes)),
	}
	for i, index := range s.indexes {
		req.Entries[i] = b.req.GetEntries()[index]
	}
	// A store answers in the order of the entries.
	note := func(resp *bigtablepb.MutateRowsResponse) error {
		for _, result := range resp.GetEntries()[:min(len(resp.GetEntries()), len(s.indexes))] {
			b.outcomes[s.indexes[0]], s.indexes = status.ErrorProto(result.GetStatus()), s.indexes[1:]
		}
		return nil
	}
	if s.peer == nil {
		s.err = misrouted(b.store.MutateRows(ctx, req, note))
	} else {
		s.err = forward.Each(ctx, b.forward.Peers, *s.peer, bigtablepb.Bigtable_MutateRows_FullMethodName, req, &bigtablepb.MutateRowsResponse{}, note)
	}
}
