package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	etcd "go.etcd.io/etcd/client/v3"

	"github.com/stele/stele/internal/trace"
)

// These keep a transaction within etcd's default limits of 128 operations and 1.5 MiB.
const (
	maxOps   = 120
	maxBytes = 1 << 20
)

// errConflict reports a change whose conditions did not hold. Nothing was written.
var errConflict = errors.New("another server changed the cluster first")

// change is operations that are applied together, if the conditions hold.
type change struct {
	conditions []etcd.Cmp
	ops        []etcd.Op
}

func (c *change) add(other change) {
	c.conditions = append(c.conditions, other.conditions...)
	c.ops = append(c.ops, other.ops...)
}

// fitting returns as many of the first changes as one transaction takes, and their number.
func fitting(changes []change) (sum change, count int) {
	size := 0
	for _, c := range changes {
		for _, op := range c.ops {
			size += 2*len(op.KeyBytes()) + len(op.ValueBytes()) // the conditions repeat the keys
		}
		if count > 0 && (size > maxBytes || len(sum.ops)+len(c.ops) > maxOps || len(sum.conditions)+len(c.conditions) > maxOps) {
			break
		}
		sum.add(c)
		count++
	}
	return sum, count
}

// unchanged holds if the key was last written at the revision, where zero means that it is absent.
func (c *Cluster) unchanged(key string, revision int64) etcd.Cmp {
	return etcd.Compare(etcd.ModRevision(c.prefix+key), "=", revision)
}

func (c *Cluster) isAlive(id ID) etcd.Cmp {
	return etcd.Compare(etcd.Version(c.prefix+serversFolder+id.String()), ">", 0)
}

func (c *Cluster) get(key string) etcd.Op { return etcd.OpGet(c.prefix + key) }

func (c *Cluster) remove(key string) etcd.Op { return etcd.OpDelete(c.prefix + key) }

// value is what the keys hold as JSON.
type value interface {
	serverRecord | logRecord | descriptor | wish | fault | identity
}

func encode[T value](v T) string {
	text, _ := json.Marshal(v) // these types cannot fail
	return string(text)
}

func put[T value](c *Cluster, key string, v T, opts ...etcd.OpOption) etcd.Op {
	return etcd.OpPut(c.prefix+key, encode(v), opts...)
}

// write applies a change if this server's lease still stands, and returns its
// revision. After any error but ErrGone, nothing was written.
//
// Each write also bumps the version of a leased key, and requires the version
// before. So it can be sent again until an answer comes: only one copy takes
// effect, and the key tells whether one has.
func (n *Node) write(c change) (revision int64, err error) {
	n.turnMu.Lock()
	defer n.turnMu.Unlock()
	turnKey := n.prefix + turnsFolder + n.id.String()
	var sum change
	sum.add(c)
	sum.add(change{
		[]etcd.Cmp{etcd.Compare(etcd.Version(turnKey), "=", n.turn)},
		[]etcd.Op{etcd.OpPut(turnKey, "", etcd.WithLease(n.lease)), etcd.OpPut(n.prefix+changedKey, "")},
	})
	// A refused change takes a turn too, or a delayed copy could succeed later.
	refusal := etcd.OpTxn(sum.conditions[len(sum.conditions)-1:], []etcd.Op{etcd.OpPut(turnKey, refusedMark, etcd.WithLease(n.lease))}, nil)
	var response *etcd.TxnResponse
	attempts := 0
	err = n.persist(n.ctx, func(ctx context.Context) (err error) {
		attempts++
		response, err = n.client.Txn(ctx).If(sum.conditions...).Then(sum.ops...).Else(refusal, etcd.OpGet(turnKey)).Commit()
		return err
	})
	switch {
	case isOversized(err) && attempts == 1:
		return 0, fmt.Errorf("etcd refused a change: %w", err)
	case err != nil:
		return 0, n.end(fmt.Errorf("write to etcd: %w", err))
	case response.Succeeded:
		n.turn++
		return response.Header.Revision, nil
	}
	turn := response.Responses[1].GetResponseRange().Kvs
	if len(turn) == 0 || turn[0].Version != n.turn+1 {
		return 0, n.end(errLeaseLost)
	}
	if n.turn++; string(turn[0].Value) == refusedMark {
		return 0, errConflict
	}
	return turn[0].ModRevision, nil
}

