package datastore

import (
	"errors"
	"slices"
	"strconv"

	"cloud.google.com/go/datastore/admin/apiv1/adminpb"

	"github.com/stele/stele/datastore/indexfile"
	"github.com/stele/stele/datastore/internal/index"
	"github.com/stele/stele/datastore/internal/plan"
	"github.com/stele/stele/internal/refuse"
)

// missingIndex is how a query says that it needs an index, and what to answer without it.
type missingIndex struct {
	definition index.Definition
	refusal    error
}

func (m *missingIndex) Error() string { return m.refusal.Error() }

// queryError asks for the index that a query lacks, and leaves other errors as they are.
func queryError(err error) error {
	missing, isMissing := errors.AsType[*plan.MissingIndexError](err)
	if !isMissing {
		return err
	}
	yaml := indexfile.YAML(specOf(missing.Recommended))
	return &missingIndex{missing.Recommended, refuse.Precondition("no matching index found. recommended index is:\n%s", yaml)}
}

// supply returns nil if the query can be tried again.
func (v *view) supply(m *missingIndex) error {
	s := v.store
	if !s.opts.BuildMissing || slices.ContainsFunc(v.supplied, m.definition.Equal) {
		switch twin := v.catalog.twin(m.definition); {
		case twin != nil && twin.State == adminpb.Index_CREATING:
			return refuse.Precondition("the index for this query is not ready to serve: %v is still being built", m.definition)
		case twin != nil && twin.State == adminpb.Index_ERROR:
			return twin.failure()
		}
		return m.refusal
	}
	if err := m.definition.Validate(); err != nil {
		return refuse.Invalid("%v", err)
	}
	v.supplied = append(v.supplied, m.definition)
	if _, known := s.reported.LoadOrStore(strconv.Quote(m.definition.Kind)+m.definition.String(), nil); !known && s.opts.OnMissing != nil {
		s.opts.OnMissing(specOf(m.definition))
	}
	if !v.d.exists() || s.db.ReadOnly() {
		v.transient = append(v.transient, m.definition)
		return nil
	}
	_, r, _, err := s.ensureIndex(v.ctx, v.database, m.definition)
	if err == nil {
		_, err = s.WaitIndex(v.ctx, Database(v.database), r.name())
	}
	return err
}
