package cluster

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"cloud.google.com/go/bigtable"
	cloudtasks "cloud.google.com/go/cloudtasks/apiv2"
	"cloud.google.com/go/datastore"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/e2e/internal/harness"
)

// projects each have a database, a queue and a catalog table, so that each of three servers has some.
var projects = []string{"p0", "p1", "p2"}

// client is Google's clients, all connected to one server.
type client struct {
	addr      string
	conn      *grpc.ClientConn
	bigtable  *bigtable.Client
	admin     *bigtable.AdminClient
	datastore map[string]*datastore.Client
	tasks     *cloudtasks.Client

	mu sync.Mutex
	// failures includes those that a library hid by trying again.
	failures []error
}

func connect(t *testing.T, addr string) *client {
	c := &client{addr: addr, datastore: map[string]*datastore.Client{}}
	watch := grpc.WithStatsHandler(wire{c})
	c.conn = harness.Dial(t, addr, watch)
	c.bigtable, c.admin = harness.Bigtable(t, c.conn), harness.BigtableAdmin(t, c.conn)
	var err error
	c.tasks, err = cloudtasks.NewClient(t.Context(), option.WithGRPCConn(c.conn))
	must(t, err)
	for _, project := range projects {
		// Only on a connection of its own does this library resend commits, as it does for users.
		c.datastore[project], err = datastore.NewClient(t.Context(), project, option.WithEndpoint(addr), option.WithoutAuthentication(),
			option.WithGRPCDialOption(grpc.WithTransportCredentials(insecure.NewCredentials())), option.WithGRPCDialOption(watch))
		must(t, err)
		t.Cleanup(func() { _ = c.datastore[project].Close() })
	}
	return c
}

func (c *client) fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failures = append(c.failures, fmt.Errorf("at %v via %s: %w", now(), c.addr, err))
}

func (c *client) takeFailures() []error {
	c.mu.Lock()
	defer c.mu.Unlock()
	failures := c.failures
	c.failures = nil
	return failures
}

type (
	sendingsKey struct{}
	methodKey   struct{}
)

// countSendings runs a call and tells how often its request left, whoever retried it.
func countSendings(ctx context.Context, call func(context.Context) error) (int, error) {
	var sendings atomic.Int32
	err := call(context.WithValue(ctx, sendingsKey{}, &sendings))
	return int(sendings.Load()), err
}

// wire sees each attempt at a call, below the retries of the libraries and of gRPC.
type wire struct{ *client }

func (wire) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (wire) HandleConn(context.Context, stats.ConnStats)                       {}

func (wire) TagRPC(ctx context.Context, info *stats.RPCTagInfo) context.Context {
	return context.WithValue(ctx, methodKey{}, info.FullMethodName)
}

func (w wire) HandleRPC(ctx context.Context, event stats.RPCStats) {
	switch event := event.(type) {
	case *stats.OutPayload:
		if sendings, ok := ctx.Value(sendingsKey{}).(*atomic.Int32); ok {
			sendings.Add(1)
		}
	case *stats.End:
		// Transactions conflict on one machine too.
		method, code := ctx.Value(methodKey{}).(string), status.Code(event.Error)
		if code != codes.OK && code != codes.Canceled && code != codes.Aborted && !strings.HasSuffix(method, "/Rollback") {
			w.fail(fmt.Errorf("%s: %w", method, event.Error))
		}
	}
}
