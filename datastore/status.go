package datastore

import (
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stele/stele/internal/refuse"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/tablet/keyspace"
)

// toStatus gives any error of the layers below its status code.
func toStatus(err error) error {
	switch {
	case errors.Is(err, keyspace.ErrDropped):
		return status.Error(codes.Unavailable, "the store was reset during the call")
	case errors.Is(err, keyspace.ErrElsewhere), errors.Is(err, lsm.ErrDetached):
		return status.Error(codes.Unavailable, "the database moved to another server during the call")
	case errors.Is(err, lsm.ErrTooOld):
		return status.Error(codes.FailedPrecondition, err.Error())
	}
	return refuse.Coded(err)
}

// answer is the last step of a call.
func answer[R any](response *R, err error) (*R, error) {
	if err != nil {
		return nil, toStatus(err)
	}
	return response, nil
}
