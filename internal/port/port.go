// Package port shares one port between gRPC and HTTP/1, with or without TLS.
package port

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/net/http2"
)

const (
	// headerTime is how long a connection gets to say what it wants.
	headerTime = 30 * time.Second
	// MaxHeaders is the most bytes of headers in a request.
	MaxHeaders = 64 << 10
	// http2Start begins every HTTP/2 connection, and no HTTP/1 request.
	http2Start = "PRI "
	// tlsStart is the type of a handshake record.
	tlsStart = 0x16
	// acceptPause follows an Accept that found no file descriptor, or the like.
	acceptPause = 100 * time.Millisecond
)

// Port hands over whole connections, so that gRPC keeps its own transport.
type Port struct {
	grpc, http *queue
	tls        *tls.Config
	log        *slog.Logger
}

// New returns a port that takes only TLS, unless config is nil.
func New(config *tls.Config, log *slog.Logger) *Port {
	if config != nil {
		// The server's order decides. Browsers offer both and so get HTTP/1; gRPC's clients offer only h2.
		config = config.Clone()
		config.NextProtos = []string{"http/1.1", http2.NextProtoTLS}
	}
	return &Port{newQueue(), newQueue(), config, log}
}

// GRPC yields the connections that speak HTTP/2.
func (p *Port) GRPC() net.Listener { return p.grpc }

// HTTP yields the others.
func (p *Port) HTTP() net.Listener { return p.http }

// NewHTTPServer returns a server for [Port.HTTP] on which a stranger can hold little.
func NewHTTPServer(handler http.Handler, log *slog.Logger) *http.Server {
	return &http.Server{
		Handler:           handler,
		MaxHeaderBytes:    MaxHeaders,
		ReadHeaderTimeout: headerTime,
		IdleTimeout:       5 * time.Minute,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelError),
	}
}

// Serve accepts connections until ctx ends, and then returns nil. It closes the listener.
func (p *Port) Serve(ctx context.Context, listener net.Listener) error {
	return Accept(ctx, listener, p.log, func(conn net.Conn) { p.route(ctx, conn) })
}

// Accept is Serve for those who handle each connection themselves, in a goroutine of its own.
func Accept(ctx context.Context, listener net.Listener, log *slog.Logger, handle func(net.Conn)) error {
	defer listener.Close() //nolint:errcheck // nothing was written to it
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	for {
		conn, err := listener.Accept()
		var passing interface{ Temporary() bool }
		switch {
		case err == nil:
			go handle(conn)
		case ctx.Err() != nil:
			return nil
		case errors.As(err, &passing) && passing.Temporary():
			log.Warn("a connection could not be accepted", "error", err)
			time.Sleep(acceptPause)
		default:
			return err
		}
	}
}

func (p *Port) route(ctx context.Context, socket net.Conn) {
	hangUp := func() { _ = socket.Close() }
	defer context.AfterFunc(ctx, hangUp)()
	conn, err := p.greet(socket)
	if err != nil {
		hangUp()
		return
	}
	queue := p.http
	if conn.isHTTP2() {
		queue = p.grpc
	}
	select {
	case queue.conns <- conn:
	case <-queue.closed:
		hangUp()
	}
}

func (p *Port) greet(socket net.Conn) (*replayConn, error) {
	if err := socket.SetDeadline(time.Now().Add(headerTime)); err != nil {
		return nil, err
	}
	conn, err := readStart(socket)
	switch {
	case err != nil:
		return nil, err
	case p.tls == nil:
	case conn.start[0] != tlsStart:
		return nil, refuseCleartext(conn)
	default:
		if conn, err = readStart(tls.Server(conn, p.tls)); err != nil {
			return nil, err
		}
	}
	return conn, socket.SetDeadline(time.Time{})
}

// readStart reads enough to tell the protocol. Of HTTP/2 it reads the whole
// greeting, since a gRPC server cannot stop while a client is halfway through one.
func readStart(conn net.Conn) (*replayConn, error) {
	var start bytes.Buffer
	if _, err := io.CopyN(&start, conn, int64(len(http2Start))); err != nil {
		return nil, err
	}
	if start.String() == http2Start {
		if _, err := io.CopyN(&start, conn, int64(len(http2.ClientPreface)-len(http2Start))); err != nil {
			return nil, err
		}
		settings := http2.NewFramer(nil, io.TeeReader(conn, &start))
		settings.SetMaxReadFrameSize(FrameSize)
		if _, err := settings.ReadFrame(); err != nil {
			return nil, err
		}
	}
	return &replayConn{conn, start.Bytes()}, nil
}

// replayConn gives back the bytes that were read to route it.
type replayConn struct {
	net.Conn
	start []byte
}

func (c *replayConn) isHTTP2() bool { return bytes.HasPrefix(c.start, []byte(http2Start)) }

func (c *replayConn) Read(p []byte) (int, error) {
	if len(c.start) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.start)
	c.start = c.start[n:]
	return n, nil
}

// CloseWrite lets net/http end a refused upload so that the client still gets the answer.
func (c *replayConn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return nil
}

// queue is a listener for connections that were accepted elsewhere.
type queue struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func newQueue() *queue { return &queue{conns: make(chan net.Conn), closed: make(chan struct{})} }

// Relayed returns a listener for the connections that are sent to conns. Closing it leaves conns open.
func Relayed(conns chan net.Conn) net.Listener {
	return &queue{conns: conns, closed: make(chan struct{})}
}

func (q *queue) Accept() (net.Conn, error) {
	select {
	case conn := <-q.conns:
		return conn, nil
	case <-q.closed:
		return nil, net.ErrClosed
	}
}

func (q *queue) Close() error {
	q.once.Do(func() { close(q.closed) })
	return nil
}

func (*queue) Addr() net.Addr { return &net.TCPAddr{} }
