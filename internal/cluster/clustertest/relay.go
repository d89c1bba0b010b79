package clustertest

import (
	"net"
	"sync"
	"testing"

	"github.com/stele/stele/internal/daemon"
)

// Link is what a relay does with connections.
type Link int

const (
	// Open passes bytes on.
	Open Link = iota
	// Refusing closes every connection, old or new.
	Refusing
	// Silent holds bytes back, and delivers them late if the link opens again.
	Silent
)

// Relay stands between a server and a service, so that a test can cut the one off from the other.
type Relay struct {
	Addr string

	mu      sync.Mutex
	changed sync.Cond
	link    Link
	conns   map[net.Conn]bool
}

// NewRelay passes connections on to target until the test ends.
func NewRelay(t testing.TB, target string) *Relay {
	t.Helper()
	listener, err := net.Listen("tcp", daemon.Loopback(0))
	if err != nil {
		t.Fatal(err)
	}
	r := &Relay{Addr: listener.Addr().String(), conns: map[net.Conn]bool{}}
	r.changed.L = &r.mu
	t.Cleanup(func() {
		_ = listener.Close()
		r.Set(Refusing)
	})
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go r.serve(conn, target)
		}
	}()
	return r
}

// Set changes the link for old and new connections.
func (r *Relay) Set(link Link) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.link = link; link == Refusing {
		for conn := range r.conns {
			_ = conn.Close()
		}
	}
	r.changed.Broadcast()
}

func (r *Relay) serve(caller net.Conn, target string) {
	r.mu.Lock()
	r.conns[caller] = true
	r.mu.Unlock()
	defer func() {
		_ = caller.Close()
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.conns, caller)
	}()
	if !r.awaitOpen() {
		return
	}
	if service, err := net.Dial("tcp", target); err == nil {
		go r.pass(service, caller)
		r.pass(caller, service)
	}
}

// pass copies until either side ends, and then closes to, which ends the other direction.
func (r *Relay) pass(to, from net.Conn) {
	defer func() { _ = to.Close() }()
	for buffer := make([]byte, 32<<10); ; {
		n, err := from.Read(buffer)
		if !r.awaitOpen() || err != nil {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}

// awaitOpen waits out a silence and tells whether bytes may pass.
func (r *Relay) awaitOpen() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.link == Silent {
		r.changed.Wait()
	}
	return r.link == Open
}
