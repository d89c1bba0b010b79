package tablet_test

import (
	"errors"
	"slices"
	"testing"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/tablet"
)

// ledger records what a call asks for, and gives one answer.
type ledger struct {
	asked  []int
	answer error
}

func (l *ledger) Reserve(size int) error {
	l.asked = append(l.asked, size)
	return l.answer
}

func (l *ledger) ReserveTest(size int) error    { return l.Reserve(size) }
func (l *ledger) ReserveRewrite(size int) error { return l.Reserve(size) }

// Release is recorded as asking for nothing.
func (l *ledger) Release() { l.asked = append(l.asked, 0) }

func (l *ledger) Spool([]byte) error                     { return errors.ErrUnsupported }
func (l *ledger) SendSpooled(*pb.ReadRowsResponse) error { return errors.ErrUnsupported }

func TestScanGivesMemoryBackAfterEachRowThatItRejects(t *testing.T) {
	const large = 300 << 10
	w := newWorld(t)
	w.createTable("")
	w.mutate("a", setCell("f", "q", 0, make([]byte, large)))
	w.mutate("b", setCell("f", "q", 0, []byte("small")))
	w.mutate("c", setCell("f", "q", 0, make([]byte, large)))
	for _, rows := range []string{"", "reversed: true", `rows {row_keys: ["a", "b", "c"]}`} {
		memory := &ledger{}
		req := parse[pb.ReadRowsRequest](t, wholeTable+`filter {value_regex_filter: "x"} `+rows)
		w.check(w.ReadRowsSpooled(w.ctx, req, memory, memory.SendSpooled))
		if !slices.Equal(memory.asked, []int{large, 0, large, 0}) {
			t.Errorf("%q asked for %v", rows, memory.asked)
		}
	}
}

func TestWritesAskBeforeLoadingLargeValues(t *testing.T) {
	const part, large = 100 << 10, 300 << 10
	w := newWorld(t)
	w.createTable("")
	for qualifier, size := range map[string]int{"a": part, "b": part, "c": part, "d": large} {
		w.mutate("r", setCell("f", qualifier, 0, make([]byte, size)))
	}
	appendTo := func(memory *ledger, qualifiers string) (*pb.ReadModifyWriteRowResponse, error) {
		req := &pb.ReadModifyWriteRowRequest{TableName: table, RowKey: []byte("r")}
		for _, q := range []byte(qualifiers) {
			req.Rules = append(req.Rules, &pb.ReadModifyWriteRule{
				FamilyName: "f", ColumnQualifier: []byte{q}, Rule: &pb.ReadModifyWriteRule_AppendValue{AppendValue: []byte("x")},
			})
		}
		return w.ReadModifyWriteRow(tablet.WithWriteMemory(w.ctx, memory), req)
	}

	full := &ledger{answer: status.Error(codes.Unavailable, "no room")}
	if _, err := appendTo(full, "ad"); status.Code(err) != codes.Unavailable {
		t.Errorf("an append gave %v", err)
	}
	test := parse[pb.CheckAndMutateRowRequest](t, wholeTable+`row_key: "r" predicate_filter {value_regex_filter: "x"} false_mutations {delete_from_row {}}`)
	if _, err := w.CheckAndMutateRow(tablet.WithWriteMemory(w.ctx, full), test); status.Code(err) != codes.Unavailable {
		t.Errorf("a predicate gave %v", err)
	}
	if _, err := appendTo(full, "a"); err != nil || !slices.Equal(full.asked, []int{part + large + 2, large}) {
		t.Errorf("a small append gave %v, after calls asked for %v", err, full.asked)
	}

	free := &ledger{}
	resp, err := appendTo(free, "abacd")
	w.check(err)
	var sizes []int
	for _, c := range flatten(resp.GetRow()) {
		sizes = append(sizes, len(c.value))
	}
	if !slices.Equal(sizes, []int{part + 3, part + 1, part + 1, large + 1}) || !slices.Equal(free.asked, []int{3*part + large + 6}) {
		t.Errorf("the values have %v bytes, and the call asked for %v", sizes, free.asked)
	}
}
