package datastore

import (
	"context"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"

	"github.com/stele/stele/datastore/internal/codec"
	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/datastore/internal/gql"
	"github.com/stele/stele/datastore/internal/index"
	"github.com/stele/stele/datastore/internal/plan"
	"github.com/stele/stele/datastore/internal/query"
	"github.com/stele/stele/internal/refuse"
)

// RunQuery returns the next batch of a query's results. While the batch says
// NOT_FINISHED, ask again from its end cursor with what is left of the limit.
func (s *Store) RunQuery(ctx context.Context, req *pb.RunQueryRequest) (*pb.RunQueryResponse, error) {
	return s.runQuery(ctx, req, nil)
}

func (s *Store) runQuery(ctx context.Context, req *pb.RunQueryRequest, into *destination) (*pb.RunQueryResponse, error) {
	name, namespace, err := partitionOf(ctx, req)
	if err != nil {
		return nil, toStatus(err)
	}
	response, q := new(pb.RunQueryResponse), req.GetQuery()
	if text := req.GetGqlQuery(); text != nil {
		if q, err = gql.Query(text, name.Partition(namespace)); err != nil {
			return nil, err
		}
		response.Query = q
	}
	mask, err := entity.ParseMask(req.PropertyMask)
	if err != nil {
		return nil, err
	}
	if mask != nil && len(q.GetProjection()) > 0 {
		return nil, refuse.Invalid("a property mask cannot be used with a projection")
	}
	if err := checkKnown(q); err != nil {
		return nil, err
	}
	if err := into.checkQuery(q); err != nil {
		return nil, err
	}
	q, earlier := cutFromQuery(q)
	opts, earlier := s.continued(earlier, req.ReadOptions)
	response.Transaction, err = s.read(ctx, name, opts, func(v *view) (err error) {
		v.into = into.rewound()
		err = v.ask(v.planRequest(namespace, q), mask, func(from query.View, request plan.Request) (err error) {
			response.Batch, response.ExplainMetrics, err = query.Run(ctx, from, request, req.ExplainOptions)
			return err
		})
		if err != nil {
			return queryError(err)
		}
		response.Batch.SnapshotVersion, response.Batch.ReadTime = v.snapshotVersion(), v.readTime()
		return nil
	})
	if err == nil {
		earlier.or(response.Transaction).addToBatch(response.Batch)
	}
	return answer(response, err)
}

// RunAggregationQuery counts, sums or averages the index entries that a query matches.
func (s *Store) RunAggregationQuery(ctx context.Context, req *pb.RunAggregationQueryRequest) (*pb.RunAggregationQueryResponse, error) {
	name, namespace, err := partitionOf(ctx, req)
	if err != nil {
		return nil, toStatus(err)
	}
	response, q := new(pb.RunAggregationQueryResponse), req.GetAggregationQuery()
	if text := req.GetGqlQuery(); text != nil {
		if q, err = gql.Aggregation(text, name.Partition(namespace)); err != nil {
			return nil, err
		}
		response.Query = q
	}
	if err := checkKnown(q); err != nil {
		return nil, err
	}
	nested, _ := cutFromQuery(q.GetNestedQuery())
	if err := checkKnown(nested); err != nil {
		return nil, err
	}
	response.Transaction, err = s.read(ctx, name, req.ReadOptions, func(v *view) (err error) {
		err = v.ask(v.planRequest(namespace, nested), nil, func(from query.View, request plan.Request) (err error) {
			response.Batch, response.ExplainMetrics, err = query.Aggregate(ctx, from, request, q.GetAggregations(), req.ExplainOptions)
			return err
		})
		if err != nil {
			return queryError(err)
		}
		response.Batch.ReadTime = v.readTime()
		return nil
	})
	return answer(response, err)
}

type queryRequest interface {
	request
	GetPartitionId() *pb.PartitionId
}

func partitionOf(ctx context.Context, req queryRequest) (name entity.Database, namespace string, err error) {
	if name, err = databaseOf(ctx, req); err == nil {
		namespace, err = name.Namespace(req.GetPartitionId())
	}
	return name, namespace, err
}

func (v *view) planRequest(namespace string, q *pb.Query) plan.Request {
	request := plan.Request{Database: codec.Database(v.database), Namespace: namespace, Query: q}
	if kinds := q.GetKind(); len(kinds) > 0 {
		v.keys.kind = kinds[0].GetName()
		request.Indexes = v.composites(v.keys.kind)
	}
	return request
}

// queryView is a view as package query reads it.
type queryView struct {
	*view
	mask *entity.Mask
}

func (v *queryView) Scan(tree query.Tree, lower, upper []byte) query.Iterator {
	if tree == query.Entities {
		return v.scanEntities(lower, upper)
	}
	return v.scanIndex(lower, upper)
}

func (v *queryView) Record(tree query.Tree, lower, upper []byte) {
	if tree == query.Entities {
		v.readEntityRange(lower, upper)
	} else {
		v.readIndexRange(lower, upper)
	}
}

func (v *queryView) Recording() bool             { return v.recording() }
func (v *queryView) IsComplete(id index.ID) bool { return v.isComplete(id) }
func (v *queryView) Expect(encodedKey []byte)    { v.rows.expect(encodedKey) }
func (v *queryView) Admit(size int) error        { return v.gather(size) }

func (v *queryView) Result(encodedKey, row []byte) (*pb.EntityResult, int, error) {
	if row != nil {
		return v.resultOf(encodedKey, row, v.mask)
	}
	return v.result(encodedKey, v.mask)
}

func (v *queryView) Properties(encodedKey []byte) (entity.Properties, bool, error) {
	row, err := v.get(encodedKey)
	if row == nil {
		return nil, false, err
	}
	properties, err := row.Properties()
	return properties, err == nil, err
}
