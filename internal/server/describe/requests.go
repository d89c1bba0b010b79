package describe

import (
	"encoding/json"
	"slices"
	"strings"

	"cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/stele/stele/internal/server/gate"
	"github.com/stele/stele/internal/trace"
)

// fewRows is the most that a read may ask for and not count as a scan.
const fewRows = 100

// tableRequest is one of Bigtable's data calls. Those on views are refused whatever they name.
type tableRequest interface {
	GetTableName() string
	GetAuthorizedViewName() string
}

// entityRequest is one of Datastore's data calls.
type entityRequest interface {
	GetProjectId() string
	GetDatabaseId() string
}

// Request describes a decoded request.
func Request(req proto.Message) (r gate.Request) {
	switch req := req.(type) {
	case tableRequest:
		name := req.GetTableName()
		r.Project, r.Target = projectOf(name), name[strings.LastIndexByte(name, '/')+1:]
	case entityRequest:
		r.Project = req.GetProjectId()
	case *cloudtaskspb.CreateTaskRequest:
		return gate.Request{Project: projectOf(req.Parent), Target: req.Parent[strings.LastIndexByte(req.Parent, '/')+1:]}
	default:
		return resources(req.ProtoReflect())
	}
	switch req := req.(type) {
	case *bigtablepb.ReadRowsRequest:
		r.OpenEnded = !IsLookup(req)
	case *datastorepb.LookupRequest:
		if describeRead(&r, req.ReadOptions); len(req.Keys) > 0 {
			r.Target = kindOf(req.Keys[0])
		}
	case *datastorepb.RunQueryRequest:
		describeQuery(&r, req.GetQuery(), req.GetReadOptions())
	case *datastorepb.RunAggregationQueryRequest:
		describeQuery(&r, req.GetAggregationQuery().GetNestedQuery(), req.GetReadOptions())
	case *datastorepb.CommitRequest:
		// Clients end a read-only transaction with an empty commit.
		if r.Transaction, r.ReadsOnly = req.GetTransaction(), len(req.Mutations) == 0; !r.ReadsOnly {
			m := req.Mutations[0]
			for _, key := range [...]*datastorepb.Key{m.GetUpsert().GetKey(), m.GetUpdate().GetKey(), m.GetInsert().GetKey(), m.GetDelete()} {
				r.Target += kindOf(key)
			}
		}
	case *datastorepb.BeginTransactionRequest:
		r.Locks = req.GetTransactionOptions().GetReadOnly() == nil
	case *datastorepb.RollbackRequest:
		r.Transaction = req.Transaction
	}
	return r
}

func describeRead(r *gate.Request, options *datastorepb.ReadOptions) {
	begin, begins := options.GetConsistencyType().(*datastorepb.ReadOptions_NewTransaction)
	r.Transaction, r.Locks = options.GetTransaction(), begins && begin.NewTransaction.GetReadOnly() == nil
}

func describeQuery(r *gate.Request, q *datastorepb.Query, options *datastorepb.ReadOptions) {
	describeRead(r, options)
	r.OpenEnded = q.GetLimit() == nil || int64(q.Limit.Value)+int64(q.Offset) > fewRows
	if kinds := q.GetKind(); len(kinds) > 0 {
		r.Target = kinds[0].GetName()
	}
}

func kindOf(key *datastorepb.Key) string {
	if path := key.GetPath(); len(path) > 0 {
		return path[len(path)-1].GetKind()
	}
	return ""
}

// IsLookup reports whether a read is of a few rows.
func IsLookup(req *bigtablepb.ReadRowsRequest) bool {
	rows := req.GetRowsLimit()
	if rows == 0 && len(req.GetRows().GetRowRanges()) == 0 {
		rows = int64(len(req.GetRows().GetRowKeys()))
	}
	return 0 < rows && rows <= fewRows
}

// projectOf returns [gate.WholeServer] for a name that has no project.
func projectOf(resource string) string {
	rest, ok := strings.CutPrefix(strings.TrimPrefix(resource, "operations/"), "projects/")
	if !ok {
		return gate.WholeServer
	}
	project, _, _ := strings.Cut(rest, "/")
	return project
}

// subjects are the fields that say what a call acts on, and sources those that name what it copies.
var (
	subjects = []protoreflect.Name{"project_id", "parent", "name", "table_name", "resource"}
	sources  = []protoreflect.Name{"backup", "source_backup", "source_table"}
)

