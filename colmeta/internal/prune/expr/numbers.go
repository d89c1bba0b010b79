package expr

import (
	"math"
	"slices"

	"github.com/stele/stele/colmeta/internal/prune/span"
	"github.com/stele/stele/colmeta/stats"
)

func (b *Binder) operator(symbol string, args []*Expr) *Expr {
	switch {
	case !slices.Contains([]string{"+", "-", "*", "/", "//", "%", "mod"}, symbol) || len(args) == 0:
		return nil
	case symbol == "mod":
		symbol = "%"
	}
	x, y := args[0], args[len(args)-1]
	switch {
	case len(args) == 1 && x.interval != nil && symbol == "-":
		return intervalOf(span.Interval{}.Plus(*x.interval, -1))
	case len(args) == 1 && isNumber(x.Type) && symbol == "+":
		return retyped(x.Type, x)
	case len(args) == 1 && isNumber(x.Type) && x.Type.Kind != stats.Uint: // an unsigned one wraps
		return monotonic(x.Type, x, span.Negate)
	case len(args) != 2:
		return unknown()
	case isNumber(x.Type) && isNumber(y.Type):
		return b.arithmetic(symbol, x, y)
	case x.Type == textType && !x.literal:
		return b.wrongType(symbol, x, "a number or a time")
	}
	return b.timeArithmetic(symbol, x, y)
}

func (b *Binder) arithmetic(symbol string, x, y *Expr) *Expr {
	pair := b.unify([]*Expr{x, y}, false)
	t := pair[0].Type
	if symbol == "//" && !isInteger(t) {
		symbol = "/"
	}
	var op span.Operator
	finish := span.Fit(t)
	switch {
	case t.Kind == stats.Float && symbol == "%":
		return anything(t)
	case t.Kind == stats.Float || symbol == "/":
		if t.Kind != stats.Float {
			t = doubleType
		}
		x, y, op, finish = b.convert(x, t), b.convert(y, t), span.FloatArithmetic(symbol[0]), span.Identity
		if t.Bits < 64 {
			finish = span.Either(span.Identity, span.Narrow)
		}
	case isInteger(t):
		op = span.Arithmetic(symbol)
	default:
		scale := max(x.Type.Scale, y.Type.Scale)
		if symbol == "*" {
			scale = x.Type.Scale + y.Type.Scale
		} else {
			x, y = pair[0], pair[1]
		}
		// Beyond 38 digits DuckDB fails, or turns to doubles.
		if scale > stats.MaxPrecision || symbol != "*" && scale != t.Scale || symbol == "%" && t.Precision == stats.MaxPrecision {
			return unknown()
		}
		digits := t.Precision + 1
		if symbol == "*" {
			digits = 2 * t.Precision
		}
		t.Precision, t.Scale = min(digits, stats.MaxPrecision), scale
		op, finish = span.Arithmetic(symbol), span.Fit(t)
	}
	whole := span.Operator(func(x, y span.Range) (span.Range, bool) {
		if r, ok := op(x, y); ok {
			return finish(r)
		}
		return x, false
	})
	switch {
	case y.plain() && symbol != "%":
		return monotonic(t, x, func(r span.Range) (span.Range, bool) { return whole(r, y.Value.Range) })
	case x.plain() && (symbol == "+" || symbol == "-" || symbol == "*"):
		return monotonic(t, y, func(r span.Range) (span.Range, bool) { return whole(x.Value.Range, r) })
	}
	return combined(t, x, y, whole.Apply)
}

func (b *Binder) numberFunction(name string, args []*Expr) *Expr {
	if len(args) == 0 {
		return nil
	}
	x := args[0]
	var bind func() *Expr
	approximate := func(f func(float64) float64) func() *Expr {
		return func() *Expr {
			return mapped(doubleType, b.convert(x, doubleType), span.Rising(f).Then(span.Approximate))
		}
	}
	switch name {
	case "floor":
		bind = func() *Expr { return b.round(x, 0, span.Down) }
	case "ceil", "ceiling":
		bind = func() *Expr { return b.round(x, 0, span.Up) }
	case "trunc":
		bind = func() *Expr { return b.round(x, 0, span.TowardZero) }
	case "round":
		if places, ok := args[len(args)-1].integer(); ok && len(args) == 2 && isNumber(x.Type) {
			return b.round(x, int(places), span.Nearest)
		}
		bind = func() *Expr { return b.round(x, 0, span.Nearest) }
	case "abs":
		bind = func() *Expr { return mapped(x.Type, x, span.Abs) }
	case "sign":
		bind = func() *Expr { return fromFloat(stats.Type{Kind: stats.Int, Bits: 8}, x, span.Sign, span.Unknown) }
	case "sqrt":
		bind = approximate(math.Sqrt)
	case "exp":
		bind = approximate(math.Exp)
	case "ln":
		bind = approximate(math.Log)
	case "log", "log10":
		bind = approximate(func(f float64) float64 { return math.Log(f) / math.Ln10 })
	case "log2":
		bind = approximate(func(f float64) float64 { return math.Log(f) / math.Ln2 })
	case "isnan", "isinf", "isfinite":
		if !isNumber(x.Type) {
			return unknown()
		}
		bind = func() *Expr { return classify(name, b.convert(x, doubleType)) }
	default:
		return nil
	}
	switch {
	case len(args) > 1:
		return unknown()
	case !isNumber(x.Type):
		return b.unfit(name, x, "a number")
	}
	return bind()
}

func (b *Binder) round(x *Expr, places int, rounding span.Rounding) *Expr {
	const mostPlaces = 18
	t := x.Type
	switch {
	case places < -mostPlaces || places > mostPlaces:
		return unknown()
	case isInteger(t) && (rounding == span.Down || rounding == span.Up):
		return b.convert(x, doubleType)
	case t.Kind == stats.Float && t.Bits < 64:
		return monotonic(t, x, span.RoundFloat(places, rounding).Then(span.Either(span.Identity, span.Narrow)))
	case t.Kind == stats.Float:
		return monotonic(t, x, span.RoundFloat(places, rounding))
	case places >= t.Scale:
		return retyped(t, x)
	case places < 0:
		return unknown()
	}
	from := t.Scale
	t.Scale = places
	return monotonic(t, x, span.Rescale(from, places, rounding))
}

// classify binds isnan, isinf and isfinite.
func classify(name string, x *Expr) *Expr {
	test := func(r span.Range) (span.Range, bool) {
		if name == "isnan" {
			return span.False.Span().Range, true
		}
		lo, hi := r.Lo.Float(), r.Hi.Float()
		infinite := span.True.If(math.IsInf(lo, 0) || math.IsInf(hi, 0)) | span.False.If(!math.IsInf(lo, 1) && !math.IsInf(hi, -1))
		if name == "isfinite" {
			infinite = infinite.Not()
		}
		return infinite.Span().Range, true
	}
	ofNaN := (span.True.If(name == "isnan") | span.False.If(name != "isnan")).Span()
	return fold(&Expr{Op: Mapped, Type: boolType, Args: []*Expr{x}, Map: test, ofNaN: &ofNaN})
}
