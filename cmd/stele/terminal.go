package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/datastore/results"
)

// newGroup returns a command that fails on a word which is none of its subcommands.
func newGroup(use, short string, commands ...*cobra.Command) *cobra.Command {
	group := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	group.AddCommand(commands...)
	return group
}

// inWords drops the code of a status, unless it tells more than the message does.
func inWords(err error) error {
	inner, isStatus := errors.AsType[interface {
		error
		GRPCStatus() *status.Status
	}](err)
	if !isStatus || status.Code(inner) == codes.Unavailable || status.Code(inner) == codes.Unimplemented {
		return err
	}
	lines := strings.Split(strings.TrimSpace(strings.Replace(err.Error(), inner.Error(), inner.GRPCStatus().Message(), 1)), "\n")
	for i, line := range lines {
		lines[i] = results.Printable(line)
	}
	return errors.New(strings.Join(lines, "\n"))
}

// writeRows aligns cells that may hold users' text.
func writeRows(out io.Writer, rows [][]string) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i := range row {
			row[i] = results.Printable(row[i])
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	_ = table.Flush() // as with Fprintln
}

// confirmDeletion takes the end of the input, or an interrupt, for no.
func (t *tool) confirmDeletion(isConfirmed bool) error {
	if isConfirmed {
		return nil
	}
	fmt.Fprint(t.ErrOrStderr(), "Delete them? [y/N] ")
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(t.InOrStdin()).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-t.Context().Done():
	}
	return errors.New("nothing was deleted: answer y, or pass --yes")
}