// resources describes a request of an admin API. Its subject is a field of its
// own or, in an update, the name in the message that it carries.
func resources(req protoreflect.Message) gate.Request {
	var projects []string
	if subject := stringField(req, subjects...); subject != nil {
		name := req.Get(subject).String()
		if subject.Name() != "project_id" {
			name = projectOf(name)
		}
		projects = append(projects, name)
	}
	hasSubject := len(projects) > 0
	addSources := func(m protoreflect.Message) {
		for _, name := range sources {
			if field := stringField(m, name); field != nil && m.Has(field) {
				projects = append(projects, projectOf(m.Get(field).String()))
			}
		}
	}
	addSources(req)
	for i, fields := 0, req.Descriptor().Fields(); i < fields.Len(); i++ {
		if field := fields.Get(i); field.Message() != nil && field.Cardinality() != protoreflect.Repeated {
			inner := req.Get(field).Message()
			if name := stringField(inner, "name"); name != nil && !hasSubject {
				projects = slices.Insert(projects, 0, projectOf(inner.Get(name).String()))
			}
			addSources(inner)
		}
	}
	if len(projects) == 0 {
		return gate.Request{Project: gate.WholeServer}
	}
	return gate.Request{Project: projects[0], Others: projects[1:]}
}

// stringField returns the first of the names that is one.
func stringField(m protoreflect.Message, names ...protoreflect.Name) protoreflect.FieldDescriptor {
	for _, name := range names {
		if field := m.Descriptor().Fields().ByName(name); field != nil && field.Kind() == protoreflect.StringKind && !field.IsList() {
			return field
		}
	}
	return nil
}

// Write describes a write from its wire form, so that a large one can be refused
// before it is decoded. It reports false for other requests, and may for malformed ones.
func Write(req proto.Message, wire []byte) (r gate.Request, ok bool) {
	var name, transaction protowire.Number
	switch req.(type) {
	case *bigtablepb.MutateRowRequest, *bigtablepb.MutateRowsRequest:
		name = 1
	case *datastorepb.CommitRequest:
		name, transaction = 8, 1
	default:
		return r, false
	}
	var text []byte
	for len(wire) > 0 {
		number, kind, size := protowire.ConsumeField(wire)
		if size < 0 {
			return r, false
		}
		if kind == protowire.BytesType && (number == name || number == transaction) {
			_, _, tagSize := protowire.ConsumeTag(wire)
			if body, _ := protowire.ConsumeBytes(wire[tagSize:]); number == name {
				text = body
			} else {
				r.Transaction = body
			}
		}
		wire = wire[size:]
	}
	if r.Project = string(text); transaction == 0 {
		r.Project = projectOf(r.Project)
	}
	return r, true
}

// JSON describes the first message of one of Stele's own Datastore services,
// which is a database or has one. Whichever the handler takes it for is named.
func JSON(message []byte) gate.Request {
	var request struct {
		Project  string
		Database struct{ Project string }
	}
	r := gate.Request{Unplaced: true}
	if json.Unmarshal(message, &request) != nil {
		return r
	}
	if r.Project = request.Database.Project; r.Project == "" {
		r.Project = request.Project
	} else if request.Project != "" {
		r.Others = []string{request.Project}
	}
	return r
}

// Count adds to a timeline what a request or a response shows, and returns the transaction that it began, if any.
func Count(message proto.Message, t *trace.Timeline) (begun []byte) {
	switch m := message.(type) {
	case *bigtablepb.ReadRowsRequest:
		t.Add(trace.Keys, len(m.GetRows().GetRowKeys()))
	case *datastorepb.LookupResponse:
		t.Add(trace.Keys, len(m.Found)+len(m.Missing)+len(m.Deferred))
		t.Add(trace.Returned, len(m.Found))
		return m.Transaction
	case *datastorepb.RunQueryResponse:
		t.Add(trace.Returned, len(m.GetBatch().GetEntityResults()))
		t.Add(trace.Skipped, int(m.GetBatch().GetSkippedResults()))
		return m.Transaction
	case *datastorepb.RunAggregationQueryResponse:
		t.Add(trace.Returned, len(m.GetBatch().GetAggregationResults()))
		return m.Transaction
	case *datastorepb.CommitResponse:
		t.Add(trace.Written, len(m.MutationResults))
		t.Add(trace.IndexWrites, int(m.IndexUpdates))
	case *datastorepb.BeginTransactionResponse:
		return m.Transaction
	}
	return nil
}
