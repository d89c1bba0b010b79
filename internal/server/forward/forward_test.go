package forward

import (
	"context"
	"errors"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/stele/stele/internal/cluster/clustertest"
	"github.com/stele/stele/internal/server/access"
)

func always() bool { return true }

func TestLongCallSurvivesEveryFailover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failovers := 5
		err := Retry(t.Context(), always, func() error {
			if time.Sleep(time.Hour); failovers == 0 {
				return nil
			}
			failovers--
			return ErrLost
		})
		if err != nil {
			t.Errorf("it gave up with %d failovers to go: %v", failovers, err)
		}
	})
}

func TestSearchForAnOwnerEnds(t *testing.T) {
	for _, each := range []time.Duration{0, dialTime, 2 * silentTime} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
			defer cancel()
			if err := Retry(ctx, always, func() error { time.Sleep(each); return ErrLost }); !errors.Is(err, ErrLost) {
				t.Errorf("with tries of %v: %v", each, err)
			}
		})
	}
}

// The peer keeps its lease, so nothing but the connection can tell.
func TestCallEndsWhenOnlyTheWayToItsServerIsCut(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	go server.Serve(listener) //nolint:errcheck // the calls would fail
	defer server.Stop()
	way, peers := clustertest.NewRelay(t, listener.Addr().String()), NewPeers(&access.Policy{})
	defer peers.Close()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	check := func() error {
		_, err := Call[grpc_health_v1.HealthCheckResponse](ctx, peers, Peer{Addr: way.Addr}, grpc_health_v1.Health_Check_FullMethodName, &grpc_health_v1.HealthCheckRequest{})
		return err
	}
	if err := check(); err != nil {
		t.Fatal(err)
	}
	way.Set(clustertest.Silent)
	if err := check(); !errors.Is(err, ErrLost) {
		t.Errorf("got %v", err)
	}
}
