package schema

import (
	"cmp"
	"slices"

	"github.com/stele/stele/colmeta/internal/pack"
	"github.com/stele/stele/colmeta/stats"
)

// Registry lists a table's stored columns by number.
type Registry struct {
	// Declared, unless empty, is the table's schema whatever its files hold.
	Declared []stats.Column
	stored   []stored
	clock    int
	schemas  int // of files, that have a live file
	numbers  map[string]uint32
}

type stored struct {
	stats.Column
	uses  int // by file schemas that have a live file
	since int // the clock when uses left zero, which orders the table's columns
}

// ParseRegistry reads what Append wrote, or nothing.
func ParseRegistry(data []byte) (*Registry, error) {
	g, r := &Registry{}, pack.NewReader(data)
	if len(data) == 0 {
		return g, nil
	}
	g.clock, g.schemas = int(r.Uint()), int(r.Uint())
	for range r.Count(r.Len()) {
		g.Declared = append(g.Declared, readColumn(r))
	}
	for r.More() {
		g.stored = append(g.stored, stored{readColumn(r), int(r.Uint()), int(r.Uint())})
	}
	return g, r.Err()
}

// Append appends the stored form of g.
func (g *Registry) Append(dst []byte) []byte {
	dst = AppendColumns(pack.AppendUints(dst, g.clock, g.schemas), g.Declared)
	for i := range g.stored {
		s := &g.stored[i]
		dst = pack.AppendUints(appendColumn(dst, &s.Column), s.uses, s.since)
	}
	return dst
}

// Len returns the number of stored columns.
func (g *Registry) Len() int { return len(g.stored) }

// Number returns the number of a file's column, adding it if it is new.
func (g *Registry) Number(c stats.Column) uint32 {
	if g.numbers == nil {
		g.numbers = make(map[string]uint32, len(g.stored))
		for i := range g.stored {
			g.numbers[string(appendColumn(nil, &g.stored[i].Column))] = uint32(i)
		}
	}
	c.Default = stats.Value{}
	key := string(appendColumn(nil, &c))
	number, ok := g.numbers[key]
	if !ok {
		c.Path, number = slices.Clone(c.Path), uint32(len(g.stored))
		g.stored, g.numbers[key] = append(g.stored, stored{Column: c}), number
	}
	return number
}

// Use records that a file schema of these columns gained its first live file (+1)
// or lost its last (-1).
func (g *Registry) Use(numbers []uint32, change int) error {
	g.schemas += change
	for _, number := range numbers {
		if int(number) >= len(g.stored) {
			return pack.ErrMalformed
		}
		s := &g.stored[number]
		if s.uses == 0 {
			g.clock++
			s.since = g.clock
		}
		s.uses += change
	}
	return nil
}

// Tops returns the table's top-level columns by folded name.
func (g *Registry) Tops() map[string]Top {
	var live []uint32
	for i := range g.stored {
		if g.stored[i].uses > 0 {
			live = append(live, uint32(i))
		}
	}
	slices.SortFunc(live, func(a, b uint32) int { return cmp.Compare(g.stored[a].since, g.stored[b].since) })
	var root node
	if len(g.Declared) > 0 {
		g.match(&root, live)
	} else {
		for _, number := range live {
			c := &g.stored[number].Column
			leaf := root.insert(c.Path)
			leaf.columns, leaf.sources = append(leaf.columns, c), append(leaf.sources, Source{number, c.Type})
		}
	}
	tops := make(map[string]Top, len(root.children))
	for i, child := range root.children {
		leaves := child.leaves(nil, nil, false)
		for j := range leaves {
			g.compareWithFiles(&leaves[j])
		}
		tops[Fold(child.step.Name)] = Top{Order: i, Leaves: leaves}
	}
	return tops
}

func (g *Registry) compareWithFiles(leaf *Leaf) {
	uses, widened := 0, leaf.Opaque
	for _, source := range leaf.Sources {
		uses, widened = uses+g.stored[source.Number].uses, widened || source.Type != leaf.Type
	}
	leaf.Widened, leaf.Missing = widened, leaf.Opaque || uses < g.schemas
}

