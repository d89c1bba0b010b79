package tabletroute

import (
	"context"

	"cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/stele/stele/internal/server/forward"
	"github.com/stele/stele/internal/server/gate"
	"github.com/stele/stele/tablet"
)

// Spool is a call's, whose contents can also be taken back.
type Spool interface {
	tablet.Spool
	Unspool(visit func(piece []byte) error) error
	DropSpool()
}

// ReadRows reads one tablet after another, each where it is. If a tablet moves
// or its server dies, the read goes on after the last row that was sent.
func (r *Router) ReadRows(ctx context.Context, req *bigtablepb.ReadRowsRequest, spool Spool, send func(*bigtablepb.ReadRowsResponse) error) error {
	if gate.FromPeer(ctx) {
		spool = piecewise{spool, send}
	}
	var relay *tablet.Relay
	err := r.whenKnown(ctx, req.GetTableName(), func() (err error) {
		relay, err = confirmed(ctx, r, func() (*tablet.Relay, error) { return r.store.NewRelay(req) })
		return err
	})
	readTablet := func() error {
		if relay.Done() { // the last server was lost after the last row
			return nil
		}
		tablets, err := r.tablets(ctx, req.GetTableName())
		if err != nil {
			return err
		}
		next := relay.Next(tablets)
		return r.at(ctx, next.Name, func() error { return relay.ReadHere(ctx, next, spool, send) }, func(peer forward.Peer) error {
			defer spool.DropSpool()
			err := forward.Each(ctx, r.forward.Peers, peer, bigtablepb.Bigtable_ReadRows_FullMethodName, relay.Request(next), &emptypb.Empty{},
				func(undecoded *emptypb.Empty) error {
					return relay.Pass(undecoded.ProtoReflect().GetUnknown(), spool, send)
				})
			if err == nil {
				relay.Finished(next)
			}
			return err
		})
	}
	for err == nil && !relay.Done() {
		err = r.retry(ctx, true, readTablet)
	}
	if err == nil && relay.Stats() != nil {
		err = send(&bigtablepb.ReadRowsResponse{RequestStats: relay.Stats()})
	}
	return err
}

// piecewise sends a large row to another server in pieces.
type piecewise struct {
	callSpool
	send func(*bigtablepb.ReadRowsResponse) error
}

type callSpool = Spool // as a field, Spool would hide the method

func (p piecewise) SendSpooled(rest *bigtablepb.ReadRowsResponse) error {
	if err := p.Unspool(func(piece []byte) error { return p.send(tablet.Piece(piece)) }); err != nil {
		return err
	}
	return p.send(rest)
}

// whenKnown runs do once this server knows the table's tablets, or that there is no such table.
func (r *Router) whenKnown(ctx context.Context, table string, do func() error) error {
	return r.retry(ctx, true, func() error {
		if _, err := r.tablets(ctx, table); err != nil && !isRefusal(err) {
			return err
		}
		return do()
	})
}

// SampleRowKeys answers from the cluster's map, and asks no other server.
func (r *Router) SampleRowKeys(ctx context.Context, req *bigtablepb.SampleRowKeysRequest, send func(*bigtablepb.SampleRowKeysResponse) error) error {
	if err := r.forward.Node.Refresh(ctx); err != nil {
		return err
	}
	return r.whenKnown(ctx, req.GetTableName(), func() error { return r.store.SampleRowKeys(ctx, req, send) })
}

// Preview fills a page from as many servers as it takes. ask gets another server's page from a row on.
func (r *Router) Preview(ctx context.Context, req tablet.PreviewRequest, ask func(*forward.Peers, forward.Peer, []byte) (tablet.Preview, error)) (page tablet.Preview, _ error) {
	for {
		var part tablet.Preview
		err := r.atRow(ctx, req.Table, req.Start, true, func() (err error) {
			part, err = r.store.Preview(ctx, req)
			return err
		}, func(peer forward.Peer) (err error) {
			part, err = ask(r.forward.Peers, peer, req.Start)
			return err
		})
		if err != nil {
			return tablet.Preview{}, err
		}
		page.Rows, page.Next, req.Start = append(page.Rows, part.Rows...), part.Next, part.Next
		if len(page.Rows) > int(req.Rows) {
			return tablet.Preview{Rows: page.Rows[:req.Rows], Next: page.Rows[req.Rows].Key}, nil
		} else if page.Next == nil || gate.FromPeer(ctx) {
			return page, nil
		}
	}
}
