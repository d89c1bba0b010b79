package expr

import (
	"slices"

	"github.com/stele/stele/colmeta/internal/prune/span"
	"github.com/stele/stele/colmeta/internal/sql"
	"github.com/stele/stele/colmeta/stats"
)

func (b *Binder) call(tree *sql.Expr) *Expr {
	name, trees := tree.Text, tree.Args
	if tree.Kind == sql.Method && b.isFree(trees[0]) && slices.Contains([]string{"main", "system", "pg_catalog"}, trees[0].Text) {
		trees = trees[1:]
	}
	if len(trees) == 2 {
		switch name {
		case "array_extract", "list_extract", "list_element", "struct_extract", "map_extract_value":
			return b.subscript(b.path(trees[0]), b.bind(trees[1]))
		case "list_filter", "array_filter", "filter":
			if trees[1].Kind == sql.Lambda {
				return b.filter(b.bind(trees[0]), trees[1])
			}
		}
	}
	return b.function(name, b.bindAll(trees))
}

func (b *Binder) filter(list *Expr, lambda *sql.Expr) *Expr {
	element := b.element(list)
	if element == nil {
		element = unknown()
	}
	some := logic(Implied, b.lambda(lambda, element, b.condition))
	return &Expr{Type: listType, Value: span.Unknown, nested: &nested{some: some}}
}

// function binds a call. One that no family knows may return anything: it may be a macro, or random().
func (b *Binder) function(name string, args []*Expr) *Expr {
	for _, family := range [...]func(*Binder, string, []*Expr) *Expr{
		(*Binder).choiceFunction, (*Binder).listFunction, (*Binder).operator, (*Binder).numberFunction,
		(*Binder).timeFunction, (*Binder).patternFunction, (*Binder).textFunction,
	} {
		if e := family(b, name, args); e != nil {
			return e
		}
	}
	return unknown()
}

func (b *Binder) choiceFunction(name string, args []*Expr) *Expr {
	switch n := len(args); {
	case name == "coalesce" && n > 0, name == "ifnull" && n == 2:
		return b.alike(args, func(t stats.Type, args []*Expr) *Expr { return fold(&Expr{Op: Coalesce, Type: t, Args: args}) })
	case name == "if" && n == 3:
		return b.choose([]*Expr{b.asCondition(args[0])}, args[1:])
	case name == "nullif" && n == 2:
		x := shared(args[0])
		return b.choose([]*Expr{b.compare(span.Equal, x, args[1])}, []*Expr{constant(nullType, span.OnlyNull), x})
	case (name == "greatest" || name == "least") && n > 0 && n <= mostFolded:
		greater := name == "greatest"
		return b.alike(args, func(t stats.Type, args []*Expr) *Expr {
			e := args[0]
			for _, arg := range args[1:] {
				e = combined(t, e, arg, func(x, y span.Span) span.Span { return span.Extreme(x, y, greater) })
			}
			return e
		})
	}
	return nil
}

// mostFolded bounds the arguments of a call that becomes a chain, and so the depth of evaluation.
const mostFolded = 64

func (b *Binder) listFunction(name string, args []*Expr) *Expr {
	if name == "list_value" || name == "list_pack" {
		return listed(listType, args)
	} else if len(args) == 0 {
		return nil
	}
	first := args[0].inside()
	entries := func(kind stats.StepKind) *Expr {
		inside := &nested{element: first.place.child(kind, ""), guard: first.guard}
		return &Expr{Type: listType, Value: span.Unknown, SQL: args[0].SQL, nested: inside}
	}
	switch {
	case len(args) == 1 && name == "map_keys":
		return entries(stats.MapKey)
	case len(args) == 1 && name == "map_values":
		return entries(stats.MapValue)
	case len(args) == 1 && first.some != nil && (name == "len" || name == "length" || name == "array_length"):
		length := func(most span.Value) *Expr {
			return constant(bigintType, span.Span{Range: span.Range{Hi: most}, Some: true, Null: true})
		}
		return b.choose([]*Expr{first.some}, []*Expr{length(span.Top), length(span.Value{})})
	case len(args) != 2:
		return nil
	}
	switch name {
	case "contains", "list_contains", "list_has", "array_contains", "array_has", "map_contains":
		if needle := args[1]; name == "contains" && !args[0].Type.Ordered() && needle.Op == Constant &&
			(needle.Type == unknownType || needle.Type.HoldsBytes()) && needle.Value.Overlaps(span.Range{}) {
			return anything(boolType) // DuckDB 1.5 finds '' in every list, as it does in every string
		} else if args[0].Type == mapType {
			return b.contains(entries(stats.MapKey), args[1])
		} else if args[0].Type == listType {
			return b.contains(args[0], args[1])
		} else if name != "contains" && args[0].Type.Ordered() && !args[0].literal {
			return b.wrongType(name, args[0], "a list or map")
		}
	case "list_has_any", "array_has_any", "&&":
		if first.element == nil {
			return b.overlap(args[1], args[0], false)
		}
		return b.overlap(args[0], args[1], false)
	case "list_has_all", "array_has_all", "@>":
		return b.overlap(args[0], args[1], true)
	case "<@":
		return b.overlap(args[1], args[0], true)
	}
	return nil
}

func (b *Binder) wrongType(function string, arg *Expr, wanted string) *Expr {
	return b.fail("type mismatch: %s needs %s, not %s", function, wanted, describe(arg))
}

// unfit is the result of a function on an argument that is not of the type wanted.
func (b *Binder) unfit(function string, arg *Expr, wanted string) *Expr {
	if arg.Type.Ordered() && !arg.isTextLiteral() && arg.Type.Name == "" {
		return b.wrongType(function, arg, wanted)
	}
	return unknown()
}
