package tablet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/internal/trace"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/tablet/internal/catalog"
	"github.com/stele/stele/tablet/keyspace"
)

// A cluster moves trees between servers in groups. Each tablet is one, named as
// its tree is, and the catalog is another.
const (
	// GroupPrefix begins the names of all of them.
	GroupPrefix = namespace
	// CatalogGroup is that of the catalog, whose owner answers the admin calls.
	CatalogGroup = catalog.TreeName
)

// ErrElsewhere reports that a call needs a tablet or the catalog, and that this
// server does not hold it. Nothing was changed, though a read may have sent rows.
var ErrElsewhere = status.Error(codes.Unavailable, "nothing was changed: the tablet is not on this server")

// Cluster is what a Store needs of the servers that it shares its tables with.
// Groups and records come from one view, which follows their changes in order.
type Cluster interface {
	// Check fails if other servers may have taken over from this one.
	Check() error
	// Refresh brings the view up to the present.
	Refresh(ctx context.Context) error
	// Tablets returns the groups whose names have the prefix.
	Tablets(prefix string) []Extent
	// Gather runs do with all the matching groups here, and keeps those that it makes here meanwhile.
	Gather(ctx context.Context, match func(group string) bool, do func() error) error

	Record(key string) ([]byte, bool)
	Records(prefix string) map[string][]byte
	// PutRecordAs and DeleteRecordAs fail unless this server owns the group. The view has the change when they return.
	PutRecordAs(group, key string, value []byte) error
	DeleteRecordAs(group, key string) error
}

// membership is the part of a Store that only a cluster uses.
type membership struct {
	peers Cluster
	// holding keeps an empty table from being forgotten while it adopts a tablet.
	holding sync.Mutex
	// reading orders the readers of new notices.
	reading sync.Mutex

	// tenure is set while this server owns the catalog.
	tenure  atomic.Pointer[tenure]
	adopted chan struct{}
	// mended says that tablets and notices agree with the catalog. Store.admin guards it.
	mended bool
}

type tenure struct {
	ctx context.Context //nolint:containedctx // it ends the waits of admin calls
	end context.CancelFunc
}

// join is load for a cluster, where a server starts with nothing.
func (s *Store) join(opts keyspace.Options) (err error) {
	opts.Shared, opts.Fence = true, s.peers.Check
	s.dir, _, err = keyspace.Open(s.db, namespace, opts)
	return err
}

// Spread gives the tablets of one table the same answer.
func Spread(group string) string {
	if id, _, ok := keyspace.ParseName(namespace, group); ok {
		return keyspace.NamePrefix(namespace, id)
	}
	return group
}

// Adopt serves groups whose trees the engine has attached.
func (s *Store) Adopt(groups []string) error {
	for _, group := range groups {
		if group == CatalogGroup {
			s.adoptCatalog()
		} else if err := s.adoptTablet(group); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) adoptTablet(name string) error {
	id, _, ok := keyspace.ParseName(namespace, name)
	if !ok {
		return fmt.Errorf("%w: tree %q is not named like a tablet", lsm.ErrCorrupt, name)
	}
	tree, err := s.db.Tree(name)
	if errors.Is(err, lsm.ErrNotFound) {
		return nil // it split while it was about to leave
	} else if err != nil {
		return err
	}
	s.holding.Lock()
	defer s.holding.Unlock()
	return s.held(id).data.AdoptTablet(tree)
}

func (s *Store) adoptCatalog() {
	s.releaseCatalog()
	ctx, end := context.WithCancel(context.Background())
	s.tenure.Store(&tenure{ctx, end})
	select {
	case s.adopted <- struct{}{}:
	default:
	}
}

// Release stops serving groups, before the engine detaches their trees. Calls
// that are running either finish or fail with [ErrElsewhere].
func (s *Store) Release(groups []string) {
	for _, group := range groups {
		if id, _, ok := keyspace.ParseName(namespace, group); ok {
			t := s.held(id)
			_ = t.dropping.Lock(context.Background(), keyspace.Alone) // it fails only with its context
			t.data.ReleaseTablet(group)
			t.dropping.Unlock(keyspace.Alone)
		} else if group == CatalogGroup {
			s.releaseCatalog()
		}
	}
}

func (s *Store) releaseCatalog() {
	if old := s.tenure.Swap(nil); old != nil {
		old.end()
	}
	_ = s.admin.Lock(context.Background(), keyspace.Alone) // it fails only with its context
	s.mended = false
	s.admin.Unlock(keyspace.Alone)
}

// lockCatalog takes s.admin. In a cluster the catalog is then here, and mended.
func (s *Store) lockCatalog(ctx context.Context, mode keyspace.Mode) error {
	for {
		if err := s.admin.Lock(ctx, mode); err != nil || s.peers == nil {
			return err
		}
		var err error
		switch {
		case s.tenure.Load() == nil || s.peers.Check() != nil:
			err = keyspace.ErrElsewhere
		case s.mended:
			return nil
		case mode == keyspace.Alone:
			err = s.mend(ctx)
		}
		if s.admin.Unlock(mode); err == nil && mode != keyspace.Alone {
			if err = s.lockCatalog(ctx, keyspace.Alone); err == nil {
				s.admin.Unlock(keyspace.Alone)
			}
		}
		if err != nil {
			return err
		}
	}
}

// gathered runs do with all the tablets of these tables or backups here. s.admin is held alone.
func (s *Store) gathered(ctx context.Context, ids []keyspace.TableID, do func() error) error {
	if s.peers == nil || len(ids) == 0 {
		return do()
	}
	wanted := map[keyspace.TableID]bool{}
	for _, id := range ids {
		wanted[id] = true
	}
	return s.gather(ctx, func(group string) bool {
		id, _, ok := keyspace.ParseName(namespace, group)
		return ok && wanted[id]
	}, do)
}

// gather gives up when the catalog is about to leave, unless do has begun.
func (s *Store) gather(ctx context.Context, match func(group string) bool, do func() error) error {
	tenure := s.tenure.Load()
	if tenure == nil {
		return keyspace.ErrElsewhere
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(tenure.ctx, cancel)()
	var outcome error
	began := false
	defer trace.Begin(ctx, trace.Forward).End()
	err := s.peers.Gather(ctx, match, func() error {
		began, outcome = true, do()
		return outcome
	})
	switch {
	case began:
		s.mended = s.mended && outcome == nil
		return outcome
	case tenure.ctx.Err() != nil:
		return keyspace.ErrElsewhere
	}
	return err
}

// tidy forgets the tables of which nothing is here, and reports whether there is a catalog to maintain.
func (s *Store) tidy(ctx context.Context) bool {
	s.holding.Lock()
	s.tablesMu.Lock()
	maps.DeleteFunc(s.byID, func(_ keyspace.TableID, t *table) bool { return !t.data.AnyHeld() })
	s.tablesMu.Unlock()
	s.holding.Unlock()
	if s.admin.Lock(ctx, keyspace.Alone) != nil {
		return false
	}
	defer s.admin.Unlock(keyspace.Alone)
	s.mended = false // this finds the tablets of calls that failed before their record was written
	return s.tenure.Load() != nil && s.mend(ctx) == nil && s.catalog.Exists()
}
