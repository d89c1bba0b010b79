package expr

import (
	"fmt"
	"math"

	"github.com/stele/stele/colmeta/internal/prune/span"
	"github.com/stele/stele/colmeta/internal/schema"
	"github.com/stele/stele/colmeta/internal/sql"
	"github.com/stele/stele/colmeta/stats"
)

// place is a column, or a part of a nested one: the leaves whose paths share their first depth steps.
type place struct {
	leaves   []stats.Column
	depth    int
	named    bool
	value    *Expr // of a leaf, once used
	children map[stats.Step]*place
}

// nested is what is known of the insides of a value.
type nested struct {
	place   *place  // where it is in the table
	element *place  // where the elements of a list are
	guard   *Expr   // the value is NULL unless this is TRUE
	some    *Expr   // a list is empty unless this is TRUE
	items   []*Expr // of a literal list or row
}

var (
	structType = stats.Type{Name: "STRUCT"}
	listType   = stats.Type{Name: "LIST"}
	mapType    = stats.Type{Name: "MAP"}
)

func listed(t stats.Type, items []*Expr) *Expr {
	return &Expr{Type: t, Value: span.Unknown, nested: &nested{items: items}}
}

// inside returns what is known of the insides of e, which may be nothing.
func (e *Expr) inside() nested {
	if e.nested == nil {
		return nested{}
	}
	return *e.nested
}

// child returns the place one step down, or nil.
func (p *place) child(kind stats.StepKind, name string) *place {
	if p == nil {
		return nil
	}
	if p.children == nil {
		p.children = map[stats.Step]*place{}
		for _, leaf := range p.leaves {
			if len(leaf.Path) > p.depth {
				step := schema.FoldStep(leaf.Path[p.depth])
				if p.children[step] == nil {
					p.children[step] = &place{depth: p.depth + 1}
				}
				p.children[step].leaves = append(p.children[step].leaves, leaf)
			}
		}
	}
	return p.children[schema.FoldStep(stats.Step{Kind: kind, Name: name})]
}

func (b *Binder) name(p *place) {
	if p != nil && !p.named {
		p.named, b.named = true, append(b.named, p)
	}
}

// Named returns every leaf that a reader needs to evaluate what was bound.
func (b *Binder) Named() []stats.Column {
	var leaves []stats.Column
	seen := map[string]bool{}
	for _, p := range b.named {
		for _, leaf := range p.leaves {
			if key := fmt.Sprintf("%#v", leaf.Path); !seen[key] {
				seen[key], leaves = true, append(leaves, leaf)
			}
		}
	}
	return leaves
}

func (b *Binder) root(name string) *place {
	key := schema.Fold(name)
	p, seen := b.roots[key]
	if !seen {
		leaves, err := b.schema.Leaves(name)
		if err != nil && b.err == nil {
			b.err = err
		}
		if len(leaves) > 0 {
			p = &place{leaves: leaves, depth: 1}
		}
		b.roots[key] = p
	}
	return p
}

// stored returns the value of the leaf with an index.
func stored(index int, t stats.Type) *Expr {
	e := &Expr{Op: Column, Type: t, Column: index, Bare: true}
	// Dates and times store infinity as the greatest number that they can.
	timed := func(infinity int64, m, inverse span.Map) *Expr {
		open, toStored := span.Infinity(infinity)
		return invertible(t, e, open.Then(m), inverse.Then(toStored))
	}
	inNanoseconds := func(infinity int64, factor span.Int) *Expr {
		e := timed(infinity, span.Times(factor), span.Over(factor, span.Inward))
		e.Column, e.Bare = index, true
		return e
	}
	switch {
	case t.Kind == stats.Null:
		return constant(nullType, span.OnlyNull)
	case !t.Ordered():
		e.Type = unknownType
	case t.Kind == stats.Date:
		return inNanoseconds(math.MaxInt32, span.IntOf(span.Day))
	case t.Unit == stats.Nanos:
		// DuckDB reads some of these in microseconds, and casts others, rounding either way.
		step := span.IntOf(span.Microsecond)
		inward := span.Snap(step, span.Inward)
		return timed(math.MaxInt64, span.Snap(step, span.Outward), func(r span.Range) (span.Range, bool) {
			r, ok := inward(r)
			return span.Range{Lo: r.Lo.Step(1 - span.Microsecond), Hi: r.Hi.Step(span.Microsecond - 1)}, ok
		})
	case t.Unit != 0:
		factor := span.Pow10(int(stats.Nanos - t.Unit))
		t.Unit = stats.Micros
		return inNanoseconds(math.MaxInt64, factor)
	case t.Kind == stats.Float:
		e.Type.Bits = max(t.Bits, 32)
	}
	return e
}

// valueAt returns the value at a place, which is NULL unless guard, if any, is TRUE.
func (b *Binder) valueAt(p *place, guard *Expr) *Expr {
	e := anything(structType)
	inside := &nested{place: p, guard: guard}
	switch leaf := p.leaves[0]; {
	case len(leaf.Path) == p.depth:
		if p.value == nil {
			p.value, b.columns = stored(len(b.columns), leaf.Type), append(b.columns, leaf)
		}
		*e = *p.value
		e.folder = leaf.Partition
		if guard != nil {
			e = fold(&Expr{Op: Case, Type: e.Type, Args: []*Expr{guard, e, constant(e.Type, span.OnlyNull)}})
		}
	case leaf.Path[p.depth].Kind == stats.Element:
		e.Type, inside.element = listType, p.child(stats.Element, "")
	case leaf.Path[p.depth].Kind != stats.Field:
		e.Type = mapType
	}
	e.nested = inside
	return e
}

