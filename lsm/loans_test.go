//go:build race || scribble

package lsm_test

import (
	"testing"

	"github.com/stele/stele/lsm"
)

func TestSlicesKeptPastAMoveAreOverwritten(t *testing.T) {
	s := newSimStore(t, nil)
	s.Put("", "a", "1")
	s.Put("", "b", "2")
	it := s.NewIter(lsm.IterOptions{})
	it.First()
	kept := [][]byte{it.Key(), it.Value()}
	if !it.Next() || !it.SeekGE(it.Key()) || string(it.Key())+string(it.Value()) != "b2" {
		t.Errorf("the iterator is on %q", it.Key())
	}
	kept = append(kept, it.Key(), it.Value())
	s.Must(it.Close())
	for _, b := range kept {
		if string(b) != "\xdb" {
			t.Errorf("a stale slice still reads %q", b)
		}
	}
}
