package pattern

import (
	"bytes"
	"regexp/syntax"
	"slices"
	"sort"
)

// These bound the work of listing stems. Past them, stems are only shorter.
const (
	maxStems     = 4096
	maxStemBytes = 256 << 10
	maxClassSize = 16
)

// Stem is how some of a pattern's matches begin.
type Stem struct {
	Bytes []byte
	Exact bool // nothing follows Bytes
}

func (s Stem) covers(field []byte) bool {
	return bytes.HasPrefix(field, s.Bytes) && (!s.Exact || len(field) == len(s.Bytes))
}

// Stems returns sorted stems that do not overlap and that cover every match,
// so that a reader can seek to them. The caller must not change them.
func (p *Pattern) Stems() []Stem { return p.stems }

func (p *Pattern) admits(field []byte) bool {
	after := sort.Search(len(p.stems), func(i int) bool { return bytes.Compare(p.stems[i].Bytes, field) > 0 })
	return after > 0 && p.stems[after-1].covers(field)
}

// stemsOf also reports whether everything that the stems cover is a match.
func stemsOf(tree *syntax.Regexp) (stems []Stem, whole bool) {
	finder := stemFinder{whole: true}
	found := finder.find(tree, true)
	slices.SortFunc(found, func(a, b Stem) int {
		if order := bytes.Compare(a.Bytes, b.Bytes); order != 0 || a.Exact == b.Exact {
			return order
		}
		if a.Exact {
			return 1
		}
		return -1
	})
	for _, stem := range found {
		if len(stems) == 0 || !stems[len(stems)-1].covers(stem.Bytes) {
			stems = append(stems, stem)
		}
	}
	return stems, finder.whole
}

type stemFinder struct{ whole bool }

func (f *stemFinder) giveUp() []Stem {
	f.whole = false
	return []Stem{{}}
}

// find returns the stems of re; last says that nothing in the pattern follows it.
func (f *stemFinder) find(re *syntax.Regexp, last bool) []Stem {
	switch re.Op {
	case syntax.OpEmptyMatch:
		return []Stem{{Exact: true}}
	case syntax.OpBeginText, syntax.OpEndText:
		f.whole = false
		return []Stem{{Exact: true}}
	case syntax.OpLiteral:
		return f.literal(re)
	case syntax.OpCharClass:
		return f.class(re.Rune)
	case syntax.OpCapture:
		return f.find(re.Sub[0], last)
	case syntax.OpQuest:
		return append(f.find(re.Sub[0], last), Stem{Exact: true})
	case syntax.OpStar:
		if last && re.Sub[0].Op == syntax.OpAnyChar {
			return []Stem{{}}
		}
	case syntax.OpAlternate:
		var stems []Stem
		for _, sub := range re.Sub {
			if stems = append(stems, f.find(sub, last)...); len(stems) > maxStems {
				return f.giveUp()
			}
		}
		return stems
	case syntax.OpConcat:
		return f.concat(re.Sub, last)
	}
	return f.giveUp()
}

func (f *stemFinder) literal(re *syntax.Regexp) []Stem {
	if re.Flags&syntax.FoldCase != 0 {
		return f.giveUp()
	}
	text := make([]byte, len(re.Rune))
	for i, r := range re.Rune {
		if r > 0xFF {
			return nil
		}
		text[i] = byte(r)
	}
	return []Stem{{Bytes: text, Exact: true}}
}

func (f *stemFinder) class(ranges []rune) []Stem {
	var stems []Stem
	for pair := range slices.Chunk(ranges, 2) {
		for r := pair[0]; r <= min(pair[1], 0xFF); r++ {
			if len(stems) == maxClassSize {
				return f.giveUp()
			}
			stems = append(stems, Stem{Bytes: []byte{byte(r)}, Exact: true})
		}
	}
	return stems
}

func (f *stemFinder) concat(parts []*syntax.Regexp, last bool) []Stem {
	var ended []Stem
	growing := []Stem{{Exact: true}}
	budget := maxStemBytes
	for i, part := range parts {
		tails := f.find(part, last && i == len(parts)-1)
		budget -= size(growing)*len(tails) + size(tails)*len(growing)
		if budget < 0 || len(ended)+len(growing)*len(tails) > maxStems {
			tails = f.giveUp()
		}
		var longer []Stem
		for _, head := range growing {
			for _, tail := range tails {
				stem := Stem{Bytes: slices.Concat(head.Bytes, tail.Bytes), Exact: tail.Exact}
				if stem.Exact {
					longer = append(longer, stem)
				} else {
					ended = append(ended, stem)
				}
			}
		}
		if growing = longer; len(growing) == 0 {
			break
		}
	}
	return append(ended, growing...)
}

func size(stems []Stem) int {
	n := len(stems)
	for _, stem := range stems {
		n += len(stem.Bytes)
	}
	return n
}
