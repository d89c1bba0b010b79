package server_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/stele/stele"
	"github.com/stele/stele/datastore/transfer"
	"github.com/stele/stele/internal/server"
	"github.com/stele/stele/internal/server/access"
	"github.com/stele/stele/internal/server/rpc"
)

// A test's token is named by its one access. The data is in the project p, and q is another.
var grants = strings.Fields("admin:q read:p write:p admin:p read:@metrics read:@colmeta write:@colmeta admin:@colmeta read:* write:* admin:*")

const (
	anybody   = ""
	anyToken  = "any token"
	unknown   = "unknown"
	everybody = "admin:*"
)

func tokenOf(grant string) string { return fmt.Sprintf("token-of-the-test-%x", grant) }

// covers is the model of access.
func covers(held, needed string) bool {
	if needed == anybody || held == anybody || held == unknown {
		return needed == anybody
	}
	rank := map[string]int{"read": 1, "write": 2, "admin": 3}
	heldLevel, heldScope, _ := strings.Cut(held, ":")
	level, scope, _ := strings.Cut(needed, ":")
	return needed == anyToken || rank[heldLevel] >= rank[level] && (heldScope == scope || heldScope == "*")
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fixture is a server with tokens, and one of everything in the project p.
type fixture struct {
	*server.Server
	t            *testing.T
	db           *stele.DB
	addr, folder string
	handler      string // the URL that tasks call, which never answers
	conn         *grpc.ClientConn
	web          http.RoundTripper // nil for cleartext
	names        []string          // placeholders in requests, each followed by its value
}

func tokenFile(t *testing.T, grants ...string) string {
	t.Helper()
	var lines strings.Builder
	for _, grant := range grants {
		fmt.Fprintln(&lines, grant, tokenOf(grant), grant)
	}
	file := filepath.Join(t.TempDir(), "tokens")
	must(t, os.WriteFile(file, []byte(lines.String()), 0o600))
	return file
}

func newEmptyFixture(t *testing.T) *fixture {
	t.Helper()
	f, log := &fixture{t: t, folder: t.TempDir()}, slog.New(slog.DiscardHandler)
	policy, err := access.Load(access.Options{Tokens: tokenFile(t, grants...)})
	must(t, err)
	handler := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	t.Cleanup(handler.Close)
	f.handler = handler.URL
	f.db, err = stele.Open("", stele.Options{TaskTargets: []string{f.handler}, DrainTime: time.Millisecond, InMemory: true, Memory: stele.MinMemory, Logger: log})
	must(t, err)
	transfers, err := transfer.NewOperations(f.db.Datastore(), f.folder)
	must(t, err)
	f.Server = server.New(server.Config{
		Config: rpc.Config{Memory: stele.DefaultMemory, SpoolDir: t.TempDir(), Logger: log}, Access: policy, Emulator: true,
		Engine: f.db.Engine(), Bigtable: f.db.Bigtable(), Datastore: f.db.Datastore(), Colmeta: f.db.Colmeta(), Transfers: transfers, Tasks: f.db.Tasks(),
	})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	f.addr = listener.Addr().String()
	go func() { _ = f.Serve(listener) }() // it ends with Close
	f.conn, err = grpc.NewClient(f.addr, grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	t.Cleanup(func() {
		must(t, f.conn.Close())
		f.Close()
		must(t, errors.Join(transfers.Close(), f.db.Close()))
	})
	return f
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	return newEmptyFixture(t).furnish()
}

func (f *fixture) furnish() *fixture {
	t := f.t
	t.Helper()
	f.names = []string{
		"$INSTANCE", "projects/p/instances/i", "$TABLE", "projects/p/instances/i/tables/t", "$CLUSTER", "projects/p/instances/i/clusters/c",
		"$BACKUP", "projects/p/instances/i/clusters/c/backups/b", "$KEY", `{"path": [{"kind": "K", "name": "secret"}]}`,
		"$EXPIRY", expiry(7), "$LATER", expiry(8), "$SET", `{"setCell": {"familyName": "f", "value": "dg=="}}`,
		"$LOCATION", "projects/p/locations/l", "$QUEUE", "projects/p/locations/l/queues/u", "$WORK", `"httpRequest": {"url": "` + f.handler + `"}`,
	}
	do := func(method, request string) protoreflect.Message {
		t.Helper()
		reply, err := f.call(everybody, method, request)
		must(t, err)
		return reply.ProtoReflect()
	}
	text := func(m protoreflect.Message, field protoreflect.Name) string {
		return m.Get(m.Descriptor().Fields().ByName(field)).String()
	}
	await := func(operation protoreflect.Message) string {
		name := text(operation, "name")
		_, err := longrunningpb.NewOperationsClient(f.conn).WaitOperation(f.as(everybody), &longrunningpb.WaitOperationRequest{Name: name})
		must(t, err)
		return name
	}
	for _, id := range []string{"i", "bare"} {
		do(instances+"CreateInstance", `{"parent": "projects/p", "instanceId": "`+id+`", "instance": {"displayName": "Name"}, "clusters": {"c": {"serveNodes": 1}, "d": {"serveNodes": 1}}}`)
	}
	do(tables+"CreateTable", `{"parent": "$INSTANCE", "tableId": "t", "table": {"columnFamilies": {"f": {}}}}`)
	do(rows+"MutateRow", `{"tableName": "$TABLE", "rowKey": "cg==", "mutations": [$SET]}`)
	backup := await(do(tables+"CreateBackup", `{"parent": "$CLUSTER", "backupId": "b", "backup": {"sourceTable": "$TABLE", "expireTime": "$EXPIRY"}}`))
	consistency := text(do(tables+"GenerateConsistencyToken", `{"name": "$TABLE"}`), "consistency_token")
	do(entities+"Commit", `{"projectId": "p", "mode": "NON_TRANSACTIONAL", "mutations": [{"upsert": {"key": $KEY, "properties": {"a": {"integerValue": 1}}}}]}`)
	_, index, _ := strings.Cut(await(do(indexes+"CreateIndex", `{"projectId": "p", "index": `+indexOn("K")+`}`)), "/create-")
	export := await(do(indexes+"ExportEntities", `{"projectId": "p", "outputUrlPrefix": "gs://p/kept"}`))
	do(tools+"SetTTL", `{"Database": {"Project": "p"}, "Kind": "Session", "Property": "until"}`)
	do(tools+"Map", `{"Database": {"Project": "p"}, "Name": "done", "Edit": {"Verb": "drop", "Kind": "K", "Property": "absent"}}`)
	do(queues+"CreateQueue", `{"parent": "$LOCATION", "queue": {"name": "$QUEUE"}}`)
	do(queues+"BatchCreateTasks", `{"parent": "$QUEUE", "requestId": "first", "requests": [{"task": {"name": "$QUEUE/tasks/t", "scheduleTime": "$EXPIRY", $WORK}}]}`)
	transaction, err := protojson.Marshal(do(entities+"BeginTransaction", `{"projectId": "p", "transactionOptions": {"readOnly": {}}}`).Interface())
	must(t, err)
	if code, body := f.fetch(everybody, "POST /colmeta/v1/tables/t/commit", catalogFile("first")); code != http.StatusOK {
		t.Fatal(body)
	}
	f.names = append(f.names, "$BTOP", backup, "$CONSISTENCY", consistency, "$INDEX", index, "$EXPORT", export, "$TRANSACTION", strings.Trim(string(transaction), "{}"))
	return f
}

// state changes with every commit, and with every file that is exported.
func (f *fixture) state() string {
	state := fmt.Sprint(f.db.Engine().Version(), len(f.db.Engine().Trees()))
	must(f.t, fs.WalkDir(os.DirFS(f.folder), ".", func(name string, _ fs.DirEntry, err error) error {
		state += " " + name
		return err
	}))
	return state
}

func (f *fixture) as(grant string) context.Context {
	if grant == anybody {
		return f.t.Context()
	}
	return metadata.AppendToOutgoingContext(f.t.Context(), "authorization", "Bearer "+tokenOf(grant))
}

func (f *fixture) fill(text string) string { return strings.NewReplacer(f.names...).Replace(text) }

// encode turns JSON into a method's request, and gives an empty response. Stele's own services take lines of text.
func (f *fixture) encode(method, text string) (requests []proto.Message, response proto.Message) {
	f.t.Helper()
	found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(strings.ReplaceAll(method[1:], "/", ".")))
	if err != nil {
		for line := range strings.SplitSeq(f.fill(text), "\n") {
			requests = append(requests, wrapperspb.Bytes([]byte(line)))
		}
		return requests, &emptypb.Empty{}
	}
	described := found.(protoreflect.MethodDescriptor)
	request := dynamicpb.NewMessage(described.Input())
	must(f.t, protojson.Unmarshal([]byte(f.fill(text)), request))
	return []proto.Message{request}, dynamicpb.NewMessage(described.Output())
}

// call returns the last response of any kind of method.
func (f *fixture) call(grant, method, request string) (proto.Message, error) {
	f.t.Helper()
	requests, response := f.encode(method, request)
	return response, f.exchange(grant, method, requests, response)
}

func (f *fixture) exchange(grant, method string, requests []proto.Message, response proto.Message) error {
	ctx, cancel := context.WithCancel(f.as(grant))
	defer cancel()
	stream, err := f.conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		return err
	}
	for _, request := range requests {
		_ = stream.SendMsg(request) // a receive has the reason
	}
	_ = stream.CloseSend()
	for err == nil {
		if err = stream.RecvMsg(response); strings.HasSuffix(method, "/Watch") { // it never ends
			return err
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// fetch takes "METHOD /PATH".
func (f *fixture) fetch(grant, line, body string) (code int, answer string) {
	f.t.Helper()
	verb, path, _ := strings.Cut(f.fill(line), " ")
	request, err := http.NewRequestWithContext(f.t.Context(), verb, "http://"+f.addr+path, strings.NewReader(f.fill(body)))
	must(f.t, err)
	request.Header.Set("Content-Type", "application/json")
	if grant != anybody {
		request.Header.Set("Authorization", "Bearer "+tokenOf(grant))
	}
	response, err := cmp.Or(f.web, http.DefaultTransport).RoundTrip(request)
	must(f.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(f.t, err)
	return response.StatusCode, string(text)
}
