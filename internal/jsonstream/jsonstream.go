// Package jsonstream carries Go values over a gRPC stream, each as JSON in a
// BytesValue, for Stele's own services that have no .proto file.
package jsonstream

import (
	"encoding/json"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/stele/stele/internal/refuse"
)

// Stream is either end of a call.
type Stream interface {
	SendMsg(any) error
	RecvMsg(any) error
}

// Send sends one value.
func Send[T any](call Stream, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return call.SendMsg(wrapperspb.Bytes(data))
}

// Receive returns the stream's error as it is, and refuses a message that does not fit into.
func Receive[T any](call Stream, into *T) error {
	var message wrapperspb.BytesValue
	if err := call.RecvMsg(&message); err != nil {
		return err
	}
	if err := json.Unmarshal(message.Value, into); err != nil {
		return refuse.Invalid("%v", err)
	}
	return nil
}
