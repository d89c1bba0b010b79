// Package describe says what each method needs and what each request names, for the gate.
package describe

import (
	"strings"

	"github.com/stele/stele/internal/server/gate"
)

type rule struct {
	needs gate.Permission
	class gate.Class
	names string
}

// services lists what is not an administrator's frontend call.
var services = map[string][]rule{
	"google.bigtable.v2.Bigtable": {
		{gate.Read, gate.Frontend, "ReadRows SampleRowKeys PingAndWarm"},
		{gate.Write, gate.Frontend, "MutateRow MutateRows CheckAndMutateRow ReadModifyWriteRow"},
	},
	"google.bigtable.admin.v2.BigtableTableAdmin": {
		{gate.Read, gate.Frontend, "ListTables GetTable GetBackup ListBackups GenerateConsistencyToken CheckConsistency"},
		{gate.Admin, gate.Backend, "DropRowRange CreateBackup CopyBackup RestoreTable"},
	},
	"google.bigtable.admin.v2.BigtableInstanceAdmin": {
		{gate.Read, gate.Frontend, "GetInstance ListInstances GetCluster ListClusters"},
	},
	"google.datastore.v1.Datastore": {
		{gate.Read, gate.Frontend, "Lookup RunQuery RunAggregationQuery BeginTransaction Rollback"},
		{gate.Write, gate.Frontend, "Commit AllocateIds ReserveIds"},
	},
	"google.datastore.admin.v1.DatastoreAdmin": {
		{gate.Read, gate.Frontend, "GetIndex ListIndexes"},
	},
	"google.cloud.tasks.v2.CloudTasks": {
		{gate.Read, gate.Frontend, "ListQueues GetQueue ListTasks GetTask"},
		{gate.Write, gate.Frontend, "CreateTask DeleteTask BatchCreateTasks BatchDeleteTasks"},
	},
	"google.longrunning.Operations": {
		{gate.Read, gate.Frontend, "GetOperation ListOperations"},
		{gate.Read, gate.Exempt, "WaitOperation"},
	},
	"stele.v1.DatastoreTransfer": {
		{gate.Read, gate.Backend, "Export"},
		{gate.Write, gate.Backend, "Import"},
	},
	"stele.v1.DatastoreTools": {
		{gate.Read, gate.Backend, "Statistics TTLPolicies CountExpired Jobs"},
		{gate.Read, gate.Frontend, "Queues Tasks Schedules"},
		{gate.Write, gate.Backend, "Map ForgetJob"},
		{gate.Admin, gate.Backend, "SetTTL RemoveTTL Expire"},
	},
	"stele.v1.Backup":                          {{gate.Admin, gate.Backend, "ReadFiles"}},
	"grpc.health.v1.Health":                    {{gate.Public, gate.Exempt, "Check List Watch"}},
	"grpc.reflection.v1.ServerReflection":      {{gate.Known, gate.Exempt, "ServerReflectionInfo"}},
	"grpc.reflection.v1alpha.ServerReflection": {{gate.Known, gate.Exempt, "ServerReflectionInfo"}},
}

// Method describes a gRPC method.
func Method(service, name string) gate.Spec {
	spec := gate.Spec{Method: service + "." + name}
	for _, rule := range services[service] {
		for listed := range strings.FieldsSeq(rule.names) {
			if listed == name {
				spec.Needs, spec.Class = rule.needs, rule.class
			}
		}
	}
	return spec
}

// BeginsWithJSON reports whether a service's first message is one for [JSON].
func BeginsWithJSON(service string) bool { return strings.HasPrefix(service, "stele.v1.Datastore") }

// Colmeta describes a route of the catalog.
func Colmeta(pattern string) gate.Spec {
	spec := gate.Spec{Method: pattern}
	switch verb := pattern[strings.LastIndexByte(pattern, '/')+1:]; {
	case !strings.HasPrefix(pattern, "POST "), verb == "plan", verb == "dry-run", verb == "explain", verb == "stats":
		spec.Needs = gate.Read
	case verb == "commit":
		spec.Needs, spec.Class = gate.Write, gate.Backend
	default:
		spec.Class = gate.Backend
	}
	return spec
}
