package prune

import (
	"slices"

	"github.com/stele/stele/colmeta/internal/pack"
	"github.com/stele/stele/colmeta/internal/prune/expr"
	"github.com/stele/stele/colmeta/internal/prune/span"
	"github.com/stele/stele/colmeta/stats"
)

// rowTest evaluates any expression, a block at a time: on the bounds, and then on each value of a dictionary.
type rowTest struct {
	expr    *expr.Expr
	want    span.Truth
	columns []rowColumn
	// needsValues says that bounds tell nothing, unless they are equal.
	needsValues bool
}

type rowColumn struct {
	column
	repeated bool
	uses     int
}

func (p *planner) onRows(e *expr.Expr, want span.Truth) test {
	t := &rowTest{expr: e, want: want, needsValues: true}
	position := map[int]int{}
	var visit func(e *expr.Expr, pointwise bool)
	visit = func(e *expr.Expr, pointwise bool) {
		if e.Op == expr.Column {
			if _, seen := position[e.Column]; !seen {
				position[e.Column] = len(t.columns)
				t.columns = append(t.columns, rowColumn{column: p.column(e.Column), repeated: p.columns[e.Column].Path.Repeated()})
			}
			t.columns[position[e.Column]].uses++
			t.needsValues = t.needsValues && pointwise
		}
		for _, arg := range e.Args {
			visit(arg, e.Pointwise || e.Op == expr.Match && !e.Pattern.Complete && e.Pattern.Prefix == "")
		}
	}
	visit(e, false)
	t.needsValues = t.needsValues && len(t.columns) == 1 && want != span.Null
	return t
}

func (t *rowTest) narrow(e *Evaluator, live []uint64) {
	open := e.borrow()
	if copy(open, live); pack.Ones(live) >= leastForCells && t.byCells() {
		t.settle(e, live, open)
	}
	for w := range open {
		for block := range blocksOf(w, open[w]) {
			if !t.passes(e, block) {
				live[w] &^= bitOf(block)
			}
		}
	}
	e.borrowed--
}

func (t *rowTest) passes(e *Evaluator, block int) bool {
	if t.needsValues {
		v := e.vector(t.columns[0].column)
		if v == nil || v.Min[block] != v.Max[block] && !v.NoValue.Has(block) && !v.HasDictionary.Has(block) {
			return true
		}
	}
	listed := false
	for _, c := range t.columns {
		s := span.Unknown
		if v := e.vector(c.column); v != nil {
			s = span.Span{Range: boundsOf(v, block), Some: !v.NoValue.Has(block), NaN: v.MayNaN.Has(block), Null: c.repeated || v.MayNull.Has(block)}
			listed = listed || v.HasDictionary.Has(block)
		}
		e.row[c.bound] = s
	}
	switch outcomes := t.expr.Truth(e.row); {
	case outcomes&t.want == 0:
		return false
	case !listed || outcomes&^t.want == 0:
		return true
	case !e.thorough:
		e.couldGoFurther = true
		return true
	}
	return !slices.ContainsFunc(t.columns, func(c rowColumn) bool { return t.failsOnEachValue(e, c, block) })
}

func (t *rowTest) failsOnEachValue(e *Evaluator, c rowColumn, block int) bool {
	whole := e.row[c.bound]
	if c.repeated && c.uses > 1 || whole.IsPoint() { // each use of a repeated leaf may be another element
		return false
	}
	dictionary := e.dictionary(c.column, e.vector(c.column), block)
	if dictionary == nil {
		return false
	}
	passes := func(s span.Span) bool {
		e.row[c.bound] = s
		return t.expr.Truth(e.row)&t.want != 0
	}
	passed := whole.Null && passes(span.OnlyNull) || whole.NaN && passes(span.OnlyNaN) ||
		slices.ContainsFunc(dictionary, func(value stats.Value) bool {
			return passes(span.Of(span.Point(span.Stored(value, &c.Type, span.Top))))
		})
	e.row[c.bound] = whole
	return !passed
}
