package server

import (
	"context"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"

	"github.com/stele/stele/internal/server/describe"
	"github.com/stele/stele/internal/server/rpc"
	"github.com/stele/stele/internal/server/tabletroute"
	"github.com/stele/stele/internal/server/writes"
	"github.com/stele/stele/tablet"
)

// registerBigtable takes a nil router on one machine.
func registerBigtable(server *rpc.Server, store *tablet.Store, router *tabletroute.Router) {
	sample, mutateRows, mutateRow := store.SampleRowKeys, store.MutateRows, store.MutateRow
	if router != nil {
		sample, mutateRows, mutateRow = router.SampleRowKeys, router.MutateRows, router.MutateRow
	}
	server.Register(bigtablepb.File_google_bigtable_v2_bigtable_proto.Services().ByName("Bigtable"), rpc.Handlers{
		"ReadRows":           readRows(store, router),
		"SampleRowKeys":      rpc.Streaming(sample),
		"MutateRows":         writes.MutateRows(mutateRows),
		"MutateRow":          writes.MutateRow(mutateRow),
		"CheckAndMutateRow":  readingWrite(router, store.CheckAndMutateRow),
		"ReadModifyWriteRow": readingWrite(router, store.ReadModifyWriteRow),
		"PingAndWarm":        rpc.Unary(store.PingAndWarm),
	})
	server.Register(adminpb.File_google_bigtable_admin_v2_bigtable_table_admin_proto.Services().ByName("BigtableTableAdmin"), rpc.Handlers{
		"CreateTable":              tabletroute.Admin(router, store.CreateTable),
		"ListTables":               tabletroute.Admin(router, store.ListTables),
		"GetTable":                 tabletroute.Admin(router, store.GetTable),
		"UpdateTable":              tabletroute.Admin(router, store.UpdateTable),
		"DeleteTable":              tabletroute.Admin(router, store.DeleteTable),
		"ModifyColumnFamilies":     tabletroute.Admin(router, store.ModifyColumnFamilies),
		"DropRowRange":             tabletroute.Admin(router, store.DropRowRange),
		"GenerateConsistencyToken": tabletroute.Admin(router, store.GenerateConsistencyToken),
		"CheckConsistency":         tabletroute.Admin(router, store.CheckConsistency),
		"CreateBackup":             tabletroute.Admin(router, store.CreateBackup),
		"GetBackup":                tabletroute.Admin(router, store.GetBackup),
		"UpdateBackup":             tabletroute.Admin(router, store.UpdateBackup),
		"DeleteBackup":             tabletroute.Admin(router, store.DeleteBackup),
		"ListBackups":              tabletroute.Admin(router, store.ListBackups),
		"RestoreTable":             tabletroute.Admin(router, store.RestoreTable),
		"CopyBackup":               tabletroute.Admin(router, store.CopyBackup),
	})
	server.Register(adminpb.File_google_bigtable_admin_v2_bigtable_instance_admin_proto.Services().ByName("BigtableInstanceAdmin"), rpc.Handlers{
		"CreateInstance":        tabletroute.Admin(router, store.CreateInstance),
		"GetInstance":           tabletroute.Admin(router, store.GetInstance),
		"ListInstances":         tabletroute.Admin(router, store.ListInstances),
		"UpdateInstance":        tabletroute.Admin(router, store.UpdateInstance),
		"PartialUpdateInstance": tabletroute.Admin(router, store.PartialUpdateInstance),
		"DeleteInstance":        tabletroute.Admin(router, store.DeleteInstance),
		"CreateCluster":         tabletroute.Admin(router, store.CreateCluster),
		"GetCluster":            tabletroute.Admin(router, store.GetCluster),
		"ListClusters":          tabletroute.Admin(router, store.ListClusters),
		"UpdateCluster":         tabletroute.Admin(router, store.UpdateCluster),
		"PartialUpdateCluster":  tabletroute.Admin(router, store.PartialUpdateCluster),
		"DeleteCluster":         tabletroute.Admin(router, store.DeleteCluster),
	})
}

// readingWrite is [rpc.Unary] for a write that first reads its row.
func readingWrite[M any, Req tabletroute.RowRequest[M], Resp proto.Message](router *tabletroute.Router, serve func(context.Context, Req) (Resp, error)) rpc.Handler {
	return tabletroute.ReadingWrite(router, func(call *rpc.Call, req Req) (Resp, error) {
		return serve(tablet.WithWriteMemory(call.Context(), call), req)
	})
}

func readRows(store *tablet.Store, router *tabletroute.Router) rpc.Handler {
	return func(call *rpc.Call) error {
		req := &bigtablepb.ReadRowsRequest{}
		if err := call.Receive(req); err != nil {
			return err
		}
		if err := call.AdmitRead(describe.IsLookup(req)); err != nil {
			return err
		}
		ctx := call.Context()
		if features := call.Header(tablet.FeaturesHeader); len(features) > 0 {
			ctx = tablet.WithFeatures(ctx, features[0])
		}
		send := func(resp *bigtablepb.ReadRowsResponse) error { return call.Send(resp) }
		if router != nil {
			return router.ReadRows(ctx, req, rowSpool{call}, send)
		}
		return store.ReadRowsSpooled(ctx, req, rowSpool{call}, send)
	}
}

type rowSpool struct{ *rpc.Call }

func (s rowSpool) SendSpooled(rest *bigtablepb.ReadRowsResponse) error {
	return s.Call.SendSpooled(rest)
}
