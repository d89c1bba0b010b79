package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"cloud.google.com/go/bigtable"
	"cloud.google.com/go/datastore"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

// keys is the number of rows, and of entities.
const keys = 500

type call func(ctx context.Context, caller int) error

type workload struct {
	name   string
	call   func(system) call
	writes bool
}

var workloads = []workload{
	{"Bigtable read", readRow, false},
	{"Bigtable write", writeRow, true},
	{"Datastore get", getEntity, false},
	{"Datastore put", putEntity, true},
	{"Datastore transaction", changeEntity, true},
}

type item struct {
	Count int64
	Data  []byte `datastore:",noindex"`
}

func valueOf(i int) []byte           { return fmt.Appendf(nil, "%0100d", i) }
func rowKey(i int) string            { return fmt.Sprintf("row%04d", i) }
func entityKey(i int) *datastore.Key { return datastore.IDKey("Item", int64(i+1), nil) }
func mismatch(i int, got []byte) error {
	if bytes.Equal(got, valueOf(i)) {
		return nil
	}
	return fmt.Errorf("key %d came back as %q", i, got)
}

func setCell(i int) *bigtable.Mutation {
	mutation := bigtable.NewMutation()
	mutation.Set("f", "c", 0, valueOf(i))
	return mutation
}

// connect gives Google's clients of a server, through which it can first load the data.
func (b *bed) connect(ctx context.Context, addr string, load bool) (s system, err error) {
	conn, err := grpc.NewClient(addr, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return s, err
	}
	b.closers = append(b.closers, conn.Close)
	through := option.WithGRPCConn(conn)
	client, err := bigtable.NewClientWithConfig(ctx, "p", "i", bigtable.ClientConfig{MetricsProvider: bigtable.NoopMetricsProvider{}}, through)
	if err != nil {
		return s, err
	}
	s.table = client.Open("t")
	if s.datastore, err = datastore.NewClient(ctx, "p", through); err != nil || !load {
		return s, err
	}
	admin, err := bigtable.NewAdminClient(ctx, "p", "i", through)
	if err != nil {
		return s, err
	}
	if err := admin.CreateTableFromConf(ctx, &bigtable.TableConf{TableID: "t", ColumnFamilies: map[string]bigtable.Family{"f": {}}}); err != nil {
		return s, err
	}
	rows, mutations, entities, items := make([]string, keys), make([]*bigtable.Mutation, keys), make([]*datastore.Key, keys), make([]item, keys)
	for i := range keys {
		rows[i], mutations[i], entities[i], items[i] = rowKey(i), setCell(i), entityKey(i), item{Data: valueOf(i)}
	}
	failures, bulkErr := s.table.ApplyBulk(ctx, rows, mutations)
	_, err = s.datastore.PutMulti(ctx, entities, items)
	return s, errors.Join(append(failures, bulkErr, err)...)
}

func readRow(s system) call {
	return func(ctx context.Context, _ int) error {
		i := rand.N(keys)
		row, err := s.table.ReadRow(ctx, rowKey(i))
		if err != nil || len(row["f"]) != 1 {
			return errors.Join(err, fmt.Errorf("row %d came back as %v", i, row))
		}
		return mismatch(i, row["f"][0].Value)
	}
}

// A writer keeps to the key of its number, so that none waits for another's lock.
func writeRow(s system) call {
	return func(ctx context.Context, caller int) error {
		return s.table.Apply(ctx, rowKey(caller), setCell(caller))
	}
}

func getEntity(s system) call {
	return func(ctx context.Context, _ int) error {
		i, got := rand.N(keys), item{}
		if err := s.datastore.Get(ctx, entityKey(i), &got); err != nil {
			return err
		}
		return mismatch(i, got.Data)
	}
}

func putEntity(s system) call {
	return func(ctx context.Context, caller int) error {
		_, err := s.datastore.Put(ctx, entityKey(caller), &item{rand.Int64N(1 << 40), valueOf(caller)})
		return err
	}
}

func changeEntity(s system) call {
	return func(ctx context.Context, caller int) error {
		_, err := s.datastore.RunInTransaction(ctx, func(tx *datastore.Transaction) error {
			var got item
			if err := tx.Get(entityKey(caller), &got); err != nil {
				return err
			}
			got.Count++
			_, err := tx.Put(entityKey(caller), &got)
			return errors.Join(err, mismatch(caller, got.Data))
		})
		return err
	}
}
