package expr

import (
	"encoding/hex"
	"errors"
	"strconv"
	"strings"

	"github.com/stele/stele/colmeta/internal/prune/span"
	"github.com/stele/stele/colmeta/internal/sql"
	"github.com/stele/stele/colmeta/stats"
)

// typeNamed returns the type with one of DuckDB's names. Any other is unknown.
func typeNamed(name string, numbers []*sql.Expr) stats.Type {
	integer := func(bits int) stats.Type {
		if name[0] == 'u' {
			return stats.Type{Kind: stats.Uint, Bits: bits}
		}
		return stats.Type{Kind: stats.Int, Bits: bits}
	}
	given := []int{18, 3}
	for i, n := range numbers[:min(len(numbers), 2)] {
		given[1] = 0
		given[i], _ = strconv.Atoi(n.Text)
	}
	switch name {
	case "boolean", "bool", "logical":
		return boolType
	case "tinyint", "int1", "utinyint", "uint8":
		return integer(8)
	case "smallint", "int2", "int16", "short", "usmallint", "uint16":
		return integer(16)
	case "integer", "int", "int4", "int32", "signed", "uinteger", "uint32":
		return integer(32)
	case "bigint", "int8", "int64", "long", "ubigint", "uint64":
		return integer(64)
	case "hugeint", "int128":
		return integer(128)
	case "float", "real", "float4":
		if len(numbers) > 0 && given[0] > 24 {
			return doubleType
		}
		return stats.Type{Kind: stats.Float, Bits: 32}
	case "double", "float8":
		return doubleType
	case "decimal", "numeric", "dec":
		if t := (stats.Type{Kind: stats.Decimal, Precision: given[0], Scale: given[1]}); t.Ordered() && t.Validate() == nil {
			return t
		}
	case "varchar", "text", "string", "char", "character", "bpchar", "nvarchar":
		return textType
	case "blob", "bytea", "binary", "varbinary":
		return stats.Type{Kind: stats.Binary}
	case "uuid":
		return stats.Type{Kind: stats.UUID}
	case "date":
		return dateType
	case "time":
		return timeType
	case "timetz":
		return stats.Type{Kind: stats.Time, Unit: stats.Micros, UTC: true}
	case "timestamp", "datetime", "timestamp_us":
		if len(numbers) == 0 || given[0] == int(stats.Micros) {
			return timestampType
		}
	case "timestamp_ns":
		return stats.Type{Kind: stats.Timestamp, Unit: stats.Nanos}
	case "timestamptz":
		return instantType
	case "interval":
		return intervalType
	}
	return unknownType
}

// errTried keeps a failed TRY_CAST from working out its line and column, which takes a pass over the text.
var errTried = errors.New("the cast may fail")

func (b *Binder) explicitCast(tree *sql.Expr) *Expr {
	e, to := b.bind(tree.Args[0]), typeNamed(tree.Text, tree.Args[1:])
	if tree.Kind == sql.Cast {
		return b.cast(e, to)
	}
	before := b.err
	b.err = errTried
	result := b.cast(e, to)
	b.err = before
	if e.Type.Kind == stats.String && to.Kind != stats.String {
		// DuckDB may refuse text that is read here.
		return combined(to, result, constant(nullType, span.OnlyNull), span.Span.Union)
	}
	return result
}

// cast is an explicit cast. Unlike convert it rounds as DuckDB does, and fails on what does not fit.
func (b *Binder) cast(e *Expr, to stats.Type) *Expr {
	from := e.Type
	switch {
	case isExact(from) && isExact(to):
		return monotonic(to, e, span.Rescale(from.Scale, to.Scale, span.Nearest).Then(span.Fit(to)))
	case from.Kind == stats.Float && isExact(to):
		return fromFloat(to, e, span.FromFloat(from.Bits, to.Scale).Then(span.Fit(to)), span.OnlyNull)
	case from.Kind == stats.Float && to.Kind == stats.Float && to.Bits < from.Bits:
		return monotonic(to, e, span.Narrow)
	case isExact(from) && to.Kind == stats.Float && to.Bits < 64:
		return monotonic(to, e, span.ToSingle(from.Scale))
	case isExact(to):
		return mapped(to, b.convert(e, to), span.Fit(to))
	}
	return b.convert(e, to)
}

// convert is a cast that DuckDB adds by itself. Another engine might compare without
// it, so a number that the type cannot hold exactly keeps its own value as well.
func (b *Binder) convert(e *Expr, to stats.Type) *Expr {
	from := e.Type
	switch {
	case from.Kind == stats.Null:
		return constant(to, span.OnlyNull)
	case to == unknownType:
	case from == to:
		if e.orDate {
			return e
		}
		return retyped(to, e)
	case from.Kind == stats.String:
		return b.fromText(e, to)
	case !from.Ordered() || !to.Ordered():
	case to.Kind == stats.String:
		return toText(e)
	case isNumber(from) && to.Kind == stats.Bool:
		return compared(span.Below|span.Above, e, point(from, span.Value{}))
	case (isNumber(from) || from.Kind == stats.Bool) && isNumber(to):
		return toNumber(e, to)
	case isDated(from) && (isDated(to) || to == timeType):
		return b.fromDated(e, to)
	case from.Kind == stats.Time && to.Kind == stats.Time && from.UTC == to.UTC:
		return retyped(to, e)
	}
	return anything(to)
}

