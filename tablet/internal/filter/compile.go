// Package filter reads rows through Bigtable's row filters.
//
// A filter sees one stored cell at a time and turns it into zero or more
// copies, so no row is ever held in memory. A condition is decided beforehand,
// in a pass of its own over the row. Each filter also tells how far ahead the
// next cell that it cares about lies, which lets the reader seek.
package filter

import (
	"bytes"
	"strings"

	"cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"

	"github.com/stele/stele/internal/lazy"
	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/tablet/internal/cell"
	"github.com/stele/stele/tablet/internal/pattern"
	"github.com/stele/stele/tablet/internal/rowset"
	"github.com/stele/stele/tablet/internal/schema"
)

const (
	maxSize  = 20480
	maxDepth = 20
	// maxCopies is above what one interleave can make; a chain of them doubles and doubles.
	maxCopies = 10_000
)

var labelSyntax = lazy.Regexp(`^[a-z0-9-]{1,15}$`)

// Filter is a compiled filter. It holds counters, so it serves one Reader
// until that is Reset.
type Filter struct {
	schema     *schema.Schema
	root       stage        // its node is nil if every cell passes
	conditions []*condition // each after those that it depends on
	lastStamp  stamp        // of its earlier readers
}

// stage is a node and what its neighbours must know about it.
type stage struct {
	node
	memory memory
	labels bool
	rows   rowset.Set // no other row yields a cell; nil if any may
}

// scope is where a filter stands in the tree.
type scope struct {
	depth       int
	upstream    stage // what turns a stored cell into this filter's input
	inCondition bool
	guard       guard
}

type compiler struct {
	*Filter
	patterns pattern.Compiler
}

// Compile checks the whole filter against the schema. An absent filter passes every cell.
func Compile(filter *bigtablepb.RowFilter, s *schema.Schema) (*Filter, error) {
	c := compiler{Filter: &Filter{schema: s}}
	size := proto.Size(filter)
	if size == 0 {
		return c.Filter, nil
	}
	if size > maxSize {
		return nil, refuse.Invalid("row filter of %d bytes is over the limit of %d", size, maxSize)
	}
	var err error
	if c.root, err = c.compile(filter, scope{}); err != nil {
		return nil, refuse.In(err, "row filter")
	}
	return c.Filter, nil
}

// Narrow leaves out of rows some that the filter would reject by their keys.
func (f *Filter) Narrow(rows rowset.Set) rowset.Set {
	if f.root.rows == nil {
		return rows
	}
	return rows.Intersect(f.root.rows)
}

func (c *compiler) compile(filter *bigtablepb.RowFilter, in scope) (stage, error) {
	if in.depth > maxDepth {
		return stage{}, refuse.Invalid("nested more than %d deep", maxDepth)
	}
	in.depth++
	switch f := filter.GetFilter().(type) {
	case *bigtablepb.RowFilter_Chain_:
		return c.chain(f.Chain.GetFilters(), in)
	case *bigtablepb.RowFilter_Interleave_:
		return c.interleave(f.Interleave.GetFilters(), in)
	case *bigtablepb.RowFilter_Condition_:
		return c.condition(f.Condition, in)
	case *bigtablepb.RowFilter_Sink:
		if in.inCondition {
			return stage{}, refuse.Invalid("a condition may not contain a sink")
		}
		return stage{node: sink{}, memory: everyCell}, requireTrue("sink", f.Sink)
	case *bigtablepb.RowFilter_PassAllFilter:
		return stage{node: passAll{}}, requireTrue("pass_all_filter", f.PassAllFilter)
	case *bigtablepb.RowFilter_BlockAllFilter:
		return stage{node: blockAll{}}, requireTrue("block_all_filter", f.BlockAllFilter)
	case *bigtablepb.RowFilter_StripValueTransformer:
		return stage{node: stripValue{}}, requireTrue("strip_value_transformer", f.StripValueTransformer)
	case *bigtablepb.RowFilter_ApplyLabelTransformer:
		if !labelSyntax().MatchString(f.ApplyLabelTransformer) {
			return stage{}, refuse.Invalid("label %.40q must be 1 to 15 of a-z, 0-9 and '-'", f.ApplyLabelTransformer)
		}
		return stage{node: applyLabel{label: f.ApplyLabelTransformer}, labels: true}, nil
	case *bigtablepb.RowFilter_RowKeyRegexFilter:
		return c.rowKeyRegex(f.RowKeyRegexFilter)
	case *bigtablepb.RowFilter_RowSampleFilter:
		return rowSample(f.RowSampleFilter)
	case *bigtablepb.RowFilter_FamilyNameRegexFilter:
		return c.familyRegex(f.FamilyNameRegexFilter)
	case *bigtablepb.RowFilter_ColumnQualifierRegexFilter:
		p, err := c.pattern("column_qualifier_regex_filter", f.ColumnQualifierRegexFilter)
		if err != nil {
			return stage{}, err
		}
		return stage{node: &qualifiers{spans: spansOf(p), pattern: p}}, nil
	case *bigtablepb.RowFilter_ColumnRangeFilter:
		return c.columnRange(f.ColumnRangeFilter)
	case *bigtablepb.RowFilter_TimestampRangeFilter:
		return timestampRange(f.TimestampRangeFilter)
	case *bigtablepb.RowFilter_ValueRegexFilter:
		p, err := c.pattern("value_regex_filter", f.ValueRegexFilter)
		return stage{node: valueTest(func(r *Reader, value []byte) bool { return r.matches(p, value) })}, err
	case *bigtablepb.RowFilter_ValueRangeFilter:
		return valueRange(f.ValueRangeFilter)
	case *bigtablepb.RowFilter_ValueBitmaskFilter:
		return valueBitmask(f.ValueBitmaskFilter.GetMask())
	case *bigtablepb.RowFilter_CellsPerRowOffsetFilter:
		n := f.CellsPerRowOffsetFilter
		return stage{node: &rowOffset{counter: counter{limit: int(n)}}, memory: perRow}, requireAtLeast("cells_per_row_offset_filter", n, 0)
	case *bigtablepb.RowFilter_CellsPerRowLimitFilter:
		n := f.CellsPerRowLimitFilter
		return stage{node: &rowLimit{counter{limit: int(n)}}, memory: perRow}, requireAtLeast("cells_per_row_limit_filter", n, 1)
	case *bigtablepb.RowFilter_CellsPerColumnLimitFilter:
		n := f.CellsPerColumnLimitFilter
		return stage{node: &columnLimit{counter{limit: int(n)}}, memory: perColumn}, requireAtLeast("cells_per_column_limit_filter", n, 1)
	}
	return stage{}, refuse.Invalid("a filter is empty or of an unknown kind")
}

