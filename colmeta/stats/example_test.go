package stats_test

import (
	"fmt"

	"github.com/stele/stele/colmeta/stats"
)

// A statistic that is left out is unknown, so this block may hold a NaN but no NULL.
func ExampleStats_Entry() {
	fare := stats.Column{Path: stats.Fields("trip", "fare"), Type: stats.Type{Kind: stats.Float, Bits: 64}}
	s := stats.Stats{Min: stats.FloatValue(2.5), Max: stats.FloatValue(80), Nulls: stats.CountOf(0)}
	e := s.Entry(&fare, 1000)
	fmt.Printf("%s: %s to %s, NULL %t, NaN %t\n", fare.Path, e.Min, e.Max, e.MayNull, e.MayNaN)
	// Output: trip.fare: 2.5 to 80, NULL false, NaN true
}

// Where files store a column in different types, the table's holds both. A decimal's bounds are unscaled.
func ExampleWiden() {
	whole, cents := stats.Type{Kind: stats.Int, Bits: 32}, stats.Type{Kind: stats.Decimal, Precision: 9, Scale: 2}
	both := stats.Widen(whole, cents)
	fmt.Println(both, stats.ConvertBound(stats.IntValue(7), whole, both, true))
	// Output: DECIMAL(12,2) 700
}
