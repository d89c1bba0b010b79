package lsm

import (
	"bytes"
	"errors"
	"sync"

	"github.com/stele/stele/sstable"
)

// lookup is the reusable state of point reads.
type lookup struct {
	resolver
	cover   cover
	lone    probe
	group   []probe
	helpers sync.WaitGroup // that read blocks for the group
}

// probe is the search for one key.
type probe struct {
	hash uint64
	// places are the tables that may hold the key, newest first, once placed is set.
	places []place
	placed bool
	// aimed says that table is open on the first place, whose filter has passed the key.
	aimed bool
	table sstable.Iter
}

type place struct {
	run   *run
	table *tableFile
}

var lookups = sync.Pool{New: func() any { return new(lookup) }}

func (t *Tree) has(key []byte, s *Snapshot) (bool, error) {
	return wasFound(t.get(nil, key, s, false))
}

func wasFound(_ []byte, err error) (bool, error) {
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

func (t *Tree) get(dst, key []byte, s *Snapshot, wantValue bool) ([]byte, error) {
	v, at, err := t.acquireAt(s, plainHold)
	if err != nil {
		return dst, err
	}
	l := lookups.Get().(*lookup)
	l.at, l.lone.hash = at, v.rules.hash(key)
	switch err = l.resolve(t, v.view, &l.lone, key, wantValue); {
	case err != nil:
	case !l.exists():
		err = ErrNotFound
	case !wantValue:
	case dst == nil:
		dst = append([]byte{}, l.value...)
	default:
		dst = append(dst, l.value...)
	}
	l.lone.close(s)
	l.close()
	lookups.Put(l)
	v.release()
	return dst, err
}

// resolve leaves key's value in the resolver, until p is closed.
func (l *lookup) resolve(t *Tree, v *view, p *probe, key []byte, wantValue bool) error {
	l.begin()
	err := l.search(v, p, key)
	if err == nil && wantValue {
		if err = l.finish(key, v.rules); err == nil {
			err = l.load()
		}
	}
	if l.steps >= minWastedSteps {
		t.noteWaste(v, l.steps, key, key)
	}
	l.steps = 0
	return err
}

func (l *lookup) exists() bool { return l.found || !l.operands.isEmpty() }

func (p *probe) close(s *Snapshot) {
	s.noteMisses(p.table.Misses)
	p.table.Misses = 0
	clear(p.places)
	p.places, p.placed, p.aimed = p.places[:0], false, false
	p.table.Close()
}

// search offers key's versions until one settles it. A range delete ends the
// search too, as it is newer than everything in the places after its own.
func (l *lookup) search(v *view, p *probe, key []byte) error {
	hash, unfiltered := p.hash, v.rules.unknown != nil
	for _, m := range v.memtables {
		if m.HasRanges() {
			if err := l.findFloor(m, nil, key); err != nil {
				return err
			}
		}
		if unfiltered || m.MayContain(hash) {
			it := m.Points()
			for ok := it.SeekGE(key) && bytes.Equal(it.Key, key); ok; ok = it.Older() {
				if l.offer(&it.Entry, nil) {
					return nil
				}
			}
		}
		if l.floor > 0 {
			return nil
		}
	}
	if !p.placed {
		p.findPlaces(v, key, false)
	}
	for _, place := range p.places {
		r, table := place.run, place.table
		reader, err := table.open()
		if err == nil && table.Ranges > 0 {
			err = l.findFloor(nil, r, key)
		}
		mayContain := (unfiltered || p.aimed) && err == nil
		if err == nil && !mayContain {
			mayContain, err = reader.MayContain(hash)
		}
		settled := false
		if mayContain {
			settled, err = l.searchSection(p, table, reader, sstable.Present, key)
			if !settled && err == nil && table.History > 0 && l.at < table.MaxVersion {
				settled, err = l.searchSection(p, table, reader, sstable.History, key)
			}
		}
		if settled || err != nil || l.floor > 0 {
			return err
		}
	}
	return nil
}

// findPlaces also starts loading their filters, and the way to a cached row of
// the oldest run, so that the cache misses overlap.
func (p *probe) findPlaces(v *view, key []byte, inGroup bool) {
	p.placed, p.table.EveryRow = true, v.rules.PointReads
	for _, r := range v.runs {
		if s, _ := r.sliceOf(key); s != nil {
			p.places = append(p.places, place{run: r, table: s.table})
			reader := s.table.reader.Load()
			if reader != nil && (len(v.runs) > 1 || inGroup) {
				reader.PrefetchFilter(p.hash)
			}
			if reader != nil && (r == v.runs[len(v.runs)-1] || v.rules.PointReads) && !inGroup && v.rules.Prefix == nil {
				reader.PrefetchRow(p.hash)
			}
		}
	}
}

func (l *lookup) findFloor(m *treeMemtable, r *run, key []byte) error {
	l.cover.reset(m, r, 0)
	err := l.cover.find(key, l.at, false)
	l.floor = l.cover.version
	l.cover.close()
	return err
}

func (l *lookup) searchSection(p *probe, table *tableFile, reader *sstable.Reader, s sstable.Section, key []byte) (settled bool, err error) {
	if !p.aimed {
		p.table.Open(reader, s)
	}
	p.aimed = false
	for ok := p.table.Find(key); ok; ok = p.table.Older() {
		if l.offer(p.table.Current(), table) {
			return true, nil
		}
	}
	return false, p.table.Err()
}
