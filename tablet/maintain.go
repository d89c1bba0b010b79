package tablet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stele/stele/tablet/internal/catalog"
)

const maintainEvery = time.Minute

func (s *Store) maintainUntilDone(ctx context.Context) {
	ticker := time.NewTicker(maintainEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.adopted:
			s.mendUntilDone(ctx)
			continue
		case <-ticker.C:
		}
		if s.peers != nil && !s.tidy(ctx) {
			continue
		}
		if err := s.Maintain(ctx); err != nil && ctx.Err() == nil && !errors.Is(err, ErrElsewhere) {
			s.log.Warn("backup maintenance failed", "error", err)
		}
	}
}

// Maintain takes the automated backups that are due, and discards expired
// backups and old operations. The store calls it every minute, unless
// Options.InlineMaintenance is set.
func (s *Store) Maintain(ctx context.Context) error {
	_, err := change(ctx, s, func() (struct{}, error) {
		errs := []error{s.expire(ctx)}
		tables, err := s.catalog.Tables.All("")
		for _, record := range tables {
			if policy := activePolicy(record.Resource); policy != nil && s.clock().Sub(record.Time) >= day && ctx.Err() == nil {
				errs = append(errs, s.backUpByPolicy(ctx, record, policy))
			}
		}
		return struct{}{}, errors.Join(append(errs, err)...)
	})
	return err
}

func (s *Store) expire(ctx context.Context) error {
	var edit catalog.Edit
	for record, err := range s.catalog.Operations.Scan("", "") {
		if err != nil {
			return err
		}
		if s.clock().Sub(record.Time) > operationLife {
			s.catalog.Operations.Delete(&edit, record.Resource.GetName())
		}
	}
	backups, err := s.catalog.Backups.All("")
	if err != nil {
		return err
	}
	return s.deleteBackups(ctx, &edit, slices.DeleteFunc(backups, func(b backupRecord) bool { return s.refresh(b.Resource) })...)
}

func (s *Store) backUpByPolicy(ctx context.Context, record tableRecord, policy *adminpb.Table_AutomatedBackupPolicy) error {
	source, now := record.Resource.GetName(), s.clock()
	clusters, err := s.catalog.Clusters.All(instanceOf(source) + "/")
	if len(clusters) == 0 {
		return cmp.Or(err, fmt.Errorf("the instance of %s has no cluster for its automated backup", source))
	}
	name, err := s.newBackupName(ctx, clusters[0].Resource.GetName(), fmt.Sprintf("auto-%s-%d", now.UTC().Format("20060102-150405"), record.Data))
	if err != nil {
		return err
	}
	backup := &adminpb.Backup{Name: name, SourceTable: source, ExpireTime: timestamppb.New(now.Add(policy.GetRetentionPeriod().AsDuration()))}
	if hot := policy.GetKeepHotDuration().AsDuration(); hot != 0 {
		backup.BackupType, backup.HotToStandardTime = adminpb.Backup_HOT, timestamppb.New(now.Add(hot))
	}
	var edit catalog.Edit
	record.Time = now
	s.catalog.Tables.Put(&edit, record)
	_, err = s.backUp(ctx, &edit, backup, now)
	return err
}
