// Package mutation checks a request's changes to rows against the schema, and
// turns them into writes to the engine.
package mutation

import (
	"cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/tablet/internal/cell"
	"github.com/stele/stele/tablet/internal/rowset"
	"github.com/stele/stele/tablet/internal/schema"
	"github.com/stele/stele/tablet/keyspace"
)

const (
	// maxPerRequest bounds the mutations or rules of a request.
	maxPerRequest = 100_000
	// maxRowBytes bounds the qualifiers and values that one request writes to a row.
	maxRowBytes = 200 << 20
	// serverTime is the timestamp that asks for the server's clock.
	serverTime = -1
)

type action uint8

const (
	nothing action = iota
	set
	setNow
	aggregate
	deleteVersions
	deleteFamily
	deleteRow
)

// step is one checked mutation.
type step struct {
	action action
	at     cell.Position
	end    cell.Version // of deleteVersions
	value  []byte
}

// Row is the checked mutations of one row. It shares the request's bytes.
type Row struct {
	Key []byte
	// Aggregates says that applying the row twice would count an input twice.
	Aggregates bool
	// Bytes is about the size of the row's keys and values in a batch.
	Bytes int

	steps []step
}

// CheckCount refuses a request with too many mutations.
func CheckCount(n int) error {
	if n > maxPerRequest {
		return refuse.Invalid("%d mutations or rules are over the limit of %d in a request", n, maxPerRequest)
	}
	return nil
}

// Parser lends its rows memory that the next request uses again. The zero value is ready.
type Parser struct{ steps []step }

// maxKeptSteps bounds the memory that outlives a request.
const maxKeptSteps = 1 << 13

// Reset ends the life of the rows parsed so far.
func (p *Parser) Reset() {
	clear(p.steps)
	if p.steps = p.steps[:0]; cap(p.steps) > maxKeptSteps {
		p.steps = nil
	}
}

func (p *Parser) take(n int) []step {
	if cap(p.steps)-len(p.steps) < n {
		p.steps = make([]step, 0, max(n, min(2*cap(p.steps), maxKeptSteps)))
	}
	p.steps = p.steps[:len(p.steps)+n]
	return p.steps[len(p.steps)-n:]
}

// Parse checks every mutation of a row; there may be none.
func Parse(s *schema.Schema, key []byte, mutations []*bigtablepb.Mutation) (Row, error) {
	return new(Parser).Parse(s, key, mutations)
}

// Parse is the function Parse, for a row that lasts until Reset.
func (p *Parser) Parse(s *schema.Schema, key []byte, mutations []*bigtablepb.Mutation) (Row, error) {
	if err := rowset.CheckKey(key); err != nil {
		return Row{}, err
	}
	if err := CheckCount(len(mutations)); err != nil {
		return Row{}, err
	}
	row := Row{Key: key, steps: p.take(len(mutations))}
	payload := 0
	for i, mutation := range mutations {
		step := &row.steps[i]
		err := step.parse(s, mutation)
		if err == nil {
			err = checkSizes(step.at.Qualifier, step.value)
		}
		if err != nil {
			return Row{}, refuse.In(err, "mutation %d", i)
		}
		row.Aggregates = row.Aggregates || step.action == aggregate
		payload += len(step.at.Qualifier) + len(step.value)
	}
	if payload > maxRowBytes {
		return Row{}, refuse.Invalid("mutations of %d bytes are over the limit of %d for a row", payload, maxRowBytes)
	}
	row.Bytes = payload + len(key)*len(mutations)
	return row, nil
}

func checkSizes(qualifier, value []byte) error {
	switch {
	case len(qualifier) > cell.MaxQualifierSize:
		return refuse.Invalid("column qualifier of %d bytes is over the limit of %d", len(qualifier), cell.MaxQualifierSize)
	case len(value) > cell.MaxValueSize:
		return refuse.Invalid("value of %d bytes is over the limit of %d", len(value), cell.MaxValueSize)
	}
	return nil
}

func (st *step) parse(s *schema.Schema, mutation *bigtablepb.Mutation) (err error) {
	switch m := mutation.GetMutation().(type) {
	case *bigtablepb.Mutation_SetCell_:
		return st.parseSet(s, m.SetCell, mutation.GetTimestampOrigin())
	case *bigtablepb.Mutation_AddToCell_:
		if m.AddToCell.GetInput().GetKind() == nil {
			return refuse.Invalid("AddToCell needs an input")
		}
		return st.parseAggregate(s, m.AddToCell)
	case *bigtablepb.Mutation_MergeToCell_:
		return st.parseAggregate(s, m.MergeToCell)
	case *bigtablepb.Mutation_DeleteFromColumn_:
		return st.parseDelete(s, m.DeleteFromColumn)
	case *bigtablepb.Mutation_DeleteFromFamily_:
		st.action = deleteFamily
		st.at.Family, err = s.Lookup(m.DeleteFromFamily.GetFamilyName())
		return err
	case *bigtablepb.Mutation_DeleteFromRow_:
		st.action = deleteRow
		return nil
	}
	return refuse.Invalid("it is empty or of an unknown kind")
}

func plainFamily(s *schema.Schema, name string) (cell.FamilyID, error) {
	id, err := s.Lookup(name)
	if id.Aggregator() != cell.Plain {
		return 0, refuse.Invalid("column family %q is an aggregate, which only AddToCell and MergeToCell write", name)
	}
	return id, err
}

