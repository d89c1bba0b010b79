package server_test

import "time"

const (
	rows       = "/google.bigtable.v2.Bigtable/"
	tables     = "/google.bigtable.admin.v2.BigtableTableAdmin/"
	instances  = "/google.bigtable.admin.v2.BigtableInstanceAdmin/"
	entities   = "/google.datastore.v1.Datastore/"
	indexes    = "/google.datastore.admin.v1.DatastoreAdmin/"
	operations = "/google.longrunning.Operations/"
	tools      = "/stele.v1.DatastoreTools/"
	transfers  = "/stele.v1.DatastoreTransfer/"
	queues     = "/google.cloud.tasks.v2.CloudTasks/"
	health     = "/grpc.health.v1.Health/"

	upsert   = `"mode": "NON_TRANSACTIONAL", "mutations": [{"upsert": {"key": $KEY}}]`
	readOnly = `{"readOnly": {}}`
)

func expiry(days int) string { return time.Now().AddDate(0, 0, days).UTC().Format(time.RFC3339) }

func indexOn(kind string) string {
	return `{"kind": "` + kind + `", "ancestor": "NONE", "properties": [{"name": "a", "direction": "ASCENDING"}, {"name": "b", "direction": "ASCENDING"}]}`
}

func catalogFile(path string) string {
	return `{"add": [{"path": "` + path + `", "columns": [{"name": "day", "type": "DATE"}], "blocks": [{"rows": 5, "stats": [{"nulls": 0}]}]}]}`
}

// sample is a request that succeeds on a fixture, and the least access that it needs.
type sample struct{ needs, request string }

