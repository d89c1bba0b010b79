package lsmtest

import (
	"bytes"
	"fmt"
	"strings"
	"time"

	"github.com/stele/stele/lsm"
)

// The operations in this file reach what small, random ones seldom do. Each removes
// most of what it adds, so that the operations after it stay quick.

// crowd fills a tree with enough keys to split memtable nodes, and deletes them.
// Reading past the dead keys then makes the engine compact for the readers' sake.
func (p *Player) crowd() {
	model, t := p.anyTree()
	rows, count := p.rowsIn(model), pick(p, 150, 150, 150, 500, 500, 4000)
	rows = rows[p.IntN(len(rows)):]
	words, spread := Seeded(uint64(p.IntN(1<<16))), pick(p, 1, 1<<20)
	var sets, deletes []mutation
	for i := range count {
		key := fmt.Sprintf("%s#%07d", rows[i*len(rows)/count], i+words.IntN(spread))
		sets = append(sets, mutation{set, model.spec.Name, key, "v"})
		if oneIn(words, 100) {
			continue
		} else if spread == 1 && count == 500 {
			deletes = append(deletes, mutation{removeRange, model.spec.Name, key, key + "\x00"})
		} else {
			deletes = append(deletes, mutation{remove, model.spec.Name, key, ""})
		}
	}
	if oneIn(p, 2) {
		p.commitBatch(sets, lsm.Unsynced)
		p.readTree(p.state()[model.spec.Name], t)
		p.commitBatch(deletes, lsm.Unsynced)
	} else {
		p.commitBatch(append(sets, deletes...), lsm.Unsynced)
	}
	for range 150_000 / count {
		if _, err := collect(t.NewIter(lsm.IterOptions{Lower: []byte(rows[0] + "#"), Upper: []byte(rows[0] + "$")}), false); !p.didRead(err) {
			break
		}
	}
	p.readTree(p.state()[model.spec.Name], t)
}

// seekOften makes the engine merge a tree's runs for the readers' sake.
func (p *Player) seekOften() {
	_, t := p.anyTree()
	it, key := t.NewIter(lsm.IterOptions{}), []byte(p.anyKey())
	for range 4000 {
		it.SeekGE(key)
	}
	p.didRead(it.Close())
}

// writeHugeValue overflows the buffers of the log and of the files.
func (p *Player) writeHugeValue() {
	model, t := p.anyTree()
	key, value := p.keyIn(model), "v"+p.value()
	value = strings.Repeat(value, 600<<10/len(value))
	p.commitBatch([]mutation{{set, model.spec.Name, key, value}}, pick(p, lsm.Synced, lsm.Unsynced))
	p.readTree(p.state()[model.spec.Name], t)
	p.commitBatch([]mutation{{remove, model.spec.Name, key, ""}}, lsm.Unsynced)
}

// syncInARow makes the log go from one kind of segment to the other and back.
func (p *Player) syncInARow() {
	for i := range 70 {
		durability := lsm.Synced
		if i%69 == 0 {
			durability = lsm.Unsynced
		}
		p.commitBatch([]mutation{{set, "", p.rows[0], fmt.Sprint("v", p.next())}}, durability)
	}
}

// rollManifest makes one edit so large that the next rewrites the manifest.
func (p *Player) rollManifest() {
	added := p.tree(p.state())
	added.spec.Settings, added.expires = bytes.Repeat([]byte("s"), 200<<10), false
	name := added.spec.Name
	p.editTrees(nil, []tree{added}, func() ([]*lsm.Tree, error) { return p.db.CreateTrees(added.spec) })
	if t := p.trees[name]; t != nil {
		p.editTrees([]string{name}, nil, func() ([]*lsm.Tree, error) { return nil, p.db.DropTrees(t) })
	}
}

// outliveHistory has a compaction drop versions that the flush had to keep. Reads of
// them must then be refused, and never answered from what is left.
func (p *Player) outliveHistory() {
	names, handles := p.someTrees(func(t tree) bool { return t.spec.History > 0 })
	if names == nil {
		return
	}
	model := p.state()[names[0]]
	for range 4 {
		p.commitBatch([]mutation{p.mutation(model), {set, names[0], p.rowsIn(model)[0], p.value()}}, lsm.Unsynced)
		p.moveClock(2 * tick)
	}
	p.flush()
	p.moveClock(model.spec.History - time.Duration(p.IntN(10))*tick)
	p.didWrite(handles[0].Compact(nil, nil))
	for _, then := range p.pasts[max(0, len(p.pasts)-10):] {
		s := p.snapshotAt(then)
		if v, known := p.viewAt(s, model); known {
			p.scanView(v)
		}
		p.check(s.Close())
	}
}

// mergeOntoExpired has an idle file meet the expiry filter while a merge in memory needs its key.
func (p *Player) mergeOntoExpired() {
	names, handles := p.someTrees(func(t tree) bool { return string(t.spec.Settings) == ExpiryOn })
	if names == nil {
		return
	}
	key := p.keyIn(p.state()[names[0]])
	p.commitBatch([]mutation{{set, names[0], key, string(expiredMarker)}}, lsm.Unsynced)
	p.flush()
	p.commitBatch([]mutation{{merge, names[0], key, "+"}}, lsm.Unsynced)
	p.readTree(p.state()[names[0]], handles[0])
	p.moveClock(25 * time.Hour)
	p.waitIdle()
	p.readTree(p.state()[names[0]], handles[0])
}
