package cache

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/stele/stele/internal/seeded"
)

func newCache(t *testing.T, size int64) *Cache {
	c := New(size)
	t.Cleanup(c.Close)
	return c
}

// content is the bytes of item id: its number, over and over.
func content(id int) []byte {
	return bytes.Repeat(binary.NativeEndian.AppendUint64(nil, uint64(id)), 64+id*37%150)
}

// readBlock fetches a block as a table does, and reports whether it was cached.
func readBlock(c *Cache, slot *Slot, id int) (data []byte, pin Pin, hit bool) {
	if data, pin = c.Get(slot, BlockLead); data != nil {
		return data, pin, true
	}
	if data = content(id); c.Wants(slot, len(data), Reader{}) {
		if space := c.Reserve(len(data)); space.Data != nil {
			copy(space.Data, data)
			space.Publish(slot)
			return space.Data, space.Pin, false
		}
	}
	return data, Pin{}, false
}

type pinned struct {
	data, want []byte
	pin        Pin
}

// use makes one random read of a block or a row. Two owners share each row's key.
func use(c *Cache, rng *rand.Rand, slots []Slot, owners [2]Owner) (pinned, error) {
	id := rng.IntN(1 + rng.IntN(len(slots)))
	switch rng.IntN(3) {
	case 0:
		data, pin, _ := readBlock(c, &slots[id], id)
		return pinned{data, content(id), pin}, nil
	case 1:
		if line, ticket := c.Peek(&slots[id], 128); line != nil {
			if word := line[3].Load(); c.Unchanged(ticket) && word != uint64(id) {
				return pinned{}, fmt.Errorf("a peek at block %d read %d", id, word)
			}
		}
		return pinned{}, nil
	}
	key, want := c.RowKey(owners[id%2], fmt.Append(nil, id/2)), content(id)[:id%300]
	row, pin, hit := c.GetRow(&key)
	if !hit {
		if c.WantsRow(&key, len(want), Reader{}) {
			c.PutRow(&key, Row{Value: want, Stamp: uint64(id), Kind: uint8(id)})
		}
		return pinned{}, nil
	} else if row.Stamp != uint64(id) || row.Kind != uint8(id) {
		return pinned{}, fmt.Errorf("row %d has stamp %d and kind %d", id, row.Stamp, row.Kind)
	}
	return pinned{row.Value, want, pin}, nil
}

func TestAnItemIsRightForAsLongAsItIsPinned(t *testing.T) {
	seeded.Run(t, 8, func(t *testing.T, rng *rand.Rand) {
		size := seeded.Pick[int64](rng, 0, 40<<10, 200<<10)
		c, slots := newCache(t, size), make([]Slot, 600)
		owners := [2]Owner{c.NewOwner(), c.NewOwner()}
		var users sync.WaitGroup
		for range seeded.Pick(rng, 1, 4) {
			rng := rand.New(rand.NewPCG(rng.Uint64(), 0))
			users.Go(func() {
				var held [3]pinned
				for range 20_000 {
					// The later places are seldom chosen, so their pins last whole turns of the ring.
					place := &held[rng.IntN(30)/29+rng.IntN(300)/299]
					if !bytes.Equal(place.data, place.want) {
						t.Errorf("got %.16x, want %.16x", place.data, place.want)
						return
					}
					place.pin.Release()
					var err error
					if *place, err = use(c, rng, slots, owners); err != nil {
						t.Error(err)
						return
					}
				}
			})
		}
		if users.Wait(); !c.IsFull() || c.Used() > max(size, 16<<10) {
			t.Errorf("%d bytes of %d are used", c.Used(), size)
		}
	})
}

func hits(c *Cache, slots []Slot) (n int) {
	for id := range slots {
		_, pin, hit := readBlock(c, &slots[id], id)
		if pin.Release(); hit {
			n++
		}
	}
	return n
}

func TestHotBlocksStayThroughScans(t *testing.T) {
	c := newCache(t, 1<<20)
	hot := make([]Slot, 300)
	if hits(c, hot); hits(c, hot) != len(hot) {
		t.Fatal("blocks that fit were not kept")
	}
	// The ring's first turn takes the oldest few before anything has aged.
	for range 50 {
		hits(c, make([]Slot, 50))
		if n := hits(c, hot); n < len(hot)*3/4 {
			t.Fatalf("%d of %d hot blocks stayed", n, len(hot))
		}
	}
	if hits(c, make([]Slot, 20_000)); hits(c, hot) != len(hot) {
		t.Error("a scan of twenty times the cache displaced hot blocks")
	}
	fresh := make([]Slot, 300)
	if hits(c, fresh); hits(c, fresh)+hits(c, fresh) != len(fresh) {
		t.Error("blocks were not admitted at their second miss")
	}
}

func TestReserveFindsNoRoomRatherThanTakeAPinnedPlace(t *testing.T) {
	c := newCache(t, 64<<10)
	var spaces []Space
	for space := c.Reserve(1000); space.Data != nil; space = c.Reserve(1000) {
		if spaces = append(spaces, space); len(spaces) > 64 {
			t.Fatal("more is reserved than the cache holds")
		}
	}
	for i := range spaces {
		spaces[i].Pin.Release()
	}
	if c.Reserve(1000).Data == nil || c.Reserve(64<<10).Data != nil {
		t.Error("a small item must fit again, and a huge one never")
	}
}
