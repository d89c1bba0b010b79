package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/oplog"
)

// Group is the trees that move between the servers of a cluster as one. It is a
// plain value, never changed once it is shared.
type Group struct {
	Name string `json:"name"`
	// Log is the incarnation whose log may hold more of its commits, or zero.
	Log uint64 `json:"log,omitempty"`
	// Flushed is the version up to which that log's commits are in the files.
	Flushed base.Version `json:"flushed,omitempty"`
	// Version is at or above every version in the files. The next owner goes on above it.
	Version base.Version `json:"version"`
	// Trees are in order of name.
	Trees []*Tree `json:"trees,omitempty"`
}

// Size returns the bytes that the group uses of its files.
func (g *Group) Size() (size int64) {
	for _, t := range g.Trees {
		for s := range t.Slices {
			size += s.Scale(s.Table.TotalSize())
		}
	}
	return size
}

// Files returns the size of every file that the group needs, by name.
func (g *Group) Files() map[string]int64 {
	files := map[string]int64{}
	for _, t := range g.Trees {
		maps.Insert(files, t.files)
	}
	return files
}

// Event is what an edit did to a group.
type Event uint8

const (
	// Changed is a flush, a compaction, or a change of its trees, which may leave none.
	Changed Event = iota
	// Attached says that the server has taken it on.
	Attached
	// Detached says that the server has let go of it, with every commit in the files.
	Detached
)

// GroupChange is the whole of a group after an edit.
type GroupChange struct {
	*Group
	Event Event
}

// LogMark is where the replay of a server's log starts.
type LogMark struct {
	Segment uint64
	// Version is at or above all that the server has committed before that
	// segment, and all that it has promised to reads.
	Version base.Version
	// Written is how many segments there were at the edit. A backup that has the
	// edit needs them too. It must be stored no later than any of the edit's groups.
	Written uint64
}

// GroupEdit is what a server tells the cluster of one change to its trees.
type GroupEdit struct {
	// ID is free for an object that holds the groups.
	ID     base.FileID
	Groups []GroupChange
	// Mark never moves before the groups have changed.
	Mark LogMark
}

type storedGroups struct {
	Format uint32   `json:"format"`
	Groups []*Group `json:"groups"`
}

// EncodeGroups returns the stored form of groups.
func EncodeGroups(groups []*Group) ([]byte, error) {
	return json.Marshal(storedGroups{Format: base.FormatVersion, Groups: groups})
}

// ParseGroups is the inverse of EncodeGroups. The source is for errors.
func ParseGroups(source string, data []byte) ([]*Group, error) {
	var stored storedGroups
	err := json.Unmarshal(data, &stored)
	if err == nil {
		if err := base.CheckFormat(source, stored.Format); err != nil {
			return nil, err
		}
	}
	for i := 0; i < len(stored.Groups) && err == nil; i++ {
		err = stored.Groups[i].validate()
	}
	if err != nil {
		return nil, &base.CorruptError{File: source, Reason: err.Error()}
	}
	return stored.Groups, nil
}

func (g *Group) validate() error {
	if g == nil || g.Name == "" {
		return errors.New("a group has no name")
	}
	if err := (&Edit{Progress: Progress{NextTree: ^oplog.TreeID(0)}, Put: g.Trees}).validate(); err != nil {
		return err
	}
	for _, t := range g.Trees {
		if len(t.Runs) > 0 && base.Version(t.Runs[0].ID) > g.Version {
			return fmt.Errorf("tree %q is newer than its group", t.Name)
		}
	}
	return nil
}
