package tablet_test

import (
	"context"
	"errors"
	"io"
	"iter"
	"log/slog"
	"math"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/stele/stele"
	"github.com/stele/stele/colmeta"
	"github.com/stele/stele/datastore"
	"github.com/stele/stele/datastore/transfer"
	clusters "github.com/stele/stele/internal/cluster"
	"github.com/stele/stele/internal/cluster/clustertest"
	"github.com/stele/stele/internal/server"
	"github.com/stele/stele/internal/server/access"
	routed "github.com/stele/stele/internal/server/rpc"
	"github.com/stele/stele/internal/server/tabletroute"
	"github.com/stele/stele/internal/tasks"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/tablet"
	"github.com/stele/stele/tablet/internal/chunk"
)

// servers is a cluster of three in this process, with a world's clock and sizes.
// As a service it sends each call to any of them.
type servers struct {
	w       *world
	folder  string // the store
	cluster *clusters.Cluster
	members [3]atomic.Pointer[member]
	moves   atomic.Int64
}

type member struct {
	*clusters.Node
	lsm.SharedLog
	conn         *grpc.ClientConn
	abort, close func()
	afterAppend  atomic.Pointer[func()]
}

func (m *member) Append(payloads [][]byte) error {
	err := m.SharedLog.Append(payloads)
	if hook := m.afterAppend.Swap(nil); hook != nil {
		(*hook)()
	}
	return err
}

func newServers(w *world) *servers {
	space := clustertest.Etcd(w.t)
	s := &servers{w: w, folder: w.t.TempDir()}
	var err error
	s.cluster, err = clusters.Open(w.ctx, clusters.Config{
		Etcd: clusters.Etcd{Endpoints: []string{space.Addr}}, Name: space.Prefix, Store: "file://" + s.folder,
		Lease: time.Minute, Grace: 4 * time.Second, History: -1, Logger: s.logger(),
	})
	w.check(err)
	w.t.Cleanup(func() { w.check(s.cluster.Close()) })
	for i := range s.members {
		s.join(i)
		w.t.Cleanup(func() { s.members[i].Load().close() })
	}
	return s
}

func (s *servers) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(s.w.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
}

func (s *servers) join(i int) {
	w, log := s.w, s.logger()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	w.check(err)
	node, err := s.cluster.Join(w.ctx, listener.Addr().String(), time.Second)
	w.check(err)
	config := server.Config{Config: routed.Config{Memory: stele.DefaultMemory, SpoolDir: w.t.TempDir(), Logger: log}, Node: node}
	storage := node.Storage(nil)
	m := &member{Node: node, SharedLog: storage.Log}
	storage.Log = m
	config.Engine, err = lsm.OpenShared(storage, lsm.Options{
		Kinds: stele.Kinds(), CacheSize: w.engine.CacheSize, BlockSize: w.engine.BlockSize, LargeValueSize: w.engine.LargeValueSize, Logger: log,
	})
	w.check(err)
	config.Bigtable, err = tablet.Open(config.Engine, tablet.Options{SplitSize: w.options.SplitSize, Clock: w.now, Logger: log, Cluster: tabletroute.Cluster(node)})
	w.check(err)
	config.Datastore, err = datastore.Open(config.Engine, datastore.Options{Shared: true})
	w.check(err)
	config.Tasks, err = tasks.Open(config.Engine, tasks.Options{Shared: true})
	w.check(err)
	config.Transfers, err = transfer.NewOperations(config.Datastore, "")
	w.check(err)
	config.Colmeta = colmeta.Open(config.Engine, colmeta.Options{Shared: true})
	config.Access, err = access.Load(access.Options{})
	w.check(err)
	running := server.New(config)
	node.Start(config.Engine)
	go running.Serve(listener) //nolint:errcheck // the calls would fail
	conn, err := grpc.NewClient(node.Addr(), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))
	w.check(err)
	m.conn, m.abort = conn, sync.OnceFunc(running.Abort)
	m.close = func() {
		m.abort()
		config.Tasks.Close()
		// These fail on a server that has crashed.
		_ = errors.Join(conn.Close(), node.Close(), config.Transfers.Close(), config.Datastore.Close(), config.Bigtable.Close(), config.Engine.Close())
	}
	s.members[i].Store(m)
}

// replace stops a server, after a hand-over or with its log unflushed, and starts another.
func (s *servers) replace(i int, crash bool) {
	old := s.members[i].Load()
	if crash {
		old.Storage(nil).OnStop(errDead)
	} else {
		old.HandOver()
	}
	old.close()
	s.join(i)
	for i := range s.members {
		s.w.check(s.members[i].Load().Refresh(s.w.ctx))
	}
}

func (s *servers) any() *member { return s.members[rand.IntN(len(s.members))].Load() }

