package lsmtest

import (
	"context"
	"errors"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/lsm"
)

// change makes a call that should lead to next, and reports whether it did.
func (p *Player) change(next state, durable bool, call func() error) bool {
	p.timeline.attempt(moment{p.next(), next})
	if !p.didWrite(call()) {
		return false
	}
	p.timeline.acknowledge()
	if durable {
		p.timeline.settle()
	}
	return true
}

// barrier takes the result of a call that makes every earlier commit durable.
func (p *Player) barrier(err error) bool {
	done := p.didWrite(err)
	if done {
		p.timeline.settle()
	}
	return done
}

// lend hands m's bytes to use and then spoils them, as a caller that reuses its buffers does.
func lend(m mutation, use func(key, value []byte)) {
	key, value := []byte(m.key), []byte(m.value)
	use(key, value)
	clear(key)
	clear(value)
}

func (p *Player) newBatch(mutations []mutation) *lsm.Batch {
	b := p.db.NewBatch()
	for _, m := range mutations {
		p.tracef("%v", m)
		lend(m, func(key, value []byte) {
			switch t := p.trees[m.tree]; m.verb {
			case set:
				b.SetIn(t, key, value)
			case merge:
				b.MergeIn(t, key, value)
			case remove:
				b.DeleteIn(t, key)
			case removeRange:
				b.DeleteRangeIn(t, key, value)
			}
		})
	}
	return b
}

func (p *Player) commit() {
	p.commitBatch(p.batch(p.state()), pick(p, lsm.DurabilityDefault, lsm.Unsynced, lsm.Unsynced, lsm.Synced))
}

func (p *Player) commitBatch(mutations []mutation, durability lsm.Durability) {
	before := p.state()
	synced := durability == lsm.Synced || durability == lsm.DurabilityDefault && !p.options.NoSync
	var version lsm.Version
	committed := p.change(before.apply(mutations), synced, func() (err error) {
		version, err = p.newBatch(mutations).CommitWith(context.Background(), durability)
		return err
	})
	p.tracef("version %d, synced %t", version, synced)
	if !committed {
		return
	}
	if n := len(p.pasts); n > 0 && version <= p.pasts[n-1].version {
		p.failf("version %d follows version %d", version, p.pasts[n-1].version)
	}
	present := *p.timeline.present()
	p.pasts = append(p.pasts, past{version - 1, moment{present.serial, before}}, past{version, present})
}

func (p *Player) writeOne() {
	model, t := p.anyTree()
	mutations := []mutation{p.mutation(model)}
	p.tracef("%v", mutations[0])
	p.change(p.state().apply(mutations), !p.options.NoSync, func() (err error) {
		lend(mutations[0], func(key, value []byte) {
			switch mutations[0].verb {
			case set:
				err = t.Set(key, value)
			case merge:
				err = t.Merge(key, value)
			case remove:
				err = t.Delete(key)
			case removeRange:
				err = t.DeleteRange(key, value)
			}
		})
		return err
	})
}

func (p *Player) sync() {
	p.tracef("")
	if oneIn(p, 4) {
		_, err := p.db.NewBatch().CommitWith(context.Background(), lsm.Synced)
		p.barrier(err)
	} else {
		p.barrier(p.db.Sync())
	}
}

func (p *Player) flush() {
	p.tracef("")
	p.barrier(p.db.Flush())
}

func (p *Player) waitIdle() {
	p.tracef("")
	idle := p.didWrite(p.db.WaitIdle(context.Background()))
	if idle && p.disk != nil && !p.config.Background && !p.disk.Stopped() && p.disk.Fired() == 0 && !p.full && len(p.iterators) == 0 {
		p.checkNoStrayFiles()
	}
}

// checkNoStrayFiles requires the space of dead tables and large values to be back.
func (p *Player) checkNoStrayFiles() {
	disk := p.disk.Clone()
	stored, err := manifest.Load(disk, p.dir())
	p.check(err)
	names, err := disk.List(p.dir())
	p.check(err)
	needed := stored.Files()
	for _, name := range names {
		if _, fileType, ok := base.ParseFileName(name); ok && fileType != base.LogFile && needed[name] == 0 {
			p.failf("nothing needs %s, but it is still there", name)
		}
	}
}

func (p *Player) compact() {
	model, t := p.anyTree()
	var start, end string
	if oneIn(p, 2) {
		start, end = p.span()
	}
	p.tracef("%q from %s to %s", model.spec.Name, brief(start), brief(end))
	if !p.didWrite(t.Compact([]byte(start), []byte(end))) {
		return
	}
	if string(model.spec.Settings) != ExpiryOn || model.spec.History > 0 || len(p.snapshots)+len(p.iterators) > 0 {
		return
	}
	got, ok := p.readTree(model, t)
	for _, e := range got.between(start, end).entries {
		if ok && isExpired(e.values[0]) {
			p.failf("key %s has expired but outlived a compaction", brief(e.key))
		}
	}
}

// misuse makes a call that must be refused, leaving everything as it was.
func (p *Player) misuse() {
	model, t := p.anyTree()
	key := []byte(p.keyIn(model))
	inBatch := func(add func(*lsm.Batch)) error {
		b := p.newBatch(p.batch(p.state()))
		add(b)
		return b.Commit()
	}
	want := lsm.ErrInvalid
	var err error
	switch choice := p.IntN(6); {
	case choice == 0 && len(model.spec.Upper) > 0:
		err = inBatch(func(b *lsm.Batch) { b.SetIn(t, model.spec.Upper, key) })
	case choice == 1 && model.spec.Kind == "":
		err = inBatch(func(b *lsm.Batch) { b.MergeIn(t, key, key) })
	case choice == 2 && len(p.gone) > 0:
		want, err = lsm.ErrTreeGone, inBatch(func(b *lsm.Batch) { b.DeleteRangeIn(pick(p, p.gone...), nil, []byte("\xff\xff\xff\xff\xff")) })
	case choice == 3 && len(p.gone) > 0:
		want, err = lsm.ErrTreeGone, pick(p, p.gone...).NewIter(lsm.IterOptions{}).Close()
	case choice == 4 && model.spec.Name != "":
		want = lsm.ErrExists
		_, err = p.db.CreateTrees(p.tree(p.state()).spec, model.spec)
	default:
		err = inBatch(func(b *lsm.Batch) { b.DeleteRangeIn(t, []byte("b"), []byte("a")) })
	}
	p.tracef("refused: %v", err)
	if !errors.Is(err, want) && p.didWrite(err) {
		p.failf("the call succeeded, want %v", want)
	}
}
