package tablet_test

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strings"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"rsc.io/binaryregexp"
)

// model is a table in its plainest form: each row is a list of cells, and each
// filter a function from one whole list to another.
type model struct {
	families []string // in order of creation
	rules    map[string]*adminpb.GcRule
	rows     map[string][]flatCell
	// doomed holds the cells, without values, that a rule has at some time let go.
	doomed map[flatCell]bool
}

func (m *model) clone() *model {
	c := &model{slices.Clone(m.families), maps.Clone(m.rules), map[string][]flatCell{}, maps.Clone(m.doomed)}
	for key, cells := range m.rows {
		c.rows[key] = slices.Clone(cells)
	}
	return c
}

func (c flatCell) name() flatCell { c.value, c.label = "", ""; return c }

func (c flatCell) sameColumn(d flatCell) bool {
	return c.family == d.family && c.qualifier == d.qualifier
}

func (m *model) sorted(cells []flatCell) []flatCell {
	slices.SortStableFunc(cells, func(a, b flatCell) int {
		return cmp.Or(
			cmp.Compare(slices.Index(m.families, a.family), slices.Index(m.families, b.family)),
			strings.Compare(a.qualifier, b.qualifier),
			cmp.Compare(b.micros, a.micros))
	})
	return cells
}

func (m *model) remove(row string, gone func(flatCell) bool) {
	m.rows[row] = slices.DeleteFunc(m.rows[row], gone)
}

func (m *model) removeAll(gone func(flatCell) bool) {
	for row := range m.rows {
		m.remove(row, gone)
	}
}

func (m *model) put(c flatCell) {
	m.remove(c.row, func(old flatCell) bool { return old.name() == c.name() })
	m.rows[c.row] = m.sorted(append(m.rows[c.row], c))
	delete(m.doomed, c.name())
}

func (m *model) fold(c flatCell, input int64) {
	if i := slices.IndexFunc(m.rows[c.row], func(old flatCell) bool { return old.name() == c }); i >= 0 {
		old := int64Of([]byte(m.rows[c.row][i].value))
		input = map[string]int64{"sum": old + input, "min": min(old, input), "max": max(old, input)}[c.family]
	}
	c.value = string(int64Bytes(input))
	m.put(c)
}

func inTimeRange(r *pb.TimestampRange, micros int64) bool {
	return micros >= r.GetStartTimestampMicros() && (r.GetEndTimestampMicros() == 0 || micros < r.GetEndTimestampMicros())
}

func (m *model) mutate(row string, mutations []*pb.Mutation, now int64) {
	for _, mutation := range mutations {
		if set := mutation.GetSetCell(); set != nil {
			c := flatCell{row, set.GetFamilyName(), string(set.GetColumnQualifier()), set.GetTimestampMicros(), string(set.GetValue()), ""}
			if c.micros == -1 {
				c.micros = now
			}
			m.put(c)
		} else if add := mutation.GetAddToCell(); add != nil {
			m.fold(aggregateCell(row, add.GetFamilyName(), add.GetColumnQualifier(), add.GetTimestamp()), add.GetInput().GetIntValue())
		} else if merge := mutation.GetMergeToCell(); merge != nil {
			if state := merge.GetInput().GetRawValue(); state != nil {
				m.fold(aggregateCell(row, merge.GetFamilyName(), merge.GetColumnQualifier(), merge.GetTimestamp()), int64Of(state))
			}
		} else if del := mutation.GetDeleteFromColumn(); del != nil {
			m.remove(row, func(c flatCell) bool {
				return c.family == del.GetFamilyName() && c.qualifier == string(del.GetColumnQualifier()) && inTimeRange(del.GetTimeRange(), c.micros)
			})
		} else if del := mutation.GetDeleteFromFamily(); del != nil {
			m.remove(row, func(c flatCell) bool { return c.family == del.GetFamilyName() })
		} else {
			delete(m.rows, row)
		}
	}
}

