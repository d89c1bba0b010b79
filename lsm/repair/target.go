package repair

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/internal/vfs"
	"github.com/stele/stele/lsm"
)

// partialSuffix ends the name of a file until all of it is durable.
const partialSuffix = ".partial"

// openTarget locks a directory to write to. It must be new, empty, or bear mark;
// it bears mark durably before it gets any other file.
func openTarget(disk vfs.FS, path, mark string) (*directory, error) {
	if err := disk.MkdirAll(path); err != nil {
		return nil, err
	}
	d, err := lockDirectory(disk, path, false)
	if errors.Is(err, lsm.ErrLocked) {
		// Not ErrLocked, which callers take to mean the store that is being read.
		return nil, fmt.Errorf("%w: the target %s is in use", lsm.ErrInvalid, path)
	} else if err != nil {
		return nil, err
	}
	if !d.has(mark) {
		err = d.addMark(mark)
	}
	if err == nil {
		err = disk.SyncDir(path)
	}
	if err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

func (d *directory) addMark(mark string) error {
	// The root of a new ext4 volume has lost+found.
	if slices.ContainsFunc(d.names, func(name string) bool { return name != "lost+found" }) {
		return fmt.Errorf("%w: the target %s is not empty", lsm.ErrInvalid, d.path)
	}
	file, err := d.disk.Create(d.Path(mark), vfs.Buffered)
	if err != nil {
		return err
	}
	return file.Close()
}

// finish makes the directory a store. All else in it must be durable.
func (d *directory) finish() error {
	if err := d.Delete(manifest.UnfinishedMark); err != nil {
		return err
	}
	return d.disk.SyncDir(d.path)
}

// prune deletes the numbered and partial files that state does not need.
func (d *directory) prune(state *manifest.State) error {
	names, err := d.List()
	needed := state.Files()
	for _, name := range names {
		id, fileType, ours := base.ParseFileName(strings.TrimSuffix(name, partialSuffix))
		_, keep := needed[name]
		if fileType == base.LogFile && state.Log != nil {
			keep = id.Incarnation == state.Log.Segment.Incarnation
		}
		if ours && !keep {
			err = errors.Join(err, d.Delete(name))
		}
	}
	return err
}
