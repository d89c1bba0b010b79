package lsmtest

import (
	"errors"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/stele/stele/internal/vfs/simdisk"
	"github.com/stele/stele/lsm"
)

// Crash is a way for a process to end.
type Crash uint8

const (
	// Kill loses no acknowledged commit.
	Kill Crash = iota
	// PowerCut loses no acknowledged synced commit.
	PowerCut
)

func (c Crash) String() string { return [...]string{"kill", "power cut"}[c] }

// Fork recovers from a crash at this instant on a copy of the disk, checks the
// result, and returns a Player for the copy. p carries on, and may be in the middle
// of an operation unless it has background maintenance. Fork ignores config.Disk.
func (p *Player) Fork(crash Crash, seed uint64, config Config) *Player {
	g := *p.generator
	g.Choices = Seeded(seed)
	config.Label = p.config.Label + config.Label
	fork := &Player{
		generator: &g, t: p.t, config: config,
		timeline: p.timeline.clone(), pasts: slices.Clip(p.pasts), checkpoints: slices.Clip(p.checkpoints),
		now: new(atomic.Int64), latest: p.latest, played: p.played, operation: "recover", full: p.full,
	}
	fork.now.Store(p.now.Load())
	if crash == PowerCut {
		fork.timeline.losePower()
		fork.boot(p.disk.CrashImage(seed))
	} else {
		fork.boot(p.disk.Clone())
	}
	if n := len(p.checkpoints); n > 0 && p.operation == "checkpoint" {
		fork.checkCheckpoint(p.checkpoints[n-1])
	}
	fork.open()
	return fork
}

// Inject schedules a fault on the disk in use.
func (p *Player) Inject(fault simdisk.Fault) {
	p.tracef("%+v", fault)
	p.writeFault = p.writeFault || fault.Class != simdisk.Read
	p.disk.Inject(fault)
}

// FillDisk leaves only spare bytes of the disk free, until EmptyDisk.
func (p *Player) FillDisk(spare int64) {
	p.tracef("the disk fills")
	p.full = true
	p.disk.SetCapacity(p.disk.Used() + spare)
}

// EmptyDisk gives the space back, after which every call must succeed again.
func (p *Player) EmptyDisk() {
	p.tracef("space returns")
	p.full = false
	p.disk.SetCapacity(simdisk.Unlimited)
}

// runOutOfSpace leaves out background maintenance, whose pause after a failure
// goes on refusing writes for a while.
func (p *Player) runOutOfSpace() {
	if p.full || p.config.Background {
		return
	}
	p.FillDisk(int64(p.IntN(10_000)))
	p.Play(p.IntN(30))
	p.EmptyDisk()
}

func (p *Player) failSoon() {
	p.Inject(simdisk.Fault{
		Class:   pick(p, simdisk.Read, simdisk.Read, simdisk.Write, simdisk.Sync, simdisk.Other),
		N:       1 + p.IntN(30),
		Outcome: pick(p, simdisk.Lost, simdisk.HalfKept, simdisk.Kept),
	})
}

func (p *Player) cutPowerSoon() { p.disk.CutPowerAt(p.disk.Count(simdisk.Any) + 1 + p.IntN(100)) }

func (p *Player) boot(disk *simdisk.Disk) {
	p.disk, p.writeFault, p.firedBefore = disk, false, 0
	if p.config.OnBoot != nil {
		p.config.OnBoot(p)
	}
}

func (p *Player) dir() string { return filepath.Join(p.root, "/db") }

func (p *Player) randomOptions(disk *simdisk.Disk) lsm.Options {
	o := RandomOptions(p)
	o.InlineMaintenance = !p.config.Background
	o.Clock = func() time.Time { return time.Unix(0, p.now.Load()) }
	if disk != nil {
		o.FS = disk
	}
	return o
}

// open opens the DB with new options and checks all of it, until the disk lets it.
func (p *Player) open() {
	for !p.tryOpen() {
		if p.disk.Stopped() {
			p.timeline.losePower()
			p.boot(p.disk.PowerCut())
		}
	}
	serial := p.timeline.present().serial
	for len(p.pasts) > 0 && p.pasts[len(p.pasts)-1].serial > serial {
		p.pasts = slices.Clip(p.pasts[:len(p.pasts)-1])
	}
	p.trees, p.gone = treesOf(p.db), nil
}