func requireTrue(field string, value bool) error {
	if !value {
		return refuse.Invalid("%s must be true if it is set", field)
	}
	return nil
}

func requireAtLeast(field string, n, least int32) error {
	if n < least {
		return refuse.Invalid("%s must be at least %d, got %d", field, least, n)
	}
	return nil
}

// then feeds a's output to b. The zero stage passes everything.
func (a stage) then(b stage) stage {
	if a.node == nil {
		return b
	}
	both := stage{node: &chain{a, b.node}, memory: max(a.memory, b.memory), labels: a.labels || b.labels, rows: a.rows}
	if a.rows == nil && a.memory != everyCell {
		both.rows = b.rows
	}
	return both
}

func (c *compiler) chain(filters []*bigtablepb.RowFilter, in scope) (stage, error) {
	if len(filters) < 2 {
		return stage{}, refuse.Invalid("a chain must have at least two filters")
	}
	var all stage
	for _, filter := range filters {
		member, err := c.compile(filter, in)
		if err != nil {
			return stage{}, err
		}
		if all.labels && member.labels {
			return stage{}, refuse.Invalid("only one member of a chain may apply a label")
		}
		all, in.upstream = all.then(member), in.upstream.then(member)
	}
	return all, nil
}

func (c *compiler) interleave(filters []*bigtablepb.RowFilter, in scope) (stage, error) {
	if len(filters) < 2 {
		return stage{}, refuse.Invalid("an interleave must have at least two filters")
	}
	node := &interleave{}
	all := stage{node: node}
	for _, filter := range filters {
		branch, err := c.compile(filter, in)
		if err != nil {
			return stage{}, err
		}
		node.branches = append(node.branches, branch.node)
		all.memory, all.labels = max(all.memory, branch.memory), all.labels || branch.labels
	}
	return all, nil
}

func (c *compiler) condition(filter *bigtablepb.RowFilter_Condition, in scope) (stage, error) {
	in.inCondition = true
	orElse := func(filter *bigtablepb.RowFilter, absent node) (stage, error) {
		if filter == nil {
			return stage{node: absent}, nil
		}
		return c.compile(filter, in)
	}
	predicate, err := orElse(filter.GetPredicateFilter(), passAll{})
	if err != nil {
		return stage{}, err
	}
	node := &condition{probe: in.upstream.then(predicate).node, guard: in.guard}
	c.conditions = append(c.conditions, node)

	in.guard = guard{node, true}
	ifTrue, err := orElse(filter.GetTrueFilter(), blockAll{})
	if err != nil {
		return stage{}, err
	}
	in.guard = guard{node, false}
	ifFalse, err := orElse(filter.GetFalseFilter(), blockAll{})
	node.ifTrue, node.ifFalse = ifTrue.node, ifFalse.node
	return stage{node: node, memory: max(ifTrue.memory, ifFalse.memory), labels: predicate.labels || ifTrue.labels || ifFalse.labels}, err
}

func (c *compiler) pattern(field string, expr []byte) (*pattern.Pattern, error) {
	p, err := c.patterns.Compile(expr)
	if err != nil {
		return nil, refuse.Invalid("%s: %.300v", field, err)
	}
	return p, nil
}

