package cluster

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	etcd "go.etcd.io/etcd/client/v3"
	"golang.org/x/sys/unix"
)

const (
	// renewals is the number of keepalives, and of probes of the store, in one lease time.
	renewals = 5
	// marginShare divides the lease time to give the part that is not relied on, for clocks of unequal rate.
	marginShare = 10
)

var errLeaseLost = errors.New("its lease in etcd has ended")

// uptime reads the clock that leases are counted on.
func uptime() time.Duration {
	var now unix.Timespec
	if err := unix.ClockGettime(leaseClock, &now); err != nil {
		panic(err) // every supported kernel has the clock
	}
	return time.Duration(now.Nano())
}

// extendLease notes that etcd answered a request for the lease that was sent at the given uptime.
func (n *Node) extendLease(sent time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	old := n.deadline.Load()
	if n.deadline.Store(max(old, int64(sent+n.trustedTime()))); int64(uptime()) >= old {
		n.notify()
	}
}

func (n *Node) trustedTime() time.Duration { return n.leaseTime - n.leaseTime/marginShare }

func (n *Node) isLeaseInDoubt() bool { return readFence && int64(uptime()) >= n.deadline.Load() }

// Check is the read fence. If it returns nil, no other server had taken a group
// from this one when it was called, so whatever was read before is not stale.
func (n *Node) Check() error {
	if n.ctx.Err() != nil {
		return ErrGone
	} else if n.isLeaseInDoubt() {
		return errInDoubt
	}
	return nil
}

// confirm is the write fence. If it returns nil, the log segments that were
// stored before the call lie before any end that a master will record.
func (n *Node) confirm(ctx context.Context) error {
	if !writeFence {
		return nil
	}
	key, err := n.read(ctx, serversFolder+n.id.String())
	if err != nil {
		return err
	} else if key == nil {
		return n.end(errLeaseLost)
	}
	return nil
}

// keepLease renews the lease. While that fails calls wait, since etcd may only
// be electing a leader; a lease time later the incarnation ends. A renewal does
// not wait for the one before, which may have gone to a member that is stuck.
func (n *Node) keepLease() {
	var attempts sync.WaitGroup
	defer attempts.Wait()
	for interval := n.leaseTime / renewals; sleep(n.ctx, interval/4); {
		switch left := time.Duration(n.deadline.Load()) - uptime(); {
		case readFence && left < -n.leaseTime:
			_ = n.end(errors.New("its lease ran out: it was paused, or etcd did not answer"))
		case left < n.trustedTime()-interval:
			attempts.Go(func() {
				if err := n.renew(); readFence && (errors.Is(err, errLeaseLost) || errors.Is(err, rpctypes.ErrLeaseNotFound)) {
					_ = n.end(errLeaseLost)
				}
			})
		}
	}
}

func (n *Node) renew() error {
	ctx, cancel := context.WithTimeout(n.ctx, n.trustedTime())
	defer cancel()
	sent := uptime()
	if _, err := n.client.KeepAliveOnce(ctx, n.lease); err != nil {
		return err
	}
	// A leader that has lost its quorum still renews leases, but answers no linearizable read.
	response, err := n.client.Txn(ctx).If(n.isAlive(n.id)).Then(n.get(changedKey)).Commit()
	if err != nil {
		return err
	} else if !response.Succeeded {
		return errLeaseLost
	}
	n.extendLease(sent)
	for _, changed := range response.Responses[0].GetResponseRange().Kvs {
		n.checkWatch(changed.ModRevision)
	}
	return nil
}

// probeStore ends the incarnation if a store has not answered for a lease time,
// so that servers which can use it take over. After a request has failed, the
// answer to a read is not enough.
func (n *Node) probeStore(m marker) {
	answered, failures := uptime(), m.store.Requests().Failures
	for sleep(n.ctx, n.leaseTime/renewals) {
		// A process that was paused gets one whole attempt.
		ctx, cancel := context.WithTimeout(n.ctx, max(answered+n.leaseTime-uptime(), n.leaseTime/2))
		err := n.verify(ctx, m)
		if err == nil && m.store.Requests().Failures != failures {
			if err = n.checkWrites(ctx); err == nil {
				failures = m.store.Requests().Failures
			}
		}
		cancel()
		if err == nil {
			answered = uptime()
		} else if readFence && (uptime()-answered >= n.leaseTime || errors.Is(err, errWrongStore)) {
			_ = n.end(err)
		}
	}
}

// revoke ends a lease that is no longer relied on, so that nobody has to wait for it.
func (c *Cluster) revoke(lease etcd.LeaseID) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	_, _ = c.client.Revoke(ctx, lease) // or else it runs out
}
