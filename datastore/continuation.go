package datastore

import (
	"bytes"
	"encoding/hex"
	"slices"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/protobuf/proto"

	"github.com/stele/stele/datastore/internal/entity"
)

// When a read with new_transaction does not fit one response, Google's clients
// ask for the rest with new_transaction again. Node's then commits the last
// transaction that it was told of, Go's the first, and Python's fails. So the
// transaction's id travels in what they send back: as one more deferred key, or
// before the end cursor. The rest is read in that transaction, and names none.
const (
	continuationKind = "__transaction__"
	// These begin no cursor of package plan. The second is for an id of sharedIDSize.
	continuationTag, sharedContinuationTag = 'T', 'U'
)

// continuation is the transaction that the earlier parts of a read were in, or nil.
type continuation []byte

// continued returns the options with which to read, and the continuation if they take it up.
func (s *Store) continued(c continuation, opts *pb.ReadOptions) (*pb.ReadOptions, continuation) {
	// A cursor may be kept for a later transaction.
	if c == nil || opts.GetNewTransaction() == nil || s.transactions.wasFinished(c) {
		return opts, nil
	}
	return &pb.ReadOptions{ConsistencyType: &pb.ReadOptions_Transaction{Transaction: c}}, c
}

// or returns the transaction that a read began, unless it continued one.
func (c continuation) or(begun []byte) continuation {
	if c == nil {
		return begun
	}
	return c
}

func (c continuation) addToLookup(name entity.Database, response *pb.LookupResponse) {
	if c != nil && len(response.Deferred) > 0 {
		element := &pb.Key_PathElement{Kind: continuationKind, IdType: &pb.Key_PathElement_Name{Name: hex.EncodeToString(c)}}
		response.Deferred = append(response.Deferred, &pb.Key{PartitionId: name.Partition(""), Path: []*pb.Key_PathElement{element}})
	}
}

// cutFromKeys takes checked keys, and leaves them as they are.
func cutFromKeys(keys []*pb.Key) ([]*pb.Key, continuation) {
	for i, key := range keys {
		if key.Path[0].Kind == continuationKind {
			if id, err := hex.DecodeString(key.Path[0].GetName()); err == nil && (len(id) == transactionIDSize || len(id) == sharedIDSize) {
				return slices.Concat(keys[:i], keys[i+1:]), id
			}
		}
	}
	return keys, nil
}

func (c continuation) addToBatch(batch *pb.QueryResultBatch) {
	if c != nil && batch.MoreResults == pb.QueryResultBatch_NOT_FINISHED {
		tag := byte(continuationTag)
		if len(c) == sharedIDSize {
			tag = sharedContinuationTag
		}
		batch.EndCursor = slices.Concat([]byte{tag}, c, batch.EndCursor)
	}
}

// cutFromQuery returns a query with plain cursors, and leaves q as it is.
func cutFromQuery(q *pb.Query) (*pb.Query, continuation) {
	start, c := cutFromCursor(q.GetStartCursor())
	end, other := cutFromCursor(q.GetEndCursor())
	if c != nil || other != nil {
		q = proto.CloneOf(q)
		q.StartCursor, q.EndCursor = start, end
	}
	return q, c
}

func cutFromCursor(cursor []byte) ([]byte, continuation) {
	size := transactionIDSize
	rest, isTagged := bytes.CutPrefix(cursor, []byte{continuationTag})
	if !isTagged {
		size = sharedIDSize
		rest, isTagged = bytes.CutPrefix(cursor, []byte{sharedContinuationTag})
	}
	if isTagged && len(rest) > size {
		return rest[size:], rest[:size]
	}
	return cursor, nil
}
