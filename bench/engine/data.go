package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"
	"math/rand/v2"
)

// shape is the form of the keys and values.
type shape struct {
	name, title        string
	keySize, valueSize int
}

const (
	hashedKeySize = 16
	indexKeySize  = 72

	// An index key is one of 16 prefixes of 49 bytes, one of 1000 property values of 15, and an id of 8.
	indexPrefixes, indexPrefixSize     = 16, 49
	indexProperties, indexPropertySize = 1000, 15
	indexIDOffset                      = indexPrefixSize + indexPropertySize
)

var shapes = []shape{
	{"hashed", "16 B hashed keys, 100 B values", hashedKeySize, 100},
	{"index", "72 B index keys, 16 B values", indexKeySize, 16},
	{"large", "16 B hashed keys, 2 KB values", hashedKeySize, 2048},
}

func (s shape) entrySize() int { return s.keySize + s.valueSize }

// dataset computes the entry of each rank, its place in key order, so that any answer can be
// checked without a copy of the data. Keys come from slots: slot 2r holds rank r, and odd slots
// are the missing keys between.
type dataset struct {
	shape
	entries int

	idStride      uint64
	slotsPerGroup uint64 // index keys that differ only in their id
	prefixes      [indexPrefixes][indexPrefixSize]byte
	properties    [indexProperties][indexPropertySize]byte

	values    []byte // few enough to stay in the CPU's cache, too many to repeat within a block
	valueMask uint64
	// overwrites counts the writes to each rank after its first. It is nil until there are some.
	overwrites []uint8
}

func newDataset(s shape, entries int) *dataset {
	slots := 2 * uint64(entries)
	d := &dataset{
		shape:         s,
		entries:       entries,
		idStride:      math.MaxUint64 / slots,
		slotsPerGroup: slots/(indexPrefixes*indexProperties) + 1,
	}
	for i := range d.prefixes {
		copy(d.prefixes[i][:], fmt.Sprintf("example-project/(default)/orders/Kind%02d/property/", i))
	}
	for i := range d.properties {
		copy(d.properties[i][:], fmt.Sprintf("value-%03d-%05d", i, mix(uint64(i))%100000))
	}
	count := min(4096, 1<<(bits.Len(uint(512<<10/s.valueSize))-1))
	d.valueMask = uint64(count - 1)
	random, half := rand.NewChaCha8([32]byte{}), make([]byte, s.valueSize/2)
	for range count {
		_, _ = random.Read(half) // never fails
		d.values = append(append(d.values, half...), half...)
	}
	return d
}

func mix(x uint64) uint64 {
	hi, lo := bits.Mul64(x^0x5851f42d4c957f2d, 0x9e3779b97f4a7c15)
	hi, lo = bits.Mul64(hi^lo, 0xd6e8feb86659fd93)
	return hi ^ lo
}

// below maps a random number to [0, n).
func below(random, n uint64) uint64 {
	hi, _ := bits.Mul64(random, n)
	return hi
}

// id looks random but grows with slot.
func (d *dataset) id(slot uint64) uint64 { return slot*d.idStride + below(mix(slot), d.idStride) }

func (d *dataset) idOffset() int {
	if d.keySize == indexKeySize {
		return indexIDOffset
	}
	return 0
}

func (d *dataset) newKey() []byte { return make([]byte, d.keySize) }

func (d *dataset) key(dst []byte, rank int) []byte { return d.slotKey(dst, 2*uint64(rank)) }

func (d *dataset) missingKey(dst []byte, rank int) []byte { return d.slotKey(dst, 2*uint64(rank)+1) }

func (d *dataset) slotKey(dst []byte, slot uint64) []byte {
	id := d.id(slot)
	binary.BigEndian.PutUint64(dst[d.idOffset():], id)
	if d.keySize == hashedKeySize {
		binary.BigEndian.PutUint64(dst[8:], mix(id))
		return dst
	}
	group := slot / d.slotsPerGroup
	*(*[indexPrefixSize]byte)(dst) = d.prefixes[group/indexProperties]
	*(*[indexPropertySize]byte)(dst[indexPrefixSize:]) = d.properties[group%indexProperties]
	return dst
}

// value returns the rank's current value, which the caller must not change.
func (d *dataset) value(rank int) []byte {
	choice := mix(2 * uint64(rank))
	if d.overwrites != nil {
		choice += uint64(d.overwrites[rank])
	}
	start := int(choice&d.valueMask) * d.valueSize
	return d.values[start : start+d.valueSize]
}

// shuffled is a fixed permutation of [0, n). It scrambles the bits that n needs until the result is in range.
func shuffled(i, n int) int {
	width := uint(bits.Len(uint(n - 1)))
	mask, shift, x := uint64(1)<<width-1, width/2+1, uint64(i)
	for {
		x = (x*0x9e3779b97f4a7c15 + 1) & mask
		x = (x ^ x>>shift) * 0xd6e8feb86659fd93 & mask
		if x ^= x >> shift; x < uint64(n) {
			return int(x)
		}
	}
}

// holds reports whether key and value are the entry of that rank. Of the key it compares the length and the id.
func (d *dataset) holds(rank int, key, value []byte) bool {
	return len(key) == d.keySize &&
		binary.BigEndian.Uint64(key[d.idOffset():]) == d.id(2*uint64(rank)) &&
		bytes.Equal(value, d.value(rank))
}
