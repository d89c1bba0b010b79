package tablet

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/stele/stele/tablet/internal/schema"
	"github.com/stele/stele/tablet/keyspace"
)

const mendAgainAfter = time.Second

// mendUntilDone mends a catalog that has just come, so that no data call waits for an admin call to do it.
func (s *Store) mendUntilDone(ctx context.Context) {
	for {
		err := s.lockCatalog(ctx, keyspace.Together)
		if err == nil {
			s.admin.Unlock(keyspace.Together)
		}
		if err == nil || s.tenure.Load() == nil || ctx.Err() != nil {
			return
		}
		if !errors.Is(err, keyspace.ErrElsewhere) {
			s.log.Warn("the Bigtable catalog could not be mended", "error", err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(mendAgainAfter):
		}
	}
}

// mend makes the cluster's notices and tablets agree with the catalog, whose last
// owner may have died between two steps. No admin call runs before it, so no client
// has seen a state that it undoes. s.admin is held alone.
func (s *Store) mend(ctx context.Context) error {
	if err := cmp.Or(s.catalog.Load(), s.peers.Refresh(ctx)); err != nil {
		return err
	}
	// Tablets without a catalog are those of a restore that is under way.
	if s.catalog.Exists() {
		tables, tablesErr := s.catalog.Tables.All("")
		backups, backupsErr := s.catalog.Backups.All("")
		if err := cmp.Or(tablesErr, backupsErr); err != nil {
			return err
		}
		if err := s.mendTables(ctx, tables, slices.Concat(dataOf(tables), dataOf(backups))); err != nil {
			return err
		}
	}
	s.mended = true
	return nil
}

func (s *Store) mendTables(ctx context.Context, tables []tableRecord, inUse []keyspace.TableID) error {
	oneTablet := map[keyspace.TableID]string{}
	for _, tablet := range s.peers.Tablets(namespace + "/") {
		if id, _, ok := keyspace.ParseName(namespace, tablet.Name); ok {
			oneTablet[id] = tablet.Name
		}
	}
	unannounced, err := s.mendNotices(ctx, tables)
	if err != nil {
		return err
	}
	if err := s.announceAll(ctx, unannounced, oneTablet); err != nil {
		return err
	}
	for _, id := range inUse {
		delete(oneTablet, id)
	}
	orphans := slices.Collect(maps.Keys(oneTablet))
	return s.gathered(ctx, orphans, func() error {
		for _, id := range orphans {
			s.discard(s.held(id).data)
		}
		return nil
	})
}

// mendNotices finishes changes of schema, retracts the notices of deleted tables, and returns the tables that have none.
func (s *Store) mendNotices(ctx context.Context, tables []tableRecord) (unannounced []tableRecord, err error) {
	current := map[string]bool{}
	for _, record := range tables {
		name := record.Resource.GetName()
		n, _ := s.noticeOf(name) // a damaged one is replaced
		if current[name] = n != nil && n.id() == record.Data; !current[name] {
			unannounced = append(unannounced, record)
		} else if n.progress() == spreading {
			families, err := n.families()
			if err == nil {
				err = s.setFamilies(ctx, name, record.Data, families)
			}
			if err != nil {
				return nil, err
			}
		}
	}
	for name := range s.announcedNames() {
		if !current[name] {
			if err := s.retract(name); err != nil {
				return nil, err
			}
		}
	}
	return unannounced, nil
}

// announceAll learns each table's schema from one of its tablets.
func (s *Store) announceAll(ctx context.Context, tables []tableRecord, oneTablet map[keyspace.TableID]string) error {
	wanted := map[string]bool{}
	for _, record := range tables {
		if oneTablet[record.Data] == "" {
			return missingTablets(record.Resource.GetName())
		}
		wanted[oneTablet[record.Data]] = true
	}
	if len(tables) == 0 {
		return s.markAnnounced()
	}
	return s.gather(ctx, func(group string) bool { return wanted[group] }, func() error {
		for _, record := range tables {
			settings := s.held(record.Data).data.Settings()
			if settings == nil {
				return keyspace.ErrElsewhere // the tablet has split
			}
			families, err := schema.Decode(settings)
			if err == nil {
				err = s.announce(record.Resource.GetName(), record.Data, families, settled)
			}
			if err != nil {
				return err
			}
		}
		return s.markAnnounced()
	})
}

func (s *Store) markAnnounced() error {
	if _, marked := s.peers.Record(announcedKey); marked {
		return nil
	}
	return s.peers.PutRecordAs(CatalogGroup, announcedKey, []byte{1})
}
