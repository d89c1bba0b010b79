package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/stele/stele/internal/lazy"
)

// environmentFile is where start leaves the variables that env-init prints, as gcloud does.
const environmentFile = "env.yaml"

// emulator is the commands of `gcloud emulators` for one product.
type emulator struct {
	name, port         string
	project, verbosity *string
	hostPort, dataDir  string
}

func (e *emulator) command() *cobra.Command {
	group := &cobra.Command{Use: e.name, Short: "Stele in place of the " + e.name + " emulator"}
	start := &cobra.Command{Use: "start", Short: "Run `stele serve --emulator`", Args: cobra.NoArgs}
	start.Flags().StringVar(&e.hostPort, "host-port", "localhost:"+e.port, "listen on `HOST:PORT`; either may be left out")
	group.AddCommand(start)
	switch e.name {
	case "datastore":
		group.PersistentFlags().StringVar(&e.dataDir, "data-dir", "", "keep the data and the index file in `DIR`")
		group.AddCommand(e.printCommand("env-init"), e.printCommand("env-unset"))
		e.asDatastore(start)
	case "firestore":
		e.asFirestore(start)
	case "bigtable":
		group.AddCommand(e.printCommand("env-init"))
		start.RunE = func(cmd *cobra.Command, _ []string) error {
			if err := e.saveEnvironment(map[string]string{"BIGTABLE_EMULATOR_HOST": e.address()}); err != nil {
				return err
			}
			return e.serve(cmd)
		}
	}
	return group
}

func (e *emulator) asDatastore(start *cobra.Command) {
	flags := start.Flags()
	onDisk := flags.Bool("store-on-disk", true, "keep the data")
	notOnDisk := flags.Bool("no-store-on-disk", false, "throw the data away at the end")
	consistency := flags.Float64("consistency", 1, "the least `SHARE` of writes that queries see at once; Stele's see all")
	flags.Bool("use-firestore-in-datastore-mode", true, "be strongly consistent, which is always so")
	start.RunE = func(cmd *cobra.Command, _ []string) error {
		if *consistency < 0 || *consistency > 1 {
			return fmt.Errorf("--consistency is %v, and not from 0 to 1", *consistency)
		} else if *consistency < 1 {
			cmd.PrintErrf("[datastore] Every query sees every write, also with --consistency=%v.\n", *consistency)
		}
		addr := e.address()
		environment := map[string]string{"DATASTORE_HOST": "http://" + addr, "DATASTORE_EMULATOR_HOST": addr, "DATASTORE_EMULATOR_HOST_PATH": addr + "/datastore"}
		if *e.project != "" {
			environment["DATASTORE_DATASET"], environment["DATASTORE_PROJECT_ID"] = *e.project, *e.project
		}
		var args []string
		if e.dataDir != "" { // the default folder is shared by all applications, and their indexes would pile up
			if err := os.MkdirAll(filepath.Join(e.dataDir, "WEB-INF"), 0o700); err != nil {
				return err
			}
			args = append(args, "--index-file", filepath.Join(e.dataDir, "WEB-INF", "index.yaml"))
		}
		if err := e.saveEnvironment(environment); err != nil {
			return err
		}
		if *onDisk && !*notOnDisk {
			googles := filepath.Join(e.dataDir, "WEB-INF", "appengine-generated", "local_db.bin")
			if _, err := os.Stat(googles); err == nil {
				cmd.PrintErrf("[datastore] Stele does not read %s. Export it from Google's emulator, and use `stele datastore import`.\n", googles)
			}
			args = append(args, "--data", filepath.Join(e.dataDir, "stele"))
		}
		return e.serve(cmd, args...)
	}
}

