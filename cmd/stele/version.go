package main

import (
	"fmt"
	"io"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/stele/stele/internal/base"
)

// version is what the go command recorded: a tag, or a commit's time and hash.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "(unknown)"
}

func newVersionCommand() *cobra.Command {
	t := newTool("version", "Print the version of Stele and of the data format that it writes")
	t.RunE = func(*cobra.Command, []string) error {
		result := struct {
			Version  string `json:"version"`
			Format   uint32 `json:"format"`
			Go       string `json:"go"`
			Platform string `json:"platform"`
		}{version(), base.FormatVersion, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
		return report(t, result, func(out io.Writer) {
			fmt.Fprintf(out, "stele %s, data format %d, %s %s\n", result.Version, result.Format, result.Go, result.Platform)
		})
	}
	return t.Command
}
