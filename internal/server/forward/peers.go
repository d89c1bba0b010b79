package forward

import (
	"context"
	"crypto/tls"
	"math"
	"net"
	"net/http"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/stele/stele/internal/server/access"
	"github.com/stele/stele/internal/server/gate"
)

const (
	// callsPerConnection is below the streams that any server allows. A call must never
	// queue for a stream, as those ahead of it may be waiting for its transaction's locks.
	callsPerConnection = 100
	// A stream's window is what a response that nobody is reading yet may take.
	streamWindow, connectionWindow = 256 << 10, 16 << 20
	dialTime                       = 10 * time.Second
)

// passedOn are the caller's headers that the owner gets too.
var passedOn = []string{"authorization", "x-goog-request-params", "bigtable-features", "traceparent", "x-cloud-trace-context"}

// Peer is one incarnation of another server.
type Peer struct {
	Addr, Secret string
	// Alive ends with its lease, and so do the calls that wait for it.
	Alive context.Context //nolint:containedctx // it is a lifetime, not a call's
}

// headers visits those of a call that is passed on.
func (p Peer) headers(ctx context.Context, set func(name, value string)) {
	set(gate.PeerHeader, p.Secret)
	if access.IsInProcess(ctx) {
		set(gate.InProcessHeader, "1")
	}
	for _, name := range passedOn {
		if value := gate.Header(ctx, name); value != "" && isPrintable(value) {
			set(name, value)
		}
	}
}

// isPrintable is what gRPC asks of a header's value.
func isPrintable(value string) bool {
	for i := range len(value) {
		if value[i] < ' ' || value[i] > '~' {
			return false
		}
	}
	return true
}

// Peers is the connections to the other servers. It is safe for concurrent use.
type Peers struct {
	policy *access.Policy

	mu     sync.Mutex
	links  map[string]*link // by secret
	closed bool
}

// link is the connections to one peer. Peers.mu guards conns.
type link struct {
	tls    *tls.Config // nil for cleartext
	web    *http.Transport
	conns  []*conn
	forget func() bool
}

type conn struct {
	*grpc.ClientConn
	calls int
}

// NewPeers uses TLS if the policy serves it.
func NewPeers(policy *access.Policy) *Peers {
	return &Peers{policy: policy, links: map[string]*link{}}
}

// Close ends the calls in progress.
func (p *Peers) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	for secret := range p.links {
		p.dropLocked(secret)
	}
}

func (p *Peers) dropLocked(secret string) {
	if l := p.links[secret]; l != nil {
		delete(p.links, secret)
		l.forget()
		l.web.CloseIdleConnections()
		for _, c := range l.conns {
			_ = c.Close() // it fails only the second time
		}
	}
}

func (p *Peers) linkLocked(to Peer) (*link, error) {
	if p.closed || to.Alive.Err() != nil {
		return nil, unreached{to.Addr, "it has left the cluster, or this one has"}
	}
	if l := p.links[to.Secret]; l != nil {
		return l, nil
	}
	host, _, _ := net.SplitHostPort(to.Addr) // dialling reports a bad address
	l := &link{tls: p.policy.PeerTLS(host)}
	l.web = &http.Transport{
		TLSClientConfig: l.tls, DialContext: (&net.Dialer{Timeout: dialTime}).DialContext, TLSHandshakeTimeout: dialTime,
		MaxIdleConnsPerHost: callsPerConnection, IdleConnTimeout: time.Minute, DisableCompression: true, ExpectContinueTimeout: patience,
	}
	l.forget = context.AfterFunc(to.Alive, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.dropLocked(to.Secret)
	})
	p.links[to.Secret] = l
	return l, nil
}

// take returns a connection with room for one more call, which the caller gives back.
func (p *Peers) take(to Peer) (*conn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	l, err := p.linkLocked(to)
	if err != nil {
		return nil, err
	}
	for _, c := range l.conns {
		if c.calls < callsPerConnection {
			c.calls++
			return c, nil
		}
	}
	transport := insecure.NewCredentials()
	if l.tls != nil {
		transport = credentials.NewTLS(l.tls)
	}
	client, err := grpc.NewClient("passthrough:///"+to.Addr, grpc.WithTransportCredentials(transport), grpc.WithNoProxy(),
		grpc.WithStaticStreamWindowSize(streamWindow), grpc.WithStaticConnWindowSize(connectionWindow),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{BaseDelay: lastPause / 4, Multiplier: 2, Jitter: 0.2, MaxDelay: time.Second}, MinConnectTimeout: dialTime,
		}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))
	if err != nil {
		return nil, unreached{to.Addr, err.Error()}
	}
	c := &conn{client, 1}
	l.conns = append(l.conns, c)
	return c, nil
}

func (p *Peers) giveBack(c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	c.calls--
}
