package main

import (
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	"cloud.google.com/go/datastore/apiv1/datastorepb"
	etcd "go.etcd.io/etcd/client/v3"
	"google.golang.org/api/option"
	"google.golang.org/grpc"

	"github.com/stele/stele"
	"github.com/stele/stele/internal/cluster/clustertest"
	"github.com/stele/stele/internal/daemon"
)

// putEverywhere stores name as a row of a new Bigtable table and of an old one, and as an entity.
func putEverywhere(t *testing.T, conn *grpc.ClientConn, name string) {
	ctx := t.Context()
	admin := must(bigtable.NewAdminClient(ctx, "p", "i", option.WithGRPCConn(conn)))
	must(0, admin.CreateTableFromConf(ctx, &bigtable.TableConf{
		TableID: name, SplitKeys: []string{"b", "c"}, ColumnFamilies: map[string]bigtable.Family{"f": {}},
	}))
	for _, table := range []string{name, "alone"} {
		set := bigtable.NewMutation()
		set.Set("f", "q", 0, []byte(name))
		must(0, tableOn(t, conn, table).Apply(ctx, name, set))
	}
	key := &datastorepb.Key{Path: []*datastorepb.Key_PathElement{{Kind: "Task", IdType: &datastorepb.Key_PathElement_Name{Name: name}}}}
	must(datastorepb.NewDatastoreClient(conn).Commit(ctx, &datastorepb.CommitRequest{
		ProjectId: "p", Mode: datastorepb.CommitRequest_NON_TRANSACTIONAL,
		Mutations: []*datastorepb.Mutation{{Operation: &datastorepb.Mutation_Upsert{Upsert: &datastorepb.Entity{Key: key}}}},
	}))
}

func tableOn(t *testing.T, conn *grpc.ClientConn, name string) *bigtable.Table {
	config := bigtable.ClientConfig{MetricsProvider: bigtable.NoopMetricsProvider{}}
	return must(bigtable.NewClientWithConfig(t.Context(), "p", "i", config, option.WithGRPCConn(conn))).Open(name)
}

func wantEverywhere(t *testing.T, conn *grpc.ClientConn, want ...string) {
	t.Helper()
	ctx := t.Context()
	got := map[string][]string{"tables": must(must(bigtable.NewAdminClient(ctx, "p", "i", option.WithGRPCConn(conn))).Tables(ctx))}
	must(0, tableOn(t, conn, "alone").ReadRows(ctx, bigtable.InfiniteRange(""), func(row bigtable.Row) bool {
		got["rows"] = append(got["rows"], row.Key())
		return true
	}))
	for _, name := range want {
		got["tables' own rows"] = append(got["tables' own rows"], must(tableOn(t, conn, name).ReadRow(ctx, name)).Key())
	}
	query := &datastorepb.RunQueryRequest_Query{Query: &datastorepb.Query{Kind: []*datastorepb.KindExpression{{Name: "Task"}}}}
	for _, result := range must(datastorepb.NewDatastoreClient(conn).RunQuery(ctx, &datastorepb.RunQueryRequest{ProjectId: "p", QueryType: query})).Batch.EntityResults {
		got["entities"] = append(got["entities"], result.Entity.Key.Path[0].GetName())
	}
	for _, what := range []string{"tables", "rows", "tables' own rows", "entities"} {
		if !slices.Equal(got[what], want) {
			t.Errorf("the %s are %q, want %q", what, got[what], want)
		}
	}
}

func TestDataGoesToAClusterAndBack(t *testing.T) {
	must(0, daemon.KeepClientsLocal())
	t.Setenv("BIGTABLE_EMULATOR_HOST", "") // it would make Google's client dial another server
	space, store := clustertest.Etcd(t), "file://"+t.TempDir()
	opts := stele.Options{Memory: 256 << 20, Logger: slog.New(slog.DiscardHandler)}
	onMachine := func(dir string, do func(*grpc.ClientConn)) {
		db := must(stele.Open(dir, opts))
		conn := must(db.Dial())
		do(conn)
		must(0, conn.Close())
		must(0, db.Close())
	}
	first, backup := t.TempDir(), t.TempDir()
	onMachine(first, func(conn *grpc.ClientConn) { putEverywhere(t, conn, "alone") })
	must(runTool(t, "backup", "--data", first, "--to", backup))
	restore := []string{"restore", "--from", backup, "--etcd", space.Addr, "--cluster", space.Prefix, "--store", store}
	must(runTool(t, restore...))

	var addr string
	var conn *grpc.ClientConn
	for range 2 {
		listener := must(net.Listen("tcp", "127.0.0.1:0"))
		addr = listener.Addr().String()
		member := must(stele.Join(t.Context(), stele.Cluster{
			Etcd: stele.Etcd{Endpoints: []string{space.Addr}}, Name: space.Prefix, Store: store, Advertise: addr, Lease: time.Minute, EtcdHistory: -1,
		}, opts))
		go func() { _ = member.Serve(listener) }() // it ends with Close
		dialed := must(member.Dial())
		conn = dialed
		t.Cleanup(func() { _, _ = dialed.Close(), member.Close() })
	}
	wantEverywhere(t, conn, "alone")
	putEverywhere(t, conn, "cluster")
	if _, err := runTool(t, restore...); err == nil || !strings.Contains(err.Error(), "new cluster") {
		t.Errorf("a second restore gave %v", err)
	}

	for _, source := range [][]string{{"--addr", addr}, restore[3:]} {
		backup, restored := t.TempDir(), t.TempDir()
		must(runTool(t, append([]string{"backup", "--to", backup}, source...)...))
		must(runTool(t, "check", "--data", backup))
		must(runTool(t, "restore", "--from", backup, "--data", restored))
		onMachine(restored, func(conn *grpc.ClientConn) {
			putEverywhere(t, conn, "later")
			wantEverywhere(t, conn, "alone", "cluster", "later")
		})
	}
}

func TestBackupFoundsNoCluster(t *testing.T) {
	space, store := clustertest.Etcd(t), t.TempDir()
	_, err := runTool(t, "backup", "--to", t.TempDir(), "--etcd", space.Addr, "--cluster", space.Prefix, "--store", "file://"+store)
	if err == nil || !strings.Contains(err.Error(), "no cluster") {
		t.Errorf("got %v", err)
	}
	keys := must(space.Client(t).Get(t.Context(), "/stele/"+space.Prefix, etcd.WithPrefix()))
	if objects := must(os.ReadDir(store)); keys.Count > 0 || len(objects) > 0 {
		t.Errorf("it left %v and %v", keys.Kvs, objects)
	}
}

func TestClusterFlagsOfBackupAndRestoreAreChecked(t *testing.T) {
	for flags, want := range map[string]string{
		"backup --to %s --etcd 127.0.0.1:1":                      "needs --store",
		"backup --to %s --addr 127.0.0.1:1 --store file:///none": "needs --etcd",
		"restore --from %s":                                      "[data etcd]",
		"restore --from %s --etcd=":                              "--etcd is empty",
	} {
		if _, err := runTool(t, strings.Fields(fmt.Sprintf(flags, t.TempDir()))...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want an error with %q", flags, err, want)
		}
	}
}
