package stele_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/stele/stele"
	"github.com/stele/stele/internal/daemon"
	"github.com/stele/stele/lsm"
)

func TestMain(m *testing.M) {
	// The variable would make Google's client dial another server.
	if err := errors.Join(daemon.KeepClientsLocal(), os.Unsetenv("BIGTABLE_EMULATOR_HOST")); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

func Example() {
	ctx := context.Background()
	db, err := stele.Open("", stele.Options{InMemory: true})
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	conn, err := db.Dial()
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()

	admin, err := bigtable.NewAdminClient(ctx, "p", "i", option.WithGRPCConn(conn))
	if err != nil {
		log.Fatal(err)
	}
	families := map[string]bigtable.Family{"page": {}}
	if err := admin.CreateTableFromConf(ctx, &bigtable.TableConf{TableID: "pages", ColumnFamilies: families}); err != nil {
		log.Fatal(err)
	}

	// Without this the client would export its metrics to Google.
	config := bigtable.ClientConfig{MetricsProvider: bigtable.NoopMetricsProvider{}}
	client, err := bigtable.NewClientWithConfig(ctx, "p", "i", config, option.WithGRPCConn(conn))
	if err != nil {
		log.Fatal(err)
	}
	mutation := bigtable.NewMutation()
	mutation.Set("page", "title", bigtable.Now(), []byte("Welcome"))
	if err := client.Open("pages").Apply(ctx, "com.example/", mutation); err != nil {
		log.Fatal(err)
	}
	row, err := client.Open("pages").ReadRow(ctx, "com.example/")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", row["page"][0].Value)
	// Output: Welcome
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string, opts stele.Options) (*stele.DB, *grpc.ClientConn) {
	t.Helper()
	db, err := stele.Open(dir, opts)
	must(t, err)
	conn, err := db.Dial()
	must(t, err)
	t.Cleanup(func() { must(t, errors.Join(conn.Close(), db.Close())) })
	return db, conn
}

func createTable(t *testing.T, conn *grpc.ClientConn) *bigtable.Table {
	t.Helper()
	admin, err := bigtable.NewAdminClient(t.Context(), "p", "i", option.WithGRPCConn(conn))
	must(t, err)
	must(t, admin.CreateTableFromConf(t.Context(), &bigtable.TableConf{TableID: "t", ColumnFamilies: map[string]bigtable.Family{"f": {}}}))
	return openTable(t, conn)
}

func openTable(t *testing.T, conn *grpc.ClientConn) *bigtable.Table {
	t.Helper()
	config := bigtable.ClientConfig{MetricsProvider: bigtable.NoopMetricsProvider{}}
	client, err := bigtable.NewClientWithConfig(t.Context(), "p", "i", config, option.WithGRPCConn(conn))
	must(t, err)
	return client.Open("t")
}

func setCells(values ...[]byte) *bigtable.Mutation {
	mutation := bigtable.NewMutation()
	for i, value := range values {
		mutation.Set("f", strconv.Itoa(1000+i), 1000, value)
	}
	return mutation
}

func TestOnePortServesHTTPHealthAndReflection(t *testing.T) {
	db, _ := open(t, "", stele.Options{InMemory: true})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	served := make(chan error)
	go func() { served <- db.Serve(listener) }()

	for path, want := range map[string]string{"/": "Ok", "/reset": "404 page not found\n"} {
		resp, err := http.Get("http://" + listener.Addr().String() + path)
		must(t, err)
		body, err := io.ReadAll(resp.Body)
		must(t, errors.Join(err, resp.Body.Close()))
		if string(body) != want {
			t.Errorf("GET %s gave %q, want %q", path, body, want)
		}
	}

	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	defer conn.Close()
	for _, service := range []string{"", "google.bigtable.v2.Bigtable"} {
		health, err := grpc_health_v1.NewHealthClient(conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: service})
		if health.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING {
			t.Errorf("health of %q: %v, %v", service, health, err)
		}
	}
	described := reflect(t, conn, &grpc_reflection_v1.ServerReflectionRequest{
		MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: "google.bigtable.v2.Bigtable"},
	})
	if len(described.GetFileDescriptorResponse().GetFileDescriptorProto()) == 0 {
		t.Errorf("reflection gave %v", described)
	}

	must(t, db.Close())
	must(t, <-served)
	if _, err := db.Dial(); err == nil {
		t.Error("a closed DB was dialled")
	}
}

