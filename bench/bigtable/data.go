package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strconv"

	"cloud.google.com/go/bigtable"
)

const (
	family    = "f"
	columns   = 10
	valueSize = 100
	timestamp = 1_700_000_000_000_000
	keyDigits = 10
)

var qualifiers = [columns]string{"c0", "c1", "c2", "c3", "c4", "c5", "c6", "c7", "c8", "c9"}

// noise is where values come from. They do not compress.
var noise = func() []byte {
	b := make([]byte, 1<<18+columns*valueSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}()

// keyOf sorts in the order of the rows' numbers.
func keyOf(row int) string {
	key := [3 + keyDigits]byte{'r', 'o', 'w'}
	for i := len(key) - 1; i >= 3; i, row = i-1, row/10 {
		key[i] = '0' + byte(row%10)
	}
	return string(key[:])
}

func rowOf(key []byte) (int, error) {
	return strconv.Atoi(string(bytes.TrimPrefix(key, []byte("row"))))
}

// scatter maps 0, 1, 2... to distinct rows below n, in no useful order.
func scatter(i, n int) int { return i * 2_654_435_761 % n }

func valueOf(row, column int) []byte {
	return noise[scatter(row%(1<<18), 1<<18)+column*valueSize:][:valueSize]
}

func mutationOf(row int) *bigtable.Mutation {
	mutation := bigtable.NewMutation()
	for column, qualifier := range qualifiers {
		mutation.Set(family, qualifier, timestamp, valueOf(row, column))
	}
	return mutation
}

// checkRow compares every byte of an answer.
func checkRow(got bigtable.Row, row int) error {
	cells := got[family]
	if len(got) != 1 || len(cells) != columns || got.Key() != keyOf(row) {
		return fmt.Errorf("got row %q with %d cells, want %q", got.Key(), len(cells), keyOf(row))
	}
	for column, cell := range cells {
		if cell.Column[len(family)+1:] != qualifiers[column] || cell.Timestamp != timestamp || !bytes.Equal(cell.Value, valueOf(row, column)) {
			return fmt.Errorf("row %q has a wrong cell %s", got.Key(), cell.Column)
		}
	}
	return nil
}
