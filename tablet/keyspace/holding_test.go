package keyspace

import (
	"errors"
	"testing"

	"github.com/stele/stele/lsm"
)

func TestWriteThatRacesAMoveIsElsewhere(t *testing.T) {
	table := (&Directory{}).Partial(1)
	batch := Batch{routes: []route{{table: table, tablets: table.tablets.Load()}}}
	if err := batch.reroute(lsm.ErrDetached); !errors.Is(err, ErrElsewhere) {
		t.Errorf("got %v", err)
	}
}
