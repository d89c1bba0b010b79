package schema

import (
	"github.com/cespare/xxhash/v2"

	"github.com/stele/stele/colmeta/internal/pack"
	"github.com/stele/stele/colmeta/stats"
)

func appendType(dst []byte, t *stats.Type) []byte {
	dst = pack.AppendUints(dst, int(t.Kind), t.Bits, t.Precision, t.Scale, int(t.Unit), int(pack.Flags(t.UTC)))
	return pack.AppendBytes(dst, t.Name)
}

func readType(r *pack.Reader) stats.Type {
	return stats.Type{
		Kind: stats.Kind(r.Uint()), Bits: int(r.Uint()), Precision: int(r.Uint()), Scale: int(r.Uint()),
		Unit: stats.Unit(r.Uint()), UTC: r.Uint() != 0, Name: r.Text(),
	}
}

func appendColumn(dst []byte, c *stats.Column) []byte {
	dst = pack.AppendUints(dst, len(c.Path))
	for _, step := range c.Path {
		dst = pack.AppendBytes(append(dst, byte(step.Kind)), step.Name)
	}
	return c.Default.Append(pack.AppendUints(appendType(dst, &c.Type), int(pack.Flags(c.Partition)), max(c.ID, 0)))
}

func readColumn(r *pack.Reader) stats.Column {
	path := make(stats.Path, r.Count(maxDepth))
	for i := range path {
		path[i] = stats.Step{Kind: stats.StepKind(r.Uint()), Name: r.Text()}
	}
	if len(path) == 0 {
		r.Fail()
	}
	return stats.Column{Path: path, Type: readType(r), Partition: r.Uint() != 0, ID: int(r.Uint()), Default: r.Value()}
}

// AppendColumns appends a form of columns that is equal for equal schemas.
func AppendColumns(dst []byte, columns []stats.Column) []byte {
	dst = pack.AppendUints(dst, len(columns))
	for i := range columns {
		dst = appendColumn(dst, &columns[i])
	}
	return dst
}

// Append appends the stored form of t.
func (t Top) Append(dst []byte) []byte {
	dst = pack.AppendUints(dst, t.Order)
	for i := range t.Leaves {
		dst = t.Leaves[i].append(dst)
	}
	return dst
}

func (l *Leaf) append(dst []byte) []byte {
	dst = pack.AppendUints(appendColumn(dst, &l.Column), int(pack.Flags(l.Opaque, l.Widened, l.Missing, l.Renamed)), len(l.Sources))
	for _, s := range l.Sources {
		dst = appendType(pack.AppendUints(dst, s.Number), &s.Type)
	}
	return dst
}

// ParseTop reads what Top.Append wrote.
func ParseTop(data []byte) (Top, error) {
	r := pack.NewReader(data)
	top := Top{Order: int(r.Uint())}
	for r.More() {
		rest := data[len(data)-r.Len():]
		leaf := Leaf{Column: readColumn(r)}
		r.Flags(&leaf.Opaque, &leaf.Widened, &leaf.Missing, &leaf.Renamed)
		for range r.Count(r.Len()) {
			leaf.Sources = append(leaf.Sources, Source{uint32(r.Uint()), readType(r)})
		}
		leaf.Fingerprint = xxhash.Sum64(rest[:len(rest)-r.Len()])
		top.Leaves = append(top.Leaves, leaf)
	}
	return top, r.Err()
}
