package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/stele/stele"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/lsm/repair"
)

// tool is what the commands of package repair have in common.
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

// directory adds a flag that must be given.
func (t *tool) directory(name, usage string) *string {
	dir := t.Flags().String(name, "", usage)
	cobra.CheckErr(t.MarkFlagRequired(name))
	return dir
}

func (t *tool) options() repair.Options {
	return repair.Options{Kinds: stele.Kinds(), Progress: t.showProgress}
}

func (t *tool) showProgress(step string, done, total int64) {
	if step != t.step {
		t.step, t.bar = step, progressbar.NewOptions64(total,
			progressbar.OptionSetDescription(step), progressbar.OptionSetWriter(t.ErrOrStderr()), progressbar.OptionShowBytes(true),
			progressbar.OptionThrottle(time.Second), progressbar.OptionClearOnFinish())
	}
	_ = t.bar.Set64(done) // the work matters more than its display
}

// report writes a result as JSON or by text.
func report[Result any](t *tool, result Result, text func(out io.Writer)) error {
	if t.json {
		return json.NewEncoder(t.OutOrStdout()).Encode(result)
	}
	text(t.OutOrStdout())
	return nil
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