// spansOf returns spans, never nil, that hold every match of p.
func spansOf(p *pattern.Pattern) rowset.Set {
	spans := make(rowset.Set, len(p.Stems()))
	for i, stem := range p.Stems() {
		if stem.Exact {
			spans[i] = rowset.Only(stem.Bytes)
		} else {
			spans[i] = rowset.Span{Start: stem.Bytes, End: lsm.PrefixEnd(stem.Bytes)}
		}
	}
	return spans
}

func (c *compiler) rowKeyRegex(expr []byte) (stage, error) {
	if len(expr) == 0 {
		return stage{}, refuse.Invalid("row_key_regex_filter may not be empty")
	}
	p, err := c.pattern("row_key_regex_filter", expr)
	if err != nil {
		return stage{}, err
	}
	return stage{node: &rowTest{test: func(r *Reader) bool { return r.matches(p, r.RowKey()) }}, rows: spansOf(p)}, nil
}

func (c *compiler) familyRegex(expr string) (stage, error) {
	if strings.Contains(expr, ":") {
		return stage{}, refuse.Invalid("family_name_regex_filter may not contain a colon")
	}
	p, err := c.pattern("family_name_regex_filter", []byte(expr))
	if err != nil {
		return stage{}, err
	}
	if name, ok := p.Literal(); ok {
		return c.family(string(name))
	}
	return stage{node: &families{pattern: p}}, nil
}

func (c *compiler) family(name string) (stage, error) {
	id, err := c.schema.Lookup(name)
	return stage{node: oneFamily(id)}, err
}

func (c *compiler) columnRange(r *bigtablepb.ColumnRange) (stage, error) {
	family, err := c.family(r.GetFamilyName())
	if err != nil {
		return stage{}, err
	}
	var start, end bound
	switch b := r.GetStartQualifier().(type) {
	case *bigtablepb.ColumnRange_StartQualifierClosed:
		start = bound{b.StartQualifierClosed, closed}
	case *bigtablepb.ColumnRange_StartQualifierOpen:
		start = bound{b.StartQualifierOpen, open}
	}
	switch b := r.GetEndQualifier().(type) {
	case *bigtablepb.ColumnRange_EndQualifierClosed:
		end = bound{b.EndQualifierClosed, closed}
	case *bigtablepb.ColumnRange_EndQualifierOpen:
		end = bound{b.EndQualifierOpen, open}
	}
	span, err := between("column_range_filter", start, end)
	return family.then(stage{node: &qualifiers{spans: rowset.Set{span}}}), err
}

func valueRange(r *bigtablepb.ValueRange) (stage, error) {
	var start, end bound
	switch b := r.GetStartValue().(type) {
	case *bigtablepb.ValueRange_StartValueClosed:
		start = bound{b.StartValueClosed, closed}
	case *bigtablepb.ValueRange_StartValueOpen:
		start = bound{b.StartValueOpen, open}
	}
	switch b := r.GetEndValue().(type) {
	case *bigtablepb.ValueRange_EndValueClosed:
		end = bound{b.EndValueClosed, closed}
	case *bigtablepb.ValueRange_EndValueOpen:
		end = bound{b.EndValueOpen, open}
	}
	span, err := between("value_range_filter", start, end)
	return stage{node: valueTest(func(_ *Reader, value []byte) bool { return span.Contains(value) })}, err
}

type boundKind uint8

const (
	unbounded boundKind = iota
	closed
	open
)

type bound struct {
	bytes []byte
	kind  boundKind
}

func between(field string, start, end bound) (rowset.Span, error) {
	span := rowset.Span{Start: start.bytes}
	if start.kind == open {
		span.Start = rowset.After(start.bytes)
	}
	switch end.kind {
	case unbounded:
		return span, nil
	case closed:
		span.End = rowset.After(end.bytes)
	case open:
		span.End = append([]byte{}, end.bytes...) // an empty bound is still a bound
	}
	if bytes.Compare(start.bytes, end.bytes) > 0 {
		return span, refuse.Invalid("%s starts at %.80q, after its end %.80q", field, start.bytes, end.bytes)
	}
	return span, nil
}

func timestampRange(r *bigtablepb.TimestampRange) (stage, error) {
	start, end := r.GetStartTimestampMicros(), r.GetEndTimestampMicros()
	if start < 0 || end != 0 && end < start {
		return stage{}, refuse.Invalid("timestamp_range_filter [%d, %d) is negative or ends before it starts", start, end)
	}
	first, past := cell.Versions(start, end)
	return stage{node: versions{first, past}}, nil
}

func valueBitmask(mask []byte) (stage, error) {
	if len(mask) == 0 {
		return stage{}, refuse.Invalid("value_bitmask_filter needs a mask")
	}
	return stage{node: valueTest(func(_ *Reader, value []byte) bool {
		if len(value) != len(mask) {
			return false
		}
		for i, bits := range mask {
			if value[i]&bits != bits {
				return false
			}
		}
		return true
	})}, nil
}
