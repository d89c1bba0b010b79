package server

import (
	"context"
	"errors"
	"fmt"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/stele/stele/internal/cluster"
	"github.com/stele/stele/internal/cluster/backup"
	"github.com/stele/stele/lsm"
	"github.com/stele/stele/lsm/repair"
)

// One call of the backup service reads one moment of the store. Each request is
// the name of a file of that moment, answered by its bytes in pieces and then an
// empty piece. The store does not change.
const (
	backupService = "stele.v1.Backup"
	backupMethod  = "ReadFiles"
	backupPiece   = 256 << 10
)

var backupStream = grpc.StreamDesc{StreamName: backupMethod, ClientStreams: true, ServerStreams: true}

// registerBackup serves the engine or, if node is set, the whole of its cluster.
func registerBackup(server grpc.ServiceRegistrar, engine *lsm.DB, node *cluster.Node) {
	stream := backupStream
	stream.Handler = func(_ any, call grpc.ServerStream) error {
		if node != nil {
			frozen, err := backup.Freeze(call.Context(), node.Cluster, engine.Kinds())
			if err != nil {
				return status.Errorf(codes.Unavailable, "the cluster cannot be read: %v", err)
			}
			defer frozen.Close()
			return serveBackup(frozen, call)
		}
		frozen, err := engine.Freeze()
		if err != nil {
			return status.Errorf(codes.Unavailable, "the store cannot be flushed; stop the server and back up its directory: %v", err)
		}
		defer frozen.Close()
		return serveBackup(frozen, call)
	}
	server.RegisterService(&grpc.ServiceDesc{ServiceName: backupService, Streams: []grpc.StreamDesc{stream}}, nil)
}

func serveBackup(frozen repair.Source, call grpc.ServerStream) error {
	for {
		var name wrapperspb.StringValue
		if err := call.RecvMsg(&name); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := frozen.CopyFile(name.Value, pieceWriter{call}); errors.Is(err, lsm.ErrNotFound) {
			return status.Error(codes.NotFound, err.Error())
		} else if err != nil {
			return status.Error(codes.Internal, err.Error())
		}
		if err := call.SendMsg(&wrapperspb.BytesValue{}); err != nil {
			return err
		}
	}
}

type pieceWriter struct{ call grpc.ServerStream }

func (w pieceWriter) Write(p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		piece := p[n:min(n+backupPiece, len(p))]
		err = w.call.SendMsg(&wrapperspb.BytesValue{Value: piece})
		n += len(piece)
	}
	return n, err
}

// BackupSource is a running server's store as of one commit. It implements repair.Source.
type BackupSource struct{ call grpc.ClientStream }

// NewBackupSource has the server keep the files of this moment until ctx ends.
func NewBackupSource(ctx context.Context, conn grpc.ClientConnInterface) (*BackupSource, error) {
	call, err := conn.NewStream(ctx, &backupStream, "/"+backupService+"/"+backupMethod)
	if err != nil {
		return nil, err
	}
	return &BackupSource{call}, nil
}

// CopyFile writes one of the store's files to w. No call may follow a failed one.
func (s *BackupSource) CopyFile(name string, w io.Writer) error {
	// After io.EOF it is RecvMsg that has the reason.
	if err := s.call.SendMsg(wrapperspb.String(name)); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	for {
		var piece wrapperspb.BytesValue
		if err := s.call.RecvMsg(&piece); err != nil {
			return fmt.Errorf("read from the server: %w", err)
		} else if len(piece.Value) == 0 {
			return nil
		}
		if _, err := w.Write(piece.Value); err != nil {
			return err
		}
	}
}
