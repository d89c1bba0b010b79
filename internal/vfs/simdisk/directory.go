package simdisk

import (
	"io"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/stele/stele/internal/vfs"
)

// node is a file or, if file is nil, a directory.
type node struct {
	file             *file
	entries, durable map[string]*node
	lockHolders      int
	lockShared       bool
}

func newDirectory() *node {
	return &node{entries: map[string]*node{}, durable: map[string]*node{}}
}

// entry is a name in a directory.
type entry struct {
	dir  *node
	name string
}

func (e entry) node() *node { return e.dir.entries[e.name] }

// entryEdit points an entry at target, or removes it if target is nil.
type entryEdit struct {
	entry
	target *node
}

func (e entryEdit) applyTo(entries map[string]*node) {
	if e.target == nil {
		delete(entries, e.name)
	} else {
		entries[e.name] = e.target
	}
}

// entryChange is a set of edits that survive a power cut together or not at all.
type entryChange []entryEdit

func (d *Disk) changeEntries(change ...entryEdit) {
	for _, edit := range change {
		edit.applyTo(edit.dir.entries)
	}
	d.unsynced = append(d.unsynced, change)
}

// persistEntries makes the chosen changes durable, and with them the earlier
// changes to the same names, since one name's history is never reordered.
func (d *Disk) persistEntries(choose func(entryChange) bool) {
	chosen := make([]bool, len(d.unsynced))
	touched := map[entry]bool{}
	for i, change := range slices.Backward(d.unsynced) {
		chosen[i] = choose(change) || slices.ContainsFunc(change, func(e entryEdit) bool { return touched[e.entry] })
		for _, edit := range change {
			touched[edit.entry] = touched[edit.entry] || chosen[i]
		}
	}
	var rest []entryChange
	for i, change := range d.unsynced {
		if !chosen[i] {
			rest = append(rest, change)
			continue
		}
		for _, edit := range change {
			edit.applyTo(edit.dir.durable)
		}
	}
	d.unsynced = rest
}

func (n *node) losePower(rng *rand.Rand) {
	if n.file != nil {
		n.file.losePower(rng)
		return
	}
	n.entries = maps.Clone(n.durable)
	for _, name := range slices.Sorted(maps.Keys(n.entries)) {
		n.entries[name].losePower(rng)
	}
}

func (n *node) collectFiles(into map[*file]struct{}) {
	if n.file != nil {
		into[n.file] = struct{}{}
	}
	for _, child := range n.entries {
		child.collectFiles(into)
	}
}

// nodeCopies copies each node once, so that hard links stay linked in a clone.
type nodeCopies map[*node]*node

func (c nodeCopies) of(n *node) *node {
	if n == nil || c[n] != nil {
		return c[n]
	}
	if n.file != nil {
		c[n] = &node{file: n.file.clone()}
		return c[n]
	}
	dir := newDirectory()
	c[n] = dir
	for name, child := range n.entries {
		dir.entries[name] = c.of(child)
	}
	for name, child := range n.durable {
		dir.durable[name] = c.of(child)
	}
	return dir
}

// components splits a path. The working directory is the root.
func components(name string) []string {
	return strings.FieldsFunc(path.Clean("/"+name), func(r rune) bool { return r == '/' })
}

func (d *Disk) findDirectory(names []string) (*node, error) {
	n := d.root
	for _, name := range names {
		if n = n.entries[name]; n == nil {
			return nil, syscall.ENOENT
		} else if n.file != nil {
			return nil, syscall.ENOTDIR
		}
	}
	return n, nil
}

// findEntry resolves a path whose last name need not exist.
func (d *Disk) findEntry(name string) (entry, error) {
	names := components(name)
	if len(names) == 0 {
		return entry{}, syscall.EISDIR
	}
	dir, err := d.findDirectory(names[:len(names)-1])
	return entry{dir, names[len(names)-1]}, err
}

func (d *Disk) findExisting(name string) (entry, error) {
	e, err := d.findEntry(name)
	if err == nil && e.node() == nil {
		err = syscall.ENOENT
	}
	return e, err
}

