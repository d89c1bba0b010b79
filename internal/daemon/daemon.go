// Package daemon runs a server in a process of its own, for tests and benchmarks.
package daemon

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
)

// Process is a server that has said where it listens.
type Process struct {
	Addr string
	Pid  int

	cmd  *exec.Cmd
	wait func() error
}

// Start runs cmd until it prints a line that holds ready and ends with its address.
func Start(cmd *exec.Cmd, ready string) (*Process, error) {
	return start(cmd, ready, false)
}

// StartGuarded is Start for a server that must not outlive this process, even if that is killed.
func StartGuarded(cmd *exec.Cmd, ready string) (*Process, error) {
	setApart(cmd)
	return start(cmd, ready, true)
}

func start(cmd *exec.Cmd, ready string, guarded bool) (*Process, error) {
	var stderr bytes.Buffer
	if cmd.Stderr == nil {
		cmd.Stderr = &stderr
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	dismiss := func() {}
	if guarded {
		if dismiss, err = guard(cmd.Process.Pid, ""); err != nil {
			return nil, errors.Join(err, cmd.Process.Kill())
		}
	}
	p := &Process{Pid: cmd.Process.Pid, cmd: cmd}
	p.wait = sync.OnceValue(func() error {
		defer dismiss()
		if err := cmd.Wait(); err != nil {
			return fmt.Errorf("%s: %w: %s", cmd, err, &stderr)
		}
		return nil
	})
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if line := lines.Text(); strings.Contains(line, ready) {
			p.Addr = line[strings.LastIndexByte(line, ' ')+1:]
			return p, nil
		}
	}
	return nil, errors.Join(fmt.Errorf("the server never printed %q", ready), p.wait())
}

// Signal signals the process and does not wait.
func (p *Process) Signal(signal os.Signal) error { return p.cmd.Process.Signal(signal) }

// Stop signals the process and waits for it. A failure carries its standard error.
func (p *Process) Stop(signal os.Signal) error {
	if err := p.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return p.wait()
}

// KeepClientsLocal stops Google's clients, in this process and its children,
// from looking for a metadata server.
func KeepClientsLocal() error {
	return errors.Join(
		os.Setenv("GCE_METADATA_HOST", "127.0.0.1:1"),
		os.Setenv("GCE_METADATA_IP", "127.0.0.1:1"),
		os.Setenv("METADATA_SERVER_DETECTION", "none"),
		os.Setenv("NO_GCE_CHECK", "true"),
	)
}
