package stele

import (
	"errors"
	"net"
	"sync"

	"google.golang.org/grpc"

	"github.com/stele/stele/internal/server"
)

// Access says who may call over the network; docs/access.md has the details.
// The zero value lets the programs of this machine do everything, and no web page anything.
type Access struct {
	// TLSCert and TLSKey are PEM files. With them, only TLS is served.
	TLSCert, TLSKey string
	// Tokens is a file of bearer tokens and their access. With it, every call needs one.
	Tokens string
	// AllowHosts and AllowOrigins admit further values of the Host and Origin headers.
	AllowHosts, AllowOrigins []string
	// Insecure allows a listener beyond loopback without TLS or without tokens.
	Insecure bool
	// TLSCA is a PEM file of the authorities that vouch for the other servers of a
	// cluster. By default those are the system's, and TLSCert itself.
	TLSCA string
}

// Serve answers gRPC and HTTP on listener until the DB closes, and then returns
// nil. It closes the listener. An address beyond loopback needs [Options.Access].
func (db *DB) Serve(listener net.Listener) error {
	if err := db.policy.CheckListen(listener.Addr()); err != nil {
		return errors.Join(err, listener.Close())
	}
	running, err := db.server.get()
	if err != nil {
		_ = listener.Close() // the DB closed first, which is no error
		return nil
	}
	db.notice.post(listener.Addr())
	db.startWorkers(listener.Addr())
	db.cron.Start()
	return running.Serve(listener)
}

// Dial returns a new in-process gRPC connection, for Google's clients. It uses
// no socket, needs no token and takes responses of any size. Closing the client closes it.
func (db *DB) Dial() (*grpc.ClientConn, error) {
	running, err := db.server.get()
	if err != nil {
		return nil, err
	}
	return running.Dial()
}

// ReloadAccess reads the files of [Options.Access] now; a change is otherwise
// noticed within a second or so. A file that is bad is logged, and changes nothing.
func (db *DB) ReloadAccess() { db.policy.Reload(db.server.config.Logger) }

// lazyServer is built on first use, so that opening a directory does not pay for it.
type lazyServer struct {
	config server.Config
	once   sync.Once
	built  *server.Server
}

func (l *lazyServer) get() (*server.Server, error) {
	if l.once.Do(func() { l.built = server.New(l.config) }); l.built == nil {
		return nil, server.ErrClosed
	}
	return l.built, nil
}

func (l *lazyServer) close() {
	if l.once.Do(func() {}); l.built != nil {
		l.built.Close()
	}
}
