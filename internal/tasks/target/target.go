// Package target decides which URLs and addresses a task may call.
package target

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// maxEscapes is how many layers of percent-encoding are searched for a dot segment.
const maxEscapes = 4

var defaultPorts = map[string]string{"http": "80", "https": "443"}

// AnyProject stands for all of them.
const AnyProject = "*"

// Guard is a list of allowed prefixes. The zero Guard allows nothing.
type Guard struct{ prefixes []prefix }

type prefix struct {
	project string // or AnyProject, which is also what "" allows
	origin  origin
	// segments are decoded. A path must have them all, and one more if isFolder.
	segments []string
	isFolder bool
}

type origin struct {
	scheme, host string
	port         uint16
}

// NewGuard allows the URLs under each of the prefixes. One that begins with "PROJECT=" is for
// that project alone. Where tokens keep projects apart, each must begin so, or with "*=".
func NewGuard(prefixes []string, hasTokens bool) (Guard, error) {
	var g Guard
	for _, text := range prefixes {
		p, err := parsePrefix(text)
		if err == nil && hasTokens && p.project == "" {
			err = errors.New(`on a server with tokens, say whose tasks may call it: begin it with "PROJECT=", or with "*=" for every project`)
		}
		if err != nil {
			return Guard{}, fmt.Errorf("task target %.200q: %w", text, err)
		}
		g.prefixes = append(g.prefixes, p)
	}
	return g, nil
}

func parsePrefix(text string) (p prefix, err error) {
	if project, rest, found := strings.Cut(text, "="); found && !strings.Contains(project, "/") {
		if p.project, text = project, rest; project == "" || project != AnyProject && strings.Contains(project, "*") {
			return p, errors.New(`before the "=" it needs a project's id, or "*"`)
		}
	}
	u, err := Parse(text)
	if err != nil {
		return p, err
	}
	if p.origin, err = originOf(u); err != nil {
		return p, err
	}
	if strings.ContainsAny(text, "?#*") {
		return p, errors.New("a prefix is a scheme, a host, a port and a path, with no query, fragment or wildcard")
	}
	if p.segments = segmentsOf(u); p.segments[len(p.segments)-1] == "" {
		p.segments, p.isFolder = p.segments[:len(p.segments)-1], true
	}
	if slices.ContainsFunc(p.segments, mayClimb) {
		return p, errDotSegment
	}
	return p, nil
}

// Parse reads an absolute http or https URL.
func Parse(text string) (*url.URL, error) {
	if scheme, _, _ := strings.Cut(text, "://"); defaultPorts[strings.ToLower(scheme)] == "" {
		return nil, errors.New(`it must begin with "http://" or "https://"`)
	}
	u, err := url.Parse(text)
	if err != nil {
		return nil, errors.Unwrap(err) // which does not repeat the URL
	}
	return u, nil
}

// IsEmpty reports whether nothing is allowed.
func (g Guard) IsEmpty() bool { return len(g.prefixes) == 0 }

var errDotSegment = errors.New(`its path has a segment that a server may read as "." or ".."`)

// CheckPath refuses a URL that could lead out of the folder to which it is appended.
func CheckPath(u *url.URL) error {
	if slices.ContainsFunc(segmentsOf(u), mayClimb) {
		return errDotSegment
	}
	return nil
}

// Check says why a project's tasks may not call u, or returns nil.
func (g Guard) Check(project string, u *url.URL) error {
	at, err := originOf(u)
	if err != nil {
		return err
	}
	segments := segmentsOf(u)
	err = errors.New("it is under no prefix that --allow-task-target gives the project")
	for _, p := range g.prefixes {
		n := len(p.segments)
		switch {
		case p.project != project && p.project != AnyProject && p.project != "":
		case p.origin != at, len(segments) < n, p.isFolder && len(segments) == n, !slices.Equal(segments[:n], p.segments):
		case n > 0 && slices.ContainsFunc(segments[n:], mayClimb):
			err = errDotSegment
		default:
			return nil
		}
	}
	return err
}

func originOf(u *url.URL) (origin, error) {
	host := u.Hostname()
	port, err := strconv.ParseUint(cmp.Or(u.Port(), defaultPorts[u.Scheme]), 10, 16)
	switch {
	case u.User != nil:
		return origin{}, errors.New("it has a user name; credentials belong in a header")
	case host == "":
		return origin{}, errors.New("it has no host")
	case strings.ContainsFunc(host, func(c rune) bool { return c > '~' }):
		return origin{}, errors.New("its host is not ASCII; use the xn-- form")
	case err != nil || port == 0:
		return origin{}, errors.New("its port is not between 1 and 65535")
	}
	if address, err := netip.ParseAddr(host); err == nil {
		return origin{u.Scheme, address.String(), uint16(port)}, CheckAddress(address)
	}
	return origin{u.Scheme, strings.ToLower(host), uint16(port)}, nil
}

// segmentsOf cuts the path as it is sent, so that an encoded slash divides nothing. There is at least one segment.
func segmentsOf(u *url.URL) []string {
	segments := strings.Split(strings.TrimPrefix(u.EscapedPath(), "/"), "/")
	for i, segment := range segments {
		segments[i] = unescape(segment)
	}
	return segments
}

// unescape decodes what it can, as a lenient server would.
func unescape(text string) string {
	if !strings.Contains(text, "%") {
		return text
	}
	decoded := make([]byte, 0, len(text))
	for i := 0; i < len(text); i++ {
		c := text[i]
		if c == '%' && i+2 < len(text) {
			if n, err := strconv.ParseUint(text[i+1:i+3], 16, 8); err == nil {
				c, i = byte(n), i+2
			}
		}
		decoded = append(decoded, c)
	}
	return string(decoded)
}

// mayClimb reports whether some server could find a dot segment in a decoded one. Servers
// decode again, cut at backslashes, and drop parameters, blanks and what follows a NUL.
func mayClimb(segment string) bool {
	for layers := 0; segment != unescape(segment); layers++ {
		if layers == maxEscapes {
			return true
		}
		segment = unescape(segment)
	}
	for part := range strings.FieldsFuncSeq(segment, func(c rune) bool { return c == '/' || c == '\\' }) {
		if end := strings.IndexAny(part, ";?#\x00"); end >= 0 {
			part = part[:end]
		}
		if strings.Contains(part, ".") && strings.Trim(part, ". \t\r\n") == "" {
			return true
		}
	}
	return false
}

var (
	// nat64 addresses end in the IPv4 address that they stand for.
	nat64 = netip.MustParsePrefix("64:ff9b::/96")
	// metadata has the clouds' metadata services that are not link-local.
	metadata = []netip.Addr{
		netip.MustParseAddr("fd00:ec2::254"), netip.MustParseAddr("fd20:ce::254"), netip.MustParseAddr("100.100.100.200"),
	}
)

// CheckAddress refuses the addresses that no task may reach, whatever name led to them.
func CheckAddress(address netip.Addr) error {
	plain := address.WithZone("").Unmap()
	if nat64.Contains(plain) {
		bytes := plain.As16()
		plain = netip.AddrFrom4([4]byte(bytes[12:]))
	}
	if plain.IsLinkLocalUnicast() || plain.IsMulticast() || slices.Contains(metadata, plain) {
		return fmt.Errorf("%v is a link-local, multicast or metadata address", address)
	}
	return nil
}
