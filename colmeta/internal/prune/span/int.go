package span

import (
	"math"
	"math/big"
	"math/bits"

	"github.com/stele/stele/colmeta/stats"
)

// Int is a signed integer of 128 bits.
type Int struct {
	Hi int64
	Lo uint64
}

// IntOf widens n.
func IntOf(n int64) Int { return Int{n >> 63, uint64(n)} }

func intOfBig(n *big.Int) (Int, bool) {
	v := stats.BigValue(n)
	hi, lo := v.Int128()
	return Int{hi, lo}, v.Known()
}

// Pow10 returns 10 to a power of at most 38.
func Pow10(exponent int) Int {
	n := IntOf(1)
	for range exponent {
		n, _ = n.Mul(IntOf(10))
	}
	return n
}

func (a Int) big() *big.Int { return stats.Int128Value(a.Hi, a.Lo).Big() }

// Int64 returns a, and whether it fits.
func (a Int) Int64() (int64, bool) { return int64(a.Lo), a.Hi == int64(a.Lo)>>63 }

// Less reports whether a < b.
func (a Int) Less(b Int) bool { return a.Hi < b.Hi || a.Hi == b.Hi && a.Lo < b.Lo }

func (a Int) negative() bool { return a.Hi < 0 }

// Add returns a + b, and whether it fits.
func (a Int) Add(b Int) (Int, bool) {
	lo, carry := bits.Add64(a.Lo, b.Lo, 0)
	sum := Int{a.Hi + b.Hi + int64(carry), lo}
	return sum, a.negative() != b.negative() || a.negative() == sum.negative()
}

// Sub returns a - b, and whether it fits.
func (a Int) Sub(b Int) (Int, bool) {
	lo, borrow := bits.Sub64(a.Lo, b.Lo, 0)
	difference := Int{a.Hi - b.Hi - int64(borrow), lo}
	return difference, a.negative() == b.negative() || a.negative() == difference.negative()
}

// Plus returns a + n, where that is known to fit.
func (a Int) Plus(n int64) Int {
	sum, _ := a.Add(IntOf(n))
	return sum
}

// neg returns -a. The least Int is its own negation.
func (a Int) neg() Int {
	negated, _ := Int{}.Sub(a)
	return negated
}

func (a Int) abs() Int {
	if a.negative() {
		return a.neg()
	}
	return a
}

// Mul returns a * b, and whether it fits.
func (a Int) Mul(b Int) (Int, bool) {
	x, y := a.abs(), b.abs()
	if y.Hi != 0 {
		x, y = y, x
	}
	hi, lo := bits.Mul64(x.Lo, y.Lo)
	over, upper := bits.Mul64(uint64(x.Hi), y.Lo)
	hi, carry := bits.Add64(hi, upper, 0)
	product := Int{int64(hi), lo}
	if a.negative() != b.negative() {
		product = product.neg()
	}
	return product, y.Hi == 0 && over == 0 && carry == 0 && hi <= math.MaxInt64
}

// quoRem divides towards zero. b is not zero.
func (a Int) quoRem(b Int) (quotient, remainder Int) {
	x, y := a.abs(), b.abs()
	if y.Hi != 0 {
		q, r := new(big.Int).QuoRem(a.big(), b.big(), new(big.Int))
		quotient, _ = intOfBig(q)
		remainder, _ = intOfBig(r)
		return quotient, remainder
	}
	upper := uint64(x.Hi)
	if upper >= y.Lo {
		quotient.Hi, upper = int64(upper/y.Lo), upper%y.Lo
	}
	quotient.Lo, remainder.Lo = bits.Div64(upper, x.Lo, y.Lo)
	if a.negative() != b.negative() {
		quotient = quotient.neg()
	}
	if a.negative() {
		remainder = remainder.neg()
	}
	return quotient, remainder
}

// Rounding says which whole number stands for a fraction.
type Rounding uint8

// The roundings. Outward and Inward round the two ends of a range opposite ways.
const (
	Down Rounding = iota
	Up
	TowardZero
	Nearest // halves go away from zero
	Outward
	Inward
)

// ends returns the rounding of each end of a range.
func (r Rounding) ends() (lo, hi Rounding) {
	switch r {
	case Outward:
		return Down, Up
	case Inward:
		return Up, Down
	}
	return r, r
}

// Div divides by a positive b.
func (a Int) Div(b Int, rounding Rounding) Int {
	quotient, remainder := a.quoRem(b)
	rest, _ := b.Sub(remainder.abs())
	away := rounding == Nearest && !remainder.abs().Less(rest)
	switch {
	case remainder == Int{}:
	case a.negative() && (rounding == Down || away):
		return quotient.Plus(-1)
	case !a.negative() && (rounding == Up || away):
		return quotient.Plus(1)
	}
	return quotient
}
