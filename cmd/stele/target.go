package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/stele/stele"
	"github.com/stele/stele/internal/remote"
)

// access is what a command does to the data.
type access bool

const (
	readOnly  access = true // creates nothing, and shares a directory with other readers
	readWrite access = false
)

// commandMemory is less than a server takes: a command's cache is cold and short-lived.
const commandMemory = 1 << 30

// transferCache is for imports and exports, which would only fill a larger one as their data grows.
const transferCache = 32 << 20

// target is the data that a command works on: a directory or a running server.
type target struct {
	dir string
	serverFlags
	memory    int64
	maxCache  int64
	indexFile string
	// db is the open directory while the command runs, and nil with --addr.
	db *stele.DB
}

// serverFlags say how to reach a server.
type serverFlags struct{ addr, tokenFile, caFile string }

func (f *serverFlags) addServerFlags(cmd *cobra.Command, addrUsage string) {
	cmd.Flags().StringVar(&f.addr, "addr", "", addrUsage+"; https:// before it means TLS")
	cmd.Flags().StringVar(&f.tokenFile, "token-file", "", "show the server the token in `FILE` (default $"+remote.TokenVariable+")")
	cmd.Flags().StringVar(&f.caFile, "tls-ca", "", "use TLS, and trust only the certificates in the PEM `FILE` (default $"+remote.CAVariable+")")
}

func (f *serverFlags) server() (*remote.Server, error) {
	return remote.Options{Addr: f.addr, TokenFile: f.tokenFile, CAFile: f.caFile}.Resolve()
}

func (f *serverFlags) dialServer() (*grpc.ClientConn, error) {
	server, err := f.server()
	if err != nil {
		return nil, err
	}
	return server.Dial()
}

// addTarget gives cmd the flag --data, and --addr with those that go with it.
func addTarget(cmd *cobra.Command) *target {
	t := &target{memory: commandMemory}
	cmd.Flags().StringVar(&t.dir, "data", "./stele-data", "work on the store in `DIR`")
	t.addServerFlags(cmd, "work on the server at `HOST:PORT` instead")
	cmd.MarkFlagsMutuallyExclusive("data", "addr")
	return t
}

// with runs work with t.db open, unless the target is a server.
func (t *target) with(mode access, work func() error) (err error) {
	if t.addr != "" {
		return work()
	}
	if _, err := os.Stat(t.dir); mode == readOnly && err != nil {
		return fmt.Errorf("%w: name the store with --data, or a server with --addr", err)
	}
	if t.db, err = stele.Open(t.dir, stele.Options{Memory: t.memory, MaxCache: t.maxCache, IndexFile: t.indexFile, ReadOnly: mode == readOnly}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.db.Close()) }()
	return work()
}

// withConn runs work with a gRPC connection to the target, in process for a directory.
func (t *target) withConn(mode access, work func(*grpc.ClientConn) error) error {
	return t.with(mode, func() error {
		conn, err := t.dial()
		if err != nil {
			return err
		}
		defer conn.Close() //nolint:errcheck // every call has been answered by then
		return work(conn)
	})
}

func (t *target) dial() (*grpc.ClientConn, error) {
	if t.addr == "" {
		return t.db.Dial()
	}
	return t.dialServer()
}