func (d *Disk) findVacant(name string) (entry, error) {
	e, err := d.findEntry(name)
	if err == nil && e.node() != nil {
		err = syscall.EEXIST
	}
	return e, err
}

func (d *Disk) findFile(name string) (*node, error) {
	e, err := d.findExisting(name)
	if err != nil {
		return nil, err
	}
	if e.node().file == nil {
		return nil, syscall.EISDIR
	}
	return e.node(), nil
}

func (d *Disk) otherStep(call, name string, do func() error) error {
	return d.step(Op{Class: Other, Call: call, Path: name}, do, nil)
}

func (d *Disk) directoryStep(class Class, call, name string, do func(dir *node) error) error {
	return d.step(Op{Class: class, Call: call, Path: name}, func() error {
		dir, err := d.findDirectory(components(name))
		if err != nil {
			return err
		}
		return do(dir)
	}, nil)
}

// MkdirAll implements vfs.FS.
func (d *Disk) MkdirAll(dir string) error {
	return d.otherStep("MkdirAll", dir, func() error {
		n := d.root
		for _, name := range components(dir) {
			e := entry{n, name}
			if e.node() == nil {
				d.changeEntries(entryEdit{e, newDirectory()})
				d.persistEntries(func(c entryChange) bool { return c[0].entry == e })
			}
			if n = e.node(); n.file != nil {
				return syscall.ENOTDIR
			}
		}
		return nil
	})
}

// List implements vfs.FS.
func (d *Disk) List(dir string) (names []string, err error) {
	err = d.directoryStep(Other, "List", dir, func(n *node) error {
		names = slices.Sorted(maps.Keys(n.entries))
		return nil
	})
	return names, err
}

// Remove implements vfs.FS.
func (d *Disk) Remove(name string) error {
	return d.otherStep("Remove", name, func() error {
		e, err := d.findExisting(name)
		if err != nil {
			return err
		}
		if len(e.node().entries) > 0 {
			return syscall.ENOTEMPTY
		}
		d.changeEntries(entryEdit{e, nil})
		return nil
	})
}

// Rename implements vfs.FS.
func (d *Disk) Rename(from, to string) error {
	return d.otherStep("Rename", to, func() error {
		source, err := d.findExisting(from)
		if err != nil {
			return err
		}
		target, err := d.findEntry(to)
		if err != nil || target.node() == source.node() {
			return err
		}
		if old := target.node(); old != nil && (old.file == nil || source.node().file == nil) {
			return syscall.EEXIST
		}
		d.changeEntries(entryEdit{target, source.node()}, entryEdit{source, nil})
		return nil
	})
}

// Link implements vfs.FS.
func (d *Disk) Link(from, to string) error {
	return d.otherStep("Link", to, func() error {
		source, err := d.findFile(from)
		if err != nil {
			return err
		}
		target, err := d.findVacant(to)
		if err == nil {
			d.changeEntries(entryEdit{target, source})
		}
		return err
	})
}

// SyncDir implements vfs.FS.
func (d *Disk) SyncDir(dir string) error {
	return d.directoryStep(Sync, "SyncDir", dir, func(n *node) error {
		d.persistEntries(func(change entryChange) bool {
			return slices.ContainsFunc(change, func(e entryEdit) bool { return e.dir == n })
		})
		return nil
	})
}

// Lock implements vfs.FS.
func (d *Disk) Lock(dir string, shared bool) (lock io.Closer, err error) {
	err = d.directoryStep(Other, "Lock", dir, func(n *node) error {
		if n.lockHolders > 0 && (!shared || !n.lockShared) {
			return vfs.ErrLocked
		}
		n.lockHolders++
		n.lockShared = shared
		lock = unlocker(sync.OnceFunc(func() {
			d.mu.Lock()
			defer d.mu.Unlock()
			n.lockHolders--
		}))
		return nil
	})
	return lock, err
}

type unlocker func()

func (u unlocker) Close() error {
	u()
	return nil
}
