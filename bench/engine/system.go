package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// watchMemory samples RssAnon until stop is called, which returns its greatest growth in bytes.
func watchMemory() (stop func() (float64, error)) {
	var peak uint64
	sample := func() error {
		self, err := procfs.Self()
		if err != nil {
			return err
		}
		status, err := self.NewStatus()
		peak = max(peak, status.RssAnon)
		return err
	}
	err := sample()
	baseline := peak
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for tick := time.Tick(50 * time.Millisecond); err == nil; err = sample() {
			select {
			case <-tick:
			case <-stopping:
				return
			}
		}
	}()
	return func() (float64, error) {
		close(stopping)
		<-stopped
		return float64(peak - baseline), err
	}
}

// eachFile visits the files under dir, except those that an engine deletes meanwhile.
func eachFile(dir string, visit func(path string, info fs.FileInfo) error) error {
	return filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			return visit(path, info)
		}
		if errors.Is(err, fs.ErrNotExist) && path != dir {
			return nil
		}
		return err
	})
}

// allocatedBytes counts preallocated space, and leaves out holes.
func allocatedBytes(dir string) (total float64, err error) {
	err = eachFile(dir, func(_ string, info fs.FileInfo) error {
		total += 512 * float64(info.Sys().(*syscall.Stat_t).Blocks)
		return nil
	})
	return total, err
}

// fillPageCache gives an engine that writes directly the same start as one that writes through the page cache.
func fillPageCache(dir string) error {
	return eachFile(dir, func(path string, _ fs.FileInfo) error {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		_, err = io.Copy(io.Discard, file)
		return errors.Join(err, file.Close())
	})
}

func describeHardware() (string, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return "", err
	}
	cpus, cpuErr := proc.CPUInfo()
	memory, memoryErr := proc.Meminfo()
	if err := errors.Join(cpuErr, memoryErr); err != nil {
		return "", err
	}
	return fmt.Sprintf("%s, %d cores, %.0f GiB, %s/%s, %s", cpus[0].ModelName, runtime.NumCPU(),
		float64(*memory.MemTotal)/(1<<20), runtime.GOOS, runtime.GOARCH, runtime.Version()), nil
}
