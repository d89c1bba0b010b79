package lsm

import (
	"cmp"
	"fmt"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/sstable"
)

// checkTree searches one tree for writes that break its requirements.
func (l *lookup) checkTree(required []requirement) error {
	t := required[0].tree
	v, present, err := t.acquire(plainHold)
	if err != nil {
		return err
	}
	defer v.release()
	for i := range required {
		r := &required[i]
		if r.since >= present {
			continue
		}
		if changed, err := l.hasChanged(v.view, r); err != nil {
			return err
		} else if changed {
			return conflictAt(t, r.Lower)
		}
		// A compaction keeps the newest version of each key and deleted range,
		// with its number, unless every reader sees it.
		if r.since < v.state.Horizon && r.since < max(t.db.snapshots.oldest(), t.attachedAt) {
			return fmt.Errorf("%w: tree %q knows of its writes from %v on", ErrTooOld, t.Name(), v.state.Horizon.Time().UTC())
		}
	}
	return nil
}

func (l *lookup) hasChanged(v *view, r *requirement) (bool, error) {
	var hash uint64
	filtered := r.isKey && v.rules.hasFilter()
	if filtered {
		hash = v.rules.hash(r.Lower)
	}
	for _, m := range v.memtables {
		if (!filtered || m.MayContain(hash)) && m.HasPointAbove(r.Span, r.since) || m.HasRangeAbove(r.Span, r.since) {
			return true, nil
		}
	}
	for _, run := range v.runs {
		if run.newest <= r.since {
			continue
		}
		for _, s := range run.within(r.Span) {
			if s.table.MaxVersion <= r.since {
				continue
			}
			reader, err := s.table.open()
			hasPoints := true
			if err == nil && filtered {
				hasPoints, err = reader.MayContain(hash)
			}
			if err != nil {
				return false, err
			}
			if changed, err := l.tableHasChanged(reader, r.Intersect(s.Span), r.since, hasPoints); changed || err != nil {
				return changed, err
			}
		}
	}
	return false, nil
}

func (l *lookup) tableHasChanged(reader *sstable.Reader, span base.Span, since Version, hasPoints bool) (changed bool, err error) {
	it := &l.lone.table
	// The oldest run keeps its deletes in the history section.
	for _, section := range [...]sstable.Section{sstable.Present, sstable.History} {
		if it.Open(reader, section); hasPoints && it.HasAbove(span, since) {
			return true, nil
		}
		err = cmp.Or(err, it.Err())
	}
	if err != nil || reader.Stats(sstable.Ranges).Keys == 0 {
		return false, err
	}
	// A bound's versions cover the keys below it. A slice always has an upper bound.
	it.Open(reader, sstable.Ranges)
	changed = it.SeekGE(span.Upper) && it.Version > since ||
		it.HasAbove(base.Span{Lower: base.Successor(span.Lower), Upper: span.Upper}, since)
	return changed, it.Err()
}
