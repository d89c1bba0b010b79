package stats_test

import (
	"cmp"
	"math"
	"math/big"
	"math/bits"
	"math/rand/v2"
	"testing"

	"github.com/stele/stele/colmeta/stats"
	"github.com/stele/stele/internal/seeded"
)

var numberTypes = []stats.Type{
	{Kind: stats.Int, Bits: 16}, {Kind: stats.Int, Bits: 64}, {Kind: stats.Uint, Bits: 64},
	{Kind: stats.Float, Bits: 32}, {Kind: stats.Float, Bits: 64},
	{Kind: stats.Decimal, Precision: 18, Scale: 3}, {Kind: stats.Decimal, Precision: 38, Scale: 10}, {Kind: stats.Decimal, Precision: 38},
}

func randomValue(rng *rand.Rand, t stats.Type) stats.Value {
	n := int64(rng.Uint64()) >> rng.IntN(64)
	switch {
	case t.HoldsBytes():
		return stats.BytesValue(string(seeded.Key(rng, 10)))
	case t.Kind == stats.Float:
		return stats.FloatValue(float64(float32(n) / 7))
	case t.Kind == stats.Uint:
		return stats.UintValue(uint64(n))
	case t.Wide():
		return stats.Int128Value(rng.Int64N(5)-2, uint64(n))
	case t.Bits == 16:
		n = int64(int16(n))
	}
	return stats.IntValue(n)
}

func exactly(v stats.Value, t stats.Type) *big.Rat {
	if t.Kind == stats.Float {
		return new(big.Rat).SetFloat64(v.Float())
	}
	return new(big.Rat).SetFrac(v.Big(), big.NewInt(int64(math.Pow10(t.Scale))))
}

func TestT14WidenedBoundsEncloseTheValue(t *testing.T) {
	seeded.Run(t, 20, func(t *testing.T, rng *rand.Rand) {
		for _, from := range numberTypes {
			for _, other := range numberTypes {
				to, v := stats.Widen(from, other), randomValue(rng, from)
				low, high := stats.ConvertBound(v, from, to, false), stats.ConvertBound(v, from, to, true)
				if to != stats.Widen(other, from) || !low.Known() || !high.Known() || stats.Lossless(from, to) && low != high ||
					exactly(low, to).Cmp(exactly(v, from)) > 0 || exactly(high, to).Cmp(exactly(v, from)) < 0 {
					t.Fatalf("%v of %v lies from %v to %v as %v", v, from, low, high, to)
				}
			}
		}
	})
}

func TestKeysKeepTheOrderOfValues(t *testing.T) {
	seeded.Run(t, 300, func(t *testing.T, rng *rand.Rand) {
		for _, kind := range append(numberTypes, stats.Type{Kind: stats.String}) {
			a, b, probe := randomValue(rng, kind), randomValue(rng, kind), randomValue(rng, kind)
			v := stats.NewVector(kind, []stats.Entry{{Min: a, Max: b}})
			key, exact := v.Key(probe)
			order := cmp.Compare(key, v.Min[0])
			if (order != 0 || exact) && order != stats.Compare(probe, a) || v.MinAt(0) != a || v.MaxAt(0) != b {
				t.Fatalf("%v: %v has key %x, and [%v, %v] became %+v", kind, probe, key, a, b, v)
			}
			if parsed, _ := stats.ParseValue(a.Append(nil)); parsed != a {
				t.Fatalf("%v is read back as %v", a, parsed)
			}
		}
	})
}

func TestSketchNeverContradictsTheKeys(t *testing.T) {
	seeded.Run(t, 300, func(t *testing.T, rng *rand.Rand) {
		shift, odd := rng.IntN(64), seeded.Pick(rng, 0, 0.1, 1)
		key := func() int64 {
			if rng.Float64() < odd {
				return seeded.Pick[int64](rng, stats.NoMin, stats.NoMax)
			}
			return int64(rng.Uint64()) >> shift
		}
		v := &stats.Vector{}
		for range 128 {
			v.Min, v.Max = append(v.Min, key()), append(v.Max, key())
		}
		sketch, low, high := stats.NewSketch(v), key(), seeded.Pick(rng, key(), v.Min[70])
		word := seeded.Pick(rng, math.MaxUint64, rng.Uint64()&rng.Uint64()&rng.Uint64())
		sure, unsure := sketch.Overlapping(1, word, low, high)
		for i := range 64 {
			least, most, bit := v.Min[64+i], v.Max[64+i], uint64(1)<<i
			if sure&bit != 0 && (least >= high || most <= low) || word&bit&^sure&^unsure != 0 && least <= high && most >= low {
				t.Fatalf("[%d, %d] against [%d, %d] is sure: %t, unsure: %t", least, most, low, high, sure&bit != 0, unsure&bit != 0)
			}
		}
		if (sure|unsure)&^word != 0 || odd == 0 && shift < 50 && bits.OnesCount64(unsure) > 3 {
			t.Fatalf("of %x, %x are sure and %x unsure", word, sure, unsure)
		}
	})
}
