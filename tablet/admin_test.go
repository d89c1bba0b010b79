package tablet_test

import (
	"fmt"
	"path"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/stele/stele/internal/vfs/simdisk"
	"github.com/stele/stele/tablet"
)

const day = 24 * time.Hour

// in returns the fields of a timestamp that lies d ahead.
func (w *world) in(d time.Duration) string { return fmt.Sprint("seconds: ", w.now().Add(d).Unix()) }

func (w *world) createBackup(id string, life time.Duration) *longrunningpb.Operation {
	w.t.Helper()
	return call(w, w.CreateBackup, `parent: "$C" backup_id: %q backup {source_table: "$T" expire_time {%s}}`, id, w.in(life))
}

func wantMessage[M any, P interface {
	*M
	proto.Message
}](t *testing.T, got P, want string) {
	t.Helper()
	if !proto.Equal(got, parse[M, P](t, want)) {
		t.Errorf(" got %v\nwant %s", got, want)
	}
}

func wantIDs[R interface{ GetName() string }](t *testing.T, resources []R, want string) {
	t.Helper()
	var ids []string
	for _, r := range resources {
		ids = append(ids, path.Base(r.GetName()))
	}
	if got := strings.Join(ids, " "); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTableViews(t *testing.T) {
	w := newWorld(t)
	const schema = `granularity: MICROS deletion_protection: true column_families {key: "f" value {gc_rule {max_num_versions: 2}}} `
	wantMessage(t, call(w, w.CreateTable, `parent: "$I" table_id: "t" table {%s}`, schema), `name: "$T" `+schema)
	w.restart()
	for view, want := range map[string]string{
		"VIEW_UNSPECIFIED": schema,
		"NAME_ONLY":        "",
		"REPLICATION_VIEW": `cluster_states {key: "cluster" value {replication_state: READY}}`,
		"FULL":             schema + `cluster_states {key: "cluster" value {replication_state: READY encryption_info {encryption_type: GOOGLE_DEFAULT_ENCRYPTION}}}`,
	} {
		wantMessage(t, call(w, w.GetTable, `name: "$T" view: %s`, view), `name: "$T" `+want)
	}
}

func TestListTablesPages(t *testing.T) {
	w := newWorld(t)
	for _, id := range []string{"c", "a", "e", "b", "d"} {
		call(w, w.CreateTable, `parent: "$I" table_id: %q`, id)
	}
	call(w, w.CreateTable, `parent: "$I2" table_id: "other"`)
	first := call(w, w.ListTables, `parent: "$I" page_size: 2`)
	wantIDs(t, first.GetTables(), "a b")
	call(w, w.DeleteTable, `name: "$I/tables/b"`)
	rest := call(w, w.ListTables, `parent: "$I" page_size: 3 page_token: %q`, first.GetNextPageToken())
	wantMessage(t, rest, `tables {name: "$I/tables/c"} tables {name: "$I/tables/d"} tables {name: "$I/tables/e"}`)
}

func TestRecreatedTableStartsEmpty(t *testing.T) {
	w := newWorld(t)
	w.createTable("")
	w.mutate("r", setCell("f", "q", 0, nil))
	token := call(w, w.GenerateConsistencyToken, `name: "$T"`).GetConsistencyToken()
	wantMessage(t, call(w, w.CheckConsistency, `name: "$T" consistency_token: %q`, token), "consistent: true")
	call(w, w.DeleteTable, `name: "$T"`)
	w.restart()
	w.createTable("")
	w.cutPower()
	w.wantCells(wholeTable, "")
	fails(w, invalid, w.CheckConsistency, `name: "$T" consistency_token: %q`, token)
}

func TestDeletionProtection(t *testing.T) {
	w := newWorld(t)
	w.createTable("")
	const mask = `update_mask {paths: "deletion_protection"}`
	call(w, w.UpdateTable, `table {name: "$T" deletion_protection: true} `+mask)
	w.restart()
	fails(w, codes.FailedPrecondition, w.DeleteTable, `name: "$T"`)
	fails(w, codes.FailedPrecondition, w.DeleteInstance, `name: "$I"`)
	fails(w, codes.FailedPrecondition, w.ModifyColumnFamilies, `name: "$T" modifications {id: "f" drop: true}`)
	call(w, w.MutateRow, wholeTable+`row_key: "r" mutations {delete_from_row {}}`)
	call(w, w.UpdateTable, `table {name: "$T"} `+mask)
	call(w, w.DeleteTable, `name: "$T"`)
}

func TestUpdateWithoutMaskChangesOnlyTheRule(t *testing.T) {
	w := newWorld(t)
	w.createTable("")
	const update, text = `name: "$T" modifications {id: "f" update {%s} %s}`, `value_type {string_type {}} `
	call(w, w.ModifyColumnFamilies, update, text+"gc_rule {max_num_versions: 9}", `update_mask {paths: "value_type"}`)
	wantMessage(t, call(w, w.GetTable, `name: "$T"`).GetColumnFamilies()["f"], text)
	described := call(w, w.ModifyColumnFamilies, update, "gc_rule {max_num_versions: 1}", "")
	wantMessage(t, described.GetColumnFamilies()["f"], text+"gc_rule {max_num_versions: 1}")
}

func TestRowKeySchemaIsAddedOrCleared(t *testing.T) {
	w := newWorld(t)
	w.createTable("")
	const update = `table {name: "$T" %s} update_mask {paths: "row_key_schema"} ignore_warnings: %v`
	fields := func(name string) string {
		return fmt.Sprintf(`fields {field_name: %q type {bytes_type {encoding {raw {}}}}} encoding {singleton {}}`, name)
	}
	fails(w, invalid, w.UpdateTable, update, "row_key_schema {"+fields("f")+"}", false)
	call(w, w.UpdateTable, update, "row_key_schema {"+fields("id")+"}", false)
	fails(w, invalid, w.UpdateTable, update, "row_key_schema {"+fields("other")+"}", true)
	fails(w, invalid, w.ModifyColumnFamilies, `name: "$T" modifications {id: "id" create {}}`)
	fails(w, invalid, w.UpdateTable, update, "", false)
	wantMessage(t, call(w, w.GetTable, `name: "$T"`).GetRowKeySchema(), fields("id"))
	call(w, w.UpdateTable, update, "", true)
	call(w, w.ModifyColumnFamilies, `name: "$T" modifications {id: "id" create {}}`)
}

func TestBackupOutlivesRulesAndSource(t *testing.T) {
	w := newWorld(t, tiny)
	call(w, w.CreateTable, `parent: "$I" table_id: "t" table {column_families {key: "f" value {gc_rule {max_age {seconds: 60}}}}}`)
	w.mutate("r", setCell("f", "q", -1, []byte("old")))
	want := fmt.Sprintf("r/f:q@%d=old", epoch.UnixMicro())
	w.createBackup("b", 10*day)
	call(w, w.CopyBackup, `parent: "$I2/clusters/c" backup_id: "copy" source_backup: "$C/backups/b" expire_time {%s}`, w.in(20*day))
	fails(w, codes.FailedPrecondition, w.CopyBackup, `parent: "$C" backup_id: "x" source_backup: "$I2/clusters/c/backups/copy" expire_time {%s}`, w.in(day))

	w.advance(11 * day)
	for _, tree := range w.db.Trees() {
		w.check(tree.Compact(nil, nil))
	}
	w.wantCells(wholeTable, "")
	fails(w, notFound, w.GetBackup, `name: "$C/backups/b"`)
	call(w, w.DeleteTable, `name: "$T"`)
	w.check(w.Maintain(w.ctx))
	if n := len(w.db.Trees()); n != 2 {
		t.Errorf("%d trees are left, want the catalog and the copy", n)
	}

	w.restart()
	restored := &adminpb.Table{}
	w.check(call(w, w.RestoreTable, `parent: "$I" table_id: "t" backup: "$I2/clusters/c/backups/copy"`).GetResponse().UnmarshalTo(restored))
	if info := restored.GetRestoreInfo().GetBackupInfo(); info.GetSourceTable() != table || info.GetSourceBackup() != cluster+"/backups/b" {
		t.Errorf("restored from %v", info)
	}
	w.check(w.CompactTable(table))
	w.wantCells(wholeTable, want)
}

func TestBackupCopiesNoData(t *testing.T) {
	w := newWorld(t)
	w.createTable("")
	w.fill(2000, 1000)
	w.check(w.CompactTable(table))
	before := w.disk.Used()
	w.createBackup("b", day)
	call(w, w.RestoreTable, `parent: "$I" table_id: "r" backup: "$C/backups/b"`)
	if grown := w.disk.Used() - before; grown > 200<<10 {
		t.Errorf("a backup and a restore of 2 MB took %d bytes", grown)
	}
	if size := call(w, w.GetBackup, `name: "$C/backups/b"`).GetSizeBytes(); size < 1<<20 {
		t.Errorf("size_bytes is %d", size)
	}
}

func TestHotBackupCools(t *testing.T) {
	w := newWorld(t)
	w.createTable("")
	call(w, w.CreateBackup, `parent: "$C" backup_id: "b" backup {source_table: "$T" expire_time {%s} backup_type: HOT}`, w.in(day))
	updated := call(w, w.UpdateBackup, `backup {name: "$C/backups/b" expire_time {%s} hot_to_standard_time {%s}}
		update_mask {paths: ["expire_time", "hot_to_standard_time"]}`, w.in(3*day), w.in(2*day))
	w.advance(2 * day)
	if cooled := call(w, w.GetBackup, `name: "$C/backups/b"`); updated.GetBackupType() != adminpb.Backup_HOT || cooled.GetBackupType() != adminpb.Backup_STANDARD {
		t.Errorf("went from %v to %v", updated, cooled)
	}
	w.advance(day)
	w.createBackup("b", day) // the name of an expired backup is free
}

func TestAutomatedBackups(t *testing.T) {
	w := newWorld(t)
	call(w, w.CreateTable, `parent: "$I" table_id: "t" table {automated_backup_policy {retention_period {seconds: 259200}}}`)
	const list = `parent: "$I/clusters/-" order_by: "start_time"`
	for range 9 {
		w.check(w.Maintain(w.ctx))
		w.advance(day / 2)
		w.restart()
	}
	wantIDs(t, call(w, w.ListBackups, list).GetBackups(), "auto-20300103-000000-1 auto-20300104-000000-1 auto-20300105-000000-1")
	call(w, w.UpdateTable, `table {name: "$T" automated_backup_policy {disabled: true}} update_mask {paths: "automated_backup_policy.disabled"}`)
	w.advance(2 * day)
	w.check(w.Maintain(w.ctx))
	wantIDs(t, call(w, w.ListBackups, list).GetBackups(), "auto-20300105-000000-1")
}

func TestAutomatedBackupsTurnOnAndOffAsClientsAsk(t *testing.T) {
	w := newWorld(t)
	w.createTable("")
	const policy = "automated_backup_policy"
	for _, step := range []struct {
		fields, path string
		backups      int
	}{
		{`disabled: true`, policy + ".disabled", 0},
		{``, "deletion_protection", 0},
		{`retention_period {seconds: 864000}`, policy + ".retention_period", 1},
		{``, "deletion_protection", 2},
		{``, policy, 2},
	} {
		call(w, w.UpdateTable, `table {name: "$T" %s {%s}} update_mask {paths: %q}`, policy, step.fields, step.path)
		w.check(w.Maintain(w.ctx))
		if got := call(w, w.ListBackups, `parent: "$C"`).GetBackups(); len(got) != step.backups {
			t.Errorf("after %+v there are %d backups", step, len(got))
		}
		w.advance(day)
	}
}

func TestListBackups(t *testing.T) {
	w := newWorld(t)
	w.createTable("")
	for i, id := range []string{"owl", "Howl", "cat", "dog"} {
		w.createBackup(id, time.Duration(10-2*i)*day)
		w.advance(time.Hour)
	}
	for query, want := range map[string]string{
		``:                                      "dog cat Howl owl",
		`order_by: "name"`:                      "cat dog Howl owl",
		`order_by: " state ,expire_time  desc"`: "owl Howl cat dog",
		`filter: "name:OWL"`:                    "Howl owl",
		`filter: 'name = "$C/backups/cat"'`:     "cat",
		`filter: '(name:owl) AND (start_time < \"2030-01-01T01:00:00Z\")'`:    "owl",
		`filter: "name:owl name:h OR name:cat"`:                               "Howl",
		`filter: "NOT (name:owl or name:cat) state:READY size_bytes >= 0"`:    "dog",
		`filter: "source_table != x AND expire_time <= 2030-01-07T02:00:00Z"`: "dog cat",
	} {
		wantIDs(t, call(w, w.ListBackups, `parent: "$C" %s`, query).GetBackups(), want)
	}
	first := call(w, w.ListBackups, `parent: "$C" page_size: 3`)
	call(w, w.DeleteBackup, `name: "$C/backups/Howl"`)
	wantIDs(t, call(w, w.ListBackups, `parent: "$C" page_token: %q`, first.GetNextPageToken()).GetBackups(), "owl")
}

func TestOperationsAreKeptForAWeek(t *testing.T) {
	w := newWorld(t)
	w.createTable("")
	first, second := w.createBackup("a", 30*day), w.createBackup("b", 30*day)
	w.cutPower()
	if got := call(w, w.WaitOperation, `name: %q`, first.GetName()); !got.GetDone() || !proto.Equal(got, first) {
		t.Errorf("got %v, want %v", got, first)
	}
	call(w, w.CancelOperation, `name: %q`, first.GetName())
	call(w, w.DeleteOperation, `name: %q`, first.GetName())
	for name, want := range map[string]string{"": path.Base(second.GetName()), "operations/projects/p": path.Base(second.GetName()), "$T": ""} {
		wantIDs(t, call(w, w.ListOperations, `name: %q`, name).GetOperations(), want)
	}
	w.advance(8 * day)
	w.check(w.Maintain(w.ctx))
	fails(w, notFound, w.GetOperation, `name: %q`, second.GetName())
}

func TestInstancesAndClusters(t *testing.T) {
	w := newWorld(t)
	fails(w, notFound, w.GetInstance, `name: "$I"`)
	call(w, w.CreateInstance, `parent: "projects/p" instance_id: "i" instance {type: DEVELOPMENT labels {key: "a" value: "b"}} clusters {key: "one"}`)
	call(w, w.CreateTable, `parent: "$I" table_id: "t"`)
	call(w, w.CreateTable, `parent: "$I2" table_id: "t"`)
	call(w, w.CreateCluster, `parent: "$I" cluster_id: "two" cluster {location: "projects/p/locations/z" serve_nodes: 3}`)
	call(w, w.UpdateInstance, `name: "$I" display_name: "Name"`)
	call(w, w.PartialUpdateInstance, `instance {name: "$I"} update_mask {paths: "labels"}`)
	const scaling = `cluster_config {cluster_autoscaling_config {autoscaling_limits {min_serve_nodes: 5}}}`
	call(w, w.PartialUpdateCluster, `cluster {name: "$I/clusters/two" %s} update_mask {paths: "cluster_config.cluster_autoscaling_config"}`, scaling)
	w.restart()

	wantMessage(t, call(w, w.GetInstance, `name: "$I"`), `name: "$I" display_name: "Name" state: READY type: DEVELOPMENT create_time {`+w.in(0)+`}`)
	const two = `name: "$I/clusters/two" location: "projects/p/locations/z" state: READY default_storage_type: SSD `
	wantMessage(t, call(w, w.GetCluster, `name: "$I/clusters/two"`), two+"serve_nodes: 5 "+scaling)
	call(w, w.UpdateCluster, `name: "$I/clusters/two" serve_nodes: 2`)
	wantMessage(t, call(w, w.GetCluster, `name: "$I/clusters/two"`), two+"serve_nodes: 2")
	wantIDs(t, call(w, w.ListClusters, `parent: "projects/p/instances/-"`).GetClusters(), "one two cluster")

	call(w, w.DeleteCluster, `name: "$I/clusters/one"`)
	fails(w, codes.FailedPrecondition, w.DeleteCluster, `name: "$I/clusters/two"`)
	call(w, w.DeleteInstance, `name: "$I"`)
	fails(w, notFound, w.GetTable, `name: "$T"`)
	wantIDs(t, call(w, w.ListInstances, `parent: "projects/p"`).GetInstances(), "i2")
	wantIDs(t, call(w, w.ListTables, `parent: "$I2"`).GetTables(), "t")
}

func TestReadOnlyStoreReadsAndWritesNothing(t *testing.T) {
	w := newWorld(t, background)
	w.createTable("")
	w.mutate("r", setCell("f", "q", 0, []byte("v")))
	w.check(w.close())
	w.engine.ReadOnly = true
	writes := w.disk.Count(simdisk.Write)
	w.check(w.open())
	w.wantCells(wholeTable, "r/f:q@0=v")
	wantIDs(t, call(w, w.ListTables, `parent: "$I"`).GetTables(), "t")
	fails(w, codes.FailedPrecondition, w.MutateRow, wholeTable+`row_key: "r" mutations %s`, goodMutation)
	fails(w, codes.FailedPrecondition, w.DeleteTable, `name: "$T"`)
	w.check(w.close())
	if n := w.disk.Count(simdisk.Write) - writes; n != 0 {
		t.Errorf("%d writes reached the disk", n)
	}
}

func TestNewerCatalogIsRefused(t *testing.T) {
	w := newWorld(t)
	catalog, err := w.db.Tree("bigtable-catalog")
	w.check(err)
	w.check(catalog.Set([]byte("#"), []byte{2}))
	if _, err := tablet.Open(w.db, w.options); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("got %v", err)
	}
}
