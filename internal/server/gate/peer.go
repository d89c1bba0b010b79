package gate

import (
	"context"
	"crypto/subtle"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// The headers with which one server of a cluster passes a call to another.
const (
	// PeerHeader holds the secret of the server that is called.
	PeerHeader = "stele-peer"
	// InProcessHeader says that the caller is the sender's own process. It counts only beside a right PeerHeader.
	InProcessHeader = "stele-in-process"
)

// ParametersHeader is that by which Google routes calls. It may name a database.
const ParametersHeader = "x-goog-request-params"

// ErrWrongOwner refuses a call before any of it has run. errors.Is knows it also after it has crossed the network.
var ErrWrongOwner = status.Error(codes.Unavailable, "nothing was changed: the data is on another server")

// IsPeer reports whether a call's headers show that another server has sent it.
func (g *Gate) IsPeer(headers Headers) bool {
	secret := g.config.PeerSecret
	return secret != "" && subtle.ConstantTimeCompare([]byte(headers.First(PeerHeader)), []byte(secret)) == 1
}

// inProcess is a caller in the process of another server.
type inProcess struct{}

func (inProcess) Permit(Spec, string) error { return nil }

// checkPeer refuses a call that was meant for an earlier server at this address, or whose mark is forged.
func (p *Pass) checkPeer() error {
	if p.gate.config.PeerSecret == "" || p.headers.First(PeerHeader) == "" {
		return nil
	}
	if p.fromPeer = p.gate.IsPeer(p.headers); !p.fromPeer {
		return ErrWrongOwner
	}
	if p.headers.First(InProcessHeader) != "" {
		p.caller = inProcess{}
	}
	return nil
}

// FromPeer reports whether another server has sent the call of a context, which then must not go further.
func FromPeer(ctx context.Context) bool {
	p, ok := ctx.Value(passKey{}).(*Pass)
	return ok && p.fromPeer
}

// Header returns the first value of a header of a context's call, by its name in lower case.
func Header(ctx context.Context, name string) string {
	if p, ok := ctx.Value(passKey{}).(*Pass); ok {
		return p.headers.First(name)
	}
	return ""
}

// Parameters returns all of a call's ParametersHeader, which a client may send more than once.
func Parameters(ctx context.Context) string {
	if p, ok := ctx.Value(passKey{}).(*Pass); ok {
		return strings.Join(p.headers.All(ParametersHeader), "&")
	}
	return ""
}
