package lsm

import (
	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/sstable"
)

// resolver turns the versions of one key, newest first, into its value.
type resolver struct {
	at    Version // newer versions are invisible
	floor Version // older versions are under a range delete

	found bool
	value []byte
	large *tableFile // if set, value is only a reference in this table
	steps int        // versions that were read without settling anything

	operands operands
	values   valueLoader
}

func (r *resolver) begin() {
	r.floor, r.found, r.large = 0, false, nil
	r.operands.reset()
}

// offer takes the next version, from table or a memtable, and reports whether it settles the key.
func (r *resolver) offer(e *base.Entry, table *tableFile) bool {
	switch {
	case e.Version > r.at:
		return false
	case e.Version < r.floor || e.Kind == base.KindDelete:
		return true
	case e.Kind == base.KindMerge:
		r.operands.add(e.Value, e.Version)
		r.steps++
		return false
	case e.Kind == base.KindLarge:
		r.large = table
	}
	r.found, r.value = true, e.Value
	return true
}

// finish folds the merge operands, if there were any.
func (r *resolver) finish(key []byte, rules *rules) error {
	if r.operands.isEmpty() {
		return nil
	}
	if r.found {
		if err := r.load(); err != nil {
			return err
		}
		r.operands.add(r.value, 0)
	}
	var err error
	r.value, err = r.operands.fold(key, rules)
	r.found = err == nil
	return err
}

// load replaces a reference to a large value with the value.
func (r *resolver) load() (err error) {
	if r.large != nil {
		r.value, err = r.values.load(r.large, r.value)
		r.large = nil
	}
	return err
}

const maxIdleBuffer = 256 << 10

func (r *resolver) close() {
	r.value, r.large, r.steps = nil, nil, 0
	r.values.close()
	if cap(r.operands.data) > maxIdleBuffer {
		r.operands = operands{}
	}
}

// operands collects the inputs of a merge, newest first.
type operands struct {
	valueList
	versions []Version
	rounds   [2]valueList
}

type valueList struct {
	data []byte
	ends []int
}

func (l *valueList) at(i int) []byte {
	start := 0
	if i > 0 {
		start = l.ends[i-1]
	}
	return l.data[start:l.ends[i]:l.ends[i]]
}

func (o *operands) reset() { o.data, o.ends, o.versions = o.data[:0], o.ends[:0], o.versions[:0] }

func (o *operands) isEmpty() bool { return len(o.ends) == 0 }

func (o *operands) add(value []byte, version Version) {
	o.data = append(o.data, value...)
	o.ends, o.versions = append(o.ends, len(o.data)), append(o.versions, version)
}

// fold merges neighbors in rounds, so that operands which add up in size are
// not copied once for each of them. It leaves the operands as they were.
func (o *operands) fold(key []byte, rules *rules) ([]byte, error) {
	if rules.unknown != nil {
		return nil, rules.unknown
	}
	in := &o.valueList
	for round := 0; len(in.ends) > 1; round++ {
		out := &o.rounds[round%2]
		out.data, out.ends = out.data[:0], out.ends[:0]
		for i := 0; i < len(in.ends); i += 2 {
			free := out.data[len(out.data):]
			merged, err := in.at(i), error(nil)
			if i+1 < len(in.ends) {
				merged, err = rules.appendMerged(free, key, in.at(i+1), merged)
			}
			if err != nil {
				return nil, err
			}
			out.data = append(out.data, merged...)
			out.ends = append(out.ends, len(out.data))
		}
		in = out
	}
	return in.at(0), nil
}

// valueLoader reads large values.
type valueLoader struct {
	value  sstable.Value
	window sstable.Window
	// A scan reads each file in order but many files in turn, so under direct
	// reads each has its own window to read ahead in.
	windows map[*valueFile]*sstable.Window
	loads   int
	jumps   int // reads from the device that were not in sequence
}

const (
	maxValueWindows = 64
	loadsBeforeScan = 32
)

func (t *tableFile) parseValueRef(stored []byte) (*valueFile, sstable.ValueRef, error) {
	ref, ok := sstable.ParseValueRef(stored, len(t.values))
	if !ok {
		return nil, ref, &CorruptError{File: t.name, Reason: "a reference to a large value is malformed"}
	}
	return t.values[ref.File], ref, nil
}

// load returns a value that is valid until the next load.
func (l *valueLoader) load(table *tableFile, stored []byte) ([]byte, error) {
	file, ref, err := table.parseValueRef(stored)
	if err != nil {
		return nil, err
	}
	w := l.windowFor(file, ref.Handle)
	value, err := file.Load(&l.value, ref.Handle, w)
	if l.loads > 1 {
		file.PrefetchAfter(ref.Handle)
	}
	l.jumps, w.Jumps = l.jumps+w.Jumps, 0
	return value, err
}

// windowFor reads a value beyond the read-ahead in the shared window, since every file's would grow to its size.
func (l *valueLoader) windowFor(file *valueFile, h sstable.Handle) *sstable.Window {
	if l.loads++; !file.Direct || l.loads < loadsBeforeScan || h.Size > file.ReadAhead {
		return &l.window
	}
	if w := l.windows[file]; w != nil {
		return w
	}
	w := &sstable.Window{}
	if l.windows == nil {
		l.windows = map[*valueFile]*sstable.Window{}
	} else if len(l.windows) == maxValueWindows {
		// Files come in turn, so taking any window beats taking the oldest.
		for other := range l.windows {
			w = l.windows[other]
			delete(l.windows, other)
			break
		}
	}
	l.windows[file] = w
	return w
}

func (l *valueLoader) close() {
	if l.loads > 0 {
		l.value.Release()
		l.window.Reset()
		l.windows, l.loads, l.jumps = nil, 0, 0
	}
}
