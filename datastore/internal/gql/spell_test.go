package gql

import (
	"fmt"
	"testing"
	"unicode/utf8"

	pb "cloud.google.com/go/datastore/apiv1/datastorepb"
	"google.golang.org/protobuf/proto"

	"github.com/stele/stele/datastore/internal/testvalue"
)

func FuzzSpelledKeysParse(f *testing.F) {
	for _, name := range append([]string{"Task", "Order", "key", "Namespace", "1st", "é", "a.b", "it's `x`", `\n`, "two\r\nlines"}, keywords...) {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if name == "" || !utf8.ValidString(name) {
			t.Skip()
		}
		key := testvalue.Key("p", name, name, name, name, -7)
		text := fmt.Sprintf("SELECT * FROM %s WHERE __key__ = %s", AppendName(nil, name), AppendKey(nil, key))
		q, err := Query(request(text), &pb.PartitionId{ProjectId: "p"})
		if err != nil || q.Kind[0].Name != name || !proto.Equal(q.Filter.GetPropertyFilter().Value.GetKeyValue(), key) {
			t.Errorf("%s gives %v, %v", text, q, err)
		}
	})
}
