package lsmtest

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/stele/stele/lsm"
)

// state is the model of a whole DB: its trees by name, the default one under "".
// Nothing in it ever changes, so a snapshot is just an old state.
type state map[string]tree

type tree struct {
	spec    lsm.TreeSpec
	lineage []int // the tree's id, after those of the trees that it was split from
	cloned  bool
	expires bool    // its filter is on, or once was
	entries []entry // by key
}

// entry holds one value, or several where a merge may have followed an expiry.
type entry struct {
	key    string
	values []string
}

type verb uint8

const (
	set verb = iota
	merge
	remove
	removeRange
)

// mutation is one operation of a batch.
type mutation struct {
	verb       verb
	tree       string
	key, value string // for removeRange, the start and the end
}

func (m mutation) String() string {
	return fmt.Sprintf("%s %q %s %s", [...]string{"set", "merge", "delete", "delete-range"}[m.verb], m.tree, brief(m.key), brief(m.value))
}

func brief(s string) string {
	if len(s) > 40 {
		return fmt.Sprintf("%q..%q(%d)", s[:16], s[len(s)-16:], len(s))
	}
	return fmt.Sprintf("%q", s)
}

func (s state) names() []string { return slices.Sorted(maps.Keys(s)) }

func (s state) with(trees ...tree) state {
	next := maps.Clone(s)
	for _, t := range trees {
		next[t.spec.Name] = t
	}
	return next
}

func (s state) without(names ...string) state {
	next := maps.Clone(s)
	for _, name := range names {
		delete(next, name)
	}
	return next
}

func (s state) apply(batch []mutation) state {
	changed := map[string]*tree{}
	for _, m := range batch {
		if changed[m.tree] == nil {
			changed[m.tree] = new(s[m.tree])
			changed[m.tree].entries = slices.Clone(s[m.tree].entries)
		}
		changed[m.tree].apply(m)
	}
	next := maps.Clone(s)
	for name, t := range changed {
		next[name] = *t
	}
	return next
}

// earlier returns t as it was in s, an older state. It fails for a clone made since.
func (s state) earlier(t tree) (tree, bool) {
	for _, old := range s {
		if slices.Contains(t.lineage, old.id()) {
			t.entries = old.between(string(t.spec.Lower), string(t.spec.Upper)).entries
			return t, true
		}
	}
	t.entries = nil
	return t, !t.cloned
}

func (t tree) id() int { return t.lineage[len(t.lineage)-1] }

func (t tree) contains(key string) bool {
	return key >= string(t.spec.Lower) && (len(t.spec.Upper) == 0 || key < string(t.spec.Upper))
}

// search returns the index of the first entry at or after key.
func (t tree) search(key string) (index int, found bool) {
	return slices.BinarySearchFunc(t.entries, key, func(e entry, key string) int { return strings.Compare(e.key, key) })
}

// between keeps the entries in [lower, upper); an empty upper is no bound.
func (t tree) between(lower, upper string) tree {
	if upper != "" {
		end, _ := t.search(upper)
		t.entries = t.entries[:end]
	}
	start, _ := t.search(lower)
	t.entries = t.entries[start:]
	return t
}

func (t tree) withPrefix(prefix string) tree {
	t.entries = slices.DeleteFunc(slices.Clone(t.entries), func(e entry) bool { return !strings.HasPrefix(e.key, prefix) })
	return t
}

// apply changes t.entries in place, so no state may have them yet.
func (t *tree) apply(m mutation) {
	start, found := t.search(m.key)
	end := start
	if found {
		end++
	}
	var added []entry
	switch m.verb {
	case set:
		added = []entry{{m.key, []string{m.value}}}
	case merge:
		var values []string
		for _, old := range t.entries[start:end] {
			for _, value := range old.values {
				values = append(values, value+m.value)
			}
		}
		if !found || t.mayLack(t.entries[start]) {
			values = append(values, m.value)
		}
		added = []entry{{m.key, values}}
	case removeRange:
		end, _ = t.search(m.value)
	}
	t.entries = slices.Replace(t.entries, start, end, added...)
}

// mayLack reports whether expiry may have removed e.
func (t tree) mayLack(e entry) bool { return t.expires && slices.ContainsFunc(e.values, isExpired) }

// skipTo checks one answer of a read that expects the entries in order: key and
// value, or nothing more if found is false. It returns the entries after key.
func (t tree) skipTo(expected []entry, found bool, key, value string) ([]entry, error) {
	for i, e := range expected {
		switch {
		case found && e.key == key && slices.Contains(e.values, value):
			return expected[i+1:], nil
		case found && e.key == key:
			return nil, fmt.Errorf("key %s holds %s, want %s", brief(key), brief(value), brief(e.values[0]))
		case t.mayLack(e):
		case found:
			return nil, fmt.Errorf("got key %s = %s, want key %s", brief(key), brief(value), brief(e.key))
		default:
			return nil, fmt.Errorf("key %s = %s is missing", brief(e.key), brief(e.values[0]))
		}
	}
	if found {
		return nil, fmt.Errorf("got key %s = %s, want none", brief(key), brief(value))
	}
	return nil, nil
}

// admits checks got, all that was read from a tree.
func (t tree) admits(got []entry) (err error) {
	expected := t.entries
	for _, e := range got {
		if expected, err = t.skipTo(expected, true, e.key, e.values[0]); err != nil {
			return err
		}
	}
	_, err = t.skipTo(expected, false, "", "")
	return err
}

// admits checks got, all that was read from a DB.
func (s state) admits(got state) error {
	if !slices.Equal(got.names(), s.names()) {
		return fmt.Errorf("the trees are %q, want %q", got.names(), s.names())
	}
	for _, name := range s.names() {
		if !sameSpec(got[name].spec, s[name].spec) {
			return fmt.Errorf("a tree is %s, want %s", describe(got[name].spec), describe(s[name].spec))
		}
		if err := s[name].admits(got[name].entries); err != nil {
			return fmt.Errorf("tree %q: %w", name, err)
		}
	}
	return nil
}

// narrowedTo returns s with the entries of got, which it admits: what has been
// seen to expire must not come back.
func (s state) narrowedTo(got state) state {
	next := state{}
	for name, t := range s {
		t.entries = got[name].entries
		next[name] = t
	}
	return next
}

func describe(spec lsm.TreeSpec) string {
	return fmt.Sprintf("%q (kind %q, settings %s, history %v, from %s to %s)",
		spec.Name, spec.Kind, brief(string(spec.Settings)), spec.History, brief(string(spec.Lower)), brief(string(spec.Upper)))
}

func sameSpec(a, b lsm.TreeSpec) bool {
	return a.Name == b.Name && a.Kind == b.Kind && a.History == b.History &&
		bytes.Equal(a.Settings, b.Settings) && bytes.Equal(a.Lower, b.Lower) && bytes.Equal(a.Upper, b.Upper)
}