func (b *Binder) identifier(name string) *Expr {
	if e := b.lambdas[schema.Fold(name)]; e != nil {
		copied := *e
		return &copied
	}
	if p := b.root(name); p != nil {
		return b.valueAt(p, nil)
	}
	switch name := schema.Fold(name); name {
	case "current_date", "current_timestamp", "localtimestamp", "current_time", "localtime":
		return b.clock(name)
	case "current_user", "current_role", "current_catalog", "current_schema", "session_user":
		return unknown()
	}
	names, err := b.schema.Names()
	if err != nil && b.err == nil {
		b.err = err
	}
	hint := suggest(name, names)
	if hint == "" && b.source[b.at.Start] == '"' {
		hint = "; text goes in single quotes"
	}
	return b.fail("unknown column %s%s", sql.Excerpt(sql.QuoteName(name)), hint)
}

// isFree reports whether tree is a name that is neither a column nor a parameter.
func (b *Binder) isFree(tree *sql.Expr) bool {
	return tree.Kind == sql.Name && b.lambdas[schema.Fold(tree.Text)] == nil && b.root(tree.Text) == nil
}

func (b *Binder) qualified(tree *sql.Expr) *Expr {
	owner := tree.Args[0]
	if owner.Kind == sql.Name && schema.Fold(owner.Text) == schema.Fold(b.table) {
		switch column := b.root(tree.Text); {
		case column == nil && b.isFree(owner):
			return b.identifier(tree.Text)
		case column == nil:
		case b.mayHaveMember(owner.Text, tree.Text):
			// DuckDB takes the column if the reader's query gives the table this name, and otherwise the member.
			b.name(column)
			b.name(b.root(owner.Text))
			return unknown()
		default:
			return b.valueAt(column, nil)
		}
	}
	if b.isFree(owner) && b.root(owner.Text+"."+tree.Text) != nil {
		return b.fail("unknown column %s; did you mean %s?", sql.QuoteName(owner.Text), sql.QuoteName(owner.Text+"."+tree.Text))
	}
	return b.field(b.path(owner), tree.Text)
}

// mayHaveMember reports whether owner.member can also be read with owner as a parameter or a column.
func (b *Binder) mayHaveMember(owner, member string) bool {
	p := b.root(owner)
	isDocument := p != nil && len(p.leaves[0].Path) == 1 && p.leaves[0].Type.Name != ""
	return b.lambdas[schema.Fold(owner)] != nil || isDocument || p.child(stats.Field, member) != nil || p.child(stats.MapKey, "") != nil
}

func (b *Binder) field(owner *Expr, name string) *Expr {
	inside := owner.inside()
	switch {
	case owner.Type == mapType:
		key := point(textType, span.Value{S: name})
		key.literal, key.SQL = true, sql.QuoteString(name)
		return b.lookup(owner, key)
	case owner.Type == structType && inside.place != nil:
		if p := inside.place.child(stats.Field, name); p != nil {
			return b.valueAt(p, inside.guard)
		}
		var names []string
		for _, leaf := range inside.place.leaves {
			names = append(names, leaf.Path[inside.place.depth].Name)
		}
		return b.fail("unknown field %s of %s%s", sql.Excerpt(sql.QuoteName(name)), sql.Excerpt(owner.SQL), suggest(name, names))
	case owner.Type == listType:
		return b.fail("%s has no fields; take an element first, as in [1]", describe(owner))
	case owner.Type.Ordered() && owner.Type.Name != "JSON":
		return b.fail("%s has no fields", describe(owner))
	}
	b.name(inside.place)
	return unknown()
}

// subscript binds owner[index].
func (b *Binder) subscript(owner, index *Expr) *Expr {
	inside := owner.inside()
	if name, ok := index.text(); ok && owner.Type == structType {
		return b.field(owner, name)
	}
	switch {
	case owner.Type == mapType:
		return b.lookup(owner, index)
	case inside.element != nil:
		return b.valueAt(inside.element, inside.guard)
	}
	b.name(inside.place)
	return b.function("array_slice", []*Expr{owner, index, index})
}

func (b *Binder) lookup(owner, key *Expr) *Expr {
	inside := owner.inside()
	keys, values := inside.place.child(stats.MapKey, ""), inside.place.child(stats.MapValue, "")
	if keys == nil || values == nil {
		return unknown()
	}
	b.name(keys)
	guard := inside.guard
	if own := b.valueAt(keys, nil); key.literal && (key.isTextLiteral() || isInteger(own.Type)) {
		own.SQL = "a key of " + owner.SQL
		guard = logic(Implied, b.compare(span.Equal, own, key))
	}
	return b.valueAt(values, guard)
}

// element returns any one element of a list in the table, or nil.
func (b *Binder) element(list *Expr) *Expr {
	inside := list.inside()
	if inside.element == nil {
		return nil
	}
	e := b.valueAt(inside.element, inside.guard)
	e.SQL = "an element of " + sql.Excerpt(list.SQL)
	return e
}

// isNull binds e IS NULL. A struct can be NULL only where all its fields are; the leaves under a list say nothing of it.
func (b *Binder) isNull(e *Expr) *Expr {
	const enough = 8
	p := e.inside().place
	if e.Type != structType || p == nil {
		return logic(IsNull, e)
	}
	var fields []*Expr
	for _, leaf := range p.leaves[:min(len(p.leaves), enough)] {
		if !leaf.Path.Repeated() && !leaf.Default.Known() {
			at := p
			for _, step := range leaf.Path[p.depth:] {
				at = at.child(step.Kind, step.Name)
			}
			fields = append(fields, logic(IsNull, b.valueAt(at, nil)))
		}
	}
	return is(logic(Implied, logic(And, fields...)), span.True)
}
