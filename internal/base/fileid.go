package base

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

// FileID names a file. No id is ever used twice.
type FileID struct {
	Incarnation uint64 // fresh for each writable open
	Counter     uint32
}

// FileType is the extension of a file's name.
type FileType string

// The types of numbered files.
const (
	LogFile   FileType = ".log"
	TableFile FileType = ".table"
	ValueFile FileType = ".values"
	PackFile  FileType = ".pack"
)

func (id FileID) String() string { return fmt.Sprintf("%016x-%08x", id.Incarnation, id.Counter) }

// Name returns the file's name within its directory.
func (id FileID) Name(t FileType) string { return id.String() + string(t) }

// Seed returns the seed of the file's checksums.
func (id FileID) Seed() uint32 {
	return uint32((id.Incarnation*0x9E3779B97F4A7C15 + uint64(id.Counter)) * 0xD6E8FEB86659FD93 >> 32)
}

// Compare orders ids by age.
func (id FileID) Compare(other FileID) int {
	return cmp.Or(cmp.Compare(id.Incarnation, other.Incarnation), cmp.Compare(id.Counter, other.Counter))
}

// MarshalText implements encoding.TextMarshaler.
func (id FileID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *FileID) UnmarshalText(text []byte) error {
	left, right, _ := strings.Cut(string(text), "-")
	incarnation, leftErr := strconv.ParseUint(left, 16, 64)
	counter, rightErr := strconv.ParseUint(right, 16, 32)
	if leftErr != nil || rightErr != nil || len(left) != 16 || len(right) != 8 {
		return fmt.Errorf("%q is not a file id", text)
	}
	*id = FileID{Incarnation: incarnation, Counter: uint32(counter)}
	return nil
}

// ParseFileName is the inverse of FileID.Name.
func ParseFileName(name string) (id FileID, t FileType, ok bool) {
	for _, t := range [...]FileType{TableFile, ValueFile, PackFile, LogFile} {
		if text, found := strings.CutSuffix(name, string(t)); found {
			err := id.UnmarshalText([]byte(text))
			return id, t, err == nil
		}
	}
	return FileID{}, "", false
}

// IsNumbered reports whether name is one that FileID.Name gives.
func IsNumbered(name string) bool {
	_, _, ok := ParseFileName(name)
	return ok
}

// NextIncarnation returns the least incarnation above last and above those of the named files.
func NextIncarnation(last uint64, names []string) uint64 {
	next := last + 1
	for _, name := range names {
		if id, _, ok := ParseFileName(name); ok {
			next = max(next, id.Incarnation+1)
		}
	}
	return next
}
