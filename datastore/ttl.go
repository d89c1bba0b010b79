package datastore

import (
	"context"
	"slices"

	"cloud.google.com/go/datastore/admin/apiv1/adminpb"
	pb "cloud.google.com/go/datastore/apiv1/datastorepb"

	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/datastore/internal/index"
	"github.com/stele/stele/internal/refuse"
)

// TTLPolicy has the entities of a kind deleted once the time in a property has come.
// It is kept as an index that no query and no list of indexes sees.
type TTLPolicy struct {
	Kind     string `json:"kind"`
	Property string `json:"property"`
	// Active is false, and nothing is deleted, while the entities from before the policy are read.
	Active bool `json:"active"`
	// Done and Estimated count those entities.
	Done      int64 `json:"done"`
	Estimated int64 `json:"estimated"`
}

func (r indexRecord) isPolicy() bool { return r.Expiry && r.State != adminpb.Index_DELETING }

func (r indexRecord) policy() TTLPolicy {
	return TTLPolicy{r.Kind, r.Properties[0].Name, r.State == adminpb.Index_READY, r.Done, r.Estimated}
}

// policyOf returns nil if the kind has none.
func (c *catalog) policyOf(kind string) *indexRecord {
	if i := slices.IndexFunc(c.records, func(r indexRecord) bool { return r.isPolicy() && r.Kind == kind }); i >= 0 {
		return &c.records[i]
	}
	return nil
}

// SetTTL gives a kind its one policy, in all namespaces. The property may be
// unindexed, or a dotted path into embedded entities. Only a timestamp expires.
func (s *Store) SetTTL(ctx context.Context, db Database, kind, property string) error {
	definition := index.Definition{Kind: kind, Properties: []index.Property{{Name: property}}, Expiry: true}
	if definition.Validate() != nil || entity.IsReserved(kind) || entity.IsReserved(property) {
		return refuse.Invalid("a policy needs a kind and a property that an entity can have, and %.200q and %.200q are not", kind, property)
	}
	d, err := s.findOrCreate(ctx, entity.Database(db))
	if err != nil {
		return toStatus(err)
	}
	d.expiry.mu.Lock()
	defer d.expiry.mu.Unlock()
	if other := d.catalog.Load().policyOf(kind); other != nil && !other.Equal(definition) {
		return refuse.Exists("kind %q has a policy on property %q, and can have only one: remove that first", kind, other.Properties[0].Name)
	}
	_, _, _, err = s.ensureIndex(ctx, d.name, definition)
	return toStatus(err)
}

// CountExpired says how many entities a policy would delete at once, by reading the kind.
func (s *Store) CountExpired(ctx context.Context, db Database, kind, property string) (count int64, err error) {
	now := s.opts.Clock().UnixMicro()
	err = s.Export(ctx, db, Filter{Kinds: []string{kind}}, func(e *pb.Entity) error {
		if hasExpired(e.Properties, property, now) {
			count++
		}
		return nil
	})
	return count, err
}

func hasExpired(properties entity.Properties, property string, now int64) bool {
	at, expires := index.ExpiryOf(properties, property)
	return expires && at <= now
}

// RemoveTTL ends a kind's policy. Once it has returned, the policy deletes nothing more.
func (s *Store) RemoveTTL(ctx context.Context, db Database, kind string) error {
	if err := s.checkWritable(ctx); err != nil {
		return toStatus(err)
	}
	d, err := s.find(ctx, entity.Database(db))
	if err != nil {
		return toStatus(err)
	}
	defer d.maintain()
	d.expiry.mu.Lock()
	defer d.expiry.mu.Unlock()
	d.admin.Lock()
	defer d.admin.Unlock()
	found := d.catalog.Load().policyOf(kind)
	if found == nil {
		return refuse.NotFound("kind %.200q has no time-to-live policy", kind)
	}
	r := *found
	r.State = adminpb.Index_DELETING
	return toStatus(d.update(ctx, nil, r))
}

// TTLPolicies returns those of a database, oldest first.
func (s *Store) TTLPolicies(ctx context.Context, db Database) ([]TTLPolicy, error) {
	d, err := s.find(ctx, entity.Database(db))
	if err != nil {
		return nil, toStatus(err)
	}
	policies := []TTLPolicy{}
	for _, r := range d.catalog.Load().records {
		if r.isPolicy() {
			policies = append(policies, r.policy())
		}
	}
	return policies, nil
}
