package forward

import (
	"context"
	"crypto/tls"
	"math"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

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
	// A connection is pinged after silentTime, and dropped after as long again: a lease says nothing of the way between two servers.
	silentTime = 10 * time.Second
)

// passedOn are the caller's headers that the owner gets too.
var passedOn = []string{"authorization", "bigtable-features", "traceparent", "x-cloud-trace-context"}

// Peer is one incarnation of another server.
type Peer struct {
	Addr, Secret string
	// Departed closes when its lease ends, which ends the calls that wait for it.
	Departed <-chan struct{}
}

// headers visits those of a call that is passed on.
func (p Peer) headers(ctx context.Context, set func(name, value string)) {
	set(gate.PeerHeader, p.Secret)
	if access.IsInProcess(ctx) {
		set(gate.InProcessHeader, "1")
	}
	if parameters := gate.Parameters(ctx); parameters != "" {
		set(gate.ParametersHeader, strings.Map(printable, parameters))
	}
	for _, name := range passedOn {
		if value := gate.Header(ctx, name); value != "" {
			set(name, strings.Map(printable, value))
		}
	}
}

// printable replaces what gRPC allows in no header.
func printable(r rune) rune {
	if r < ' ' || r > '~' {
		return '?'
	}
	return r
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
	tls     *tls.Config // nil for cleartext
	web     *http.Transport
	conns   []*conn
	dropped chan struct{}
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
		close(l.dropped)
		l.web.CloseIdleConnections()
		for _, c := range l.conns {
			_ = c.Close() // it fails only the second time
		}
	}
}

func (p *Peers) linkLocked(to Peer) (*link, error) {
	select {
	case <-to.Departed:
		return nil, unreached{to.Addr, "it has left the cluster"}
	default:
	}
	if p.closed {
		return nil, status.Error(codes.Unavailable, "nothing was changed: the server has stopped")
	}
	if l := p.links[to.Secret]; l != nil {
		return l, nil
	}
	host, _, _ := net.SplitHostPort(to.Addr) // dialling reports a bad address
	l := &link{tls: p.policy.PeerTLS(host), dropped: make(chan struct{})}
	l.web = &http.Transport{
		TLSClientConfig: l.tls, DialContext: (&net.Dialer{Timeout: dialTime}).DialContext, TLSHandshakeTimeout: dialTime,
		MaxIdleConnsPerHost: callsPerConnection, IdleConnTimeout: time.Minute, DisableCompression: true, ExpectContinueTimeout: patience,
	}
	go func() {
		select {
		case <-to.Departed:
			p.mu.Lock()
			defer p.mu.Unlock()
			p.dropLocked(to.Secret)
		case <-l.dropped:
		}
	}()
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
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: silentTime, Timeout: silentTime}),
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
