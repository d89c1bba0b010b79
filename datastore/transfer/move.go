package transfer

import (
	pb "cloud.google.com/go/datastore/apiv1/datastorepb"

	"github.com/stele/stele/datastore"
)

// move takes an entity to another database, with its references to its own project.
type move struct{ from, to datastore.Database }

func (m move) key(key *pb.Key) {
	p := key.GetPartitionId()
	if p == nil || p.ProjectId != "" && p.ProjectId != m.from.Project {
		return
	}
	if p.DatabaseId == m.from.ID || p.DatabaseId == "" && p.ProjectId == "" {
		p.DatabaseId = m.to.ID
	}
	p.ProjectId = m.to.Project
}

func (m move) entity(e *pb.Entity) {
	m.key(e.GetKey())
	for _, v := range e.GetProperties() {
		m.value(v)
	}
}

func (m move) value(value *pb.Value) {
	switch v := value.GetValueType().(type) {
	case *pb.Value_KeyValue:
		m.key(v.KeyValue)
	case *pb.Value_EntityValue:
		m.entity(v.EntityValue)
	case *pb.Value_ArrayValue:
		for _, element := range v.ArrayValue.GetValues() {
			m.value(element)
		}
	}
}
