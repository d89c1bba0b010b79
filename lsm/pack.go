package lsm

import (
	"sync"
	"sync/atomic"

	"github.com/stele/stele/internal/base"
	"github.com/stele/stele/internal/manifest"
	"github.com/stele/stele/sstable"
)

// A flush of many barely written trees would spend its time on creating and
// syncing files, so their tables share files, called packs.
const (
	// Memtables below packedSize are packed, if a flush has at least minPacked of them.
	packedSize = 64 << 10
	minPacked  = 4
	// packSize bounds the space that one surviving table can hold on to.
	packSize = 1 << 20
)

// packer writes the packs of one flush, for several workers.
type packer struct {
	files *liveFiles

	mu     sync.Mutex
	packs  []*lazyFile
	size   int64            // of the last pack
	places []*manifest.Pack // in it; none once it is finished
	label  []byte
	err    error
}

func isPackable(m *treeMemtable) bool { return m.size.Load() < packedSize }

// add appends a table. Its place is complete and durable only after finish.
func (p *packer) add(id base.FileID, table []byte) (*manifest.Pack, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err != nil {
		return nil, p.err
	}
	if len(p.places) == 0 {
		p.packs, p.size = append(p.packs, new(p.files.newFile(base.PackFile))), 0
	}
	file := p.packs[len(p.packs)-1]
	p.label = sstable.Label{ID: id, Size: int64(len(table))}.Append(p.label[:0], file.id.Seed(), p.size)
	place := &manifest.Pack{ID: file.id, Offset: p.size + sstable.LabelSize}
	p.places, p.size = append(p.places, place), place.Offset+int64(len(table))
	if _, p.err = file.Write(p.label); p.err == nil {
		_, p.err = file.Write(table)
	}
	if p.size >= packSize {
		return place, p.finish()
	}
	return place, p.err
}

// finish ends the last pack. It needs p.mu held, or the workers to have stopped.
func (p *packer) finish() error {
	if len(p.places) > 0 && p.err == nil {
		_, p.err = p.packs[len(p.packs)-1].finish(p.size, nil)
	}
	for _, place := range p.places {
		place.FileSize = p.size
	}
	p.places = nil
	return p.err
}

// unlisted abandons what is unfinished, and returns the packs that no tree uses.
func (p *packer) unlisted() *rewritten {
	var unused rewritten
	for _, file := range p.packs {
		if file.abort(); file.exists && !p.files.isListed(file.id, base.PackFile) {
			unused.files = append(unused.files, file.name)
		}
	}
	return &unused
}

type packFile struct {
	storedFile
	live atomic.Int64 // bytes of the tables in the manifest
}

// deadPackShare returns t's part of the dead bytes of its pack, once they are
// nearly all of it and more than a file of t's own would waste.
func (t *tableFile) deadPackShare() int64 {
	const diskBlock = 4 << 10
	if t.pack == nil || t.files.isShared { // where what seems dead may be another server's
		return 0
	}
	live := max(t.pack.live.Load(), t.Size, 1)
	if share := (t.Pack.FileSize - live) * t.Size / live; live < t.Pack.FileSize/8 && share > diskBlock {
		return share
	}
	return 0
}
