package worker

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

const (
	// lingerTime is how long to wait for what normally follows at once, such as the output of a process that has died.
	lingerTime = time.Second
	// A longer line of output is logged in pieces.
	longestLine = 16 << 10
	quotedBytes = 300
)

// watchdogScript leads the process group that a worker joins, and kills the group when
// its standard input closes, which the kernel sees to however this process ends. It is a
// shell because a program that embeds Stele cannot be run again in another role.
//
// It reads the worker's id, "gone" once that id may be reused, and "stop" for SIGTERM.
// On Linux it also finds the descendants that have made groups of their own.
const watchdogScript = `
trap '' HUP INT TERM PIPE
echo
note() {
	case "$groups " in *" -$1 "*) ;; *) groups="$groups -$1" ;; esac
	for list in /proc/$1/task/*/children; do
		children=
		read -r children <"$list"
		for child in $children; do note "$child"; done
	done
}
while read -r line; do
	case $line in
	gone) worker= ;;
	stop) [ -z "$worker" ] || note "$worker"; kill -TERM $groups 0 ;;
	*) worker=$line groups=" -$line" ;;
	esac
done
[ -z "$worker" ] || note "$worker"
kill -KILL $groups 0
`

// process is a running command with all that it starts.
type process struct {
	cmd, watchdog *exec.Cmd
	orders        io.WriteCloser // to the watchdog
	alive         io.Reader      // from the watchdog: a line once it is ready, and the end once it has died
	output        *os.File
	exited        chan struct{} // cmd has
	silent        chan struct{} // nothing holds the output open, so the descendants have gone too
	lastLine      string        // read after silent
}

func startProcess(config Config, env []string, logger *slog.Logger) (*process, error) {
	program, err := config.program()
	if err != nil {
		return nil, err
	}
	output, input, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = input.Close() }()
	p := &process{output: output, exited: make(chan struct{}), silent: make(chan struct{})}
	if err := p.startWatchdog(); err != nil {
		return nil, errors.Join(fmt.Errorf("its watchdog: %w", err), output.Close())
	}
	// The child holds the watchdog's pipe from its fork to its exec, and joins the group
	// in between. So there is no moment at which this process could die and leave it.
	p.cmd = &exec.Cmd{
		Path: program, Args: config.Command, Dir: config.Dir, Env: env, Stdout: input, Stderr: input,
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true, Pgid: p.watchdog.Process.Pid},
	}
	if err := p.cmd.Start(); err != nil {
		p.endWatchdog()
		return nil, errors.Join(err, output.Close())
	}
	fmt.Fprintln(p.orders, p.pid())
	go p.logOutput(logger)
	go func() {
		_ = p.cmd.Wait() // ProcessState tells
		fmt.Fprintln(p.orders, "gone")
		close(p.exited)
	}()
	return p, nil
}

func (p *process) startWatchdog() (err error) {
	p.watchdog = exec.Command("/bin/sh", "-c", watchdogScript, "watchdog")
	p.watchdog.Env, p.watchdog.SysProcAttr = []string{}, &syscall.SysProcAttr{Setpgid: true}
	if p.orders, err = p.watchdog.StdinPipe(); err != nil {
		return err
	}
	if p.alive, err = p.watchdog.StdoutPipe(); err != nil {
		return errors.Join(err, p.orders.Close())
	}
	if err := p.watchdog.Start(); err != nil {
		return err
	}
	if _, err = p.alive.Read(make([]byte, 1)); err != nil { // until then a SIGTERM to the group would end it
		p.endWatchdog()
	}
	return err
}

func (p *process) endWatchdog() {
	_ = p.orders.Close()
	_, _ = io.Copy(io.Discard, p.alive)
	// Somebody may have killed it first. Until it is waited for, its id names no other group.
	_ = syscall.Kill(-p.watchdog.Process.Pid, syscall.SIGKILL)
	_ = p.watchdog.Wait()
}

func (p *process) pid() int { return p.cmd.Process.Pid }

func (p *process) logOutput(logger *slog.Logger) {
	defer close(p.silent)
	for lines := bufio.NewReaderSize(p.output, longestLine); ; {
		line, _, err := lines.ReadLine()
		if err != nil {
			return
		}
		if text := string(line); strings.TrimSpace(text) != "" {
			p.lastLine = text
			logger.Info("output", "line", text)
		}
	}
}

// wait returns how the command ended, which is never as it should have.
func (p *process) wait() error {
	<-p.exited
	return fmt.Errorf("ended with %s", p.cmd.ProcessState)
}

func (p *process) exitsWithin(limit time.Duration) bool {
	select {
	case <-p.exited:
		return true
	case <-time.After(limit):
		return false
	}
}

// terminate sends SIGTERM to every process, and reports whether they ended before ctx.
// A wrapper such as sh dies at once, so the output tells when the rest have.
func (p *process) terminate(ctx context.Context) bool {
	fmt.Fprintln(p.orders, "stop")
	for _, ended := range []chan struct{}{p.exited, p.silent} {
		select {
		case <-ended:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// kill ends whatever is left, and returns the start of the last line of output.
func (p *process) kill() string {
	p.endWatchdog()
	_ = p.cmd.Process.Kill()
	<-p.exited
	_ = p.output.SetReadDeadline(time.Now().Add(lingerTime)) // a daemon that escaped may hold it open
	<-p.silent
	_ = p.output.Close()
	return strings.ToValidUTF8(p.lastLine[:min(len(p.lastLine), quotedBytes)], "")
}
