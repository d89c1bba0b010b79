package describe

import (
	"encoding/binary"
	"math"

	"github.com/parquet-go/parquet-go/format"

	"github.com/stele/stele/colmeta/ingest/internal/pages"
	"github.com/stele/stele/colmeta/stats"
	"github.com/stele/stele/lsm"
)

// maxBoundBytes is the length to which the bounds of strings are cut.
const maxBoundBytes = 256

// decode reads a PLAIN value of an ordered type. Readers agree on it if low ==
// high, and otherwise it lies between the two. Both are unknown for NaN. It
// fails for bytes that are no value of the type.
func (l *leaf) decode(plain []byte) (low, high stats.Value, ok bool) {
	if l.Type.Kind == stats.String || l.Type.Kind == stats.Binary {
		low = stats.BytesValue(string(plain))
		return low, low, true
	}
	if width := pages.Width(l.Node); len(plain) == 0 || width > 0 && len(plain) != width {
		return low, high, false
	}
	switch {
	case l.Type.Kind == stats.UUID:
		low, ok = stats.BytesValue(string(plain)), true
	case l.Type.Kind == stats.Float:
		low, ok = stats.FloatValue(decodeFloat(plain)), true
	case l.Physical == format.Boolean:
		low, ok = stats.IntValue(int64(plain[0])), plain[0] <= 1
	case l.Physical == format.Int96:
		return decodeInt96(plain)
	case l.Physical >= format.ByteArray:
		low = decodeDecimal(plain)
		ok = low.Known() && low.Fits(l.Type)
	default:
		return l.decodeInteger(plain)
	}
	return low, low, ok
}

// readInMicros reports whether DuckDB drops the column's nanoseconds while other readers keep them.
func (l *leaf) readInMicros() bool {
	return l.Physical == format.Int96 || l.Type.Unit == stats.Nanos && (l.Type.UTC || l.Type.Kind == stats.Time)
}

func (l *leaf) decodeInteger(plain []byte) (low, high stats.Value, ok bool) {
	unsigned := uint64(binary.LittleEndian.Uint32(plain))
	n := int64(int32(unsigned))
	if len(plain) == 8 {
		unsigned = binary.LittleEndian.Uint64(plain)
		n = int64(unsigned)
	}
	switch low, ok = stats.IntValue(n), true; {
	case l.Type.Kind == stats.Uint:
		low, ok = stats.UintValue(unsigned), unsigned>>l.Type.Bits == 0
	case l.Type.Kind == stats.Int:
		ok = n>>(l.Type.Bits-1) == n>>63
	case l.readInMicros() && n%1000 != 0 && n > math.MinInt64+1000 && n < math.MaxInt64-1000:
		n -= (n%1000 + 1000) % 1000
		return stats.IntValue(n), stats.IntValue(n + 1000), true
	}
	return low, low, ok
}

func decodeFloat(plain []byte) float64 {
	switch len(plain) {
	case 8:
		return math.Float64frombits(binary.LittleEndian.Uint64(plain))
	case 4:
		return float64(math.Float32frombits(binary.LittleEndian.Uint32(plain)))
	}
	half := binary.LittleEndian.Uint16(plain)
	sign, exponent, fraction := 1-2*float64(half>>15), int(half>>10&0x1f), float64(half&0x3ff)
	switch {
	case exponent == 0:
		return sign * math.Ldexp(fraction, -24)
	case exponent < 0x1f:
		return sign * math.Ldexp(0x400+fraction, exponent-25)
	case fraction == 0:
		return sign * math.Inf(1)
	}
	return math.NaN()
}

// decodeInt96 reads nanoseconds of a day and a Julian day. It fails where readers overflow, each in its own way.
func decodeInt96(plain []byte) (low, high stats.Value, ok bool) {
	const julianEpoch, microsPerDay = 2440588, 24 * 60 * 60 * 1_000_000
	nanos, days := binary.LittleEndian.Uint64(plain), int64(binary.LittleEndian.Uint32(plain[8:]))-julianEpoch
	if nanos >= 1000*microsPerDay || days >= math.MaxInt64/microsPerDay {
		return low, high, false
	}
	return stats.IntValue(days*microsPerDay + int64(nanos/1000)), stats.IntValue(days*microsPerDay + int64((nanos+999)/1000)), true
}

// decodeDecimal reads big-endian two's complement. It is unknown beyond 128 bits.
func decodeDecimal(plain []byte) stats.Value {
	hi := int64(int8(plain[0])) >> 7
	lo := uint64(hi)
	for _, b := range plain {
		if hi>>55 != hi>>63 {
			return stats.Value{}
		}
		hi, lo = hi<<8|int64(lo>>56), lo<<8|uint64(b)
	}
	return stats.Int128Value(hi, lo)
}

// stringBounds cuts long bounds. With isPrefix, greatest is only the start of the greatest value.
func stringBounds(least, greatest []byte, isPrefix bool) (low, high stats.Value) {
	if least != nil {
		low = stats.BytesValue(string(least[:min(len(least), maxBoundBytes)]))
	}
	if greatest == nil {
		return low, high
	}
	if !isPrefix && len(greatest) <= maxBoundBytes {
		return low, stats.BytesValue(string(greatest))
	}
	if end := lsm.PrefixEnd(greatest[:min(len(greatest), maxBoundBytes)]); end != nil {
		high = stats.BytesValue(string(end))
	}
	return low, high
}
