package cluster

import (
	"fmt"
	"strconv"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/manifest"
)

// The keys below a cluster's prefix; docs/format-cluster.md describes them.
const (
	identityKey    = "identity"
	incarnationKey = "incarnation"
	// changedKey is written by every transaction, so that one read tells how far the map must catch up.
	changedKey = "changed"

	serversFolder = "servers/"
	turnsFolder   = "turns/"
	logsFolder    = "logs/"
	groupsFolder  = "groups/"
	wishesFolder  = "wishes/"
	faultsFolder  = "faults/"
	recordsFolder = "records/"
	locksFolder   = "locks/"
	pinsFolder    = "pins/"
)

// rootPrefix starts the keys of every cluster.
const rootPrefix = "/stele/"

func prefixOf(cluster string) string { return rootPrefix + cluster + "/" }

// ID names an incarnation of a server. Later ones are higher.
type ID uint64

func (id ID) String() string { return fmt.Sprintf("%016x", uint64(id)) }

// MarshalText implements encoding.TextMarshaler.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *ID) UnmarshalText(text []byte) error {
	number, err := strconv.ParseUint(string(text), 16, 64)
	*id = ID(number)
	return err
}

// serverRecord lives as long as the server's lease.
type serverRecord struct {
	Addr    string `json:"addr"`
	Secret  string `json:"secret"`
	Leaving bool   `json:"leaving,omitempty"`
	// No later commit adds a file or manifest of this server whose counter is below Floor.
	Floor uint32 `json:"floor,omitempty"`
	Load  Load   `json:"load,omitzero"`
	// Desired is the master's count of the servers that the load calls for.
	Desired int `json:"desired,omitempty"`
}

// logRecord outlives its server until no group needs the log.
type logRecord struct {
	// Start is the first segment that may hold a commit which is in no file.
	Start uint64 `json:"start"`
	// Version is above every one that the server had handed out by then.
	Version base.Version `json:"version,omitempty"`
	// Written is the number of segments at the time of the last edit.
	Written uint64 `json:"written,omitempty"`
	// End is the first segment that does not count. The master sets it once the server is dead.
	End *uint64 `json:"end,omitempty"`
}

func (l logRecord) mark() manifest.LogMark {
	return manifest.LogMark{Segment: l.Start, Version: l.Version, Written: l.Written}
}

// descriptor says who owns a group and where its trees are described.
type descriptor struct {
	Owner ID     `json:"owner"`
	Epoch uint64 `json:"epoch"`
	// Manifest is zero while the group has no tree.
	Manifest base.FileID `json:"manifest,omitzero"`
	// Claimed keeps the descriptor when the last tree goes.
	Claimed bool   `json:"claimed,omitempty"`
	Size    int64  `json:"size,omitempty"`
	Lower   []byte `json:"lower,omitempty"`
	Upper   []byte `json:"upper,omitempty"`
}

func (d *descriptor) isEmpty() bool { return d.Manifest == base.FileID{} }

// wish asks that a group go to a server. Its owner carries it out, or that server if the owner is dead.
type wish struct {
	To ID `json:"to"`
	// Urgent moves end the calls that outlast the drain; others wait for a quiet moment.
	Urgent bool `json:"urgent,omitempty"`
}

// fault says why a group cannot be loaded. It has the lease of the server that keeps trying.
type fault struct {
	Cause string `json:"cause"`
	// Damaged is set if the group needs an object that is damaged or missing.
	Damaged bool `json:"damaged,omitempty"`
}
