package main

import (
	"io"
	"slices"
	"testing"
)

type writeCounter int

func (c *writeCounter) Write(p []byte) (int, error) {
	*c++
	return len(p), nil
}

func TestATableTakesFewWrites(t *testing.T) {
	var writes writeCounter
	command := newTool("list", "")
	command.SetOut(&writes)
	err := report(command, 0, func(out io.Writer) { writeRows(out, slices.Repeat([][]string{{"a", "b", "c"}}, 1000)) })
	if err != nil || writes == 0 || writes > 10 {
		t.Errorf("1000 short rows took %d writes, and gave %v", writes, err)
	}
}
