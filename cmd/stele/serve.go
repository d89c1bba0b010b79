package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/stele/stele"
)

// emulatorReady has the lines of Google's emulators that test harnesses wait for or parse.
const emulatorReady = `Cloud Bigtable emulator running on %[1]s
API endpoint: http://%[1]s
export DATASTORE_EMULATOR_HOST=%[1]s
Dev App Server is now running.
`

func newServeCommand() *cobra.Command {
	var settings serveSettings
	flags := settings.flags()
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Serve Bigtable, Datastore, Cloud Tasks, the Parquet catalog and the console",
		Long: "Serve Bigtable, Datastore, Cloud Tasks and the Parquet catalog on one port, with a web\n" +
			"console at /console/ and metrics at /metrics. The server also delivers tasks, runs the jobs\n" +
			"of --cron-file, and starts and scales the worker services of --config.\n\n" +
			"With --emulator it stands in for Google's emulators, and with --etcd it joins a cluster.\n\n" +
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
			return settings.config.locate(serve(cmd.Context(), settings, cmd.OutOrStdout()))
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
	opts := stele.Options{
		Memory:         int64(settings.memory),
		SplitSize:      int64(settings.splitSize),
		IndexFile:      settings.indexFile,
		TransferDir:    settings.transferDir,
		TaskTargets:    settings.taskTargets.items(),
		QueueFile:      settings.queueFile,
		CronFile:       settings.cronFile,
		CronProject:    settings.cronProject,
		Services:       settings.config.services,
		Emulator:       settings.emulator,
		RequireIndexes: settings.requireIndexes,
		Access:         settings.access(),
		DrainTime:      settings.drainTime,
		NoTimelines:    settings.noTimelines,
		OTLPEndpoint:   settings.otlpEndpoint,
		Logger:         settings.log.logger(),
	}
	dir := settings.data
	var db servable
	var listener *net.TCPListener
	if settings.member.isGiven() {
		dir = "cluster " + settings.member.name
		db, listener, err = settings.member.join(ctx, addr, opts)
	} else {
		if dir == "" {
			if dir, err = os.MkdirTemp("", "stele-emulator-"); err != nil {
				return err
			}
			defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
		}
		db, listener, err = openAndListen(dir, addr, opts)
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	stele.TuneRuntime(int64(settings.memory))

	hangUps := make(chan os.Signal, 1)
	if settings.tokens != "" || settings.tlsCert != "" { // or else the signal ends the server, as when its terminal closes
		signal.Notify(hangUps, syscall.SIGHUP)
	}
	stopped := make(chan error, 1)
	go func() { stopped <- db.Serve(listener) }()
	ready := fmt.Sprintf("Stele is serving %s on %s\n", dir, listener.Addr())
	ready += "The console is at " + consoleURL(listener.Addr().(*net.TCPAddr), settings.tlsCert != "") + "\n"
	if settings.emulator {
		ready += fmt.Sprintf(emulatorReady, listener.Addr())
	}
	fmt.Fprint(out, ready) // in one write: a harness may close the pipe after the line that it wants
	for {
		select {
		case <-hangUps:
			db.ReloadAccess()
		case err := <-stopped:
			return err
		case <-ctx.Done():
			return nil
		}
	}
}

// consoleURL is for a browser on the server's machine.
func consoleURL(addr *net.TCPAddr, isTLS bool) string {
	console := url.URL{Scheme: "http", Host: addr.String(), Path: "/console/"}
	if isTLS {
		console.Scheme = "https"
	}
	if addr.IP.IsUnspecified() {
		console.Host = net.JoinHostPort("localhost", strconv.Itoa(addr.Port))
	}
	return console.String()
}

// servable is a data directory, or a server of a cluster.
type servable interface {
	Serve(net.Listener) error
	ReloadAccess()
	Close() error
}

func openAndListen(dir string, addr *net.TCPAddr, opts stele.Options) (*stele.DB, *net.TCPListener, error) {
	db, err := stele.Open(dir, opts)
	if err != nil {
		return nil, nil, err
	}
	listener, err := net.ListenTCP("tcp", addr)
	if err != nil {
		return nil, nil, errors.Join(err, db.Close())
	}
	return db, listener, nil
}