func (p *Player) tryOpen() bool {
	p.forgetFaults()
	p.options = p.randomOptions(p.disk)
	p.tracef("opens with %+v", shownOptions(p.options))
	db, err := lsm.Open(p.dir(), p.options)
	if !p.didRead(err) {
		p.checkNoOpenFiles()
		return false
	}
	p.db = db
	got, err := readAll(db)
	if !p.didRead(err) {
		p.didWrite(db.Close())
		return false
	}
	p.check(p.timeline.recover(got))
	if !p.full && !p.troubled() {
		// What recovery has shown, it has made durable, and what it has not is gone.
		p.timeline = timeline{moments: []moment{*p.timeline.present()}}
	}
	return true
}

func shownOptions(o lsm.Options) lsm.Options {
	o.FS, o.Kinds, o.Clock, o.Logger = nil, nil, nil, nil
	return o
}

// Close closes the DB. Unless the disk fails that, every commit is then durable.
func (p *Player) Close() {
	p.closeReaders()
	p.barrier(p.db.Close())
	p.checkNoOpenFiles()
}

func (p *Player) checkNoOpenFiles() {
	if p.disk != nil && !p.disk.Stopped() && p.disk.OpenHandles() > 0 {
		p.failf("%d files were left open", p.disk.OpenHandles())
	}
}

func (p *Player) reopen() {
	p.Close()
	p.open()
}

func (p *Player) kill() { p.restartOn(p.disk.Kill(), Kill) }

func (p *Player) cutPower() { p.restartOn(p.disk.PowerCut(), PowerCut) }

func (p *Player) restartOn(next *simdisk.Disk, crash Crash) {
	p.tracef("%v", crash)
	p.closeReaders()
	p.didWrite(p.db.Close()) // frees memory; the old disk is out of reach
	if crash == PowerCut {
		p.timeline.losePower()
	}
	p.boot(next)
	p.open()
}

// readOnly returns all of the DB in dir, and checks that reading it wrote nothing.
func (p *Player) readOnly(disk *simdisk.Disk, dir string) (state, error) {
	o := p.randomOptions(disk)
	o.ReadOnly = true
	db, err := lsm.Open(dir, o)
	if err != nil {
		return nil, err
	}
	got, err := readAll(db)
	p.check(errors.Join(err, db.Close()))
	if disk != nil && disk.Count(simdisk.Write)+disk.Count(simdisk.Sync) > 0 {
		p.failf("a read-only open wrote to the disk")
	}
	return got, nil
}

// inspect reads what a kill would leave, without recovering it.
func (p *Player) inspect() {
	got, err := p.readOnly(p.disk.Clone(), p.dir())
	p.check(err)
	timeline := p.timeline.clone()
	p.check(timeline.recover(got))
}

type checkpoint struct {
	dir      string
	state    state
	complete bool
}

func (p *Player) checkpoint() {
	c := checkpoint{dir: filepath.Join(p.root, "/checkpoints", strconv.Itoa(p.next())), state: p.state()}
	p.tracef("%s", c.dir)
	earlier := slices.Clip(p.checkpoints)
	p.checkpoints = append(earlier, c)
	c.complete = p.didWrite(p.db.Checkpoint(c.dir))
	p.checkpoints = append(earlier, c)
	p.checkCheckpoint(c)
}

// checkCheckpoint requires c to be whole after a power cut, or, if it was never
// completed, to be refused.
func (p *Player) checkCheckpoint(c checkpoint) {
	var image *simdisk.Disk
	if p.disk != nil {
		image = p.disk.CrashImage(uint64(p.IntN(1 << 16)))
	}
	got, err := p.readOnly(image, c.dir)
	if err == nil {
		err = c.state.admits(got)
	} else if !c.complete {
		return
	}
	if err != nil {
		p.failf("checkpoint %s: %v", c.dir, err)
	}
}
