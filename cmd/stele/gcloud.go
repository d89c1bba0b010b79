package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

// gcloudName is the name under which the program stands in for Google's command.
const gcloudName = "gcloud"

// emulatorComponents are those of the Cloud SDK 528 that Stele replaces. Java's
// test helper starts none whose version is below 1.2.0.
var emulatorComponents = map[string]string{"bigtable": "", "cloud-datastore-emulator": "2.3.1", "cloud-firestore-emulator": "1.19.9"}

func newGcloudCommand() *cobra.Command {
	return &cobra.Command{
		Use:   gcloudName + " [beta] emulators datastore|firestore|bigtable start",
		Short: "Stand in for gcloud in test harnesses, as the program also does when it is named gcloud",
		RunE:  func(cmd *cobra.Command, args []string) error { return runAsGcloud(cmd.Context(), args) },

		DisableFlagParsing: true,
		SilenceErrors:      true, // runAsGcloud has printed them
	}
}

// runAsGcloud runs the commands that concern Stele, and leaves the others to Google's program.
func runAsGcloud(ctx context.Context, args []string) error {
	root := newStandIn()
	cmd, rest, err := root.Find(args)
	isOurs := err == nil && cmd.Runnable()
	if isOurs && cmd.Name() == "install" {
		isOurs = cmd.ParseFlags(rest) == nil && !slices.ContainsFunc(cmd.Flags().Args(), isOtherComponent)
	}
	if !isOurs {
		if google := nextGcloud(); google != "" {
			err = syscall.Exec(google, append([]string{google}, args...), os.Environ())
		} else if err != nil || cmd.Runnable() || len(rest) > 0 && !slices.Contains(rest, "--help") {
			err = fmt.Errorf("this is Stele's stand-in, and no other gcloud is on PATH to run `gcloud %s`", strings.Join(args, " "))
		}
		if err != nil {
			root.PrintErrln(root.ErrPrefix(), err)
			return err
		}
	}
	root.SetArgs(args)
	return root.ExecuteContext(ctx)
}

func isOtherComponent(name string) bool {
	_, isEmulator := emulatorComponents[name]
	return !isEmulator && name != "alpha" && name != "beta"
}

// nextGcloud returns the first gcloud on PATH that is not a link to Stele, if there is one.
func nextGcloud() string {
	self, _ := os.Executable() // without it, no candidate can be told apart
	own, err := os.Stat(self)
	if err != nil {
		return ""
	}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		path, err := exec.LookPath(filepath.Join(dir, gcloudName))
		if err != nil || !filepath.IsAbs(path) {
			continue
		}
		target, err := filepath.EvalSymlinks(path)
		if info, statErr := os.Stat(path); err == nil && statErr == nil && !os.SameFile(info, own) && filepath.Base(target) != "stele" {
			return path
		}
	}
	return ""
}

func newStandIn() *cobra.Command {
	root := &cobra.Command{Use: gcloudName, Short: "Stele's stand-in for gcloud's emulators", SilenceUsage: true}
	root.CompletionOptions.DisableDefaultCmd = true
	flags := root.PersistentFlags()
	project := flags.String("project", os.Getenv("CLOUDSDK_CORE_PROJECT"), "the `PROJECT` that env-init names; Stele serves every project")
	flags.BoolP("quiet", "q", false, "ask nothing, which is always so")
	level := flags.String("verbosity", "info", "log from `LEVEL` up: debug, info, warning, error, critical or none")

	for _, track := range []string{"", "alpha", "beta"} {
		parent := root
		if track != "" {
			parent = &cobra.Command{Use: track, Short: "The same commands"}
			root.AddCommand(parent)
		}
		emulators := &cobra.Command{Use: "emulators", Short: "Start Stele in place of an emulator"}
		for _, e := range []emulator{{name: "datastore", port: "8081"}, {name: "firestore", port: "8080"}, {name: "bigtable", port: "8086"}} {
			e.project, e.verbosity = project, level
			emulators.AddCommand(e.command())
		}
		parent.AddCommand(emulators)
	}

	components := &cobra.Command{Use: "components", Short: "The emulators need no installing"}
	components.AddCommand(&cobra.Command{
		Use: "install COMPONENT...", Short: "Succeed for the emulators, which are part of Stele", Args: cobra.MinimumNArgs(1),
		Run: func(cmd *cobra.Command, args []string) {
			cmd.PrintErrf("Nothing to install: Stele stands in for %s.\n", strings.Join(args, ", "))
		},
	})
	root.AddCommand(components, &cobra.Command{
		Use: "version", Short: "Print the emulators that Stele stands in for", Args: cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			fmt.Fprintf(cmd.OutOrStdout(), "Stele %s, standing in for:\n", version())
			for _, name := range slices.Sorted(maps.Keys(emulatorComponents)) {
				fmt.Fprintln(cmd.OutOrStdout(), name, emulatorComponents[name])
			}
		},
	})
	return root
}
