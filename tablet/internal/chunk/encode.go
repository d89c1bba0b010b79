// Package chunk writes a read's cells as the chunks of ReadRows responses.
//
// It writes protobuf's wire form directly. As Go structs the chunks of small
// cells would take ten times the memory, and most of a scan's time.
package chunk

import (
	"encoding/binary"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/stele/stele/tablet/internal/cell"
	"github.com/stele/stele/tablet/internal/filter"
)

// Each tag is a field's number and wire type.
const (
	tagChunk     = 1<<3 | byte(protowire.BytesType) // in ReadRowsResponse
	tagWrapped   = 1<<3 | byte(protowire.BytesType) // in StringValue and BytesValue
	tagRowKey    = 1<<3 | byte(protowire.BytesType)
	tagFamily    = 2<<3 | byte(protowire.BytesType)
	tagQualifier = 3<<3 | byte(protowire.BytesType)
	tagTimestamp = 4<<3 | byte(protowire.VarintType)
	tagLabel     = 5<<3 | byte(protowire.BytesType)
	tagValue     = 6<<3 | byte(protowire.BytesType)
	tagValueSize = 7<<3 | byte(protowire.VarintType)
	tagCommit    = 9<<3 | byte(protowire.VarintType)
)

// commitRoom is the most that ending a row adds: the field, and a longer length.
const commitRoom = 3

// maxKept bounds the buffer that outlives a large row.
const maxKept = 1 << 20

// spoolSize is the most of a row that an Encoder with a Spool holds.
const spoolSize = 512 << 10

// Spool takes the start of a large row, in order.
type Spool interface {
	Spool(wire []byte) error
}

// Encoder gathers whole rows. The zero value is ready to use.
type Encoder struct {
	// Spool, if set, takes all but the end of a large row. The rows must then be
	// sent before another is added.
	Spool Spool

	spooled int // bytes of the last row
	err     error

	buf       []byte
	rowStart  int // of the row being written or last written
	ended     int // where the whole rows end
	lastChunk int
	cells     int64 // in that row
	tooLarge  bool
}

// Add appends a cell. It refuses one that takes the row past the limit.
func (e *Encoder) Add(r *filter.Reader, c *filter.Cell) bool {
	var rowKey []byte
	if c.NewRow {
		rowKey, e.rowStart, e.cells = r.RowKey(), len(e.buf), 0
	}
	size := fieldSize(len(rowKey)) + fieldSize(len(c.Label)) + fieldSize(len(c.Value))
	if c.NewFamily {
		size += wrapperSize(len(c.Family))
	}
	if c.NewColumn {
		size += wrapperSize(len(c.Qualifier))
	}
	if c.Micros != 0 {
		size += 1 + protowire.SizeVarint(uint64(c.Micros))
	}
	room := 1 + protowire.SizeBytes(size) + commitRoom
	held := len(e.buf) - e.rowStart
	if e.spooled+held+room > cell.MaxRowSize {
		e.tooLarge = true
		return false
	}
	value := c.Value
	if e.Spool != nil && held+room > spoolSize {
		e.spool(nil)
		if len(value) > spoolSize {
			value, room = nil, room-len(value)+2*binary.MaxVarintLen64
		}
	}
	if cap(e.buf)-len(e.buf) < room {
		// Doubling leaves less garbage behind a large row than append's growth does.
		e.buf = slices.Grow(e.buf, max(room, min(len(e.buf), e.rowStart+cell.MaxRowSize-len(e.buf))))
	}
	e.lastChunk = len(e.buf)
	e.cells++

	split := len(value) < len(c.Value)
	if split {
		size += 1 + protowire.SizeVarint(uint64(len(c.Value))) + fieldSize(len(c.Value)-1) - fieldSize(len(c.Value))
	}
	buf := appendField(appendHeader(e.buf, tagChunk, size), tagRowKey, rowKey)
	if c.NewFamily {
		buf = appendField(appendHeader(buf, tagFamily, fieldSize(len(c.Family))), tagWrapped, c.Family)
	}
	if c.NewColumn {
		buf = appendField(appendHeader(buf, tagQualifier, fieldSize(len(c.Qualifier))), tagWrapped, c.Qualifier)
	}
	if c.Micros != 0 {
		buf = binary.AppendUvarint(append(buf, tagTimestamp), uint64(c.Micros))
	}
	e.buf = appendField(appendField(buf, tagLabel, c.Label), tagValue, value)
	if split {
		e.spoolValue(c.Value)
	}
	return e.err == nil
}

// spoolValue ends a chunk with a value that it does not copy. The last byte
// follows in a chunk of its own, which stays here in case it must end the row.
func (e *Encoder) spoolValue(value []byte) {
	most, last := value[:len(value)-1], value[len(value)-1:]
	e.buf = binary.AppendUvarint(append(e.buf, tagValueSize), uint64(len(value)))
	e.buf = appendHeader(e.buf, tagValue, len(most))
	e.spool(most)
	e.lastChunk = len(e.buf)
	e.buf = appendField(appendHeader(e.buf, tagChunk, fieldSize(len(last))), tagValue, last)
}

// spool hands over what is held of the row, and then more.
func (e *Encoder) spool(more []byte) {
	for _, wire := range [...][]byte{e.buf[e.rowStart:], more} {
		if e.err == nil && len(wire) > 0 {
			e.err = e.Spool.Spool(wire)
			e.spooled += len(wire)
		}
	}
	e.buf = e.buf[:e.rowStart]
}

// Spooled reports whether the last row began in the Spool.
func (e *Encoder) Spooled() bool { return e.spooled > 0 }

// Err returns the failure of the Spool, after which the row must be dropped.
func (e *Encoder) Err() error { return e.err }

// EndRow ends a row that has cells, and returns how many. If the row was over
// the limit it is taken back, and ok is false.
func (e *Encoder) EndRow() (cells int64, ok bool) {
	if e.tooLarge {
		e.DropRow()
		return 0, false
	}
	at := e.lastChunk + 1
	size, width := binary.Uvarint(e.buf[at:])
	e.buf = append(e.buf, tagCommit, 1)
	if size += 2; protowire.SizeVarint(size) > width {
		e.buf = slices.Insert(e.buf, at, 0)
	}
	binary.PutUvarint(e.buf[at:], size)
	e.ended = len(e.buf)
	return e.cells, true
}

// DropRow takes back the cells added since the last row ended.
func (e *Encoder) DropRow() { e.buf, e.tooLarge, e.spooled = e.buf[:e.ended], false, 0 }

// Len returns the size of the rows gathered.
func (e *Encoder) Len() int { return len(e.buf) }

// Rows returns the rows gathered, and the offset of the last one.
func (e *Encoder) Rows() (wire []byte, lastRow int) { return e.buf, e.rowStart }

// Reset forgets the rows gathered.
func (e *Encoder) Reset() {
	buf := e.buf[:0]
	if cap(buf) > maxKept {
		buf = nil
	}
	*e = Encoder{Spool: e.Spool, buf: buf}
}

// fieldSize is that of a bytes field, which is left out when empty.
func fieldSize(n int) int {
	if n == 0 {
		return 0
	}
	return 1 + protowire.SizeBytes(n)
}

func wrapperSize(n int) int { return 1 + protowire.SizeBytes(fieldSize(n)) }

func appendHeader(buf []byte, tag byte, size int) []byte {
	return binary.AppendUvarint(append(buf, tag), uint64(size))
}

func appendField[T string | []byte](buf []byte, tag byte, value T) []byte {
	if len(value) == 0 {
		return buf
	}
	return append(appendHeader(buf, tag, len(value)), value...)
}
