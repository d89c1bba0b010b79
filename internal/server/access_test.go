package server_test

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable/apiv2/bigtablepb"
	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
)

// walk tries a request with every token that lacks what it needs, and then with the least that has it.
func walk(t *testing.T, needs string, try func(f *fixture, grant string) (codes.Code, string)) {
	t.Helper()
	f := newFixture(t)
	before := f.state()
	for _, grant := range append([]string{anybody, unknown}, grants...) {
		want := codes.PermissionDenied
		if covers(grant, needs) {
			continue
		} else if grant == anybody || grant == unknown {
			want = codes.Unauthenticated
		}
		if code, text := try(f, grant); code != want {
			t.Errorf("with %q: got %v %s, want %v", grant, code, text, want)
		}
	}
	if after := f.state(); after != before {
		t.Errorf("refused calls changed the state from %s to %s", before, after)
	}
	least := strings.Replace(needs, anyToken, "admin:q", 1)
	if code, text := try(f, least); code != codes.OK {
		t.Errorf("with %q: got %v %s", least, code, text)
	}
	if strings.HasPrefix(needs, "read:") && f.state() != before {
		t.Error("a token that may only read changed the state")
	}
}

func TestEveryMethodNeedsItsAccess(t *testing.T) {
	f := newEmptyFixture(t)
	for method := range calls {
		if !slices.Contains(f.Methods(), method) {
			t.Errorf("%s is not among the methods that were found", method)
		}
	}
	for _, method := range f.Methods() {
		for _, sample := range calls[method] {
			t.Run(method, func(t *testing.T) {
				walk(t, sample.needs, func(f *fixture, grant string) (codes.Code, string) {
					_, err := f.call(grant, method, sample.request)
					return status.Code(err), fmt.Sprint(err)
				})
			})
		}
		for grant, want := range map[string]codes.Code{anybody: codes.Unauthenticated, everybody: codes.Unimplemented} {
			if calls[method] != nil {
				break
			} else if _, err := f.call(grant, method, "{}"); status.Code(err) != want {
				t.Errorf("%s has no sample, and with %q gave %v", method, grant, err)
			}
		}
	}
}

func TestEveryRouteNeedsItsAccess(t *testing.T) {
	f, untried, patterns := newFixture(t), map[string]bool{}, http.NewServeMux()
	for _, pattern := range f.Patterns() {
		patterns.Handle(pattern, http.NotFoundHandler())
		untried[pattern] = true
	}
	delete(untried, "/v1/") // the routes within it are listed
	delete(untried, "/v2/")
	for _, sample := range routes {
		request, absent := strings.CutPrefix(sample.request, "?")
		parts := strings.SplitN(request+" ", " ", 3)
		_, pattern := patterns.Handler(httptest.NewRequest(parts[0], f.fill(parts[1]), nil))
		if delete(untried, pattern); pattern == "" {
			t.Errorf("%s is not among the routes that were found", request)
		}
		t.Run(pattern, func(t *testing.T) {
			walk(t, sample.needs, func(f *fixture, grant string) (codes.Code, string) {
				switch code, text := f.fetch(grant, parts[0]+" "+parts[1], parts[2]); {
				case code == http.StatusOK, absent && (code == http.StatusNotFound || code == http.StatusNotImplemented):
					return codes.OK, ""
				case code == http.StatusUnauthorized:
					return codes.Unauthenticated, text
				case code == http.StatusForbidden:
					return codes.PermissionDenied, text
				default:
					return codes.Unknown, fmt.Sprint(code, text)
				}
			})
		})
	}
	for pattern := range untried {
		t.Errorf("the route %s has no sample", pattern)
	}
}

func TestUnguardedRouteIsForTheAdministrator(t *testing.T) {
	f := newEmptyFixture(t)
	f.AddUnguarded("GET /forgotten", func(http.ResponseWriter, *http.Request) {})
	for grant, want := range map[string]int{anybody: http.StatusUnauthorized, "write:*": http.StatusForbidden, "admin:p": http.StatusForbidden, everybody: http.StatusOK} {
		if code, _ := f.fetch(grant, "GET /forgotten", ""); code != want {
			t.Errorf("with %q: got %d, want %d", grant, code, want)
		}
	}
}

