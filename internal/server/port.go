package server

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"golang.org/x/net/http2"
)

const (
	// http2Start begins every cleartext HTTP/2 connection, and no HTTP/1 request.
	http2Start = "PRI "
	// acceptPause follows an Accept that found no file descriptor, or the like.
	acceptPause = 100 * time.Millisecond
)

// Serve answers on listener until the server closes, and then returns nil. It
// closes the listener. HTTP/2 is taken for gRPC, and anything else for HTTP/1.
func (s *Server) Serve(listener net.Listener) error {
	defer listener.Close() //nolint:errcheck // nothing was written to it
	defer context.AfterFunc(s.closing, func() { _ = listener.Close() })()
	for {
		conn, err := listener.Accept()
		var passing interface{ Temporary() bool }
		switch {
		case err == nil:
			go s.route(conn)
		case s.closing.Err() != nil:
			return nil
		case errors.As(err, &passing) && passing.Temporary():
			s.log.Warn("a connection could not be accepted", "error", err)
			time.Sleep(acceptPause)
		default:
			return err
		}
	}
}

// route hands a whole connection to one of the servers, so that gRPC keeps its
// own transport.
func (s *Server) route(conn net.Conn) {
	hangUp := func() { _ = conn.Close() }
	defer context.AfterFunc(s.closing, hangUp)()
	start, err := readStart(conn)
	if err != nil {
		hangUp()
		return
	}
	queue := s.httpConns
	if bytes.HasPrefix(start, []byte(http2Start)) {
		queue = s.grpcConns
	}
	select {
	case queue.conns <- &replayConn{conn, start}:
	case <-queue.closed:
		hangUp()
	}
}

// readStart reads enough to tell the protocol. Of HTTP/2 it reads the whole
// greeting, since a gRPC server cannot stop while a client is halfway through one.
func readStart(conn net.Conn) ([]byte, error) {
	if err := conn.SetReadDeadline(time.Now().Add(headerTime)); err != nil {
		return nil, err
	}
	var start bytes.Buffer
	if _, err := io.CopyN(&start, conn, int64(len(http2Start))); err != nil {
		return nil, err
	}
	if start.String() == http2Start {
		if _, err := io.CopyN(&start, conn, int64(len(http2.ClientPreface)-len(http2Start))); err != nil {
			return nil, err
		}
		settings := http2.NewFramer(nil, io.TeeReader(conn, &start))
		settings.SetMaxReadFrameSize(16 << 10)
		if _, err := settings.ReadFrame(); err != nil {
			return nil, err
		}
	}
	return start.Bytes(), conn.SetReadDeadline(time.Time{})
}

// replayConn gives back the bytes that were read to route it.
type replayConn struct {
	net.Conn
	start []byte
}

func (c *replayConn) Read(p []byte) (int, error) {
	if len(c.start) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.start)
	c.start = c.start[n:]
	return n, nil
}

// connQueue is a listener for connections that were accepted elsewhere.
type connQueue struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func newConnQueue() *connQueue {
	return &connQueue{conns: make(chan net.Conn), closed: make(chan struct{})}
}

func (q *connQueue) Accept() (net.Conn, error) {
	select {
	case conn := <-q.conns:
		return conn, nil
	case <-q.closed:
		return nil, net.ErrClosed
	}
}

func (q *connQueue) Close() error {
	q.once.Do(func() { close(q.closed) })
	return nil
}

func (*connQueue) Addr() net.Addr { return &net.TCPAddr{} }
