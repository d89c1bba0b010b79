package store

import (
	"encoding/binary"
	"maps"
	"slices"
	"time"

	"github.com/stele/stele/colmeta/internal/pack"
)

// Commit is one version of a table.
type Commit struct {
	Version                    int64
	Time                       time.Time
	Note                       string
	Added, Removed             int64
	Files, Blocks, Rows, Bytes int64
}

func (c *Commit) append(dst []byte) []byte {
	dst = pack.AppendUints(dst, c.Version, c.Time.UnixNano(), c.Added, c.Removed, c.Files, c.Blocks, c.Rows, c.Bytes)
	return pack.AppendBytes(dst, c.Note)
}

func readCommit(r *pack.Reader) (c Commit) {
	var nanos int64
	readUints(r, &c.Version, &nanos, &c.Added, &c.Removed, &c.Files, &c.Blocks, &c.Rows, &c.Bytes)
	c.Time, c.Note = time.Unix(0, nanos).UTC(), r.Text()
	return c
}

func readUints(r *pack.Reader, targets ...*int64) {
	for _, target := range targets {
		*target = int64(r.Uint())
	}
}

// maxSegment bounds the blocks of a segment, whose last file may be the largest.
const maxSegment = 2 * maxBlocks

// Run is the blocks of a segment that are in vectors, or those that follow them in
// the tail. Its blocks never change, and a segment's id is never used again.
type Run struct {
	Segment uint32
	First   int // zero except in the tail
	Blocks  int
	Tail    bool

	empty, deleted            int64 // blocks of no rows, and of removed files
	firstCreated, lastCreated int64
	lastDeleted               int64
}

func (run *Run) append(dst []byte) []byte {
	return pack.AppendUints(dst, int64(run.Segment), int64(run.First), int64(run.Blocks),
		run.empty, run.deleted, run.firstCreated, run.lastCreated, run.lastDeleted)
}

func readRun(r *pack.Reader) Run {
	run := Run{Segment: uint32(r.Uint()), First: r.Count(maxSegment), Blocks: r.Count(maxSegment)}
	readUints(r, &run.empty, &run.deleted, &run.firstCreated, &run.lastCreated, &run.lastDeleted)
	return run
}

// grow counts the blocks of b in.
func (run *Run) grow(b *batch) {
	if run.Blocks == 0 {
		run.firstCreated = b.created[0]
	}
	run.Blocks, run.lastCreated = run.Blocks+len(b.rows), b.created[len(b.rows)-1]
	for _, rows := range b.rows {
		if rows == 0 {
			run.empty++
		}
	}
}

// head is the record that publishes a commit.
type head struct {
	Commit
	oldest      int64 // the first version that has not expired
	directory   int64 // raised whenever the directory changes
	names       int64 // the version that last changed the schema
	nextSegment int64
	nextLayout  int64
	columns     int64 // stored
	tailBytes   int64
	tail        Run
	// sealed, unless empty, is a former tail that now ends its segment. Only its first
	// groups of columns have been folded into vectors, and the rest are still row-wise.
	sealed       Run
	foldedGroups int64
}

func (h *head) append(dst []byte) []byte {
	dst = h.tail.append(pack.AppendUints(h.Commit.append(dst), h.oldest, h.directory, h.names, h.nextSegment, h.nextLayout, h.columns, h.tailBytes))
	if h.sealed.Blocks == 0 {
		return dst
	}
	return pack.AppendUints(h.sealed.append(dst), h.foldedGroups)
}

func parseHead(data []byte) (head, error) {
	r := pack.NewReader(data)
	h := head{Commit: readCommit(r)}
	readUints(r, &h.oldest, &h.directory, &h.names, &h.nextSegment, &h.nextLayout, &h.columns, &h.tailBytes)
	h.tail = readRun(r)
	if h.tail.Tail = true; r.More() {
		h.sealed, h.foldedGroups = readRun(r), int64(r.Uint())
	}
	return h, r.Err()
}

// deletion is the removal of one file.
type deletion struct {
	first, blocks int // in its segment
	version       int64
}

func (d deletion) append(dst []byte) []byte {
	return pack.AppendUints(dst, int64(d.first), int64(d.blocks), d.version)
}

func appendSettings(dst []byte, settings map[string]string) []byte {
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		dst = pack.AppendBytes(pack.AppendBytes(dst, name), settings[name])
	}
	return dst
}

// File is what the catalog knows of a file, apart from statistics.
type File struct {
	Path    string
	Size    int64
	ModTime time.Time
	ETag    string
	// First is the file's first block in its run.
	First int
	// Groups is its number of row groups. With none it still takes one block.
	Groups int
	layout int64
}

// Blocks returns the number of blocks that the file takes.
func (f *File) Blocks() int { return max(f.Groups, 1) }

// append appends the row-wise form of f.
func (f *File) append(dst []byte) []byte {
	dst = binary.AppendVarint(pack.AppendBytes(pack.AppendBytes(dst, f.Path), f.ETag), f.ModTime.Unix())
	return pack.AppendUints(dst, int64(f.ModTime.Nanosecond()), f.Size, int64(f.Groups), f.layout)
}

func readFile(r *pack.Reader) File {
	return File{
		Path: r.Text(), ETag: r.Text(), ModTime: time.Unix(r.Int(), int64(r.Uint())).UTC(),
		Size: int64(r.Uint()), Groups: r.Count(maxBlocks), layout: int64(r.Uint()),
	}
}
