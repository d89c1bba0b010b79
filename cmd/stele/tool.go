package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/stele/stele"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/lsm/repair"
)

// tool is a command that shows its progress, and prints its result as text or JSON.
type tool struct {
	*cobra.Command
	json bool
	step string
	bar  *progressbar.ProgressBar
}

func newTool(use, short string) *tool {
	t := &tool{Command: &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs}}
	t.Flags().BoolVar(&t.json, "json", false, "print JSON")
	return t
}

func (t *tool) requiredFlag(name, usage string) *string {
	value := t.Flags().String(name, "", usage)
	cobra.CheckErr(t.MarkFlagRequired(name))
	return value
}

func (t *tool) options() repair.Options {
	return repair.Options{Kinds: stele.Kinds(), Progress: t.showProgress}
}

// report writes a result as JSON or by text.
func report[Result any](t *tool, result Result, text func(out io.Writer)) error {
	if t.json {
		return json.NewEncoder(t.OutOrStdout()).Encode(result)
	}
	out := bufio.NewWriter(t.OutOrStdout()) // a table is written a cell at a time
	text(out)
	return out.Flush()
}

// whenFree runs work on dir, waiting as briefly for its lock as stele.Open does.
func whenFree[Result any](dir string, work func() (Result, error)) (Result, error) {
	result, err := work()
	if !errors.Is(err, lsm.ErrLocked) {
		return result, err
	}
	db, err := stele.Open(dir, stele.Options{ReadOnly: true})
	if errors.Is(err, lsm.ErrLocked) {
		return result, fmt.Errorf("%w\nOnly `stele backup --addr` works on a running server; the other tools can then read the backup", err)
	} else if err == nil {
		defer db.Close() //nolint:errcheck // it is read-only
	}
	return work()
}
