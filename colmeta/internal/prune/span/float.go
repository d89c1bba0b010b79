package span

import (
	"math"
	"math/big"
)

func floats(lo, hi float64) Range { return Range{Float(lo), Float(hi)} }

func finite(f float64) bool { return f-f == 0 }

// loosen moves each end of a range of doubles outward by n doubles.
func loosen(r Range, n int64) Range { return Range{r.Lo.Step(-n), r.Hi.Step(n)} }

// Approximate allows for a library that is off in the last places.
func Approximate(r Range) (Range, bool) { return loosen(r, 4), true }

// ToDouble converts an exact number of the given scale. Where DuckDB's conversion
// is not correctly rounded, or loses digits of an integer, the result also encloses the number itself.
func ToDouble(scale int) Map {
	power := math.Pow10(scale)
	convert := func(v Value) Range {
		const exactIntegers, exactPowers = 1 << 53, 22
		n, fits := v.N.Int64()
		f := float64(n)
		if !fits {
			f, _ = new(big.Float).SetInt(v.N.big()).Float64()
		}
		r := Point(Float(f / power))
		switch {
		case fits && n == 0, fits && -exactIntegers <= n && n <= exactIntegers && scale <= exactPowers:
		case !fits || scale > 0:
			r = loosen(r, 4)
		case f >= 1<<63 || int64(f) > n:
			r.Lo = r.Lo.Step(-1)
		case int64(f) < n:
			r.Hi = r.Hi.Step(1)
		}
		return r
	}
	return func(r Range) (Range, bool) {
		result := floats(math.Inf(-1), math.Inf(1))
		if !r.Lo.Open() {
			result.Lo = convert(r.Lo).Lo
		}
		if !r.Hi.Open() {
			result.Hi = convert(r.Hi).Hi
		}
		return result, true
	}
}

// ToSingle converts an exact number of the given scale to FLOAT.
func ToSingle(scale int) Map {
	const exactIntegers, exactPowers = 1 << 24, 10
	double := ToDouble(scale)
	return func(exact Range) (Range, bool) {
		r, _ := double(exact)
		lo, hi := float32(r.Lo.Float()), float32(r.Hi.Float())
		// DuckDB converts the whole part and the fraction of a long decimal apart, and each step rounds.
		rough := func(v Value) bool {
			return scale > exactPowers || scale > 0 && IntOf(exactIntegers).Less(v.N.abs())
		}
		for range 3 {
			if rough(exact.Lo) {
				lo = math.Nextafter32(lo, float32(math.Inf(-1)))
			}
			if rough(exact.Hi) {
				hi = math.Nextafter32(hi, float32(math.Inf(1)))
			}
		}
		return floats(float64(lo), float64(hi)), true
	}
}

// Narrow rounds doubles to FLOAT. It fails where a finite one overflows.
func Narrow(r Range) (Range, bool) {
	lo, hi := r.Lo.Float(), r.Hi.Float()
	return floats(float64(float32(lo)), float64(float32(hi))), -math.MaxFloat32 <= lo && hi <= math.MaxFloat32
}

// Singles returns the part of r from its first FLOAT to its last, which may be empty.
func Singles(r Range) Range {
	if lo := float32(r.Lo.Float()); !r.Lo.Open() {
		if float64(lo) < r.Lo.Float() {
			lo = math.Nextafter32(lo, float32(math.Inf(1)))
		}
		if v := Float(float64(lo)); r.Lo.Less(v) {
			r.Lo = v
		}
	}
	if hi := float32(r.Hi.Float()); !r.Hi.Open() {
		if float64(hi) > r.Hi.Float() {
			hi = math.Nextafter32(hi, float32(math.Inf(-1)))
		}
		if v := Float(float64(hi)); v.Less(r.Hi) {
			r.Hi = v
		}
	}
	return r
}

// Either encloses the results of two readings of a function.
func Either(a, b Map) Map {
	return func(r Range) (Range, bool) {
		first, firstOK := a(r)
		second, secondOK := b(r)
		return first.hull(second), firstOK && secondOK
	}
}

// FromFloat converts floats of the given width to an exact number of the given scale.
func FromFloat(bits, scale int) Map {
	power, slack := math.Pow10(scale), 0x1p-50
	if bits < 64 {
		slack = 0x1p-22
	}
	if scale == 0 {
		slack = 0
	}
	whole := func(f float64) (Value, bool) {
		if math.Abs(f) < 1<<63 {
			return Number(int64(f)), true
		}
		if !finite(f) {
			return Value{}, false
		}
		exact, _ := big.NewFloat(f).Int(nil)
		n, ok := intOfBig(exact)
		return Value{N: n}, ok
	}
	return func(r Range) (Range, bool) {
		lo, hi := r.Lo.Float()*power, r.Hi.Float()*power
		lo, hi = lo-math.Abs(lo)*slack, hi+math.Abs(hi)*slack
		// Halves go to the even neighbour for integers, and away from zero for decimals.
		least, leastOK := whole(min(math.Round(lo), math.RoundToEven(lo)))
		most, mostOK := whole(max(math.Round(hi), math.RoundToEven(hi)))
		return Range{least, most}, leastOK && mostOK
	}
}

// Rising makes a Map of a function on floats that never decreases. It fails unless the results are finite.
func Rising(f func(float64) float64) Map {
	return rising(func(v Value) (Value, bool) {
		result := f(v.Float())
		return Float(result), finite(result)
	})
}

// RoundFloat rounds floats to a number of decimal places.
func RoundFloat(places int, rounding Rounding) Map {
	round := [...]func(float64) float64{Down: math.Floor, Up: math.Ceil, TowardZero: math.Trunc, Nearest: math.Round}[rounding]
	if places < 0 {
		power := math.Pow10(-places)
		return Rising(func(f float64) float64 { return round(f/power) * power })
	}
	power := math.Pow10(places)
	return Rising(func(f float64) float64 { return round(f*power) / power })
}

// FloatArithmetic returns +, -, * or / on doubles. It fails unless the results are finite.
func FloatArithmetic(symbol byte) Operator {
	op := corners(func(x, y Value) (Value, bool) {
		a, b := x.Float(), y.Float()
		switch symbol {
		case '+':
			a += b
		case '-':
			a -= b
		case '*':
			a *= b
		default:
			a /= b
		}
		return Float(a), finite(a)
	})
	if symbol == '/' {
		return nonzeroDivisor(op)
	}
	return op
}