// Each of these passes the gate as a call on q, and tries to get at p.
func TestCallOnOneProjectCannotReachAnother(t *testing.T) {
	f := newFixture(t)
	_, err := f.call("admin:q", queues+"CreateQueue", `{"parent": "projects/q/locations/l", "queue": {"name": "projects/q/locations/l/queues/u"}}`)
	must(t, err)
	const key = `{"partitionId": {"projectId": "p"}, "path": [{"kind": "K", "name": "secret"}]}`
	for _, c := range [][2]string{
		{entities + "Lookup", `{"projectId": "q", "keys": [` + key + `]}`},
		{entities + "Lookup", `{"projectId": "q", "keys": [$KEY], "readOptions": {$TRANSACTION}}`},
		{entities + "Rollback", `{"projectId": "q", $TRANSACTION}`},
		{entities + "Commit", `{"projectId": "q", "mode": "TRANSACTIONAL", $TRANSACTION}`},
		{entities + "Commit", `{"projectId": "q", "mode": "NON_TRANSACTIONAL", "mutations": [{"delete": ` + key + `}]}`},
		{entities + "Commit", `{"projectId": "q", "mode": "NON_TRANSACTIONAL", "mutations": [{"upsert": {"key": ` + key + `}}]}`},
		{entities + "RunQuery", `{"projectId": "q", "partitionId": {"projectId": "p"}, "query": {}}`},
		{entities + "RunQuery", `{"projectId": "q", "query": {"filter": {"propertyFilter": {"property": {"name": "__key__"}, "op": "HAS_ANCESTOR", "value": {"keyValue": ` + key + `}}}}}`},
		{entities + "RunQuery", `{"projectId": "q", "gqlQuery": {"allowLiterals": true, "queryString": "SELECT * WHERE __key__ = KEY(PROJECT('p'), K, 'secret')"}}`},
		{entities + "RunAggregationQuery", `{"projectId": "q", "partitionId": {"projectId": "p"}, "gqlQuery": {"queryString": "SELECT COUNT(*) FROM K"}}`},
		{entities + "AllocateIds", `{"projectId": "q", "keys": [{"partitionId": {"projectId": "p"}, "path": [{"kind": "K"}]}]}`},
		{entities + "ReserveIds", `{"projectId": "q", "keys": [{"partitionId": {"projectId": "p"}, "path": [{"kind": "K", "id": 7}]}]}`},
		{indexes + "DeleteIndex", `{"projectId": "q", "indexId": "$INDEX"}`},
		{indexes + "ImportEntities", `{"projectId": "q", "inputUrl": "gs://q/../p/kept"}`},
		{indexes + "ImportEntities", `{"projectId": "q", "inputUrl": "file://` + f.folder + `/p/kept"}`},
		{indexes + "ExportEntities", `{"projectId": "q", "outputUrlPrefix": "q/../p/new"}`},
		{rows + "ReadRows", `{"tableName": "projects/q/../p/instances/i/tables/t"}`},
		{rows + "ReadRows", `{"tableName": "projects/q/instances/i/tables/t", "authorizedViewName": "$TABLE/authorizedViews/v"}`},
		{tables + "CreateTable", `{"parent": "projects/q/instances/i", "tableId": "../../../../p/instances/i/tables/new", "table": {}}`},
		{tables + "CreateBackup", `{"parent": "projects/q/instances/i/clusters/c", "backupId": "b", "backup": {"sourceTable": "$TABLE", "expireTime": "$EXPIRY"}}`},
		{tools + "Map", `{"Project": "q", "Name": "new", "Edit": {"Verb": "delete", "Query": "SELECT * FROM K"}}`},
		{tools + "Statistics", `{"Database": {"Project": "q"}}`},
		{transfers + "Export", `{"Project": "q"}`},
		{queues + "CreateQueue", `{"parent": "projects/q/locations/l", "queue": {"name": "$QUEUE-2"}}`},
		{queues + "GetQueue", `{"name": "projects/q/../p/locations/l/queues/u"}`},
		{queues + "CreateTask", `{"parent": "projects/q/locations/l/queues/u", "task": {"name": "$QUEUE/tasks/new", $WORK}}`},
		{queues + "BatchCreateTasks", `{"parent": "projects/q/locations/l/queues/u", "requests": [{"parent": "$QUEUE", "task": {$WORK}}]}`},
	} {
		before := f.state()
		if reply, err := f.call("admin:q", c[0], c[1]); err == nil || f.state() != before {
			t.Errorf("%s %s gave %v, %v", c[0], c[1], reply, err)
		}
	}
	_, err = f.call("read:p", entities+"Rollback", `{"projectId": "p", $TRANSACTION}`)
	must(t, err)

	for _, c := range [][2]string{
		{operations + "ListOperations", `{"name": "projects/q", "pageToken": "operations/projects/p"}`},
		{operations + "ListOperations", `{"name": "projects/q", "pageToken": "projects/p/operations/transfer-"}`},
		{tables + "ListTables", `{"parent": "projects/q/instances/-", "pageToken": "projects/p"}`},
		{tables + "ListBackups", `{"parent": "projects/q/instances/-/clusters/-"}`},
		{instances + "ListClusters", `{"parent": "projects/q/instances/-"}`},
	} {
		if reply, _ := f.call("admin:q", c[0], c[1]); strings.Contains(protojson.Format(reply), "projects/p") {
			t.Errorf("%s %s gave %v", c[0], c[1], reply)
		}
	}
	if _, listed := f.fetch("admin:q", "GET /console/api/projects", ""); strings.Contains(listed, `"p"`) {
		t.Errorf("the console lists %s", listed)
	}
}