func aggregateCell(row, family string, qualifier, timestamp *pb.Value) flatCell {
	return flatCell{row: row, family: family, qualifier: string(qualifier.GetRawValue()), micros: timestamp.GetRawTimestampMicros()}
}

// modify returns false, and changes nothing, if an increment meets a value that is no integer.
func (m *model) modify(row string, rules []*pb.ReadModifyWriteRule, now int64) (changed []flatCell, ok bool) {
	for _, rule := range rules {
		c := flatCell{row: row, family: rule.GetFamilyName(), qualifier: string(rule.GetColumnQualifier()), micros: now}
		known := slices.Concat(changed, m.rows[row])
		i := slices.IndexFunc(known, c.sameColumn)
		if i >= 0 {
			c.value, c.micros = known[i].value, max(now, known[i].micros)
		}
		switch _, isAppend := rule.GetRule().(*pb.ReadModifyWriteRule_AppendValue); {
		case isAppend:
			c.value += string(rule.GetAppendValue())
		case i < 0:
			c.value = string(int64Bytes(rule.GetIncrementAmount()))
		case len(c.value) == 8:
			c.value = string(int64Bytes(int64Of([]byte(c.value)) + rule.GetIncrementAmount()))
		default:
			return nil, false
		}
		changed = append(slices.DeleteFunc(changed, c.sameColumn), c)
	}
	for _, c := range changed {
		m.put(c)
	}
	return m.sorted(changed), true
}

func ruleDrops(rule *adminpb.GcRule, rank int, age int64) bool {
	members := slices.Concat(rule.GetUnion().GetRules(), rule.GetIntersection().GetRules())
	votes := 0
	for _, member := range members {
		if ruleDrops(member, rank, age) {
			votes++
		}
	}
	return rule.GetMaxNumVersions() > 0 && rank >= int(rule.GetMaxNumVersions()) ||
		rule.GetMaxAge() != nil && age > rule.GetMaxAge().AsDuration().Microseconds() ||
		votes > 0 && (rule.GetUnion() != nil || votes == len(members))
}

// ranks returns how many cells of its column precede each cell.
func ranks(cells []flatCell) []int {
	ranks := make([]int, len(cells))
	for i := 1; i < len(cells); i++ {
		if cells[i].sameColumn(cells[i-1]) {
			ranks[i] = ranks[i-1] + 1
		}
	}
	return ranks
}

// garbage returns the cells that the rules let go now.
func (m *model) garbage(now int64) map[flatCell]bool {
	garbage := map[flatCell]bool{}
	for _, cells := range m.rows {
		for i, rank := range ranks(cells) {
			if ruleDrops(m.rules[cells[i].family], rank, now-cells[i].micros) {
				garbage[cells[i].name()] = true
			}
		}
	}
	return garbage
}

// within compares with the bounds that are not nil.
func within(s string, startClosed, startOpen, endClosed, endOpen []byte) bool {
	return s >= string(startClosed) && (startOpen == nil || s > string(startOpen)) &&
		(endClosed == nil || s <= string(endClosed)) && (endOpen == nil || s < string(endOpen))
}

func selects(set *pb.RowSet, row string) bool {
	return len(set.GetRowKeys())+len(set.GetRowRanges()) == 0 ||
		slices.ContainsFunc(set.GetRowKeys(), func(key []byte) bool { return string(key) == row }) ||
		slices.ContainsFunc(set.GetRowRanges(), func(r *pb.RowRange) bool {
			return within(row, r.GetStartKeyClosed(), r.GetStartKeyOpen(), r.GetEndKeyClosed(), r.GetEndKeyOpen())
		})
}

func (m *model) read(req *pb.ReadRowsRequest) (all []flatCell) {
	keys := slices.Sorted(maps.Keys(m.rows))
	if req.GetReversed() {
		slices.Reverse(keys)
	}
	left := cmp.Or(req.GetRowsLimit(), int64(len(keys)))
	for _, key := range keys {
		if left > 0 && selects(req.GetRows(), key) {
			if cells := m.filterRow(req.GetFilter(), key); len(cells) > 0 {
				all = append(all, cells...)
				left--
			}
		}
	}
	return all
}

