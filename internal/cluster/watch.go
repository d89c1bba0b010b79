package cluster

import (
	"context"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	etcd "go.etcd.io/etcd/client/v3"

	"github.com/stele/stele/internal/trace"
)

// retryPause follows a failed request to etcd or the store.
const retryPause = 100 * time.Millisecond

// follow keeps the view current. If etcd has compacted the history that the
// watch needs, everything is read anew.
func (n *Node) follow() {
	for err := n.watch(); sleep(n.ctx, retryPause); {
		if _, unreadable := errors.AsType[unreadableError](err); unreadable {
			_ = n.end(err)
			return
		}
		n.log.Debug("watching the cluster's keys again", "cause", err)
		if !errors.Is(err, rpctypes.ErrCompacted) {
			err = n.watch()
		} else if err = n.reload(); err == nil { // after a failure the next watch tells again
			err = n.watch()
		}
	}
}

func (n *Node) reload() error {
	ctx, cancel := context.WithTimeout(n.ctx, time.Minute)
	defer cancel()
	v, err := loadView(ctx, n.client, n.prefix)
	if err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.view = v
	n.viewChanged()
	return nil
}

func (n *Node) watch() error {
	ctx, cancel := context.WithCancel(etcd.WithRequireLeader(n.ctx))
	defer cancel()
	n.mu.Lock()
	from := n.view.revision + 1
	n.breakWatch, n.watchMembers = cancel, n.memberChanges.Load()
	n.mu.Unlock()
	watcher := etcd.NewWatcher(n.client) // a stream of its own, which may go to another member
	defer watcher.Close()                //nolint:errcheck // it only read
	for response := range watcher.Watch(ctx, n.prefix, etcd.WithPrefix(), etcd.WithRev(from)) {
		if err := response.Err(); err != nil {
			return err
		}
		if err := n.applyEvents(response.Events); err != nil {
			return err
		}
	}
	return errors.New("the watch was closed")
}

// checkWatch hears of a revision that the watch should deliver, and starts it anew
// if it has long delivered nothing, or may be on a member that is no longer used.
func (n *Node) checkWatch(changed int64) {
	const patience = time.Second
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case n.watchMembers != n.memberChanges.Load():
		n.breakWatch()
	case n.view.revision >= changed:
	case n.lagging.revision != n.view.revision:
		n.lagging = moment{time.Now(), n.view.revision}
	case time.Since(n.lagging.at) >= patience:
		n.breakWatch()
		n.lagging = moment{}
	}
}

// moment is a time, and the view's revision then.
type moment struct {
	at       time.Time
	revision int64
}

// applyEvents relies on etcd never dividing one revision between responses.
func (n *Node) applyEvents(events []*etcd.Event) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, event := range events {
		if err := n.view.apply(event.Kv, event.Type == etcd.EventTypeDelete); err != nil {
			return err
		}
		n.view.revision = event.Kv.ModRevision
	}
	n.viewChanged()
	return nil
}

// viewChanged needs n.mu held.
func (n *Node) viewChanged() {
	for id, departed := range n.departures {
		if !n.view.isLive(id) {
			close(departed)
			delete(n.departures, id)
		}
	}
	for name, revision := range n.forgotten {
		if revision <= n.view.revision {
			delete(n.forgotten, name)
		}
	}
	n.notify()
}

// notify wakes whoever waits for a change. n.mu must be held.
func (n *Node) notify() {
	close(n.changed)
	n.changed = make(chan struct{})
}

// await returns once done, which is called with n.mu held, has returned true.
func (n *Node) await(ctx context.Context, done func() bool) error {
	for waited := false; n.ctx.Err() == nil; waited = true {
		n.mu.Lock()
		changed, finished := n.changed, done()
		n.mu.Unlock()
		if finished {
			return nil
		} else if !waited {
			// A call that waits must not keep its place from the transactions that it waits for.
			defer trace.Begin(ctx, trace.Forward).End()
		}
		select {
		case <-changed:
		case <-n.ctx.Done():
		case <-ctx.Done():
			if n.ctx.Err() == nil {
				return ctx.Err()
			}
		}
	}
	return ErrGone
}

func (n *Node) awaitRevision(ctx context.Context, revision int64) error {
	return n.await(ctx, func() bool { return n.view.revision >= revision })
}

// Refresh returns once the map has every change that a server made before the call.
func (n *Node) Refresh(ctx context.Context) error {
	changed, err := n.read(ctx, changedKey)
	if err != nil || changed == nil {
		return err
	}
	return n.awaitRevision(ctx, changed.ModRevision)
}

// Departed returns a channel that is closed once the map no longer has the server.
func (n *Node) Departed(id ID) <-chan struct{} {
	n.mu.Lock()
	defer n.mu.Unlock()
	departed := n.departures[id]
	if departed == nil {
		if departed = make(chan struct{}); n.view.isLive(id) {
			n.departures[id] = departed
		} else {
			close(departed)
		}
	}
	return departed
}

// repeat runs step after each change of the map, and at least every interval, until ctx ends.
func (n *Node) repeat(ctx context.Context, interval time.Duration, step func()) {
	// pace lets the changes of a burst be handled together.
	const pace = 5 * time.Millisecond
	ticks := time.NewTicker(interval)
	defer ticks.Stop()
	for ctx.Err() == nil {
		n.mu.Lock()
		changed := n.changed
		n.mu.Unlock()
		step()
		select {
		case <-changed:
			time.Sleep(pace)
		case <-ticks.C:
		case <-ctx.Done():
		}
	}
}

// sleep reports whether it slept all the time.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