// refusedMark is the value of a turn whose conditions did not hold.
const refusedMark = "refused"

// writeAll applies independent changes in as few transactions as it can, and
// passes written the range of each that succeeds. One conflict does not stop the others.
func (n *Node) writeAll(changes []change, written func(from, to int, revision int64)) (last int64, err error) {
	for done := 0; done < len(changes); {
		sum, count := fitting(changes[done:])
		revision, failure := n.write(sum)
		switch {
		case errors.Is(failure, errConflict):
			err = failure
		case failure != nil:
			return last, failure
		default:
			if last = revision; written != nil {
				written(done, done+count, revision)
			}
		}
		done += count
	}
	return last, err
}

func isOversized(err error) bool {
	return errors.Is(err, rpctypes.ErrRequestTooLarge) || errors.Is(err, rpctypes.ErrTooManyOps)
}

// isFinal reports whether asking etcd again would give the same error.
func isFinal(err error) bool {
	for _, final := range []error{rpctypes.ErrLeaseNotFound, rpctypes.ErrNoSpace, rpctypes.ErrPermissionDenied, rpctypes.ErrDuplicateKey} {
		if errors.Is(err, final) {
			return true
		}
	}
	return isOversized(err)
}

// persist repeats a request to etcd until it is answered, ctx ends or the
// incarnation does. Attempts are short at first, in case one member is stuck.
func (n *Node) persist(ctx context.Context, request func(context.Context) error) error {
	const longest = 8 * time.Second
	for limit := time.Second; ; limit = min(2*limit, longest) {
		attempt, cancel := context.WithTimeout(n.ctx, limit)
		stop := context.AfterFunc(ctx, cancel)
		err := request(attempt)
		stop()
		cancel()
		switch {
		case n.ctx.Err() != nil:
			return ErrGone
		case err == nil || isFinal(err):
			return err
		case ctx.Err() != nil:
			return ctx.Err()
		}
		n.log.Debug("etcd did not answer", "error", err)
		sleep(n.ctx, retryPause)
	}
}

// read is linearizable. It returns nil if the key is absent.
func (n *Node) read(ctx context.Context, key string) (pair *mvccpb.KeyValue, err error) {
	defer trace.Begin(ctx, trace.Forward).End()
	err = n.persist(ctx, func(ctx context.Context) error {
		response, err := n.client.Get(ctx, n.prefix+key)
		if err == nil && len(response.Kvs) > 0 {
			pair = response.Kvs[0]
		}
		return err
	})
	return pair, err
}

// announce changes this server's record.
func (n *Node) announce(edit func(*serverRecord)) error {
	n.selfMu.Lock()
	defer n.selfMu.Unlock()
	self := n.self
	if edit(&self); self == n.self {
		return nil
	}
	_, err := n.write(change{ops: []etcd.Op{put(n.Cluster, serversFolder+n.id.String(), self, etcd.WithLease(n.lease))}})
	if err == nil {
		n.self = self
	}
	return err
}

// lock takes a lock of the whole cluster, which ends with this server's lease at the latest.
func (n *Node) lock(ctx context.Context, name string) (unlock func(), err error) {
	key := locksFolder + name
	for {
		if err := n.await(ctx, func() bool { return n.view.locks[name] == 0 }); err != nil {
			return nil, err
		}
		_, err := n.write(change{
			[]etcd.Cmp{n.unchanged(key, 0)},
			[]etcd.Op{etcd.OpPut(n.prefix+key, n.id.String(), etcd.WithLease(n.lease))},
		})
		if err == nil {
			return func() { n.discard(key) }, nil
		} else if !errors.Is(err, errConflict) {
			return nil, err
		} else if err := n.Refresh(ctx); err != nil {
			return nil, err
		}
	}
}

// discard removes a leased key. That fails only if the lease, and so the key, is going anyway.
func (n *Node) discard(key string) { _, _ = n.write(change{ops: []etcd.Op{n.remove(key)}}) }