// calls has every method that is implemented.
var calls = map[string][]sample{
	rows + "ReadRows":           {{"read:p", `{"tableName": "$TABLE"}`}},
	rows + "SampleRowKeys":      {{"read:p", `{"tableName": "$TABLE"}`}},
	rows + "PingAndWarm":        {{"read:p", `{"name": "$INSTANCE"}`}},
	rows + "MutateRow":          {{"write:p", `{"tableName": "$TABLE", "rowKey": "cw==", "mutations": [$SET]}`}},
	rows + "MutateRows":         {{"write:p", `{"tableName": "$TABLE", "entries": [{"rowKey": "cw==", "mutations": [$SET]}]}`}},
	rows + "CheckAndMutateRow":  {{"write:p", `{"tableName": "$TABLE", "rowKey": "cw==", "falseMutations": [$SET]}`}},
	rows + "ReadModifyWriteRow": {{"write:p", `{"tableName": "$TABLE", "rowKey": "cw==", "rules": [{"familyName": "f", "incrementAmount": 1}]}`}},

	tables + "ListTables":               {{"read:p", `{"parent": "$INSTANCE"}`}},
	tables + "GetTable":                 {{"read:p", `{"name": "$TABLE"}`}},
	tables + "GenerateConsistencyToken": {{"read:p", `{"name": "$TABLE"}`}},
	tables + "CheckConsistency":         {{"read:p", `{"name": "$TABLE", "consistencyToken": "$CONSISTENCY"}`}},
	tables + "GetBackup":                {{"read:p", `{"name": "$BACKUP"}`}},
	tables + "ListBackups":              {{"read:p", `{"parent": "$CLUSTER"}`}},
	tables + "CreateTable":              {{"admin:p", `{"parent": "$INSTANCE", "tableId": "new", "table": {"name": "projects/q/instances/i/tables/t"}}`}},
	tables + "UpdateTable":              {{"admin:p", `{"table": {"name": "$TABLE", "deletionProtection": true}, "updateMask": "deletionProtection"}`}},
	tables + "DeleteTable":              {{"admin:p", `{"name": "$TABLE"}`}},
	tables + "ModifyColumnFamilies":     {{"admin:p", `{"name": "$TABLE", "modifications": [{"id": "f", "drop": true}]}`}},
	tables + "DropRowRange":             {{"admin:p", `{"name": "$TABLE", "deleteAllDataFromTable": true}`}},
	tables + "CreateBackup":             {{"admin:p", `{"parent": "$CLUSTER", "backupId": "new", "backup": {"sourceTable": "$TABLE", "expireTime": "$EXPIRY"}}`}},
	tables + "UpdateBackup":             {{"admin:p", `{"backup": {"name": "$BACKUP", "expireTime": "$LATER"}, "updateMask": "expireTime"}`}},
	tables + "DeleteBackup":             {{"admin:p", `{"name": "$BACKUP"}`}},
	tables + "RestoreTable": {
		{"admin:p", `{"parent": "$INSTANCE", "tableId": "new", "backup": "$BACKUP"}`},
		{"admin:*", `{"parent": "projects/q/instances/i", "tableId": "new", "backup": "$BACKUP"}`},
	},
	tables + "CopyBackup": {
		{"admin:p", `{"parent": "$CLUSTER", "backupId": "new", "sourceBackup": "$BACKUP", "expireTime": "$EXPIRY"}`},
		{"admin:*", `{"parent": "projects/q/instances/i/clusters/c", "backupId": "new", "sourceBackup": "$BACKUP", "expireTime": "$EXPIRY"}`},
	},

	instances + "GetInstance":           {{"read:p", `{"name": "$INSTANCE"}`}},
	instances + "ListInstances":         {{"read:p", `{"parent": "projects/p"}`}, {"read:*", `{"parent": "projects/-"}`}},
	instances + "GetCluster":            {{"read:p", `{"name": "$CLUSTER"}`}},
	instances + "ListClusters":          {{"read:p", `{"parent": "projects/p/instances/-"}`}},
	instances + "CreateInstance":        {{"admin:p", `{"parent": "projects/p", "instanceId": "new", "instance": {"displayName": "Name"}, "clusters": {"c": {"serveNodes": 1}}}`}},
	instances + "UpdateInstance":        {{"admin:p", `{"name": "$INSTANCE", "displayName": "Other"}`}},
	instances + "PartialUpdateInstance": {{"admin:p", `{"instance": {"name": "$INSTANCE", "displayName": "Other"}, "updateMask": "displayName"}`}},
	instances + "DeleteInstance":        {{"admin:p", `{"name": "projects/p/instances/bare"}`}},
	instances + "CreateCluster":         {{"admin:p", `{"parent": "$INSTANCE", "clusterId": "new", "cluster": {"serveNodes": 1}}`}},
	instances + "UpdateCluster":         {{"admin:p", `{"name": "$CLUSTER", "serveNodes": 2}`}},
	instances + "PartialUpdateCluster":  {{"admin:p", `{"cluster": {"name": "$CLUSTER", "serveNodes": 2}, "updateMask": "serveNodes"}`}},
	instances + "DeleteCluster":         {{"admin:p", `{"name": "$INSTANCE/clusters/d"}`}},

	// A read-write transaction takes locks, with which it could stop writers.
	entities + "Lookup": {
		{"read:p", `{"projectId": "p", "keys": [$KEY], "readOptions": {"newTransaction": ` + readOnly + `}}`},
		{"write:p", `{"projectId": "p", "keys": [$KEY], "readOptions": {"newTransaction": {}}}`},
	},
	entities + "RunQuery": {
		{"read:p", `{"projectId": "p", "query": {}}`},
		{"write:p", `{"projectId": "p", "query": {}, "readOptions": {"newTransaction": {"readWrite": {}}}}`},
	},
	entities + "RunAggregationQuery": {
		{"read:p", `{"projectId": "p", "gqlQuery": {"queryString": "SELECT COUNT(*) FROM K"}}`},
		{"write:p", `{"projectId": "p", "gqlQuery": {"queryString": "SELECT COUNT(*) FROM K"}, "readOptions": {"newTransaction": {}}}`},
	},
	entities + "BeginTransaction": {{"read:p", `{"projectId": "p", "transactionOptions": ` + readOnly + `}`}, {"write:p", `{"projectId": "p"}`}},
	entities + "Commit":           {{"write:p", `{"projectId": "p", ` + upsert + `}`}, {"read:p", `{"projectId": "p", "mode": "TRANSACTIONAL", $TRANSACTION}`}},
	entities + "Rollback":         {{"read:p", `{"projectId": "p", $TRANSACTION}`}},
	entities + "AllocateIds":      {{"write:p", `{"projectId": "p", "keys": [{"path": [{"kind": "K"}]}]}`}},
	entities + "ReserveIds":       {{"write:p", `{"projectId": "p", "keys": [{"path": [{"kind": "K", "id": 7}]}]}`}},

	indexes + "GetIndex":       {{"read:p", `{"projectId": "p", "indexId": "$INDEX"}`}},
	indexes + "ListIndexes":    {{"read:p", `{"projectId": "p"}`}},
	indexes + "CreateIndex":    {{"admin:p", `{"projectId": "p", "index": ` + indexOn("New") + `}`}},
	indexes + "DeleteIndex":    {{"admin:p", `{"projectId": "p", "indexId": "$INDEX"}`}},
	indexes + "ExportEntities": {{"admin:p", `{"projectId": "p", "outputUrlPrefix": "gs://p"}`}, {"admin:*", `{"projectId": "p", "outputUrlPrefix": "gs://pq/new"}`}},
	indexes + "ImportEntities": {{"admin:p", `{"projectId": "p", "inputUrl": "p/kept"}`}, {"admin:*", `{"projectId": "q", "inputUrl": "gs://p/kept"}`}},

	operations + "GetOperation":    {{"read:p", `{"name": "$BTOP"}`}, {"read:p", `{"name": "$EXPORT"}`}, {"read:p", `{"name": "projects/p/operations/create-$INDEX"}`}},
	operations + "WaitOperation":   {{"read:p", `{"name": "$BTOP"}`}, {"read:p", `{"name": "$EXPORT"}`}},
	operations + "ListOperations":  {{"read:p", `{"name": "projects/p"}`}, {"read:p", `{"name": "operations/projects/p"}`}, {"read:*", `{}`}, {"read:*", `{"name": "projects"}`}},
	operations + "CancelOperation": {{"admin:p", `{"name": "$BTOP"}`}, {"admin:p", `{"name": "$EXPORT"}`}},
	operations + "DeleteOperation": {{"admin:p", `{"name": "$BTOP"}`}, {"admin:p", `{"name": "$EXPORT"}`}},

	tools + "Statistics":   {{"read:p", `{"Project": "p"}`}, {"read:p", `{"Project": "q", "PROJECT": "p"}`}},
	tools + "TTLPolicies":  {{"read:p", `{"Project": "p"}`}, {"read:*", `{"Project": "p", "Database": {"Project": "q"}}`}},
	tools + "Jobs":         {{"read:p", `{"Project": "p"}`}},
	tools + "CountExpired": {{"read:p", `{"Database": {"Project": "p"}, "Kind": "K", "Property": "a"}`}},
	tools + "Expire":       {{"admin:p", `{"Project": "p"}`}},
	tools + "SetTTL":       {{"admin:p", `{"Database": {"Project": "q"}, "database": {"project": "p"}, "Kind": "K", "Property": "a"}`}},
	tools + "RemoveTTL":    {{"admin:p", `{"Database": {"Project": "p"}, "Kind": "Session"}`}},
	tools + "Map":          {{"write:p", `{"Database": {"Project": "p"}, "Name": "new", "Edit": {"Verb": "drop", "Kind": "K", "Property": "a"}}`}},
	tools + "Queues":       {{"read:p", `{"Project": "p"}`}},
	tools + "Schedules":    {{"read:p", `{"Project": "p"}`}},
	tools + "Tasks":        {{"read:p", `{"Database": {"Project": "p"}, "Queue": "$QUEUE", "Limit": 5}`}},
	tools + "ForgetJob":    {{"write:p", `{"Database": {"Project": "p"}, "Name": "done"}`}},
	transfers + "Export":   {{"read:p", `{"Database": {"Project": "p"}}`}, {"read:*", `{"Database": {"Project": "p"}, "Project": "q"}`}},
	transfers + "Import":   {{"write:p", `{"Database": {"Project": "p"}}` + "\n"}},

	queues + "ListQueues":       {{"read:p", `{"parent": "$LOCATION"}`}},
	queues + "GetQueue":         {{"read:p", `{"name": "$QUEUE"}`}},
	queues + "ListTasks":        {{"read:p", `{"parent": "$QUEUE"}`}},
	queues + "GetTask":          {{"read:p", `{"name": "$QUEUE/tasks/t"}`}},
	queues + "CreateTask":       {{"write:p", `{"parent": "$QUEUE", "task": {$WORK}}`}},
	queues + "DeleteTask":       {{"write:p", `{"name": "$QUEUE/tasks/t"}`}},
	queues + "BatchCreateTasks": {{"write:p", `{"parent": "$QUEUE", "requests": [{"task": {$WORK}}]}`}},
	queues + "BatchDeleteTasks": {{"write:p", `{"parent": "$QUEUE", "names": ["$QUEUE/tasks/t"]}`}},
	queues + "RunTask":          {{"admin:p", `{"name": "$QUEUE/tasks/t"}`}},
	queues + "CreateQueue":      {{"admin:p", `{"parent": "$LOCATION", "queue": {"name": "$QUEUE-2"}}`}},
	queues + "UpdateQueue":      {{"admin:p", `{"queue": {"name": "$QUEUE"}}`}},
	queues + "DeleteQueue":      {{"admin:p", `{"name": "$QUEUE"}`}},
	queues + "PurgeQueue":       {{"admin:p", `{"name": "$QUEUE"}`}},
	queues + "PauseQueue":       {{"admin:p", `{"name": "$QUEUE"}`}},
	queues + "ResumeQueue":      {{"admin:p", `{"name": "$QUEUE"}`}},

	"/stele.v1.Backup/ReadFiles": {{"admin:*", "MANIFEST"}},
	health + "Check":             {{anybody, `{}`}},
	health + "List":              {{anybody, `{}`}},
	health + "Watch":             {{anybody, `{}`}},

	"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo":      {{anyToken, `{"listServices": ""}`}},
	"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": {{anyToken, `{"listServices": ""}`}},
}

