// Package schema holds a table's column families and turns them into the
// engine's behaviour for its tablets. A schema is stored as those tablets'
// settings, so that changing it is one atomic step and a backup carries it.
package schema

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/stele/stele/internal/lazy"
	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/tablet/internal/cell"
)

// These bound a table's families, since each tablet stores them all.
const (
	maxFamilies    = 1000
	maxEncodedSize = 64 << 10
)

const formatVersion = 1

// Flags in the stored form.
const (
	flagMicros = 1 << iota
	flagFrozen
)

var familyName = lazy.Regexp(`^[-_.a-zA-Z0-9]{1,64}$`)

// Family is one column family.
type Family struct {
	ID     cell.FamilyID
	Name   string
	Config *adminpb.ColumnFamily
}

// Schema does not change once made; edits return a new one.
type Schema struct {
	micros   bool
	frozen   bool     // a backup's: nothing expires
	created  uint32   // families ever created
	families []Family // by id, which is the order of creation
	byName   map[string]cell.FamilyID
}

// New returns the schema that a CreateTable request asks for.
func New(table *adminpb.Table) (*Schema, error) {
	granularity := table.GetGranularity()
	if _, known := adminpb.Table_TimestampGranularity_name[int32(granularity)]; !known {
		return nil, refuse.Invalid("unknown timestamp granularity %d", granularity)
	}
	s := &Schema{micros: granularity == adminpb.Table_MICROS, byName: map[string]cell.FamilyID{}}
	for _, name := range slices.Sorted(maps.Keys(table.GetColumnFamilies())) {
		if err := s.create(name, table.GetColumnFamilies()[name]); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Granularity returns the unit of the table's timestamps.
func (s *Schema) Granularity() adminpb.Table_TimestampGranularity {
	if s.micros {
		return adminpb.Table_MICROS
	}
	return adminpb.Table_MILLIS
}

// Round rounds a timestamp down to the table's granularity.
func (s *Schema) Round(micros int64) int64 {
	if s.micros {
		return micros
	}
	return micros - micros%1000
}

// Families returns the families by id. The caller must not change them.
func (s *Schema) Families() []Family { return s.families }

// From returns the families whose ids are at least id.
func (s *Schema) From(id cell.FamilyID) []Family {
	i, _ := slices.BinarySearchFunc(s.families, id, func(f Family, id cell.FamilyID) int { return cmp.Compare(f.ID, id) })
	return s.families[i:]
}

// Lookup returns the id of the family with this name.
func (s *Schema) Lookup(name string) (cell.FamilyID, error) {
	id, ok := s.byName[name]
	if !ok {
		if err := checkName(name); err != nil {
			return 0, err
		}
		return 0, refuse.NotFound("column family %q not found in the table", name)
	}
	return id, nil
}

// Configs returns a copy of the families in the form of the admin API.
func (s *Schema) Configs() map[string]*adminpb.ColumnFamily {
	configs := make(map[string]*adminpb.ColumnFamily, len(s.families))
	for _, f := range s.families {
		configs[f.Name] = proto.CloneOf(f.Config)
	}
	return configs
}

// Frozen returns the schema of a backup, whose cells never expire.
func (s *Schema) Frozen() *Schema {
	frozen := *s
	frozen.frozen = true
	return &frozen
}

// Restored returns the schema of a table made from a backup. It has no
// garbage-collection rules, since an age rule would take the old cells at once.
func (s *Schema) Restored() *Schema {
	restored := s.clone()
	restored.frozen = false
	for i, f := range restored.families {
		restored.families[i].Config = &adminpb.ColumnFamily{ValueType: f.Config.GetValueType()}
	}
	return restored
}

func (s *Schema) clone() *Schema {
	c := *s
	c.families, c.byName = slices.Clone(s.families), maps.Clone(s.byName)
	return &c
}

func checkName(name string) error {
	if !familyName().MatchString(name) {
		return refuse.Invalid("column family name %.80q must be 1 to 64 letters, digits, '_', '-' or '.'", name)
	}
	return nil
}

// Encode returns the stored form.
func (s *Schema) Encode() ([]byte, error) {
	var flags byte
	if s.micros {
		flags |= flagMicros
	}
	if s.frozen {
		flags |= flagFrozen
	}
	out := binary.BigEndian.AppendUint32([]byte{formatVersion, flags}, s.created)
	for _, f := range s.families {
		config, err := proto.MarshalOptions{Deterministic: true}.Marshal(f.Config)
		if err != nil {
			return nil, refuse.Invalid("column family %q: %v", f.Name, err)
		}
		out = binary.BigEndian.AppendUint32(out, uint32(f.ID))
		out = protowire.AppendBytes(protowire.AppendString(out, f.Name), config)
	}
	if len(out) > maxEncodedSize {
		return nil, refuse.Invalid("column families of %d bytes in all are over the limit of %d", len(out), maxEncodedSize)
	}
	return out, nil
}

var errDamaged = errors.New("table schema is damaged")

// Decode reads what Encode wrote.
func Decode(data []byte) (*Schema, error) {
	if len(data) > 0 && data[0] != formatVersion {
		return nil, fmt.Errorf("table schema has format %d, and this version of Stele reads format %d", data[0], formatVersion)
	}
	if len(data) < 6 {
		return nil, errDamaged
	}
	s := &Schema{
		micros:  data[1]&flagMicros != 0,
		frozen:  data[1]&flagFrozen != 0,
		created: binary.BigEndian.Uint32(data[2:]),
		byName:  map[string]cell.FamilyID{},
	}
	var previous uint32
	for data = data[6:]; len(data) > 0; {
		f, rest, ok := decodeFamily(data)
		if !ok || f.ID.Ordinal() <= previous || f.ID.Ordinal() > s.created {
			return nil, errDamaged
		}
		s.families, s.byName[f.Name] = append(s.families, f), f.ID
		data, previous = rest, f.ID.Ordinal()
	}
	return s, nil
}

func decodeFamily(data []byte) (f Family, rest []byte, ok bool) {
	if len(data) < 4 {
		return f, nil, false
	}
	name, nameSize := protowire.ConsumeString(data[4:])
	if nameSize < 0 {
		return f, nil, false
	}
	config, configSize := protowire.ConsumeBytes(data[4+nameSize:])
	f = Family{ID: cell.FamilyID(binary.BigEndian.Uint32(data)), Name: name, Config: &adminpb.ColumnFamily{}}
	if configSize < 0 || proto.Unmarshal(config, f.Config) != nil {
		return f, nil, false
	}
	return f, data[4+nameSize+configSize:], true
}
