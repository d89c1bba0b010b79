package tablet

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"iter"

	"github.com/stele/stele/lsm"
	"github.com/stele/stele/tablet/internal/schema"
	"github.com/stele/stele/tablet/keyspace"
)

const (
	// noticePrefix and a table's name are the key of its notice.
	noticePrefix = "bigtable/"
	// announcedKey is set once every table of the catalog has had a notice.
	announcedKey = "bigtable-announced"
	noticeHeader = 9
)

// notice is a cluster's record that tells every server a table's id and schema,
// so that data calls do not need the catalog. docs/format-cells.md gives the layout.
//
// A schema changes only with all of the table's tablets gathered, so a server
// that holds one of them has the present notice.
type notice []byte

// progress says whether the tablets' settings are known to equal the notice's schema.
type progress byte

const (
	settled progress = iota
	spreading
)

func (n notice) id() keyspace.TableID { return keyspace.TableID(binary.BigEndian.Uint64(n)) }

func (n notice) progress() progress { return progress(n[noticeHeader-1]) }

func (n notice) families() (*schema.Schema, error) { return schema.Decode(n[noticeHeader:]) }

// noticeOf returns nil for a table that has none.
func (s *Store) noticeOf(name string) (notice, error) {
	value, found := s.peers.Record(noticePrefix + name)
	if found && len(value) < noticeHeader {
		return nil, fmt.Errorf("%w: the cluster's record of table %q has %d bytes", lsm.ErrCorrupt, name, len(value))
	}
	return value, nil
}

func (s *Store) announce(name string, id keyspace.TableID, families *schema.Schema, p progress) error {
	encoded, err := families.Encode()
	if err != nil {
		return err
	}
	value := append(append(binary.BigEndian.AppendUint64(nil, uint64(id)), byte(p)), encoded...)
	if err = s.peers.PutRecordAs(CatalogGroup, noticePrefix+name, value); err != nil {
		s.mended = false
	}
	return err
}

func (s *Store) retract(name string) error {
	return s.peers.DeleteRecordAs(CatalogGroup, noticePrefix+name)
}

// announcedTable returns nil for a table that has no notice.
func (s *Store) announcedTable(name string) (*table, error) {
	n, err := s.noticeOf(name)
	if n == nil {
		return nil, err
	}
	t := s.held(n.id())
	if known := t.notice.Load(); known != nil && bytes.Equal(*known, n) {
		return t, nil
	}
	return s.readNotice(name)
}

// readNotice looks again under the lock, or a slow caller could bring an older schema back.
func (s *Store) readNotice(name string) (*table, error) {
	s.reading.Lock()
	defer s.reading.Unlock()
	n, err := s.noticeOf(name)
	if n == nil {
		return nil, err
	}
	families, err := n.families()
	if err != nil {
		return nil, fmt.Errorf("%w: the cluster's record of table %q: %w", lsm.ErrCorrupt, name, err)
	}
	t := s.held(n.id())
	t.schema.Store(families)
	t.notice.Store(&n)
	return t, nil
}

func (s *Store) announcedNames() iter.Seq[string] {
	return func(yield func(string) bool) {
		for key := range s.peers.Records(noticePrefix) {
			if !yield(key[len(noticePrefix):]) {
				return
			}
		}
	}
}

// awaitsNotices reports whether a table that had no notice just now may yet exist.
// A restore brings tablets and a catalog, whose first owner writes the notices.
func (s *Store) awaitsNotices(name string) bool {
	if _, announced := s.peers.Record(announcedKey); !announced {
		return len(s.peers.Tablets(namespace+"/")) > 0
	}
	_, found := s.peers.Record(noticePrefix + name)
	return found
}
