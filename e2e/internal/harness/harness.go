// Package harness builds the binaries under test and connects Google's clients to them.
package harness

import (
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"testing"

	"cloud.google.com/go/bigtable"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/stele/stele/internal/daemon"
)

// Family is the one column family of a table that CreateTable makes.
const Family = "f"

// Main runs the tests and exits. Before them, prepare gets a folder that lasts as long as they do.
func Main(m *testing.M, prepare func(dir string) error) {
	code, err := run(m, prepare)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func run(m *testing.M, prepare func(dir string) error) (code int, err error) {
	dir, err := os.MkdirTemp("", "stele-e2e-")
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if err := errors.Join(daemon.KeepClientsLocal(), prepare(dir)); err != nil {
		return 0, err
	}
	return m.Run(), nil
}

// Build runs go build with output as its -o.
func Build(output string, args ...string) error {
	if out, err := exec.Command("go", append([]string{"build", "-o", output}, args...)...).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}

// Must ends the test at an error.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Dial connects until the test ends.
func Dial(t *testing.T, addr string, opts ...grpc.DialOption) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient(addr, append(opts,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		grpc.WithStaticStreamWindowSize(64<<10), // or the client would buffer for a slow reader
	)...)
	Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// Bigtable gives a client of the instance i in the project p.
func Bigtable(t *testing.T, conn *grpc.ClientConn) *bigtable.Client {
	t.Helper()
	config := bigtable.ClientConfig{MetricsProvider: bigtable.NoopMetricsProvider{}}
	client, err := bigtable.NewClientWithConfig(t.Context(), "p", "i", config, option.WithGRPCConn(conn))
	Must(t, err)
	return client
}

// BigtableAdmin gives an admin client of the same instance.
func BigtableAdmin(t *testing.T, conn *grpc.ClientConn) *bigtable.AdminClient {
	t.Helper()
	admin, err := bigtable.NewAdminClient(t.Context(), "p", "i", option.WithGRPCConn(conn))
	Must(t, err)
	return admin
}

// CreateTable makes a table whose tablets part at the splits.
func CreateTable(t *testing.T, conn *grpc.ClientConn, name string, splits ...string) {
	t.Helper()
	conf := &bigtable.TableConf{TableID: name, SplitKeys: splits, ColumnFamilies: map[string]bigtable.Family{Family: {}}}
	Must(t, BigtableAdmin(t, conn).CreateTableFromConf(t.Context(), conf))
}