// The last of a repeated field counts. Large writes are looked at before they are decoded.
func TestProjectThatIsCheckedIsTheOneActedOn(t *testing.T) {
	f := newFixture(t)
	for _, size := range []int{1, 100 << 10} {
		value := make([]byte, size)
		set := []*bigtablepb.Mutation{{Mutation: &bigtablepb.Mutation_SetCell_{SetCell: &bigtablepb.Mutation_SetCell{FamilyName: "f", Value: value}}}}
		entity := &pb.Entity{
			Key:        &pb.Key{Path: []*pb.Key_PathElement{{Kind: "K"}}},
			Properties: map[string]*pb.Value{"v": {ValueType: &pb.Value_BlobValue{BlobValue: value}, ExcludeFromIndexes: true}},
		}
		table, foreign := f.fill("$TABLE"), "projects/q/instances/i/tables/t"
		for method, parts := range map[string][2]proto.Message{
			rows + "MutateRow": {&bigtablepb.MutateRowRequest{TableName: foreign}, &bigtablepb.MutateRowRequest{TableName: table, RowKey: []byte("r"), Mutations: set}},
			rows + "MutateRows": {
				&bigtablepb.MutateRowsRequest{TableName: foreign},
				&bigtablepb.MutateRowsRequest{TableName: table, Entries: []*bigtablepb.MutateRowsRequest_Entry{{RowKey: []byte("r"), Mutations: set}}},
			},
			entities + "Commit": {
				&pb.CommitRequest{ProjectId: "q"},
				&pb.CommitRequest{ProjectId: "p", Mode: pb.CommitRequest_NON_TRANSACTIONAL, Mutations: []*pb.Mutation{{Operation: &pb.Mutation_Insert{Insert: entity}}}},
			},
		} {
			first, _ := proto.Marshal(parts[0])
			both, _ := proto.MarshalOptions{}.MarshalAppend(first, parts[1])
			request := &emptypb.Empty{}
			request.ProtoReflect().SetUnknown(both)
			for _, grant := range []string{"admin:q", "read:p", "write:p"} {
				before := f.state()
				err := f.exchange(grant, method, []proto.Message{request}, &emptypb.Empty{})
				if allowed := grant == "write:p"; (status.Code(err) == codes.PermissionDenied) == allowed || (f.state() != before) != allowed {
					t.Errorf("%s of %d bytes with %q: %v", method, size, grant, err)
				}
			}
		}
	}
}

// A reader could otherwise end a writer's transaction, or take locks in it.
func TestTransactionIDsCannotBeGuessed(t *testing.T) {
	f := newEmptyFixture(t)
	client, request := pb.NewDatastoreClient(f.conn), &pb.BeginTransactionRequest{ProjectId: "p"}
	first, err := client.BeginTransaction(f.as("write:p"), request)
	must(t, err)
	second, err := client.BeginTransaction(f.as("write:p"), request)
	must(t, err)
	same := 0
	for i, b := range first.Transaction {
		if second.Transaction[i] == b {
			same++
		}
	}
	if same >= len(first.Transaction)/2 {
		t.Errorf("%x follows %x", second.Transaction, first.Transaction)
	}
}

func TestStrangerIsRefusedBeforeTheBody(t *testing.T) {
	f := newEmptyFixture(t)
	for _, method := range f.Methods() {
		if strings.HasPrefix(method, health) {
			continue
		}
		stream, err := f.conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
		must(t, err)
		if err := stream.RecvMsg(&emptypb.Empty{}); status.Code(err) != codes.Unauthenticated {
			t.Errorf("%s: %v", method, err)
		}
	}
	for _, path := range []string{"/v1/projects/p:commit", "/colmeta/v1/tables/t/commit"} {
		conn, err := net.Dial("tcp", f.addr)
		must(t, err)
		defer conn.Close()
		must(t, conn.SetDeadline(time.Now().Add(10*time.Second)))
		fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000\r\n\r\n", path)
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		must(t, err)
		defer response.Body.Close()
		if response.StatusCode != http.StatusUnauthorized || response.Header.Get("WWW-Authenticate") != "Bearer" {
			t.Errorf("%s: %s %v", path, response.Status, response.Header)
		}
	}
}

func TestCallInProcessNeedsNoToken(t *testing.T) {
	conn, err := newEmptyFixture(t).Dial()
	must(t, err)
	defer conn.Close()
	_, err = pb.NewDatastoreClient(conn).BeginTransaction(t.Context(), &pb.BeginTransactionRequest{ProjectId: "p"})
	must(t, err)
}
