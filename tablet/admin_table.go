package tablet

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/tablet/internal/catalog"
	"github.com/stele/stele/tablet/internal/cell"
	"github.com/stele/stele/tablet/internal/rowset"
	"github.com/stele/stele/tablet/internal/schema"
	"github.com/stele/stele/tablet/keyspace"
)

const (
	maxTablesPerInstance = 1000
	maxInitialSplits     = 1000
)

// tableRecord holds a table's settings. Its families and granularity are in its schema.
type tableRecord = catalog.Record[*adminpb.Table]

// CreateTable makes a table, and the record of its instance if there is none.
func (s *Store) CreateTable(ctx context.Context, req *adminpb.CreateTableRequest) (*adminpb.Table, error) {
	return change(ctx, s, func() (*adminpb.Table, error) {
		name, err := s.newTableName(req.GetParent(), req.GetTableId())
		if err != nil {
			return nil, err
		}
		families, err := schema.New(req.GetTable())
		if err != nil {
			return nil, err
		}
		settings := &adminpb.Table{Name: name}
		if err := applyMask(settings, req.GetTable(), tableSettings, tableSettings); err != nil {
			return nil, err
		}
		if err := checkSettings(settings, families); err != nil {
			return nil, err
		}
		splits, err := parseSplits(req.GetInitialSplits())
		if err != nil {
			return nil, err
		}
		encoded, err := families.Encode()
		if err != nil {
			return nil, err
		}
		id := s.newID()
		err = s.gathered(ctx, []keyspace.TableID{id}, func() error {
			data, err := s.dir.Create(id, cellKind, encoded, splits)
			if err == nil {
				s.hold(data)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		if err := s.addTable(&catalog.Edit{}, settings, id, families); err != nil {
			return nil, err
		}
		return withSchema(settings, families), nil
	})
}

func (s *Store) newTableName(instance, id string) (string, error) {
	name, err := tableName.child(instance, "tables", id)
	if err != nil {
		return "", err
	}
	if err := s.catalog.Tables.CheckFree(name); err != nil {
		return "", err
	}
	siblings, prefix := 0, instance+"/"
	for other := range s.names() {
		if strings.HasPrefix(other, prefix) {
			siblings++
		}
	}
	if siblings >= maxTablesPerInstance {
		return "", refuse.Precondition("instance %q has reached the limit of %d tables", instance, maxTablesPerInstance)
	}
	return name, nil
}

// addTable commits the record of a table whose tablets exist, together with edit.
// If that fails the record may still be on disk, so the tablets stay for Open to judge.
func (s *Store) addTable(edit *catalog.Edit, settings *adminpb.Table, id keyspace.TableID, families *schema.Schema) error {
	if err := s.ensureInstance(edit, instanceOf(settings.GetName())); err != nil {
		return err
	}
	s.catalog.Tables.Put(edit, tableRecord{Resource: settings, Data: id})
	if err := s.catalog.Commit(edit); err != nil {
		return err
	}
	return s.publish(settings.GetName(), id, families)
}

func parseSplits(splits []*adminpb.CreateTableRequest_Split) ([][]byte, error) {
	if len(splits) > maxInitialSplits {
		return nil, refuse.Invalid("%d initial splits are over the limit of %d", len(splits), maxInitialSplits)
	}
	prefixes := make([][]byte, len(splits))
	for i, split := range splits {
		if err := rowset.CheckKey(split.GetKey()); err != nil {
			return nil, refuse.In(err, "initial split %d", i)
		}
		prefixes[i] = cell.AppendRow(nil, split.GetKey())
	}
	slices.SortFunc(prefixes, bytes.Compare)
	return slices.CompactFunc(prefixes, bytes.Equal), nil
}

// tableAndRecord returns both halves of a table. s.admin is held.
func (s *Store) tableAndRecord(name string) (*table, tableRecord, error) {
	t, err := s.table(name)
	if err != nil {
		return nil, tableRecord{}, err
	}
	record, err := s.catalog.Tables.Get(name)
	return t, record, err
}

// GetTable describes a table; by default its schema.
func (s *Store) GetTable(ctx context.Context, req *adminpb.GetTableRequest) (*adminpb.Table, error) {
	return inspect(ctx, s, func() (*adminpb.Table, error) {
		_, record, err := s.tableAndRecord(req.GetName())
		if err != nil {
			return nil, err
		}
		return s.describe(record.Resource, cmp.Or(req.GetView(), adminpb.Table_SCHEMA_VIEW))
	})
}

// ListTables lists an instance's tables by name; by default only their names.
func (s *Store) ListTables(ctx context.Context, req *adminpb.ListTablesRequest) (*adminpb.ListTablesResponse, error) {
	return inspect(ctx, s, func() (*adminpb.ListTablesResponse, error) {
		if err := instanceName.check(req.GetParent()); err != nil {
			return nil, err
		}
		tables, next, err := page(s.catalog.Tables, req.GetParent()+"/", req.GetPageSize(), req.GetPageToken())
		for i := 0; i < len(tables) && err == nil; i++ {
			tables[i], err = s.describe(tables[i], cmp.Or(req.GetView(), adminpb.Table_NAME_ONLY))
		}
		return &adminpb.ListTablesResponse{Tables: tables, NextPageToken: next}, err
	})
}

// describe returns the parts of a table that a view shows.
func (s *Store) describe(settings *adminpb.Table, view adminpb.Table_View) (*adminpb.Table, error) {
	if _, known := adminpb.Table_View_name[int32(view)]; !known {
		return nil, refuse.Invalid("unknown view %d", view)
	}
	shows := func(part adminpb.Table_View) bool { return view == part || view == adminpb.Table_FULL }
	name := settings.GetName()
	out := &adminpb.Table{Name: name}
	if shows(adminpb.Table_SCHEMA_VIEW) {
		t, err := s.table(name)
		if err != nil {
			return nil, err
		}
		out = withSchema(settings, t.schema.Load())
	}
	if !shows(adminpb.Table_REPLICATION_VIEW) && !shows(adminpb.Table_ENCRYPTION_VIEW) {
		return out, nil
	}
	clusters, err := s.catalog.Clusters.All(instanceOf(name) + "/")
	out.ClusterStates = map[string]*adminpb.Table_ClusterState{}
	for _, cluster := range clusters {
		state := &adminpb.Table_ClusterState{}
		if shows(adminpb.Table_REPLICATION_VIEW) {
			state.ReplicationState = adminpb.Table_ClusterState_READY
		}
		if shows(adminpb.Table_ENCRYPTION_VIEW) {
			state.EncryptionInfo = []*adminpb.EncryptionInfo{noCustomerKey()}
		}
		out.ClusterStates[idOf(cluster.Resource.GetName())] = state
	}
	return out, err
}

// withSchema returns the schema view of a table.
func withSchema(settings *adminpb.Table, families *schema.Schema) *adminpb.Table {
	out := proto.CloneOf(settings)
	out.ColumnFamilies, out.Granularity = families.Configs(), families.Granularity()
	out.EffectiveAutomatedBackupPolicy = proto.CloneOf(activePolicy(settings))
	return out
}

// noCustomerKey is the API's only way to say so. Stele itself encrypts nothing.
func noCustomerKey() *adminpb.EncryptionInfo {
	return &adminpb.EncryptionInfo{EncryptionType: adminpb.EncryptionInfo_GOOGLE_DEFAULT_ENCRYPTION}
}

// DeleteTable discards a table for good. Its backups stay.
func (s *Store) DeleteTable(ctx context.Context, req *adminpb.DeleteTableRequest) (*emptypb.Empty, error) {
	return change(ctx, s, func() (*emptypb.Empty, error) {
		_, record, err := s.tableAndRecord(req.GetName())
		if err != nil {
			return nil, err
		}
		return &emptypb.Empty{}, s.deleteTables(ctx, &catalog.Edit{}, record)
	})
}

// deleteTables deletes all of these tables together with edit, or none if one is protected.
func (s *Store) deleteTables(ctx context.Context, edit *catalog.Edit, records ...tableRecord) error {
	for _, record := range records {
		if err := checkUnprotected(record.Resource); err != nil {
			return err
		}
		s.catalog.Tables.Delete(edit, record.Resource.GetName())
	}
	return s.gathered(ctx, dataOf(records), func() error {
		if err := s.catalog.Commit(edit); err != nil {
			return err
		}
		for _, record := range records {
			if err := s.withdraw(record.Resource.GetName()); err != nil {
				return err
			}
			s.discard(s.held(record.Data).data)
		}
		return nil
	})
}

func dataOf[R catalog.Resource](records []catalog.Record[R]) (ids []keyspace.TableID) {
	for _, record := range records {
		ids = append(ids, record.Data)
	}
	return ids
}

func checkUnprotected(settings *adminpb.Table) error {
	if settings.GetDeletionProtection() {
		return refuse.Precondition("table %q has deletion protection", settings.GetName())
	}
	return nil
}

// ModifyColumnFamilies creates, updates and drops families in order, all or none.
func (s *Store) ModifyColumnFamilies(ctx context.Context, req *adminpb.ModifyColumnFamiliesRequest) (*adminpb.Table, error) {
	return change(ctx, s, func() (*adminpb.Table, error) {
		t, record, err := s.tableAndRecord(req.GetName())
		if err != nil {
			return nil, err
		}
		families, err := t.schema.Load().Modify(req.GetModifications())
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(req.GetModifications(), (*adminpb.ModifyColumnFamiliesRequest_Modification).GetDrop) {
			if err := checkUnprotected(record.Resource); err != nil {
				return nil, err
			}
		}
		if err := families.CheckRowKeySchema(record.Resource.GetRowKeySchema()); err != nil {
			return nil, err
		}
		return withSchema(record.Resource, families), s.setFamilies(ctx, req.GetName(), record.Data, families)
	})
}

func (s *Store) setFamilies(ctx context.Context, name string, id keyspace.TableID, families *schema.Schema) error {
	encoded, err := families.Encode()
	if err != nil {
		return err
	}
	return s.gathered(ctx, []keyspace.TableID{id}, func() error {
		// A cluster changes many tablets in several steps, so it first records where they lead.
		if s.peers != nil {
			if err := s.announce(name, id, families, spreading); err != nil {
				return err
			}
		}
		if err := s.held(id).data.Configure(encoded); err != nil {
			return err
		}
		return s.publish(name, id, families)
	})
}

// DropRowRange deletes the rows with a prefix, or all rows, in one step.
func (s *Store) DropRowRange(ctx context.Context, req *adminpb.DropRowRangeRequest) (*emptypb.Empty, error) {
	return change(ctx, s, func() (*emptypb.Empty, error) {
		t, err := s.table(req.GetName())
		if err != nil {
			return nil, err
		}
		start, end := []byte{0}, []byte(nil)
		switch target := req.GetTarget().(type) {
		case *adminpb.DropRowRangeRequest_RowKeyPrefix:
			if err := rowset.CheckKey(target.RowKeyPrefix); err != nil {
				return nil, refuse.In(err, "row_key_prefix")
			}
			start = cell.AppendRowStem(nil, target.RowKeyPrefix)
			end = lsm.PrefixEnd(start)
		case *adminpb.DropRowRangeRequest_DeleteAllDataFromTable:
			if !target.DeleteAllDataFromTable {
				return &emptypb.Empty{}, nil
			}
		default:
			return nil, refuse.Invalid("give a row_key_prefix or delete_all_data_from_table")
		}
		if end == nil {
			end = cell.PastAllRows()
		}
		id := t.data.ID()
		return &emptypb.Empty{}, s.gathered(ctx, []keyspace.TableID{id}, func() error { return s.dropRows(ctx, s.held(id), start, end) })
	})
}

func (s *Store) dropRows(ctx context.Context, t *table, start, end []byte) error {
	if err := t.dropping.Lock(ctx, keyspace.Alone); err != nil {
		return err
	}
	defer t.dropping.Unlock(keyspace.Alone)
	return s.dir.Write(ctx, func(b *keyspace.Batch) { b.DeleteRange(t.data, start, end) })
}

// CompactTable rewrites a table's files. That applies its garbage-collection
// rules at once, and frees the space of what has been deleted or dropped.
func (s *Store) CompactTable(name string) error {
	if s.db.ReadOnly() {
		return errReadOnly
	}
	t, err := s.table(name)
	if err != nil {
		return err
	}
	return toStatus(t.data.Compact())
}

func (t *table) consistencyToken() string { return fmt.Sprintf("stele-table-%d", t.data.ID()) }

// GenerateConsistencyToken returns a token for CheckConsistency.
func (s *Store) GenerateConsistencyToken(ctx context.Context, req *adminpb.GenerateConsistencyTokenRequest) (*adminpb.GenerateConsistencyTokenResponse, error) {
	return inspect(ctx, s, func() (*adminpb.GenerateConsistencyTokenResponse, error) {
		t, err := s.table(req.GetName())
		if err != nil {
			return nil, err
		}
		return &adminpb.GenerateConsistencyTokenResponse{ConsistencyToken: t.consistencyToken()}, nil
	})
}

// CheckConsistency is true for any token of the table, which has only one copy.
func (s *Store) CheckConsistency(ctx context.Context, req *adminpb.CheckConsistencyRequest) (*adminpb.CheckConsistencyResponse, error) {
	return inspect(ctx, s, func() (*adminpb.CheckConsistencyResponse, error) {
		t, err := s.table(req.GetName())
		if err != nil {
			return nil, err
		}
		if req.GetConsistencyToken() != t.consistencyToken() {
			return nil, refuse.Invalid("consistency token %.80q was not issued for table %q", req.GetConsistencyToken(), req.GetName())
		}
		return &adminpb.CheckConsistencyResponse{Consistent: true}, nil
	})
}
