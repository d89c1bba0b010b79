package mutation

import (
	"bytes"
	"maps"
	"slices"

	"cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/stele/stele/lsm"
	"github.com/stele/stele/tablet/internal/cell"
	"github.com/stele/stele/tablet/internal/refuse"
	"github.com/stele/stele/tablet/internal/schema"
	"github.com/stele/stele/tablet/keyspace"
)

// Rule is a checked rule of ReadModifyWriteRow.
type Rule struct {
	source *bigtablepb.ReadModifyWriteRule
	family cell.FamilyID
}

// ParseRules checks the rules of one request.
func ParseRules(s *schema.Schema, sources []*bigtablepb.ReadModifyWriteRule) ([]Rule, error) {
	if len(sources) == 0 {
		return nil, refuse.Invalid("no rules given")
	}
	if err := CheckCount(len(sources)); err != nil {
		return nil, err
	}
	rules := make([]Rule, len(sources))
	for i, source := range sources {
		if source.GetRule() == nil {
			return nil, refuse.Invalid("rule %d must append or increment", i)
		}
		family, err := plainFamily(s, source.GetFamilyName())
		if err == nil {
			err = checkSizes(source.GetColumnQualifier(), source.GetAppendValue())
		}
		if err != nil {
			return nil, refuse.In(err, "rule %d", i)
		}
		rules[i] = Rule{source, family}
	}
	return rules, nil
}

// Editor applies the rules of several requests to one locked row, each request
// seeing those before it, so that all can share one commit.
type Editor struct {
	row     *lsm.Iter
	prefix  []byte
	now     int64
	changed map[string]newest // by the suffix of the column's first position
	bytes   int
	copied  int
}

// newest is the newest cell of a column.
type newest struct {
	rule   Rule // one that names the column
	exists bool
	micros int64
	value  []byte
}

// NewEditor edits the row with this prefix. now is in the table's granularity.
func NewEditor(row *lsm.Iter, prefix []byte, now int64) *Editor {
	return &Editor{row: row, prefix: slices.Clip(prefix), now: now, changed: map[string]newest{}}
}

// Apply runs one request's rules, all or none, and returns the cells that they changed.
func (e *Editor) Apply(rules []Rule) ([]*bigtablepb.Family, error) {
	staged, size := map[string]newest{}, e.bytes
	var column []byte
	for i, rule := range rules {
		column = cell.AppendPosition(column[:0], cell.Position{Family: rule.family, Qualifier: rule.source.GetColumnQualifier()})
		c, isStaged := staged[string(column)]
		counted := len(c.value)
		if !isStaged {
			counted = len(e.changed[string(column)].value)
			if c = e.load(column); e.row.Err() != nil {
				return nil, e.row.Err()
			}
		}
		if err := c.apply(rule); err != nil {
			return nil, refuse.In(err, "rule %d", i)
		}
		if size += len(c.value) - counted; size > cell.MaxRowSize {
			return nil, refuse.Precondition("the changed cells are over the limit of %d bytes in a row", cell.MaxRowSize)
		}
		staged[string(column)] = c
	}
	maps.Copy(e.changed, staged)
	e.bytes = size
	return report(staged), nil
}

// Copied returns how many bytes of earlier values the requests so far have copied.
func (e *Editor) Copied() int { return e.copied }

// load returns a column's newest cell with a value of its own, and with the timestamp of its successor.
func (e *Editor) load(column []byte) newest {
	c, ok := e.changed[string(column)]
	if !ok {
		c.micros = e.now
		name, _, _ := cell.Suffix(column).Split()
		if e.row.SeekGE(append(e.prefix, column...)) {
			found, version, _ := cell.Suffix(e.row.Key()[len(e.prefix):]).Split()
			if bytes.Equal(found, name) {
				c = newest{exists: true, micros: max(e.now, version.Micros()), value: e.row.Value()}
			}
		}
	}
	c.value = bytes.Clone(c.value)
	e.copied += len(c.value)
	return c
}

func (c *newest) apply(rule Rule) error {
	switch r := rule.source.GetRule().(type) {
	case *bigtablepb.ReadModifyWriteRule_AppendValue:
		if len(c.value)+len(r.AppendValue) > cell.MaxValueSize {
			return refuse.Precondition("appending would take the value over the limit of %d bytes", cell.MaxValueSize)
		}
		c.value = append(c.value, r.AppendValue...)
	case *bigtablepb.ReadModifyWriteRule_IncrementAmount:
		n, ok := cell.Int64(c.value)
		if c.exists && !ok {
			return refuse.Precondition("cannot increment %s:%.80q, whose value has %d bytes and not 8",
				rule.source.GetFamilyName(), rule.source.GetColumnQualifier(), len(c.value))
		}
		c.value = cell.AppendInt64(c.value[:0], n+r.IncrementAmount)
	}
	c.rule, c.exists = rule, true
	return nil
}

func report(cells map[string]newest) []*bigtablepb.Family {
	var families []*bigtablepb.Family
	for _, column := range slices.Sorted(maps.Keys(cells)) {
		c := cells[column]
		if name := c.rule.source.GetFamilyName(); len(families) == 0 || families[len(families)-1].GetName() != name {
			families = append(families, &bigtablepb.Family{Name: name})
		}
		family := families[len(families)-1]
		family.Columns = append(family.Columns, &bigtablepb.Column{
			Qualifier: c.rule.source.GetColumnQualifier(),
			Cells:     []*bigtablepb.Cell{{TimestampMicros: c.micros, Value: c.value}},
		})
	}
	return families
}

// Write adds the last state of each changed column.
func (e *Editor) Write(b *keyspace.Batch, table *keyspace.Table) {
	key := e.prefix
	for _, c := range e.changed {
		at := cell.Position{Family: c.rule.family, Qualifier: c.rule.source.GetColumnQualifier(), Version: cell.VersionOf(c.micros)}
		key = cell.AppendPosition(key[:len(e.prefix)], at)
		b.Set(table, key, c.value)
	}
}
