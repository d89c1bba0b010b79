package target_test

import (
	"net/netip"
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/stele/stele/internal/tasks/target"
)

// Nothing here is dialled.

func allows(t testing.TB, prefix, text string) bool {
	t.Helper()
	guard, err := target.NewGuard([]string{prefix}, false)
	if err != nil {
		t.Fatal(err)
	}
	u, err := target.Parse(text)
	return err == nil && guard.Check("p", u) == nil
}

func TestURLsAreComparedByTheirParts(t *testing.T) {
	for prefix, c := range map[string]struct{ allowed, refused string }{
		"http://app.test/tasks": {
			`http://app.test/tasks HTTP://APP.test:80/tasks/ http://app.test/tasks/a.b/c%2Fd?x=../..#../.. http://app.test/%74asks http://app.test/tasks/..a`,
			`https://app.test/tasks http://app.test:81/tasks http://app.test.evil.test/tasks http://app.test./tasks http://evil.test/app.test/tasks
			http://app.test@evil.test/tasks http://user@app.test/tasks http://app.test:80@evil.test/tasks http://evil.test#@app.test/tasks
			http://evil.test\@app.test/tasks http://app.test http://app.test/ http://app.test/tasksx http://app.test/Tasks http://app.test//tasks
			http://app.test/tasks%2Fa http://app.test/tasks;a http://app.test?/tasks http://app.test/tasks/../a http://app.test/tasks/a/../../b
			http://app.test/tasks/%2e%2E/a http://app.test/tasks/..%2fa http://app.test/tasks/..%5Ca http://app.test/tasks/..\a http://app.test/tasks/..;/a
			http://app.test/tasks/%252e%252e/a http://app.test/tasks/%25zz%252f%252e%252e http://app.test/tasks/..%20/a http://app.test/tasks/..%00/a
			http://app.test/tasks/%2525252525252e%2525252525252e http://app.test/a/../tasks http:app.test/tasks //app.test/tasks file:///tasks`,
		},
		"https://kit.test:8443/a/": {`https://kit.test:8443/a/ https://kit.test:08443/a/b`, "https://kit.test:8443/a https://kit.test/a/ https://\u212ait.test:8443/a/"},
		"http://127.0.0.1:8080":    {`http://127.0.0.1:8080 http://127.0.0.1:8080/../a`, `http://127.0.0.1:80800 http://127.0.0.1:808 http://localhost:8080 http://2130706433:8080`},
		"p=http://a.test/b=c":      {`http://a.test/b=c`, `http://a.test/b`},
		"*=http://a.test/b":        {`http://a.test/b`, `http://a.test/c`},
		"http://a.test/b=c":        {`http://a.test/b=c`, `http://a.test/b`},
		"pp=http://a.test":         {``, `http://a.test`},
		"http://[::1]/":            {`http://[0:0::1]:80`, `http://[::2]/ http://[::1%25eth0]/`},
	} {
		for want, urls := range map[bool]string{true: c.allowed, false: c.refused} {
			for text := range strings.FieldsSeq(urls) {
				if allows(t, prefix, text) != want {
					t.Errorf("%s under %s: want %v", text, prefix, want)
				}
			}
		}
	}
}

func TestBadPrefixesAreRefused(t *testing.T) {
	for prefix, says := range map[string]string{
		"localhost:8080": "http://", "*": "http://", "http://": "no host", "http://*.a.test": "wildcard", "http://a.test/?b": "query", "http://u:p@a.test": "user name",
		"=http://a.test": "project", "p*=http://a.test": "project",
		"http://a.test:0": "port", "http://a.test/b/..": "segment", "http://169.254.0.7/": "link-local", "http://[fe80::1%25eth0]/": "link-local",
	} {
		if _, err := target.NewGuard([]string{prefix}, false); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%s: %v", prefix, err)
		}
	}
}

func TestAddresses(t *testing.T) {
	for want, addresses := range map[bool]string{
		true:  "127.0.0.1 ::1 10.0.0.1 192.0.2.1 2001:db8::1 64:ff9b::192.0.2.1",
		false: "169.254.169.254 ::ffff:169.254.0.1 64:ff9b::169.254.0.1 fe80::1 fe80::1%eth0 ff02::1 224.0.0.1 fd00:ec2::254 100.100.100.200",
	} {
		for text := range strings.FieldsSeq(addresses) {
			if err := target.CheckAddress(netip.MustParseAddr(text)); (err == nil) != want {
				t.Errorf("%s: %v", text, err)
			}
		}
	}
}

// Whatever is allowed stays under the prefix for a server that decodes and cleans what is sent.
func FuzzAllowedURLStaysUnderItsPrefix(f *testing.F) {
	f.Add("http://app.test/tasks/a%2Fb/c?d")
	f.Add("http://app.test/tasks/%2e%2e/")
	f.Fuzz(func(t *testing.T, text string) {
		if !allows(t, "http://app.test/tasks", text) {
			return
		}
		u, _ := url.Parse(text)
		sent, _, _ := strings.Cut(u.RequestURI(), "?")
		for range 3 {
			if clean := path.Clean(strings.ReplaceAll(sent, `\`, "/")); !strings.HasPrefix(clean+"/", "/tasks/") || !strings.EqualFold(u.Hostname(), "app.test") {
				t.Fatalf("%q reaches %s at %s", text, clean, u.Host)
			}
			if decoded, err := url.PathUnescape(sent); err == nil {
				sent = decoded
			}
		}
	})
}
