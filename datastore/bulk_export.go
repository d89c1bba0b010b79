package datastore

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"

	"github.com/stele/stele/datastore/internal/codec"
	"github.com/stele/stele/datastore/internal/entity"
	"github.com/stele/stele/datastore/internal/index"
	"github.com/stele/stele/lsm"
)

// Filter selects entities. An empty list selects all, and "" is the default namespace.
type Filter struct{ Kinds, Namespaces []string }

// Selects reports whether the filter takes the entity with that key.
func (f Filter) Selects(key *pb.Key) bool {
	return (len(f.Kinds) == 0 || len(key.GetPath()) > 0 && slices.Contains(f.Kinds, kindOf(key))) &&
		(len(f.Namespaces) == 0 || slices.Contains(f.Namespaces, key.GetPartitionId().GetNamespaceId()))
}

// Export shows visit the selected entities of one snapshot, however long that
// takes. It must not change them. An error from visit is returned as it is.
func (s *Store) Export(ctx context.Context, db Database, filter Filter, visit func(*pb.Entity) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	x := exporter{batches: make(chan []*pb.Entity, exportBatches)}
	var readErr, visitErr error
	go func() {
		defer close(x.batches)
		_, readErr = s.read(ctx, entity.Database(db), nil, func(v *view) error {
			x.view = v
			_, x.endTurn = v.d.turn(ctx)
			defer func() { x.endTurn(); x.endTurn = nil }()
			return x.eachNamespace(filter)
		})
		x.send()
	}()
	for batch := range x.batches {
		for i := 0; i < len(batch) && visitErr == nil; i++ {
			if visitErr = visit(batch[i]); visitErr != nil {
				cancel()
			}
		}
	}
	return cmp.Or(visitErr, readErr)
}

// So many batches, each of about so many bytes of rows, are read ahead.
const exportBatches, exportBatchSize = 4, 64 << 10

// exporter reads and decodes entities while earlier ones are being written.
type exporter struct {
	*view
	batches chan []*pb.Entity
	batch   []*pb.Entity
	size    int
	decoder entity.Decoder
	endTurn func() // nil unless it is reading
}

func (x *exporter) send() {
	if x.endTurn != nil { // the batch may have to wait for a client
		x.endTurn()
		defer func() { _, x.endTurn = x.d.turn(x.ctx) }()
	}
	x.batches <- x.batch
	x.batch, x.size, x.decoder = make([]*pb.Entity, 0, len(x.batch)), 0, entity.Decoder{}
}

func (x *exporter) eachNamespace(filter Filter) (err error) {
	it := x.scanEntities(nil, nil)
	defer func() { err = cmp.Or(it.Close(), err) }()
	kinds := slices.Compact(slices.Sorted(slices.Values(filter.Kinds)))
	for ok := it.First(); ok && err == nil; {
		namespace, _, isKey := codec.CutString(it.Key())
		if !isKey {
			return x.d.damaged("an entity's key")
		}
		prefix := codec.AppendString(nil, namespace)
		switch {
		case len(filter.Namespaces) > 0 && !slices.Contains(filter.Namespaces, namespace):
		case len(kinds) == 0:
			for ; ok && err == nil && bytes.HasPrefix(it.Key(), prefix); ok = it.Next() {
				err = x.emit(it)
			}
		default:
			for i := 0; i < len(kinds) && err == nil; i++ {
				err = x.eachOfKind(it, index.KindPrefix(nil, namespace, kinds[i]))
			}
		}
		ok = it.SeekGE(lsm.PrefixEnd(prefix))
	}
	return err
}

// eachOfKind follows the kind's index, so that other kinds cost nothing.
func (x *exporter) eachOfKind(entities rowIter, prefix []byte) (err error) {
	rows := x.scanIndex(prefix, lsm.PrefixEnd(prefix))
	for ok := rows.First(); ok && err == nil; ok = rows.Next() {
		x.key, _ = index.EntityKey(x.key[:0], rows.Key(), nil)
		isAt := func(ok bool) bool { return ok && bytes.Equal(entities.Key(), x.key) }
		if isAt(entities.Next()) || isAt(entities.SeekGE(x.key)) {
			err = x.emit(entities)
		} else {
			err = x.d.damaged("an indexed entity")
		}
	}
	return cmp.Or(rows.Close(), err)
}

func (x *exporter) emit(it rowIter) error {
	key, err := x.keys.decode(x.d, it.Key())
	row, rowErr := entity.ParseRow(it.Value())
	if err := cmp.Or(err, rowErr, x.ctx.Err()); err != nil {
		return err
	}
	properties, err := x.decoder.Properties(row)
	if err != nil {
		return err
	}
	x.batch = append(x.batch, &pb.Entity{Key: key, Properties: properties})
	if x.size += len(it.Key()) + len(row); x.size >= exportBatchSize {
		x.send()
	}
	return nil
}
