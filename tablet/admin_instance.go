package tablet

import (
	"cmp"
	"context"
	"strings"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/fieldmaskpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/tablet/internal/catalog"
)

// The cluster of an instance that was made by its first table.
const (
	defaultClusterID = "cluster"
	defaultZone      = "local"
)

type instanceRecord = catalog.Record[*adminpb.Instance]

var instanceSettings = []string{"display_name", "type", "edition", "labels"}

// ensureInstance adds the records of an instance and its cluster to edit if
// there are none, since clients of an emulator never create an instance.
func (s *Store) ensureInstance(edit *catalog.Edit, name string) error {
	if _, found, err := s.catalog.Instances.Find(name); found || err != nil {
		return err
	}
	_, err := s.addInstance(edit, name, &adminpb.Instance{}, map[string]*adminpb.Cluster{defaultClusterID: {}})
	return err
}

func (s *Store) addInstance(edit *catalog.Edit, name string, asked *adminpb.Instance, clusters map[string]*adminpb.Cluster) (*adminpb.Instance, error) {
	instance := &adminpb.Instance{Name: name, State: adminpb.Instance_READY, CreateTime: timestamppb.New(s.clock())}
	if err := applyMask(instance, asked, instanceSettings, instanceSettings); err != nil {
		return nil, err
	}
	instance.DisplayName = cmp.Or(instance.GetDisplayName(), idOf(name))
	instance.Type = cmp.Or(instance.GetType(), adminpb.Instance_PRODUCTION)
	s.catalog.Instances.Put(edit, instanceRecord{Resource: instance})
	for id, cluster := range clusters {
		if _, err := s.addCluster(edit, name, id, cluster); err != nil {
			return nil, err
		}
	}
	return instance, nil
}

func projectOf(name string) string { return strings.Join(strings.Split(name, "/")[:2], "/") }

// CreateInstance records an instance and its clusters. They allocate nothing.
func (s *Store) CreateInstance(ctx context.Context, req *adminpb.CreateInstanceRequest) (*longrunningpb.Operation, error) {
	return change(ctx, s, func() (*longrunningpb.Operation, error) {
		name, err := instanceName.child(req.GetParent(), "instances", req.GetInstanceId())
		if err != nil {
			return nil, err
		}
		if n := len(req.GetClusters()); n == 0 || n > maxClusters {
			return nil, refuse.Invalid("an instance needs 1 to %d clusters, got %d", maxClusters, n)
		}
		if err := s.catalog.Instances.CheckFree(name); err != nil {
			return nil, err
		}
		var edit catalog.Edit
		instance, err := s.addInstance(&edit, name, req.GetInstance(), req.GetClusters())
		if err != nil {
			return nil, err
		}
		now := instance.GetCreateTime()
		return s.commitOperation(&edit, instance, &adminpb.CreateInstanceMetadata{OriginalRequest: req, RequestTime: now, FinishTime: now})
	})
}

func (s *Store) instance(name string) (*adminpb.Instance, error) {
	if err := instanceName.check(name); err != nil {
		return nil, err
	}
	record, err := s.catalog.Instances.Get(name)
	return record.Resource, err
}

// GetInstance describes an instance that was created, or that has had a table.
func (s *Store) GetInstance(ctx context.Context, req *adminpb.GetInstanceRequest) (*adminpb.Instance, error) {
	return inspect(ctx, s, func() (*adminpb.Instance, error) { return s.instance(req.GetName()) })
}

// ListInstances lists a project's instances by name.
func (s *Store) ListInstances(ctx context.Context, req *adminpb.ListInstancesRequest) (*adminpb.ListInstancesResponse, error) {
	return inspect(ctx, s, func() (*adminpb.ListInstancesResponse, error) {
		if err := projectName.check(req.GetParent()); err != nil {
			return nil, err
		}
		instances, next, err := page(s.catalog.Instances, req.GetParent()+"/", 0, req.GetPageToken())
		return &adminpb.ListInstancesResponse{Instances: instances, NextPageToken: next}, err
	})
}

func (s *Store) updateInstance(edit *catalog.Edit, req *adminpb.PartialUpdateInstanceRequest) (*adminpb.Instance, error) {
	instance, err := s.instance(req.GetInstance().GetName())
	if err != nil {
		return nil, err
	}
	oldType := instance.GetType()
	if err := applyMask(instance, req.GetInstance(), req.GetUpdateMask().GetPaths(), instanceSettings); err != nil {
		return nil, err
	}
	instance.Type = cmp.Or(instance.GetType(), oldType)
	s.catalog.Instances.Put(edit, instanceRecord{Resource: instance})
	return instance, nil
}

// UpdateInstance changes an instance's display name and type.
func (s *Store) UpdateInstance(ctx context.Context, req *adminpb.Instance) (*adminpb.Instance, error) {
	return change(ctx, s, func() (*adminpb.Instance, error) {
		var edit catalog.Edit
		mask := &fieldmaskpb.FieldMask{Paths: []string{"display_name", "type"}}
		instance, err := s.updateInstance(&edit, &adminpb.PartialUpdateInstanceRequest{Instance: req, UpdateMask: mask})
		if err != nil {
			return nil, err
		}
		return instance, s.catalog.Commit(&edit)
	})
}

// PartialUpdateInstance changes the fields that the mask names.
func (s *Store) PartialUpdateInstance(ctx context.Context, req *adminpb.PartialUpdateInstanceRequest) (*longrunningpb.Operation, error) {
	return change(ctx, s, func() (*longrunningpb.Operation, error) {
		var edit catalog.Edit
		instance, err := s.updateInstance(&edit, req)
		if err != nil {
			return nil, err
		}
		now := timestamppb.New(s.clock())
		return s.commitOperation(&edit, instance, &adminpb.UpdateInstanceMetadata{OriginalRequest: req, RequestTime: now, FinishTime: now})
	})
}

// DeleteInstance discards an instance with all its tables, unless one is protected or it has a backup.
func (s *Store) DeleteInstance(ctx context.Context, req *adminpb.DeleteInstanceRequest) (*emptypb.Empty, error) {
	return change(ctx, s, func() (*emptypb.Empty, error) {
		name := req.GetName()
		if _, err := s.instance(name); err != nil {
			return nil, err
		}
		tables, tablesErr := s.catalog.Tables.All(name + "/")
		clusters, clustersErr := s.catalog.Clusters.All(name + "/")
		if err := cmp.Or(tablesErr, clustersErr, s.checkNoBackups(name)); err != nil {
			return nil, err
		}
		var edit catalog.Edit
		s.catalog.Instances.Delete(&edit, name)
		for _, cluster := range clusters {
			s.catalog.Clusters.Delete(&edit, cluster.Resource.GetName())
		}
		return &emptypb.Empty{}, s.deleteTables(ctx, &edit, tables...)
	})
}

func (s *Store) checkNoBackups(parent string) error {
	backups, err := s.liveBackups(parent + "/")
	if len(backups) > 0 {
		return refuse.Precondition("%q still has the backup %q", parent, backups[0].GetName())
	}
	return err
}
