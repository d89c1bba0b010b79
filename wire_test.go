package stele_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/stele/stele"
)

const (
	tableName = "projects/p/instances/i/tables/t"
	mutateRow = "/google.bigtable.v2.Bigtable/MutateRow"
)

// callRaw sends any bytes as the messages of a call, and returns its status.
func callRaw(t *testing.T, conn *grpc.ClientConn, method string, messages ...[]byte) error {
	t.Helper()
	stream, err := conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	must(t, err)
	for _, wire := range messages {
		raw := &emptypb.Empty{}
		raw.ProtoReflect().SetUnknown(wire)
		_ = stream.SendMsg(raw) // a refusal shows in RecvMsg
	}
	must(t, stream.CloseSend())
	for err == nil {
		err = stream.RecvMsg(&emptypb.Empty{})
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// googleMethods returns every method of the Google services that the server lists.
func googleMethods(t *testing.T, conn *grpc.ClientConn) (all []protoreflect.MethodDescriptor) {
	listed := reflect(t, conn, &grpc_reflection_v1.ServerReflectionRequest{MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_ListServices{}})
	for _, service := range listed.GetListServicesResponse().GetService() {
		if !strings.HasPrefix(service.GetName(), "google.") {
			continue
		}
		found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(service.GetName()))
		must(t, err)
		methods := found.(protoreflect.ServiceDescriptor).Methods()
		for i := range methods.Len() {
			all = append(all, methods.Get(i))
		}
	}
	return all
}

func pathOf(method protoreflect.MethodDescriptor) string {
	return fmt.Sprintf("/%s/%s", method.Parent().FullName(), method.Name())
}

func TestCompatibilityPageIsTrue(t *testing.T) {
	var pages string
	for _, name := range []string{"datastore-compatibility", "bigtable-compatibility", "tasks"} { // the first lists only what is offered, with its URL
		page, err := os.ReadFile("docs/" + name + ".md")
		must(t, err)
		pages += string(page)
	}
	documented := map[string]bool{}
	for _, section := range strings.Split(pages, "\n## ")[1:] {
		service, _, _ := strings.Cut(section, "\n")
		for _, row := range regexp.MustCompile(`(?m)^\| (.*?) \| (yes|no|.(?:GET|POST|DELETE) .*?) \|`).FindAllStringSubmatch(section, -1) {
			for name := range strings.SplitSeq(strings.ReplaceAll(row[1], "`", ""), ", ") {
				documented["/"+service+"/"+name] = row[2] != "no"
			}
		}
	}
	_, conn := open(t, "", stele.Options{InMemory: true})
	for _, method := range googleMethods(t, conn) {
		path := pathOf(method)
		offered := status.Code(callRaw(t, conn, path, nil)) != codes.Unimplemented
		if says, listed := documented[path]; !listed || says != offered {
			t.Errorf("%s: offered is %v; the page lists it: %v, as offered: %v", path, offered, listed, says)
		}
		delete(documented, path)
	}
	for path := range documented {
		t.Errorf("the page lists %s, which the server does not know", path)
	}
}

func TestMalformedRequestsChangeNothing(t *testing.T) {
	db, conn := open(t, "", stele.Options{InMemory: true, Memory: stele.MinMemory})
	table := createTable(t, conn)
	valid := validWrite(t)
	before := db.Engine().Metrics().Version

	for _, method := range googleMethods(t, conn) {
		for _, wire := range []string{"\xff", "\x0a\x7fshort", "\x00\x00", "\x0b"} {
			if err := callRaw(t, conn, pathOf(method), []byte(wire)); status.Code(err) != codes.InvalidArgument && status.Code(err) != codes.Unimplemented {
				t.Errorf("%s of %q: %v", method.FullName(), wire, err)
			}
		}
	}
	for _, c := range []struct {
		messages [][]byte
		code     codes.Code
		says     string
	}{
		{nil, codes.InvalidArgument, "before a whole request"},
		{[][]byte{valid, valid}, codes.InvalidArgument, "one request"},
		{[][]byte{valid[:len(valid)-1]}, codes.InvalidArgument, "not a valid MutateRowRequest"},
		{[][]byte{bytes.Replace(valid, []byte("tables"), []byte("tab\xff\xffs"), 1)}, codes.InvalidArgument, "UTF-8"},
		{[][]byte{slices.Concat(valid, []byte("\x1a\x00"))}, codes.InvalidArgument, "mutation 1"},
		{[][]byte{slices.Concat(valid, bytes.Repeat([]byte("\x1a\x00"), 3<<20))}, codes.InvalidArgument, "messages and list items"},
		{[][]byte{make([]byte, stele.MinMemory/16+1)}, codes.ResourceExhausted, "--memory"},
	} {
		if err := callRaw(t, conn, mutateRow, c.messages...); status.Code(err) != c.code || !strings.Contains(err.Error(), c.says) {
			t.Errorf("got %v, want %v and %q", err, c.code, c.says)
		}
	}
	if err := callRaw(t, conn, "/no.Such/Service", nil); status.Code(err) != codes.Unimplemented {
		t.Errorf("an unknown service gave %v", err)
	}

	if db.Engine().Metrics().Version != before {
		t.Error("something was written")
	}
	must(t, callRaw(t, conn, mutateRow, valid))
	if row, err := table.ReadRow(t.Context(), "row"); err != nil || len(row["f"]) != 1 {
		t.Errorf("afterwards a write and a read gave %v, %v", row, err)
	}
}

// Each method gets a write request with a few bytes changed, which most of them can parse.
func TestScrambledRequestsMeetNoBug(t *testing.T) {
	db, conn := open(t, "", stele.Options{InMemory: true})
	createTable(t, conn)
	random := rand.New(rand.NewPCG(1, 2))
	for _, method := range googleMethods(t, conn) {
		for range 100 {
			wire := validWrite(t)
			for range 1 + random.IntN(3) {
				wire[len(tableName)+random.IntN(len(wire)-len(tableName))] = byte(random.IntN(64))
			}
			before := db.Engine().Metrics().Version
			err := callRaw(t, conn, pathOf(method), wire)
			if code := status.Code(err); code == codes.Internal || code == codes.Unknown || code == codes.Unavailable {
				t.Errorf("%s of %q: %v", method.FullName(), wire, err)
			}
			if err != nil && db.Engine().Metrics().Version != before {
				t.Errorf("%s of %q wrote, and failed with %v", method.FullName(), wire, err)
			}
			if err == nil && method.Name() == "DeleteTable" {
				createTable(t, conn)
			}
		}
	}
}

func validWrite(t *testing.T) []byte {
	set := &bigtablepb.Mutation_SetCell{FamilyName: "f", ColumnQualifier: []byte("c"), Value: []byte("value")}
	wire, err := proto.Marshal(&bigtablepb.MutateRowRequest{
		TableName: tableName,
		RowKey:    []byte("row"),
		Mutations: []*bigtablepb.Mutation{{Mutation: &bigtablepb.Mutation_SetCell_{SetCell: set}}},
	})
	must(t, err)
	return wire
}
