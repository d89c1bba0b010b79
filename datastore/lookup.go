package datastore

import (
	"context"
	"slices"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stele/stele/datastore/internal/codec"
	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/datastore/stats"
	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/internal/trace"
)

const (
	maxLookupKeys = 1000
	// maxLookupSize stays under the 4 MiB that gRPC clients accept, with room for the framing of each result.
	maxLookupSize = 4<<20 - 64<<10
)

// Lookup reads entities by key, all at one version. Keys that do not fit the response are deferred.
func (s *Store) Lookup(ctx context.Context, req *pb.LookupRequest) (*pb.LookupResponse, error) {
	return s.lookup(ctx, req, nil)
}

func (s *Store) lookup(ctx context.Context, req *pb.LookupRequest, into *destination) (*pb.LookupResponse, error) {
	name, err := databaseOf(ctx, req)
	if err != nil {
		return nil, toStatus(err)
	}
	if len(req.Keys) > maxLookupKeys {
		return nil, refuse.Invalid("a lookup takes at most %d keys, and this has %d", maxLookupKeys, len(req.Keys))
	}
	mask, err := entity.ParseMask(req.PropertyMask)
	if err != nil {
		return nil, err
	}
	// Every key comes back, in one list or another.
	room := maxLookupSize
	for _, key := range req.Keys {
		if err := name.CheckKey(key, entity.MayBeReserved); err != nil {
			return nil, err
		}
		room -= entity.KeyBound(key) + len(name.Project) + len(name.ID)
	}
	keys, earlier := cutFromKeys(req.Keys)
	if err := into.checkKeys(keys); err != nil {
		return nil, err
	}
	opts, earlier := s.continued(earlier, req.ReadOptions)
	var response *pb.LookupResponse
	begun, err := s.read(ctx, name, opts, func(v *view) (err error) {
		v.into = into.rewound()
		response, err = v.lookup(keys, mask, room)
		return err
	})
	if err != nil {
		return nil, err
	}
	response.Transaction = begun
	earlier.or(begun).addToLookup(name, response)
	return response, nil
}

func (v *view) lookup(keys []*pb.Key, mask *entity.Mask, room int) (*pb.LookupResponse, error) {
	defer trace.Begin(v.ctx, trace.Read).End()
	var all struct {
		response pb.LookupResponse
		found    [1]*pb.EntityResult
		readTime timestamppb.Timestamp
	}
	response := &all.response
	all.readTime.Seconds, all.readTime.Nanos = entity.Version(v.snapshotVersion()).Split()
	response.ReadTime, response.Found = &all.readTime, slices.Grow(all.found[:0], len(keys))
	for i := 0; len(keys) > 1 && i < len(keys); i++ {
		v.key = codec.AppendKey(v.key[:0], keys[i])
		if !stats.IsKind(kindOf(keys[i])) {
			v.rows.expect(v.key)
		}
	}
	for i, key := range keys {
		v.key, v.keys.kind = codec.AppendKey(v.key[:0], key), kindOf(key)
		defers := len(response.Deferred) > 0
		if defers {
			v.readEntity(v.key) // so that a transaction locks all the keys at once
		} else if result, size, err := v.lookupResult(key, v.key, mask); err != nil {
			// A transaction that stopped for room locks the rest before it goes on.
			for _, unread := range keys[i+1:] {
				v.readEntity(codec.AppendKey(v.key[:0], unread))
			}
			return nil, err
		} else if result != nil {
			if room -= size; room >= 0 || len(response.Found) == 0 {
				response.Found = append(response.Found, result)
				continue
			}
			defers = true
		}
		full, err := v.keys.decode(v.d, v.key)
		switch {
		case err != nil:
			return nil, err
		case defers:
			response.Deferred = append(response.Deferred, full)
		default:
			response.Missing = append(response.Missing, &pb.EntityResult{Entity: &pb.Entity{Key: full}, Version: v.snapshotVersion()})
		}
	}
	return response, nil
}
