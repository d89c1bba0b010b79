// Package entity checks, stores and edits single entities: Google's limits and
// size formula, the stored row, property masks and transforms.
// docs/format-entities.md gives the row's layout.
package entity

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"

	"github.com/stele/stele/internal/refuse"
)

const (
	// KeyProperty stands for an entity's key.
	KeyProperty = "__key__"
	// MaxNameSize bounds a kind, a key's name and a property's name.
	MaxNameSize = 1500
)

const (
	maxKeySize      = 6 << 10
	maxPathElements = 100
	maxPartitionID  = 100
)

// Database is where a request acts. It stands in for what the request's keys leave out.
type Database struct{ Project, ID string }

// Check refuses a project or database that cannot exist.
func (d Database) Check() error {
	switch {
	case d.Project == "":
		return refuse.Invalid("project_id is missing")
	case !isPartitionID(d.Project, ":~"): // as in example.com:app and s~app
		return refuse.Invalid("project_id %.200q must be at most 100 letters, digits and . _ - : ~", d.Project)
	case d.ID == "(default)":
		return refuse.Invalid(`database_id "(default)" is not allowed: the default database is ""`)
	case !isPartitionID(d.ID, ""):
		return refuse.Invalid("database_id %.200q must be at most 100 letters, digits and . _ -", d.ID)
	}
	return nil
}

// Namespace returns the namespace of a partition, which must lie in d.
func (d Database) Namespace(p *pb.PartitionId) (string, error) {
	switch {
	case p == nil:
		return "", nil
	case p.ProjectId != "" && p.ProjectId != d.Project:
		return "", refuse.Invalid("project %.200q is not the request's project %q", p.ProjectId, d.Project)
	case p.DatabaseId != "" && p.DatabaseId != d.ID:
		return "", refuse.Invalid("database %.200q is not the request's database %q", p.DatabaseId, d.ID)
	}
	return p.NamespaceId, checkNamespace(p.NamespaceId)
}

// Partition returns a namespace of d, as responses spell it.
func (d Database) Partition(namespace string) *pb.PartitionId {
	return &pb.PartitionId{ProjectId: d.Project, DatabaseId: d.ID, NamespaceId: namespace}
}

func checkNamespace(namespace string) error {
	if !isPartitionID(namespace, "") {
		return refuse.Invalid("namespace %.200q must be at most 100 letters, digits and . _ -", namespace)
	}
	return nil
}

func isPartitionID(id, also string) bool {
	for _, c := range []byte(id) {
		isAlphanumeric := 'a' <= c|0x20 && c|0x20 <= 'z' || '0' <= c && c <= '9'
		if !isAlphanumeric && c != '-' && c != '_' && c != '.' && strings.IndexByte(also, c) < 0 {
			return false
		}
	}
	return len(id) <= maxPartitionID
}

// KeyRules say what a key may be, beyond well formed.
type KeyRules uint8

const (
	// MayBeIncomplete lets the last element lack an id and a name.
	MayBeIncomplete KeyRules = 1 << iota
	// MayBeReserved admits names such as __kind__.
	MayBeReserved
)

// CheckKey refuses a key that is malformed, breaks the rules or lies outside d.
func (d Database) CheckKey(key *pb.Key, rules KeyRules) error {
	namespace, err := d.Namespace(key.GetPartitionId())
	switch {
	case key == nil:
		return refuse.Invalid("the key is missing")
	case err != nil:
	case rules&MayBeReserved == 0 && IsReserved(namespace):
		err = refuse.Invalid("namespace %q is reserved", namespace)
	default:
		err = checkPath(key, rules)
	}
	if err != nil {
		return refuse.In(err, "key %s", Describe(key))
	}
	return nil
}

func checkPath(key *pb.Key, rules KeyRules) error {
	path := key.GetPath()
	if len(path) == 0 || len(path) > maxPathElements {
		return refuse.Invalid("a key's path needs 1 to %d elements, and this has %d", maxPathElements, len(path))
	}
	for i, element := range path {
		err := checkName("kind", element.GetKind(), rules)
		if err != nil {
			return err
		}
		switch id := element.IdType.(type) {
		case *pb.Key_PathElement_Name:
			if err := checkName("key name", id.Name, rules); err != nil {
				return err
			}
		case *pb.Key_PathElement_Id:
			if id.Id == 0 {
				return refuse.Invalid("an id cannot be 0")
			}
		default:
			if i < len(path)-1 || rules&MayBeIncomplete == 0 {
				return refuse.Invalid("the key is incomplete: element %d has no id or name", i+1)
			}
		}
	}
	if size := KeySize(key); size > maxKeySize {
		return refuse.Invalid("the key has %d bytes, and the limit is %d", size, maxKeySize)
	}
	return nil
}

func checkName(what, name string, rules KeyRules) error {
	switch {
	case name == "":
		return refuse.Invalid("the %s is empty", what)
	case len(name) > MaxNameSize:
		return refuse.Invalid("the %s has %d bytes, and the limit is %d", what, len(name), MaxNameSize)
	case rules&MayBeReserved == 0 && IsReserved(name):
		return refuse.Invalid("the %s %q is reserved", what, name)
	case !utf8.ValidString(name):
		return refuse.Invalid("the %s is not valid UTF-8", what)
	}
	return nil
}

// IsReserved reports whether name matches __.*__.
func IsReserved(name string) bool {
	return len(name) >= 4 && name[:2] == "__" && name[len(name)-2:] == "__"
}

// IsIncomplete reports whether a checked key awaits an id.
func IsIncomplete(key *pb.Key) bool { return key.Path[len(key.Path)-1].IdType == nil }

// Describe spells any key for a message, as in [namespace]List:"a"/Task:7. It shortens a long one.
func Describe(key *pb.Key) string {
	const maxElements = 8
	var text []byte
	if namespace := key.GetPartitionId().GetNamespaceId(); namespace != "" {
		text = fmt.Appendf(text, "[%.100s]", namespace)
	}
	path := key.GetPath()
	if len(path) > maxElements {
		text, path = append(text, ".../"...), path[len(path)-maxElements:]
	}
	for i, element := range path {
		if i > 0 {
			text = append(text, '/')
		}
		text = fmt.Appendf(text, "%.100s", element.GetKind())
		switch id := element.GetIdType().(type) {
		case *pb.Key_PathElement_Name:
			text = fmt.Appendf(text, ":%.100q", id.Name)
		case *pb.Key_PathElement_Id:
			text = strconv.AppendInt(append(text, ':'), id.Id, 10)
		}
	}
	if len(text) == 0 {
		return "(empty)"
	}
	return strings.ToValidUTF8(string(text), "?")
}