func (m *model) filterRow(f *pb.RowFilter, row string) []flatCell {
	var sunk []flatCell
	out := m.filter(f, m.rows[row], &sunk)
	return m.sorted(append(sunk, out...))
}

var compiled = map[string]*binaryregexp.Regexp{}

func matches(pattern []byte, s string) bool {
	if compiled[string(pattern)] == nil {
		compiled[string(pattern)] = binaryregexp.MustCompile(`\A(?:` + string(bytes.ReplaceAll(pattern, []byte(`\C`), []byte(`(?s:.)`))) + `)\z`)
	}
	return compiled[string(pattern)].MatchString(s)
}

func (m *model) filter(f *pb.RowFilter, in []flatCell, sunk *[]flatCell) (out []flatCell) {
	switch {
	case f.GetChain() != nil:
		for _, member := range f.GetChain().GetFilters() {
			in = m.filter(member, in, sunk)
		}
		return in
	case f.GetInterleave() != nil:
		for _, branch := range f.GetInterleave().GetFilters() {
			out = append(out, m.filter(branch, in, sunk)...)
		}
		return m.sorted(out)
	case f.GetCondition() != nil:
		branch := f.GetCondition().GetFalseFilter()
		if len(m.filter(f.GetCondition().GetPredicateFilter(), in, nil)) > 0 {
			branch = f.GetCondition().GetTrueFilter()
		}
		if branch == nil {
			return nil
		}
		return m.filter(branch, in, nil)
	case f.GetSink():
		*sunk = append(*sunk, in...)
		return nil
	}
	for i, rank := range ranks(in) {
		if c := in[i]; passes(f, c, i, rank) {
			if f.GetStripValueTransformer() {
				c.value = ""
			}
			c.label = cmp.Or(f.GetApplyLabelTransformer(), c.label)
			out = append(out, c)
		}
	}
	return out
}

func passes(filter *pb.RowFilter, c flatCell, inRow, inColumn int) bool {
	switch f := filter.GetFilter().(type) {
	case *pb.RowFilter_BlockAllFilter:
		return false
	case *pb.RowFilter_RowKeyRegexFilter:
		return matches(f.RowKeyRegexFilter, c.row)
	case *pb.RowFilter_FamilyNameRegexFilter:
		return matches([]byte(f.FamilyNameRegexFilter), c.family)
	case *pb.RowFilter_ColumnQualifierRegexFilter:
		return matches(f.ColumnQualifierRegexFilter, c.qualifier)
	case *pb.RowFilter_ValueRegexFilter:
		return matches(f.ValueRegexFilter, c.value)
	case *pb.RowFilter_ColumnRangeFilter:
		r := f.ColumnRangeFilter
		return c.family == r.GetFamilyName() &&
			within(c.qualifier, r.GetStartQualifierClosed(), r.GetStartQualifierOpen(), r.GetEndQualifierClosed(), r.GetEndQualifierOpen())
	case *pb.RowFilter_ValueRangeFilter:
		r := f.ValueRangeFilter
		return within(c.value, r.GetStartValueClosed(), r.GetStartValueOpen(), r.GetEndValueClosed(), r.GetEndValueOpen())
	case *pb.RowFilter_TimestampRangeFilter:
		return inTimeRange(f.TimestampRangeFilter, c.micros)
	case *pb.RowFilter_ValueBitmaskFilter:
		mask := f.ValueBitmaskFilter.GetMask()
		return len(c.value) == 1 && c.value[0]&mask[0] == mask[0] // the generator's masks have one byte
	case *pb.RowFilter_CellsPerRowOffsetFilter:
		return inRow >= int(f.CellsPerRowOffsetFilter)
	case *pb.RowFilter_CellsPerRowLimitFilter:
		return inRow < int(f.CellsPerRowLimitFilter)
	case *pb.RowFilter_CellsPerColumnLimitFilter:
		return inColumn < int(f.CellsPerColumnLimitFilter)
	}
	return true
}