func (e *emulator) asFirestore(start *cobra.Command) {
	flags := start.Flags()
	mode := flags.String("database-mode", "firestore-native", "the `MODE`, which must be datastore-mode")
	isDatastore := flags.Bool("use-firestore-in-datastore-mode", false, "the same as --database-mode=datastore-mode")
	refusals := map[string]string{
		"rules":          "security rules apply only to Firestore's own API, which Stele does not serve",
		"import-data":    "run `stele datastore import --addr HOST:PORT --project P PATH` once Stele is ready",
		"export-on-exit": "run `stele datastore export --addr HOST:PORT --project P PATH` before Stele stops",
	}
	for name, reason := range refusals {
		flags.String(name, "", "refused: "+strings.ReplaceAll(reason, "`", ""))
	}
	start.RunE = func(cmd *cobra.Command, _ []string) error {
		if *mode != "datastore-mode" && !*isDatastore {
			return fmt.Errorf("the mode is %s, and Stele serves only Datastore's API: give --database-mode=datastore-mode", *mode)
		}
		for name, reason := range refusals {
			if flags.Changed(name) {
				return fmt.Errorf("--%s is not supported: %s", name, reason)
			}
		}
		return e.serve(cmd)
	}
}

// address completes --host-port.
func (e *emulator) address() string {
	host, port, err := net.SplitHostPort(e.hostPort)
	if err != nil {
		host = strings.Trim(e.hostPort, "[]")
	}
	return net.JoinHostPort(cmp.Or(host, "localhost"), cmp.Or(port, e.port))
}

func (e *emulator) serve(cmd *cobra.Command, args ...string) error {
	if cmd.Flags().Changed("verbosity") {
		levels := map[string]string{"warning": "warn", "critical": "error", "none": "error"}
		args = append(args, "--log-level", cmp.Or(levels[*e.verbosity], *e.verbosity))
	}
	serve := newServeCommand()
	serve.SilenceErrors, serve.SilenceUsage = true, true
	serve.SetOut(labelled{"[" + e.name + "] ", cmd.ErrOrStderr()})
	serve.SetArgs(append(args, "--emulator", "--listen", e.address()))
	err := serve.ExecuteContext(cmd.Context())
	if err != nil && strings.Contains(err.Error(), "--insecure") {
		return fmt.Errorf("%w; here that flag is the variable STELE_INSECURE=true", err)
	}
	return err
}

// labelled begins each line with the emulator's name. Harnesses read gcloud's standard error for such lines.
type labelled struct {
	label string
	out   io.Writer
}

func (l labelled) Write(lines []byte) (int, error) {
	var text []byte
	for line := range bytes.Lines(lines) {
		text = append(append(text, l.label...), line...)
	}
	_, err := l.out.Write(text)
	return len(lines), err
}

// findDataDir makes dataDir gcloud's own folder for the product, unless --data-dir gave one.
func (e *emulator) findDataDir() error {
	config := os.Getenv("CLOUDSDK_CONFIG")
	if e.dataDir == "" && config == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return err
		}
		config = filepath.Join(home, ".config", "gcloud")
	}
	e.dataDir = cmp.Or(e.dataDir, filepath.Join(config, "emulators", e.name))
	return nil
}

func (e *emulator) saveEnvironment(variables map[string]string) error {
	text, err := yaml.Marshal(variables)
	if err := cmp.Or(err, e.findDataDir()); err != nil {
		return err
	}
	if err := os.MkdirAll(e.dataDir, 0o700); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(e.dataDir, environmentFile), text, 0o600)
}

func (e *emulator) printCommand(name string) *cobra.Command {
	return &cobra.Command{
		Use: name, Short: "Print shell commands for the variables of the last start", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := e.findDataDir(); err != nil {
				return err
			}
			text, err := os.ReadFile(filepath.Join(e.dataDir, environmentFile))
			if errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("no %s emulator has been started with %s", e.name, e.dataDir)
			}
			var variables map[string]string
			if err := cmp.Or(err, yaml.Unmarshal(text, &variables)); err != nil {
				return err
			}
			var script strings.Builder
			for _, variable := range slices.Sorted(maps.Keys(variables)) {
				// Scripts use both eval and bare $(...), and no quoting suits the two.
				if setting := variable + "=" + variables[variable]; !plainSetting().MatchString(setting) {
					return fmt.Errorf("%q has characters that a shell would interpret", setting)
				} else if name == "env-init" {
					fmt.Fprintln(&script, "export", setting)
				} else {
					fmt.Fprintln(&script, "unset", variable)
				}
			}
			_, err = io.WriteString(cmd.OutOrStdout(), script.String())
			return err
		},
	}
}

var plainSetting = lazy.Regexp(`^\w+=[\w.:/@%\[\]-]*$`)
