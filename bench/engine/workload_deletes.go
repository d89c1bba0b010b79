package main

import (
	"bytes"
	"encoding/binary"

	"github.com/stele/stele/bench/engine/store"
)

const (
	// survivorStride leaves one entry in ten.
	survivorStride = 10
	queueLength    = 1000
)

// runDeletes deletes nine entries in ten, one by one in no order, and reads what is left.
func runDeletes(r *runner) error {
	data := newDataset(shapes[0], r.count(shapes[0].entrySize())/survivorStride*survivorStride)
	survivors := data.entries / survivorStride
	err := r.timeWrites("", func(s store.Store) (int, error) {
		return 0, putBatches(s, data, data.entries, batchSize, func(i int) int { return i })
	})
	if err != nil {
		return err
	}
	err = r.timeWrites("delete", func(s store.Store) (_ int, err error) {
		key := data.newKey()
		for i := 0; i < data.entries && err == nil; i++ {
			if rank := shuffled(i, data.entries); rank%survivorStride != 0 {
				err = s.Delete(data.key(key, rank))
			}
		}
		return data.entries - survivors, err
	})
	if err != nil {
		return err
	}
	read := func(c *caller, first, count int) error {
		return expectEntries(c.store.Scan, data.key(c.key[:data.keySize], first*survivorStride), count, func(n int, key, value []byte) bool {
			return data.holds((first+n)*survivorStride, key, value)
		})
	}
	err = r.timeRows(store.Options{Reading: true},
		timedRow{"get", readers, func(c *caller) (int, error) {
			rank, want := c.pick(data.entries), []byte(nil)
			if rank%survivorStride == 0 {
				want = data.value(rank)
			}
			return 1, c.expect(data.key(c.key[:data.keySize], rank), want)
		}},
		timedRow{"seek", readers, func(c *caller) (int, error) { return 1, read(c, c.pick(survivors-seekLength), seekLength) }},
		timedRow{"scan", readers, func(c *caller) (int, error) { return survivors, read(c, 0, survivors) }})
	if err != nil {
		return err
	}
	return r.timeRows(store.Options{}, timedRow{"queue", 1, (&queue{}).turn})
}

// queue is a naive one: it seeks its head from the start, past all that it has deleted.
type queue struct{ head, tail uint64 }

const queuePrefix = "\xff\xff\xff\xff\xff\xff\xff\xff\xffqueue/"

func (q *queue) turn(c *caller) (int, error) {
	key := func(n uint64) []byte { return binary.BigEndian.AppendUint64(append(c.key[:0], queuePrefix...), n) }
	for ; q.tail < q.head+queueLength; q.tail++ {
		if err := c.store.Put(key(q.tail), filler(q.tail, 100)); err != nil {
			return 0, err
		}
	}
	err := expectEntries(c.store.Scan, []byte(queuePrefix), 1, func(_ int, _, value []byte) bool { return bytes.Equal(value, filler(q.head, 100)) })
	if err != nil {
		return 0, err
	}
	q.head++
	return 1, c.store.Delete(key(q.head - 1))
}
