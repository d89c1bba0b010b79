package main

import (
	"encoding/binary"
	"fmt"

	"github.com/stele/stele/bench/engine/store"
)

const (
	seriesCount = 1000
	pointSize   = 48 // with its key
	// expiries is how often old points are deleted while as many arrive as are kept.
	expiries     = 4
	latestPoints = 10
	windowPoints = 100
)

// series is measurements that arrive for all series at once, and are deleted when they are old.
type series struct {
	names      [seriesCount]string
	first, end int // the times that are kept
}

func (s *series) key(dst []byte, id, time int) []byte {
	return binary.BigEndian.AppendUint64(append(dst[:0], s.names[id]...), uint64(time))
}

func reading(id, time int) uint64 { return mix(uint64(id)<<32|uint64(time)) >> 40 }

func (s *series) holds(id, time int, key, value []byte) bool {
	name := s.names[id]
	return len(key) == len(name)+8 && string(key[:len(name)]) == name && binary.BigEndian.Uint64(key[len(name):]) == uint64(time) &&
		len(value) == 8 && binary.BigEndian.Uint64(value) == reading(id, time)
}

// ingest writes twice the points that it keeps.
func (s *series) ingest(to store.Store, kept int) (int, error) {
	b := batcher{store: to}
	var key, end, value []byte
	for s.end < 2*kept {
		for i := range seriesCount {
			id := shuffled(i, seriesCount)
			key, value = s.key(key, id, s.end), binary.BigEndian.AppendUint64(value[:0], reading(id, s.end))
			b.put(key, value)
		}
		if s.end++; s.end <= kept || s.end%(kept/expiries) != 0 {
			continue
		}
		for id := range seriesCount {
			key, end = s.key(key, id, s.first), s.key(end, id, s.end-kept)
			if err := to.DeleteRange(key, end); err != nil {
				return 0, err
			}
		}
		s.first = s.end - kept
	}
	return b.flush()
}

// window reads the oldest points of a series, and so passes the expired ones.
func (s *series) window(c *caller) (int, error) {
	id := c.pick(seriesCount)
	return 1, expectEntries(c.store.Scan, s.key(c.key, id, 0), min(windowPoints, s.end-s.first), func(n int, key, value []byte) bool {
		return s.holds(id, s.first+n, key, value)
	})
}

func (s *series) latest(c *caller) (int, error) {
	id := c.pick(seriesCount)
	return 1, expectEntries(c.store.ScanBack, s.key(c.key, id, s.end), min(latestPoints, s.end-s.first), func(n int, key, value []byte) bool {
		return s.holds(id, s.end-1-n, key, value)
	})
}

// reverse reads a tenth of the series backwards.
func (s *series) reverse(c *caller) (int, error) {
	const share = seriesCount / 10
	id, time, count := share-1+c.pick(seriesCount-share), s.end, share*(s.end-s.first)
	return count, expectEntries(c.store.ScanBack, s.key(c.key, id, s.end), count, func(_ int, key, value []byte) bool {
		if time--; time < s.first {
			id, time = id-1, s.end-1
		}
		return s.holds(id, time, key, value)
	})
}

func runSeries(r *runner) error {
	s := &series{}
	for id := range s.names {
		s.names[id] = fmt.Sprintf("region-%d/host-%03d/%s/", id/250, id/5, [5]string{"cpu.seconds", "disk.writes", "memory.used", "net.packets", "requests.ok"}[id%5])
	}
	kept := max(1, r.count(2*pointSize*seriesCount*expiries)) * expiries
	if err := r.timeWrites("ingest", func(to store.Store) (int, error) { return s.ingest(to, kept) }); err != nil {
		return err
	}
	return r.timeRows(store.Options{Reading: true}, timedRow{"window", readers, s.window}, timedRow{"latest", readers, s.latest}, timedRow{"reverse", readers, s.reverse})
}