func reflect(t *testing.T, conn *grpc.ClientConn, req *grpc_reflection_v1.ServerReflectionRequest) *grpc_reflection_v1.ServerReflectionResponse {
	t.Helper()
	stream, err := grpc_reflection_v1.NewServerReflectionClient(conn).ServerReflectionInfo(t.Context())
	must(t, err)
	must(t, errors.Join(stream.Send(req), stream.CloseSend()))
	resp, err := stream.Recv()
	must(t, err)
	return resp
}

func TestOpenWaitsForADirectoryThatIsBeingReleased(t *testing.T) {
	dir := t.TempDir()
	first, conn := open(t, dir, stele.Options{})
	must(t, createTable(t, conn).Apply(t.Context(), "row", setCells([]byte("kept"))))
	time.AfterFunc(100*time.Millisecond, func() { _ = first.Close() }) // the clean-up reports its error

	_, conn = open(t, dir, stele.Options{ReadOnly: true})
	table := openTable(t, conn)
	if row, err := table.ReadRow(t.Context(), "row"); err != nil || string(row["f"][0].Value) != "kept" {
		t.Errorf("read %v, %v", row, err)
	}
	if err := table.Apply(t.Context(), "row", setCells(nil)); status.Code(err) != codes.FailedPrecondition {
		t.Errorf("a read-only DB answered a write with %v", err)
	}
	if _, err := stele.Open(dir, stele.Options{}); !errors.Is(err, lsm.ErrLocked) {
		t.Errorf("a third Open gave %v", err)
	}
}

func TestTooLittleMemoryIsRefused(t *testing.T) {
	if _, err := stele.Open(t.TempDir(), stele.Options{Memory: stele.MinMemory - 1}); !errors.Is(err, lsm.ErrInvalid) {
		t.Errorf("got %v", err)
	}
}

// The sizes lie around those at which a row is sent alone, spooled, or has a value split.
func TestRowsOfEverySizeArriveWhole(t *testing.T) {
	dir := t.TempDir()
	db, conn := open(t, dir, stele.Options{})
	table := createTable(t, conn)
	noise := make([]byte, 4<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	shapes := [][]int{
		{0}, {300 << 10}, {1}, {512<<10 - 20}, {512 << 10}, {512<<10 + 1}, {5}, {768<<10 + 100}, {2<<20 + 1}, {2 << 20},
		{1, 600 << 10}, {600 << 10, 0}, {600 << 10, 600 << 10, 3, 400 << 10, 400 << 10}, slices.Repeat([]int{900}, 2000), {7},
	}
	var rows [][][]byte
	for i, sizes := range shapes {
		var values [][]byte
		for column, size := range sizes {
			values = append(values, noise[i+column:][:size])
		}
		rows = append(rows, values)
		must(t, table.Apply(t.Context(), strconv.Itoa(100+i), setCells(values...)))
	}
	for _, opts := range [][]bigtable.ReadOption{nil, {bigtable.ReverseScan()}, {bigtable.RowFilter(bigtable.LabelFilter("seen"))}} {
		count := 0
		must(t, table.ReadRows(t.Context(), bigtable.InfiniteRange(""), func(row bigtable.Row) bool {
			number, _ := strconv.Atoi(row.Key())
			same := func(cell bigtable.ReadItem, value []byte) bool {
				return cell.Timestamp == 1000 && bytes.Equal(cell.Value, value)
			}
			if count++; !slices.EqualFunc(row["f"], rows[number-100], same) {
				t.Errorf("row %s differs", row.Key())
			}
			return true
		}, opts...))
		if count != len(rows) {
			t.Errorf("read %d rows of %d", count, len(rows))
		}
		must(t, db.Engine().Flush())
	}
	if left, err := filepath.Glob(filepath.Join(dir, "response-*")); err != nil || len(left) > 0 {
		t.Errorf("spools were left: %v, %v", left, err)
	}
}

func TestAppendsStopAtWhatMemoryAllows(t *testing.T) {
	_, conn := open(t, t.TempDir(), stele.Options{Memory: stele.MinMemory})
	table := createTable(t, conn)
	for i, want := range []codes.Code{codes.OK, codes.OK, codes.ResourceExhausted} {
		rule := bigtable.NewReadModifyWrite()
		rule.AppendValue("f", "q", make([]byte, 3<<20))
		if _, err := table.ApplyReadModifyWrite(t.Context(), "row", rule); status.Code(err) != want {
			t.Errorf("append %d gave %v, want %v", i, err, want)
		}
	}
}
