package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/procfs"
)

var errNoCap = errors.New("the page cache cannot be capped: that takes the right to make a memory control group")

// memoryGroup is a control group below this process's own, so every limit on that still holds.
type memoryGroup struct{ dir, limitFile string }

func newMemoryGroup() (g memoryGroup, err error) {
	self, err := procfs.Self()
	if err != nil {
		return g, err
	}
	own, err := self.Cgroups()
	if err != nil || len(own) == 0 {
		return g, errors.Join(errNoCap, err)
	}
	// Past either limit the kernel reclaims and then makes the process wait. It kills none.
	g = memoryGroup{filepath.Join("/sys/fs/cgroup", own[0].Path), "memory.high"}
	i := slices.IndexFunc(own, func(c procfs.Cgroup) bool { return slices.Contains(c.Controllers, "memory") })
	if i >= 0 {
		g = memoryGroup{filepath.Join("/sys/fs/cgroup/memory", own[i].Path), "memory.limit_in_bytes"}
	}
	if g.dir, err = os.MkdirTemp(g.dir, "stele-bench-"); err != nil {
		return g, fmt.Errorf("%w: %w", errNoCap, err)
	}
	if _, err = os.Stat(filepath.Join(g.dir, g.limitFile)); err == nil && i >= 0 {
		err = g.set("memory.oom_control", 1)
	}
	if err != nil {
		return g, fmt.Errorf("%w: %w", errNoCap, errors.Join(err, os.Remove(g.dir)))
	}
	return g, nil
}

func (g memoryGroup) set(file string, value int64) error {
	return os.WriteFile(filepath.Join(g.dir, file), strconv.AppendInt(nil, value, 10), 0)
}

// runWithCappedPageCache runs child with size bytes for files. The limit follows the
// child's other memory, so an engine that takes more than it was given is not punished.
func runWithCappedPageCache(child *exec.Cmd, size int64) (err error) {
	group, err := newMemoryGroup()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.Remove(group.dir)) }()
	if err := child.Start(); err != nil {
		return err
	}
	ended := make(chan error, 1)
	process, err := procfs.NewProc(child.Process.Pid)
	go func() { ended <- child.Wait() }()
	if err := errors.Join(err, group.set("cgroup.procs", int64(child.Process.Pid))); err != nil {
		return errors.Join(err, child.Process.Kill(), <-ended)
	}
	for tick := time.Tick(20 * time.Millisecond); ; {
		select {
		case err := <-ended:
			return err
		case <-tick:
			// Either fails as the child ends, and a lower limit while pages are being written. The next tick tries again.
			if status, err := process.NewStatus(); err == nil {
				_ = group.set(group.limitFile, int64(status.RssAnon)+size)
			}
		}
	}
}