// keepMoving sends tablets and the catalog to and fro until the test ends.
func (s *servers) keepMoving() {
	var mover sync.WaitGroup
	s.w.t.Cleanup(mover.Wait)
	mover.Go(func() {
		for testing := s.w.t.Context(); testing.Err() == nil; time.Sleep(5 * time.Millisecond) {
			from, to := s.any(), s.any()
			if groups := from.Groups(tablet.GroupPrefix); len(groups) > 0 {
				ctx, cancel := context.WithTimeout(testing, time.Second)
				if group := groups[rand.IntN(len(groups))]; group.Owner != to.ID() && from.Move(ctx, group.Name, to.ID()) == nil {
					s.moves.Add(1)
				}
				cancel()
			}
		}
	})
}

// await waits for a condition of the cluster's background work.
func await(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("it never came true that", what)
		}
	}
}

func (s *servers) data() pb.BigtableClient { return pb.NewBigtableClient(s.any().conn) }

func (s *servers) admin() adminpb.BigtableTableAdminClient {
	return adminpb.NewBigtableTableAdminClient(s.any().conn)
}

func receive[R any](visit func(*R) error) func(grpc.ServerStreamingClient[R], error) error {
	return func(stream grpc.ServerStreamingClient[R], err error) error {
		for err == nil {
			var resp *R
			if resp, err = stream.Recv(); err == nil {
				err = visit(resp)
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	}
}

// assemble returns a response's rows. It joins the chunks of a large value.
func assemble(resp *pb.ReadRowsResponse) (rows []*pb.Row) {
	var chunks []*pb.ReadRowsResponse_CellChunk
	for _, c := range resp.GetChunks() {
		if n := len(chunks); n > 0 && chunks[n-1].GetValueSize() > 0 {
			last := chunks[n-1]
			last.Value, last.ValueSize, last.RowStatus = append(last.Value, c.GetValue()...), c.GetValueSize(), c.GetRowStatus()
		} else {
			chunks = append(chunks, c)
		}
	}
	for len(chunks) > 0 {
		var row *pb.Row
		row, chunks = chunk.Assemble(chunks)
		rows = append(rows, row)
	}
	return rows
}

func (s *servers) Rows(ctx context.Context, req *pb.ReadRowsRequest) iter.Seq2[*pb.Row, error] {
	return func(yield func(*pb.Row, error) bool) {
		var rows []*pb.Row
		err := receive(func(resp *pb.ReadRowsResponse) error {
			rows = append(rows, assemble(resp)...)
			return nil
		})(s.data().ReadRows(ctx, req))
		for _, row := range rows {
			if !yield(row, nil) {
				return
			}
		}
		if err != nil {
			yield(nil, err)
		}
	}
}

func (s *servers) MutateRows(ctx context.Context, req *pb.MutateRowsRequest, send func(*pb.MutateRowsResponse) error) error {
	return receive(send)(s.data().MutateRows(ctx, req))
}

func (s *servers) SampleRowKeys(ctx context.Context, req *pb.SampleRowKeysRequest, send func(*pb.SampleRowKeysResponse) error) error {
	return receive(send)(s.data().SampleRowKeys(ctx, req))
}

func (s *servers) MutateRow(ctx context.Context, req *pb.MutateRowRequest) (*pb.MutateRowResponse, error) {
	return s.data().MutateRow(ctx, req)
}

func (s *servers) CheckAndMutateRow(ctx context.Context, req *pb.CheckAndMutateRowRequest) (*pb.CheckAndMutateRowResponse, error) {
	return s.data().CheckAndMutateRow(ctx, req)
}

func (s *servers) ReadModifyWriteRow(ctx context.Context, req *pb.ReadModifyWriteRowRequest) (*pb.ReadModifyWriteRowResponse, error) {
	return s.data().ReadModifyWriteRow(ctx, req)
}

func (s *servers) CreateTable(ctx context.Context, req *adminpb.CreateTableRequest) (*adminpb.Table, error) {
	return s.admin().CreateTable(ctx, req)
}

func (s *servers) DeleteTable(ctx context.Context, req *adminpb.DeleteTableRequest) (*emptypb.Empty, error) {
	return s.admin().DeleteTable(ctx, req)
}

func (s *servers) ModifyColumnFamilies(ctx context.Context, req *adminpb.ModifyColumnFamiliesRequest) (*adminpb.Table, error) {
	return s.admin().ModifyColumnFamilies(ctx, req)
}

func (s *servers) DropRowRange(ctx context.Context, req *adminpb.DropRowRangeRequest) (*emptypb.Empty, error) {
	return s.admin().DropRowRange(ctx, req)
}

func (s *servers) CreateBackup(ctx context.Context, req *adminpb.CreateBackupRequest) (*longrunningpb.Operation, error) {
	return s.admin().CreateBackup(ctx, req)
}

func (s *servers) DeleteBackup(ctx context.Context, req *adminpb.DeleteBackupRequest) (*emptypb.Empty, error) {
	return s.admin().DeleteBackup(ctx, req)
}

func (s *servers) RestoreTable(ctx context.Context, req *adminpb.RestoreTableRequest) (*longrunningpb.Operation, error) {
	return s.admin().RestoreTable(ctx, req)
}
