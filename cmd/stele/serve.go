package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"

	"github.com/spf13/cobra"

	"github.com/stele/stele"
)

func newServeCommand() *cobra.Command {
	var settings serveSettings
	flags := settings.flags()
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Serve Bigtable over gRPC",
		Long: "Serve Bigtable over gRPC.\n\n" +
			"Each flag is also a variable, such as STELE_SPLIT_SIZE, and a key in the YAML file\n" +
			"of --config. A flag overrides a variable, and a variable the file.",
		DisableFlagParsing: true, // settings.parse also reads the variables and the file
		RunE: func(cmd *cobra.Command, args []string) error {
			switch err := settings.parse(flags, args); {
			case errors.Is(err, flag.ErrHelp):
				return cmd.Help()
			case err != nil:
				return err
			}
			return serve(cmd.Context(), settings, cmd.OutOrStdout())
		},
	}
	cmd.Flags().AddGoFlagSet(flags)
	return cmd
}

func serve(ctx context.Context, settings serveSettings, out io.Writer) (err error) {
	addr, err := settings.listenAddress()
	if err != nil {
		return err
	}
	dir := settings.data
	if dir == "" {
		if dir, err = os.MkdirTemp("", "stele-emulator-"); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	}
	db, err := stele.Open(dir, stele.Options{Memory: int64(settings.memory), SplitSize: int64(settings.splitSize)})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	stele.TuneRuntime(int64(settings.memory))

	listener, err := net.ListenTCP("tcp", addr)
	if err != nil {
		return err
	}
	stopped := make(chan error, 1)
	go func() { stopped <- db.Serve(listener) }()
	fmt.Fprintf(out, "Stele is serving %s on %s\n", dir, listener.Addr())
	if settings.emulator {
		fmt.Fprintf(out, "Cloud Bigtable emulator running on %s\n", listener.Addr())
	}
	select {
	case err := <-stopped:
		return err
	case <-ctx.Done():
		return nil
	}
}
