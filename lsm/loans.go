package lsm

import "bytes"

// loans are the copies of keys and values that an iterator hands out in a
// scribbling build. The next move overwrites them, so a caller that keeps one
// fails its tests instead of working until a buffer happens to be reused.
type loans [][]byte

const scribble = 0xdb

func (l *loans) lend(b []byte) []byte {
	b = bytes.Clone(b)
	*l = append(*l, b)
	return b
}

func (l *loans) recall() {
	for _, b := range *l {
		for i := range b {
			b[i] = scribble
		}
	}
	*l = nil
}
