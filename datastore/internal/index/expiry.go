package index

import (
	"strings"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"

	"github.com/stele/stele/datastore/internal/codec"
)

// expiryPrefix appends what precedes the entity's key in a row of an Expiry index.
// The time leads, so that what is due in all namespaces is one range.
func expiryPrefix(dst []byte, id ID, micros int64) []byte {
	return codec.AppendInt(idPrefix(dst, id), micros)
}

// CutExpiry returns the time and the entity's key in a row of an Expiry index.
func CutExpiry(row []byte) (micros int64, entityKey []byte, ok bool) {
	_, rest, _ := codec.CutInt(row[1:])
	return codec.CutInt(rest)
}

// ExpiryOf returns the timestamp that a property holds. Unless a property has
// that very name, dots lead into embedded entities.
func ExpiryOf(properties map[string]*pb.Value, name string) (micros int64, ok bool) {
	value := properties[name]
	if outer, inner, isDotted := strings.Cut(name, "."); value == nil && isDotted {
		return ExpiryOf(properties[outer].GetEntityValue().GetProperties(), inner)
	}
	t := value.GetTimestampValue()
	return t.GetSeconds()*1e6 + int64(t.GetNanos()/1e3), t != nil
}

func (r *Rows) expiry(c *Composite) (micros int64, ok bool) {
	if !c.Expiry || r.key == nil || c.Kind != r.kind() {
		return 0, false
	}
	return ExpiryOf(r.properties, c.Properties[0].Name)
}

func (r *Rows) expiryRow(c *Composite, micros int64) *Row {
	row := r.startRow(ByComposite, c)
	row.Key = append(codec.AppendString(expiryPrefix(row.Key[:0], c.ID, micros), r.namespace()), r.path...)
	return row
}

// changedExpiry visits r's row in an Expiry index, unless other has it too.
func (r *Rows) changedExpiry(other *Rows, c *Composite, visit func(*Row)) {
	if micros, expires := r.expiry(c); expires {
		if otherMicros, otherExpires := other.expiry(c); !otherExpires || otherMicros != micros {
			visit(r.expiryRow(c, micros))
		}
	}
}
