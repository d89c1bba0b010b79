package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/peterbourgon/ff/v3"

	"github.com/stele/stele"
	policy "github.com/stele/stele/internal/server/access"
)

const (
	allowHostUsage   = "take requests for the host `NAME` as well as for localhost; may be repeated"
	allowOriginUsage = "take requests from the web pages of `ORIGIN`, such as http://localhost:3000; may be repeated"
)

type serveSettings struct {
	data                               string // after parse, empty means a throwaway directory
	listen                             string
	memory, splitSize                  byteSize
	indexFile, transferDir             string
	queueFile, cronFile, cronProject   string
	tlsCert, tlsKey, tlsCA, tokens     string
	allowHosts, allowOrigins           list
	taskTargets                        list
	emulator, requireIndexes, insecure bool
	noTimelines                        bool
	otlpEndpoint                       string
	drainTime                          time.Duration
	member                             memberSettings
	config                             configFile
	log                                logSettings
}

func (s *serveSettings) flags() *flag.FlagSet {
	s.memory, s.splitSize = stele.DefaultMemory, 4<<30
	flags := flag.NewFlagSet("serve", flag.ContinueOnError)
	flags.SetOutput(io.Discard) // cobra prints the help and the error
	flags.StringVar(&s.data, "data", "./stele-data", "keep the data in `DIR`")
	flags.StringVar(&s.listen, "listen", "127.0.0.1:8086", "serve gRPC and HTTP on `HOST:PORT`; port 0 picks a free one")
	flags.Var(&s.memory, "memory", "use at most `SIZE` of memory")
	flags.Var(&s.splitSize, "split-size", "split a tablet that stores more than `SIZE`")
	flags.StringVar(&s.indexFile, "index-file", "", "give every Datastore database the indexes in `FILE`, an index.yaml or datastore-indexes.xml")
	flags.StringVar(&s.queueFile, "queue-file", "", "give every project the task queues in `FILE`, a queue.yaml")
	flags.StringVar(&s.cronFile, "cron-file", "", "run the jobs in `FILE`, a cron.yaml, on the worker services")
	flags.StringVar(&s.cronProject, "cron-project", "", "keep those jobs' tasks in `PROJECT`, whose tokens can then see and pause them (default \""+stele.DefaultCronProject+"\")")
	flags.StringVar(&s.transferDir, "transfer-dir", "", "let Datastore's admin API import and export files within `DIR`")
	flags.BoolVar(&s.emulator, "emulator", false, "stand in for Google's emulators: serve /reset and /shutdown, build missing indexes "+
		"and add them to --index-file, and throw the data away unless --data is given")
	flags.BoolVar(&s.requireIndexes, "require-indexes", false, "fail a query that lacks an index, even with --emulator")
	flags.StringVar(&s.tlsCert, "tls-cert", "", "serve only TLS, with the certificate chain in the PEM `FILE`")
	flags.StringVar(&s.tlsKey, "tls-key", "", "the certificate's key, in a PEM `FILE`")
	flags.StringVar(&s.tlsCA, "tls-ca", "", "trust the other servers of a cluster by the authorities in the PEM `FILE` (default: the system's, and --tls-cert itself)")
	flags.StringVar(&s.tokens, "tokens", "", "take only calls with a token that is in `FILE`; see stele token")
	flags.Var(&s.allowHosts, "allow-host", allowHostUsage)
	flags.Var(&s.allowOrigins, "allow-origin", allowOriginUsage)
	flags.Var(&s.taskTargets, "allow-task-target", "let tasks call the URLs under `PREFIX`, such as http://localhost:8080/tasks/, "+
		"or with PROJECT= before it only that project's; may be repeated")
	flags.BoolVar(&s.insecure, "insecure", false, "allow a listen address that other machines can reach, without both TLS and tokens")
	flags.DurationVar(&s.drainTime, "drain-time", stele.DefaultDrainTime, "on SIGTERM, give calls and transactions `TIME` to finish")
	flags.Var(&s.log, "log-format", "log in the `FORMAT` text or json")
	flags.TextVar(&s.log.level, "log-level", slog.LevelInfo, "log from `LEVEL` up: debug, which has every call, info, warn or error")
	flags.BoolVar(&s.noTimelines, "no-timelines", false, "keep no record of single calls")
	flags.StringVar(&s.otlpEndpoint, "otlp-endpoint", "", "send timelines to the OpenTelemetry collector at `URL`, such as http://localhost:4318")
	s.member.add(flags)
	flags.String("config", "", "read flags and worker services from the YAML `FILE`")
	return flags
}

func (s *serveSettings) parse(flags *flag.FlagSet, args []string) error {
	if err := ff.Parse(flags, args, ff.WithEnvVarPrefix("STELE")); err != nil {
		return err
	}
	if err := s.config.read(flags); err != nil {
		return err
	}
	return s.config.locate(s.check(flags))
}

func (s *serveSettings) check(flags *flag.FlagSet) error {
	switch {
	case flags.NArg() > 0:
		return fmt.Errorf("serve takes only flags, not %q", flags.Arg(0))
	case s.data == "":
		return errors.New("--data is empty")
	case s.memory < stele.MinMemory:
		return fmt.Errorf("--memory is below the minimum of %s", humanize.IBytes(stele.MinMemory))
	case s.drainTime <= 0:
		return errors.New("--drain-time must be above zero")
	}
	given := givenFlags(flags)
	for _, name := range []string{"tokens", "tls-cert", "tls-key", "tls-ca"} {
		if given[name] && flags.Lookup(name).Value.String() == "" { // an unset shell variable must not open the server
			return fmt.Errorf("--%s is empty", name)
		}
	}
	if s.emulator && !given["data"] {
		s.data = ""
	}
	return s.member.check(given)
}

// listenAddress resolves the address once, so that what is checked is what is bound.
func (s *serveSettings) listenAddress() (*net.TCPAddr, error) {
	addr, err := net.ResolveTCPAddr("tcp", s.listen)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	if err := policy.Options(s.access()).CheckListen(addr); err != nil {
		return nil, fmt.Errorf("--listen %w", err)
	}
	return addr, nil
}

func (s *serveSettings) access() stele.Access {
	return stele.Access{
		TLSCert: s.tlsCert, TLSKey: s.tlsKey, TLSCA: s.tlsCA, Tokens: s.tokens,
		AllowHosts: s.allowHosts.items(), AllowOrigins: s.allowOrigins.items(), Insecure: s.insecure,
	}
}

// list is a flag that may be repeated, or have commas between its values.
type list string

func (l *list) String() string { return string(*l) }

func (l *list) Set(text string) error {
	*l += list(text + ",")
	return nil
}

func (l *list) items() []string { return strings.Fields(strings.ReplaceAll(string(*l), ",", " ")) }

// byteSize is a flag such as 512MiB or 4GB.
type byteSize int64

func (b *byteSize) String() string { return humanize.IBytes(uint64(*b)) }

func (b *byteSize) Set(text string) error {
	size, err := humanize.ParseBytes(text)
	if err != nil || size == 0 || size > math.MaxInt64 {
		return errors.New("want a size above zero, such as 512MiB")
	}
	*b = byteSize(size)
	return nil
}