func checkTimestamp(s *schema.Schema, micros int64) error {
	switch {
	case micros < 0:
		return refuse.Invalid("timestamp %d is negative", micros)
	case s.Round(micros) != micros:
		return refuse.Invalid("timestamp %d is not a multiple of 1000, as the table's granularity of milliseconds requires", micros)
	}
	return nil
}

func (st *step) parseSet(s *schema.Schema, m *bigtablepb.Mutation_SetCell, origin bigtablepb.Mutation_TimestampOrigin) (err error) {
	if st.at.Family, err = plainFamily(s, m.GetFamilyName()); err != nil {
		return err
	}
	st.at.Qualifier, st.value = m.GetColumnQualifier(), m.GetValue()
	micros := m.GetTimestampMicros()
	if micros == serverTime {
		st.action = setNow
		return nil
	}
	if origin == bigtablepb.Mutation_CLIENT_AUTO_GENERATED && micros > 0 {
		micros = s.Round(micros)
	}
	st.action, st.at.Version = set, cell.VersionOf(micros)
	return checkTimestamp(s, micros)
}

// aggregation is AddToCell or MergeToCell, which agree where the state is an int64.
type aggregation interface {
	GetFamilyName() string
	GetColumnQualifier() *bigtablepb.Value
	GetTimestamp() *bigtablepb.Value
	GetInput() *bigtablepb.Value
}

func (st *step) parseAggregate(s *schema.Schema, m aggregation) (err error) {
	if st.at.Family, err = s.Lookup(m.GetFamilyName()); err != nil {
		return err
	}
	qualifier, isRawValue := m.GetColumnQualifier().GetKind().(*bigtablepb.Value_RawValue)
	timestamp, isRawTime := m.GetTimestamp().GetKind().(*bigtablepb.Value_RawTimestampMicros)
	switch {
	case st.at.Family.Aggregator() == cell.Plain:
		return refuse.Invalid("column family %q is not an aggregate", m.GetFamilyName())
	case !isRawValue:
		return refuse.Invalid("the column qualifier must be a raw_value")
	case !isRawTime:
		return refuse.Invalid("the timestamp must be a raw_timestamp_micros")
	}
	st.action, st.at.Qualifier, st.at.Version = aggregate, qualifier.RawValue, cell.VersionOf(timestamp.RawTimestampMicros)
	switch input := m.GetInput().GetKind().(type) {
	case nil:
		st.action = nothing
	case *bigtablepb.Value_IntValue:
		st.value = cell.AppendInt64(nil, input.IntValue)
	case *bigtablepb.Value_RawValue:
		st.value = input.RawValue
	case *bigtablepb.Value_BytesValue:
		st.value = input.BytesValue
	}
	if st.action == aggregate && len(st.value) != cell.Int64Size {
		return refuse.Invalid("the input must be an int_value, or the 8 big-endian bytes of one")
	}
	return checkTimestamp(s, timestamp.RawTimestampMicros)
}

func (st *step) parseDelete(s *schema.Schema, m *bigtablepb.Mutation_DeleteFromColumn) (err error) {
	if st.at.Family, err = s.Lookup(m.GetFamilyName()); err != nil {
		return err
	}
	start, end := m.GetTimeRange().GetStartTimestampMicros(), m.GetTimeRange().GetEndTimestampMicros()
	for _, bound := range [...]int64{start, end} {
		if err := checkTimestamp(s, bound); err != nil {
			return err
		}
	}
	if end != 0 && start >= end {
		return refuse.Invalid("time range [%d, %d) must start before its end", start, end)
	}
	st.action, st.at.Qualifier = deleteVersions, m.GetColumnQualifier()
	st.at.Version, st.end = cell.Versions(start, end)
	return nil
}

// Writer adds rows to a batch, reusing its buffers.
type Writer struct {
	Table *keyspace.Table
	// Now is the timestamp of cells that ask for the server's, in the table's granularity.
	Now int64

	key, end []byte
}

// Write adds the row's mutations in order.
func (w *Writer) Write(b *keyspace.Batch, row *Row) {
	w.key = cell.AppendRow(w.key[:0], row.Key)
	prefixLen := len(w.key)
	for i := range row.steps {
		st, prefix := &row.steps[i], w.key[:prefixLen]
		at := st.at
		switch st.action {
		case setNow:
			at.Version = cell.VersionOf(w.Now)
			fallthrough
		case set:
			w.key = cell.AppendPosition(prefix, at)
			b.Set(w.Table, w.key, st.value)
		case aggregate:
			w.key = cell.AppendPosition(prefix, at)
			b.Merge(w.Table, w.key, st.value)
		case deleteVersions:
			w.key = cell.AppendPosition(prefix, at)
			at.Version = st.end
			w.end = cell.AppendPosition(append(w.end[:0], prefix...), at)
			b.DeleteRange(w.Table, w.key, w.end)
		case deleteFamily:
			w.end = cell.AppendFamily(append(w.end[:0], prefix...), at.Family+1)
			w.key = cell.AppendFamily(prefix, at.Family)
			b.DeleteRange(w.Table, w.key, w.end)
		case deleteRow:
			// The row's tokens stay, so that a replay is still recognised.
			w.end = cell.AppendRowEnd(w.end[:0], prefix)
			w.key = cell.AppendFamily(prefix, cell.FirstFamily)
			b.DeleteRange(w.Table, w.key, w.end)
		}
	}
}
