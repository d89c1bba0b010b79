package daemon

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"
)

// guardScript waits for the end of its input, which comes however its parent ends.
// A line of input says that the process is gone already, and its number may be another's.
const guardScript = `read -r line || { kill -9 "$1"; sleep 1; }; [ -z "$2" ] || rm -rf "$2"`

// setApart keeps signals to this process's group, such as Ctrl-C, from reaching cmd.
func setApart(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} }

// guard sees that pid and dir do not outlive this process, even if it is killed.
// Call dismiss once pid has ended; that removes dir.
func guard(pid int, dir string) (dismiss func(), err error) {
	cmd := exec.Command("sh", "-c", guardScript, "guard", strconv.Itoa(pid), dir)
	setApart(cmd)
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	return func() {
		_, _ = fmt.Fprintln(input)
		_ = cmd.Wait()
	}, cmd.Start()
}

// Service is an outside program with a temporary folder. Neither outlives this process.
type Service struct {
	Addr string
	// Stop kills the program and removes its folder.
	Stop func()
}

// StartService runs the command that build makes for a new folder, and waits until ready succeeds.
func StartService(addr string, build func(dir string) *exec.Cmd, ready func() error) (*Service, error) {
	const patience = 2 * time.Minute
	dir, err := os.MkdirTemp("", "stele-") // short, since it may hold sockets
	if err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(dir, "output"))
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	defer func() { _ = log.Close() }()
	cmd := build(dir)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, log, log
	setApart(cmd)
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	dismiss, err := guard(cmd.Process.Pid, dir)
	if err != nil {
		return nil, errors.Join(err, cmd.Process.Kill(), os.RemoveAll(dir))
	}
	ended := make(chan struct{})
	go func() { _ = cmd.Wait(); close(ended) }()
	s := &Service{addr, sync.OnceFunc(func() { _ = cmd.Process.Kill(); <-ended; dismiss() })}
	for deadline := time.After(patience); ; {
		if err = ready(); err == nil {
			return s, nil
		}
		select {
		case <-time.After(50 * time.Millisecond):
			continue
		case <-deadline:
		case <-ended:
		}
		output, _ := os.ReadFile(log.Name())
		s.Stop()
		return nil, fmt.Errorf("%s did not start: %w\n%s", cmd.Path, err, output)
	}
}