// match builds the declared schema, and gives each stored column to the leaf with
// its id or, where either has none, its name.
func (g *Registry) match(root *node, live []uint32) {
	byID := map[int]*node{}
	for i := range g.Declared {
		c := &g.Declared[i]
		leaf := root.insert(c.Path)
		leaf.columns, byID[c.ID] = append(leaf.columns, c), leaf
	}
	for _, number := range live {
		c := &g.stored[number].Column
		leaf := byID[c.ID]
		named, clash := root.find(c.Path)
		switch {
		case leaf != nil && c.ID > 0:
			if leaf.renamed = leaf.renamed || named != leaf; named != nil && named != leaf {
				named.renamed = true
			}
		case clash != nil:
			clash.opaque = clash.opaque || c.Type.Kind != stats.Null
			continue
		case named == nil:
			continue
		case c.ID > 0 && named.columns[0].ID > 0:
			named.renamed = true
			continue
		default:
			leaf = named
		}
		leaf.sources = append(leaf.sources, Source{number, c.Type})
		leaf.opaque = leaf.opaque || c.Path.Repeated() != leaf.columns[0].Path.Repeated()
	}
}

// node is a place in the tree of paths.
type node struct {
	step     stats.Step
	children []*node
	byStep   map[stats.Step]*node
	columns  []*stats.Column // that end here
	sources  []Source
	opaque   bool
	renamed  bool
}

// container tells structs, lists and maps apart.
func container(step stats.Step) stats.StepKind { return min(step.Kind, stats.MapKey) }

func (n *node) insert(path stats.Path) *node {
	for _, step := range path {
		key := FoldStep(step)
		child := n.byStep[key]
		if child == nil {
			if n.byStep == nil {
				n.byStep = map[stats.Step]*node{}
			}
			child = &node{step: step}
			n.byStep[key], n.children = child, append(n.children, child)
		}
		n = child
	}
	return n
}

// find returns the node at path, if any, or the node at which the tree is nested
// in another way.
func (n *node) find(path stats.Path) (found, clash *node) {
	for _, step := range path {
		if len(n.columns) > 0 || len(n.children) > 0 && container(n.children[0].step) != container(step) {
			return nil, n
		}
		if n = n.byStep[FoldStep(step)]; n == nil {
			return nil, nil
		}
	}
	if len(n.children) > 0 {
		return nil, n
	}
	return n, nil
}

// leaves appends the table's leaves at and below n.
func (n *node) leaves(dst []Leaf, path stats.Path, opaque bool) []Leaf {
	path, opaque = append(slices.Clip(path), n.step), opaque || n.opaque
	if len(n.children) == 0 {
		leaf := Leaf{Column: *n.columns[0], Sources: n.sources, Opaque: opaque}
		leaf.Path, leaf.Renamed = path, n.renamed
		for _, c := range n.columns[1:] {
			leaf.Type, leaf.Partition = stats.Widen(leaf.Type, c.Type), leaf.Partition || c.Partition
		}
		if leaf.Type.Kind == stats.Binary && slices.ContainsFunc(n.columns, notBytes) { // only text is cast to bytes
			leaf.Type = stats.Type{Kind: stats.String}
		}
		return append(dst, leaf)
	}
	if slices.ContainsFunc(n.columns, func(c *stats.Column) bool { return c.Type.Kind != stats.Null }) ||
		slices.ContainsFunc(n.children, func(c *node) bool { return container(c.step) != container(n.children[0].step) }) {
		mixed := stats.Column{Path: path, Type: stats.Type{Name: "VARCHAR"}}
		return append(dst, Leaf{Column: mixed, Sources: n.allSources(nil), Opaque: true})
	}
	for _, child := range n.children {
		dst = child.leaves(dst, path, opaque)
	}
	return dst
}

func notBytes(c *stats.Column) bool {
	return c.Type.Kind != stats.Binary && c.Type.Kind != stats.String && c.Type.Kind != stats.Null
}

func (n *node) allSources(dst []Source) []Source {
	dst = append(dst, n.sources...)
	for _, child := range n.children {
		dst = child.allSources(dst)
	}
	return dst
}
