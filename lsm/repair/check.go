package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"runtime"
	"slices"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/wal"
)

// CheckReport is what Check read and found.
type CheckReport struct {
	Trees   int      `json:"trees"`
	Files   int      `json:"files"` // tables and large-value files
	Bytes   int64    `json:"bytes"`
	Entries int64    `json:"entries"`
	Commits int64    `json:"commits"` // in the log
	Damage  []Damage `json:"damage"`
	// Notes say what could not be checked.
	Notes []string `json:"notes"`
}

// Check verifies every checksum and ordering invariant of the store or backup in
// dir, and writes nothing. Damage goes in the report; an error means that the
// check could not be made.
func Check(ctx context.Context, dir string, opts Options) (*CheckReport, error) {
	d, err := openStore(opts.disk(), dir)
	if err != nil {
		return nil, err
	}
	defer d.close()
	if err := manifest.CheckMarks(d.names, true); err != nil {
		return nil, err
	}
	c := newChecker(ctx, d, &opts)
	if c.state, err = manifest.Load(d.disk, dir); err != nil {
		c.note(d.Path(manifest.FileName), err)
		c.Notes = append(c.Notes, "without a manifest, no other file was checked")
	} else {
		c.checkState(func(*manifest.Table) bool { return true })
	}
	if c.stopped() {
		return nil, c.err
	}
	return &c.CheckReport, nil
}

// maxChecks is how many tables share the cache and the open files.
const maxChecks = 8

type checker struct {
	CheckReport
	ctx   context.Context
	dir   *directory
	opts  *Options
	state *manifest.State
	seen  map[Damage]bool
	// files says of those met so far whether they can be opened.
	files map[base.FileID]bool
	err   error // why the check cannot go on
}

func newChecker(ctx context.Context, d *directory, opts *Options) *checker {
	return &checker{
		CheckReport: CheckReport{Damage: []Damage{}, Notes: []string{}},
		ctx:         ctx, dir: d, opts: opts, seen: map[Damage]bool{}, files: map[base.FileID]bool{},
	}
}

// note records a failure to read the file at path, and reports whether there was none.
func (c *checker) note(path string, err error) (ok bool) {
	if err == nil {
		return true
	} else if isRefusal(err) {
		c.err = err
	} else {
		c.add(asDamage(path, err))
	}
	return false
}

func (c *checker) add(damage Damage) {
	if !c.seen[damage] {
		c.seen[damage] = true
		c.Damage = append(c.Damage, damage)
	}
}

func (c *checker) stopped() bool {
	if c.err == nil {
		c.err = c.ctx.Err()
	}
	return c.err != nil
}

// checkState checks c.state, its log, and those of its tables that are chosen.
func (c *checker) checkState(chosen func(*manifest.Table) bool) {
	uses := c.checkTrees()
	maps.DeleteFunc(uses, func(_ base.FileID, of []use) bool { return !chosen(of[0].Table) })
	var total int64
	for _, of := range uses {
		total += of[0].Table.TotalSize()
	}
	if c.checkTables(uses, c.opts.meter("checking", total)); c.stopped() {
		return
	}
	if c.state.Log != nil {
		c.note(c.dir.logPath(c.state), c.dir.replay(c.state, func(wal.Record) error {
			c.Commits++
			return nil
		}))
	}
}

// checkTables reads several tables at once, and reports on them in order.
func (c *checker) checkTables(uses map[base.FileID][]use, advance func(bytes int64)) {
	var parts []*checker
	finished, running := make(chan int64), 0
	for _, id := range slices.SortedFunc(maps.Keys(uses), base.FileID.Compare) {
		if running == min(runtime.GOMAXPROCS(0), maxChecks) {
			advance(<-finished)
			running--
		}
		if c.stopped() {
			break
		}
		part := newChecker(c.ctx, c.dir, c.opts)
		part.files, parts, running = c.files, append(parts, part), running+1
		table := part.startTable(uses[id])
		go func() {
			if table != nil {
				table.run()
			}
			finished <- uses[id][0].Table.TotalSize()
		}()
	}
	for range running {
		advance(<-finished)
	}
	for _, part := range parts {
		c.Files, c.Bytes, c.Entries, c.err = c.Files+part.Files, c.Bytes+part.Bytes, c.Entries+part.Entries, cmp.Or(c.err, part.err)
		for _, damage := range part.Damage {
			c.add(damage)
		}
	}
}

// use is one slice of a table in one tree.
type use struct {
	*manifest.Slice
	older []manifest.Run
	// prefix is nil if the tree's kind is not known.
	prefix func(key []byte) int
}

// checkTrees checks the manifest against itself and returns the uses of each table.
func (c *checker) checkTrees() map[base.FileID][]use {
	path := c.dir.Path(manifest.FileName)
	uses, names, unknown := map[base.FileID][]use{}, map[string]bool{}, map[string]bool{}
	if t := c.state.Trees[0]; t == nil || t.Name != "" {
		c.note(path, errors.New("the default tree is missing"))
	}
	for _, t := range c.state.Snapshot().Put {
		if c.Trees++; names[t.Name] {
			c.note(path, fmt.Errorf("tree %q is listed twice", t.Name))
		}
		names[t.Name] = true
		behavior, err := c.opts.behavior(t)
		if errors.Is(err, lsm.ErrNotFound) {
			unknown[t.Kind] = true
		} else if err != nil {
			c.note(path, damageAt(path, 0, "the settings of tree %q: %v", t.Name, err))
		} else if behavior.Prefix == nil {
			behavior.Prefix = func(key []byte) int { return len(key) }
		}
		for i, run := range t.Runs {
			for j := range run.Slices {
				s := &run.Slices[j]
				id := s.Table.ID
				uses[id] = append(uses[id], use{Slice: s, older: t.Runs[i+1:], prefix: behavior.Prefix})
				if s.Table.MaxVersion > c.state.LastVersion || !reflect.DeepEqual(s.Table, uses[id][0].Table) {
					c.note(path, fmt.Errorf("tree %q describes table %v wrongly", t.Name, id))
				}
			}
		}
	}
	for _, kind := range slices.Sorted(maps.Keys(unknown)) {
		c.Notes = append(c.Notes, fmt.Sprintf("tree kind %q is unknown, so its filters were not compared with its keys", kind))
	}
	return uses
}
