package lsmtest

import (
	"errors"
	"slices"

	"github.com/stele/stele/lsm"
)

// maxTrees keeps each tree busy enough to be compacted.
const maxTrees = 7

// editTrees makes a call that should remove the named trees and return the added ones.
func (p *Player) editTrees(removed []string, added []tree, call func() ([]*lsm.Tree, error)) {
	for _, t := range added {
		p.tracef("adds %s", describe(t.spec))
	}
	var handles []*lsm.Tree
	if !p.change(p.state().without(removed...).with(added...), true, func() (err error) {
		handles, err = call()
		return err
	}) {
		return
	}
	for _, name := range removed {
		p.gone = append(p.gone, p.trees[name])
		delete(p.trees, name)
	}
	for i, t := range added {
		if got := handles[i].Spec(); !sameSpec(got, t.spec) {
			p.failf("the tree is %s, want %s", describe(got), describe(t.spec))
		}
		p.trees[t.spec.Name] = handles[i]
	}
}

// someTrees picks one or two of the named trees that match, if any does.
func (p *Player) someTrees(match func(tree) bool) (names []string, handles []*lsm.Tree) {
	candidates := slices.DeleteFunc(p.state().names(), func(name string) bool { return name == "" || !match(p.state()[name]) })
	for range min(len(candidates), 1+p.IntN(2)) {
		if name := pick(p, candidates...); !slices.Contains(names, name) {
			names, handles = append(names, name), append(handles, p.trees[name])
		}
	}
	p.tracef("among %q", names)
	return names, handles
}

func everyTree(tree) bool { return true }

// makeRoom drops trees if there are many.
func (p *Player) makeRoom() {
	if len(p.state()) >= maxTrees {
		p.dropTrees()
	}
}

func (p *Player) createTrees() {
	p.makeRoom()
	var added []tree
	var specs []lsm.TreeSpec
	for range 1 + p.IntN(2) {
		t := p.tree(p.state().with(added...))
		added, specs = append(added, t), append(specs, t.spec)
	}
	p.editTrees(nil, added, func() ([]*lsm.Tree, error) { return p.db.CreateTrees(specs...) })
}

func (p *Player) dropTrees() {
	if names, handles := p.someTrees(everyTree); names != nil {
		p.editTrees(names, nil, func() ([]*lsm.Tree, error) { return nil, p.db.DropTrees(handles...) })
	}
}

func (p *Player) cloneTrees() {
	p.makeRoom()
	sources, handles := p.someTrees(everyTree)
	if sources == nil {
		return
	}
	var added []tree
	var names []string
	for _, source := range sources {
		t := p.state()[source]
		t.spec.Name, t.lineage, t.cloned = p.freeName(p.state().with(added...)), []int{p.next()}, true
		added, names = append(added, t), append(names, t.spec.Name)
	}
	p.editTrees(nil, added, func() ([]*lsm.Tree, error) { return p.db.CloneTrees(handles, names) })
}

func (p *Player) configureTrees() {
	names, handles := p.someTrees(func(t tree) bool { return t.spec.Kind == RowKind })
	if names == nil {
		return
	}
	settings := p.settings()
	var changed []tree
	for _, name := range names {
		t := p.state()[name]
		t.spec.Settings, t.expires = settings, t.expires || string(settings) == ExpiryOn
		changed = append(changed, t)
	}
	p.editTrees(nil, changed, func() ([]*lsm.Tree, error) { return handles, p.db.ConfigureTrees(settings, handles...) })
}

func (p *Player) split() {
	p.makeRoom()
	names, handles := p.someTrees(func(t tree) bool { return len(p.rowsIn(t)) > 1 })
	if names == nil {
		return
	}
	parent := p.state()[names[0]]
	row := pick(p, p.rowsIn(parent)[1:]...)
	half := func(s state, lower, upper []byte) tree {
		t := parent.between(string(lower), string(upper))
		t.spec.Name, t.spec.Lower, t.spec.Upper = p.freeName(s), lower, upper
		t.lineage = append(slices.Clip(parent.lineage), p.next())
		return t
	}
	left := half(p.state(), parent.spec.Lower, []byte(row))
	right := half(p.state().with(left), []byte(row), parent.spec.Upper)
	p.editTrees(names[:1], []tree{left, right}, func() ([]*lsm.Tree, error) {
		l, r, err := handles[0].Split([]byte(row), left.spec.Name, right.spec.Name)
		return []*lsm.Tree{l, r}, err
	})
}

// measure checks what can be known of the estimates and the lookups by name.
func (p *Player) measure() {
	model, t := p.anyTree()
	start, end := p.span()
	if part, err := t.EstimateSize([]byte(start), []byte(end)); p.didRead(err) && (part < 0 || t.Size() < 0) {
		p.failf("tree %q has %d bytes, %d of them from %q to %q", t.Name(), t.Size(), part, start, end)
	}
	if key, err := t.SplitKey(); p.didRead(err) && key != nil {
		whole := model.spec.Kind != RowKind || rowLength(key) == len(key)
		if !whole || !model.contains(string(key)) || string(key) == string(model.spec.Lower) {
			p.failf("%q cannot split %s", key, describe(model.spec))
		}
	}
	if _, err := p.db.Tree(p.freeName(p.state())); !errors.Is(err, lsm.ErrNotFound) {
		p.failf("looking up a free name gave %v", err)
	}
	if found, err := p.db.Tree(model.spec.Name); model.spec.Name != "" && found != t {
		p.failf("looking up %q gave another tree, or %v", model.spec.Name, err)
	}
	p.tracef("%+v", p.db.Metrics())
}
