package deliver

import (
	"testing"

	pb "cloud.google.com/go/cloudtasks/apiv2/cloudtaskspb"
	"google.golang.org/protobuf/encoding/prototext"

	"github.com/stele/stele/internal/tasks/target"
)

// Nothing here is dialled.
func TestResolvedAddressIsCheckedAndNoProxyIsAsked(t *testing.T) {
	for address, want := range map[string]bool{"127.0.0.1:80": true, "169.254.0.7:80": false, "[fe80::1%eth0]:80": false} {
		if err := checkResolved("tcp", address, nil); (err == nil) != want {
			t.Errorf("%s: %v", address, err)
		}
	}
	if NewSender(target.Guard{}, nil).transport.Proxy != nil {
		t.Error("a proxy would connect in the guard's place")
	}
}

func TestURIOverrides(t *testing.T) {
	const all = `scheme: HTTP host: "b.test" port: 80 path_override {path: "/x%2Fy"} query_override {query_params: "z"}`
	for _, c := range [][3]string{
		{"https://a.test:1/p?q", all, "http://b.test:80/x%2Fy?z"},
		{"https://a.test:1/p?q", all + " uri_override_enforce_mode: IF_NOT_EXISTS", "https://a.test:1/p?q"},
		{"https://a.test", all + " uri_override_enforce_mode: IF_NOT_EXISTS", "https://a.test:80/x%2Fy?z"},
		{"http://a.test:1/p?q", `scheme: SCHEME_UNSPECIFIED host: "[::1]" port: 0 path_override {} query_override {}`, "https://[::1]/"},
	} {
		o := &pb.UriOverride{}
		u, err := target.Parse(c[0])
		if err != nil || prototext.Unmarshal([]byte(c[1]), o) != nil || override(u, o) != nil || u.String() != c[2] {
			t.Errorf("%s with %s gave %v, %v", c[0], c[1], u, err)
		}
	}
}