// routes has every route, as a request for it and then any body. One that starts with
// "?" names something that the fixture or Stele lacks, and only has to get past the gate.
var routes = []sample{
	{anybody, "GET /"},
	{anyToken, "GET /whoami"},
	{"admin:*", "POST /reset"},
	{"admin:*", "POST /shutdown"},
	{"read:@metrics", "GET /metrics"},
	{"admin:*", "GET /debug/pprof/"},
	{"admin:*", "GET /debug/pprof/profile?seconds=1"},
	{"admin:*", "GET /debug/pprof/trace?seconds=0.01"},

	{"read:p", `POST /v1/projects/p:lookup {"projectId": "q", "keys": [$KEY]}`},
	{"write:p", `POST /v1/projects/p:commit?project_id=q {` + upsert + `}`},
	{"admin:p", `POST /v1/projects/p:export {"outputUrlPrefix": "gs://p/new"}`},
	{"admin:p", `POST /v1/projects/p:import {"inputUrl": "gs://p/kept"}`},
	{"admin:p", `POST /v1/projects/p/indexes ` + indexOn("New")},
	{"read:p", "GET /v1/projects/p/indexes?projectId=q"},
	{"read:p", "GET /v1/projects/p/indexes/$INDEX"},
	{"admin:p", "DELETE /v1/projects/p/indexes/$INDEX"},
	{"read:p", "GET /v1/projects/p/operations?name=projects/q"},
	{"read:p", "GET /v1/$EXPORT"},
	{"admin:p", "POST /v1/$EXPORT:cancel"},
	{"admin:p", "DELETE /v1/$EXPORT"},
	{"read:p", "GET /v1/projects/p/databases/d/operations"},
	{"read:p", "?GET /v1/projects/p/databases/d/operations/create-1"},
	{"admin:p", "?POST /v1/projects/p/databases/d/operations/transfer-1:cancel"},
	{"admin:p", "?DELETE /v1/projects/p/databases/d/operations/transfer-1"},

	{"read:p", "GET /v2/$LOCATION/queues?parent=projects/q/locations/l"},
	{"admin:p", `POST /v2/$LOCATION/queues {"name": "$QUEUE-2"}`},
	{"read:p", "GET /v2/$QUEUE"},
	{"admin:p", `PATCH /v2/$QUEUE?updateMask=rateLimits.maxDispatchesPerSecond {"name": "projects/q/locations/l/queues/u"}`},
	{"admin:p", "DELETE /v2/$QUEUE"},
	{"admin:p", "POST /v2/$QUEUE:pause"},
	{"read:p", "GET /v2/$QUEUE/tasks?responseView=FULL"},
	{"write:p", `POST /v2/$QUEUE/tasks {"task": {$WORK}}`},
	{"write:p", `POST /v2/$QUEUE/tasks:batchCreate {"requests": [{"task": {$WORK}}]}`},
	{"write:p", `POST /v2/$QUEUE/tasks:batchDelete {"names": ["$QUEUE/tasks/t"]}`},
	{"read:p", "GET /v2/$QUEUE/tasks/t"},
	{"write:p", "DELETE /v2/$QUEUE/tasks/t"},
	{"admin:p", "POST /v2/$QUEUE/tasks/t:run"},
	{"read:p", "GET /v2/$LOCATION/operations/u.create.first"},
	{anyToken, "?GET /v2/$LOCATION/cmekConfig"},
	{anyToken, "?PATCH /v2/$LOCATION/cmekConfig"},

	{"read:@colmeta", "GET /colmeta/v1/tables"},
	{"read:@colmeta", "GET /colmeta/v1/tables/t"},
	{"read:@colmeta", "GET /colmeta/v1/tables/t/schema"},
	{"read:@colmeta", "GET /colmeta/v1/tables/t/history"},
	{"read:@colmeta", "GET /colmeta/v1/tables/t/files"},
	{"read:@colmeta", "POST /colmeta/v1/tables/t/plan {}"},
	{"read:@colmeta", "POST /colmeta/v1/tables/t/dry-run {}"},
	{"read:@colmeta", "POST /colmeta/v1/tables/t/explain {}"},
	{"read:@colmeta", "POST /colmeta/v1/tables/t/stats {}"},
	{"write:@colmeta", "POST /colmeta/v1/tables/t/commit " + catalogFile("second")},
	{"admin:@colmeta", "POST /colmeta/v1/tables/t/expire {}"},
	{"admin:@colmeta", "POST /colmeta/v1/tables/t/drop {}"},
	{"read:@colmeta", "?GET /colmeta/v1/absent"},

	{anybody, "GET /console/"},
	{anyToken, "GET /console/api/projects"},
	{"read:*", "GET /console/api/status?project=q"},
	{"read:*", "GET /console/api/cluster"},
	{"read:*", "GET /console/api/series"},
	{"read:*", "GET /console/api/calls"},
	{"read:p", "GET /console/api/series?project=p"},
	{"read:p", "GET /console/api/calls?project=p&project=q"},
	{"read:p", "?GET /console/api/timeline?project=p&call=0"},
	{"read:p", "GET /console/api/tables?project=p"},
	{"read:p", "GET /console/api/table?project=p&instance=i&table=t"},
	{"read:p", "GET /console/api/rows?project=p&instance=i&table=t"},
	{"read:p", "GET /console/api/queues?project=p"},
	{"read:p", "GET /console/api/tasks?project=p&queue=$QUEUE"},
	{"read:p", "GET /console/api/schedules?project=p"},
	{"read:*", "GET /console/api/workers"},
	{"read:p", "GET /console/api/storage?project=p"},
	{"read:@colmeta", "GET /console/api/colmeta/tree?table=t"},
	{"read:@colmeta", "GET /console/api/colmeta/coverage?table=t&version=1"},
}
