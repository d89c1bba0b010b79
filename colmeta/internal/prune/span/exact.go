package span

import "github.com/stele/stele/colmeta/stats"

// Times multiplies by a positive factor. A bound that overflows becomes unknown.
func Times(factor Int) Map {
	return func(r Range) (Range, bool) {
		product := Everything
		if n, ok := r.Lo.N.Mul(factor); ok && !r.Lo.Open() {
			product.Lo.N = n
		}
		if n, ok := r.Hi.N.Mul(factor); ok && !r.Hi.Open() {
			product.Hi.N = n
		}
		return product, true
	}
}

// Over divides by a positive divisor.
func Over(divisor Int, rounding Rounding) Map {
	lo, hi := rounding.ends()
	return func(r Range) (Range, bool) {
		if !r.Lo.Open() {
			r.Lo.N = r.Lo.N.Div(divisor, lo)
		}
		if !r.Hi.Open() {
			r.Hi.N = r.Hi.N.Div(divisor, hi)
		}
		return r, true
	}
}

// Snap rounds to a multiple of step.
func Snap(step Int, rounding Rounding) Map { return Over(step, rounding).Then(Times(step)) }

// Rescale changes the number of decimal places.
func Rescale(from, to int, rounding Rounding) Map {
	if from > to {
		return Over(Pow10(from-to), rounding)
	}
	return Times(Pow10(to - from))
}

// Fit fails on what an integer or decimal type cannot hold.
func Fit(t stats.Type) Map {
	size := Pow10(t.Precision)
	if t.Kind != stats.Decimal {
		bits := min(t.Bits, 127)
		if t.Kind == stats.Int {
			bits--
		}
		if size = (Int{Lo: 1 << bits}); bits >= 64 {
			size = Int{Hi: 1 << (bits - 64)}
		}
	}
	limits := Range{Value{N: size.neg()}, Value{N: size.Plus(-1)}}
	if t.Kind == stats.Uint {
		limits.Lo = Value{}
	}
	return func(r Range) (Range, bool) { return r, limits.Encloses(r) }
}

// corners makes an Operator of a function that is monotonic in each argument.
func corners(f func(a, b Value) (Value, bool)) Operator {
	return func(a, b Range) (Range, bool) {
		if !a.Bounded() || !b.Bounded() {
			return a, false
		}
		result := Range{Top, Bottom}
		for _, pair := range [...][2]*Value{{&a.Lo, &b.Lo}, {&a.Hi, &b.Lo}, {&a.Lo, &b.Hi}, {&a.Hi, &b.Hi}} {
			v, ok := f(*pair[0], *pair[1])
			if !ok {
				return a, false
			}
			result = result.hull(Point(v))
		}
		return result, true
	}
}

func nonzeroDivisor(op Operator) Operator {
	return func(a, b Range) (Range, bool) {
		if b.Overlaps(Range{}) {
			return a, false
		}
		return op(a, b)
	}
}

// Arithmetic returns +, -, *, // or % on exact numbers. Except for *, their scales are equal.
func Arithmetic(symbol string) Operator {
	exact := func(f func(a, b Int) (Int, bool)) Operator {
		return corners(func(a, b Value) (Value, bool) {
			n, ok := f(a.N, b.N)
			return Value{N: n}, ok
		})
	}
	switch symbol {
	case "+":
		return exact(Int.Add)
	case "-":
		return exact(Int.Sub)
	case "*":
		return exact(Int.Mul)
	case "%":
		return nonzeroDivisor(remainder)
	}
	return nonzeroDivisor(exact(func(a, b Int) (Int, bool) {
		quotient, _ := a.quoRem(b)
		return quotient, true
	}))
}

// remainder has the sign of a, and rises with it between multiples of b.
func remainder(a, b Range) (Range, bool) {
	if !a.Bounded() || !b.IsPoint() {
		return a, false
	}
	loQuotient, lo := a.Lo.N.quoRem(b.Lo.N)
	hiQuotient, hi := a.Hi.N.quoRem(b.Lo.N)
	if loQuotient != hiQuotient {
		lo, hi = Int{}, Int{}
		most := b.Lo.N.abs().Plus(-1)
		if a.Lo.N.negative() {
			lo = most.neg()
		}
		if !a.Hi.N.negative() {
			hi = most
		}
	}
	return Range{Value{N: lo}, Value{N: hi}}, true
}

// Negate is the Map of -x, for floats too.
func Negate(r Range) (Range, bool) {
	return Range{Value{N: r.Hi.N.neg()}, Value{N: r.Lo.N.neg()}}, r.Bounded()
}

// Abs is the Map of abs(x), for floats too.
func Abs(r Range) (Range, bool) {
	magnitudes := Point(Value{N: r.Lo.N.abs()}).hull(Point(Value{N: r.Hi.N.abs()}))
	if r.Overlaps(Range{}) {
		magnitudes.Lo = Value{}
	}
	return magnitudes, r.Bounded()
}

// Sign is the Map of sign(x), for floats too.
func Sign(r Range) (Range, bool) {
	sign := func(n Int) int64 {
		if n == (Int{}) {
			return 0
		}
		return n.Hi>>63 | 1
	}
	return between(sign(r.Lo.N), sign(r.Hi.N)), true
}
