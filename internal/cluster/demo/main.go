// Command demo runs etcd, SeaweedFS and some servers on loopback until it is interrupted. `make cluster` runs it.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/stele/stele/internal/cluster/clustertest"
	"github.com/stele/stele/internal/daemon"
)

const directions = `
Any server takes any call:
  export BIGTABLE_EMULATOR_HOST=%[1]s DATASTORE_EMULATOR_HOST=%[1]s
Console:
  http://%[1]s/console/
Add a server, in another terminal:
  AWS_ENDPOINT_URL=http://%[2]s AWS_EC2_METADATA_DISABLED=true %[3]s serve --etcd %[4]s --store s3://%[5]s --listen 127.0.0.1:0
Kill one to see the others take over. Ctrl-C stops them all and throws the data away.
`

func main() {
	program := flag.String("stele", "stele", "the `PROGRAM` to run")
	count := flag.Uint("servers", 3, "how many to start")
	port := flag.Int("port", 8086, "the first server's port; the others follow")
	flag.Parse()
	if err := run(*program, max(int(*count), 1), *port, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, strings.TrimSpace(err.Error()))
		os.Exit(1)
	}
}

func run(program string, count, port int, flags []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	var servers []clustertest.Server
	for i := range count {
		servers = append(servers, clustertest.Server{
			Program: program, Listen: daemon.Loopback(port + i), Log: os.Stderr, Flags: append([]string{"--log-level", "warn"}, flags...),
		})
	}
	fmt.Println("Starting etcd, SeaweedFS and", count, "servers")
	cluster, err := clustertest.StartLocal(servers...)
	if err != nil {
		return err
	}
	for _, server := range cluster.Servers {
		fmt.Printf("  %s  process %d\n", server.Addr, server.Pid)
	}
	fmt.Printf(directions, cluster.Servers[0].Addr, cluster.Store.Addr, program, cluster.Etcd.Addr, clustertest.BucketName)
	<-ctx.Done()
	return cluster.Stop()
}
