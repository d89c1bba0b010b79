package clustertest

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stele/stele/internal/daemon"
)

func TestRelayCutsAndMends(t *testing.T) {
	space := Etcd(t)
	relay := NewRelay(t, space.Addr)
	client := Space{Addr: relay.Addr}.Client(t)
	for _, link := range []Link{Open, Silent, Open, Refusing, Open} {
		relay.Set(link)
		patience := time.Minute
		if link != Open {
			patience = 300 * time.Millisecond
		}
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		_, err := client.Get(ctx, space.Prefix)
		cancel()
		if (err == nil) != (link == Open) {
			t.Fatalf("link %d: got %v", link, err)
		}
	}
}

func TestEtcdEndsWithAKilledTest(t *testing.T) {
	if space := Etcd(t); os.Getenv("CLUSTERTEST_CHILD") != "" {
		fmt.Println("etcd is at", space.Addr)
		time.Sleep(time.Minute)
		return
	}
	dir := t.TempDir()
	cmd := exec.Command(os.Args[0], "-test.run", t.Name())
	cmd.Env = append(os.Environ(), "CLUSTERTEST_CHILD=1", "TMPDIR="+dir)
	child, err := daemon.Start(cmd, "etcd is at")
	if err != nil {
		t.Fatal(err)
	}
	_ = child.Stop(syscall.SIGKILL)
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
		left, _ := os.ReadDir(dir)
		conn, err := net.Dial("tcp", child.Addr)
		if err == nil {
			_ = conn.Close()
		} else if len(left) == 0 {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("dialling etcd gives %v, and %d folders are left", err, len(left))
		}
	}
}
