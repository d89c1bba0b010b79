package main

import (
	"io"
	"os"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/stele/stele"
	"github.com/stele/stele/datastore"
	"github.com/stele/stele/internal/server/datatools"
)

// databaseTool is a command that works on one database of a store that exists.
type databaseTool struct {
	*tool
	data *target
	db   *datastore.Database
}

func newDatabaseTool(use, short string, args int) databaseTool {
	t := newTool(use, short)
	t.Args = cobra.ExactArgs(args)
	// Little of their heap outlives a batch, so by default a third of their time would go to collecting it.
	t.PreRun = func(*cobra.Command, []string) { stele.TuneRuntime(commandMemory) }
	return databaseTool{t, addTarget(t.Command), addDatabase(t)}
}

// connected makes work the command.
func (t databaseTool) connected(mode access, work func(conn *grpc.ClientConn, args []string) error) *cobra.Command {
	t.RunE = func(_ *cobra.Command, args []string) error { return t.withConn(mode, args, work) }
	return t.Command
}

func (t databaseTool) withConn(mode access, args []string, work func(*grpc.ClientConn, []string) error) error {
	// A mistyped directory must not become an empty store that the command then succeeds on.
	if _, err := os.Stat(t.data.dir); t.data.addr == "" && err != nil {
		mode = readOnly
	}
	return t.data.withConn(mode, func(conn *grpc.ClientConn) error { return inWords(work(conn, args)) })
}

// callAndReport makes one call and writes its result.
func callAndReport[Request, Reply any](t databaseTool, conn *grpc.ClientConn, method datatools.Method[Request, Reply], request Request, text func(io.Writer, Reply)) error {
	reply, err := method.Call(t.Context(), conn, request, nil)
	if err != nil {
		return err
	}
	return report(t.tool, reply, func(out io.Writer) { text(out, reply) })
}
