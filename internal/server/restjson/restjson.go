// Package restjson writes responses as protojson does, and those that hold
// entities several times as fast.
package restjson

import (
	"bytes"
	"cmp"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/stele/stele/datastore/transfer/text"
)

// Append appends a response, which nobody else may be reading.
func Append(dst []byte, resp proto.Message, options protojson.MarshalOptions) ([]byte, error) {
	switch m := resp.(type) {
	case *pb.LookupResponse:
		if found := m.GetFound(); len(found) > 0 {
			dst, err := text.AppendResults(append(dst, `{"found":`...), found)
			return appendRest(dst, err, m, &m.Found, options)
		}
	case *pb.QueryResultBatch:
		if results := m.GetEntityResults(); len(results) > 0 {
			dst, err := text.AppendResults(append(dst, `{"entityResults":`...), results)
			return appendRest(dst, err, m, &m.EntityResults, options)
		}
	case *pb.RunQueryResponse:
		if batch := m.GetBatch(); batch != nil {
			dst, err := Append(append(dst, `{"batch":`...), batch, options)
			return appendRest(dst, err, m, &m.Batch, options)
		}
	}
	return options.MarshalAppend(dst, resp)
}

// appendRest ends an object of which one field has been written.
func appendRest[Field any](dst []byte, failure error, m proto.Message, written *Field, options protojson.MarshalOptions) ([]byte, error) {
	var none Field
	kept := *written
	*written = none
	rest, err := options.Marshal(m)
	*written = kept
	if rest = bytes.TrimPrefix(rest, []byte("{")); len(rest) > len("}") {
		dst = append(dst, ',')
	}
	return append(dst, rest...), cmp.Or(failure, err)
}