func toNumber(e *Expr, to stats.Type) *Expr {
	switch from := e.Type; {
	case from.Kind == stats.Float && to.Kind == stats.Float:
		return retyped(to, e)
	case to.Kind == stats.Float && to.Bits == 64:
		return monotonic(to, e, span.ToDouble(from.Scale))
	case to.Kind == stats.Float:
		return monotonic(to, e, span.Either(span.ToDouble(from.Scale), span.ToSingle(from.Scale)))
	case from.Scale > to.Scale:
		return monotonic(to, e, span.Rescale(from.Scale, to.Scale, span.Outward))
	}
	return scaled(to, e, span.Pow10(to.Scale-e.Type.Scale))
}

func (b *Binder) fromText(e *Expr, to stats.Type) *Expr {
	text, isConstant := e.text()
	switch {
	case to.Kind == stats.String:
		return retyped(to, e)
	case !isConstant && !to.Ordered():
		return anything(to)
	case !isConstant:
		zone := b.zone
		return pointwise(to, e, func(r span.Range) (span.Range, bool) {
			if !r.IsPoint() {
				return r, false
			}
			s, valid := span.Parse(r.Lo.S, to, zone)
			return s.Range, valid && !s.NaN
		})
	case to == intervalType:
		if interval, known, valid := span.ParseInterval(text); valid {
			return intervalOf(interval, known)
		}
	default:
		if value, valid := span.Parse(text, to, b.zone); valid {
			return constant(to, value)
		}
	}
	hint := ""
	if isDated(to) {
		hint = "; write it as YYYY-MM-DD or YYYY-MM-DD HH:MM:SS"
	}
	return b.fail("type mismatch: %s is not a valid %s%s", sql.Excerpt(sql.QuoteString(text)), to, hint)
}

// toText casts to text, in which only dates and timestamps keep their order.
func toText(e *Expr) *Expr {
	from := e.Type
	switch {
	case e.orDate:
	case from == dateType, from == timestampType:
		return monotonic(textType, e, span.Render(from == timestampType))
	case isInteger(from), from.Kind == stats.Bool, from.Kind == stats.UUID:
		return pointwise(textType, e, span.Pointwise(func(v span.Value) (span.Value, bool) {
			return span.Value{S: strings.Trim(Literal(v, from), "'")}, true
		}))
	}
	return anything(textType)
}

// Literal writes a stored value of type t as SQL.
func Literal(v span.Value, t stats.Type) string {
	switch t.Kind {
	case stats.Bool:
		return strconv.FormatBool(v != span.Value{})
	case stats.String:
		return sql.QuoteString(v.S)
	case stats.Binary:
		quoted := strconv.QuoteToASCII(v.S)
		return sql.QuoteString(quoted[1 : len(quoted)-1])
	case stats.UUID:
		if h := hex.EncodeToString([]byte(v.S)); len(h) == 32 {
			return "'" + h[:8] + "-" + h[8:12] + "-" + h[12:16] + "-" + h[16:20] + "-" + h[20:] + "'"
		}
		return Literal(v, stats.Type{Kind: stats.Binary})
	case stats.Float:
		if f := v.Float(); t.Bits < 64 && f == float64(float32(f)) {
			return strconv.FormatFloat(f, 'g', -1, 32)
		}
	case stats.Date, stats.Time, stats.Timestamp:
		return "'" + span.FormatTime(v, t) + "'"
	}
	text := v.Stored(&t).String()
	if t.Scale == 0 {
		return text
	}
	digits := strings.TrimPrefix(text, "-")
	padded := strings.Repeat("0", max(0, t.Scale+1-len(digits))) + digits
	return text[:len(text)-len(digits)] + padded[:len(padded)-t.Scale] + "." + padded[len(padded)-t.Scale:]
}

// wallClock returns a date or timestamp as the reader's clock shows it.
func (b *Binder) wallClock(e *Expr) *Expr {
	if e.Type.UTC {
		return monotonic(timestampType, e, b.zone.Local)
	}
	return e
}

func (b *Binder) fromDated(e *Expr, to stats.Type) *Expr {
	switch {
	case to.UTC && e.Type.UTC:
		return retyped(to, e)
	case to.UTC:
		return monotonic(to, e, b.zone.Instant)
	case to.Kind == stats.Time:
		return mapped(to, b.wallClock(e), span.TimeOfDay)
	case to.Kind == stats.Date:
		day := span.IntOf(span.Day)
		inward := span.Snap(day, span.Inward)
		return invertible(to, b.wallClock(e), span.Snap(day, span.Down), func(r span.Range) (span.Range, bool) {
			r, ok := inward(r)
			return span.Range{Lo: r.Lo, Hi: r.Hi.Step(span.Day - 1)}, ok
		})
	}
	return retyped(to, b.wallClock(e))
}
